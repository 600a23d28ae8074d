// Keyboard shortcuts: / searches, and g followed by a section's key goes there.
import { sections } from "./pages.js";
import { href } from "./route.js";

export function listenForShortcuts() {
  let previous = "";
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target instanceof HTMLInputElement) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const section = previous === "g" && sections.find(({ key }) => key === event.key);
    const search = event.key === "/" && document.querySelector("input");
    previous = event.key;
    if (section) location.hash = href(section.path);
    if (search) {
      event.preventDefault();
      search.select();
      search.focus();
    }
  });
}

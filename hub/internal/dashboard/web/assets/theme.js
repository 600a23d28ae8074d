// Light or dark: the system's choice, until the user makes one.

const themeKey = "hookfleet.theme";

export function restoreTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(themeKey) ?? "";
}

export function toggleTheme() {
  const chosen = document.documentElement.dataset.theme;
  const dark = chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(themeKey, dark ? "light" : "dark");
  restoreTheme();
}

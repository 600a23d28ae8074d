// Builds and updates the page. Strings only ever become text nodes and attribute values, never markup.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/** Each element's handlers, such as onclick, so that patch can carry them over. @type {WeakMap<Node, Attributes>} */
const handlers = new WeakMap();

/** @param {string} tag a name and classes, such as "div.card.wide" @param {Attributes} attributes @param {Children} children */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  return fill(document.createElement(name), classes, attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Children} children */
export function svg(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", name), classes, attributes, children);
}

/** @template {Element} E @param {E} element @param {string[]} classes @param {Attributes} attributes @param {Children} children */
function fill(element, classes, attributes, children) {
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") handlers.set(element, { ...handlers.get(element), [name]: value });
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  append(element, children);
  Object.assign(element, handlers.get(element));
  return element;
}

/** @param {Element} parent @param {Child} child */
function append(parent, child) {
  if (Array.isArray(child)) child.forEach((item) => append(parent, item));
  else if (child instanceof Node) parent.append(child);
  else if (child || child === 0) parent.append(showDirectionControls(String(child)));
}

/** These would let a name from a cluster read as another. @param {string} text */
function showDirectionControls(text) {
  return text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (control) => `\\u${control.charCodeAt(0).toString(16)}`);
}

/**
 * Makes current look like next with the fewest changes, so that a live update keeps focus, selection and scrolling.
 * @param {Node} current @param {Node} next
 */
export function patch(current, next) {
  if (current.nodeName !== next.nodeName) {
    current.parentNode?.replaceChild(next, current);
  } else if (current instanceof Element && next instanceof Element) {
    patchAttributes(current, next);
    patchChildren(current, next);
  } else if (current.nodeValue !== next.nodeValue) {
    current.nodeValue = next.nodeValue;
  }
}

/** @param {Element} current @param {Element} next */
function patchAttributes(current, next) {
  for (const name of current.getAttributeNames()) {
    if (!next.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  for (const name in handlers.get(current)) Object.assign(current, { [name]: null });
  Object.assign(current, handlers.get(next));
  handlers.set(current, handlers.get(next) ?? {});
  if (current instanceof HTMLInputElement && current !== document.activeElement && next.hasAttribute("value")) {
    current.value = current.defaultValue;
  }
}

/** @param {Element} current @param {Element} next */
function patchChildren(current, next) {
  const have = [...current.childNodes];
  const want = [...next.childNodes];
  want.forEach((child, i) => (i < have.length ? patch(have[i], child) : current.append(child)));
  have.slice(want.length).forEach((child) => child.remove());
}

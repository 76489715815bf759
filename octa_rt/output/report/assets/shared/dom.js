// Finding, making and pressing elements. Text goes in as text, never as markup.

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => Array.from(root.querySelectorAll(selector));

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A list of [name, text] pairs. */
export function valueList(pairs) {
  const rows = pairs.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]);
  return element("dl", { className: "values" }, ...rows);
}

export function shown(value) {
  return Number.isFinite(value) ? String(Math.abs(value) >= 100 ? Math.round(value) : +value.toPrecision(3)) : "–";
}

export function isPressed(button) {
  return button.getAttribute("aria-pressed") === "true";
}

export function pressOnly(group, value) {
  for (const button of $$("button", group)) button.setAttribute("aria-pressed", button.value === value);
}

// Builds elements and words. Every string becomes a text node or an attribute's value, never markup.

export const byId = (id) => document.getElementById(id);

// Control and direction characters could disguise a name, so they are spelled out.
const visible = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}]/gu, (letter) => `\\u${letter.codePointAt(0).toString(16).padStart(4, "0")}`);

// Children may be nested in arrays. False, null and empty ones are left out.
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) fragment.append(child instanceof Node ? child : visible(child));
  }
  element.replaceChildren(fragment);
  return element;
}

// The selector is a tag with its classes, such as "span.badge.bad".
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, children);
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

export const badge = (text, tone = "plain") => el(`span.badge.${tone}`, text);
export const quiet = (...children) => el("span.quiet", children);
export const note = (...children) => el("div.note", children);
export const empty = (text) => el("p.empty", text);

export const row = (...cells) => el("tr", cells.map((cell) => el("td", el("div", cell))));

export function table(headings, rows) {
  const body = el("tbody", rows);
  // A narrow screen puts the cells one under another, each with its heading.
  for (const cell of body.querySelectorAll("td")) cell.dataset.heading = headings[cell.cellIndex];
  return el("table", el("thead", el("tr", headings.map((heading) => el("th", heading)))), body);
}

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
export const number = (value) => numbers.format(value);
export const percent = (value) => `${number(value)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const total = (items, amount) => items.reduce((sum, item) => sum + amount(item), 0);
export const named = (scope) => `${scope.name}${scope.canary ? " (canary)" : ""}`;
export const clock = (moment) => `${new Date(moment).toISOString().slice(11, 19)} UTC`;
// -1 for a pod behind a scheduling gate.
export const waitOf = (pending) => Math.max(pending.pendingSeconds ?? -1, pending.waitedSeconds ?? -1);

export function duration(seconds) {
  if (seconds < 120) return `${Math.max(Math.round(seconds), 0)}s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}m`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)}h` : `${Math.round(seconds / 86400)}d`;
}

// By the extender's clock, which need not be the browser's.
export const ago = (moment, status) => `${duration((Date.parse(status.at) - Date.parse(moment)) / 1000)} ago`;

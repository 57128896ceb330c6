// Helpers for elements and numbers. Text is added only as text nodes, so it is never read as HTML.

/** An attribute such as "onclick" whose value is a function becomes an event listener. */
export function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function shape(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(key.slice(2), value);
    else node.setAttribute(key, value);
  }
  node.append(...children);
  return node;
}

export function button(text, onclick, attributes = {}) {
  return element("button", { type: "button", onclick, ...attributes }, text);
}

export function find(selector) {
  return document.querySelector(selector);
}

export function formatInteger(count) {
  return count.toLocaleString("en");
}

export function formatCount(count, one, many = `${one}s`) {
  return `${formatInteger(count)} ${count === 1 ? one : many}`;
}

export function formatRatio(value) {
  return Number.isFinite(value) ? value.toFixed(4) : "-";
}

export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

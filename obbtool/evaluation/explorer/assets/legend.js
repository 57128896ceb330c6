// The legend of a scene: each verdict with its count, and a checkbox that hides it.

import { element, find, formatInteger } from "./dom.js";
import { swatch } from "./styles.js";
import { adjust } from "./view.js";

/** `verdicts` has one entry for each box, and `hidden` has the keys of those that are not drawn. */
export function showLegend(order, verdicts, hidden) {
  const [counts, legend] = [new Map(), find("#legend")];
  for (const verdict of verdicts) counts.set(verdict, (counts.get(verdict) ?? 0) + 1);
  const focused = legend.querySelector(":focus")?.value;
  const entry = (verdict) => {
    const { key, name, style } = verdict;
    const toggle = () =>
      adjust({ hide: box.checked ? hidden.filter((other) => other !== key) : [...hidden, key] });
    const box = element("input", { type: "checkbox", value: key, onchange: toggle });
    box.checked = !hidden.includes(key);
    const text = `${name} ${formatInteger(counts.get(verdict))}`;
    return element("label", {}, box, swatch(style), text);
  };
  legend.replaceChildren(...order.filter((verdict) => counts.has(verdict)).map(entry));
  if (!counts.size) legend.append("No boxes to show in this image.");
  [...legend.querySelectorAll("input")].find((box) => box.value === focused)?.focus();
}

// The bar that leads to each part of the page, and marks the part that is being read.

import { button, find } from "./dom.js";

/** A part is an element with `data-contents`, or else a table at the top level of the page. */
export function addContents() {
  const bar = find("#contents");
  const parts = [...document.querySelectorAll("[data-contents], main > section")]
    .filter((part) => !part.hidden);
  const entries = parts.map((part) => {
    const name = part.dataset.contents ?? part.querySelector("h2").firstChild.textContent;
    return button(name, () => part.scrollIntoView(), { "data-part": part.id });
  });
  bar.append(...entries);
  bar.hidden = false;

  function markCurrent() {
    const isReached = (part, place) =>
      entries[place].offsetWidth && part.getBoundingClientRect().top < innerHeight / 3;
    const current = parts.findLastIndex(isReached);
    entries.forEach((entry, place) => entry.setAttribute("aria-current", place === current));
  }
  function measure() {
    document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`);
    markCurrent();
  }
  addEventListener("scroll", markCurrent, { passive: true });
  addEventListener("resize", measure);
  measure();
}

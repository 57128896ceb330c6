// Sorts a table by the column whose heading is clicked, and folds a long table.

import { button, formatInteger } from "./dom.js";

const MAX_UNFOLDED_ROWS = 20;
const ORDERS = ["ascending", "descending", undefined];
const COLLATOR = new Intl.Collator("en", { numeric: true });

export function improveTable(table) {
  const [headings, { length }] = [[...table.tHead.rows[0].cells], table.tBodies[0].rows];
  // A table with an unnamed column, such as COCO's metrics, is a layout and not a list.
  if (length > 2 && headings.every((heading) => heading.textContent)) {
    for (const heading of headings) {
      const sort = () => sortBy(table, heading);
      heading.replaceChildren(button(heading.textContent, sort, { title: "Sort by this column" }));
    }
  }
  if (length > MAX_UNFOLDED_ROWS) addFold(table, length);
}

/** Sorts upwards, then downwards, and then restores the first order. */
function sortBy(table, heading) {
  const rows = [...table.tBodies[0].rows];
  rows.forEach((row, place) => row.dataset.place ??= place);
  rows.sort((a, b) => a.dataset.place - b.dataset.place);
  const order = ORDERS[ORDERS.indexOf(heading.getAttribute("aria-sort")) + 1];
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  if (order) {
    heading.setAttribute("aria-sort", order);
    const textOf = (row) => row.cells[heading.cellIndex].textContent;
    const compare = heading.cellIndex ? compareNumbers : compareNames;
    rows.sort((a, b) => compare(textOf(a), textOf(b), order === "ascending" ? 1 : -1));
  }
  table.tBodies[0].append(...rows);
}

function compareNames(a, b, sign) {
  return sign * COLLATOR.compare(a, b);
}

/** A cell without a number comes last in both directions. The threshold "any" is the lowest. */
function compareNumbers(a, b, sign) {
  const [first, second] = [a, b].map((text) =>
    text === "any" ? -Number.MAX_VALUE : parseFloat(text.replace(/,(?=\d{3})|^\[/g, ""))
  );
  return Number.isNaN(first) - Number.isNaN(second) || sign * (first - second) || 0;
}

function addFold(table, count) {
  const toggle = () => {
    const isFolded = table.classList.toggle("folded");
    opener.textContent = isFolded ? `Show all ${formatInteger(count)} rows` : "Show fewer rows";
  };
  const opener = button("", () => {
    toggle();
    if (table.matches(".folded")) opener.scrollIntoView({ block: "nearest" });
  }, { class: "more" });
  table.parentElement.parentElement.after(opener);
  toggle();
}

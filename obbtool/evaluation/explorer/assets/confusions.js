// The confusions at the view's score threshold. They are counted as in details.py.

import { columns, data, rowCount, withinFacets } from "./data.js";
import { element, find, formatInteger } from "./dom.js";
import { linkToView } from "./explorer.js";
import { evaluation, isIgnored, isTruePositive, scoresAbove, thresholdOf } from "./verdicts.js";
import { view, watch } from "./view.js";

/** The codes of the facet `truth` after the classes. In a cell, either stands for no class. */
const [NO_OBJECT, NO_DETECTION] = [data.facets.class.length, data.facets.class.length + 1];
let latest = {};

/** Like `withinFacets`, with the facet `truth` at the view's score threshold. */
export function withinFilters(view) {
  return withinFacets(view, (key) => key === "truth" ? trueClasses(view) : columns[key]);
}

/** Each detection's true class or NO_OBJECT, and NO_DETECTION for each unmatched object. Else -1. */
function trueClasses(view) {
  const threshold = thresholdOf(view);
  if (latest.threshold === threshold) return latest.codes;
  const { score, partner, confusedDetection, confusedObject } = columns;
  const codes = new Int32Array(rowCount).fill(-1);
  for (let row = 0; row < data.objects; row++) if (!isIgnored(row)) codes[row] = NO_DETECTION;
  const match = (detection, object) => {
    [codes[detection], codes[object]] = [columns.class[object], -1];
  };
  for (let row = data.objects; row < rowCount && score[row] > threshold; row++) {
    if (isTruePositive(row)) match(row, partner[row]);
    else if (!isIgnored(row)) codes[row] = NO_OBJECT;
  }
  // The pairs of different classes are in order of descending overlap.
  confusedDetection.forEach((detection, pair) => {
    const object = confusedObject[pair];
    if (codes[detection] === NO_OBJECT && codes[object] === NO_DETECTION) match(detection, object);
  });
  latest = { threshold, codes };
  return codes;
}

/** The cells that are not zero, each with the filters that list its boxes. */
function confusionCells() {
  const [counts, width] = [new Map(), NO_DETECTION + 1];
  trueClasses(view).forEach((code, row) => {
    if (code < 0) return;
    const key = code * width + columns.class[row];
    counts.set(key, (counts.get(key) ?? 0) + 1);
  });
  return [...counts].map(([key, count]) => {
    const [code, label] = [Math.floor(key / width), key % width];
    const [truth, detected] = code === NO_DETECTION ? [label, code] : [code, label];
    const filters = { class: data.facets.class[label], truth: data.facets.truth[code] };
    return { truth, detected, count, filters };
  });
}

/** Keeps the table of confusions and the matrix at the view's score threshold. */
export function followConfusions() {
  const [table, matrix] = [find("#confusions table:not(.matrix)"), find(".matrix")];
  watch(["score"], () => {
    const cells = confusionCells();
    const isBest = thresholdOf(view) === thresholdOf(evaluation.defaultView);
    const scope = scoresAbove(view.score) + (isBest && data.scored ? " (the best F1)" : "");
    for (const note of document.querySelectorAll("#confusions h2 small")) {
      note.textContent = `, for ${scope}`;
    }
    if (table) fillConfusionTable(table, cells);
    fillMatrix(matrix, cells);
  });
}

function linkToCell(cell, text = formatInteger(cell.count)) {
  const target = { ...cell.filters, show: "any", score: view.score ?? "any" };
  const link = element("a", { "data-view": JSON.stringify(target) }, text);
  linkToView(link, target, evaluation);
  return link;
}

function fillConfusionTable(table, cells) {
  const hasNoClass = (cell) => Math.max(cell.truth, cell.detected) >= NO_OBJECT;
  const rank = (code) => code < NO_OBJECT ? code : -1;
  const wrong = cells.filter((cell) => cell.truth !== cell.detected).sort((a, b) =>
    hasNoClass(a) - hasNoClass(b) || b.count - a.count || rank(a.truth) - rank(b.truth) ||
    rank(a.detected) - rank(b.detected)
  );
  const rows = wrong.slice(0, data.maxConfusions).map((cell) => {
    const name = `${data.facets.truth[cell.truth]} as ${data.facets.truth[cell.detected]}`;
    return element(
      "tr",
      {},
      element("th", { scope: "row" }, linkToCell(cell, name)),
      element("td", {}, linkToCell(cell)),
    );
  });
  table.tBodies[0].replaceChildren(...rows);
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
}

function fillMatrix(matrix, cells) {
  const classes = JSON.parse(matrix.dataset.classes);
  const totals = new Int32Array(NO_DETECTION);
  for (const { truth, count } of cells) totals[truth] += count;
  for (const old of matrix.querySelectorAll("td[class]")) old.replaceWith(element("td"));
  for (const cell of cells) {
    const row = matrix.tBodies[0].rows[[...classes, NO_OBJECT].indexOf(cell.truth)];
    const place = row?.querySelectorAll("td")[[...classes, NO_DETECTION].indexOf(cell.detected)];
    if (!place) continue;
    place.className = cell.truth === cell.detected ? "right" : "wrong";
    place.style.setProperty("--shade", cell.count / totals[cell.truth]);
    place.append(linkToCell(cell));
  }
}

// The slider for the score threshold, and the counts at that threshold.

import { withinFilters } from "./confusions.js";
import { columns, data, filtersOf, rowCount } from "./data.js";
import { button, element, formatInteger, formatRatio } from "./dom.js";
import { linkToView } from "./explorer.js";
import { sceneView } from "./listing.js";
import { evaluation, tally, thresholdOf } from "./verdicts.js";
import { adjust, view, watch } from "./view.js";

const NOTCHES = 1000;

/** The counts are for the boxes that pass the filters. In a scene, only its image counts. */
export function addSlider(parent, isInScene) {
  if (data.scored && rowCount > data.objects) parent.append(slider());
  const line = element("p", { class: "counts" });
  parent.append(line);
  watch(["score", ...Object.keys(data.facets), ...(isInScene ? ["scene", "all"] : [])], () => {
    if (isInScene && !("scene" in view)) return;
    const scope = { ...filtersOf(isInScene ? sceneView(view) : view), score: view.score ?? "any" };
    const { tp, fp, fn } = tally(view, withinFilters(scope));
    const entry = (name, value, show) => {
      const made = element(
        show && !isInScene ? "a" : "span",
        {},
        `${name} `,
        element("b", {}, value),
      );
      if (made.matches("a")) linkToView(made, { ...scope, show }, evaluation);
      return made;
    };
    const ratios = [
      entry("precision", formatRatio(tp / (tp + fp))),
      entry("recall", formatRatio(tp / (tp + fn))),
      entry("F1", formatRatio(2 * tp / (2 * tp + fp + fn))),
      ...data.isWeighted ? [element("span", { class: "remark" }, "(unweighted)")] : [],
    ];
    line.replaceChildren(
      entry("TP", formatInteger(tp), "hit"),
      entry("FP", formatInteger(fp), "false-positive"),
      entry("not found", formatInteger(fn), "not-found"),
      // A confusion cell has no ratios, and a range of scores has no objects to give a recall.
      ...ratios.slice(0, "truth" in scope ? 0 : "scores" in scope ? 1 : undefined),
    );
  });
}

function slider() {
  const low = Math.min(columns.score[rowCount - 1], 0);
  const span = Math.max(columns.score[data.objects], 1) - low;
  const choose = (score) => adjust({ score });
  const range = element("input", {
    type: "range",
    min: 0,
    max: NOTCHES,
    "aria-label": "Score threshold",
  });
  const number = element("input", { type: "number", step: "any", placeholder: "any" });
  range.addEventListener("input", () => {
    choose(+range.value ? +(low + span * range.value / NOTCHES).toPrecision(6) : "any");
  });
  number.addEventListener("change", () => choose(number.value || "any"));
  watch(["score"], () => {
    const threshold = thresholdOf(view);
    range.value = Math.max(NOTCHES * (threshold - low) / span, 0);
    number.value = Number.isFinite(threshold) ? parseFloat(view.score) : "";
  });
  const best = button("Best F1", () => choose(evaluation.defaultView.score));
  return element(
    "div",
    { class: "slider" },
    element("label", {}, "Scores above ", number),
    range,
    best,
  );
}

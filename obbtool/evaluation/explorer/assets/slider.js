// The slider for the score threshold, and the counts at that threshold.

import { columns, data, rowCount, withinFacets } from "./data.js";
import { button, element, formatInteger, formatRatio } from "./dom.js";
import { linkToView } from "./explorer.js";
import { evaluation, tally, thresholdOf } from "./verdicts.js";
import { adjust, view, watch } from "./view.js";

const SCOPES = ["class", "image", "slice", "size", "aspect", "orientation"];
const NOTCHES = 1000;

/** The counts are for the filtered boxes, or in a scene for all the boxes of its image. */
export function addSlider(parent, isInScene) {
  if (data.scored && rowCount > data.objects) parent.append(slider());
  const line = element("p", { class: "counts" });
  parent.append(line);
  watch(["score", ...(isInScene ? ["scene"] : SCOPES)], () => {
    if (isInScene && !("scene" in view)) return;
    const scope = isInScene
      ? { image: view.scene }
      : Object.fromEntries(SCOPES.filter((key) => key in view).map((key) => [key, view[key]]));
    const { tp, fp, fn } = tally(view, withinFacets(scope));
    const entry = (name, value, show) => {
      const made = element(
        show && !isInScene ? "a" : "span",
        {},
        `${name} `,
        element("b", {}, value),
      );
      if (made.matches("a")) {
        linkToView(made, { ...scope, show, score: view.score ?? "any" }, evaluation);
      }
      return made;
    };
    line.replaceChildren(
      entry("TP", formatInteger(tp), "hit"),
      entry("FP", formatInteger(fp), "false-positive"),
      entry("not found", formatInteger(fn), "not-found"),
      entry("precision", formatRatio(tp / (tp + fp))),
      entry("recall", formatRatio(tp / (tp + fn))),
      entry("F1", formatRatio(2 * tp / (2 * tp + fp + fn))),
      data.isWeighted ? "(unweighted)" : "",
    );
  });
}

function slider() {
  const low = Math.min(columns.score[rowCount - 1], 0);
  const span = Math.max(columns.score[data.objects], 1) - low;
  const choose = (score) => adjust({ score, page: null, images: null });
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

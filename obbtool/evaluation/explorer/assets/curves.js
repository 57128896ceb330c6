// The precision-recall curve of each class.

import { columns, data, groupedRows } from "./data.js";
import { button, element, find, formatCount, formatInteger, formatRatio, shape } from "./dom.js";
import { linkToView, revealExplorer } from "./explorer.js";
import { evaluation, isTruePositive, scoresAbove, thresholdOf } from "./verdicts.js";
import { view, watch } from "./view.js";

const PLOT = { left: 44, top: 8, width: 264, height: 140 };
const FIRST_CURVES = 6;
const CURVES_AT_ONCE = 18;
const plotX = (recall) => PLOT.left + PLOT.width * recall;
const plotY = (precision) => PLOT.top + PLOT.height * (1 - precision);

export function addCurves() {
  const rowsByClass = groupedRows(columns.class, data.facets.class.length);
  const [grid, markers] = [element("div", { class: "curves" }), []];
  const more = button("", () => extend(markers.length + CURVES_AT_ONCE), { class: "more" });
  const mark = () => markers.forEach((move) => move(thresholdOf(view)));

  function extend(count) {
    for (const curve of data.curves.slice(markers.length, count)) {
      markers.push(
        addCurve(grid, curve, data.scored ? pointsOf(curve, rowsByClass[curve.class]) : []),
      );
    }
    more.textContent = `Show more of the ${
      formatInteger(data.curves.length - markers.length)
    } other classes`;
    more.hidden = markers.length === data.curves.length;
    mark();
  }

  const key = data.scored
    ? "The dot marks the best F1, and the ring marks the current score threshold. The shaded area is under the interpolated precision. Click on a curve to set the threshold."
    : "These detections have no scores, so each class is one point.";
  find("#curves .curves").replaceWith(element("p", { class: "remark" }, key), grid, more);
  extend(FIRST_CURVES);
  addEventListener("beforeprint", () => extend(CURVES_AT_ONCE));
  watch(["score"], mark);
}

/** A point for each distinct score, which keeps that score and drops the `next` lower one. */
function pointsOf({ objects }, rows) {
  const countedRows = rows.filter((row) => isTruePositive(row) !== undefined);
  const points = [];
  let tp = 0;
  countedRows.forEach((row, rank) => {
    tp += isTruePositive(row) ? 1 : 0;
    const [score, next] = [columns.score[row], columns.score[countedRows[rank + 1]]];
    if (score !== next) {
      points.push({ recall: tp / objects, precision: tp / (rank + 1), score, next });
    }
  });
  return points;
}

/** A score threshold with few digits that gives exactly this point. */
function thresholdFor({ score, next }) {
  if (next === undefined) return "any";
  for (let digits = 1; digits <= 17; digits++) {
    const short = +((score + next) / 2).toPrecision(digits);
    const threshold = thresholdOf({ score: short });
    if (next <= threshold && threshold < score) return short;
  }
  return next;
}

/** Returns a function that moves the ring to a score threshold. */
function addCurve(parent, curve, points) {
  const name = data.facets.class[curve.class];
  const [best, chosen, pointed] = [["best", 4.5], ["chosen", 7], ["pointed", 3]].map(([kind, r]) =>
    shape("circle", { class: kind, r })
  );
  const plot = shape("svg", {
    viewBox: "0 0 320 186",
    role: "img",
    "aria-label": `${name}: precision against recall`,
  });
  plot.append(...axes(), ...lines(points), best, chosen, pointed);
  const readout = element("output", { class: "remark" });
  const ratios = ({ precision, recall }) =>
    `precision ${formatRatio(precision)}, recall ${formatRatio(recall)}`;

  function point(at) {
    placeDot(pointed, at);
    const scope = scoresAbove(at ? thresholdFor(at) : curve.best.score_threshold ?? "any");
    const bestF1 = data.scored ? `Best F1 ${formatRatio(curve.best.f1)}, for ${scope}: ` : "";
    readout.textContent = at ? `For ${scope}: ${ratios(at)}` : bestF1 + ratios(curve.best);
  }

  function nearest(event) {
    // A click has only whole pixels. It must choose the point that a move to that place showed.
    const pixel = new DOMPoint(Math.floor(event.clientX), Math.floor(event.clientY));
    const { x, y } = pixel.matrixTransform(plot.getScreenCTM().inverse());
    const distance = (p) => Math.hypot(plotX(p.recall) - x, plotY(p.precision) - y);
    return points.reduce((a, b) => distance(b) < distance(a) ? b : a, points[0]);
  }

  plot.addEventListener("pointermove", (event) => point(nearest(event)));
  plot.addEventListener("pointerleave", () => point(undefined));
  plot.addEventListener("click", (event) => {
    const at = nearest(event);
    point(at);
    if (!at || event.pointerType === "touch") return; // On a touch screen, a tap only points.
    revealExplorer({ show: view.show ?? null, class: name, score: thresholdFor(at) });
  });
  placeDot(best, curve.best);
  point(undefined);

  const link = element("a", {}, name);
  linkToView(link, { class: name }, evaluation);
  const value = element("b", {}, ` ${data.scored ? "AP" : "F1"} ${curve.value} `);
  const support = element("span", { class: "remark" }, formatCount(curve.objects, "object"));
  parent.append(
    element("figure", {}, element("figcaption", {}, link, value, support), plot, readout),
  );
  return (threshold) => placeDot(chosen, points.findLast((p) => p.score > threshold));
}

function placeDot(dot, at) {
  dot.setAttribute("visibility", at ? "visible" : "hidden");
  dot.setAttribute("cx", plotX(at?.recall ?? 0));
  dot.setAttribute("cy", plotY(at?.precision ?? 0));
}

function axes() {
  const ticks = [0, 0.25, 0.5, 0.75, 1];
  const grid = ticks.map((t) =>
    `M${plotX(t)} ${plotY(0)}V${plotY(1)}M${plotX(0)} ${plotY(t)}H${plotX(1)}`
  );
  return [
    shape("path", { class: "grid", d: grid.join("") }),
    ...ticks.map((t) => shape("text", { x: plotX(t), y: plotY(0) + 15 }, `${t}`)),
    ...ticks.map((t) => shape("text", { x: plotX(0) - 16, y: plotY(t) + 4 }, `${t}`)),
    shape("text", { x: plotX(0.5), y: plotY(0) + 32 }, "recall"),
    shape("text", { transform: `translate(10 ${plotY(0.5)}) rotate(-90)` }, "precision"),
  ];
}

function lines(points) {
  if (!points.length) return [];
  const svgPoints = (pairs) =>
    pairs.map(([x, y]) => `${x.toFixed(0)},${y.toFixed(0)}`).filter((value, k, all) =>
      value !== all[k - 1]
    ).join(" ");
  const envelope = [[plotX(points.at(-1).recall), plotY(0)]];
  for (let k = points.length - 1, highest = 0; k >= 0; k--) {
    highest = Math.max(highest, points[k].precision);
    envelope.push(
      ...[points[k].recall, points[k - 1]?.recall ?? 0].map((
        value,
      ) => [plotX(value), plotY(highest)]),
    );
  }
  return [
    shape("polygon", { class: "area", points: svgPoints([...envelope, [plotX(0), plotY(0)]]) }),
    shape("polyline", {
      class: "curve",
      points: svgPoints(points.map((p) => [plotX(p.recall), plotY(p.precision)])),
    }),
  ];
}

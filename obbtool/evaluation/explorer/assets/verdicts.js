// The verdict of each box of an evaluation, at the view's score threshold.

import { columns, data, nameOf, rowCount } from "./data.js";
import { formatRatio } from "./dom.js";
import { STYLES } from "./outlines.js";

const VERDICTS = Object.fromEntries(
  [
    ["hit", "true positive", STYLES.hit],
    ["wrong-class", "wrong class", STYLES.false],
    ["poor-location", "poor location", STYLES.false],
    ["wrong-angle", "wrong angle", STYLES.false],
    ["wrong-text", "wrong text", STYLES.false],
    ["duplicate", "duplicate", STYLES.false],
    ["background", "background", STYLES.false],
    ["missed", "missed", STYLES.missed, "there is no detection near it"],
    ["near-miss", "nearly found", STYLES.missed, "its detection is a false positive"],
    ["low-score", "scored too low", STYLES.missed, "its detection is not above the threshold"],
    ["cut-off", "lost to the limit", STYLES.missed, "its detection is over the limit per image"],
    ["found", "found object", STYLES.object],
    ["ignored-object", "ignored object", STYLES.ignored, "the protocol does not count it"],
    ["ignored", "ignored detection", STYLES.ignored, "the protocol does not count it"],
    ["unscored", "class not scored", STYLES.ignored, "the protocol does not count it"],
    ["capped", "over the limit", STYLES.ignored, "the protocol does not count it"],
  ].map(([key, name, style, reason]) => [key, { key, name, style, reason }]),
);
const OVER_ALL_SCORES = data.verdicts.map((key) => VERDICTS[key]);
const ofStyle = (style) => Object.values(VERDICTS).filter((verdict) => verdict.style === style);
const [FALSE_POSITIVES, NOT_FOUND] = [ofStyle(STYLES.false), ofStyle(STYLES.missed)];
const DETECTIONS = [VERDICTS.hit, ...FALSE_POSITIVES, VERDICTS.ignored, VERDICTS.capped];

export function thresholdOf(view) {
  const threshold = parseFloat(view.score);
  if (!data.scored || Number.isNaN(threshold)) return -Infinity;
  return data.hasFloat32Scores ? Math.fround(threshold) : threshold;
}

/** Detections match in order of score, so dropping low scores changes no other detection. */
function verdictsAt(view) {
  const [threshold, { verdict, score, partner }] = [thresholdOf(view), columns];
  return (row) => {
    const original = OVER_ALL_SCORES[verdict[row]];
    if (row >= data.objects) return score[row] > threshold ? original : undefined;
    return original === VERDICTS.found && !(score[partner[row]] > threshold)
      ? VERDICTS["low-score"]
      : original;
  };
}

/** The true positives, false positives and objects not found, among the rows that pass a test. */
export function tally(view, isWithin) {
  const [verdictOf, counts] = [verdictsAt(view), { tp: 0, fp: 0, fn: 0 }];
  for (let row = 0; row < rowCount; row++) {
    const style = verdictOf(row)?.style;
    if (!style || !isWithin(row)) continue;
    if (style === STYLES.hit) counts.tp++;
    else if (style === STYLES.false) counts.fp++;
    else if (style === STYLES.missed) counts.fn++;
  }
  return counts;
}

/** Whether a detection is a true positive; undefined for an object, or if it does not count. */
export function isTruePositive(row) {
  const { style } = OVER_ALL_SCORES[columns.verdict[row]];
  return style === STYLES.hit || style === STYLES.false ? style === STYLES.hit : undefined;
}

function summaryOf(row) {
  const score = row >= data.objects && data.scored
    ? `, score ${+columns.score[row].toPrecision(6)}`
    : "";
  return `${nameOf("class", row)}${score}`;
}

function describeVerdict(row, view) {
  const [verdict, partner] = [verdictsAt(view)(row), columns.partner[row]];
  const text = `${summaryOf(row)}: ${verdict.name}${verdict.reason ? ` (${verdict.reason})` : ""}.`;
  if (partner < 0) return text;
  const isIgnored = OVER_ALL_SCORES[columns.verdict[partner]].style === STYLES.ignored;
  const kind = `the ${isIgnored ? "ignored " : ""}${
    partner < data.objects ? "object" : "detection"
  }`;
  const overlap = `${data.measure} ${formatRatio(columns.overlap[Math.max(row, partner)] / 1e4)}`;
  return `${text} ${overlap} with ${kind} ${summaryOf(partner)}.`;
}

export const evaluation = {
  defaultView: { show: "mistake", score: data.bestScore ?? "any" },
  keys: ["score"],
  verdicts: verdictsAt,
  legend: Object.values(VERDICTS),
  hidden: ["found"],
  groups: [
    { key: "mistake", name: "all mistakes", verdicts: [...FALSE_POSITIVES, ...NOT_FOUND] },
    { key: "false-positive", name: "false positives", verdicts: FALSE_POSITIVES },
    { key: "not-found", name: "objects not found", verdicts: NOT_FOUND },
    { key: "object", name: "objects that count", verdicts: [VERDICTS.found, ...NOT_FOUND] },
    { key: "counted", name: "detections that count", verdicts: [VERDICTS.hit, ...FALSE_POSITIVES] },
    { key: "detection", name: "all detections", verdicts: DETECTIONS },
    { key: "any", name: "everything", verdicts: Object.values(VERDICTS) },
    ...Object.values(VERDICTS).map((verdict) => ({ ...verdict, verdicts: [verdict] })),
  ],
  partners: (row) => columns.partner[row] < 0 ? [] : [columns.partner[row]],
  describe: describeVerdict,
  hasScore: () => data.scored,
};

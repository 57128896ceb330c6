// The verdict of each box of an evaluation, at the view's score threshold.

import { classAndScore, columns, data, nameOf, rowCount } from "./data.js";
import { formatRatio } from "./dom.js";
import { STYLES } from "./styles.js";

const VERDICTS = Object.fromEntries(
  [
    ["hit", "true positive", STYLES.hit],
    ["wrong-class", "wrong class", STYLES.wrongClass],
    ["poor-location", "poor location", STYLES.poorLocation],
    ["wrong-angle", "wrong angle", STYLES.wrongAngle],
    ["wrong-text", "wrong text", STYLES.wrongText],
    ["duplicate", "duplicate", STYLES.duplicate],
    ["background", "background", STYLES.background],
    ["missed", "missed", STYLES.missed, "no detection that is kept is near it"],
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
const FALSE_POSITIVES = Object.values(VERDICTS).filter((verdict) => verdict.style.mark);
const NOT_FOUND = Object.values(VERDICTS).filter((verdict) => verdict.style === STYLES.missed);
const DETECTIONS = [VERDICTS.hit, ...FALSE_POSITIVES, VERDICTS.ignored, VERDICTS.capped];
/** The count that each verdict adds to, if any. */
const COUNTED_AS = new Map([
  [VERDICTS.hit, "tp"],
  ...FALSE_POSITIVES.map((verdict) => [verdict, "fp"]),
  ...NOT_FOUND.map((verdict) => [verdict, "fn"]),
]);

export function thresholdOf(view) {
  const threshold = parseFloat(view.score);
  if (!data.scored || Number.isNaN(threshold)) return -Infinity;
  return data.hasFloat32Scores ? Math.fround(threshold) : threshold;
}

/** Which detections a view's `score` keeps, in words. */
export function scoresAbove(score) {
  return thresholdOf({ score }) === -Infinity ? "all detections" : `scores above ${score}`;
}

/** Detections match in order of score, so dropping low scores changes no other detection. */
function verdictsAt(view) {
  const [threshold, { verdict, score, partner, scoreWithoutLimit }] = [thresholdOf(view), columns];
  const isKept = (detection) => detection >= 0 && score[detection] > threshold;
  return (row) => {
    const original = OVER_ALL_SCORES[verdict[row]];
    if (row >= data.objects) return isKept(row) ? original : undefined;
    if (original === VERDICTS.found) return isKept(partner[row]) ? original : VERDICTS["low-score"];
    if (original.style === STYLES.ignored) return original;
    if (original === VERDICTS["cut-off"] && scoreWithoutLimit[row] > threshold) return original;
    return isKept(partner[row]) ? VERDICTS["near-miss"] : VERDICTS.missed;
  };
}

/** The true positives, false positives and objects not found, among the rows that pass a test. */
export function tally(view, isWithin) {
  const [verdictOf, counts] = [verdictsAt(view), { tp: 0, fp: 0, fn: 0 }];
  for (let row = 0; row < rowCount; row++) {
    const count = isWithin(row) && COUNTED_AS.get(verdictOf(row));
    if (count) counts[count]++;
  }
  return counts;
}

/** Whether a detection is a true positive; undefined for an object, or if it does not count. */
export function isTruePositive(row) {
  const count = row >= data.objects && COUNTED_AS.get(OVER_ALL_SCORES[columns.verdict[row]]);
  return count ? count === "tp" : undefined;
}

export function isIgnored(row) {
  return OVER_ALL_SCORES[columns.verdict[row]].style === STYLES.ignored;
}

/** The box that explains a verdict. Only "scored too low" is explained by a dropped detection. */
function explainingBoxes(row, view) {
  const [verdictOf, partner] = [verdictsAt(view), columns.partner[row]];
  if (partner < 0) return [];
  return verdictOf(partner) || verdictOf(row) === VERDICTS["low-score"] ? [partner] : [];
}

/** The true class of a wrong class, the class that an object was detected as, or its low score. */
function noteOnVerdict(row, view) {
  const [partner] = explainingBoxes(row, view);
  if (partner === undefined) return "";
  if (columns.class[partner] !== columns.class[row]) {
    return `${row < data.objects ? "as" : "is"} ${nameOf("class", partner)}`;
  }
  return verdictsAt(view)(partner) ? "" : `at\u00a0${columns.score[partner].toFixed(2)}`;
}

function describeVerdict(row, view) {
  const [{ name, reason }, [partner]] = [verdictsAt(view)(row), explainingBoxes(row, view)];
  const text = `${classAndScore(row)}: ${name}${reason ? ` (${reason})` : ""}.`;
  if (partner === undefined) return text;
  const kind = `${isIgnored(partner) ? "ignored " : ""}${
    partner < data.objects ? "object" : "detection"
  }`;
  const overlap = `${data.measure} ${formatRatio(columns.overlap[Math.max(row, partner)] / 1e4)}`;
  return `${text} ${overlap} with the ${kind} ${classAndScore(partner)}.`;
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
  partners: explainingBoxes,
  describe: describeVerdict,
  noteOn: noteOnVerdict,
};

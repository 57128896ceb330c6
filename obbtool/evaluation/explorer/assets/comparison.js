// The page that compares runs: which objects run B found that run A missed, and the reverse.

import { classAndScore, columns, data, groupedRows, nameOf, withinFacets } from "./data.js";
import { element, find, formatRatio } from "./dom.js";
import { explore } from "./explorer.js";
import { STYLES } from "./styles.js";
import { view, visit, watch } from "./view.js";

const OUTCOMES = Object.fromEntries(
  [
    ["gained", "gained by B", STYLES.gained],
    ["lost", "lost by B", STYLES.missed],
    ["both", "found by both", STYLES.object],
    ["neither", "found by neither", { ...STYLES.ignored, isFilled: true }],
    ["ignored-object", "ignored object", STYLES.ignored],
    ["hit-first", "A's true positive", STYLES.other],
    ["hit-second", "B's true positive", STYLES.hit],
    ["false-first", "A's false positive", STYLES.otherFalse],
    ["false-second", "B's false positive", STYLES.false],
  ].map(([key, name, style]) => [key, { key, name, style }]),
);
const SIDES = ["first", "second"];
const detectionsOn = groupedRows(columns.partner, data.objects);

function chosenRuns(chosen) {
  return SIDES.map((side, fallback) =>
    data.runs.includes(chosen[side]) ? data.runs.indexOf(chosen[side]) : fallback
  );
}

function outcomes(chosen) {
  const [runs, { run, hit, ignored }] = [chosenRuns(chosen), columns];
  return (row) => {
    if (row >= data.objects) {
      const side = SIDES[runs.lastIndexOf(run[row])];
      return side && OUTCOMES[`${hit[row] ? "hit" : "false"}-${side}`];
    }
    if (ignored[row]) return OUTCOMES["ignored-object"];
    const [first, second] = runs.map((chosenRun) =>
      detectionsOn[row].some((other) => hit[other] && run[other] === chosenRun)
    );
    return OUTCOMES[first ? second ? "both" : "lost" : second ? "gained" : "neither"];
  };
}

/** For an object, each run's true positive on it, or else its best detection nearby. */
function partnersOf(row, chosen) {
  if (row >= data.objects) return columns.partner[row] < 0 ? [] : [columns.partner[row]];
  return chosenRuns(chosen).flatMap((run) => {
    const nearby = detectionsOn[row].filter((other) => columns.run[other] === run);
    return nearby.find((other) => columns.hit[other]) ?? nearby.slice(0, 1);
  });
}

function describeOutcome(row, chosen) {
  const detection = (box) => {
    const object = columns.partner[box];
    const overlap = object < 0
      ? ""
      : `, ${data.measure} ${formatRatio(columns.overlap[box] / 1e4)} with the object ${
        nameOf("class", object)
      }`;
    return `${outcomes(chosen)(box).name} (${data.runs[columns.run[box]]}): ${
      classAndScore(box)
    }${overlap}.`;
  };
  if (row >= data.objects) return detection(row);
  return [
    `${nameOf("class", row)}: ${outcomes(chosen)(row).name}.`,
    ...partnersOf(row, chosen).map(detection),
  ].join(" ");
}

function runChooser(side, place) {
  const select = element("select", { name: side }, ...data.runs.map((name) => new Option(name)));
  select.addEventListener("change", () => {
    visit({ ...view, [side]: data.runs[select.selectedIndex] });
  });
  watch([side], () => select.selectedIndex = chosenRuns(view)[place]);
  return element("label", {}, place ? "B is " : "A is ", select);
}

for (const parent of ["#controls", "#scene-controls"]) {
  find(parent).append(element("div", { class: "runs" }, ...SIDES.map(runChooser)));
}
explore({
  defaultView: { show: "changed" },
  keys: SIDES,
  verdicts: outcomes,
  within: withinFacets,
  legend: Object.values(OUTCOMES),
  hidden: ["hit-first", "hit-second"],
  groups: [
    { key: "changed", name: "gained or lost", verdicts: [OUTCOMES.gained, OUTCOMES.lost] },
    ...Object.values(OUTCOMES).map((outcome) => ({ ...outcome, verdicts: [outcome] })),
  ],
  partners: partnersOf,
  describe: describeOutcome,
  noteOn: (row) => data.runs[columns.run[row]] ?? "",
});

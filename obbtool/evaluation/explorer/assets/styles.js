// How each kind of box looks. Colour is never the only difference: dashes, fills and marks differ.

import { shape } from "./dom.js";

/** A `mark` is a letter that is written on a box, to tell the kinds of false positive apart. */
export const STYLES = {
  hit: { colour: "#56b4e9", dashes: [] },
  false: { colour: "#ffb000", dashes: [6, 3] },
  background: { colour: "#ffb000", dashes: [6, 3], mark: "B" },
  wrongClass: { colour: "#ff6b4a", dashes: [14, 5], mark: "C" },
  poorLocation: { colour: "#f0e442", dashes: [3, 3], mark: "L" },
  wrongAngle: { colour: "#2fd6a4", dashes: [9, 3, 2, 3], mark: "A" },
  duplicate: { colour: "#b39dff", dashes: [6, 8], mark: "D" },
  wrongText: { colour: "#ffd9b3", dashes: [9, 2, 2, 2, 2, 2], mark: "T" },
  missed: { colour: "#ff5cc8", dashes: [], isFilled: true },
  object: { colour: "#ffffff", dashes: [2, 3] },
  ignored: { colour: "#9aa3ad", dashes: [2, 3] },
  gained: { colour: "#2fd6a4", dashes: [], isFilled: true },
  other: { colour: "#f0e442", dashes: [] },
  otherFalse: { colour: "#b39dff", dashes: [6, 3] },
  context: { colour: "#9aa3ad", dashes: [] },
};

/** A small box in this style, for a legend. */
export function swatch({ colour, dashes, isFilled, mark = "" }) {
  const box = shape("rect", {
    x: 2.5,
    y: 2.5,
    width: 23,
    height: 13,
    stroke: colour,
    "stroke-dasharray": dashes.join(" "),
    fill: isFilled ? `${colour}60` : "none",
  });
  const letter = shape("text", { x: 14, y: 12.5, style: `fill:${colour}` }, mark);
  return shape("svg", { class: "swatch", viewBox: "0 0 28 18", "aria-hidden": true }, box, letter);
}

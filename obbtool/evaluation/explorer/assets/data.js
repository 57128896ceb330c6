// The page's boxes, from the columns that document.py compressed.
// The first `data.objects` rows are the ground truth, and the rest are detections.

import { find } from "./dom.js";

export const data = JSON.parse(find("#data").textContent);
export const columns = Object.fromEntries(
  await Promise.all(
    Object.entries(data.columns).map(async ([key, column]) => [key, await decompress(column)]),
  ),
);
export const rowCount = columns.image.length;
export const rowsByImage = groupedRows(columns.image, data.images.length);

async function decompress({ type, deflated }) {
  const text = atob(deflated);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());

  const Values = type === "float64" ? Float64Array : Int32Array;
  const width = Values.BYTES_PER_ELEMENT;
  const bytes = new Uint8Array(planes.length);
  for (let plane = 0, from = 0; plane < width; plane++) {
    for (let to = plane; to < bytes.length; to += width) bytes[to] = planes[from++];
  }
  return new Values(bytes.buffer);
}

/** The rows that have each code, in order. */
export function groupedRows(codes, count) {
  const groups = Array.from({ length: count }, () => []);
  codes.forEach((code, row) => groups[code]?.push(row));
  return groups;
}

export function nameOf(facet, row) {
  return data.facets[facet][columns[facet][row]];
}

/** A row's class, and its score if it has one. */
export function classAndScore(row) {
  const score = hasScore(row) ? `, score ${+columns.score[row].toPrecision(6)}` : "";
  return `${nameOf("class", row)}${score}`;
}

export function hasScore(row) {
  return row >= data.objects && data.scored !== false && !Number.isNaN(columns.score[row]);
}

/** The part of a view that filters by facets. */
export function filtersOf(view) {
  return Object.fromEntries(
    Object.entries(view).filter(([key]) => Object.hasOwn(data.facets, key)),
  );
}

/** Returns a test of whether a row passes the view's filters. An unknown value matches no row. */
export function withinFacets(view, columnOf = (key) => columns[key]) {
  const wanted = Object.keys(filtersOf(view));
  const each = wanted.map(columnOf);
  const codes = wanted.map((key) => data.facets[key].indexOf(view[key]));
  if (codes.includes(-1)) return () => false;
  return (row) => {
    for (let k = 0; k < each.length; k++) if (each[k][row] !== codes[k]) return false;
    return true;
  };
}

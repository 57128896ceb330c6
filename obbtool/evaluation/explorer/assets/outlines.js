// The boxes' geometry, and how they are painted. Coordinates are whole steps within an image.

import { columns, data, rowCount } from "./data.js";
import { clamp } from "./dom.js";

/** A camera puts the point (x, y) of an image at the centre of a canvas, at `zoom` pixels a step. */
/** @typedef {{x: number, y: number, zoom: number}} Camera */

const DETAILED_BOXES = 1500; // Beyond this many in sight, dashes and dark edges cost too much.
const TAG_HEIGHT = 15;
const MAX_TAGS = 500;

const { left, top, corners, offsets } = columns;
const starts = new Int32Array(rowCount + 1);
const widths = new Int32Array(rowCount);
const heights = new Int32Array(rowCount);
for (let row = 0; row < rowCount; row++) {
  starts[row + 1] = starts[row] + 2 * corners[row];
  for (let at = starts[row]; at < starts[row + 1]; at += 2) {
    widths[row] = Math.max(widths[row], offsets[at]);
    heights[row] = Math.max(heights[row], offsets[at + 1]);
  }
}

/** The camera that shows a whole image on a canvas of this size. */
export function cameraOnImage(image, width, height) {
  const frame = data.images[image];
  const zoom = Math.min(width / frame.width, height / frame.height);
  return { x: frame.width / 2, y: frame.height / 2, zoom };
}

/** The camera with which these boxes fill a fraction of the canvas. */
export function cameraOnBoxes(rows, width, height, filled) {
  const [x0, y0] = [left, top].map((low) => Math.min(...rows.map((row) => low[row])));
  const x1 = Math.max(...rows.map((row) => left[row] + widths[row]));
  const y1 = Math.max(...rows.map((row) => top[row] + heights[row]));
  const zoom = filled * Math.min(width / Math.max(x1 - x0, 16), height / Math.max(y1 - y0, 16));
  return { x: (x0 + x1) / 2, y: (y0 + y1) / 2, zoom };
}

/** The smallest box that contains a point, or else a small box within `margin` of it. */
export function boxAt(rows, x, y, margin) {
  const near = rows.filter((row) => isInSight(row, x - margin, y - margin, x + margin, y + margin));
  near.sort((a, b) => widths[a] * heights[a] - widths[b] * heights[b]);
  const isSmall = (row) => Math.min(widths[row], heights[row]) < 2 * margin;
  return near.find((row) => contains(row, x - left[row], y - top[row])) ?? near.find(isSmall);
}

function isInSight(row, x0, y0, x1, y1) {
  return left[row] <= x1 && top[row] <= y1 && left[row] + widths[row] >= x0 &&
    top[row] + heights[row] >= y0;
}

function highestCorner(row) {
  let at = starts[row];
  while (offsets[at + 1] > 0) at += 2;
  return [left[row] + offsets[at], top[row]];
}

function contains(row, x, y) {
  let isInside = false;
  for (
    let at = starts[row], before = starts[row + 1] - 2;
    at < starts[row + 1];
    before = at, at += 2
  ) {
    const [x0, y0, x1, y1] = [offsets[before], offsets[before + 1], offsets[at], offsets[at + 1]];
    if (y0 > y !== y1 > y && x < x0 + (x1 - x0) * (y - y0) / (y1 - y0)) isInside = !isInside;
  }
  return isInside;
}

/** A canvas of this size in CSS pixels, on which an image and boxes are drawn through a camera. */
export class Painter {
  constructor(canvas, width, height, camera) {
    const density = Math.min(devicePixelRatio, 2);
    canvas.width = Math.round(width * density);
    canvas.height = Math.round(height * density);
    this.context = canvas.getContext("2d");
    this.context.scale(density, density);
    this.context.lineJoin = "bevel";
    this.zoom = camera.zoom;
    const [across, down] = [width / 2 / camera.zoom, height / 2 / camera.zoom];
    [this.x0, this.y0, this.x1, this.y1] = [
      camera.x - across,
      camera.y - down,
      camera.x + across,
      camera.y + down,
    ];
  }

  /** Draws the image. If it has no file, only its extent is shaded. */
  backdrop(image, bitmap) {
    const { context, zoom } = this;
    const { width, height } = data.images[image];
    const place = [-this.x0 * zoom, -this.y0 * zoom, width * zoom, height * zoom];
    context.fillStyle = "#ffffff14";
    if (bitmap) context.drawImage(bitmap, ...place);
    else context.fillRect(...place);
  }

  /** Draws the boxes, and returns how many of them are visible. */
  boxes(rows, styleOf, thickness = 1.5) {
    const { context } = this;
    const seen = rows.filter((row) => isInSight(row, this.x0, this.y0, this.x1, this.y1));
    const isDetailed = seen.length <= DETAILED_BOXES;
    let last;
    for (const row of seen) {
      const style = styleOf(row);
      this.#trace(row);
      if (isDetailed) {
        this.#stroke("#000000a0", thickness + 1.5, []);
        const isLarge = Math.max(widths[row], heights[row]) * this.zoom > 16;
        this.#stroke(style.colour, thickness, isLarge ? style.dashes : []);
      } else if (style === last) context.stroke();
      else this.#stroke(style.colour, 1 / context.getTransform().a, []);
      if (style !== last) context.fillStyle = `${style.colour}38`;
      if (style.isFilled) context.fill();
      last = style;
    }
    return seen.length;
  }

  /** Writes a text above each box that has one. A tag that would cover another is left out. */
  tags(rows, styleOf, textOf) {
    const { context, zoom } = this;
    const placed = [];
    context.font = "600 11px system-ui, sans-serif";
    for (const row of rows) {
      if (placed.length === MAX_TAGS) break;
      if (!isInSight(row, this.x0, this.y0, this.x1, this.y1)) continue;
      const text = textOf(row, Math.max(widths[row], heights[row]) * zoom);
      if (!text) continue;
      const width = context.measureText(text).width + 6;
      const [cornerX, cornerY] = highestCorner(row);
      const x = clamp((cornerX - this.x0) * zoom, 0, (this.x1 - this.x0) * zoom - width);
      const y = Math.max((cornerY - this.y0) * zoom - TAG_HEIGHT - 1, 0);
      const covers = (tag) =>
        x < tag.x + tag.width && tag.x < x + width && Math.abs(y - tag.y) < TAG_HEIGHT;
      if (placed.some(covers)) continue;
      placed.push({ x, y, width });
      context.fillStyle = styleOf(row).colour;
      context.fillRect(x, y, width, TAG_HEIGHT);
      context.fillStyle = "#000";
      context.fillText(text, x + 3, y + TAG_HEIGHT - 4);
    }
  }

  #trace(row) {
    const { context, zoom } = this;
    const [x, y] = [left[row] - this.x0, top[row] - this.y0];
    context.beginPath();
    for (let at = starts[row]; at < starts[row + 1]; at += 2) {
      context.lineTo((x + offsets[at]) * zoom, (y + offsets[at + 1]) * zoom);
    }
    context.closePath();
  }

  #stroke(colour, thickness, dashes) {
    Object.assign(this.context, { strokeStyle: colour, lineWidth: thickness });
    this.context.setLineDash(dashes);
    this.context.stroke();
  }
}

// The boxes that the view selects, as crops, and the images that have the most of them.

import { columns, data, nameOf, rowCount, rowsByImage, withinFacets } from "./data.js";
import { button, element, find, formatCount, formatInteger } from "./dom.js";
import { cameraOnBoxes, cameraOnImage, Painter } from "./outlines.js";
import { loadImage } from "./images.js";
import { adjust, view, visit, watch } from "./view.js";

const CROP_SIZE = [140, 140];
const THUMBNAIL_WIDTH = 600; // The total for a row of two thumbnails.

export class Gallery {
  /** Every image, those with the most selected boxes first. */
  images = [];
  #model;

  constructor(model) {
    this.#model = model;
    const keys = ["show", ...Object.keys(data.facets), ...model.keys];
    const listImages = pager(find("#images"), "images", 2);
    const listCases = pager(find("#cases"), "page", 24);
    let selected, counts;
    watch(keys, () => {
      selected = this.#selected();
      counts = new Int32Array(data.images.length);
      for (const row of selected) counts[columns.image[row]]++;
      this.images = [...counts.keys()].sort((a, b) => counts[b] - counts[a]);
    });
    watch([...keys, "images"], () => {
      const listed = this.images.filter((image) =>
        counts[image] || data.facets.image[image] === view.image
      );
      listImages(
        listed,
        formatCount(listed.length, "image"),
        (image) =>
          this.#thumbnail(image, counts[image], THUMBNAIL_WIDTH / Math.min(listed.length, 2)),
      );
    });
    watch([...keys, "page"], () => {
      listCases(selected, formatCount(selected.length, "box", "boxes"), (row) => this.#crop(row));
    });
  }

  /** The selected rows. The detections come first, by descending score, and then the objects. */
  #selected() {
    const [verdictOf, isWithin] = [this.#model.verdicts(view), withinFacets(view)];
    const groups = this.#model.groups;
    const wanted = new Set((groups.find((group) => group.key === view.show) ?? groups[0]).verdicts);
    const rows = [];
    for (let turn = 0; turn < rowCount; turn++) {
      const row = (turn + data.objects) % rowCount;
      if (wanted.has(verdictOf(row)) && isWithin(row)) rows.push(row);
    }
    return rows;
  }

  #thumbnail(image, count, width) {
    const [verdictOf, name] = [this.#model.verdicts(view), data.facets.image[image]];
    const rows = rowsByImage[image].filter((row) =>
      verdictOf(row) && !this.#model.hidden.includes(verdictOf(row).key)
    );
    const size = [width, 0.75 * width];
    const camera = cameraOnImage(image, ...size);
    const paint = (painter) => painter.boxes(rows, (row) => verdictOf(row).style, 1);
    const lines = [name, `${formatCount(count, "box", "boxes")} listed`];
    return card(image, size, camera, paint, lines, { scene: name });
  }

  #crop(row) {
    const verdictOf = this.#model.verdicts(view);
    const partners = this.#model.partners(row, view).filter(verdictOf);
    const styleOf = (box) => ({ ...verdictOf(box).style, isFilled: false });
    const paint = (painter) => painter.boxes([...partners, row], styleOf, 2);
    const score = row < data.objects || !this.#model.hasScore(row)
      ? ""
      : `${columns.score[row].toFixed(2)} `;
    const lines = [score + nameOf("class", row), verdictOf(row).name];
    const camera = cameraOnBoxes([row, ...partners], ...CROP_SIZE, 0.7);
    const target = { scene: nameOf("image", row), box: row };
    const made = card(columns.image[row], CROP_SIZE, camera, paint, lines, target);
    made.title = `${target.scene}: ${this.#model.describe(row, view)}`;
    return made;
  }
}

function card(image, [width, height], camera, paint, lines, target) {
  const canvas = element("canvas", { width, height });
  loadImage(image).then((bitmap) => {
    if (!canvas.isConnected) return;
    const painter = new Painter(canvas, width, height, camera);
    painter.backdrop(image, bitmap);
    paint(painter);
  });
  const made = button(canvas, () => visit({ ...view, box: null, at: null, ...target }));
  made.append(...lines.map((line) => element("span", {}, line)));
  return made;
}

/** Returns a function that shows one page of a list. The view has the page's number under `key`. */
function pager(parent, key, size) {
  const [heading, range] = [element("h2"), element("span", { class: "remark" })];
  const cards = element("div", { class: "cards" });
  let page = 1;
  const back = button("‹", () => adjust({ [key]: page - 1 }), { "aria-label": "Previous page" });
  const onward = button("›", () => adjust({ [key]: page + 1 }), { "aria-label": "Next page" });
  parent.append(element("div", { class: "pager" }, heading, range, back, onward), cards);
  return (items, title, cardOf) => {
    const pages = Math.ceil(items.length / size) || 1;
    page = Math.min(Math.max(parseInt(view[key]) || 1, 1), pages);
    heading.textContent = title;
    range.textContent = `page ${formatInteger(page)} of ${formatInteger(pages)}`;
    [back.disabled, onward.disabled] = [page === 1, page === pages];
    cards.replaceChildren(...items.slice((page - 1) * size, page * size).map(cardOf));
  };
}

// The scene: one image that fills the window, which can be panned, zoomed and pointed at.

import { columns, data, hasScore, nameOf, rowsByImage } from "./data.js";
import { clamp, find, formatCount, formatInteger } from "./dom.js";
import { followGestures } from "./gestures.js";
import { boxAt, cameraOnBoxes, cameraOnImage, Painter } from "./outlines.js";
import { loadImage, whyBlank } from "./images.js";
import { showLegend } from "./legend.js";
import { sceneView } from "./listing.js";
import { adjust, view, visit, watch } from "./view.js";

const CENTRE = { x: 0, y: 0 };
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
// With more visible boxes than this, a gesture moves the last drawing and redraws when it stops.
const MAX_LIVE_BOXES = 400;
const MIN_PIXELS_FOR_MARK = 14;
/** The view's keys that a checkbox sets, by the key on the keyboard that toggles them. */
const OPTIONS = { l: "labels", a: "all" };
const NO_BOX = { box: null, at: null };
const HINT =
  "Point at a box for its verdict. Drag to pan, and scroll or pinch to zoom. n and p step through the list.";

export class Scene {
  #dialog = find("#scene");
  #stage = find("#stage");
  #canvas = find("#stage canvas");
  #image = -1;
  #rows = [];
  #model;
  #listing;
  #verdictOf;
  #bitmap;
  #camera;
  #drawn;
  #rest;

  constructor(model, listing) {
    [this.#model, this.#listing] = [model, listing];
    watch(["scene", "hide", "box", ...Object.values(OPTIONS), ...listing.keys], () => this.#show());
    for (const option of Object.values(OPTIONS)) {
      const checkbox = find(`#scene [name=${option}]`);
      checkbox.addEventListener("change", () => toggleOption(option));
      watch([option], () => checkbox.checked = option in view);
    }
    watch(["scene", "at"], () => this.#aim());
    followGestures(this.#stage, {
      move: (from, to, factor) => this.#move(from, to, factor),
      tap: (place) => adjust({ box: this.#boxAt(place) ?? null, at: this.#cameraAsText() }),
      hover: (place) => this.#describe(this.#boxAt(place) ?? this.#chosen),
    });
    this.#dialog.addEventListener("keydown", (event) => {
      const isTyping = event.target.matches("select, [type=number]") ||
        (event.key in ARROWS && event.target.matches("[type=range]"));
      if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
      if (this.#press(event.key)) event.preventDefault();
    });
    this.#dialog.addEventListener("click", ({ target }) => this.#press(target.dataset.key));
    this.#dialog.addEventListener(
      "close",
      () => "scene" in view && this.#image >= 0 && this.#press("Escape"),
    );
    new ResizeObserver(() => this.#aim()).observe(this.#stage);
  }

  get #size() {
    return [this.#stage.clientWidth || 1, this.#stage.clientHeight || 1];
  }

  get #chosen() {
    return rowsByImage[this.#image]?.find((row) => `${row}` === view.box && this.#verdictOf(row));
  }

  #show() {
    const image = data.facets.image.indexOf(view.scene);
    if (image !== this.#image) {
      [this.#image, this.#bitmap, this.#camera] = [image, undefined, undefined];
      if (image < 0) return this.#dialog.close();
      find("#scene-name").textContent = view.scene;
      find("#stage .notice").textContent = "";
      if (!this.#dialog.open) {
        this.#dialog.showModal();
        this.#canvas.focus();
      }
      loadImage(image).then((bitmap) => {
        if (image !== this.#image) return;
        this.#bitmap = bitmap;
        if (!bitmap) find("#stage .notice").textContent = whyBlank(image);
        this.#draw();
      });
    }
    if (image < 0) return;
    const verdictOf = this.#verdictOf = this.#model.verdicts(view);
    const isWithin = this.#model.within(sceneView(view));
    const isShown = (row) => "all" in view || this.#listing.verdicts.has(verdictOf(row));
    const present = rowsByImage[image].filter((row) =>
      verdictOf(row) && isWithin(row) && isShown(row)
    );
    const hidden = view.hide?.split(",").filter(Boolean) ?? this.#listing.hidden;
    this.#rows = present.filter((row) => !hidden.includes(verdictOf(row).key));
    showLegend(this.#model.legend, present.map(verdictOf), hidden);
    this.#showPlace();
    this.#describe(this.#chosen);
    this.#draw();
  }

  /** Says what is listed, and where the chosen box is in that list. */
  #showPlace() {
    const rows = this.#listing.rows;
    const place = rows.indexOf(this.#chosen) + 1;
    find("#place").textContent = place
      ? `${formatInteger(place)} of ${formatInteger(rows.length)}`
      : formatCount(rows.length, "box", "boxes");
    const filters = [...document.querySelectorAll("#filters .set:not([name=image])")];
    const names = filters.map((select) => select.selectedOptions[0]?.text);
    find("#scene-filters").textContent = "all" in view ? "" : `Showing ${names.join(", ")}`;
  }

  #describe(row) {
    find("#inspector").textContent = row === undefined ? HINT : this.#model.describe(row, view);
  }

  /** Sets the camera from the view: its saved position, else its box, else the whole image. */
  #aim() {
    if (this.#image < 0) return;
    const [x, y, zoom] = (view.at ?? "").split(",").map(Number);
    const row = this.#chosen;
    if (zoom > 0 && Number.isFinite(x + y + zoom)) this.#camera = { x, y, zoom };
    else if (row === undefined) this.#camera = cameraOnImage(this.#image, ...this.#size);
    else this.#camera = cameraOnBoxes(this.#withPartners(row), ...this.#size, 0.3);
    this.#draw();
  }

  #cameraAsText() {
    const { x, y, zoom } = this.#camera;
    return `${Math.round(x)},${Math.round(y)},${zoom.toPrecision(5)}`;
  }

  /** Zooms by `factor`, and pans so that the point at `from` moves to `to`. */
  #move(from, to, factor) {
    const before = this.#camera;
    const zoom = clamp(
      before.zoom * factor,
      cameraOnImage(this.#image, ...this.#size).zoom / 4,
      64,
    );
    const [x, y] = ["x", "y"].map((axis) =>
      before[axis] + from[axis] / before.zoom - to[axis] / zoom
    );
    this.#camera = { x, y, zoom };
    clearTimeout(this.#rest);
    this.#rest = setTimeout(() => this.#image >= 0 && adjust({ at: this.#cameraAsText() }), 120);
    if (this.#drawn.boxes <= MAX_LIVE_BOXES) return this.#draw();
    const [drawn, [width, height]] = [this.#drawn.camera, this.#size];
    const scale = zoom / drawn.zoom;
    const dx = (drawn.x - x) * zoom + width / 2 * (1 - scale);
    const dy = (drawn.y - y) * zoom + height / 2 * (1 - scale);
    this.#canvas.style.transform = `translate(${dx}px, ${dy}px) scale(${scale})`;
  }

  #draw() {
    if (!this.#camera) return;
    const painter = new Painter(this.#canvas, ...this.#size, this.#camera);
    const styleOf = (box) => this.#verdictOf(box).style;
    const stressed = this.#chosen === undefined ? [] : this.#withPartners(this.#chosen);
    painter.backdrop(this.#image, this.#bitmap);
    this.#drawn = { camera: this.#camera, boxes: painter.boxes(this.#rows, styleOf) };
    painter.boxes(stressed.slice(1), styleOf, 2);
    painter.boxes(stressed.slice(0, 1), styleOf, 4);
    // Where tags collide, the first one is written.
    const detectionsFirst = this.#rows.toSorted((a, b) => (a < data.objects) - (b < data.objects));
    const tagOf = (box, pixels) => this.#tag(box, pixels, stressed.includes(box));
    painter.tags([...stressed, ...detectionsFirst], styleOf, tagOf);
    this.#canvas.style.transform = "";
  }

  #withPartners(row) {
    return [row, ...this.#model.partners(row, view).filter(this.#verdictOf)];
  }

  /** The text on a box that is this many pixels long. */
  #tag(row, pixels, isStressed) {
    const { mark } = this.#verdictOf(row).style;
    if (!isStressed && !("labels" in view)) return pixels >= MIN_PIXELS_FOR_MARK && mark;
    const score = hasScore(row) ? ` ${columns.score[row].toFixed(2)}` : "";
    const note = this.#model.noteOn(row, view);
    return `${mark ? `${mark} · ` : ""}${nameOf("class", row)}${score}${note && `, ${note}`}`;
  }

  #boxAt(place) {
    const { x, y, zoom } = this.#camera;
    return boxAt(this.#rows, x + place.x / zoom, y + place.y / zoom, 8 / zoom);
  }

  /** Goes along the list. Without a listed box, it begins at the first one in this image. */
  #stepBox(step) {
    const rows = this.#listing.rows;
    const here = rows.filter((row) => columns.image[row] === this.#image);
    const isListed = here.includes(this.#chosen);
    const box = neighbour(isListed || !here.length ? rows : here, this.#chosen, step);
    if (box !== undefined) this.#goTo({ box, scene: nameOf("image", box) });
  }

  /** A filter on the image moves along, or else the next image would look empty. */
  #stepImage(step) {
    const scene = data.facets.image[neighbour(this.#listing.images, this.#image, step)];
    this.#goTo({ scene, image: "image" in view ? scene : null });
  }

  #goTo(changes) {
    clearTimeout(this.#rest);
    adjust({ ...NO_BOX, ...changes });
    this.#aim();
  }

  /** Handles a key, and returns whether it has a meaning here. */
  #press(key) {
    if (key in ARROWS) this.#move(CENTRE, { x: 80 * ARROWS[key][0], y: 80 * ARROWS[key][1] }, 1);
    else if (["+", "=", "-"].includes(key)) this.#move(CENTRE, CENTRE, key === "-" ? 2 / 3 : 1.5);
    else if (key in OPTIONS) toggleOption(OPTIONS[key]);
    else if (key === "0") this.#goTo({});
    else if (key === "n" || key === "p") this.#stepBox(key === "n" ? 1 : -1);
    else if (key === "[" || key === "]") this.#stepImage(key === "]" ? 1 : -1);
    else if (key === "Escape") visit({ ...view, ...NO_BOX, scene: null, hide: null });
    else return false;
    return true;
  }
}

function toggleOption(key) {
  adjust({ [key]: key in view ? null : 1 });
}

/** The next or the previous item, in a circle. From outside the list, it is the first or last. */
function neighbour(list, current, step) {
  const place = list.indexOf(current);
  return list.at(place < 0 ? Math.min(step, 0) : (place + step) % list.length);
}

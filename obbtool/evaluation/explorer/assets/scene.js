// The scene: one image that fills the window, which can be panned, zoomed and pointed at.

import { data, rowsByImage } from "./data.js";
import { clamp, element, find, formatInteger } from "./dom.js";
import { followGestures } from "./gestures.js";
import { boxAt, cameraOnBoxes, cameraOnImage, Painter } from "./outlines.js";
import { loadImage } from "./images.js";
import { adjust, view, visit, watch } from "./view.js";

const CENTRE = { x: 0, y: 0 };
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
// With more visible boxes than this, a gesture moves the last drawing and redraws when it stops.
const MAX_LIVE_BOXES = 400;
const HINT =
  "Point at a box for its verdict. Drag or use the arrow keys to pan, and scroll, pinch or press + and - to zoom. n and p step through the boxes.";

export class Scene {
  #dialog = find("#scene");
  #stage = find("#stage");
  #canvas = find("#stage canvas");
  #image = -1;
  #rows = [];
  #model;
  #imageOrder;
  #verdictOf;
  #bitmap;
  #camera;
  #drawn;
  #rest;

  /** `imageOrder` gives the images in the order to step through them. */
  constructor(model, imageOrder) {
    [this.#model, this.#imageOrder] = [model, imageOrder];
    watch(["scene", "hide", "box", ...model.keys], () => this.#show());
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

  get #hidden() {
    return (view.hide ?? this.#model.hidden.join()).split(",").filter(Boolean);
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
      if (!this.#dialog.open) {
        this.#dialog.showModal();
        this.#canvas.focus();
      }
      loadImage(image).then((bitmap) => {
        if (image !== this.#image) return;
        this.#bitmap = bitmap;
        this.#draw();
      });
    }
    if (image < 0) return;
    const [verdictOf, hidden] = [this.#model.verdicts(view), this.#hidden];
    const present = rowsByImage[image].filter(verdictOf);
    this.#verdictOf = verdictOf;
    this.#rows = present.filter((row) => !hidden.includes(verdictOf(row).key));
    this.#listVerdicts(present.map(verdictOf));
    this.#describe(this.#chosen);
    this.#draw();
  }

  #listVerdicts(verdicts) {
    const [counts, hidden, legend] = [new Map(), this.#hidden, find("#legend")];
    for (const verdict of verdicts) counts.set(verdict, (counts.get(verdict) ?? 0) + 1);
    const focused = legend.querySelector(":focus")?.value;
    const entry = (verdict) => {
      const { key, name, style } = verdict;
      const toggle = () =>
        adjust({ hide: box.checked ? hidden.filter((other) => other !== key) : [...hidden, key] });
      const box = element("input", { type: "checkbox", value: key, onchange: toggle });
      box.checked = !hidden.includes(key);
      const look = `color:${style.colour};border-style:${style.dashes.length ? "dashed" : "solid"}`;
      return element(
        "label",
        {},
        box,
        element("i", { style: look }),
        `${name} ${formatInteger(counts.get(verdict))}`,
      );
    };
    legend.replaceChildren(
      ...this.#model.legend.filter((verdict) => counts.has(verdict)).map(entry),
    );
    [...legend.querySelectorAll("input")].find((box) => box.value === focused)?.focus();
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
    else this.#camera = cameraOnBoxes([row], ...this.#size, 0.25);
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
    const [styleOf, row] = [(box) => this.#verdictOf(box).style, this.#chosen];
    painter.backdrop(this.#image, this.#bitmap);
    this.#drawn = { camera: this.#camera, boxes: painter.boxes(this.#rows, styleOf) };
    if (row !== undefined) {
      painter.boxes(this.#model.partners(row, view).filter(this.#verdictOf), styleOf, 2);
      painter.boxes([row], styleOf, 4);
    }
    this.#canvas.style.transform = "";
  }

  #boxAt(place) {
    const { x, y, zoom } = this.#camera;
    return boxAt(this.#rows, x + place.x / zoom, y + place.y / zoom, 8 / zoom);
  }

  /** Handles a key, and returns whether it has a meaning here. */
  #press(key) {
    const neighbour = (list, current, step) =>
      list.at(
        list.includes(current) ? (list.indexOf(current) + step) % list.length : Math.min(step, 0),
      );
    const reset = { box: null, at: null };
    if (key in ARROWS) this.#move(CENTRE, { x: 80 * ARROWS[key][0], y: 80 * ARROWS[key][1] }, 1);
    else if (["+", "=", "-"].includes(key)) this.#move(CENTRE, CENTRE, key === "-" ? 2 / 3 : 1.5);
    else if (["0", "n", "p", "[", "]", "Escape"].includes(key)) clearTimeout(this.#rest);
    else return false;

    if (key === "0") adjust(reset);
    if (key === "n" || key === "p") {
      adjust({ ...reset, box: neighbour(this.#rows, this.#chosen, key === "n" ? 1 : -1) ?? null });
    }
    if (key === "[" || key === "]") {
      const image = neighbour(this.#imageOrder(), this.#image, key === "]" ? 1 : -1);
      adjust({ ...reset, scene: data.facets.image[image] });
    }
    if (["0", "n", "p"].includes(key)) this.#aim();
    if (key === "Escape") visit({ ...view, ...reset, scene: null });
    return true;
  }
}

// A scrolling grid of cards. Only the rows in sight exist, so the length of the list costs nothing.

import { element } from "./dom.js";

const GAP = 8;
const MAX_SCROLL_HEIGHT = 8e6; // Browsers limit an element's height. A longer list scrolls faster.

export class Scroller {
  #grid = element("div", { class: "cards" });
  #track = element("div", { class: "track" }, this.#grid);
  node = element("div", { class: "scroller", onscroll: () => this.#layOut() }, this.#track);
  #cards = new Map();
  #items = [];
  #shape;
  #cardOf;
  #cardWidth;

  /**
   * A card has a canvas with the ratio `shape.aspect`, above a caption of `shape.captionHeight`.
   * It is at least `shape.minWidth` wide. With `shape.grows`, a few cards fill the whole width.
   * `cardOf(item, width, height)` makes a card with a canvas of that size.
   */
  constructor(shape, cardOf) {
    [this.#shape, this.#cardOf] = [shape, cardOf];
    new ResizeObserver(() => this.#layOut()).observe(this.node);
  }

  /** Shows another list, from its top. */
  show(items) {
    this.#items = items;
    this.#cardWidth = undefined;
    this.node.scrollTop = 0;
    this.#layOut();
  }

  #layOut() {
    const { clientWidth: width, clientHeight: height } = this.node;
    if (!width) return this.#keepOnly(0, 0);
    const { minWidth, aspect, captionHeight, grows } = this.#shape;
    const fitting = Math.floor((width + GAP) / (minWidth + GAP));
    const columns = Math.max(grows ? Math.min(fitting, this.#items.length) : fitting, 1);
    const cardWidth = Math.floor((width + GAP) / columns - GAP);
    if (cardWidth !== this.#cardWidth) this.#keepOnly(0, 0);
    this.#cardWidth = cardWidth;

    const canvasHeight = Math.round(cardWidth / aspect);
    const rowHeight = canvasHeight + captionHeight;
    const fullHeight = Math.ceil(this.#items.length / columns) * rowHeight;
    const trackHeight = Math.min(fullHeight, MAX_SCROLL_HEIGHT);
    this.#track.style.height = `${trackHeight}px`;
    const scrolled = this.node.scrollTop;
    const offset = scrolled && scrolled * (fullHeight - height) / Math.max(trackHeight - height, 1);
    // One more row on each side, so that the Tab key has somewhere to go.
    const firstRow = Math.max(Math.floor(offset / rowHeight) - 1, 0);
    const endRow = Math.ceil((offset + height) / rowHeight) + 1;
    Object.assign(this.#grid.style, {
      top: `${scrolled - offset + firstRow * rowHeight}px`,
      grid: `auto-flow ${rowHeight}px / repeat(${columns}, ${cardWidth}px)`,
      columnGap: `${GAP}px`,
    });

    const [start, end] = [firstRow * columns, Math.min(endRow * columns, this.#items.length)];
    this.#keepOnly(start, end);
    for (let place = end - 1; place >= start; place--) {
      if (this.#cards.has(place)) continue;
      const card = this.#cardOf(this.#items[place], cardWidth, canvasHeight);
      this.#grid.insertBefore(card, this.#cards.get(place + 1) ?? null);
      this.#cards.set(place, card);
    }
  }

  #keepOnly(start, end) {
    for (const [place, card] of this.#cards) {
      if (place >= start && place < end) continue;
      card.remove();
      this.#cards.delete(place);
    }
  }
}

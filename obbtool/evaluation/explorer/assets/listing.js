// The boxes that the view lists. The gallery shows them, and a scene steps through them.

import { columns, data, rowCount } from "./data.js";
import { view, watch } from "./view.js";

export class Listing {
  /** The keys of the view that the list depends on. */
  keys;
  /** The verdicts that are listed. */
  verdicts;
  /** The keys of the verdicts that are not drawn at first. */
  hidden;
  /** The detections come first, by descending score, and then the objects. */
  rows;
  /** The number of listed boxes in each image. */
  counts;
  /** Every image, those with the most listed boxes first. */
  images;

  constructor(model) {
    this.keys = ["show", ...Object.keys(data.facets), ...model.keys];
    watch(this.keys, () => this.#update(model));
  }

  #update(model) {
    const [verdictOf, isWithin] = [model.verdicts(view), model.within(view)];
    const { verdicts } = model.groups.find(({ key }) => key === view.show) ?? model.groups[0];
    this.verdicts = new Set(verdicts);
    this.hidden = model.hidden.filter((key) => !verdicts.some((verdict) => verdict.key === key));
    this.rows = [];
    this.counts = new Int32Array(data.images.length);
    for (let turn = 0; turn < rowCount; turn++) {
      const row = (turn + data.objects) % rowCount;
      if (!isWithin(row) || !this.verdicts.has(verdictOf(row))) continue;
      this.rows.push(row);
      this.counts[columns.image[row]]++;
    }
    this.images = [...this.counts.keys()].sort((a, b) => this.counts[b] - this.counts[a]);
  }
}

/** The filters of an open scene: its image, and the view's others unless all boxes are asked for. */
export function sceneView(view) {
  return { ...("all" in view ? {} : view), image: view.scene };
}

// The listed boxes as crops, and on a second tab the images that have the most of them.

import { columns, data, hasScore, nameOf, rowsByImage } from "./data.js";
import { button, element, find, formatCount } from "./dom.js";
import { loadImageFor, whyBlank } from "./images.js";
import { cameraOnBoxes, cameraOnImage, Painter } from "./outlines.js";
import { Scroller } from "./scroller.js";
import { STYLES } from "./styles.js";
import { adjust, view, visit, watch } from "./view.js";

const CROP = { minWidth: 108, aspect: 1.15, captionHeight: 52 };
const THUMBNAIL = { minWidth: 150, aspect: 4 / 3, captionHeight: 40, grows: true };
const HAS_IMAGE_FILES = data.images.some((image) => image.url);

export function addGallery(model, listing) {
  const showCrops = tab("#cases", null, CROP, (...card) => crop(model, ...card));
  const showImages = tab(
    "#images",
    "images",
    THUMBNAIL,
    (...card) => thumbnail(model, listing, ...card),
  );
  watch(listing.keys, () => {
    const images = listing.images.filter((image) =>
      listing.counts[image] || data.facets.image[image] === view.image
    );
    showCrops(listing.rows, formatCount(listing.rows.length, "box", "boxes"));
    showImages(images, formatCount(images.length, "image"));
  });
}

/** Returns a function that fills the tab. It is open while the view's `list` is this `list`. */
function tab(parent, list, shape, cardOf) {
  const [opener, scroller] = [button("", () => adjust({ list })), new Scroller(shape, cardOf)];
  find(parent).append(element("h2", {}, opener), scroller.node);
  watch(["list"], () => {
    scroller.node.hidden = (view.list === "images") !== (list === "images");
    opener.setAttribute("aria-expanded", !scroller.node.hidden);
  });
  return (items, title) => {
    opener.textContent = title;
    scroller.show(items);
  };
}

/** An image with its listed boxes. Without a file, its other boxes stand in for it, in grey. */
function thumbnail(model, listing, image, ...size) {
  const [verdictOf, isWithin] = [model.verdicts(view), model.within(view)];
  const rows = rowsByImage[image];
  const listed = rows.filter((row) => isWithin(row) && listing.verdicts.has(verdictOf(row)));
  const paint = (painter, bitmap) => {
    if (!bitmap) painter.boxes(rows.filter((row) => row < data.objects), () => STYLES.context, 0.5);
    painter.boxes(listed, (row) => verdictOf(row).style, 1);
  };
  const scene = data.facets.image[image];
  const lines = [scene, formatCount(listed.length, "box", "boxes")];
  const camera = cameraOnImage(image, ...size);
  return card({ image, size, camera, paint, lines, target: { scene }, title: scene });
}

function crop(model, row, ...size) {
  const verdictOf = model.verdicts(view);
  const partners = model.partners(row, view).filter(verdictOf);
  const styleOf = (box) => ({ ...verdictOf(box).style, isFilled: false });
  const { name, style } = verdictOf(row);
  const tag = [style.mark, hasScore(row) && columns.score[row].toFixed(2)].filter(Boolean);
  const paint = (painter) => {
    painter.boxes([...partners, row], styleOf, 2);
    painter.tags([row], styleOf, () => tag.join(" · "));
  };
  const scene = nameOf("image", row);
  return card({
    image: columns.image[row],
    size,
    camera: cameraOnBoxes([row, ...partners], ...size, 0.65),
    paint,
    lines: [nameOf("class", row), [name, model.noteOn(row, view)].filter(Boolean).join(", ")],
    target: { scene, box: row },
    title: `${scene}: ${model.describe(row, view)}`,
    // If no image has a file, the remark below the list says so once.
    saysIfBlank: HAS_IMAGE_FILES,
  });
}

function card({ image, size, camera, paint, lines, target, title, saysIfBlank = true }) {
  const [width, height] = size;
  const canvas = element("canvas", { width, height, style: `height:${height}px` });
  const made = button(canvas, () => visit({ ...view, box: null, at: null, ...target }), { title });
  made.append(...lines.map((line) => element("span", {}, line)));
  loadImageFor(canvas, image).then((bitmap) => {
    if (!canvas.isConnected) return;
    const painter = new Painter(canvas, width, height, camera);
    painter.backdrop(image, bitmap);
    paint(painter, bitmap);
    if (!bitmap && saysIfBlank) made.append(element("small", { class: "notice" }, whyBlank(image)));
  });
  return made;
}

// Loads the image files. Only the most recent ones are cached, since a decoded image is large.

import { data } from "./data.js";

const MAX_CACHED_IMAGES = 30;
const PATIENCE_MS = 80;
const imageCache = new Map();

/** Resolves to an Image, or to undefined if this image has no file or its file has gone. */
export function loadImage(image) {
  const loading = imageCache.get(image) ?? decodeImage(data.images[image].url);
  imageCache.delete(image);
  imageCache.set(image, loading);
  if (imageCache.size > MAX_CACHED_IMAGES) imageCache.delete(imageCache.keys().next().value);
  return loading;
}

/** Loads an image, unless its element has left the page after a moment, as in a fast scroll. */
export async function loadImageFor(node, image) {
  if (data.images[image].url && !imageCache.has(image)) {
    await new Promise((resolve) => setTimeout(resolve, PATIENCE_MS));
    if (!node.isConnected) return undefined;
  }
  return loadImage(image);
}

/** Why an image could not be loaded. */
export function whyBlank(image) {
  const { url, hasFile } = data.images[image];
  return hasFile && !url ? "image not included" : "no image file";
}

function decodeImage(url) {
  return new Promise((resolve) => {
    if (!url) return resolve(undefined);
    const bitmap = new Image();
    bitmap.onload = () => resolve(bitmap);
    bitmap.onerror = () => resolve(undefined);
    bitmap.src = url;
  });
}

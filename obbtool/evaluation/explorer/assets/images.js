// Loads the image files. Only the most recent ones are cached, since a decoded image is large.

import { data } from "./data.js";

const MAX_CACHED_IMAGES = 30;
const imageCache = new Map();

/** Resolves to an Image, or to undefined if this image has no file or its file has gone. */
export function loadImage(image) {
  const loading = imageCache.get(image) ?? decodeImage(data.images[image].url);
  imageCache.delete(image);
  imageCache.set(image, loading);
  if (imageCache.size > MAX_CACHED_IMAGES) imageCache.delete(imageCache.keys().next().value);
  return loading;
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

// The images' pictures. Only the latest few are held, since a decoded scene is large.

import { data } from "./data.js";

const HELD_PICTURES = 30;
const heldPictures = new Map();

/** Resolves to undefined if the image has no picture, or if its file has gone. */
export function pictureOf(image) {
  const loading = heldPictures.get(image) ?? loadPicture(data.images[image].picture);
  heldPictures.delete(image);
  heldPictures.set(image, loading);
  if (heldPictures.size > HELD_PICTURES) heldPictures.delete(heldPictures.keys().next().value);
  return loading;
}

function loadPicture(source) {
  return new Promise((resolve) => {
    if (!source) return resolve(undefined);
    const picture = new Image();
    picture.onload = () => resolve(picture);
    picture.onerror = () => resolve(undefined);
    picture.src = source;
  });
}

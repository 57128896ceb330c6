// The view: what the reader is looking at. It is kept in the URL, so a link or reload restores it.

const listeners = [];
let initialView = {};
let pendingSave;

/** Every value is text. A view is never changed in place. */
export let view = {};

export function startViewing(defaults) {
  initialView = defaults;
  addEventListener("hashchange", readFragment);
  readFragment();
}

/** Calls the listener with each new view that differs in one of the keys. */
export function watch(keys, listener) {
  listeners.push({ keys, listener, seen: undefined });
}

/** Goes to another view, as a step that the browser's Back button undoes. */
export function visit(next) {
  if (pendingSave) save("replaceState");
  adopt(next);
  save("pushState");
}

/** Changes some keys without a step in the history, as a drag does. Null removes a key. */
export function adjust(changes) {
  adopt({ ...view, ...changes });
  pendingSave ??= setTimeout(save, 350, "replaceState"); // Browsers limit the rate.
}

export function fragmentOf(target) {
  return `#${new URLSearchParams(target)}`;
}

function readFragment() {
  const given = [...new URLSearchParams(location.hash.slice(1))];
  adopt(given.length ? Object.fromEntries(given) : initialView);
}

function adopt(next) {
  view = Object.fromEntries(
    Object.entries(next).filter(([, value]) => value !== null).map((
      [key, value],
    ) => [key, `${value}`]),
  );
  for (const entry of listeners) {
    const state = JSON.stringify(entry.keys.map((key) => view[key]));
    if (state === entry.seen) continue;
    entry.seen = state;
    entry.listener(view);
  }
}

function save(method) {
  clearTimeout(pendingSave);
  pendingSave = undefined;
  // A notebook's frame has no URL to save the view in.
  if (location.protocol !== "about:") history[method](null, "", fragmentOf(view));
}

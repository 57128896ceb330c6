// Turns mouse, pen and touch events into pan, zoom and hover. Positions are relative to the centre.

const TAP_DISTANCE = 5;

export function followGestures(surface, { move, tap, hover }) {
  const pointers = new Map();
  let travelled = 0;

  function positionOf(event) {
    const box = surface.getBoundingClientRect();
    return {
      x: event.clientX - box.left - box.width / 2,
      y: event.clientY - box.top - box.height / 2,
    };
  }

  /** The middle of the first two pointers, and how far apart they are. */
  function pinch() {
    const [a, b = a] = pointers.values();
    return { x: (a.x + b.x) / 2, y: (a.y + b.y) / 2, span: Math.hypot(a.x - b.x, a.y - b.y) || 1 };
  }

  surface.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    travelled = pointers.size ? Infinity : 0;
    pointers.set(event.pointerId, positionOf(event));
    surface.setPointerCapture(event.pointerId);
  });
  surface.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return hover(positionOf(event));
    const before = pinch();
    pointers.set(event.pointerId, positionOf(event));
    const after = pinch();
    travelled += Math.hypot(after.x - before.x, after.y - before.y);
    move(before, after, after.span / before.span);
  });
  surface.addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && travelled < TAP_DISTANCE) tap(positionOf(event));
  });
  surface.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  surface.addEventListener("dblclick", (event) => move(positionOf(event), positionOf(event), 2));
  surface.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    // A trackpad pinch arrives as small wheel events with Ctrl pressed.
    move(positionOf(event), positionOf(event), Math.exp(-pixels / (event.ctrlKey ? 100 : 400)));
  }, { passive: false });
}

"""Seeded detectors with a mistaken convention, each made as a user's script would make it."""

import re
import warnings

import numpy as np

import obbtool

import scenes

CLASSES = ["ship", "plane", "car", "tank", "pool"]
SLIPS = {
    "angle-direction": lambda x, y, w, h, a: (x, y, w, h, -a),
    "angle-unit=radians": lambda x, y, w, h, a: (x, y, w, h, np.radians(a)),
    "quarter-turn": lambda x, y, w, h, a: (x, y, h, w, a),
    "xy-swapped": lambda x, y, w, h, a: (y, x, h, w, -a),
    "xy-swapped=centres": lambda x, y, w, h, a: (y, x, w, h, a),
    "corner-for-centre": lambda x, y, w, h, a: (x - w / 2, y - h / 2, w, h, a),
    "corner-for-centre=reverse": lambda x, y, w, h, a: (x + w / 2, y + h / 2, w, h, a),
    "corner-for-centre=turned": lambda x, y, w, h, a: (
        x - (w * np.cos(a) - h * np.sin(a)) / 2,
        y - (w * np.sin(a) + h * np.cos(a)) / 2,
        *(w, h, a),
    ),
    "scale=0.625": lambda x, y, w, h, a: (x * 0.625, y * 0.625, w * 0.625, h * 0.625, a),
}


class Scene:
    """Long objects, and a good detector's boxes for nine in ten of them."""

    def __init__(self, rng, objects=600, images=12, field=1500, error=0.04):
        self.rng, widths = rng, rng.uniform(30, 90, objects)
        centres, angles = rng.uniform(50, field, (objects, 2)), rng.uniform(-1.5, 1.5, objects)
        self.objects = np.column_stack([centres, widths, widths / 3, angles])
        self.images = np.char.add("P", (np.arange(objects) % images).astype(str))
        self.labels = rng.integers(len(CLASSES), size=objects)
        self.seen = np.flatnonzero(rng.random(objects) < 0.9)
        self.found, self.scores = self.objects[self.seen], rng.random(len(self.seen))
        heights, ones = self.found[:, 3], np.ones(len(self.seen))
        spread = np.column_stack([heights, heights, heights, heights / 2, ones / 2])
        self.found += rng.normal(0, error, self.found.shape) * spread
        self.found[:, 2:4] = abs(self.found[:, 2:4])

    def truth(self, slip=None, kind="rbox", labels=None):
        return self._table(self.objects, slice(None), None, slip, kind, labels)

    def detections(self, slip=None, kind="rbox", labels=None):
        return self._table(self.found, self.seen, self.scores, slip, kind, labels)

    def _table(self, boxes, rows, scores, slip, kind, labels):
        boxes = np.column_stack(SLIPS.get(slip, slip)(*boxes.T)) if slip else boxes
        return obbtool.Detections.from_arrays(
            scenes.quads(boxes) if kind == "quad" else boxes,
            scores=scores,
            images=self.images[rows],
            labels=(self.labels if labels is None else labels)[rows],
        )


def scored(truth, found, **options):
    """The result, whose suspicions must each have been warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = obbtool.evaluate(truth, found, **options)
    assert {own["message"] for own in result.suspicions} <= {str(own.message) for own in caught}
    return result


def causes(result):
    return [own["cause"] for own in result.suspicions]


def remedies(result):
    return dict(re.findall(r'(\w*undo)="([^"]+)"', result.suspicions[0]["message"]))

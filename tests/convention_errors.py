"""Simulated detectors with a convention error, made as a user's faulty script would make it."""

import re
import warnings

import numpy as np

import obbtool

import scenes

CLASSES = ["ship", "plane", "car", "tank", "pool"]
CONVENTION_ERRORS = {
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
    """Elongated objects, and a good detector's boxes for 90% of them."""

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

    def truth(self, convention_error=None, kind="rbox", labels=None):
        return self._table(self.objects, slice(None), None, convention_error, kind, labels)

    def detections(self, convention_error=None, kind="rbox", labels=None):
        return self._table(self.found, self.seen, self.scores, convention_error, kind, labels)

    def _table(self, boxes, rows, scores, convention_error, kind, labels):
        boxes = (
            np.column_stack(CONVENTION_ERRORS.get(convention_error, convention_error)(*boxes.T))
            if convention_error
            else boxes
        )
        return obbtool.Detections.from_arrays(
            scenes.quads(boxes) if kind == "quad" else boxes,
            scores=scores,
            images=self.images[rows],
            labels=(self.labels if labels is None else labels)[rows],
        )


def evaluate_and_check_warnings(truth, found, **options):
    """Evaluate, and check that each suspicion in the result was also issued as a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = obbtool.evaluate(truth, found, **options)
    messages = {str(warning.message) for warning in caught}
    assert {suspicion["message"] for suspicion in result.suspicions} <= messages
    return result


def causes(result):
    return [suspicion["cause"] for suspicion in result.suspicions]


def remedies(result):
    """Return the `undo` keywords and values that the first suspicion's message suggests."""
    return dict(re.findall(r'(\w*undo)="([^"]+)"', result.suspicions[0]["message"]))

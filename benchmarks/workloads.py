"""Seeded inputs for the benchmarks. All are synthetic."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

import obbtool
from obbtool.arrays import Floats, Indices
from obbtool.boxes.kinds import RBOX

IMAGES, CLASSES, OBJECTS, DETECTIONS = 458, 15, 29_000, 250_000
"""The size of DOTA's validation set, and of a detector's output on it."""


def scattered(rng: np.random.Generator, count: int, field: float, least_side: float = 10) -> Floats:
    """Rboxes with centres anywhere in a square field, and sides of up to 100."""
    low = [0, 0, least_side, least_side, -np.pi / 2]
    return rng.uniform(low, [field, field, 100, 100, np.pi / 2], (count, 5))


def disturbed(rng: np.random.Generator, boxes: Floats, error: float | Floats) -> Floats:
    """The boxes as a detector might see them, off by this share of their size."""
    noise = rng.normal(size=boxes.shape) * error
    result = boxes.copy()
    result[:, :2] += noise[:, :2] * boxes[:, 2:4]
    result[:, 2:4] *= np.exp(noise[:, 2:4])
    result[:, 4] += noise[:, 4]
    return result


def raw_output(rng: np.random.Generator, count: int, field: float) -> tuple[Floats, Floats]:
    """Boxes and scores before NMS: ten for each object."""
    objects = scattered(rng, count // 10, field)
    return disturbed(rng, np.tile(objects, (10, 1)), 0.05), rng.random(count)


def write_data_set(rng: np.random.Generator, folder: Path, skew: float) -> None:
    """DOTA labels in truth/; the same detections as Task1 in found/ and as COCO in found.json.

    Without skew, all images and classes hold equal shares of the objects.
    """

    def assign(count: int) -> Indices:
        shares = np.arange(1.0, count + 1) ** -skew
        drawn = rng.choice(count, OBJECTS - count, p=shares / shares.sum())
        return rng.permutation(np.append(np.arange(count), drawn))

    objects, images, labels = scattered(rng, OBJECTS, 4000), assign(IMAGES), assign(CLASSES)
    target = np.arange(DETECTIONS) % OBJECTS
    is_first = np.arange(DETECTIONS) < OBJECTS
    found = disturbed(rng, objects[target], np.where(is_first, 0.07, 0.6)[:, None])
    scores = rng.beta(np.where(is_first, 5, 1), 3).round(6)

    def table(boxes: Floats) -> obbtool.Detections:
        own = target[: len(boxes)]
        return obbtool.Detections.from_arrays(
            RBOX.corners(boxes).round(2),
            images=[f"P{image:04}" for image in images[own]],
            labels=[f"class{label}" for label in labels[own]],
        )

    obbtool.write(table(objects), folder / "truth", format="dota")
    obbtool.write(replace(table(found), scores=scores), folder / "found", format="task1")
    rows = images[target].tolist(), labels[target].tolist(), found.round(4).tolist(), scores
    results = [
        {"image_id": image + 1, "category_id": label + 1, "obb": box, "score": score}
        for image, label, box, score in zip(*rows, strict=True)
    ]
    (folder / "found.json").write_text(json.dumps(results))

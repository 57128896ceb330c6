"""Seeded inputs for the benchmarks. All are synthetic."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import obbtool
from obbtool.core.arrays import Floats, Indices
from obbtool.core.boxes import RBOX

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


def write_coco(rng: np.random.Generator, folder: Path) -> tuple[Path, Path]:
    """Labels and results of the size of COCO's validation set, with 100 detections an image."""
    images, classes, count, found = 5000, 80, 36_000, 500_000
    objects, target = scattered(rng, count, field=500), rng.integers(count, size=found)
    on, labels = rng.integers(images, size=count), rng.zipf(1.5, count) % classes
    guesses = np.where(rng.random(found) < 0.4, labels[target], rng.integers(classes, size=found))

    def entries(boxes: Floats, on: Indices, labels: Indices) -> list[dict[str, Any]]:
        rows = zip(on.tolist(), labels.tolist(), boxes[:, :4].round(2).tolist(), strict=True)
        return [{"image_id": i + 1, "category_id": c + 1, "bbox": box} for i, c, box in rows]

    annotations = [
        own | {"id": id, "area": own["bbox"][2] * own["bbox"][3], "iscrowd": 0}
        for id, own in enumerate(entries(objects, on, labels), 1)
    ]
    truth = {
        "images": [
            {"id": id, "file_name": f"{id:012}.jpg", "width": 640, "height": 640}
            for id in range(1, images + 1)
        ],
        "categories": [{"id": id, "name": f"class{id}"} for id in range(1, classes + 1)],
        "annotations": annotations,
    }
    results = entries(disturbed(rng, objects[target], 0.25), on[target], guesses)
    for result, score in zip(results, rng.random(found).round(5).tolist(), strict=True):
        result["score"] = score
    paths = folder / "instances.json", folder / "results.json"
    for path, content in zip(paths, (truth, results), strict=True):
        path.write_text(json.dumps(content))
    return paths

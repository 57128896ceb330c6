"""Inputs for the benchmarks. Those that are made here are seeded and synthetic."""

import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np

import obbtool
from obbtool.core.arrays import Floats, Indices
from obbtool.core.boxes import RBOX

IMAGES, CLASSES, OBJECTS, DETECTIONS = 458, 15, 29_000, 250_000
"""The size of DOTA's validation set, and of a detector's output on it."""
REAL_DATA = os.environ.get("OBBTOOL_DATA", "")
"""The folder of real data. Without it, the rows that need it are left out."""


@cache
def _scratch_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory()


def new_folder() -> Path:
    """Make an empty folder, which is removed when the process ends."""
    return Path(mkdtemp(dir=_scratch_folder().name))


def random_rboxes(
    rng: np.random.Generator, count: int, field: float, min_side: float = 10
) -> Floats:
    """Make rboxes with centres anywhere in a square of side `field`, and sides of up to 100."""
    low = [0, 0, min_side, min_side, -np.pi / 2]
    return rng.uniform(low, [field, field, 100, 100, np.pi / 2], (count, 5))


def as_hboxes(rboxes: Floats) -> Floats:
    """Axis-aligned boxes of the same sizes, whose top left corners are at the rboxes' centres."""
    return np.hstack([rboxes[:, :2], rboxes[:, :2] + rboxes[:, 2:4]])


def add_noise(rng: np.random.Generator, boxes: Floats, error: float | Floats) -> Floats:
    """Return the boxes as a detector might predict them. `error` is a fraction of their size."""
    noise = rng.normal(size=boxes.shape) * error
    result = boxes.copy()
    result[:, :2] += noise[:, :2] * boxes[:, 2:4]
    result[:, 2:4] *= np.exp(noise[:, 2:4])
    result[:, 4] += noise[:, 4]
    return result


def raw_output(rng: np.random.Generator, count: int, field: float) -> tuple[Floats, Floats]:
    """Make boxes and scores as they are before NMS, with ten for each object."""
    objects = random_rboxes(rng, count // 10, field)
    return add_noise(rng, np.tile(objects, (10, 1)), 0.05), rng.random(count)


def piles_at_seams(rng: np.random.Generator, count: int, piles: int) -> obbtool.Detections:
    """Make output from before NMS for long objects, each in two pieces in neighbouring tiles."""
    objects, is_right = np.arange(count) % piles, rng.random(count) < 0.5
    pieces = np.tile([0.0, 0, 400, 12, 0], (count, 1))
    pieces[:, 0], pieces[:, 1] = np.where(is_right, 200, 824), 20 + objects % 50 * 20
    tiles = [
        f"P{scene}__1024__{824 * right}___0"
        for scene, right in zip((objects // 50).tolist(), is_right.tolist(), strict=True)
    ]
    boxes = add_noise(rng, pieces, np.array([0.02, 0.05, 0.02, 0.05, 0.002]))
    return obbtool.Detections.from_arrays(boxes, scores=rng.uniform(0.3, 1, count), images=tiles)


def write_data_set(rng: np.random.Generator, folder: Path, skew: float) -> None:
    """Write DOTA labels to truth/, and detections as Task1 to found/ and COCO to found.json.

    If `skew` is 0, the objects are spread evenly over the images and the classes.
    """

    def assign(count: int) -> Indices:
        weights = np.arange(1.0, count + 1) ** -skew
        drawn = rng.choice(count, OBJECTS - count, p=weights / weights.sum())
        return rng.permutation(np.append(np.arange(count), drawn))

    objects, images, labels = random_rboxes(rng, OBJECTS, 4000), assign(IMAGES), assign(CLASSES)
    target = np.arange(DETECTIONS) % OBJECTS
    is_first = np.arange(DETECTIONS) < OBJECTS
    detections = add_noise(rng, objects[target], np.where(is_first, 0.07, 0.6)[:, None])
    scores = rng.beta(np.where(is_first, 5, 1), 3).round(6)

    def table(boxes: Floats) -> obbtool.Detections:
        rows = target[: len(boxes)]
        return obbtool.Detections.from_arrays(
            RBOX.corners(boxes).round(2),
            images=[f"P{image:04}" for image in images[rows]],
            labels=[f"class{label}" for label in labels[rows]],
        )

    obbtool.write(table(objects), folder / "truth", format="dota")
    obbtool.write(replace(table(detections), scores=scores), folder / "found", format="task1")
    columns = images[target].tolist(), labels[target].tolist(), detections.round(4).tolist(), scores
    results = [
        {"image_id": image + 1, "category_id": label + 1, "obb": box, "score": score}
        for image, label, box, score in zip(*columns, strict=True)
    ]
    (folder / "found.json").write_text(json.dumps(results))


def outline(rng: np.random.Generator, bbox: list[float]) -> dict[str, Any]:
    """Make an annotation's outline as COCO has them: one or two polygons, or a crowd's mask."""
    if rng.random() < 0.01:
        runs = rng.integers(1, 1000, 400).tolist()
        mask = {"counts": [*runs, 640 * 640 - sum(runs)], "size": [640, 640]}
        return {"segmentation": mask, "iscrowd": 1}
    angles = np.sort(rng.uniform(0, 2 * np.pi, (1 + (rng.random() < 0.1), rng.integers(6, 45))))
    corners = (np.dstack([np.cos(angles), np.sin(angles)]) + 1) / 2 * bbox[2:] + bbox[:2]
    return {"segmentation": corners.round(2).reshape(len(angles), -1).tolist()}


def write_coco(
    rng: np.random.Generator,
    folder: Path,
    with_outlines: bool = False,
    classes: int = 80,
    result_count: int = 500_000,
) -> tuple[Path, Path]:
    """Write labels and results. By default they have the size of COCO's validation set."""
    images, count = 5000, 36_000
    objects, target = random_rboxes(rng, count, field=500), rng.integers(count, size=result_count)
    image_indices, labels = rng.integers(images, size=count), rng.zipf(1.5, count) % classes
    predicted_labels = np.where(
        rng.random(result_count) < 0.4, labels[target], rng.integers(classes, size=result_count)
    )

    def entries(boxes: Floats, image_indices: Indices, labels: Indices) -> list[dict[str, Any]]:
        rows = zip(
            image_indices.tolist(), labels.tolist(), boxes[:, :4].round(2).tolist(), strict=True
        )
        return [{"image_id": i + 1, "category_id": c + 1, "bbox": box} for i, c, box in rows]

    annotations: list[dict[str, Any]] = [
        entry | {"id": id, "area": entry["bbox"][2] * entry["bbox"][3], "iscrowd": 0}
        for id, entry in enumerate(entries(objects, image_indices, labels), 1)
    ]
    truth = {
        "images": [
            {"id": id, "file_name": f"{id:012}.jpg", "width": 640, "height": 640}
            for id in range(1, images + 1)
        ],
        "categories": [{"id": id, "name": f"class{id}"} for id in range(1, classes + 1)],
        "annotations": annotations,
    }
    results = entries(
        add_noise(rng, objects[target], 0.25), image_indices[target], predicted_labels
    )
    for result, score in zip(results, rng.random(result_count).round(5).tolist(), strict=True):
        result["score"] = score
    if with_outlines:
        for annotation in annotations:
            annotation |= outline(rng, annotation["bbox"])
    paths = folder / "instances.json", folder / "results.json"
    for path, content in zip(paths, (truth, results), strict=True):
        path.write_text(json.dumps(content))
    return paths

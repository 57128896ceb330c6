"""Benchmarks of calls on arrays: overlaps, NMS, the loss and anchors."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import cv2
import numpy as np
import powerboxes
import shapely
import workloads
from race import Race, differing_boxes, largest_difference, not_comparable

import obbtool
from obbtool.core.arrays import Floats
from obbtool.core.boxes import RBOX


def in_degrees(boxes: Floats) -> Floats:
    return boxes * [1, 1, 1, 1, 180 / np.pi]


def from_distances(ours: Floats, distances: Floats) -> str:
    return largest_difference(ours, 1 - distances)


def matrix_race(workload: str, a: Floats, b: Floats) -> Race:
    degrees_a, degrees_b = in_degrees(a), in_degrees(b)
    return Race(
        workload,
        "powerboxes",
        lambda: obbtool.iou(a, b),
        lambda: powerboxes.parallel_rotated_iou_distance(degrees_a, degrees_b),
        from_distances,
    )


def quad_race(workload: str, a: Floats, b: Floats) -> Race:
    rows, columns = (shapely.polygons(side.reshape(-1, 4, 2)) for side in (a, b))

    def baseline() -> Any:
        intersection = shapely.area(shapely.intersection(rows[:, None], columns))
        return intersection / (shapely.area(rows)[:, None] + shapely.area(columns) - intersection)

    return Race(workload, "shapely", lambda: obbtool.iou(a, b), baseline)


def nms_race(workload: str, rng: np.random.Generator, count: int, field: float) -> Race:
    """powerboxes 0.3.1 panics on many large scenes, so use the first on which it does not."""

    def make_race(boxes: Floats, scores: Floats) -> Race:
        boxes_in_degrees = in_degrees(boxes)
        return Race(
            workload,
            "powerboxes",
            lambda: obbtool.nms(boxes, scores, 0.5),
            lambda: powerboxes.rtree_rotated_nms(boxes_in_degrees, scores, 0.5, 0.0),
            differing_boxes,
        )

    for _ in range(20):
        race = make_race(*workloads.raw_output(rng, count, field))
        try:
            race.baseline()
            return race
        except BaseException as error:
            if "Panic" not in type(error).__name__:
                raise
    raise SystemExit(f"{workload}: powerboxes failed on every scene")


def opencv_races(rng: np.random.Generator) -> Iterator[Race]:
    def rects(boxes: Floats) -> list[Any]:
        return [((x, y), (w, h), angle) for x, y, w, h, angle in in_degrees(boxes).tolist()]

    def overlap(a: Any, b: Any) -> float:
        points = cv2.rotatedRectangleIntersection(a, b)[1]
        intersection = 0 if points is None else cv2.contourArea(points)
        return float(intersection / (a[1][0] * a[1][1] + b[1][0] * b[1][1] - intersection))

    a, b = (workloads.random_rboxes(rng, 200, field=30, min_side=30) for _ in range(2))
    boxes, scores = workloads.raw_output(rng, 2000, field=1024)
    rows, columns, tile, confidences = rects(a), rects(b), rects(boxes), scores.tolist()
    yield Race(
        "200 x 200 overlapping rboxes",
        "OpenCV",
        lambda: obbtool.iou(a, b),
        lambda: [[overlap(row, column) for column in columns] for row in rows],
    )
    yield Race(
        "NMS of a 2,000-box tile",
        "OpenCV",
        lambda: obbtool.nms(boxes, scores, 0.5),
        lambda: cv2.dnn.NMSBoxesRotated(tile, confidences, 0, 0.5),
        differing_boxes,
    )


def torchvision_race(workload: str, a: Floats, b: Floats) -> Race:
    import torch
    from torchvision.ops import box_iou

    sides = [torch.from_numpy(in_degrees(boxes) * [1, 1, 1, 1, -1]).float() for boxes in (a, b)]
    return Race(
        workload,
        "torchvision",
        lambda: obbtool.iou(a, b),
        lambda: box_iou(*sides, fmt="cxcywhr").numpy(),
    )


def anchor_race(workload: str) -> Race:
    """The baseline is a lower bound: the time to write the same amount of memory."""

    def ours() -> Any:
        return obbtool.pyramid_anchors(2304, [8, 16, 32, 64, 128], [4, 5, 6], [0.5, 1, 2])

    shape = ours().shape
    return Race(workload, "numpy.full", ours, lambda: np.full(shape, 1, np.float32), not_comparable)


def loss_race(workload: str, rng: np.random.Generator) -> Race:
    """The baseline is ProbIoU, the Gaussian approximation that is often chosen for its speed."""
    import torch

    boxes = workloads.random_rboxes(rng, 4096, field=1000)
    target = torch.tensor(boxes).float()
    predicted = torch.tensor(boxes + rng.normal(size=boxes.shape) * [2, 2, 1, 1, 0.1]).float()

    def probiou() -> Any:
        parts = []
        for _, _, w, h, angle in predicted.T, target.T:
            u, v, cos, sin = w**2 / 12, h**2 / 12, angle.cos(), angle.sin()
            parts.append(
                (u * cos**2 + v * sin**2, u * sin**2 + v * cos**2, (u - v) * cos * sin, u * v)
            )
        xx, yy, xy = (parts[0][k] + parts[1][k] for k in range(3))
        (dx, dy), determinant = (predicted - target)[:, :2].T, xx * yy - xy**2
        centre_term = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (4 * determinant)
        shape_term = (determinant / (4 * (parts[0][3] * parts[1][3]).sqrt())).log() / 2
        return (1 - (-(centre_term + shape_term).clamp(1e-7, 100)).exp() + 1e-7).sqrt().mean()

    predicted.requires_grad_()
    return Race(
        workload,
        "ProbIoU in torch",
        lambda: torch.autograd.grad(obbtool.loss(predicted, target), predicted),
        lambda: torch.autograd.grad(probiou(), predicted),
        not_comparable,
    )


def axis_aligned_race(workload: str, rng: np.random.Generator) -> Race:
    a, b = (obbtool.convert(workloads.random_rboxes(rng, 1000, 30, 30), "hbox") for _ in range(2))
    return Race(
        workload,
        "powerboxes",
        lambda: obbtool.iou(a, b),
        lambda: powerboxes.parallel_iou_distance(a, b),
        from_distances,
    )


def small_races(rng: np.random.Generator) -> Iterator[Race]:
    """The baselines are powerboxes' serial functions, which are its fastest at this size."""
    a, b = (workloads.random_rboxes(rng, 10, field=300) for _ in range(2))
    boxes, scores = workloads.raw_output(rng, 100, field=500)
    degrees_a, degrees_b, boxes_in_degrees = map(in_degrees, (a, b, boxes))
    yield Race(
        "10 x 10 rboxes",
        "powerboxes",
        lambda: obbtool.iou(a, b),
        lambda: powerboxes.rotated_iou_distance(degrees_a, degrees_b),
        from_distances,
    )
    yield Race(
        "NMS of 100 boxes",
        "powerboxes",
        lambda: obbtool.nms(boxes, scores, 0.5),
        lambda: powerboxes.rotated_nms(boxes_in_degrees, scores, 0.5, 0.0),
        differing_boxes,
    )


def aligned_race(workload: str, rng: np.random.Generator) -> Race:
    """The baseline is a lower bound for NumPy: the sines and cosines that any method needs."""
    a = workloads.random_rboxes(rng, 1_000_000, field=300)
    b = workloads.add_noise(rng, a, 0.1)
    return Race(
        workload,
        "NumPy's sin and cos",
        lambda: obbtool.iou(a, b, aligned=True),
        lambda: [function(side[:, 4]) for side in (a, b) for function in (np.sin, np.cos)],
        not_comparable,
    )


def races(rng: np.random.Generator) -> Iterator[Race]:
    a, b = (workloads.random_rboxes(rng, 1000, field=30, min_side=30) for _ in range(2))
    yield matrix_race("1,000 x 1,000 overlapping rboxes, float64", a, b)
    yield matrix_race("the same in float32", a.astype(np.float32), b.astype(np.float32))
    if find_spec("torchvision"):
        yield torchvision_race("the same in float32", a.astype(np.float32), b.astype(np.float32))
    skewed = (RBOX.corners(side[:200]) + rng.normal(0, 2, (200, 8)) for side in (a, b))
    yield quad_race("200 x 200 overlapping quads", *skewed)
    scattered = (workloads.random_rboxes(rng, 5000, field=4000) for _ in range(2))
    yield matrix_race("5,000 x 5,000 scattered rboxes", *scattered)
    yield axis_aligned_race("1,000 x 1,000 axis-aligned boxes", np.random.default_rng(5))
    yield aligned_race("a million aligned pairs", np.random.default_rng(6))
    yield from small_races(np.random.default_rng(7))
    yield nms_race("NMS of a 2,000-box tile", rng, 2000, field=1024)
    yield nms_race("NMS of a 100,000-box scene", rng, 100_000, field=10_000)
    yield from opencv_races(np.random.default_rng(2))
    if find_spec("torch"):
        yield loss_race("the IoU loss of 4,096 rboxes, and its gradient", np.random.default_rng(3))
    yield anchor_race("a pyramid of 994,356 anchors")

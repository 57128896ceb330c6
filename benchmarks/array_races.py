"""Benchmarks of calls on arrays: overlaps, NMS and geometry."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import cv2
import lsnms
import numpy as np
import powerboxes
import shapely
import torch
from numpy.random import Generator
from race import Peer, Race, Rows, differing_boxes, largest_difference
from workloads import add_noise, as_hboxes, random_rboxes, raw_output

import obbtool
from obbtool.core.arrays import Floats
from obbtool.core.boxes import RBOX

MAX_SERIAL = 100
"""Up to this many boxes, powerboxes is fastest without its threads and its R-tree."""


def in_degrees(rboxes: Floats) -> Floats:
    return rboxes * [1, 1, 1, 1, 180 / np.pi]


def as_3d_boxes(rng: Generator, rboxes: Floats) -> Floats:
    x, y, length, width, angle = rboxes.T
    z, height = rng.normal(0, 2, len(x)), rng.uniform(15, 25, len(x))
    return np.column_stack([x, y, z, length, width, height, angle])


def as_opencv_rects(rboxes: Floats) -> list[Any]:
    return [((x, y), (w, h), angle) for x, y, w, h, angle in in_degrees(rboxes).tolist()]


def two_sides(rng: Generator, count: int, field: float = 30, min_side: float = 30) -> list[Floats]:
    """Two sets of rboxes. By default, nearly every pair overlaps."""
    return [random_rboxes(rng, count, field, min_side) for _ in range(2)]


def from_distances(ours: Floats, distances: Floats) -> str:
    return largest_difference(ours, 1 - distances)


def rbox_iou(rng: Generator, count: int, dtype: type = np.float64, **spread: float) -> Race:
    a, b = two_sides(rng, count, **spread)
    serial, parallel = powerboxes.rotated_iou_distance, powerboxes.parallel_rotated_iou_distance
    theirs = partial(serial if count <= MAX_SERIAL else parallel, in_degrees(a), in_degrees(b))
    peers = [Peer("powerboxes", theirs, from_distances)]
    if dtype is np.float32 and find_spec("torchvision"):
        from torchvision.ops import box_iou

        sides = [torch.tensor(in_degrees(side) * [1, 1, 1, 1, -1]).float() for side in (a, b)]
        peers += [Peer("torchvision", partial(box_iou, *sides, fmt="cxcywhr"), largest_difference)]
    return Race(partial(obbtool.iou, a.astype(dtype), b.astype(dtype)), *peers)


def hbox_iou(rng: Generator, count: int, **spread: float) -> Race:
    a, b = map(as_hboxes, two_sides(rng, count, **spread))
    theirs = powerboxes.iou_distance if count <= MAX_SERIAL else powerboxes.parallel_iou_distance
    peer = Peer("powerboxes", partial(theirs, a, b), from_distances)
    return Race(partial(obbtool.iou, a, b), peer)


def opencv_iou(rng: Generator) -> Race:
    def overlap(a: Any, b: Any) -> float:
        points = cv2.rotatedRectangleIntersection(a, b)[1]
        intersection = 0 if points is None else cv2.contourArea(points)
        return float(intersection / (a[1][0] * a[1][1] + b[1][0] * b[1][1] - intersection))

    rows, columns = map(as_opencv_rects, sides := two_sides(rng, 200))
    peer = Peer(
        "OpenCV", lambda: [[overlap(a, b) for b in columns] for a in rows], largest_difference
    )
    return Race(partial(obbtool.iou, *sides), peer)


def quad_iou(rng: Generator) -> Race:
    quads = [RBOX.corners(side) + rng.normal(0, 2, (200, 8)) for side in two_sides(rng, 200)]
    rows, columns = (shapely.polygons(side.reshape(-1, 4, 2)) for side in quads)

    def theirs() -> Any:
        intersection = shapely.area(shapely.intersection(rows[:, None], columns))
        return intersection / (shapely.area(rows)[:, None] + shapely.area(columns) - intersection)

    return Race(partial(obbtool.iou, *quads), Peer("shapely", theirs, largest_difference))


def aligned_iou(rng: Generator) -> Race:
    """The baseline is a lower bound for NumPy: the sines and cosines that any method needs."""
    a = random_rboxes(rng, 1_000_000, field=300)
    b = add_noise(rng, a, 0.1)

    def theirs() -> Any:
        return [function(side[:, 4]) for side in (a, b) for function in (np.sin, np.cos)]

    return Race(partial(obbtool.iou, a, b, aligned=True), Peer("NumPy's sin and cos", theirs))


def iou_3d(rng: Generator) -> Race:
    flat, _ = raw_output(rng, 1000, field=1024)
    boxes = as_3d_boxes(rng, flat)
    peer = Peer("our IoU of the footprints", partial(obbtool.iou, flat, flat))
    return Race(partial(obbtool.iou, boxes, boxes, box="box3d"), peer)


def rectangles(rng: Generator) -> Race:
    """Rectangles of equal area may lie differently, so the areas are compared, as a ratio."""
    angles = np.sort(rng.uniform(0, 2 * np.pi, (2000, 64)))
    outlines = np.dstack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.7, 1, (2000, 64, 1))
    outlines *= [50, 20]
    polygons, contours = shapely.polygons(outlines), list(outlines.astype(np.float32))

    def from_areas(rboxes: Floats, areas: Any) -> str:
        return largest_difference(areas / (rboxes[:, 2] * rboxes[:, 3]), 1)

    return Race(
        partial(obbtool.convert, outlines, "rbox"),
        Peer(
            "shapely",
            partial(shapely.oriented_envelope, polygons),
            lambda ours, envelopes: from_areas(ours, shapely.area(envelopes)),
        ),
        Peer(
            "OpenCV",
            lambda: list(map(cv2.minAreaRect, contours)),
            lambda ours, rects: from_areas(ours, [w * h for _, (w, h), _ in rects]),
        ),
    )


def powerboxes_nms(boxes: Floats, scores: Floats) -> Peer:
    if boxes.shape[1] == 4:
        serial, indexed = powerboxes.nms, powerboxes.rtree_nms
    else:
        serial, indexed = powerboxes.rotated_nms, powerboxes.rtree_rotated_nms
        boxes = in_degrees(boxes)
    call = partial(serial if len(boxes) <= MAX_SERIAL else indexed, boxes, scores, 0.5, 0.0)
    return Peer("powerboxes", call, differing_boxes)


def nms_input(rng: Generator, count: int, field: float, rotated: bool) -> tuple[Floats, Floats]:
    """powerboxes 0.3.1 panics on many large scenes, so return the first on which it does not."""
    for _ in range(20):
        boxes, scores = raw_output(rng, count, field)
        if not rotated:
            boxes = as_hboxes(boxes) + 100  # lsnms refuses negative coordinates.
        try:
            powerboxes_nms(boxes, scores).call()
            return boxes, scores
        except BaseException as error:
            if "Panic" not in type(error).__name__:
                raise
    raise SystemExit("powerboxes failed on every scene.")


def nms(rng: Generator, count: int, field: float, rotated: bool = True) -> Race:
    boxes, scores = nms_input(rng, count, field, rotated)
    peers = [powerboxes_nms(boxes, scores)]
    if not rotated:
        peers += [Peer("lsnms", partial(lsnms.nms, boxes, scores, 0.5), differing_boxes)]
    return Race(partial(obbtool.nms, boxes, scores, 0.5), *peers)


def opencv_nms(rng: Generator) -> Race:
    boxes, scores = raw_output(rng, 2000, field=1024)
    theirs = partial(cv2.dnn.NMSBoxesRotated, as_opencv_rects(boxes), scores.tolist(), 0, 0.5)
    return Race(partial(obbtool.nms, boxes, scores, 0.5), Peer("OpenCV", theirs, differing_boxes))


def probiou_nms(rng: Generator) -> Race:
    exact = partial(obbtool.nms, *raw_output(rng, 2000, field=1024), 0.5)
    return Race(partial(exact, mode="probiou"), Peer("our exact NMS", exact))


def nms_3d(rng: Generator) -> Race:
    flat, scores = raw_output(rng, 2000, field=1024)
    peer = Peer("our NMS of the footprints", partial(obbtool.nms, flat, scores, 0.5))
    return Race(partial(obbtool.nms, as_3d_boxes(rng, flat), scores, 0.5, box="box3d"), peer)


def small_tensors(rng: Generator) -> Race:
    """powerboxes takes only NumPy's arrays, so its time includes the conversions."""
    sides, (boxes, scores) = two_sides(rng, 10, 300, 10), raw_output(rng, 100, field=500)
    a, b, found, confidences = map(torch.from_numpy, (*sides, boxes, scores))
    in_their_unit = [torch.from_numpy(in_degrees(rboxes)) for rboxes in (*sides, boxes)]

    def theirs() -> Any:
        a, b, found = (tensor.numpy() for tensor in in_their_unit)
        kept = powerboxes.rotated_nms(found, confidences.numpy(), 0.5, 0.0)
        return torch.from_numpy(powerboxes.rotated_iou_distance(a, b)), torch.from_numpy(kept)

    def difference(ours: Any, theirs: Any) -> str:
        return f"{from_distances(ours[0], theirs[0])}, {differing_boxes(ours[1], theirs[1])}"

    peer = Peer("powerboxes", theirs, difference)
    return Race(lambda: (obbtool.iou(a, b), obbtool.nms(found, confidences, 0.5)), peer)


def small_pairs(rng: Generator, function: Callable[..., Any]) -> Race:
    sides = two_sides(rng, 10, 300, 10)
    return Race(partial(function, *sides), Peer("our IoU", partial(obbtool.iou, *sides)))


def small_suppress(rng: Generator) -> Race:
    boxes, scores = raw_output(rng, 100, field=500)
    table = obbtool.Detections.from_arrays(boxes, scores=scores)
    peer = Peer("our `nms`", partial(obbtool.nms, boxes, scores, 0.5))
    return Race(partial(obbtool.suppress, table, 0.5), peer)


dense_iou = partial(rbox_iou, count=1000)
hbox_nms = partial(nms, rotated=False)
SMALL: dict[str, Any] = {"count": 10, "field": 300, "min_side": 10}
SCATTERED: dict[str, Any] = {"count": 5000, "field": 4000, "min_side": 10}

TABLES: dict[str, Rows] = {
    "Overlaps and geometry": {
        "iou-dense-64": ("1,000 x 1,000 overlapping rboxes, float64", dense_iou),
        "iou-dense-32": (
            "1,000 x 1,000 overlapping rboxes, float32",
            partial(dense_iou, dtype=np.float32),
        ),
        "iou-opencv": ("200 x 200 overlapping rboxes", opencv_iou),
        "iou-quad": ("200 x 200 overlapping quads", quad_iou),
        "iou-sparse": ("5,000 x 5,000 scattered rboxes", partial(rbox_iou, **SCATTERED)),
        "iou-upright": ("1,000 x 1,000 overlapping hboxes", partial(hbox_iou, count=1000)),
        "iou-aligned": ("a million aligned pairs of rboxes", aligned_iou),
        "iou-3d": ("1,000 x 1,000 3D boxes", iou_3d),
        "rectangles": ("minimum-area rectangles of 2,000 outlines of 64 corners", rectangles),
    },
    "NMS": {
        "nms-tile": ("a tile of 2,000 rboxes", partial(nms, count=2000, field=1024)),
        "nms-opencv": ("a tile of 2,000 rboxes", opencv_nms),
        "nms-scene": ("a scene of 100,000 rboxes", partial(nms, count=100_000, field=10_000)),
        "nms-tile-upright": ("a tile of 2,000 hboxes", partial(hbox_nms, count=2000, field=1024)),
        "nms-scene-upright": (
            "a scene of 100,000 hboxes",
            partial(hbox_nms, count=100_000, field=10_000),
        ),
        "nms-probiou": ("a tile of 2,000 rboxes, by ProbIoU", probiou_nms),
        "nms-3d": ("2,000 3D boxes", nms_3d),
    },
    "Small calls": {
        "iou-small": ("IoU of 10 x 10 rboxes", partial(rbox_iou, **SMALL)),
        "iou-small-upright": ("IoU of 10 x 10 hboxes", partial(hbox_iou, **SMALL)),
        "nms-small": ("NMS of 100 rboxes", partial(nms, count=100, field=500)),
        "nms-small-upright": ("NMS of 100 hboxes", partial(hbox_nms, count=100, field=500)),
        "torch-small": ("IoU of 10 x 10 and NMS of 100 rboxes, as tensors", small_tensors),
        "match-small": ("`match` of 10 x 10 rboxes", partial(small_pairs, function=obbtool.match)),
        "pairs-small": (
            "`iou_pairs` of 10 x 10 rboxes",
            partial(small_pairs, function=obbtool.iou_pairs),
        ),
        "suppress-small": ("`suppress` of a table of 100 rboxes", small_suppress),
    },
}

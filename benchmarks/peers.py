"""Time obbtool beside other tools on the same input, in turns, and compare their answers."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cv2
import numpy as np
import powerboxes
import shapely
import workloads
from PIL import Image

import obbtool
from obbtool.arrays import Floats
from obbtool.boxes.kinds import RBOX

LEAST_ROUNDS, LEAST_SECONDS = 5, 3


def largest_difference(ours: Any, theirs: Any) -> str:
    return f"{np.abs(ours - theirs).max():.0e}"


def boxes_apart(ours: Any, theirs: Any) -> str:
    return f"{len(np.setxor1d(ours, theirs))} boxes"


class Race(NamedTuple):
    workload: str
    peer: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    difference: Callable[[Any, Any], str] = largest_difference


def in_degrees(boxes: Floats) -> Floats:
    return boxes * [1, 1, 1, 1, 180 / np.pi]


def matrix_race(workload: str, a: Floats, b: Floats) -> Race:
    peer_a, peer_b = in_degrees(a), in_degrees(b)
    return Race(
        workload,
        "powerboxes",
        lambda: obbtool.iou(a, b),
        lambda: powerboxes.parallel_rotated_iou_distance(peer_a, peer_b),
        lambda ours, distance: largest_difference(ours, 1 - distance),
    )


def quad_race(workload: str, a: Floats, b: Floats) -> Race:
    rows, columns = (shapely.polygons(side.reshape(-1, 4, 2)) for side in (a, b))

    def theirs() -> Any:
        shared = shapely.area(shapely.intersection(rows[:, None], columns))
        return shared / (shapely.area(rows)[:, None] + shapely.area(columns) - shared)

    return Race(workload, "shapely", lambda: obbtool.iou(a, b), theirs)


def nms_race(workload: str, rng: np.random.Generator, count: int, field: float) -> Race:
    """powerboxes 0.3.1 panics on many large scenes, so this takes the first that it survives."""

    def on(boxes: Floats, scores: Floats) -> Race:
        peer_boxes = in_degrees(boxes)
        return Race(
            workload,
            "powerboxes",
            lambda: obbtool.nms(boxes, scores, 0.5),
            lambda: powerboxes.rtree_rotated_nms(peer_boxes, scores, 0.5, 0.0),
            boxes_apart,
        )

    for _ in range(20):
        race = on(*workloads.raw_output(rng, count, field))
        try:
            race.theirs()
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
        shared = 0 if points is None else cv2.contourArea(points)
        return float(shared / (a[1][0] * a[1][1] + b[1][0] * b[1][1] - shared))

    a, b = (workloads.scattered(rng, 200, field=30, least_side=30) for _ in range(2))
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
        boxes_apart,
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
    """Against the floor: writing as much memory."""

    def ours() -> Any:
        return obbtool.pyramid_anchors(2304, [8, 16, 32, 64, 128], [4, 5, 6], [0.5, 1, 2])

    shape = ours().shape
    return Race(workload, "numpy.full", ours, lambda: np.full(shape, 1, np.float32), lambda *_: "")


def output(*arguments: object) -> bytes:
    return subprocess.check_output([sys.executable, *map(str, arguments)])


def eval_race(workload: str, folder: Path) -> Race:
    ours = "-m", "obbtool", "eval", folder / "truth", folder / "found", "--ap", "101point", "--json"
    theirs = Path(__file__).with_name("hotcoco_map.py"), folder, workloads.CLASSES
    return Race(
        workload,
        "hotcoco",
        lambda: json.loads(output(*ours))["map"],
        lambda: json.loads(output(*theirs)),
    )


def start_race(workload: str, *command: object) -> Race:
    """Against the floor: starting Python and importing NumPy."""
    ours, floor = partial(output, "-m", "obbtool", *command, "-q"), "import numpy"
    return Race(workload, f"`{floor}`", ours, partial(output, "-c", floor), lambda *_: "")


def loss_race(workload: str, rng: np.random.Generator) -> Race:
    """Against the Gaussian stand-in that is used for its speed."""
    import torch

    boxes = workloads.scattered(rng, 4096, field=1000)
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
        apart = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (4 * determinant)
        unlike = (determinant / (4 * (parts[0][3] * parts[1][3]).sqrt())).log() / 2
        return (1 - (-(apart + unlike).clamp(1e-7, 100)).exp() + 1e-7).sqrt().mean()

    predicted.requires_grad_()
    return Race(
        workload,
        "ProbIoU in torch",
        lambda: torch.autograd.grad(obbtool.loss(predicted, target), predicted),
        lambda: torch.autograd.grad(probiou(), predicted),
        lambda *_: "",
    )


def split_race(workload: str, rng: np.random.Generator, folder: Path, jpeg: int | None) -> Race:
    """Against a plain loop that writes the same files, and no labels."""
    (pictures := folder / "scenes").mkdir(exist_ok=True)
    for name in "abcd":
        ground = Image.fromarray(rng.integers(0, 240, (250, 250, 3), np.uint8)).resize((2672, 2672))
        grain = rng.integers(0, 8, (2672, 2672, 3), np.uint8)
        Image.fromarray(np.asarray(ground) + grain).save(pictures / f"{name}.png", compress_level=1)
    boxes = workloads.scattered(rng, 2000, field=2600) + [30, 30, 0, 0, 0]
    truth = obbtool.Detections.from_arrays(boxes, labels="ship", images=[*"abcd"] * 500)

    def ours() -> None:
        with TemporaryDirectory(dir=folder) as tiles:
            obbtool.split(truth, Path(tiles, "new"), images=pictures, jpeg=jpeg)

    def theirs() -> None:
        ending, settings = ("jpg", {"quality": jpeg}) if jpeg else ("png", {"compress_level": 1})
        with TemporaryDirectory(dir=folder) as tiles:
            for path in pictures.iterdir():
                with Image.open(path) as scene:
                    for x, y in product((0, 824, 1648), repeat=2):
                        tile = scene.crop((x, y, x + 1024, y + 1024))
                        tile.save(f"{tiles}/{path.stem}_{x}_{y}.{ending}", None, **settings)

    return Race(workload, "a Pillow loop", ours, theirs, lambda *_: "")


def races(rng: np.random.Generator, folder: Path) -> Iterator[Race]:
    a, b = (workloads.scattered(rng, 1000, field=30, least_side=30) for _ in range(2))
    yield matrix_race("1,000 x 1,000 overlapping rboxes, float64", a, b)
    yield matrix_race("the same in float32", a.astype(np.float32), b.astype(np.float32))
    if find_spec("torchvision"):
        yield torchvision_race("the same in float32", a.astype(np.float32), b.astype(np.float32))
    skewed = (RBOX.corners(side[:200]) + rng.normal(0, 2, (200, 8)) for side in (a, b))
    yield quad_race("200 x 200 overlapping quads", *skewed)
    apart = (workloads.scattered(rng, 5000, field=4000) for _ in range(2))
    yield matrix_race("5,000 x 5,000 scattered rboxes", *apart)
    yield nms_race("NMS of a 2,000-box tile", rng, 2000, field=1024)
    yield nms_race("NMS of a 100,000-box scene", rng, 100_000, field=10_000)
    yield from opencv_races(np.random.default_rng(2))
    if find_spec("torch"):
        yield loss_race("the IoU loss of 4,096 rboxes, and its gradient", np.random.default_rng(3))
    yield anchor_race("a pyramid of 994,356 anchors")
    for workload, jpeg in (
        ("splitting 4 scenes into 36 PNG tiles", None),
        ("the same into JPEG", 95),
    ):
        yield split_race(workload, np.random.default_rng(4), folder, jpeg)
    for spread, skew in ("crowded into a few images", 1), ("spread evenly", 0):
        workloads.write_data_set(rng, folder, skew)
        yield eval_race(f"mAP of 250,000 detections, {spread}", folder)
    boxes, scores = workloads.raw_output(rng, 2000, field=1024)
    obbtool.write(obbtool.Detections.from_arrays(boxes, scores=scores), folder / "tile.jsonl")
    yield start_race("`obbtool nms` on one tile", "nms", folder / "tile.jsonl")
    if data := os.environ.get("OBBTOOL_DATA"):
        tiles = Path(data, "dota-val11/dlpnet-tiles")
        yield start_race("`obbtool merge` of DLPNet's 97,660 real boxes", "merge", tiles)
        frames = (Path(data, "kitti", name) for name in ("label_2.zip", "pointgnn.zip"))
        yield start_race("KITTI's table for 3,769 real frames", "eval", *frames, "--protocol=kitti")


def timed(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    print("| workload | obbtool | peer | ratio | answers differ by |\n|---|---|---|---|---|")
    with TemporaryDirectory() as folder:
        for race in races(np.random.default_rng(1), Path(folder)):
            difference = race.difference(race.ours(), race.theirs())
            rounds: list[tuple[float, float]] = []
            while len(rounds) < LEAST_ROUNDS or np.sum(rounds) < LEAST_SECONDS:
                rounds.append((timed(race.ours), timed(race.theirs)))
            ours, theirs = np.min(rounds, axis=0) * 1e3
            print(
                f"| {race.workload} | {float(f'{ours:.3g}'):,g} ms | {race.peer}, {theirs:,.1f} ms "
                f"| {theirs / ours:.{1 + (theirs < ours)}f}x | {difference} |"
            )


if __name__ == "__main__":
    main()

"""Time obbtool beside other tools on the same input, in turns, and compare their answers."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import powerboxes
import shapely
import workloads

import obbtool
from obbtool.boxes import Floats, corners

LEAST_ROUNDS, LEAST_SECONDS = 5, 3


def largest_difference(ours: Any, theirs: Any) -> str:
    return f"{np.abs(ours - theirs).max():.0e}"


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
            lambda ours, theirs: f"{len(set(ours.tolist()) ^ set(theirs.tolist()))} boxes",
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


def anchor_race(workload: str) -> Race:
    """Against the floor: writing as much memory."""

    def ours() -> Any:
        return obbtool.pyramid_anchors(2304, [8, 16, 32, 64, 128], [4, 5, 6], [0.5, 1, 2])

    shape = ours().shape
    return Race(workload, "numpy.full", ours, lambda: np.full(shape, 1, np.float32), lambda *_: "")


def eval_race(workload: str, folder: Path) -> Race:
    def output(*arguments: object) -> Any:
        return json.loads(subprocess.check_output([sys.executable, *map(str, arguments)]))

    ours = "-m", "obbtool", "eval", folder / "truth", folder / "found", "--ap", "101point", "--json"
    theirs = Path(__file__).with_name("hotcoco_map.py"), folder, workloads.CLASSES
    return Race(workload, "hotcoco", lambda: output(*ours)["map"], lambda: output(*theirs))


def races(rng: np.random.Generator, folder: Path) -> Iterator[Race]:
    a, b = (workloads.scattered(rng, 1000, field=30, least_side=30) for _ in range(2))
    yield matrix_race("1,000 x 1,000 overlapping rboxes, float64", a, b)
    yield matrix_race("the same in float32", a.astype(np.float32), b.astype(np.float32))
    skewed = (corners(side[:200]) + rng.normal(0, 2, (200, 8)) for side in (a, b))
    yield quad_race("200 x 200 overlapping quads", *skewed)
    apart = (workloads.scattered(rng, 5000, field=4000) for _ in range(2))
    yield matrix_race("5,000 x 5,000 scattered rboxes", *apart)
    yield nms_race("NMS of a 2,000-box tile", rng, 2000, field=1024)
    yield nms_race("NMS of a 100,000-box scene", rng, 100_000, field=10_000)
    yield anchor_race("a pyramid of 994,356 anchors")
    for spread, skew in ("crowded into a few images", 1), ("spread evenly", 0):
        workloads.write_data_set(rng, folder, skew)
        yield eval_race(f"mAP of 250,000 detections, {spread}", folder)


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
                f"| {race.workload} | {ours:.3g} ms | {race.peer}, {theirs:,.1f} ms "
                f"| {theirs / ours:.1f}x | {difference} |"
            )


if __name__ == "__main__":
    main()

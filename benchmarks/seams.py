"""Measure what joining at the seams gains over plain NMS. It needs the data in OBBTOOL_DATA."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import workloads

import obbtool
from obbtool import Detections
from obbtool.workflows.split.windows import Grid

SEEDS = range(5)
RULES: dict[str, Any] = {"ap": "area", "unlabelled": "skip"}
IOUS = [step / 20 for step in range(10, 20)]


def simulate(rng: np.random.Generator, truth: Detections, size: int, gap: int) -> Detections:
    """Detect each object in each tile that shows a tenth of it, as a noisy rectangle.

    The less of an object a tile shows, the lower its score, and the more often it is missed.
    """
    shapes = shapely.convex_hull(shapely.multipoints(truth.boxes.reshape(-1, 4, 2)))
    difficulty, tiles = rng.uniform(0.1, 0.5, len(truth)), []
    for scene in truth.images.used():
        rows = np.flatnonzero((truth.images == scene) & (shapely.area(shapes) > 0))
        width, height = np.ceil(shapely.total_bounds(shapes[rows])[2:]).astype(int)
        for window in Grid.of(size, gap, [1]).windows(width, height):
            x, y = window.x, window.y
            pieces = shapes[rows] & shapely.box(x, y, x + size, y + size)
            visible = shapely.area(pieces) / shapely.area(shapes[rows])
            found = (visible > 0.1) & (rng.random(len(rows)) < 0.65 + 0.3 * visible)
            corners = shapely.get_coordinates(shapely.oriented_envelope(pieces[found]))
            rboxes = obbtool.convert((corners - (x, y)).reshape(-1, 10)[:, :8], "rbox")
            scores = 0.8 + 0.1 * visible - difficulty[rows] + rng.normal(0, 0.06, len(rows))
            tiles.append(
                Detections.from_arrays(
                    workloads.add_noise(rng, rboxes, 0.03),
                    scores=scores[found],
                    labels=truth.labels[rows[found]].tolist(),
                    images=window.tile_name(str(scene)),
                    unit="pixels",
                )
            )
    return Detections.concatenate(tiles)


def row(title: str, truth: Detections, runs: Iterable[Detections]) -> str:
    def figures(tiles: Detections) -> Iterator[float]:
        for seams in "ignore", "join":
            merged = obbtool.merge(tiles, seams=seams)
            for iou in 0.5, IOUS:
                yield 100 * (obbtool.evaluate(truth, merged, iou=iou, **RULES).map or 0)

    means = np.mean([list(figures(tiles)) for tiles in runs], axis=0)
    return "| {} | {:.1f} / {:.1f} | {:.1f} / {:.1f} |".format(title, *means)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "the mAP leaves out")
    data = Path(os.environ["OBBTOOL_DATA"])
    dota, ssdd = (obbtool.read(data / name / "labelTxt") for name in ("dota-val11", "ssdd"))
    real = obbtool.read(data / "dota-val11/dlpnet-tiles")
    print("| mAP50 / mAP50:95 | `--seams ignore` | `--seams join` |\n|---|---|---|")
    print(row("DLPNet, a real detector, on 11 DOTA scenes", dota, [real]))
    for name, truth, size, gap in (
        ("DOTA", dota, 1024, 200),
        ("DOTA", dota, 640, 64),
        ("SSDD", ssdd, 160, 40),
    ):
        runs = (simulate(np.random.default_rng(seed), truth, size, gap) for seed in SEEDS)
        print(row(f"simulated on {name}'s labels, size {size}, gap {gap}", truth, runs))
    ignored, joined = obbtool.merge(real, seams="ignore"), obbtool.merge(real)
    print(obbtool.compare(dota, ignored, joined, names=["ignore", "join"], **RULES))

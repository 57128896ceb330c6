"""Benchmarks of jobs on files: reading, splitting, and whole commands."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import workloads
from PIL import Image
from race import Race, not_comparable

import obbtool
from obbtool.core.boxes import RBOX


def output(*arguments: object) -> bytes:
    return subprocess.check_output([sys.executable, *map(str, arguments)])


def eval_race(workload: str, folder: Path) -> Race:
    ours = "-m", "obbtool", "eval", folder / "truth", folder / "found", "--ap", "101point", "--json"
    baseline = Path(__file__).with_name("hotcoco_map.py"), folder, workloads.CLASSES
    return Race(
        workload,
        "hotcoco",
        lambda: json.loads(output(*ours))["map"],
        lambda: json.loads(output(*baseline)),
    )


def start_race(workload: str, *command: object) -> Race:
    """The baseline is a lower bound: starting Python and importing NumPy."""
    ours = partial(output, "-m", "obbtool", *command, "-q")
    baseline = partial(output, "-c", "import numpy")
    return Race(workload, "`import numpy`", ours, baseline, not_comparable)


def split_race(workload: str, rng: np.random.Generator, folder: Path, jpeg: int | None) -> Race:
    """The baseline is a plain loop that writes the same images, but no labels."""
    (images := folder / "scenes").mkdir(exist_ok=True)
    for name in "abcd":
        ground = Image.fromarray(rng.integers(0, 240, (250, 250, 3), np.uint8)).resize((2672, 2672))
        grain = rng.integers(0, 8, (2672, 2672, 3), np.uint8)
        Image.fromarray(np.asarray(ground) + grain).save(images / f"{name}.png", compress_level=1)
    boxes = workloads.random_rboxes(rng, 2000, field=2600) + [30, 30, 0, 0, 0]
    truth = obbtool.Detections.from_arrays(boxes, labels="ship", images=[*"abcd"] * 500)

    def ours() -> None:
        with TemporaryDirectory(dir=folder) as tiles:
            obbtool.split(truth, Path(tiles, "new"), images=images, jpeg=jpeg)

    def baseline() -> None:
        ending, settings = ("jpg", {"quality": jpeg}) if jpeg else ("png", {"compress_level": 1})
        with TemporaryDirectory(dir=folder) as tiles:
            for path in images.iterdir():
                with Image.open(path) as scene:
                    for x, y in product((0, 824, 1648), repeat=2):
                        tile = scene.crop((x, y, x + 1024, y + 1024))
                        tile.save(f"{tiles}/{path.stem}_{x}_{y}.{ending}", None, **settings)

    return Race(workload, "a Pillow loop", ours, baseline, not_comparable)


def coco_race(workload: str, rng: np.random.Generator, folder: Path) -> Race:
    files = workloads.write_coco(rng, folder)
    ours = "-m", "obbtool", "eval", *files, "--protocol", "coco", "--json", "-q"
    script = (
        "import sys, hotcoco; truth = hotcoco.COCO(sys.argv[1]); "
        "run = hotcoco.COCOeval(truth, truth.load_res(sys.argv[2]), 'bbox'); "
        "run.run(); print(run.stats[0])"
    )
    return Race(
        workload,
        "hotcoco",
        lambda: json.loads(output(*ours))["map"],
        lambda: float(output("-c", script, *files).split()[-1]),
    )


def growth_race(workload: str, count: int, piles: int, small_piles: int) -> Race:
    """If the time grows linearly, it equals that of ten inputs with a tenth of the boxes."""
    rng = np.random.default_rng(10)
    large = workloads.piles_at_seams(rng, count, piles)
    small = workloads.piles_at_seams(rng, count // 10, small_piles)
    return Race(
        workload,
        "a tenth, ten times",
        lambda: obbtool.merge(large),
        lambda: [obbtool.merge(small) for _ in range(10)],
        not_comparable,
    )


def seam_races(tiles: Path) -> Iterator[Race]:
    """The baseline is the same merge without joining at the seams."""
    command = partial(output, "-m", "obbtool", "merge", tiles, "-q")
    ignoring = partial(command, "--seams", "ignore")
    yield Race("the same", "`--seams ignore`", command, ignoring, not_comparable)
    call = partial(obbtool.merge, tiles)
    plain = partial(call, seams="ignore")
    yield Race("the same, called in Python", '`seams="ignore"`', call, plain, not_comparable)


def reading_races(rng: np.random.Generator, folder: Path) -> Iterator[Race]:
    """The baseline is reading the same boxes from JSON Lines."""
    rows = np.arange(100_000)
    rboxes = workloads.random_rboxes(rng, len(rows), field=800) + [100, 100, 0, 0, 0]
    table = obbtool.Detections.from_arrays(
        RBOX.corners(rboxes).round(2),
        scores=rng.random(len(rows)).round(4),
        images=[f"P{image}" for image in rows // 100],
        labels=rows % 15,
    )
    obbtool.write(table, plain := folder / "plain.jsonl")
    for title, name, *options in (
        ("CSV", "a.csv"),
        ("Parquet", "a.parquet"),
        ("COCO", "a.json", "--to", "coco"),
        ("GeoJSON", "a.geojson"),
        ("1,000 YOLO files", "yolo", "--to", "yolo", "--image-size", "1024x1024"),
    ):
        output("-m", "obbtool", "convert", plain, "-o", folder / name, *options, "-q")
        ours, baseline = (partial(obbtool.read, path) for path in (folder / name, plain))
        yield Race(
            f"reading 100,000 quads from {title}", "our JSON Lines", ours, baseline, not_comparable
        )


def races(rng: np.random.Generator, folder: Path) -> Iterator[Race]:
    yield from reading_races(np.random.default_rng(8), folder)
    for workload, jpeg in (
        ("splitting 4 scenes into 36 PNG tiles", None),
        ("the same into JPEG", 95),
    ):
        yield split_race(workload, np.random.default_rng(4), folder, jpeg)
    yield growth_race("merging 1,000,000 boxes in 100,000 piles at seams", 10**6, 10**5, 10**4)
    yield growth_race("the same in one pile", 10**6, 1, 1)
    for spread, skew in ("crowded into a few images", 1), ("spread evenly", 0):
        workloads.write_data_set(rng, folder, skew)
        yield eval_race(f"mAP of 250,000 detections, {spread}", folder)
    yield coco_race(
        "COCO's mAP of 500,000 axis-aligned detections", np.random.default_rng(9), folder
    )
    boxes, scores = workloads.raw_output(rng, 2000, field=1024)
    obbtool.write(obbtool.Detections.from_arrays(boxes, scores=scores), folder / "tile.jsonl")
    yield start_race("`obbtool nms` on one tile", "nms", folder / "tile.jsonl")
    if data := os.environ.get("OBBTOOL_DATA"):
        tiles = Path(data, "dota-val11/dlpnet-tiles")
        yield start_race("`obbtool merge` of DLPNet's 97,660 real boxes", "merge", tiles)
        yield from seam_races(tiles)
        frames = (Path(data, "kitti", name) for name in ("label_2.zip", "pointgnn.zip"))
        yield start_race("KITTI's table for 3,769 real frames", "eval", *frames, "--protocol=kitti")

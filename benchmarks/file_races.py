"""Benchmarks of jobs on files: reading, writing, splitting, merging and starting a command."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.random import Generator
from PIL import Image
from race import IMPORT_NUMPY, Peer, Race, Rows, command, largest_difference
from workloads import REAL_DATA, new_folder, piles_at_seams, random_rboxes, raw_output

import obbtool
from obbtool.core.boxes import RBOX

IMAGE_SIZE = 1024, 1024
XML_OBJECT = (
    "<object><type>robndbox</type><name>ship</name><difficult>0</difficult><robndbox><cx>{:.2f}</cx>"
    "<cy>{:.2f}</cy><w>{:.2f}</w><h>{:.2f}</h><angle>{:.4f}</angle></robndbox></object>"
)


def quad_table(
    rng: Generator, count: int, per_image: int, classes: Sequence[Any], **columns: Any
) -> obbtool.Detections:
    rboxes, rows = random_rboxes(rng, count, field=800) + [100, 100, 0, 0, 0], np.arange(count)
    return obbtool.Detections.from_arrays(
        RBOX.corners(rboxes).round(2),
        images=[f"P{image}" for image in rows // per_image],
        labels=np.resize(classes, count),
        **columns,
    )


def detections(rng: Generator) -> obbtool.Detections:
    return quad_table(rng, 100_000, 100, range(15), scores=rng.random(100_000).round(4))


def ground_truth(rng: Generator) -> obbtool.Detections:
    return quad_table(rng, 15_000, 30, [f"class{label}" for label in range(15)])


def save(table: obbtool.Detections, name: str, format: str, **options: Any) -> Path:
    obbtool.write(table, path := new_folder() / name, format=format, **options)
    return path


def reading_race(path: Path, baseline: Path, baseline_name: str = "our JSON Lines") -> Race:
    return Race(partial(obbtool.read, path), Peer(baseline_name, partial(obbtool.read, baseline)))


def reading(name: str, format: str, **options: Any) -> Callable[[Generator], Race]:
    def build(rng: Generator) -> Race:
        table = detections(rng)
        return reading_race(save(table, name, format, **options), save(table, "a.jsonl", "jsonl"))

    return build


def reading_folder(rng: Generator, format: str, **options: Any) -> Race:
    table = ground_truth(rng)
    return reading_race(
        save(table, "labels", format, **options), save(table, "labels", "dota"), "our DOTA"
    )


def reading_mixed_keys(rng: Generator) -> Race:
    """Only the difficult objects, which are one in fifty, have the key "difficult"."""
    uniform = save(ground_truth(rng), "a.jsonl", "jsonl")
    lines = uniform.read_text().splitlines(keepends=True)
    for row in rng.choice(len(lines), len(lines) // 50, replace=False):
        lines[row] = lines[row].replace("}", ',"difficult":true}')
    (mixed := uniform.with_name("mixed.jsonl")).write_text("".join(lines))
    return reading_race(mixed, uniform, "our uniform records")


def reading_xml(rng: Generator) -> Race:
    """The baseline is a plain loop, which checks nothing."""
    folder = new_folder()
    for image in range(500):
        objects = "\n".join(XML_OBJECT.format(*rbox) for rbox in random_rboxes(rng, 30, field=800))
        (folder / f"P{image:03}.xml").write_text(
            f"<annotation><filename>P{image:03}.jpg</filename>"
            f"<size><width>1024</width><height>1024</height></size>{objects}</annotation>"
        )

    def theirs() -> list[tuple[Any, list[float]]]:
        return [
            (item.findtext("name"), [float(number.text or "") for number in box])
            for path in sorted(folder.iterdir())
            for item in ElementTree.parse(path).iter("object")
            for box in item.findall("robndbox")
        ]

    def difference(table: obbtool.Detections, objects: Any) -> str:
        return largest_difference(table.boxes, [rbox for _, rbox in objects])

    return Race(partial(obbtool.read, folder), Peer("ElementTree", theirs, difference))


def writing(rng: Generator, name: str, format: str) -> Race:
    table = obbtool.read(save(ground_truth(rng), "a.jsonl", "jsonl"), image_size=IMAGE_SIZE)
    peer = Peer("our JSON Lines", partial(obbtool.write, table, new_folder() / "a.jsonl"))
    return Race(partial(obbtool.write, table, new_folder() / name, format=format), peer)


def start_up(rng: Generator) -> Race:
    boxes, scores = raw_output(rng, 2000, field=1024)
    tile = save(obbtool.Detections.from_arrays(boxes, scores=scores), "tile.jsonl", "jsonl")
    return Race(command("nms", tile), IMPORT_NUMPY)


def splitting(rng: Generator, jpeg: int | None) -> Race:
    """The baseline is a plain loop that writes the same images, but no labels."""
    images = new_folder()
    for name in "abcd":
        ground = Image.fromarray(rng.integers(0, 240, (250, 250, 3), np.uint8)).resize((2672, 2672))
        grain = rng.integers(0, 8, (2672, 2672, 3), np.uint8)
        Image.fromarray(np.asarray(ground) + grain).save(images / f"{name}.png", compress_level=1)
    boxes = random_rboxes(rng, 2000, field=2600) + [30, 30, 0, 0, 0]
    truth = obbtool.Detections.from_arrays(boxes, labels="ship", images=[*"abcd"] * 500)

    def ours() -> None:
        with TemporaryDirectory() as tiles:
            obbtool.split(truth, Path(tiles, "new"), images=images, jpeg=jpeg)

    def theirs() -> None:
        ending, settings = ("jpg", {"quality": jpeg}) if jpeg else ("png", {"compress_level": 1})
        with TemporaryDirectory() as tiles:
            for path in images.iterdir():
                with Image.open(path) as scene:
                    for x, y in product((0, 824, 1648), repeat=2):
                        tile = scene.crop((x, y, x + 1024, y + 1024))
                        tile.save(f"{tiles}/{path.stem}_{x}_{y}.{ending}", None, **settings)

    return Race(ours, Peer("a Pillow loop", theirs))


def merging_piles(rng: Generator, piles: int) -> Race:
    """If the time grows linearly, it equals that of ten inputs with a tenth of the boxes."""
    large, small = piles_at_seams(rng, 10**6, piles), piles_at_seams(rng, 10**5, piles // 10 or 1)
    peer = Peer("a tenth, ten times", lambda: [obbtool.merge(small) for _ in range(10)])
    return Race(partial(obbtool.merge, large), peer)


def merge_command(rng: Generator) -> Race:
    merge = partial(command, "merge", Path(REAL_DATA, "dota-val11/dlpnet-tiles"))
    return Race(merge(), IMPORT_NUMPY, Peer("`--seams ignore`", merge("--seams", "ignore")))


def merge_call(rng: Generator) -> Race:
    merge = partial(obbtool.merge, Path(REAL_DATA, "dota-val11/dlpnet-tiles"))
    return Race(merge, Peer('`seams="ignore"`', partial(merge, seams="ignore")))


REAL_ROWS: Rows = {
    "merge": ("`obbtool merge` of DLPNet's 97,660 real boxes", merge_command),
    "merge-call": ("the same, called in Python", merge_call),
}
TABLES: dict[str, Rows] = {
    "Reading and writing": {
        "read-csv": ("100,000 quads from CSV", reading("a.csv", "csv")),
        "read-parquet": ("100,000 quads from Parquet", reading("a.parquet", "parquet")),
        "read-coco": ("100,000 quads from COCO", reading("a.json", "coco")),
        "read-geojson": ("100,000 quads from GeoJSON", reading("a.geojson", "geojson")),
        "read-yolo": (
            "100,000 quads from 1,000 YOLO files",
            reading("labels", "yolo", image_size=IMAGE_SIZE),
        ),
        "read-mixed": ("15,000 quads from records whose keys differ", reading_mixed_keys),
        "read-icdar": (
            "15,000 quads from 500 ICDAR files",
            partial(reading_folder, format="icdar"),
        ),
        "read-labelme": (
            "15,000 quads from 500 LabelMe files",
            partial(reading_folder, format="labelme", image_size=IMAGE_SIZE),
        ),
        "read-xml": ("15,000 rboxes from 500 roLabelImg files", reading_xml),
        "write-coco": ("15,000 quads to COCO", partial(writing, name="a.json", format="coco")),
        "write-geojson": (
            "15,000 quads to GeoJSON",
            partial(writing, name="a.geojson", format="geojson"),
        ),
    },
    "Tiles": {
        "start-up": ("`obbtool nms` on one tile", start_up),
        "split-png": ("splitting 4 scenes into 36 PNG tiles", partial(splitting, jpeg=None)),
        "split-jpeg": ("splitting 4 scenes into 36 JPEG tiles", partial(splitting, jpeg=95)),
        "merge-piles": (
            "merging 1,000,000 boxes in 100,000 piles at seams",
            partial(merging_piles, piles=10**5),
        ),
        "merge-one-pile": ("merging 1,000,000 boxes in one pile", partial(merging_piles, piles=1)),
        **(REAL_ROWS if REAL_DATA else {}),
    },
}

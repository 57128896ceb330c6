"""Benchmarks of mAP: in a validation loop, and as whole commands."""

import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np
import torch
import workloads
from numpy.random import Generator
from race import IMPORT_NUMPY, Peer, Race, Rows, command, largest_difference, python
from workloads import REAL_DATA, add_noise, as_hboxes, new_folder, random_rboxes

import obbtool
from obbtool.compat.torchmetrics import MeanAveragePrecision

COCO_SCRIPT = """
import sys
from {module} import COCO, COCOeval
truth = COCO(sys.argv[1])
evaluation = COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
evaluation.run()
print(evaluation.stats[0])
"""

Image = tuple[dict[str, Any], dict[str, Any]]
"""The arrays of one image's ground truth, and of its detections."""


def validation_images(rng: Generator, rotated: bool) -> list[Image]:
    """Make 1,000 images like COCO's, each with 7 objects and 100 detections."""
    images = []
    for _ in range(1000):
        objects, labels = random_rboxes(rng, 7, field=500), rng.zipf(1.5, 7) % 80
        target = rng.integers(7, size=100)
        boxes = add_noise(rng, objects[target], 0.25)
        predicted_labels = np.where(
            rng.random(100) < 0.4, labels[target], rng.integers(80, size=100)
        )
        if not rotated:
            objects, boxes = as_hboxes(objects), as_hboxes(boxes)
        found = {"boxes": boxes, "labels": predicted_labels, "scores": rng.random(100)}
        images.append(({"boxes": objects, "labels": labels}, found))
    return images


def hotcoco_loop(images: list[Image], rotated: bool) -> Peer:
    """hotcoco gets its own form of input ready-made: dicts, or an array for hbox detections."""

    def annotations(image: int, arrays: dict[str, Any]) -> list[dict[str, Any]]:
        entries = []
        for index, box in enumerate(arrays["boxes"].tolist()):
            if not rotated:
                box[2:] = box[2] - box[0], box[3] - box[1]
            entry = {"id": 100 * image + index + 1, "image_id": image, "area": box[2] * box[3]}
            entry |= {
                "category_id": int(arrays["labels"][index]),
                "obb" if rotated else "bbox": box,
            }
            entry |= {"score": arrays["scores"][index]} if "scores" in arrays else {"iscrowd": 0}
            entries.append(entry)
        return entries

    batches = []
    for image, (truth, found) in enumerate(images):
        detections: Any = annotations(image, found)
        if not rotated:
            detections = np.array(
                [[image, *d["bbox"], d["score"], d["category_id"]] for d in detections]
            )
        batches.append(
            ([{"id": image, "width": 640, "height": 640}], annotations(image, truth), detections)
        )
    categories = [{"id": label, "name": f"class{label}"} for label in range(80)]

    def call() -> Any:
        stream = hotcoco.StreamingEval(categories, "obb" if rotated else "bbox")
        for batch in batches:
            stream.update(*batch)
        evaluation = stream.finalize()
        evaluation.accumulate()
        return evaluation

    def difference(ours: float, evaluation: Any) -> str:
        precision = evaluation.eval["precision"][..., 0, -1]  # All areas, and 100 detections.
        return largest_difference(ours, precision[precision >= 0].mean())

    return Peer("hotcoco", call, difference)


def evaluator_loop(rng: Generator, rotated: bool) -> Race:
    images = validation_images(rng, rotated)

    def ours() -> Any:
        evaluator = obbtool.Evaluator("coco")
        for truth, found in images:
            evaluator.update(truth, found)
        return evaluator.compute().map

    return Race(ours, hotcoco_loop(images, rotated))


def torchmetrics_loop(rng: Generator) -> Race:
    images = validation_images(rng, rotated=False)
    tensors = [
        [{key: torch.from_numpy(array) for key, array in side.items()} for side in image]
        for image in images
    ]

    def ours() -> Any:
        metric = MeanAveragePrecision()
        for truth, found in tensors:
            metric.update([found], [truth])
        return metric.compute()["map"]

    return Race(ours, hotcoco_loop(images, rotated=False))


@cache
def dota_files(skew: float) -> tuple[Path, Path]:
    """The ground truth and the detections of a data set of DOTA's size, which several rows use."""
    workloads.write_data_set(np.random.default_rng(1), folder := new_folder(), skew)
    return folder / "truth", folder / "found"


def from_printed_maps(ours: bytes, theirs: bytes) -> str:
    return largest_difference(json.loads(ours)["map"], float(theirs.split()[-1]))


def dota_map(rng: Generator, skew: float) -> Race:
    truth, found = dota_files(skew)
    script = python(Path(__file__).with_name("hotcoco_map.py"), truth.parent, workloads.CLASSES)
    ours = command("eval", truth, found, "--ap", "101point", "--json")
    return Race(ours, Peer("hotcoco", script, from_printed_maps))


def coco_map(rng: Generator, with_outlines: bool) -> Race:
    files = workloads.write_coco(rng, new_folder(), with_outlines)
    peers = [
        Peer(
            name,
            python("-c", COCO_SCRIPT.format(module=name.replace("-", "_")), *files),
            from_printed_maps,
        )
        for name in ("hotcoco", "ultrafast-pycocotools")
    ]
    return Race(command("eval", *files, "--protocol", "coco", "--json"), *peers, shows_memory=True)


def beside_plain_eval(name: str, *options: str) -> Callable[[Generator], Race]:
    """Time a command on the files of DOTA's size. A {} in an option stands for an empty folder."""

    def build(rng: Generator) -> Race:
        files, folder = dota_files(0), new_folder()
        ours = command(name, *files, *(option.format(folder) for option in options))
        return Race(ours, Peer("our plain `eval`", command("eval", *files)))

    return build


def compare_many_classes(rng: Generator) -> Race:
    """The second detector has the first one's boxes, with slightly different scores."""
    truth, first = workloads.write_coco(rng, new_folder(), classes=1200, result_count=100_000)
    results = json.loads(first.read_text())
    for result in results:
        result["score"] = round(result["score"] * rng.uniform(0.9, 1), 5)
    (second := first.with_name("second.json")).write_text(json.dumps(results))
    peer = Peer("our `eval` of one", command("eval", truth, first, "--protocol", "coco"))
    return Race(command("compare", truth, first, second, "--protocol", "coco"), peer)


def kitti_table(rng: Generator) -> Race:
    frames = (Path(REAL_DATA, "kitti", name) for name in ("label_2.zip", "pointgnn.zip"))
    return Race(command("eval", *frames, "--protocol", "kitti"), IMPORT_NUMPY)


TABLES: dict[str, Rows] = {
    "Validation loops": {
        "eval-loop": (
            "`Evaluator`, 1,000 calls with 100 hboxes",
            partial(evaluator_loop, rotated=False),
        ),
        "eval-loop-rotated": (
            "`Evaluator`, 1,000 calls with 100 rboxes",
            partial(evaluator_loop, rotated=True),
        ),
        "eval-loop-metric": (
            "`compat.torchmetrics`, 1,000 calls with 100 hboxes",
            torchmetrics_loop,
        ),
    },
    "Scoring commands": {
        "eval": ("mAP of 250,000 quads, crowded into a few images", partial(dota_map, skew=1)),
        "eval-spread": ("mAP of 250,000 quads, spread evenly", partial(dota_map, skew=0)),
        "eval-coco": ("COCO's mAP of 500,000 hboxes", partial(coco_map, with_outlines=False)),
        "eval-masks": (
            "the same, with outlines in the ground truth",
            partial(coco_map, with_outlines=True),
        ),
        "eval-ultra": (
            "`--protocol ultralytics` on 250,000 quads",
            beside_plain_eval("eval", "--protocol=ultralytics"),
        ),
        "eval-all": (
            "`--protocol all` on 250,000 quads",
            beside_plain_eval("eval", "--protocol=all"),
        ),
        "eval-html": (
            "the HTML report of 250,000 quads",
            beside_plain_eval("eval", "--output={}/report.html"),
        ),
        "tune": ("`tune` on 250,000 quads", beside_plain_eval("tune", "--json")),
        "compare": (
            "`compare` of 2 x 100,000 hboxes in 1,200 classes, under `coco`",
            compare_many_classes,
        ),
        **(
            {"eval-kitti": ("KITTI's table for 3,769 real frames", kitti_table)}
            if REAL_DATA
            else {}
        ),
    },
}

"""Measure how time grows with ten times the input, and the memory for ten million detections."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import workloads

import obbtool
from obbtool.core.boxes import RBOX
from obbtool.core.detections import Detections
from obbtool.io.formats import jsonl

SMALL, MANY = 100_000, 10_000_000
FORMATS = {"JSON Lines": "jsonl", "CSV": "csv", "Parquet": "parquet"}


def spread(rng: np.random.Generator, count: int) -> Detections:
    boxes, scores = workloads.raw_output(rng, count, field=32 * count**0.5)
    return Detections.from_arrays(boxes, scores=scores)


def identical_boxes(rng: np.random.Generator, count: int) -> Detections:
    boxes = np.tile([50, 50, 20, 10, 0.3], (count, 1))
    return Detections.from_arrays(boxes, scores=rng.random(count))


def giants_and_outliers(rng: np.random.Generator, count: int) -> Detections:
    boxes, scores = workloads.raw_output(rng, count, field=32 * count**0.5)
    boxes[:10, 2:4] = 32 * count**0.5
    boxes[10:20, :2] = rng.uniform(-1e12, 1e12, (10, 2))
    return Detections.from_arrays(boxes, scores=scores)


def diagonal_lines(rng: np.random.Generator, count: int) -> Detections:
    """Lines of text on a page rotated by 45 degrees, so that their bounding boxes all overlap."""
    across = np.arange(count) % (count // 10) * 12.0 + rng.normal(0, 0.3, count)
    boxes = np.column_stack([across, -across, np.tile([2.0 * count, 10, np.pi / 4], (count, 1))])
    return Detections.from_arrays(boxes, scores=rng.random(count))


def one_large_polygon(rng: np.random.Generator, count: int) -> Detections:
    turns = np.linspace(0, 2 * np.pi, 1000, endpoint=False)
    outline = 100 + 50 * np.column_stack([np.cos(turns), np.sin(turns)])
    polygon = Detections.from_arrays([outline], scores=[0.9])
    return Detections.concatenate([polygon, spread(rng, count)])


def one_image_per_box(rng: np.random.Generator, count: int) -> Detections:
    detections = spread(rng, count)
    names = [f"P{image}" for image in range(count)]
    return Detections.from_arrays(detections.boxes, scores=detections.scores, images=names)


def thousands_of_classes(rng: np.random.Generator, count: int) -> Detections:
    detections, labels = spread(rng, count), np.arange(count) % (count // 100)
    return Detections.from_arrays(detections.boxes, scores=detections.scores, labels=labels)


def objects_of(detections: Detections) -> Detections:
    """Make ground truth: one object per ten detections, or only one if they are identical."""
    are_identical = np.array_equal(detections[:1].boxes, detections[1:2].boxes)
    return replace(detections[: 1 if are_identical else len(detections) // 10], scores=None)


SCENES = (
    spread,
    identical_boxes,
    giants_and_outliers,
    diagonal_lines,
    one_large_polygon,
    one_image_per_box,
    thousands_of_classes,
)
JOBS: dict[str, Callable[[Detections, Detections], object]] = {
    "nms": lambda found, _: obbtool.suppress(found),
    "soft NMS": lambda found, _: obbtool.suppress(found, method="soft-linear"),
    "pairs": lambda found, truth: obbtool.iou_pairs(found, truth),
    "eval": lambda found, truth: obbtool.evaluate(truth, found),
}


def seconds(job: Callable[[Detections, Detections], object], detections: Detections) -> float:
    truth, times = objects_of(detections), []
    for _ in range(3):
        start = time.perf_counter()
        job(detections, truth)
        times.append(time.perf_counter() - start)
    return min(times)


def growth(rng: np.random.Generator) -> None:
    print(f"| {10 * SMALL:,} boxes, beside {SMALL:,} | {' | '.join(JOBS)} |\n{'|---' * 5}|")
    for scene in SCENES:
        sizes = scene(rng, SMALL), scene(rng, 10 * SMALL)
        times = ([seconds(job, found) for found in sizes] for job in JOBS.values())
        cells = (f"{large:.2f} s, {large / small:.1f}x" for small, large in times)
        print(f"| {scene.__name__.replace('_', ' ')} | {' | '.join(cells)} |")


def write_survey(rng: np.random.Generator, folder: Path) -> None:
    """Write quads of 15 classes, 1,000 per image, and one object for every ten detections."""
    step = 100_000
    with (folder / "found.jsonl").open("wb") as found, (folder / "truth.jsonl").open("wb") as truth:
        for start in range(0, MANY, step):
            boxes, scores = workloads.raw_output(rng, step, field=1000)
            objects = np.arange(step) % (step // 10)
            part = Detections.from_arrays(
                RBOX.corners(boxes).round(1),
                scores=scores.round(4),
                images=[f"P{image}" for image in (start // 10 + objects) // 100],
                labels=[f"class{label}" for label in objects % 15],
            )
            for file, table in (found, part), (truth, objects_of(part)):
                file.writelines(jsonl.encode(table))


def time_and_memory(command: str, folder: str) -> str:
    """Run a command, and return its time and peak memory."""
    arguments, start = [sys.executable, "-m", "obbtool", *command.split()], time.perf_counter()
    process = subprocess.Popen([*arguments, "-q"], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return f"{time.perf_counter() - start:.0f} s, {peak:.2f} GB"


def memory(rng: np.random.Generator) -> None:
    print(f"| {MANY:,} quads | {' | '.join(FORMATS)} |\n{'|---' * 4}|")
    with TemporaryDirectory() as folder:
        write_survey(rng, Path(folder))
        for suffix in list(FORMATS.values())[1:]:
            time_and_memory(f"convert found.jsonl -o found.{suffix}", folder)
        for title, command in (
            ("`nms`, into the same format", "nms found.{0} -o kept.{0}"),
            ("the same, keeping every box", "nms found.{0} --iou 1 -o kept.{0}"),
            ("`eval`", "eval truth.jsonl found.{0}"),
        ):
            cells = (time_and_memory(command.format(suffix), folder) for suffix in FORMATS.values())
            print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    memory(np.random.default_rng(1))  # First, since a child process inherits the peak memory.
    print()
    growth(np.random.default_rng(1))

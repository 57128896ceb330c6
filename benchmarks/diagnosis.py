"""Measure how much of the CPU time of `eval` is spent looking for convention errors."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import workloads

import obbtool
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import QUAD, RBOX, Boxes

RUNS = 9
TIMED_EVAL = """
import atexit, os, sys, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import gc; gc.disable()
from obbtool.cli import main
from obbtool.workflows import evaluate as evaluation

def timed(*arguments, diagnose=evaluation.diagnose):
    start = time.process_time()
    suspicions = diagnose(*arguments)
    spent = time.process_time() - start
    atexit.register(lambda: print(spent, time.process_time(), len(suspicions)))
    return suspicions

evaluation.diagnose = timed
main()
"""
"""A script that runs the command as usual, and times the diagnosis with its imports."""


def variants(good: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    """Yield a detector's results, a noisy copy, and two copies with convention errors."""
    yield "good", good
    detections = obbtool.read(good)
    rboxes = detections.shapes.rectangles()
    for name, boxes in {
        "weak": workloads.add_noise(np.random.default_rng(1), rboxes, 0.2),
        "mirrored": rboxes * [1, 1, 1, 1, -1],
        "resized": rboxes * [0.625, 0.625, 0.625, 0.625, 1],
    }.items():
        geometry = BoxColumn(Boxes(RBOX.corners(boxes).round(2), QUAD))
        obbtool.write(replace(detections, geometry=geometry), folder / name, format="task1")
        yield name, folder / name


def measure(title: str, truth: Path, good: Path, folder: Path) -> None:
    # An installed package has cached bytecode, so let an untimed first run write it.
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": f"{folder}/cache",
    }
    for name, detections in variants(good, folder):
        for protocol in "dota", "ultralytics":
            command = [sys.executable, "-c", TIMED_EVAL, "eval", str(truth), str(detections)]
            command += ["--protocol", protocol]
            runs = [
                subprocess.run(command, env=environment, capture_output=True, check=True)
                for _ in range(1 + RUNS)
            ]
            printed = [run.stdout.split()[-3:] for run in runs[1:]]
            spent, total, suspicions = np.array(printed, float).T
            print(
                f"| {title} | {name} | `{protocol}` | {suspicions[0]:.0f} "
                f"| {1e3 * statistics.median(total):.0f} ms "
                f"| {1e3 * statistics.median(spent):.1f} ms "
                f"| {statistics.median(spent / total):.1%} |"
            )


if __name__ == "__main__":
    print(
        f"| scene | detector | protocol | suspicions | run | diagnosis | fraction |\n{'|---' * 7}|"
    )
    if data := os.environ.get("OBBTOOL_DATA"):
        with TemporaryDirectory() as scratch:
            dota = Path(data) / "dota-val11"
            measure("11 DOTA images", dota / "labelTxt", dota / "bbav", Path(scratch))
    with TemporaryDirectory() as scratch:
        workloads.write_data_set(np.random.default_rng(1), folder := Path(scratch), skew=1)
        measure("458 images", folder / "truth", folder / "found", folder)

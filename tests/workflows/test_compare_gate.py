"""What `compare` concludes, the gate that follows from it, and the changes that it lists."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import obbtool

table = obbtool.Detections.from_arrays
BOXES = np.array([[20.0 * k, 0, 20 * k + 9, 9] for k in range(24)])
LABELS, IMAGES = np.array(["car", "ship"] * 12), np.arange(24) // 4
FOUND = {"all": range(24), "half": range(0, 24, 2), "most": range(1, 24)}
"""The objects that each run finds. `half` misses two in every image, and `most` one in all."""


def boxes(rows, **columns):
    rows = list(rows)
    return table(BOXES[rows], **{"labels": LABELS[rows], "images": IMAGES[rows], **columns})


@pytest.fixture(autouse=True)
def _runs(_scratch_folder):
    obbtool.write(boxes(range(24)), "truth.jsonl")
    for name, rows in FOUND.items():
        obbtool.write(boxes(rows, scores=np.ones(len(rows))), f"{name}.jsonl")


def paths(*names):
    return [f"{name}.jsonl" for name in ("truth", *names)]


@pytest.mark.parametrize("protocol", ["dota", "icdar15"])
@pytest.mark.parametrize(
    ("names", "conclusion", "status"),
    [
        (["all", "half"], "B is worse", 3),
        (["half", "all"], "B is better", 0),
        (["all", "most"], "B is not clearly different", 0),
        (["all", "all"], "B is not clearly different", 0),
        (["most", "all", "half"], "half is worse", 3),
        (["half", "all", "most"], "most is better", 0),
    ],
)
def test_the_status_follows_the_conclusion(names, conclusion, status, protocol, run):
    command = "compare", *paths(*names), "--protocol", protocol
    done = run(*command, "--fail-if-worse", status=status)
    assert conclusion in done.stdout
    assert done.stdout == run(*command).stdout
    assert ("Failed" in done.stderr) == bool(status)
    assert bool(obbtool.compare(*paths(*names), protocol=protocol).failures) == bool(status)


def test_a_failure_names_the_run_and_still_writes_the_reports(run, save):
    config = save("c.yaml", "compare: {fail-if-worse: true}")
    command = "compare", *paths("all", "most", "half"), "--config", config, "-o", "r.md"
    assert run(*command, status=3).stderr == (
        "Failed: the mAP50 of 'half' is 0.5 below that of 'all', with a 95% interval of -0.5 to "
        "-0.5.\n"
    )
    assert "half" in Path("r.md").read_text()
    run(*command, "--no-fail-if-worse")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a broken pipe")
@pytest.mark.parametrize("options", [[], ["-o", "-"]])
def test_a_closed_pipe_still_fails(options):
    reader, writer = os.pipe()
    os.close(reader)
    command = "compare", *paths("all", "half"), "--fail-if-worse", *options
    done = subprocess.run([sys.executable, "-m", "obbtool", *command], stdout=writer)
    os.close(writer)
    assert done.returncode == 3


@pytest.mark.parametrize("names", [("all", "half"), ("half", "all")])
def test_the_gate_fails_if_it_cannot_decide(names, run, save):
    command = "compare", *paths(*names), "--fail-if-worse"
    few = run(*command, "--resamples", 39, status=3)
    one = run(*command, "--only-images", save("one.txt", "0\n"), status=3)
    for done, reason in (few, "Pass --resamples 1000"), (one, "at least 2 images"):
        assert "B cannot be judged" in done.stdout
        assert reason in done.stdout
        assert reason in done.stderr
    run(*command, "--resamples", 40, status=3 if names[0] == "all" else 0)


def test_gained_and_lost_are_counted_at_each_best_threshold(run):
    # Object 1 is found too, but only below more false positives than it is worth.
    noise = table(BOXES + 500, labels="car", images=0, scores=np.full(24, 0.2))
    found = boxes([0, 2, 3, 5, 7, 1], scores=[1, 1, 1, 1, 1, 0.1])
    noisy = obbtool.Detections.concatenate([found, noise])
    obbtool.write(noisy, "noisy.jsonl")
    command = "compare", *paths("half", "noisy", "all")
    runs = json.loads(run(*command, "--json").stdout)["runs"]
    assert [(entry["gained"], entry["lost"]) for entry in runs] == [(0, 0), (3, 10), (12, 0)]
    assert re.search(r"\nnoisy +0.6 +3 +10 +2 +9 +0\n", run(*command).stdout)
    assert re.search(r"\nB +0.6 +3 +10 +2 +9 +0\n", run(*command[:-1]).stdout)


@pytest.mark.parametrize("names", [["all", "most"], ["all", "half", "most"]])
def test_the_terminal_and_the_page_have_each_interval_by_class(names):
    result = obbtool.compare(*paths(*names))
    result.save("r.html")
    page = re.sub("<.*?>", " ", Path("r.html").read_text())
    for entry in result.runs[1:]:
        for name, found in entry["classes"].items():
            low, high = found["interval"]
            cells = f"{found['ap']:.4f} {found['difference']:+.4f} {low:+.4f} to {high:+.4f}"
            for text in str(result), page:
                assert f"{name} 1.0000 {cells}" in " ".join(text.split())


def test_the_terminal_imports_neither_the_explorer_nor_the_mistakes():
    command = [sys.executable, "-X", "importtime", "-m", "obbtool", "compare", *paths(*FOUND)]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "compare.changes" in imports
    assert not re.search(r"evaluation\.(explorer|mistakes)", imports)


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["home/ann/secret/v8/val", "mnt/bob/v11/val"], ["v8", "v11"]),
        (["ann/a/s", "ann/a/m", "bob/b/s"], ["a/s", "a/m", "b/s"]),
    ],
)
def test_a_default_name_has_no_more_folders_than_it_needs(folders, names, save):
    runs = [save(f"{folder}/found.jsonl", Path("all.jsonl").read_text()) for folder in folders]
    assert [entry["name"] for entry in obbtool.compare("truth.jsonl", *runs).runs] == names


@pytest.mark.parametrize("names", [("both", "cars"), ("cars", "both")])
def test_under_kitti_a_class_that_one_run_leaves_out_counts_as_0(names, run, save):
    def line(label, x, score=""):
        return f"{label} 0 0 0 100 100 200 180 1.5 1.6 4 {x} 1.7 20 0 {score}\n"

    for frame in range(50):
        car, person = (("Car", 0, 1 - frame / 99), ("Pedestrian", 9, 1 - frame / 99))
        save(f"truth/{frame:06}.txt", line(*car[:2]) + line(*person[:2]) + line("Cyclist", 19))
        save(f"both/{frame:06}.txt", line(*car) + line(*person))
        save(f"cars/{frame:06}.txt", line(*car))
    options = "--protocol", "kitti", "--json", "--resamples", 40, "--fail-if-worse"
    done = run("compare", "truth", *names, *options, status=3 if names[0] == "both" else 0)
    found = json.loads(done.stdout)
    runs = {entry["name"]: entry for entry in found["runs"]}
    assert (runs["both"]["map"], runs["cars"]["map"]) == (1, 0.5)
    assert (list(found["classes"]), found["protocol"]["mean_over"]) == (
        ["Car", "Pedestrian"],
        "labelled",
    )
    assert runs[names[1]]["lost" if names[0] == "both" else "gained"] == 50
    assert "cars has no detections of 'Pedestrian'" in done.stderr
    assert "leaves out 'Pedestrian'" not in done.stderr

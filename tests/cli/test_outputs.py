"""What an output may replace, links, and gzip."""

import gzip
import json
import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
BOX = {"image": "a", "label": "ship", "hbox": [0, 0, 9, 9]}
PYRAMID = "--image-size 32x32 --strides 8 --scales 1"


@pytest.fixture(autouse=True)
def _inputs(save):
    for name in "t.json", "truth/a.json":
        save(name, json.dumps([BOX]))
    for name in "d.jsonl", "found/a.jsonl":
        save(name, scenes.jsonl(BOX | {"score": 0.5}))
    save("names/a.txt", "ship\n")
    save("only.csv", "a\n")
    save("c.yaml", "anchors: {strides: [8]}\n")
    np.save("head.npy", np.float32([[[5, 5, 2, 2, 1, 0, 0]]]))
    np.save("boxes.npy", np.float32([[[0, 0, 9, 9]]]))
    np.save("base.npy", np.float32([[0, 0, 9, 9]]))
    np.save("scores.npy", np.float32([[[0.5]]]))
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.write("t.json", "val/a.json")


def tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "iou t.json d.jsonl -o t.json",
        "iou t.json d.jsonl --pairs -o found/../d.jsonl",
        "iou base.npy base.npy -o base.npy",
        "iou truth d.jsonl -o truth/a.json",
        "iou set.zip/val d.jsonl --to json -o set.zip",
        "decode head.npy -o head.npy",
        "check truth -o truth/a.json",
        "eval truth d.jsonl -o truth/a.json",
        "eval t.json found --verdicts found/a.jsonl",
        "eval t.json d.jsonl --only-images only.csv -o only.csv",
        "compare truth d.jsonl d.jsonl -o truth/a.json",
        f"anchors {PYRAMID} --coverage truth -o truth/a.json",
        "anchors --base base.npy --feat-size 2x2 --spatial-scale 1 -o base.npy",
        "nms boxes.npy --scores scores.npy -o scores.npy",
        "nms d.jsonl --config c.yaml --to jsonl -o c.yaml",
        "convert t.json --classes names/a.txt -o names/a.txt",
        "convert t.json --classes names/a.txt -o names/",
        "convert set.zip/val -o set.zip",
    ],
)
def test_no_output_replaces_an_input(command, run):
    before = tree()
    assert "is also an input" in run(*command.split(), status=1).stderr
    assert tree() == before


@posix_only
@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize(
    "command", ["iou truth d.jsonl", "iou truth/a.json d.jsonl", "check truth"]
)
def test_an_input_is_known_under_another_name(command, link, run):
    link("truth/a.json", "other.json")
    assert "is also an input" in run(*command.split(), "-o", "other.json", status=1).stderr


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("convert t.json --to-box quad -o t.json", "t.json"),
        ("convert found --to-box quad -o found/a.jsonl", "found/a.jsonl"),
        ("nms d.jsonl --score-threshold 0.9 -o d.jsonl", "d.jsonl"),
        ("round base.npy --decimals -1 -o base.npy", "base.npy"),
        ("anchors --config c.yaml --image-size 32x32 --scales 1 --fit t.json -o c.yaml", "c.yaml"),
    ],
)
def test_boxes_and_configs_may_be_edited_in_place(command, changed, run):
    before = Path(changed).read_bytes()
    run(*command.split())
    assert Path(changed).read_bytes() != before


def test_a_report_that_lies_among_the_inputs_unread_is_replaced(run, save):
    run("eval", "truth", "found", "-o", save("found/report.md", "old"))
    assert "ship" in Path("found/report.md").read_text()


def test_python_replaces_what_it_is_told_to(run):
    run("check", "t.json")
    obbtool.check("t.json").save("t.json")
    assert json.loads(Path("t.json").read_text())["boxes"] == 1


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")
def test_a_link_under_dev_is_an_ordinary_link(run):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        (real := Path(folder, "real.jsonl")).write_text("old\n")
        (link := Path(folder, "link.jsonl")).symlink_to(real)
        run("convert", "d.jsonl", "-o", link)
        assert (real.read_text(), link.is_symlink()) == (run("convert", "d.jsonl").stdout, True)


@posix_only
@pytest.mark.parametrize("loop", ["loop.json", "loop.json/a.json", "loop.json/"])
@pytest.mark.parametrize(
    "command",
    [
        "convert {}",
        "convert d.jsonl -o {}",
        "convert d.jsonl --classes {}",
        "convert d.jsonl --images {} --to yolo",
        "convert d.jsonl --config {}",
        "iou {} d.jsonl -o out.json",
        "iou t.json d.jsonl -o {}",
        "decode {}",
        "round {}",
        "check {} -o out.json",
        "check t.json -o {}",
        "eval t.json d.jsonl --only-images {} -o out.json",
        "tune {} d.jsonl -o out.yaml",
    ],
)
def test_a_loop_of_links_is_one_message(command, loop, run):
    Path("loop.json").symlink_to("loop.json")
    assert "loop.json" in run(*command.format(loop).split(), status=1).stderr
    assert Path("loop.json").is_symlink()


@pytest.mark.parametrize(
    "command",
    [
        *(f"convert d.jsonl -o out.{end}" for end in ("jsonl", "csv", "npy", "zip", "geojson")),
        "convert d.jsonl -o Task1_ship.txt",
        "convert t.json --to dota -o a",
        "iou t.json d.jsonl -o out.npy",
        "iou t.json d.jsonl --pairs -o out.jsonl",
        "round base.npy -o out.json",
        "round arrays.npz -o out.npz",
        "nms d.jsonl --padded --keep-top-k 2 -o out.npy",
        *(f"eval t.json d.jsonl -o out.{end}" for end in ("json", "csv", "md", "html")),
        "eval t.json d.jsonl --verdicts out.csv",
        "check t.json -o out.json",
        f"anchors {PYRAMID} --fit t.json -o out.yaml",
    ],
)
def test_gz_is_the_plain_output_compressed(command, run):
    np.savez("arrays.npz", a=[0.5], b=[1.5])
    *words, name = command.split()
    plain = run(*words, name)
    expected = (Path(name, "a.txt") if name == "a" else Path(name)).read_bytes()
    packed = run(*words, f"{name}.gz")
    written = Path(f"{name}.gz").read_bytes()
    assert gzip.decompress(written) == expected
    assert written[3:8] == bytes(5)  # No name, and no time.
    assert name == "a" or packed.stderr.replace(".gz", "") == plain.stderr


def test_gz_is_one_file_with_a_format(run, save):
    assert (
        "format cannot be chosen from this name"
        in run("convert", "t.json", "-o", "a.gz", status=2).stderr
    )
    save("two.jsonl", scenes.jsonl(BOX, BOX | {"image": "b"}))
    failed = run("convert", "two.jsonl", "--to", "dota", "-o", "a.gz", status=1)
    assert "need 2 files" in failed.stderr
    failed = run("nms", "found", "--scheduler", "local", "-o", "a.jsonl.gz", status=2)
    assert "Name a folder" in failed.stderr


@pytest.mark.parametrize("format", ["npy", "yolo"])
def test_scores_on_only_some_boxes_can_be_dropped(format, run):
    command = "convert", "d.jsonl", "t.json", "--image-size", 9, "--to", format, "-o", "out"
    assert "convert them with --drop-scores" in run(*command, status=1).stderr
    run(*command, "--drop-scores", "--classes", "ship")

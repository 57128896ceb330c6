"""`obbtool round`, `--decimals` and `--precision`."""

import json
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

RECORD = {"image": "P1", "label": "ship", "score": 0.875, "rbox": [10.5, -0.25, 7.5, 2.51, 0.625]}
LINE = scenes.jsonl(RECORD | {"depth": 0.123})


@pytest.mark.parametrize("command", [["nms", "-", "--decimals", 0], ["round", "-"]])
def test_records_keep_their_scores_and_angles_unless_asked(command, run):
    rounded = run(*command, stdin=LINE).stdout
    assert json.loads(rounded) == json.loads(LINE) | {"rbox": [10, 0, 8, 3, 0.625]}
    assert "-0.0" not in rounded
    (row,) = scenes.records(run(*command, "--score-decimals", 2, "--angle-decimals", 2, stdin=LINE))
    assert (row["score"], row["rbox"][4]) == (0.88, 0.62)


@pytest.mark.parametrize("target", ["a.json", "a.npy", "task1/", "Task1_ship.txt"])
def test_every_writer_rounds_what_it_writes(target, run):
    run("nms", "-", "--decimals", 1, "--precision", "float32", "-o", target, stdin=LINE)
    back = obbtool.read(target)
    lengths = back.boxes[0, :4] if back.boxes.shape[1] == 5 else back.boxes[0]
    assert np.array_equal(lengths, np.round(lengths, 1))
    assert back.scores.tolist() == [0.875]


def test_overlaps_and_metrics_are_rounded_but_not_thresholds(run, save):
    save("a.jsonl", scenes.jsonl({"hbox": [0, 0, 3, 1]}, {"hbox": [7, 7, 8, 8]}))
    save("b.jsonl", scenes.jsonl({"hbox": [0, 0, 2, 1], "score": 1}))
    sides = "a.jsonl", "b.jsonl", "--decimals", 1
    assert json.loads(run("iou", *sides, "--precision", "float32").stdout) == [[0.7], [0]]
    assert json.loads(run("iou", *sides, "--pairs").stdout)["iou"] == 0.7
    result = json.loads(run("eval", *sides, "--iou", 0.55, "--json").stdout)
    assert (result["map"], result["f1"], result["protocol"]["iou"]) == (0.5, 0.7, [0.55])
    assert "mAP50 0.5 " in run("eval", *sides).stdout


def test_a_rounded_angle_still_reads_back(run):
    line = scenes.jsonl({"score": 1, "rbox": [0, 0, 4, 2, 6.28]})
    rounded = run("nms", "-", "--angle-decimals", 1, stdin=line).stdout
    assert scenes.records(run("nms", "-", stdin=rounded))[0]["rbox"] == [0, 0, 4, 2, 0]


def test_boxes_that_rounding_flattens_get_a_warning(run):
    line = scenes.jsonl({"hbox": [0.1, 0.1, 0.3, 0.9]})
    assert "1 box an area of 0" in run("round", "-", stdin=line).stderr


@pytest.mark.parametrize(
    ("text", "options", "right"),
    [
        ("[[0.5, 1.5], [2.5, -3.5]]", [], [[0, 2], [2, -4]]),
        ("[0.5, 1.5]\n[2.5, 3.5]\n", [], [[0, 2], [2, 4]]),
        ("[150, 250]", ["--decimals", -2, "--dtype", "int32"], [200, 200]),
        ("[0.14]", ["--decimals", 1, "--dtype", "float32"], [0.1]),
        ("[0.14]", ["--decimals", 1, "--precision", "float16"], [0.0999755859375]),
        ("[0.14, 257]", ["--decimals", 1, "--dtype", "bfloat16"], [0.10009765625, 256]),
        ("[]", [], []),
    ],
)
def test_arrays_in_text(text, options, right, run):
    assert json.loads(run("round", "-", *options, stdin=text).stdout) == right


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_npy_and_npz_keep_their_types_and_shapes(dtype, run):
    np.save("a.npy", np.array([[[15, 25, 26]]], dtype))
    np.savez("a.npz", values=np.load("a.npy"), images=["P1"])
    for name in "npy", "npz":
        run("round", f"a.{name}", "--decimals", -1, "-o", f"b.{name}")
    with np.load("b.npz") as archive:
        assert archive["images"].tolist() == ["P1"]
        for result in np.load("b.npy"), archive["values"]:
            assert (result.dtype, result.tolist()) == (dtype, [[[20, 20, 30]]])


def test_bare_rows_are_boxes_when_that_is_said(run):
    rounded = run("round", "-", "--box", "rbox", stdin="[[1.4, 2.6, 3, 4, 0.3, 0.9]]")
    assert scenes.records(rounded) == [{"score": 0.9, "rbox": [1, 3, 3, 4, 0.3]}]


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (["round", "--decimals", 39, "--dtype", "float32"], "[1]", "gives nan in float32"),
        (["round", "--decimals", 38, "--dtype", "float32"], "[3.5]", "gives inf"),
        (["round", "--decimals", -1, "--dtype", "int32"], "[2147483647]", "int32 cannot hold"),
        (["round", "--dtype", "int32"], "[0.5]", "not a whole number"),
        (["round", "--dtype", "float16"], "[1e6]", "too large for float16"),
        (["nms", "--decimals", 308], LINE, "gives inf"),
        (["nms", "--precision", "float16"], LINE.replace("10.5", "1e5"), "line 1: 100000 is too"),
    ],
)
def test_what_would_spoil_a_number_is_refused_and_nothing_is_written(arguments, text, message, run):
    assert message in run(*arguments, "-", "-o", "out.json", stdin=text, status=1).stderr
    assert not Path("out.json").exists()


def test_precision_narrows_both_sides_first(run, save):
    save("a.json", "[[2048, 0, 2052.9, 1]]")
    save("b.json", "[[2048, 0, 2051.1, 1]]")
    exact, narrow = (
        json.loads(run("iou", "a.json", "b.json", "--precision", precision).stdout)[0][0]
        for precision in ("float64", "float16")
    )
    assert (exact, narrow) == (pytest.approx(3.1 / 4.9), 1)


def test_an_archive_of_boxes_keeps_its_scores_and_angles(run):
    np.savez("a.npz", boxes=[[1.4, 2.6, 3, 4, 0.3]], scores=[0.45])
    run("round", "a.npz", "-o", "b.npz")
    for result in run("round", "a.npz"), run("nms", "b.npz"):
        assert scenes.records(result) == [{"score": 0.45, "rbox": [1, 3, 3, 4, 0.3]}]

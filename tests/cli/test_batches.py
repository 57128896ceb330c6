"""`obbtool anchors`, and `obbtool nms` on arrays of boxes and scores."""

import json
from pathlib import Path

import numpy as np
import pytest

import obbtool

import scenes

CASES = scenes.cases("multiclass_nms")
FLAGS = {"nms_threshold": "iou", "nms_eta": "eta"}


def flags(params):
    limited = {k: max(v, -1) if k.endswith("top_k") else v for k, v in params.items()}
    inclusive = ["--pixel-inclusive"] * (not limited.pop("normalized"))
    return [f"--{FLAGS.get(k, k).replace('_', '-')}={v}" for k, v in limited.items()] + inclusive


@scenes.for_each_case(
    [case for case in CASES["cases"] + CASES["roi_cases"] if np.size(case["boxes"])]
)
def test_the_command_keeps_what_paddle_keeps(case, run):
    arrays = {key: np.array(case[key], np.float32) for key in ("boxes", "scores")}
    np.savez("both.npz", **arrays, **{key: case[key] for key in case.keys() & {"rois_num"}})
    kept = scenes.records(run("nms", "both.npz", *flags(case["params"])))
    found = [[row.get("image", 0), row["label"], row["score"], *row.popitem()[1]] for row in kept]
    images = np.repeat(np.arange(len(case["counts"])), case["counts"]).tolist()
    rows = np.array(case["out"], np.float32).tolist()
    assert sorted(found) == sorted([image, *row] for image, row in zip(images, rows, strict=True))


def test_padded_output_equals_the_librarys(rng, run):
    boxes, scores = scenes.boxes(rng, 60, "rbox").reshape(3, 20, 5), rng.random((3, 4, 20))
    scores[1] = np.nan
    np.save("boxes.npy", boxes)
    np.save("scores.npy", scores)
    options = "--scores", "scores.npy", "--keep-top-k", 30, "--iou", 0.3, "--padded"
    run("nms", "boxes.npy", *options, "-o", "out.npy")
    right = obbtool.multiclass_nms(boxes, scores, keep_top_k=30, padded=True).rows
    assert np.array_equal(np.load("out.npy"), right)
    assert json.loads(run("nms", "boxes.npy", *options).stdout) == right.tolist()


def test_one_score_for_each_box(run):
    np.savez("a.npz", boxes=[[0, 0, 4, 2]] * 3, scores=[1, 2, 3], labels=["x", "y", "y"], note=[{}])
    assert [(row["label"], row["score"]) for row in scenes.records(run("nms", "a.npz"))] == [
        ("y", 3),
        ("x", 1),
    ]


def test_a_folder_keeps_its_batches_apart_and_refuses_a_second_format(run, save):
    Path("in").mkdir()
    for name, batch in ("a", 1), ("b", 2):
        np.savez(f"in/{name}.npz", boxes=[[[0, 0, 4, 2]]] * batch, scores=[[[1]]] * batch)
    assert obbtool.read("in").images.tolist() == ["a", "b-0", "b-1"]
    save("in/c.jsonl", scenes.jsonl({"hbox": [0, 0, 1, 1]}))
    assert "--from npz" in run("convert", "in", status=1).stderr
    assert len(obbtool.read("in", format="npz")) == 3
    assert obbtool.read("in", format="jsonl").images.tolist() == ["c"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"rects": [1], "scores": [1]}, "no array named 'boxes', only 'rects', 'scores'"),
        ({"boxes": [{}], "scores": [1]}, "pickled"),
        ({"boxes": ["a"], "scores": [1]}, "expected real numbers"),
        (
            {"boxes": np.ones((3, 4)), "scores": np.ones((3, 3))},
            "a row for each box or for each class",
        ),
        ({"boxes": np.ones((3, 4)), "scores": np.ones((2, 3)), "images": [1, 2]}, "has 2 values"),
        ({"boxes": [[[0, 0, 4, 2, 45]]], "scores": [[[1]]]}, "a.npz, box 1: angle 45"),
    ],
)
def test_bad_archives(arrays, message, run):
    np.savez("a.npz", **arrays)
    assert message in run("nms", "a.npz", status=1).stderr


def test_a_damaged_archive_is_refused_wherever_it_is_damaged(run, save):
    np.savez_compressed("a.npz", boxes=[[0, 0, 4, 2]], scores=[1])
    whole, right = Path("a.npz").read_bytes(), obbtool.read("a.npz").boxes.tolist()
    for place in range(len(whole)):
        for damaged in whole[:place], whole[:place] + b"\xff" + whole[place + 1 :]:
            try:
                boxes = obbtool.read(save("b.npz", damaged)).boxes.tolist()
            except obbtool.ObbError:
                continue
            assert boxes == right


@scenes.for_each_case(scenes.cases("anchors")["compute_all_anchors"])
def test_the_anchors_command_equals_arms_reference(case, run, save):
    save("base.json", json.dumps(case["anchors"]))
    size = f"{case['feat_width']}x{case['feat_height']}"
    options = [
        "--feat-size",
        size,
        "--spatial-scale",
        case["spatial_scale"],
        "--dtype",
        case["dtype"],
    ]
    options += ["--quant-scale", case.get("qscale")] * ("qscale" in case)
    result = run("anchors", "--base", "base.json", *options, "-o", "out.npy")
    right = scenes.numbers(case["output"], case["dtype"].replace("qsymm16", "int16"))
    assert np.load("out.npy").tobytes() == right.tobytes()
    assert ("Warning" in result.stderr) == case["name"].endswith(("overflow", "saturation"))


def test_a_pyramid_as_records(run):
    design = "anchors", "--image-size", "17x8", "--strides", 16, "--scales", 1, "--ratios", "1/2"
    assert scenes.records(run(*design, "--decimals", 1)) == [
        {"hbox": [-11.3, -5.7, 11.3, 5.7]},
        {"hbox": [4.7, -5.7, 27.3, 5.7]},
    ]
    assert scenes.records(run(*design, "--quant-scale", 0.125))[1] == {"hbox": [37, -45, 219, 45]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("anchors --strides 8", "needs --image-size and --scales"),
        ("anchors --image-size 8,8 --strides 8 --scales 1", "as in 1024x768"),
        ("anchors --image-size 8 --strides 8 --scales 1 --scales-per-octave 2", "either --scales"),
        ("anchors --image-size 8 --strides 8 --scales 0", "above 0"),
        ("anchors --base b.npy --feat-size 2x2", "Give all three"),
        ("anchors --base b.npy --feat-size 2 --spatial-scale 1 --strides 8", "Give all three"),
        ("anchors --dtype qsymm16", "Pass --quant-scale"),
        ("anchors --fit t -o fit.json", "end with .yaml"),
        ("anchors --fit t --coverage t", "pass either"),
        ("nms a b --scores s", "one file of boxes"),
        ("nms a --padded", "needs --keep-top-k"),
        ("nms a --eta 0.9 --method fuse", "--eta works only"),
        ("nms a --decimals 400", "from -308 to 308"),
    ],
)
def test_bad_usage(arguments, message, run):
    assert message in run(*arguments.split(), status=2).stderr


def test_a_batch_with_a_label_for_each_box(run):
    np.savez(
        "a.npz",
        boxes=np.tile([0, 0, 4, 2], (2, 3, 1)),
        scores=[[1, 2, 3], [6, 5, 4]],
        labels=np.zeros((2, 3)),
    )
    kept = scenes.records(run("nms", "a.npz"))
    assert [(row["image"], row["label"], row["score"]) for row in kept] == [(0, 0, 3), (1, 0, 6)]
    Path("b.npz").write_bytes(Path("a.npz").read_bytes())
    both = scenes.records(run("nms", "a.npz", "b.npz"))
    assert [row["image"] for row in both] == ["a-0", "a-1", "b-0", "b-1"]


def test_a_misspelt_array_is_named(run):
    np.savez("a.npz", boxes=[[0, 0, 4, 2]], scores=[1], kinds=[3])
    assert "were not read: 'kinds'" in run("nms", "a.npz").stderr


def test_scores_are_narrowed_before_their_threshold(run):
    np.savez("a.npz", boxes=[[0, 0, 4, 2]], scores=[[0.29999]])
    assert (
        len(scenes.records(run("nms", "a.npz", "--precision", "float16", "--score-threshold", 0.3)))
        == 1
    )


def test_a_bases_angles_are_read_as_any_others(run):
    grid = "anchors", "--base", "-", "--feat-size", 1, "--spatial-scale", 1
    for base in "[[0, 0, 8, 4, 90]]", '{"rbox": [0, 0, 8, 4, 90]}':
        assert (
            scenes.records(run(*grid, "--angle", "deg-cw", stdin=base))[0]["rbox"][4] == np.pi / 2
        )
        assert "too large for radians" in run(*grid, stdin=base, status=1).stderr

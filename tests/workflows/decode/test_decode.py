import json
from pathlib import Path

import numpy as np
import pytest

import obbtool
from obbtool.ops.anchor_pyramid import octaves

import scenes

RETINANET = "--config", scenes.CONFIGS / "rotated-retinanet.yaml"
SMALL = "--image-size", "32x16", "--strides", "8,16", "--scales", "2,4"
"""(8 + 2) cells of 2 anchors."""


def encode(boxes, anchors):
    """The deltas of rboxes from anchors, with the centre's taken along the anchor's axes."""
    (x, y, width, height, angle), (ax, ay, aw, ah, aa) = boxes.T, anchors.T
    shift = (x - ax + 1j * (y - ay)) * np.exp(-1j * aa)
    sizes = np.log(width / aw), np.log(height / ah)
    return np.column_stack([shift.real / aw, shift.imag / ah, *sizes, angle - aa])


def yolo(*rows):
    """An Ultralytics head for one image, from rows of cx, cy, w, h, scores, angle."""
    return np.array(rows, np.float32).T[None]


def test_known_boxes_come_back_from_their_deltas_with_map_1(rng, run):
    """The network sees each scene at half size. Several anchors find each object."""
    truth = obbtool.read(scenes.SAMPLES / "labelTxt")
    images, classes = truth.images.table, truth.labels.table
    strides = [8, 16, 32, 64, 128]
    anchors = obbtool.pyramid_anchors(1024, strides, octaves(4, 3), [1, 0.5, 2], rotations=[0])
    deltas = rng.normal(0, 0.1, (len(images), len(anchors), 5)).astype(np.float32)
    logits = np.full((len(images), len(anchors), len(classes)), -6, np.float32)
    for number, image in enumerate(images):
        in_image = truth[truth.images == image]
        boxes = in_image.shapes.rectangles() * [0.5, 0.5, 0.5, 0.5, 1]
        free = np.arange(len(anchors))
        for _ in range(3):
            places, objects, _ = obbtool.match(anchors[free], boxes)
            assert len(objects) == len(boxes)
            deltas[number, free[places]] = encode(boxes[objects], anchors[free[places]])
            logits[number, free[places], in_image.labels.codes[objects]] = rng.uniform(
                0, 4, len(boxes)
            )
            free = np.delete(free, places)
    np.savez("head.npz", deltas=deltas, scores=logits, images=images)
    Path("classes.txt").write_text("\n".join(classes))

    decoded = run("decode", *RETINANET, "head.npz", "--original-size", "2048x2048").stdout
    kept = run("nms", "-", *RETINANET, stdin=decoded).stdout
    assert (decoded.count("\n"), kept.count("\n")) == (3 * len(truth), len(truth))
    options = "--classes", "classes.txt", "--iou", "0.5,0.75", "--json"
    result = run("eval", scenes.SAMPLES / "labelTxt", "-", *options, stdin=kept)
    assert json.loads(result.stdout)["map"] == pytest.approx(1)


def test_the_sample_head_finds_the_objects_of_its_tile(run):
    decoded = run("decode", *RETINANET, scenes.SAMPLES / "head.npz").stdout
    run("nms", "-", *RETINANET, "-o", "kept.jsonl", stdin=decoded)
    found = obbtool.read("kept.jsonl")
    truth = obbtool.read(scenes.SAMPLES / "labelTxt/airfield.txt").boxes
    within = truth[truth.max(axis=1) < 1024]
    assert len(obbtool.match(found.boxes, within, min_iou=0.8).a) == len(within) == len(found) > 5


def test_equals_ultralytics_own_prediction(run):
    case = scenes.cases("ultralytics")["predict"]
    np.save("output0.npy", np.array(case["head"], np.float32))
    sizes = "--image-size", case["image_size"], "--original-size", case["original_size"]
    decoded = run("decode", "output0.npy", *sizes, "--score-threshold", case["conf"]).stdout
    options = "--mode", "probiou", "--method", "fast", "--iou", case["iou"]
    kept = scenes.records(run("nms", "-", *options, stdin=decoded))
    assert [row["label"] for row in kept] == case["labels"]
    assert [row["score"] for row in kept] == pytest.approx(case["scores"])
    np.testing.assert_allclose([row["rbox"] for row in kept], case["rboxes"], atol=1e-3)


def test_every_way_to_save_a_head_gives_the_same(rng, run):
    deltas, scores = rng.normal(size=(2, 20, 5)), rng.normal(size=(2, 20, 3))

    def maps(flat):
        levels = flat[:, :16].reshape(2, 2, 4, -1), flat[:, 16:].reshape(2, 1, 2, -1)
        return [level.transpose(0, 3, 1, 2) for level in levels]

    np.savez("flat.npz", deltas=deltas, scores=scores)
    names = "bbox_pred_9", "bbox_pred_10", "cls_score_9", "cls_score_10"
    np.savez_compressed("maps.npz", **dict(zip(names, maps(deltas) + maps(scores), strict=True)))
    np.save("deltas.npy", deltas)
    np.save("scores.npy", scores)
    run("anchors", *SMALL, "-o", "anchors.jsonl")
    np.savez("all.npz", deltas=deltas, scores=scores, anchors=obbtool.read("anchors.jsonl").boxes)
    expected = run("decode", "flat.npz", *SMALL).stdout
    assert expected.count("\n") == np.sum(1 / (1 + np.exp(-scores)) > 0.05)
    assert run("decode", "maps.npz", *SMALL).stdout == expected
    assert run("decode", "deltas.npy", "--scores", "scores.npy", *SMALL).stdout == expected
    assert run("decode", "flat.npz", "--anchors", "anchors.jsonl").stdout == expected
    assert run("decode", "maps.npz", "--anchors", "anchors.jsonl").stdout == expected
    swapped = run("decode", "maps.npz", *SMALL, "--image-size", "16x32", status=1)
    assert "have 4x2, 2x1 cells, but the anchor grids have 2x4, 1x2" in swapped.stderr
    assert (
        "3 anchors per cell"
        in run("decode", "maps.npz", *SMALL, "--scales", "1,2,3", status=1).stderr
    )
    assert run("decode", "-", stdin=Path("all.npz").read_bytes()).stdout == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [(0, 0.75), (1, 0.5), (2, 0.8)]),
        (["--no-multi-label"], [(2, 0.8)]),
        (["--activation", "softmax", "--background-label", 2], [(0, 3 / 8), (1, 1 / 8)]),
        (["--activation", "none", "--score-threshold", 1.2], [(2, np.log(4))]),
    ],
)
def test_scores(options, expected, run):
    np.savez("head.npz", deltas=[[0] * 5], scores=np.log([[3, 1, 4]]), anchors=[[0, 0, 8, 8]])
    found = scenes.records(run("decode", "head.npz", *options))
    assert [(row["label"], pytest.approx(row["score"])) for row in found] == expected


def test_each_level_keeps_its_best_anchors(run):
    np.savez("head.npz", deltas=np.zeros((20, 4)), scores=np.arange(20.0) / 20)
    options = "--level-top-k", 2, "--activation", "none"
    found = scenes.records(run("decode", "head.npz", *SMALL, *options))
    assert [row["score"] for row in found] == [0.7, 0.75, 0.9, 0.95]
    assert found[0]["hbox"] == [16, 0, 32, 16]


@pytest.mark.parametrize(
    ("resize", "size", "expected"),
    [
        ("letterbox", "200x100", {"rbox": [100, 50, 40, 20, 0]}),
        ("top-left", "200x100", {"rbox": [100, 100, 40, 20, 0]}),
        ("stretch", "200x200", {"rbox": [100, 100, 40, 20, 0]}),
        ("stretch", "200x100", {"quad": [80, 45, 120, 45, 120, 55, 80, 55]}),
    ],
)
def test_resizing_is_undone(resize, size, expected, run):
    np.save("out.npy", yolo([50, 50, 20, 10, 1, 0]))
    options = "--image-size", "100x100", "--original-size", size, "--resize", resize
    known = {
        "label": 0,
        "score": 1,
        "class_numbers": "index",
        "image_size": list(map(int, size.split("x"))),
    }
    assert scenes.records(run("decode", "out.npy", *options)) == [known | expected]


def test_images_are_named_and_sized_across_files(run):
    Path("heads").mkdir()
    one = yolo([50, 50, 20, 10, 1, 0])
    np.save("heads/a.npy", one)
    np.save("heads/b.npy", np.concatenate([one, one]))

    def column(key, *arguments):
        return [row.get(key) for row in scenes.records(run("decode", *arguments))]

    assert column("image", "heads/a.npy") == [None]
    assert column("image", "heads/b.npy") == [0, 1]
    assert column("image", "heads") == column("image", "heads/a.npy", "heads/b.npy")
    assert column("image", "heads") == ["a", "b-0", "b-1"]
    assert column("image", "heads", "--image-names", "P1,007,7") == ["P1", "007", 7]
    for sizes, expected in ("100x100,200x200,300x300", [50, 100, 150]), ("200x200", [100] * 3):
        boxes = column("rbox", "heads", "--image-size", 100, "--original-size", sizes)
        assert [box[0] for box in boxes] == expected


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (
            {"deltas": np.zeros((21, 5)), "scores": np.zeros(21)},
            SMALL,
            "21 deltas, but there are 20 anchors (16 + 4)",
        ),
        (
            {"deltas": np.zeros((20, 5)), "scores": np.zeros((3, 20))},
            SMALL,
            "[20, 5] and scores of shape [3, 20]",
        ),
        (
            {"deltas": np.zeros((1, 15, 2, 4)), "scores": np.zeros((1, 3, 2, 4))},
            SMALL,
            "have 4x2 cells, but the anchor grids have 4x2, 2x1",
        ),
        ({"deltas": np.zeros((20, 5)), "scores": np.zeros(20)}, [], "without their anchors"),
        ({"deltas": np.zeros((20, 5)), "scores": np.full(20, np.nan)}, SMALL, "not finite"),
        (
            {"deltas": np.full((20, 5), np.nan), "scores": np.full(20, 2)},
            SMALL,
            "NaN or infinite",
        ),
        ({"x": [1], "y": [2]}, [], "found: 'x', 'y'"),
        ({"out": np.full((1, 30, 7), 9.0)}, [], "swap the last two axes"),
        ({"out": yolo([5, 5, 2, 2, 1, 0])}, ["--original-size", "9x9"], "needs --image-size"),
        (
            {"out": yolo([5, 5, 2, 2, 1, 0])},
            ["--image-names", "a,b"],
            "2 values, but the input has 1 image",
        ),
        (
            {"out": yolo([5, 5, 2, 2, 1, 0])},
            ["--classes", scenes.CONFIGS / "dota-v1.0.txt"],
            "1 class, but --classes lists 15",
        ),
        ({"out": yolo([5e5, 5, 2, 2, 1, 0])}, ["--precision", "float16"], "too large for float16"),
    ],
)
def test_heads_that_do_not_fit(arrays, options, message, run):
    np.savez("head.npz", **arrays)
    assert message in run("decode", "head.npz", *options, status=1).stderr


def test_probabilities_need_an_explicit_activation(run):
    np.savez("head.npz", deltas=np.zeros((20, 5)), scores=np.linspace(0, 1, 20))
    assert "--activation none" in run("decode", "head.npz", *SMALL, status=1).stderr
    for activation, best in ("none", 1), ("sigmoid", 1 / (1 + np.exp(-1))):
        found = scenes.records(run("decode", "head.npz", *SMALL, "--activation", activation))
        assert max(row["score"] for row in found) == pytest.approx(best)


def test_an_image_without_detections_keeps_its_place_in_padded_output(run):
    np.save(
        "out.npy", np.concatenate([yolo([50, 50, 20, 10, score, 0]) for score in (0, 1, 0, 0.5)])
    )
    decoded = run("decode", "out.npy").stdout
    padded = json.loads(run("nms", "-", "--padded", "--keep-top-k", 1, stdin=decoded).stdout)
    assert [rows[0][1] for rows in padded] == [-1, 1, -1, 0.5]


def test_a_typo_among_the_configs_anchors_is_refused(run, save):
    save("c.yaml", "anchors: {strides: [8], centre-offset: 0.5}")
    assert "mean 'center-offset'" in run("decode", "h.npz", "--config", "c.yaml", status=2).stderr


def test_angle_describes_an_array_of_anchors_too():
    head, anchors = np.zeros((1, 5)), [[5, 5, 8, 4, 90]]
    found = obbtool.decode(head, scores=np.array([9.0]), anchors=anchors, angle="deg-ccw")
    assert found.boxes.tolist() == [[5, 5, 8, 4, -np.pi / 2]]


def test_anchors_from_a_file(run, save):
    np.savez("head.npz", deltas=[[0] * 5], scores=[9])
    save("c.yaml", "anchors: {strides: [8]}\ndecode: {anchors: a.json, angle: deg-ccw}")
    save("a.json", "[[5, 5, 8, 4, 90]]")
    (row,) = scenes.records(run("decode", "head.npz", "--config", "c.yaml"))
    assert row["rbox"] == [5, 5, 8, 4, -np.pi / 2]
    assert "angle 90" in run("decode", "head.npz", "--anchors", "a.json", status=1).stderr
    np.save("steps.npy", np.array([[0, 0, 64, 32]], np.int16))
    assert "QSYMM16" in run("decode", "head.npz", "--anchors", "steps.npy", status=1).stderr


def test_likely_mistakes_are_reported(run):
    for folder in "ab":
        Path(folder).mkdir()
        np.save(f"{folder}/out.npy", yolo([0.5, 0.5, 0.2, 0.1, 1, 0]))
    assert "--unit normalised" in run("decode", "a/out.npy", status=1).stderr
    unit = "--unit", "normalised", "--image-size", "200x100"
    (found,) = scenes.records(run("decode", "a/out.npy", *unit))
    assert found["rbox"] == pytest.approx([100, 50, 40, 10, 0])
    both = "decode", "a/out.npy", "b/out.npy", *unit
    assert "more than one input file: 'out'" in run(*both, status=1).stderr
    run(*both, "--image-names", "a,b")
    np.savez("head.npz", deltas=np.zeros((20, 5)), scores=np.full(20, 9), image_names=["P1"])
    assert "were not read: 'image_names'" in run("decode", "head.npz", *SMALL).stderr
    assert "as in 1024x768" in run("decode", "a", "--original-size", "1920,1080", status=2).stderr

"""`convert`, `area` and `transform`, and corners wherever boxes are taken."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import obbtool

import scenes

table = obbtool.Detections.from_arrays
ROTATION = np.array([[np.cos(0.7), -np.sin(0.7)], [np.sin(0.7), np.cos(0.7)]])
QUARTER = np.array([[np.cos(np.pi / 2), -1], [1, np.cos(np.pi / 2)]])
# Each with the widths that an hbox and an rbox have afterwards.
LINEAR = {
    "identity": (np.eye(2), 4, 5),
    "mirror-x": (np.diag([-1, 1]), 4, 5),
    "mirror-y": (np.diag([2, -2]), 4, 5),
    "half-turn": (-np.eye(2) / 3, 4, 5),
    "transpose": ([[0, 1], [1, 0]], 4, 5),
    "quarter-turn": (QUARTER, 4, 5),
    "turn": (ROTATION * 1.5, 8, 5),
    "mirrored-turn": (ROTATION @ np.diag([1, -1]), 8, 5),
    "stretch": (np.diag([2, 1]), 4, 8),
    "nearly-even": (np.diag([1, 1.0001]), 4, 8),
    "shear": ([[1, 0.3], [0, 1]], 8, 8),
}


def points_of(boxes):
    """[N, K, 2], computed without obbtool."""
    if boxes.shape[1] == 4:
        boxes = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    return (scenes.quads(boxes) if boxes.shape[1] == 5 else boxes).reshape(len(boxes), -1, 2)


def as_sets(points):
    return np.sort_complex(points.round(7) @ [1, 1j])


def shoelace(points):
    following = np.roll(points, -1, axis=1)
    crosses = points[..., 0] * following[..., 1] - points[..., 1] * following[..., 0]
    return np.abs(crosses.sum(axis=1)) / 2


@pytest.mark.parametrize("kind", scenes.KINDS)
@pytest.mark.parametrize("name", LINEAR)
def test_a_transform_moves_every_corner_and_keeps_the_kind_if_it_can(name, kind, rng):
    (linear, hbox_width, rbox_width), boxes = LINEAR[name], scenes.boxes(rng, 30, kind)
    moved = obbtool.transform(boxes, np.column_stack([linear, [5, -7]]))
    assert moved.shape[1] == {"hbox": hbox_width, "rbox": rbox_width}.get(kind, boxes.shape[1])
    expected = points_of(boxes) @ np.transpose(linear) + [5, -7]
    assert as_sets(points_of(moved)) == pytest.approx(as_sets(expected), abs=1e-6)
    assert obbtool.area(moved) == pytest.approx(shoelace(expected))


@pytest.mark.parametrize("kind", scenes.KINDS)
def test_area_is_the_shoelace_formula_at_any_offset(kind, rng):
    boxes = scenes.boxes(rng, 30, kind)
    far = obbtool.transform(boxes, [[1, 0, 5e5], [0, 1, 4e6]])
    assert obbtool.area(far) == pytest.approx(shoelace(points_of(boxes)), rel=1e-8)


@pytest.mark.parametrize("kind", scenes.KINDS)
@pytest.mark.parametrize("to", ["hbox", "rbox", "quad", "poly"])
def test_a_converted_box_encloses_the_original(kind, to, rng):
    boxes = scenes.boxes(rng, 30, kind)
    new = obbtool.convert(boxes, to)
    assert new.shape[1] == {"hbox": 4, "rbox": 5, "quad": 8}.get(to, max(boxes.shape[1], 8))
    assert obbtool.iou(boxes, new, mode="iof", aligned=True) == pytest.approx(1)
    assert not np.shares_memory(new, boxes)
    if to == "hbox":
        points = points_of(boxes)
        assert new == pytest.approx(np.hstack([points.min(axis=1), points.max(axis=1)]))
    elif to == "poly" or kind in ("hbox", "rbox", to):
        assert obbtool.iou(boxes, new, aligned=True) == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "low", "high"), [("oc", 0, 90), ("le90", -90, 90), ("le135", -45, 135)]
)
@pytest.mark.parametrize("wrap", [np.asarray, torch.tensor])
def test_a_range_of_angles_changes_no_shape(name, low, high, wrap, rng):
    boxes = scenes.rboxes(rng, 200)
    new = np.asarray(obbtool.convert(wrap(boxes), "rbox", angle_range=name))
    assert low <= np.degrees(new[:, 4].min()) < np.degrees(new[:, 4].max()) <= high
    assert as_sets(points_of(new)) == pytest.approx(as_sets(points_of(boxes)), abs=1e-6)


@pytest.mark.parametrize("kind", scenes.KINDS)
def test_batches_of_tensors_keep_their_shape_and_type(kind, rng):
    boxes = scenes.boxes(rng, 6, kind).astype(np.float32).astype(float)
    batch, shear = (
        torch.tensor(boxes, dtype=torch.float32).reshape(2, 3, -1),
        [[1, 0.3, 2], [0, 1, 0]],
    )
    for call in (
        obbtool.area,
        lambda b: obbtool.convert(b, "rbox"),
        lambda b: obbtool.transform(b, shear),
    ):
        result, plain = call(batch), call(boxes)
        assert (result.dtype, result.shape) == (torch.float32, (2, 3, *plain.shape[1:]))
        assert result.flatten().numpy() == pytest.approx(plain.ravel(), rel=1e-3, abs=1e-3)


def test_gradients_pass_through(rng):
    def call(boxes):
        rotated = obbtool.transform(boxes, np.column_stack([ROTATION, [1, 2]]))
        return obbtool.area(obbtool.convert(rotated, "hbox")), obbtool.convert(rotated, "quad")

    leaf = torch.tensor(scenes.rboxes(rng, 3), requires_grad=True)
    assert torch.autograd.gradcheck(call, [leaf])
    with pytest.raises(obbtool.ObbError, match="no gradient"):
        obbtool.convert(obbtool.convert(leaf, "quad"), "rbox")


def test_a_table_of_mixed_kinds_keeps_its_rows_and_columns(save):
    rows = [{"rbox": [5, 5, 4, 2, 0]}, {"hbox": [0, 0, 3, 1]}, {"poly": [0, 0, 4, 0, 0, 3]}]
    path = save(
        "a.jsonl",
        scenes.jsonl(*(row | {"id": n, "image_size": [9, 9]} for n, row in enumerate(rows))),
    )
    assert obbtool.area(path).tolist() == [8, 3, 6]
    obbtool.write(obbtool.transform(path, [[2, 0, 1], [0, 2, 0]]), "b.jsonl")
    assert list(map(json.loads, Path("b.jsonl").read_text().splitlines())) == [
        {"id": 0, "rbox": [11, 10, 8, 4, 0]},
        {"id": 1, "hbox": [1, 0, 7, 2]},
        {"id": 2, "poly": [1, 0, 9, 0, 1, 6]},
    ]
    with pytest.warns(
        obbtool.ObbWarning, match="changed the shape of 1 box.*line 3, .* covers 50%"
    ):
        assert obbtool.convert(path, "hbox").boxes.tolist() == [
            [3, 4, 7, 6],
            [0, 0, 3, 1],
            [0, 0, 4, 3],
        ]


@pytest.mark.parametrize("corners", [3, 4, 7])
def test_corner_arrays_are_taken_wherever_boxes_are(corners, rng):
    turns = np.exp(2j * np.pi * np.arange(corners) / corners) / 2
    points = scenes.map_onto_rboxes(scenes.rboxes(rng, 20), turns).reshape(20, corners, 2)
    # A triangle is the quad whose last corner repeats.
    flat = np.hstack([points, points[:, -1:]] if corners == 3 else [points]).reshape(20, -1)
    scores = rng.random(20)
    np.save("a.npy", points)
    np.savez("a.npz", boxes=points)
    Path("a.json").write_text(json.dumps(points.tolist()))
    Path("a.jsonl").write_text(scenes.jsonl(*({"poly": box} for box in points.tolist())))
    for given in (
        points,
        points.tolist(),
        torch.tensor(points),
        table(points),
        "a.npy",
        "a.npz",
        "a.json",
        "a.jsonl",
    ):
        assert np.array_equal(obbtool.iou(given, flat), obbtool.iou(flat, flat))
        assert obbtool.match(given, flat).b.tolist() == list(range(20))
        assert np.asarray(obbtool.area(given)) == pytest.approx(shoelace(points))
    assert np.array_equal(obbtool.nms(points, scores, 0.1), obbtool.nms(flat, scores, 0.1))
    kept = (obbtool.multiclass_nms(b[None], scores[None, None]).index for b in (points, flat))
    assert np.array_equal(*kept)
    assert obbtool.transform(points, [[1, 0, 2], [0, 1, 3]]) == pytest.approx(points + [2, 3])


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet", "npz"])
def test_a_polygon_of_three_or_four_corners_is_written_as_it_came(format, run):
    rows = [{"poly": [0, 0, 4, 0, 0, 3]}, {"poly": [0, 0, 4, 0, 4, 3, 0, 3]}]
    for written in (rows[:1], rows):
        run("convert", "-", "-o", f"a.{format}", stdin=scenes.jsonl(*written))
        back = scenes.records(run("convert", f"a.{format}"))
        # NPZ tells kinds by width alone.
        assert back == (
            written if format != "npz" else [rows[0], {"quad": rows[1]["poly"]}][: len(written)]
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: obbtool.convert([[0, 0, 1, 1]], "circle"), "Choose from 'hbox'"),
        (lambda: obbtool.convert([[0, 0, 1, 1]], "quad", angle_range="oc"), "only rboxes"),
        (lambda: obbtool.area([[0, 0, 1, 1, 0, 0.9]]), r"shape \(1, 6\)"),
        (lambda: obbtool.area([[0, 0, -1, 1, 0]]), "negative side"),
        (lambda: obbtool.transform([[0, 0, 1, 1]], np.eye(2)), "affine"),
        (lambda: obbtool.transform([[0, 0, 1, 1]], [[1, 0, 0], [0, 1, 0], [0.1, 0, 1]]), "affine"),
        (lambda: obbtool.transform(np.float32([[0, 0, 9, 9]]), np.eye(2, 3) * 1e38), "finite"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(obbtool.ObbError, match=message):
        call()


def test_no_boxes_give_no_boxes():
    assert obbtool.area([]).shape == (0,)
    assert obbtool.convert(np.empty((0, 4, 2)), "rbox").shape == (0, 5)
    assert obbtool.transform(np.empty((2, 0, 5)), np.eye(2, 3)).shape == (2, 0, 5)

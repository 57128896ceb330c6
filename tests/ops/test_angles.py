"""The `angle` keyword of the array functions."""

import json
import math
from functools import partial

import numpy as np
import pytest
import torch

import obbtool

import scenes

PER_RADIAN = {"rad-ccw": -1, "opencv": 180 / math.pi, "torchvision": -180 / math.pi, "mmcv": 1}
each_convention = pytest.mark.parametrize("angle", PER_RADIAN)
SCORES = np.linspace(0.9, 0.1, 30)
MIRROR = [[-2, 0, 100], [0, 2, 0]]

MEASURING = {
    "iou": obbtool.iou,
    "batched iou": lambda a, b, **angle: obbtool.iou(a.reshape(3, 10, 5), b, **angle),
    "iou_pairs": obbtool.iou_pairs,
    "match": obbtool.match,
    "loss": partial(obbtool.loss, kind="giou", reduction="none"),
    "assign": obbtool.assign,
    "points_in_boxes": lambda a, b, **angle: obbtool.points_in_boxes(a[:, :2], b, **angle),
    "nms": lambda a, b, **angle: obbtool.nms(a, SCORES, 0.1, **angle),
    "area": lambda a, b, **angle: obbtool.area(a, **angle),
    "to corners": lambda a, b, **angle: obbtool.convert(a, "quad", **angle),
    "shear": lambda a, b, **angle: obbtool.transform(a, [[1, 1, 0], [0, 1, 0]], **angle),
}
RETURNING_ANGLES = {
    "convert": partial(obbtool.convert, to="rbox", angle_range="le90"),
    "transform": partial(obbtool.transform, matrix=MIRROR),
    "decode_deltas": lambda a, **angle: obbtool.decode_deltas(
        a, a * 0 + 0.1, proj_xy=True, **angle
    ),
    "multiclass_nms": lambda a, **angle: obbtool.multiclass_nms(
        a, SCORES[None], nms_threshold=0.1, **angle
    ).rows[:, 2:],
}


def written_in(angle, boxes):
    return boxes * [*[1] * (boxes.shape[-1] - 1), PER_RADIAN[angle]]


@pytest.fixture
def sides(rng):
    return scenes.boxes(rng, 30, "rbox", 40), scenes.boxes(rng, 30, "rbox", 40)


@each_convention
@pytest.mark.parametrize("wrap", [np.array, torch.tensor])
@pytest.mark.parametrize("name", MEASURING)
def test_a_result_is_the_same_in_every_convention(name, wrap, angle, sides):
    given = [wrap(written_in(angle, side)) for side in sides]
    found = MEASURING[name](*given, angle=angle)
    torch.testing.assert_close(found, MEASURING[name](*map(wrap, sides)))
    np.testing.assert_array_equal(given[0], written_in(angle, sides[0]))  # It was not changed.


@each_convention
@pytest.mark.parametrize("wrap", [np.array, torch.tensor])
@pytest.mark.parametrize("name", RETURNING_ANGLES)
def test_boxes_come_back_in_the_convention_of_the_call(name, wrap, angle, sides):
    found = RETURNING_ANGLES[name](wrap(written_in(angle, sides[0])), angle=angle)
    np.testing.assert_allclose(found, written_in(angle, RETURNING_ANGLES[name](sides[0])))


def test_a_fitted_rectangle_has_the_convention_of_the_call():
    rising = [[0, 4, 4, 0, 5, 1, 1, 5]]
    assert obbtool.convert(rising, "rbox", angle="deg-ccw")[0, 4] == pytest.approx(45)


def test_multiclass_nms_returns_the_given_numbers_and_its_padding():
    boxes = np.array([[9, 9, 20, 2, 30], [9, 9, 20, 2, 31]], np.float16)
    options = {"padded": True, "keep_top_k": 2, "angle": "deg-ccw"}
    rows = obbtool.multiclass_nms(boxes, np.float16([[0.5, 0.25]]), **options).rows
    assert (rows.tolist(), rows.dtype) == ([[[0, 0.5, 9, 9, 20, 2, 30], [-1] * 7]], np.float16)


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8, torch.float16, torch.bfloat16])
def test_angles_are_not_rounded_to_a_narrow_dtype(dtype):
    a, b = torch.tensor([[[50, 50, 40, 10, 30]], [[55, 47, 40, 10, 40]]], dtype=dtype)
    assert obbtool.iou(a, b, angle="torchvision").item() == pytest.approx(0.5742, abs=1e-4)


def test_the_gradient_is_per_unit_of_the_convention(sides):
    a, b = (torch.tensor(written_in("torchvision", side[:4]), requires_grad=True) for side in sides)
    assert torch.autograd.gradcheck(partial(obbtool.loss, kind="giou", angle="deg-ccw"), (a, b))


def test_the_yaw_of_a_3d_box_is_converted():
    along_x, along_y = [[0, 0, 0, 8, 2, 1, 0]], [[0, 0, 0, 2, 8, 1, 90]]
    assert obbtool.iou(along_x, along_y, box="box3d", angle="deg-cw") == pytest.approx(1)


@pytest.mark.parametrize("kind", ["hbox", "quad"])
def test_boxes_without_angles_ignore_it_as_in_read(kind, rng):
    boxes = scenes.boxes(rng, 5, kind, 20)
    for given in boxes, obbtool.Detections.from_arrays(boxes):
        assert (obbtool.iou(given, given, angle="deg-cw") == obbtool.iou(boxes, boxes)).all()
    assert obbtool.iou([], boxes, angle="deg-cw").shape == (0, 5)


@pytest.mark.parametrize("name", MEASURING)
def test_an_unknown_convention_is_refused_even_without_angles(name):
    with pytest.raises(obbtool.ObbError, match="unknown angle convention 'degrees'"):
        MEASURING[name](np.ones((30, 5)), np.ones((30, 4)), angle="degrees")


def test_a_path_is_read_in_the_convention_and_a_table_keeps_its_radians(save):
    degrees = [9, 9, 20, 2, 30]
    path = save("boxes.jsonl", json.dumps({"rbox": degrees}))
    table = obbtool.Detections.from_arrays([[9, 9, 20, 2, math.pi / 6]])
    for a, b in (path, [degrees]), (table, [degrees]), (table, path):
        assert obbtool.iou(a, b, angle="deg-cw") == pytest.approx(1)
    assert obbtool.iou(table, table, angle="mmrotate") == 1
    with pytest.raises(obbtool.ObbError, match=r"a: the angles in a table .* Leave out `angle`"):
        obbtool.iou(table, [[0, 0, 9, 9]], angle="deg-cw")


def test_a_table_and_an_evaluator_take_degrees():
    truth = {"boxes": [[9, 9, 20, 2, 30]], "angle": "deg-cw"}
    assert obbtool.Detections.from_arrays(**truth).boxes[0, 4] == pytest.approx(math.pi / 6)
    evaluator = obbtool.Evaluator()
    evaluator.update(truth, {"boxes": [[9, 9, 20, 2, -30]], "scores": [1], "angle": "deg-ccw"})
    assert evaluator.compute().map == pytest.approx(1)

"""torchvision's `BoundingBoxes`, against the plain boxes that torchvision converts them to."""

import math
from functools import partial

import numpy as np
import pytest
import torch

import obbtool
from obbtool.compat import mmcv

import scenes

torchvision = pytest.importorskip("torchvision")
from torchvision.tv_tensors import BoundingBoxes, BoundingBoxFormat, set_return_type  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning")
FORMATS = [format.value for format in BoundingBoxFormat]
each_format = pytest.mark.parametrize("format", FORMATS)
SCORES = torch.linspace(0.9, 0.1, 12, dtype=torch.float64)


def labelled(numbers, format, **options):
    return BoundingBoxes(numbers, format=format, canvas_size=(99, 99), **options)


def both_ways(rng, format):
    """The same boxes as `BoundingBoxes`, and as a plain tensor in obbtool's layout."""
    if format in ("XYXY", "XYWH", "CXCYWH"):
        plain = torch.tensor(scenes.boxes(rng, 12, "hbox", 30))
        return labelled(torchvision.ops.box_convert(plain, "xyxy", format.lower()), format), plain
    plain = torch.tensor(scenes.boxes(rng, 12, "rbox", 30))
    degrees = torch.column_stack([plain[:, :4], -plain[:, 4].rad2deg()])
    numbers = torchvision.ops.box_convert(degrees, "cxcywhr", format.lower())
    return labelled(numbers, format), obbtool.convert(plain, "quad") if "R" not in format else plain


def mean_ap(a, b):
    evaluator = obbtool.Evaluator(iou=0.1)
    evaluator.update({"boxes": b}, {"boxes": a, "scores": SCORES})
    return evaluator.compute().map


COMPILING = {
    "iou": obbtool.iou,
    "loss": partial(obbtool.loss, kind="giou"),
    "assign": obbtool.assign,
    "points_in_boxes": lambda a, b: obbtool.points_in_boxes(SCORES.reshape(6, 2) * 30, a),
    "nms": lambda a, b: obbtool.nms(a, SCORES, 0.1),
    "multiclass_nms": lambda a, b: tuple(obbtool.multiclass_nms(a, SCORES[None])),
    "area": lambda a, b: obbtool.area(a),
    "convert": lambda a, b: obbtool.convert(a, "quad"),
}
CALLS = COMPILING | {
    "iou_pairs": obbtool.iou_pairs,
    "match": obbtool.match,
    "list": lambda a, b: obbtool.iou([a, a], [b]),
    "transform": lambda a, b: obbtool.transform(a, [[0, 2, 5], [2, 0, 0]]),
    "from_arrays": lambda a, b: obbtool.Detections.from_arrays(a).boxes.copy(),
    "Evaluator": mean_ap,
}
ONE_GRID = {"feat_size": (2, 2), "spatial_scale": 1 / 8}
TAKING_ANCHORS = {
    "decode_deltas": lambda a: obbtool.decode_deltas(a, torch.ones_like(a) / 9),
    "grid_anchors": partial(obbtool.grid_anchors, feat_width=2, feat_height=2, spatial_scale=1 / 8),
    "anchor_coverage": lambda a: obbtool.anchor_coverage(
        obbtool.Detections.from_arrays([[5, 5, 25, 20]]), base=a, **ONE_GRID
    ).to_dict()["mean_best_iou"],
}


def assert_same_and_plain(found, expected):
    assert type(found) is type(expected)
    assert not isinstance(found, tuple) or BoundingBoxes not in map(type, found)
    torch.testing.assert_close(found, expected)


@each_format
@pytest.mark.parametrize("return_type", ["Tensor", "TVTensor"])
@pytest.mark.parametrize("name", CALLS)
def test_the_format_is_honoured_and_no_result_claims_it(name, return_type, format, rng):
    (a, plain_a), (b, plain_b) = both_ways(rng, format), both_ways(rng, "XYWH")
    with set_return_type(return_type):
        found = CALLS[name](a, b)
    assert_same_and_plain(found, CALLS[name](plain_a, plain_b))


@pytest.mark.parametrize("format", FORMATS[:5])
@pytest.mark.parametrize("name", TAKING_ANCHORS)
def test_anchors_may_have_a_format(name, format, rng):
    with set_return_type("TVTensor"):
        assert_same_and_plain(*map(TAKING_ANCHORS[name], both_ways(rng, format)))


@each_format
def test_iou_equals_torchvisions(format, rng):
    a, b = (both_ways(rng, format)[0].to(torch.float32) for _ in range(2))
    expected = torchvision.ops.box_iou(a, b, format.lower())
    torch.testing.assert_close(obbtool.iou(a, b), expected, atol=1e-4, rtol=0)


@each_format
def test_gradients_reach_the_given_numbers(format, rng):
    a, b = (both_ways(rng, format)[0][:3].requires_grad_() for _ in range(2))
    assert torch.autograd.gradcheck(
        lambda a, b: obbtool.loss(labelled(a, format), labelled(b, format), kind="giou"), (a, b)
    )


@pytest.mark.parametrize("name", COMPILING)
def test_a_compiled_call_follows_each_format(name, rng):
    torch.compiler.reset()
    # The backend "aot_eager" fails on any operation on BoundingBoxes, even `boxes * 2`.
    compiled = torch.compile(COMPILING[name], fullgraph=True, backend="eager")
    for format in "XYWH", "CXCYWH", "XYWHR":
        (a, plain_a), (b, plain_b) = both_ways(rng, format), both_ways(rng, "CXCYWHR")
        assert_same_and_plain(compiled(a, b), COMPILING[name](plain_a, plain_b))


def test_integers_are_neither_rounded_nor_wrapped():
    centred = labelled([[1, 250, 5, 21]], "CXCYWH", dtype=torch.uint8)
    assert obbtool.convert(centred, "hbox").tolist() == [[-1.5, 239.5, 3.5, 260.5]]


@each_format
def test_no_boxes_give_an_empty_result(format, rng):
    full = both_ways(rng, format)[0]
    for empty in labelled(full[:0], format), labelled([], format):
        assert obbtool.iou(empty, full).shape == (0, 12)
        assert obbtool.nms(empty, [], 0.5).tolist() == []
        assert len(obbtool.Detections.from_arrays(empty)) == 0


@each_format
def test_boxes_stay_on_their_device(format, rng):
    boxes = both_ways(rng, format)[0].to("meta")
    assert obbtool.iou(boxes, boxes, check=False).is_meta


def test_angle_describes_the_plain_side():
    stated = labelled([[50.0, 50, 40, 10, 30]], "CXCYWHR")
    for angle, turn in (None, -math.pi / 6), ("deg-cw", -30), ("detectron2", 30):
        overlap = obbtool.iou(stated, [[50, 50, 40, 10, turn]], angle=angle)
        assert overlap.item() == pytest.approx(1, abs=1e-6)


def test_the_result_may_be_asked_for_in_torchvisions_degrees():
    by_corner = labelled([[10.0, 50, 40, 10, 90]], "XYWHR")
    expected = [[15, 30, 40, 10, 90]]
    np.testing.assert_allclose(obbtool.convert(by_corner, "rbox", angle="torchvision"), expected)
    rows = obbtool.multiclass_nms(by_corner, [[1.0]], angle="torchvision").rows
    np.testing.assert_allclose(rows[:, 2:], expected)


def test_what_contradicts_the_format_is_refused():
    rotated = labelled([[50.0, 50, 40, 10, 30]], "CXCYWHR")
    for call in partial(obbtool.iou, b=rotated), partial(obbtool.multiclass_nms, scores=[[1.0]]):
        with pytest.raises(obbtool.ObbError, match="Leave out `angle`"):
            call(rotated, angle="deg-cw")
    with pytest.raises(obbtool.ObbError, match="each hbox needs 4 numbers"):
        obbtool.area(rotated, box="hbox")
    with pytest.raises(obbtool.ObbError, match="format XYXY needs 4 numbers"):
        obbtool.area(labelled([[0, 0, 4, 2, 0.9]], "XYXY"))
    with pytest.raises(obbtool.ObbError, match="negative side"):
        obbtool.area(labelled([[9, 9, -4, 2]], "XYWH"))


@pytest.mark.parametrize("clockwise", [True, False])
def test_mmcvs_operators_follow_the_format(clockwise):
    rows = [[30.0, 50, 40, 10, 30], [33, 50, 40, 10, 40]]
    boxes = labelled(rows, "XYWHR")
    overlaps = torchvision.ops.box_iou(boxes, boxes, "xywhr")
    found = mmcv.box_iou_rotated(boxes, boxes, clockwise=clockwise)
    torch.testing.assert_close(found, overlaps, atol=1e-4, rtol=0)
    for margin, kept in (-0.01, [0]), (0.01, [0, 1]):
        threshold = overlaps[0, 1].item() + margin
        assert mmcv.nms_rotated(boxes, [2, 1], threshold, clockwise=clockwise)[1].tolist() == kept


def test_each_box_in_a_list_follows_its_own_format():
    sides, corners = labelled([[2.0, 2, 10, 10]], "XYWH"), torch.tensor([[2.0, 2, 12, 12]])
    assert obbtool.iou([corners, sides], corners).ravel().tolist() == [1, 1]

import inspect

import numpy as np
import pytest
import torch

import obbtool
from obbtool.compat import mmcv

import exact
import scenes

SIGNATURES = {
    "box_iou_rotated": {
        "bboxes1": ...,
        "bboxes2": ...,
        "mode": "iou",
        "aligned": False,
        "clockwise": True,
    },
    "box_iou_quadri": {"bboxes1": ..., "bboxes2": ..., "mode": "iou", "aligned": False},
    "nms_rotated": {
        "dets": ...,
        "scores": ...,
        "iou_threshold": ...,
        "labels": None,
        "clockwise": True,
    },
    "nms_quadri": {"dets": ..., "scores": ..., "iou_threshold": ..., "labels": None},
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_signatures_are_mmcvs(name):
    parameters = inspect.signature(getattr(mmcv, name)).parameters.values()
    found = [(p.name, ... if p.default is p.empty else p.default) for p in parameters]
    assert found == list(SIGNATURES[name].items())


@pytest.mark.parametrize("mode", ["iou", "iof"])
def test_overlaps_equal_exact_arithmetic(mode, rng, device):
    a, b = scenes.rboxes(rng, 4, 30), scenes.rboxes(rng, 4, 30)
    expected = np.array([[exact.overlaps(p, q)[mode] for q in b] for p in a])

    def tensors(change):
        return [
            torch.tensor(change(s), dtype=torch.float32, device=device, requires_grad=True)
            for s in (a, b)
        ]

    results = [
        mmcv.box_iou_rotated(*tensors(np.array), mode),
        mmcv.box_iou_rotated(*tensors(lambda s: s * [1, 1, 1, 1, -1]), mode, clockwise=False),
        mmcv.box_iou_quadri(*tensors(scenes.quads), mode),
    ]
    for found in results:
        assert (found.dtype, found.device, found.requires_grad) == (torch.float32, device, False)
        np.testing.assert_allclose(found.cpu(), expected, atol=1e-4)
    aligned = mmcv.box_iou_quadri(*tensors(scenes.quads), mode, aligned=True)
    np.testing.assert_allclose(aligned.cpu(), expected.diagonal(), atol=1e-4)


def test_the_known_bugs_of_mmcv_are_not_copied():
    parallelogram, square, dart = (
        [0, 0, 10, 0, 14, 4, 4, 4],
        [11, 2, 12, 2, 12, 3, 11, 3],
        [3, 2, 0, 0, 4, 2, 0, 4],
    )
    found = mmcv.box_iou_quadri([parallelogram, dart], [square, dart], aligned=True)
    assert found == pytest.approx([exact.overlaps(parallelogram, square)["iou"], 1])
    with pytest.raises(obbtool.ObbError, match="as many boxes"):
        mmcv.box_iou_rotated(np.ones((2, 5)), np.ones((3, 5)), aligned=True)


@pytest.mark.parametrize("kind", ["rotated", "quadri"])
def test_nms_gives_rows_with_scores_and_indices(kind, device):
    rboxes = np.array([[0, 0, 4, 2, 0.3], [0.2, 0, 4, 2, 0.3], [9, 9, 4, 2, 0]])
    boxes = torch.tensor(
        rboxes if kind == "rotated" else scenes.quads(rboxes), device=device
    ).float()
    nms, scores = getattr(mmcv, f"nms_{kind}"), torch.tensor([0.5, 0.9, 0.7], device=device)
    dets, kept = nms(boxes, scores, 0.5)
    assert (kept.tolist(), kept.dtype) == ([1, 2], torch.int64)
    assert torch.equal(dets, torch.cat([boxes, scores[:, None]], 1)[[1, 2]])
    assert nms(boxes, scores, 0.5, torch.tensor([0, 1, 1], device=device))[1].tolist() == [1, 2, 0]
    dets, kept = nms(boxes[:0], scores[:0], 0.5)
    assert (dets.shape, kept.shape) == ((0, boxes.shape[1] + 1), (0,))


def test_anticlockwise_rows_come_back_as_they_were_given():
    boxes = np.array([[0, 0, 20, 2, -np.pi / 4], [3, 3, 20, 2, -np.pi / 4]])
    dets, _ = mmcv.nms_rotated(boxes, [0.9, 0.8], 0.3, clockwise=False)
    assert dets.tolist() == [[*boxes[0], 0.9]]
    assert len(mmcv.nms_rotated(boxes, [0.9, 0.8], 0.3)[1]) == 2


def test_the_wrong_kind_of_box_is_refused():
    with pytest.raises(obbtool.ObbError, match=r"should be \(N, 5\)"):
        mmcv.box_iou_rotated(np.ones((1, 4)), np.ones((1, 5)))


def test_extra_columns_are_ignored_and_returned(rng, device):
    boxes, scores = (torch.tensor(array, device=device) for array in scenes.crowd(rng, 5, field=50))
    dets = torch.cat([boxes, scores[:, None]], 1)
    for clockwise in True, False:
        found, expected = (
            mmcv.box_iou_rotated(array, boxes, clockwise=clockwise) for array in (dets, boxes)
        )
        assert torch.equal(found, expected)
    rows, kept = mmcv.nms_rotated(dets, scores, 0.3)
    assert torch.equal(kept, obbtool.nms(boxes, scores, 0.3))
    assert torch.equal(rows, torch.cat([dets, scores[:, None]], 1)[kept])
    square = [0, 0, 2, 0, 2, 2, 0, 2]
    assert mmcv.box_iou_quadri([[*square, 0.9, 7]], [square]).tolist() == [[1]]


def test_differentiable_and_3d_overlaps(device):
    a = torch.tensor([[[0.0, 0, 0, 4, 2, 2, 0], [0, 0, 5, 4, 2, 2, 0]]], device=device)
    b = a[:, :1].repeat(1, 2, 1) + torch.tensor([2, 0, 1, 0, 0, 0, 0], device=device)
    flat = [0, 1, 3, 4, 6]
    grad_area = mmcv.diff_iou_rotated_2d(a.requires_grad_()[..., flat], b[..., flat])
    by_volume = mmcv.diff_iou_rotated_3d(a, b)
    assert grad_area.tolist() == [pytest.approx([1 / 3, 1 / 3])]
    assert by_volume.tolist() == [pytest.approx([1 / 7, 0])]
    assert torch.autograd.grad(by_volume.sum(), a)[0][0, 0, 2] > 0
    assert torch.autograd.grad(grad_area.sum(), a)[0][0, 0, 0] > 0
    assert mmcv.boxes_iou3d(a[0], b[0, :1]).ravel().tolist() == pytest.approx([1 / 7, 0])
    assert mmcv.nms3d(a[0], torch.tensor([0.1, 0.2], device=device), 0.5).tolist() == [1]


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (None, [3, 0, 1, 2]),
        ({"iou_threshold": 0.55}, [3, 0, 1, 2]),
        ({"iou_threshold": 0.55, "offset": 1}, [3, 0, 2]),
        ({"iou_threshold": 0.4, "split_thr": 1}, [3, 0, 2]),
        ({"iou_threshold": 0.4, "class_agnostic": True}, [3, 0]),
        ({"iou_threshold": 0.4, "score_threshold": 0.5}, [3, 0]),
        ({"iou_threshold": 0.4, "max_num": 1}, [3]),
    ],
    ids=str,
)
def test_batched_nms_follows_its_config(config, expected, convert):
    boxes = convert([[0.0, 0, 4, 2], [0, 0, 2, 2], [0, 0, 4, 2], [9, 9, 10, 10]])
    dets, kept = mmcv.batched_nms(
        boxes, convert([0.75, 0.625, 0.5, 1]), convert([0, 0, 1, 0]), config
    )
    assert kept.tolist() == expected
    assert dets[:, :4].tolist() == boxes[kept].tolist()
    assert dets[:, 4].tolist() == [[0.75, 0.625, 0.5, 1][row] for row in expected]


@pytest.mark.parametrize(("operator", "kind"), [("nms_rotated", "rbox"), ("nms_quadri", "quad")])
def test_batched_nms_of_oriented_boxes(operator, kind, rng):
    (boxes, scores), labels = scenes.crowd(rng, 9, kind, field=60), rng.integers(0, 2, 45)
    _, kept = mmcv.batched_nms(boxes, scores, labels, {"type": operator, "iou_threshold": 0.2})
    assert kept.tolist() == obbtool.nms(boxes, scores, 0.2, labels=labels).tolist()
    for config, message in [
        ({"iou_threshold": 0.2}, "set the type"),
        ({"type": operator, "iou_thr": 0.2}, "Give 'iou_threshold'"),
        ({"type": "soft_nms", "iou_threshold": 0.2}, "type of NMS"),
    ]:
        with pytest.raises(obbtool.ObbError, match=message):
            mmcv.batched_nms(boxes, scores, labels, config)


def test_points_in_polygons_handles_a_concave_quad(device):
    points = torch.tensor([[1.0, 2], [3.5, 2], [9, 9]], device=device)
    found = mmcv.points_in_polygons(
        points, torch.tensor([[3.0, 2, 0, 0, 4, 2, 0, 4]], device=device)
    )
    assert (found.tolist(), found.dtype) == ([[0], [1], [0]], torch.float32)


def test_min_area_polygons_use_the_corner_order_of_mmcv(rng, device):
    rboxes = np.c_[scenes.rboxes(rng, 50)[:, :4], rng.uniform(0.01, 1.56, 50)]
    corners = obbtool.convert(rboxes, "quad").reshape(-1, 4, 2)
    inner = np.einsum("pk,nkd->npd", rng.dirichlet(np.ones(4), 5), corners)
    points = np.concatenate([corners, inner], 1)[:, rng.permutation(9)].reshape(-1, 18)
    found = mmcv.min_area_polygons(torch.tensor(points, device=device))
    np.testing.assert_allclose(found.cpu(), corners[:, [1, 0, 3, 2]].reshape(-1, 8), atol=1e-9)
    assert mmcv.min_area_polygons(torch.empty(0, 18)).shape == (0, 8)


def test_a_negative_side_has_the_iou_and_gradient_of_the_same_corners(device):
    for function, box, target in [
        (mmcv.diff_iou_rotated_2d, [10, 10, -2, 6, 0], [10, 10, 8, 6, 0]),
        (mmcv.diff_iou_rotated_3d, [10, 10, 0, 8, 6, -2, 0], [10, 10, 0, 8, 6, 8, 0]),
    ]:
        boxes = torch.tensor([[box]], dtype=torch.float32, device=device, requires_grad=True)
        overlap = function(boxes, boxes.new_tensor([[target]]))
        assert overlap.tolist() == [[pytest.approx(2 / 8)]]
        gradient = torch.autograd.grad(overlap.sum(), boxes)[0].ravel()
        assert gradient[box.index(-2)].item() == pytest.approx(-1 / 8, abs=1e-6)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
@pytest.mark.parametrize("width", [-4, np.inf, np.nan])
def test_without_gradients_a_bad_box_overlaps_nothing(width, convert):
    rboxes, scores = convert([[0.0, 0, 4, 2, 0], [0, 0, width, 2, 0]]), convert([0.9, 0.8])
    boxes_3d = convert([[0.0, 0, 0, 4, 2, 1, 0], [0, 0, 0, width, 2, 1, 0]])
    assert mmcv.box_iou_rotated(rboxes[:1], rboxes).tolist() == [[1, 0]]
    assert mmcv.boxes_iou3d(boxes_3d[:1], boxes_3d).tolist() == [[1, 0]]
    assert mmcv.boxes_overlap_bev(boxes_3d, boxes_3d).tolist() == [[8, 0], [0, 0]]
    np.testing.assert_array_equal(mmcv.nms_rotated(rboxes, scores, 0.1)[0][:, :5], rboxes)
    assert mmcv.nms3d(boxes_3d, scores, 0.1).tolist() == [0, 1]
    assert mmcv.nms(convert([[0.0, 0, 4, 2], [0, 0, width, 2]]), scores, 0.1)[1].tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("score_dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("operator", ["nms", "nms_rotated", "nms_quadri"])
def test_nms_takes_half_precision_under_autocast(operator, score_dtype, dtype, device):
    kind = {"nms": "hbox", "nms_rotated": "rbox", "nms_quadri": "quad"}[operator]
    boxes = obbtool.convert(np.array([[0, 0, 8, 4], [1, 0, 9, 4], [1, 0, 9, 4]]), kind)
    boxes = torch.tensor(boxes, dtype=dtype, device=device)
    scores = torch.tensor([0.25, 0.75, 0.5], dtype=score_dtype, device=device)
    config, labels = (
        {"type": operator, "iou_threshold": 0.5},
        torch.tensor([0, 0, 1], device=device),
    )
    with torch.autocast(device.type):
        assert getattr(mmcv, operator)(boxes, scores, 0.5)[1].tolist() == [1]
        dets, kept = mmcv.batched_nms(boxes, scores, labels, config)
    assert kept.tolist() == [1, 2]
    torch.testing.assert_close(dets, torch.cat([boxes, scores[:, None]], 1)[1:], rtol=0, atol=0)


def test_nms_of_axis_aligned_boxes_takes_its_limits():
    boxes, scores = [[0.0, 0, 4, 2], [0, 0, 2, 2], [9, 9, 10, 10]], [0.75, 0.5, 1]
    assert mmcv.nms(boxes, scores, 0.55)[1].tolist() == [2, 0, 1]
    for limit in {"offset": 1}, {"score_threshold": 0.5}, {"max_num": 2}:
        assert mmcv.nms(boxes, scores, 0.55, **limit)[1].tolist() == [2, 0]


def test_footprints_share_an_area_and_nms3d_normal_ignores_their_angles(device):
    boxes = torch.tensor([[0, 0, 0, 8, 2, 1, 0], [1, 0, 9, 8, 2, 1, np.pi / 2]], device=device)
    assert mmcv.boxes_overlap_bev(boxes[:1], boxes).tolist() == [pytest.approx([16, 4])]
    scores = torch.tensor([0.1, 0.2], device=device)
    assert mmcv.nms3d_normal(boxes, scores, 0.5).tolist() == [1]
    assert mmcv.nms3d(boxes, scores, 0.5).tolist() == [1, 0]

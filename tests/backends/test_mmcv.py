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
def test_overlaps(mode, rng, device):
    a, b = scenes.rboxes(rng, 4, 30), scenes.rboxes(rng, 4, 30)
    right = np.array([[exact.overlaps(p, q)[mode] for q in b] for p in a])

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
        np.testing.assert_allclose(found.cpu(), right, atol=1e-4)
    aligned = mmcv.box_iou_quadri(*tensors(scenes.quads), mode, aligned=True)
    np.testing.assert_allclose(aligned.cpu(), right.diagonal(), atol=1e-4)


def test_where_mmcv_is_wrong():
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

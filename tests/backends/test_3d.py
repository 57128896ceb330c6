"""Overlaps, pairs, NMS and gradients of 3D boxes, on every backend."""

import numpy as np
import pytest
import torch

import obbtool

import scenes


def boxes_3d(rng, count, field=40):
    x, y, length, width, yaw = scenes.rboxes(rng, count, field).T
    return np.column_stack(
        [x, y, rng.uniform(-4, 4, count), length, width, rng.uniform(2, 9, count), yaw]
    )


def expected_overlaps(a, b, mode):
    """Compute the expected overlaps from the footprints' intersection and the heights."""
    flat = [0, 1, 3, 4, 6]
    if mode == "bev":
        return obbtool.iou(a[:, flat], b[:, flat])
    area = obbtool.iou(a[:, flat], b[:, flat], mode="iof") * (a[:, 3] * a[:, 4])[:, None]
    top = np.minimum.outer(a[:, 2] + a[:, 5] / 2, b[:, 2] + b[:, 5] / 2)
    inter_volume = area * (
        top - np.maximum.outer(a[:, 2] - a[:, 5] / 2, b[:, 2] - b[:, 5] / 2)
    ).clip(0)
    volume_a, volume_b = a[:, 3:6].prod(axis=1)[:, None], b[:, 3:6].prod(axis=1)
    return (
        inter_volume
        / {
            "iou": volume_a + volume_b - inter_volume,
            "iof": volume_a,
            "ios": np.minimum(volume_a, volume_b),
        }[mode]
    )


@pytest.mark.parametrize("mode", ["iou", "iof", "ios", "bev"])
def test_matrices_pairs_and_nms_agree_with_the_volumes(mode, each_backend, rng):
    a, b, scores = boxes_3d(rng, 30), boxes_3d(rng, 30), rng.random(30)
    options, expected = (
        {"box": "box3d", "mode": mode, "backend": each_backend},
        expected_overlaps(a, b, mode),
    )
    np.testing.assert_allclose(obbtool.iou(a, b, **options), expected, atol=1e-4)
    np.testing.assert_allclose(
        obbtool.iou(a, b, aligned=True, **options), expected.diagonal(), atol=1e-4
    )
    assert (obbtool.iou(a, a, aligned=True, **options) == 1).all()
    pairs = obbtool.iou_pairs(a, b, min_iou=0.1, **options)
    assert np.column_stack(pairs[:2]).tolist() == np.argwhere(expected >= 0.1).tolist()

    kept, overlaps = [], expected_overlaps(a, a, mode)
    for row in np.argsort(-scores).tolist():
        kept += [row] * bool((overlaps[row, kept] <= 0.1).all())
    assert len(kept) < len(a)
    assert obbtool.nms(a, scores, 0.1, **options).tolist() == kept
    assert obbtool.nms(torch.tensor(a), torch.tensor(scores), 0.1, **options).tolist() == kept


@pytest.mark.parametrize("mode", ["iou", "iof", "ios", "bev"])
@pytest.mark.parametrize("aligned", [False, True])
def test_gradients_equal_finite_differences(mode, aligned, rng):
    a, b = (torch.tensor(boxes_3d(rng, 4, 8), requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(
        lambda a, b: obbtool.iou(a, b, box="box3d", mode=mode, aligned=aligned), (a, b), atol=1e-6
    )


def test_gradients_are_the_same_on_every_backend(each_backend, rng):
    a, b = torch.tensor(boxes_3d(rng, 6, 8), requires_grad=True), torch.tensor(boxes_3d(rng, 6, 8))
    found, expected = (
        torch.autograd.grad(obbtool.iou(a, b, box="box3d", backend=backend).sum(), a)[0]
        for backend in (each_backend, "cpu")
    )
    assert expected.abs().amax(0).min() > 0
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def test_a_tall_stack_has_more_footprint_pairs_than_nms_holds_at_once():
    stack = np.tile([0, 0, 0, 4, 2, 1, 0.3], (1500, 1))
    stack[:, 2] = np.arange(1500) // 2
    kept = obbtool.nms(stack, -np.arange(1500.0), 0.5, box="box3d")
    assert kept.tolist() == list(range(0, 1500, 2))

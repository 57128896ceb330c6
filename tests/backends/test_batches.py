"""Batches, bad boxes, gradients and NMS of tensors, on every backend."""

import numpy as np
import pytest
import torch

import obbtool

import scenes


def batch(rng, shape, kind, field=60):
    boxes = scenes.boxes(rng, int(np.prod(shape)), kind, field)
    return boxes.reshape(*shape, boxes.shape[1])


@pytest.fixture(params=["arrays", "tensors"])
def convert(request, device):
    return np.asarray if request.param == "arrays" else lambda a: torch.tensor(a, device=device)


def as_numpy(values):
    return values.detach().cpu().numpy() if torch.is_tensor(values) else values


@pytest.mark.parametrize(
    ("rows", "columns", "mode"), [(3, 2, "iou"), (37, 5, "iof"), (7, 41, "probiou")]
)
def test_leading_dimensions_broadcast(rows, columns, mode, convert, rng, each_backend):
    a, b = batch(rng, (2, 1, rows), "rbox"), batch(rng, (3, columns), "hbox")
    found = obbtool.iou(convert(a), convert(b), mode=mode, backend=each_backend)
    expected = [[obbtool.iou(image[0], other, mode=mode) for other in b] for image in a]
    np.testing.assert_allclose(as_numpy(found), expected, atol=1e-4)
    count = min(rows, columns)
    sides = convert(a[..., :count, :]), convert(b[..., :count, :])
    found = obbtool.iou(*sides, mode=mode, aligned=True, backend=each_backend)
    np.testing.assert_allclose(as_numpy(found), np.diagonal(expected, 0, 2, 3), atol=1e-4)


@pytest.mark.parametrize("shape", [(0, 3, 20), (2, 0, 20), (2, 20, 0), (0, 20, 20)])
def test_an_empty_dimension_gives_an_empty_result(shape, convert, each_backend):
    a, b = np.ones((shape[0], shape[1], 5)), np.ones((shape[0], shape[2], 8))
    assert obbtool.iou(convert(a), convert(b), backend=each_backend).shape == shape


@pytest.mark.parametrize(
    ("kind", "column", "value"),
    [
        ("rbox", 4, np.inf),
        ("rbox", 2, -1),
        ("hbox", 0, 1e6),
        ("quad", 5, np.nan),
        ("star", 0, 1e101),
    ],
)
def test_a_bad_box_gives_nan_only_for_its_pairs(kind, column, value, convert, rng, each_backend):
    a, b = batch(rng, (2, 13), kind), batch(rng, (2, 13), kind)
    expected, options = obbtool.iou(a, b), {"backend": each_backend}
    a[1, 2, column] = b[0, 5, column] = value
    expected[1, 2], expected[0, :, 5] = np.nan, np.nan
    with pytest.raises(obbtool.ObbError, match=r"a\[1, 2\]"):
        obbtool.iou(convert(a), convert(b), **options)
    with pytest.raises(obbtool.ObbError, match=r"b\[5\]"):
        obbtool.iou(convert(a[0]), convert(b[0]), **options)
    found = obbtool.iou(convert(a), convert(b), check=False, **options)
    np.testing.assert_allclose(as_numpy(found), expected, atol=1e-4)
    found = obbtool.iou(convert(a), convert(b), aligned=True, check=False, **options)
    np.testing.assert_allclose(as_numpy(found), np.diagonal(expected, 0, 1, 2), atol=1e-4)


def gradients(a, b, device, **options):
    sides = [torch.tensor(side, device=device, requires_grad=True) for side in (a, b)]
    values = obbtool.iou(*sides, check=False, **options)
    weights = torch.arange(values.numel(), device=device).reshape(values.shape) % 3
    return [as_numpy(side) for side in torch.autograd.grad(values, sides, weights.to(values.dtype))]


@pytest.mark.parametrize(
    ("first", "second", "mode"),
    [
        ("rbox", "rbox", "iou"),
        ("hbox", "hbox", "ios"),
        ("dart", "rbox", "iof"),
        ("hbox", "star", "iou"),
    ],
)
def test_gradients_equal_those_of_the_cpu_backend(first, second, mode, rng, each_backend, device):
    a, b = batch(rng, (2, 11), first, 30), batch(rng, (2, 11), second, 30)
    if first == second:
        b[0, :3] = a[0, :3]
    a[1, 4, 1] = np.nan
    for aligned in True, False:
        found, expected = (
            gradients(a, b, device, mode=mode, aligned=aligned, backend=backend)
            for backend in (each_backend, "cpu")
        )
        assert expected[0].any()
        assert not found[0][1, 4].any()
        for actual, reference in zip(found, expected, strict=True):
            np.testing.assert_allclose(actual, reference, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("order", [[2, 3, 0, 1, 4, 5, 6, 7], [0, 1, 4, 5, 2, 3, 6, 7]])
def test_gradients_of_a_self_crossing_quad_keep_its_corner_order(order, rng, each_backend, device):
    a, b = batch(rng, (7,), "quad", 20), batch(rng, (7,), "quad", 20)
    found = gradients(a[:, order], b[:, order], device, aligned=True, backend=each_backend)
    expected = gradients(a, b, device, aligned=True)
    np.testing.assert_allclose(found, np.array(expected)[..., order], atol=1e-5)


def test_coinciding_edges_give_the_same_gradients(rng, each_backend, device):
    a = scenes.rboxes(rng, 31)
    b = a * [1, 1, 0.5, 1, 1] + [0, 0, 0, 0, np.pi]
    found, expected = (
        gradients(a, b, device, aligned=True, backend=e) for e in (each_backend, "cpu")
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"keep_top_k": 9, "score_threshold": 0.5, "background_label": 1},
        {"nms_top_k": 7, "normalized": False, "padded": True, "keep_top_k": 30},
        {"nms_top_k": 0},
        {"keep_top_k": 0, "padded": True},
        {"score_threshold": 1e300},
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", ["shared", "rois"])
def test_multiclass_nms_is_the_same_for_tensors_and_arrays(
    layout, options, rng, each_backend, device
):
    if layout == "shared":
        boxes, scores = batch(rng, (3, 23), "hbox", 90), rng.random((3, 4, 23)).round(1)
    else:
        boxes, scores = batch(rng, (41, 4), "rbox", 90), rng.random((41, 4)).round(1)
        options = options | {"rois_num": [17, 0, 24]}
    scores[0, 2] = np.nan
    boxes, scores = boxes.astype(np.float32), scores.astype(np.float32)
    expected = obbtool.multiclass_nms(boxes, scores, **options)
    tensors = (torch.tensor(array, device=device) for array in (boxes, scores))
    found = obbtool.multiclass_nms(*tensors, **options, backend=each_backend)
    for actual, reference in zip(found, expected, strict=True):
        np.testing.assert_array_equal(as_numpy(actual), reference, strict=True)


def test_multiclass_nms_of_tensors_raises_errors_and_warnings(each_backend, device):
    boxes, scores = torch.ones(2, 3, 5, device=device), torch.ones(2, 4, 3, device=device)
    with pytest.warns(obbtool.ObbWarning, match="holds 3 rows"):
        kept = obbtool.multiclass_nms(boxes, scores, padded=True, backend=each_backend)
    assert kept.counts.tolist() == [3, 3]
    scores[1, 3, 0] = -torch.inf
    with pytest.raises(obbtool.ObbError, match=r"scores\[1, 3, 0\] is -inf"):
        obbtool.multiclass_nms(boxes, scores, backend=each_backend)
    boxes[1, 2, 3] = -1
    with pytest.raises(obbtool.ObbError, match=r"boxes\[1, 2\].*negative"):
        obbtool.multiclass_nms(boxes, scores, backend=each_backend)


@pytest.mark.parametrize(
    "labels", [[-7, 2**40, -7], [np.nan, 1, np.nan], [True, False, True], list("aba")]
)
def test_nms_accepts_labels_of_any_type(labels, each_backend, device):
    boxes, scores = torch.ones(3, 5, device=device), torch.tensor([1.0, 2, 3], device=device)
    labels = labels if "a" in labels else torch.tensor(labels, device=device)
    assert obbtool.nms(boxes, scores, 0.5, labels=labels, backend=each_backend).tolist() == [2, 1]


def test_float32_nms_uses_the_rounded_exact_overlap(rng, each_backend):
    full_boxes = np.c_[
        np.arange(211) * 100, np.zeros(211), [[40, 10]] * 211, rng.uniform(-3, 3, 211)
    ]
    boxes = np.vstack([full_boxes, full_boxes * [1, 1, 0.5, 1, 1]]).astype(np.float32)
    assert len(obbtool.nms(boxes, -np.arange(422), 0.5, backend=each_backend)) == 422
    below = np.nextafter(np.float32(0.5), np.float32(0))
    assert len(obbtool.nms(boxes, -np.arange(422), below, backend=each_backend)) == 211

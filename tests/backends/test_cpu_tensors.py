"""Plain CPU tensors are viewed as NumPy arrays. That must give the results of torch's operators."""

import numpy as np
import pytest

import obbtool

import scenes

torch = pytest.importorskip("torch")

CALLS = {
    "iou": lambda boxes, scores: obbtool.iou(boxes, boxes[::2]),
    "batch": lambda boxes, scores: obbtool.iou(boxes.reshape(2, -1, 5), boxes, check=False),
    "aligned": lambda boxes, scores: obbtool.iou(boxes[1:], boxes[:-1], aligned=True),
    "probiou": lambda boxes, scores: obbtool.iou(boxes, boxes, mode="probiou"),
    "3d": lambda boxes, scores: obbtool.iou(*[boxes[:, [0, 1, 4, 2, 3, 3, 4]]] * 2, box="box3d"),
    "match": lambda boxes, scores: obbtool.match(boxes[::2], boxes[1::2]),
    "nms": lambda boxes, scores: obbtool.nms(boxes, scores, 0.3, labels=scores > 0.5),
    "multiclass": lambda boxes, scores: obbtool.multiclass_nms(boxes, scores[None]),
}


def outcome(call, *tensors):
    try:
        result = call(*tensors)
    except obbtool.ObbError as error:
        return str(error)
    return list(result) if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("side", [20, -1, np.nan])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "int32", "bool"])
@pytest.mark.parametrize("name", CALLS)
def test_the_result_is_the_same_as_through_the_operators(name, dtype, side, rng):
    boxes, scores = scenes.crowd(rng, 4)
    boxes[4, 2] = side
    boxes, scores = (torch.tensor(part).to(getattr(torch, dtype)) for part in (boxes, scores))
    found = outcome(CALLS[name], boxes, scores)
    with torch.device("cpu"):  # A mode has to see every operator.
        right = outcome(CALLS[name], boxes, scores)
    if isinstance(right, str):
        assert found == right
    else:
        torch.testing.assert_close(found, right, equal_nan=True)


def test_a_tensor_that_needs_a_gradient_gets_one(rng):
    boxes = torch.tensor(scenes.rboxes(rng, 4), requires_grad=True)
    assert obbtool.iou(boxes, boxes).requires_grad
    with torch.no_grad():
        assert obbtool.iou(boxes, boxes).diagonal().tolist() == [1] * 4

"""How many kernels a call launches, and how often it waits for the device. This needs no GPU.

A sort or a `nonzero` counts as one launch, though it takes several.
"""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import obbtool

import scenes

FREE = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "promote_types"}
READS = {"item", "_local_scalar_dense", "is_nonzero", "equal"}
SIZED_BY_DATA = {"nonzero", "masked_select", "_unique2", "unique_consecutive", "bincount"}


class OperationCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts, self.is_paused = Counter(), False

    def record(self, kind):
        self.counts[kind] += not self.is_paused

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        if operator.namespace == "obbtool":
            with self:
                return operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args)
        result = operator(*args, **kwargs)
        has_mask = name.startswith("index") and any(
            torch.is_tensor(index) and index.dtype == torch.bool
            for index in (args[1] if isinstance(args[1], list) else ())
        )
        is_upload = name == "lift_fresh" and result.ndim
        if name in READS or name in SIZED_BY_DATA or has_mask or is_upload:
            self.record("waits")
        # `to`, `reshape` and `contiguous` are declared as views, but may copy.
        is_view = operator.is_view and (
            not torch.is_tensor(result)
            or result.untyped_storage().data_ptr() == args[0].untyped_storage().data_ptr()
        )
        if not (is_view or name in FREE or name in READS):
            self.record("launches")
        return result


@pytest.fixture
def count(cuda, monkeypatch):
    mode = OperationCounter()

    def count_as_one(owner, name, kind):
        function = getattr(owner, name)

        def counted(*arguments, **options):
            mode.record(kind)
            was_paused, mode.is_paused = mode.is_paused, True
            result = function(*arguments, **options)
            mode.is_paused = was_paused
            return result

        monkeypatch.setattr(owner, name, counted)

    count_as_one(type(cuda.launch), "__call__", "launches")
    for name in "cpu", "tolist":  # On the host, these call no operator.
        count_as_one(torch.Tensor, name, "waits")

    def count(call):
        with mode:
            call()
        return mode.counts["launches"], mode.counts["waits"]

    return count


@pytest.fixture
def boxes(rng, device):
    def boxes(count, kind="rbox"):
        array = scenes.boxes(rng, count, kind, 20 * count**0.5)
        return torch.tensor(array, dtype=torch.float32, device=device)

    return boxes


@pytest.mark.parametrize("kind", ["hbox", "rbox", "quad"])
@pytest.mark.parametrize(("check", "spent"), [(True, (4, 1)), (False, (3, 0))])
def test_a_batch_of_matrices_stays_within_budget(check, spent, kind, boxes, count):
    a, b = boxes(200, kind).unflatten(0, (2, 100)), boxes(100, kind).unflatten(0, (2, 50))
    assert count(lambda: obbtool.iou(a, b, check=check, backend="cuda")) == spent


@pytest.mark.parametrize(("check", "spent"), [(True, (2, 1)), (False, (3, 0))])
def test_a_matrix_on_the_fast_path_stays_within_budget(check, spent, boxes, count, monkeypatch):
    # OperationCounter needs a dispatch mode, which the fast path would skip.
    monkeypatch.setattr("obbtool.ops.tensors.fast_path.needs_the_dispatcher", lambda a, b: False)
    a, b = boxes(200), boxes(100)
    assert count(lambda: obbtool.iou(a, b, check=check, backend="cuda")) == spent


@pytest.mark.parametrize("kind", ["rbox", "quad"])
def test_aligned_overlaps_and_backward_take_two_launches(kind, boxes, count, device):
    a, b = boxes(99, kind).requires_grad_(), boxes(99, kind)
    ones, options = torch.ones(99, device=device), {"aligned": True, "check": False}
    assert count(lambda: obbtool.iou(a, b, **options, backend="cuda").backward(ones)) == (2, 0)


@pytest.mark.parametrize("kind", ["iou", "giou", "diou", "probiou", "gwd", "kld"])
@pytest.mark.parametrize("shape", ["hbox", "rbox", "quad"])
def test_a_loss_never_waits(kind, shape, boxes, count):
    a, b = boxes(9, shape).requires_grad_(), boxes(9, shape)
    assert count(lambda: obbtool.loss(a, b, kind=kind, backend="cuda").backward())[1] == 0


def test_unchecked_assignment_never_waits(boxes, count):
    anchors, truths = boxes(99), boxes(6).reshape(2, 3, 5)
    assert count(lambda: obbtool.assign(anchors, truths, check=False, backend="cuda"))[1] == 0


@pytest.mark.parametrize(("has_labels", "spent"), [(False, (12, 2)), (True, (13, 2))])
def test_nms_stays_within_budget(has_labels, spent, boxes, count, device):
    found, labels = boxes(500), torch.arange(500, device=device) % 5 if has_labels else None
    scores = found[:, 2].contiguous()
    assert count(lambda: obbtool.nms(found, scores, 0.5, labels=labels, backend="cuda")) == spent


def test_nms_waits_once_more_if_the_tiles_may_not_fit(boxes, count, monkeypatch):
    from obbtool.backends.cuda import suppression

    monkeypatch.setattr(suppression, "MAX_TILES", 1)
    found = boxes(2500)
    scores = found[:, 2].contiguous()
    assert count(lambda: obbtool.nms(found, scores, 0.5, backend="cuda")) == (12, 3)


def test_multiclass_nms_stays_within_budget(boxes, count, rng, device):
    found = boxes(400).reshape(4, 100, 5)
    scores = torch.tensor(rng.random((4, 3, 100), np.float32) ** 9, device=device)
    options = {"score_threshold": 0.05, "keep_top_k": 30, "backend": "cuda"}
    copies = device.type == "cuda"  # The check's result is copied to the host.
    assert count(lambda: obbtool.multiclass_nms(found, scores, **options)) == (29 + copies, 2)

"""The check for bad boxes as a torch operator, so that it can read values under `vmap` too."""

from typing import Any

import torch
from torch import Tensor

from obbtool.backends import Choice
from obbtool.core.boxes import KINDS, Boxes
from obbtool.core.validation import Batch
from obbtool.ops.checking import check_sides
from obbtool.ops.measures import MEASURES, Measure
from obbtool.ops.tensors.registration import backend_to_name, operator, resolve_backend


def check_tensors(
    a: Batch, b: Batch, names: tuple[str, str], measure: Measure, backend: Choice
) -> None:
    """Raise an error for a bad box, or for boxes that do not suit the measure."""
    sides, kinds = (a.stacked().detach(), b.stacked().detach()), (a.boxes.kind, b.boxes.kind)
    _check(*sides, *names, kinds[0].name, kinds[1].name, measure.name, backend_to_name(backend))


@operator
def _check(
    a: Tensor,
    b: Tensor,
    a_name: str,
    b_name: str,
    a_kind: str,
    b_kind: str,
    mode: str,
    backend: str | None,
) -> None:
    left, right = _as_batch(a, a_kind), _as_batch(b, b_kind)
    check_sides(left, right, (a_name, b_name), resolve_backend(backend, a))
    MEASURES[mode].check_suited(left.boxes, right.boxes)


def _as_batch(stacked: Tensor, kind: str) -> Batch:
    numbers = stacked.reshape(-1, stacked.shape[-1]) if stacked.ndim != 2 else stacked
    return Batch(Boxes(numbers, KINDS[kind]), stacked.shape[:-1])


@torch.library.register_fake(_check)
def _(*arguments: Any) -> None:
    """A fake tensor has no values to check."""


@torch.library.register_vmap(_check)
def _(info: Any, axes: tuple[int | None, ...], a: Tensor, b: Tensor, *options: Any) -> Any:
    mapped = zip((a, b), axes, strict=False)
    _check(*(side if axis is None else side.movedim(axis, 0) for side, axis in mapped), *options)
    return None, None

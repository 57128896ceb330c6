"""The check of two sides as an operator, so that it can read their values under `vmap` too."""

from typing import Any

import torch
from torch import Tensor

from obbtool.backends import Choice
from obbtool.boxes.checking import Batch, as_batch
from obbtool.ops.checking import check_sides
from obbtool.ops.overlap.measures import MEASURES, Measure
from obbtool.ops.tensors.registration import backend_named, name_of, operator


def check_tensors(
    a: Batch, b: Batch, names: tuple[str, str], measure: Measure, backend: Choice
) -> None:
    sides, kinds = (a.stacked().detach(), b.stacked().detach()), (a.boxes.kind, b.boxes.kind)
    _check(*sides, *names, kinds[0].name, kinds[1].name, measure.name, name_of(backend))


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
    own, other = as_batch(a, a_name, a_kind), as_batch(b, b_name, b_kind)
    check_sides(own, other, (a_name, b_name), backend_named(backend, a))
    MEASURES[mode].warn_if_unsuited(own.boxes, other.boxes)


@torch.library.register_fake(_check)
def _(*arguments: Any) -> None:
    """A fake tensor has no values to check."""


@torch.library.register_vmap(_check)
def _(info: Any, dimensions: tuple[int | None, ...], a: Tensor, b: Tensor, *options: Any) -> Any:
    mapped = zip((a, b), dimensions, strict=False)
    _check(*(side if axis is None else side.movedim(axis, 0) for side, axis in mapped), *options)
    return None, None

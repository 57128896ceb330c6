"""Time the cuda backend in float32, beside its targets for an H100, and check each answer."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
import workloads
from torch import Tensor
from triton.testing import do_bench

import obbtool
from obbtool.backends import get_backend
from obbtool.backends.portable import geometry
from obbtool.backends.portable.shapes import prepare
from obbtool.backends.torch_device import on_torch

DEVICE, SIDE, PEERS_SIDE, CHECKED_ROWS = "cuda", 20_000, 4000, 200
SCENES = (2000, 1024, "0.3 ms"), (100_000, 10_000, "3 ms")


class Row(NamedTuple):
    workload: str
    milliseconds: float
    result: str
    target: str
    difference: str


def milliseconds(call: Callable[[], Any]) -> float:
    return float(do_bench(call, warmup=100, rep=1000, return_mode="median"))


def on_gpu(array: Any) -> Tensor:
    return torch.tensor(array, dtype=torch.float32, device=DEVICE)


def error(a: Tensor, b: Tensor, found: Tensor, is_ours: bool = True) -> str:
    right = obbtool.iou(a[-CHECKED_ROWS:], b, backend="cpu")
    worst = (found[-CHECKED_ROWS:] - right).abs().max().item()
    if is_ours and not worst <= 1e-4:
        raise SystemExit(f"a matrix differs from cpu's by {worst:g}")
    return f"{worst:.0e}"


def rows(rng: np.random.Generator) -> Iterator[Row]:
    a, b = (on_gpu(workloads.scattered(rng, SIDE, field=30, least_side=30)) for _ in range(2))
    time = milliseconds(lambda: obbtool.iou(a, b))
    rate = f"{SIDE**2 / time / 1e6:.1f} billion pairs/s"
    yield Row("20,000 x 20,000 overlapping", time, rate, "100", error(a, b, obbtool.iou(a, b)))
    dense = a[:PEERS_SIDE], b[:PEERS_SIDE]

    a, b = (on_gpu(workloads.scattered(rng, SIDE, field=8000)) for _ in range(2))
    time = milliseconds(lambda: obbtool.iou(a, b))
    ratio = f"{time / milliseconds(lambda: a.new_zeros(SIDE, SIDE)):.1f}x the time of zeros"
    yield Row("20,000 x 20,000 scattered", time, ratio, "2x", error(a, b, obbtool.iou(a, b)))

    yield loss_row(*dense)
    for count, field, target in SCENES:
        boxes, scores = map(on_gpu, workloads.raw_output(rng, count, field=field))
        yield nms_row(boxes, scores, target)
    ours = milliseconds(lambda: obbtool.iou(*dense))
    for peer, call in peers(*dense):
        difference, time = error(*dense, call(), is_ours=False), milliseconds(call)
        ratio = f"{time / ours:.1f}x cuda's time"
        yield Row(f"{peer}, 4,000 x 4,000 overlapping", time, ratio, "", difference)


def loss_row(a: Tensor, b: Tensor) -> Row:
    def gradient(backend: str | None = None) -> Tensor:
        loss = obbtool.loss(predicted, b, reduction="sum", backend=backend)
        return torch.autograd.grad(loss, predicted)[0]

    predicted = a.clone().requires_grad_()
    if not (worst := (gradient() - gradient("cpu")).abs().max().item()) <= 1e-3:
        raise SystemExit(f"a gradient differs from cpu's by {worst:g}")
    return Row(
        "the IoU loss of 4,000, and its gradient", milliseconds(gradient), "", "", f"{worst:.0e}"
    )


def nms_row(boxes: Tensor, scores: Tensor, target: str) -> Row:
    kept, right = (obbtool.nms(boxes, scores, 0.5, backend=own) for own in (None, "cpu"))
    if not torch.equal(kept, right):
        raise SystemExit("NMS keeps other boxes than cpu does")
    time = milliseconds(lambda: obbtool.nms(boxes, scores, 0.5))
    return Row(f"NMS of {len(boxes):,}", time, f"{len(kept):,} kept", target, "0 boxes")


def peers(a: Tensor, b: Tensor) -> Iterator[tuple[str, Callable[[], Tensor]]]:
    yield "`torch:cuda`", lambda: obbtool.iou(a, b, backend=f"torch:{DEVICE}")

    @torch.compile(fullgraph=True)
    def compiled(own: Any, other: Any) -> Tensor:
        """Its geometry over every pair, which is what the compiler can make of it at best."""
        pairs = torch.arange(len(a) * len(b), device=a.device)
        values: Tensor = geometry.overlaps(own, other, pairs // len(b), pairs % len(b), "iou")
        return values.reshape(len(a), len(b))

    shapes = [prepare(side, a, on_torch(a.device)) for side in (a, b)]
    yield "`torch:cuda`, prepared and compiled", lambda: compiled(*shapes)

    if find_spec("torchvision"):
        from torchvision.ops import box_iou

        sides = [side * side.new_tensor([1, 1, 1, 1, -180 / np.pi]) for side in (a, b)]
        try:
            box_iou(*sides, fmt="cxcywhr")
        except (TypeError, ValueError, RuntimeError):
            return  # It is too old to have rotated boxes.
        yield "torchvision", lambda: box_iou(*sides, fmt="cxcywhr")


def main() -> None:
    print(f"{get_backend('cuda').description}, torch {torch.__version__}\n")
    print("| rboxes | time | result | target | differs from cpu by |\n|---|---|---|---|---|")
    for workload, time, *rest in rows(np.random.default_rng(1)):
        print("|", " | ".join([workload, f"{time:.2f} ms", *rest]), "|")


if __name__ == "__main__":
    main()

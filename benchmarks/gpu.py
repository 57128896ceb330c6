"""Time the cuda backend in float32, beside its targets for an H100, and check each answer."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
import workloads
from triton.testing import do_bench

import obbtool
from obbtool.backends import get_backend

SIDE = 20_000
CHECKED_ROWS = 200


def milliseconds(call: Callable[[], Any]) -> float:
    return float(do_bench(call, warmup=100, rep=1000, return_mode="median"))


def on_gpu(array: Any) -> torch.Tensor:
    return torch.tensor(array, dtype=torch.float32, device="cuda")


def error(a: torch.Tensor, b: torch.Tensor, found: torch.Tensor, is_ours: bool = True) -> str:
    right = obbtool.iou(a[-CHECKED_ROWS:], b, backend="cpu")
    worst = (found[-CHECKED_ROWS:] - right).abs().max().item()
    if is_ours and not worst <= 1e-4:
        raise SystemExit(f"a matrix differs from cpu's by {worst:g}")
    return f"{worst:.0e}"


def rows(rng: np.random.Generator) -> Iterator[tuple[str, float, str, str, str]]:
    a, b = (on_gpu(workloads.scattered(rng, SIDE, field=30, least_side=30)) for _ in range(2))
    time = milliseconds(lambda: obbtool.iou(a, b))
    rate = f"{SIDE**2 / time / 1e6:.1f} billion pairs/s"
    yield "20,000 x 20,000 overlapping rboxes", time, rate, "80", error(a, b, obbtool.iou(a, b))
    dense = a[:4000], b[:4000]

    a, b = (on_gpu(workloads.scattered(rng, SIDE, field=8000)) for _ in range(2))
    time = milliseconds(lambda: obbtool.iou(a, b))
    ratio = f"{time / milliseconds(lambda: a.new_zeros(SIDE, SIDE)):.1f}x the time of zeros"
    yield "20,000 x 20,000 scattered rboxes", time, ratio, "2x", error(a, b, obbtool.iou(a, b))

    boxes, scores = map(on_gpu, workloads.raw_output(rng, 100_000, field=10_000))
    kept, right = (set(obbtool.nms(boxes, scores, 0.5, backend=b).tolist()) for b in (None, "cpu"))
    time = milliseconds(lambda: obbtool.nms(boxes, scores, 0.5))
    yield "NMS of 100,000 rboxes", time, f"{len(kept):,} kept", "5 ms", f"{len(kept ^ right)} boxes"
    if kept != right:
        raise SystemExit("NMS keeps other boxes than cpu does")
    yield from torchvision_row(*dense)


def torchvision_row(a: torch.Tensor, b: torch.Tensor) -> Iterator[tuple[str, float, str, str, str]]:
    """Where it is installed, and new enough to have rotated boxes."""
    if not find_spec("torchvision"):
        return
    from torchvision.ops import box_iou

    sides = [side * side.new_tensor([1, 1, 1, 1, -180 / np.pi]) for side in (a, b)]
    try:
        theirs = box_iou(*sides, fmt="cxcywhr")
    except (TypeError, ValueError, RuntimeError):
        return
    time = milliseconds(lambda: box_iou(*sides, fmt="cxcywhr"))
    ratio = f"{time / milliseconds(lambda: obbtool.iou(a, b)):.1f}x obbtool's time"
    yield (
        "torchvision, 4,000 x 4,000 overlapping",
        time,
        ratio,
        "",
        error(a, b, theirs, is_ours=False),
    )


def main() -> None:
    print(f"{get_backend('cuda').description}, torch {torch.__version__}\n")
    print("| workload | time | result | target | differs from cpu by |\n|---|---|---|---|---|")
    for workload, time, *rest in rows(np.random.default_rng(1)):
        print("|", " | ".join([workload, f"{time:.2f} ms", *rest]), "|")


if __name__ == "__main__":
    main()

"""Time the cuda backend against its H100 targets and other tools, and check each result.

Each time is the median wall time of a call, from Python until the GPU has finished.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from typing import Any

import numpy as np
import torch
import workloads
from torch import Tensor

import obbtool
from obbtool.backends import default_threads, get_backend
from obbtool.backends.portable import geometry
from obbtool.backends.portable.shapes import prepare
from obbtool.backends.torch_device import wrap_torch_device

SIDE, COMPARISON_SIDE, CHECKED_ROWS, SECONDS = 20_000, 4000, 200, 0.5
FIRST_CALLS = {
    "`iou`": "obbtool.iou(boxes, boxes)",
    "`iou` with `check=False`": "obbtool.iou(boxes, boxes, check=False)",
    "`loss`": "obbtool.loss(boxes.requires_grad_(), boxes.detach())",
    "`nms` of 2,000": "obbtool.nms(boxes[:2000], boxes[:2000, 0], 0.5)",
    "`nms` of 10,000": "obbtool.nms(boxes, boxes[:, 0], 0.5)",
}
FIRST_CALL = """
import time, torch, obbtool
boxes = torch.rand(10_000, 5, device="cuda") * torch.tensor([999, 999, 9, 9, 3]).cuda() + 20
torch.cuda.synchronize()
start = time.perf_counter()
{}.sum().item()
print(time.perf_counter() - start)
"""
Call = Callable[[], Any]
Rows = Iterator[tuple[str, ...]]


def milliseconds(call: Call) -> float:
    call()
    torch.cuda.synchronize()
    times: list[float] = []
    while sum(times) < SECONDS:
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def on_gpu(array: Any) -> Tensor:
    return torch.tensor(array, dtype=torch.float32, device="cuda")


def overlapping(rng: np.random.Generator, count: int) -> list[Tensor]:
    return [on_gpu(workloads.random_rboxes(rng, count, field=30, min_side=30)) for _ in range(2)]


def hboxes(rboxes: Tensor) -> Tensor:
    return torch.hstack([rboxes[:, :2], rboxes[:, :2] + rboxes[:, 2:4]])


def time_matrix(a: Tensor, b: Tensor, mode: str = "iou") -> float:
    expected = obbtool.iou(a[-CHECKED_ROWS:], b, mode=mode, backend="cpu")
    error = (obbtool.iou(a, b, mode=mode)[-CHECKED_ROWS:] - expected).abs().max().item()
    if not error <= (1e-4 if a.dtype is torch.float32 else 1e-9):
        raise SystemExit(f"a matrix differs from cpu's by {error:g}")
    return milliseconds(lambda: obbtool.iou(a, b, mode=mode))


def detections(rng: np.random.Generator, count: int, field: float) -> list[list[Tensor]]:
    """Make several sets of boxes and scores, so that the CPU cannot learn the branches of one."""
    return [[*map(on_gpu, workloads.raw_output(rng, count, field))] for _ in range(8)]


def in_turn(nms: Callable[..., Tensor], sets: list[list[Tensor]]) -> Call:
    turns = cycle(sets)
    return lambda: nms(*next(turns), 0.5)


def time_nms(sets: list[list[Tensor]], backend: Any = None) -> float:
    kept, expected = (obbtool.nms(sets[0][0], sets[0][1], 0.5, backend=b) for b in (backend, "cpu"))
    if not torch.equal(kept, expected):
        raise SystemExit("NMS does not keep the same boxes as cpu")
    return milliseconds(in_turn(partial(obbtool.nms, backend=backend), sets))


def time_loss(predicted: Tensor, targets: Tensor) -> float:
    def gradient(backend: str | None = None) -> Tensor:
        loss = obbtool.loss(predicted, targets, reduction="sum", backend=backend)
        return torch.autograd.grad(loss, predicted)[0]

    predicted = predicted.clone().requires_grad_()
    if not (error := (gradient() - gradient("cpu")).abs().max().item()) <= 1e-3:
        raise SystemExit(f"a gradient differs from cpu's by {error:g}")
    return milliseconds(gradient)


def main_rows(rng: np.random.Generator) -> Rows:
    def row(workload: str, taken: float, result: str = "", target: str = "") -> tuple[str, ...]:
        return workload, f"{taken:.2f} ms", result, target

    def dense_row(workload: str, a: Tensor, b: Tensor, mode: str = "iou") -> tuple[str, ...]:
        taken = time_matrix(a, b, mode)
        return row(workload, taken, f"{len(a) * len(b) / taken / 1e6:.0f} billion pairs/s")

    a, b = overlapping(rng, SIDE)
    yield *dense_row("20,000 x 20,000 overlapping", a, b)[:3], "100 billion"
    yield dense_row("the same in float64", a.double(), b.double())
    yield dense_row("the same as quads", *(obbtool.convert(side, "quad") for side in (a, b)))
    tiny, large = (side * on_gpu([1, 1, scale, scale, 1]) for side, scale in ((a, 0.05), (b, 10)))
    yield dense_row("the same as `iof` of tiny boxes in large ones", tiny, large, "iof")

    rows, columns = (on_gpu(workloads.random_rboxes(rng, SIDE, field=8000)) for _ in range(2))
    taken, zeros = time_matrix(rows, columns), milliseconds(lambda: a.new_zeros(SIDE, SIDE))
    yield row("20,000 x 20,000 scattered", taken, f"{taken / zeros:.1f}x the time of zeros", "2x")
    rows, columns = (
        on_gpu(workloads.random_rboxes(rng, count, field=1024)) for count in (200, 200_000)
    )
    yield row("200 x 200,000 in one image", time_matrix(rows, columns))
    yield row("100 x 100 overlapping", time_matrix(a[:100], b[:100]))
    yield row("the IoU loss of 4,000, and its gradient", time_loss(a[:4000], b[:4000]))
    for count, field, target in (
        (2000, 1024, "0.3 ms"),
        (100_000, 10_000, "3 ms"),
        (10**6, 30_000, ""),
    ):
        taken = time_nms(detections(rng, count, field))
        yield row(f"NMS of {count:,}", taken, target=target)


def crossover_rows(rng: np.random.Generator) -> Rows:
    """Time NMS on the GPU and on the CPU, whatever `min_nms_boxes` would choose."""
    kernels: Any = get_backend("cuda")
    host = copy(kernels)
    kernels.min_nms_boxes, host.min_nms_boxes = 0, sys.maxsize
    for count in 500, 2000, 3000, 4000, 8000:
        sets = detections(rng, count, field=1024)
        times = (time_nms(sets, backend) for backend in (kernels, host))
        yield f"{count:,}", *(f"{taken:.2f} ms" for taken in times)


def comparison_rows(rng: np.random.Generator) -> Rows:
    for workload, tool, baseline, ours in comparisons(rng):
        times = milliseconds(baseline), milliseconds(ours)
        yield workload, tool, *(f"{taken:.2f} ms" for taken in times), f"{times[0] / times[1]:.1f}x"


def comparisons(rng: np.random.Generator) -> Iterator[tuple[str, str, Call, Call]]:
    a, b = overlapping(rng, COMPARISON_SIDE)
    workload, ours = "4,000 x 4,000 overlapping rboxes", partial(obbtool.iou, a, b)
    yield workload, "`torch:cuda`", partial(ours, backend="torch:cuda"), ours

    @torch.compile(fullgraph=True)
    def compiled(rows: Any, columns: Any) -> Tensor:
        """The portable geometry on every pair, which is the best case for the compiler."""
        pairs = torch.arange(len(a) * len(b), device=a.device)
        values: Tensor = geometry.overlaps(rows, columns, pairs // len(b), pairs % len(b), "iou")
        return values.reshape(len(a), len(b))

    shapes = [prepare(side, a, wrap_torch_device(a.device)) for side in (a, b)]
    yield workload, "its geometry alone, by `torch.compile`", partial(compiled, *shapes), ours
    if not find_spec("torchvision"):
        return
    from torchvision import ops

    in_degrees = [side * on_gpu([1, 1, 1, 1, -180 / np.pi]) for side in (a, b)]
    rotated = partial(ops.box_iou, *in_degrees, fmt="cxcywhr")
    try:
        rotated()
    except (TypeError, ValueError, RuntimeError):
        pass  # This torchvision is too old to have rotated boxes.
    else:
        yield workload, "torchvision", rotated, ours

    sides = hboxes(a), hboxes(b)
    calls = partial(ops.box_iou, *sides), partial(obbtool.iou, *sides)
    yield "4,000 x 4,000 overlapping hboxes", "torchvision", *calls
    for count, field in (2000, 1024), (100_000, 10_000):
        sets = [[hboxes(rboxes), scores] for rboxes, scores in detections(rng, count, field)]
        workload = f"NMS of {count:,} hboxes"
        yield workload, "torchvision", in_turn(ops.nms, sets), in_turn(obbtool.nms, sets)


def first_call_row(name: str) -> tuple[str, ...]:
    """Time a call in a new process: first with an empty kernel cache, then with a filled one."""
    command = [sys.executable, "-c", FIRST_CALL.format(FIRST_CALLS[name])]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TRITON_CACHE_DIR": cache}
        run = partial(subprocess.run, command, env=environment, capture_output=True, check=True)
        return name, *(f"{float(run().stdout):.1f} s" for _ in range(2))


def print_table(header: list[str], rows: Rows) -> None:
    print()
    for cells in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    rng = np.random.default_rng(1)
    print(f"{get_backend('cuda').description}, torch {torch.__version__}")
    print_table(["rboxes in float32", "time", "result", "target"], main_rows(rng))
    print_table(["NMS of", "by the kernels", "by the host"], crossover_rows(rng))
    print_table(["workload", "compared with", "its time", "`cuda`", "ratio"], comparison_rows(rng))
    with ThreadPoolExecutor(max(default_threads() // 2, 1)) as pool:
        rows = pool.map(first_call_row, FIRST_CALLS)
        print_table(["the first call of", "ever", "in a later process"], rows)


if __name__ == "__main__":
    main()

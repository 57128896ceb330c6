"""Where overlaps are computed. A backend supplies three primitives; the rest is written once."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from obbtool.core.arrays import Array, Floats, Indices, detach, is_tensor, to_numpy
from obbtool.core.errors import ObbError, quote, quote_list

NO_LIMIT = 1 << 62
chosen_threads: ContextVar[int | None] = ContextVar("chosen_threads", default=None)
"""A command's own number, for the work that is given no backend, such as parsing."""

_MODULES = {
    "cpu": "cpu",
    r"cuda(?::(\d{1,4}))?": "cuda",
    "mlu-stub": "mlu_stub",
    r"torch:(\w+(?::\d{1,4})?)": "torch_device",
}
"""The module for each name. It has `create(threads, device)`, and is imported only when chosen."""
BACKENDS = ("cpu", "cuda", "mlu-stub", "torch:cpu", "torch:cuda", "torch:mps", "torch:mlu")
"""The usual names. torch has other devices too."""


class Unavailable(ObbError):
    """Raised for a backend that cannot run here. There is never a fallback to another."""

    def __init__(self, name: str, cause: str, remedy: str) -> None:
        super().__init__(name, cause, remedy)
        self.name, self.cause, self.remedy = name, cause, remedy

    def __str__(self) -> str:
        return f"the {self.name} backend cannot run: {self.cause}. {self.remedy}."


class Pairs(NamedTuple):
    """Box `a[k]` of one set overlaps box `b[k]` of the other by `iou[k]`."""

    a: Indices
    b: Indices
    iou: Floats


class Slopes(NamedTuple):
    """Aligned overlaps, and their derivatives by each side's numbers.

    A side whose derivatives were not wanted has no columns.
    """

    values: Array
    by_a: Array
    by_b: Array


class Groups(NamedTuple):
    """Boxes sorted into groups: group g is `boxes[starts[g]:starts[g + 1]]`."""

    boxes: Floats
    starts: Indices


class Decay(NamedTuple):
    """How Soft-NMS scales the score of a box that a kept one overlaps by more than the cutoff."""

    cutoff: float
    sigma: float
    """0 for linear decay."""
    floor: float
    """A box that falls to this is dropped."""


class Backend(Protocol):
    """The overlap primitives that every backend implements.

    Boxes arrive validated, untangled (no quad crosses itself) and in one precision. Cutoffs are
    never negative.

    There are three layouts of boxes here, told apart by width: 4 numbers are an upright box, 5 a
    rotated one, and 8 or more a polygon's corners. Every kind of box reduces to one of them.

    Arrays are NumPy's. If a backend `uses_tensors`, all but `pairs` also accept tensors,
    and then return tensors.
    """

    description: str
    uses_tensors: bool

    def place(self, array: Array) -> Array:
        """Move an array to this backend's device, for code that serves both NumPy and torch."""

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        """An uninitialised array on this backend's device."""

    def overlaps(self, a: Array, b: Array, mode: str, aligned: bool) -> Array:
        """The overlap matrix of `a` and `b` or, if `aligned`, the overlap of row i with row i."""

    def slopes(self, a: Array, b: Array, mode: str, wanted: tuple[bool, bool]) -> Slopes:
        """Aligned `overlaps`, with their derivatives by each side that is wanted."""

    def pairs(self, a: Groups, b: Groups, mode: str, cutoff: float, limit: int = NO_LIMIT) -> Pairs:
        """The pairs within equal groups that overlap by more than the cutoff, in any order.

        If there are more than `limit`, it may stop early and return any subset larger than `limit`.
        """

    def suppress(self, groups: Groups, mode: str, cutoffs: Floats) -> Array:
        """Greedy NMS within groups, earlier rows first. Returns each row's suppressor.

        `cutoffs`, in the boxes' precision, apply once a group has kept 1, 2, 3... rows. They
        decrease, and the last applies from then on. A kept row gets its own index. Any other gets
        the first kept row that overlaps it by more than the cutoff; with several cutoffs, any kept
        row.
        """


class FusedBackend(ABC):
    """A backend whose kernels do in a launch or two what is otherwise composed above it.

    Its `overlaps` and `slopes` take unchecked boxes: they untangle quads, and give NaN for the
    pairs of a bad box. Its matrices may be batches, [..., N, width] with [..., M, width].
    """

    host: Backend
    """The `cpu` backend, which takes the NMS that the kernels do not."""
    min_nms_boxes: int
    """NMS of fewer boxes than this is left to the host, which is faster.

    In multiclass NMS, a box counts once for each class.
    """

    @abstractmethod
    def matrix(self, a: Array, b: Array, mode: str, check: bool) -> Array | None:
        """The matrices of two tensors. With `check`, None if a box may be bad, after one wait."""

    @abstractmethod
    def faults(self, first: Array, second: Array, second_holds: str = "boxes") -> Array:
        """Flags on the device, all false if both arrays are sound. Nothing waits for them.

        The first holds boxes. The second holds "boxes", "scores", or "scores or NaN".
        """

    @abstractmethod
    def suppressed(self, boxes: Array, codes: Array, mode: str, cutoff: float) -> Array | None:
        """Which rows greedy NMS drops, earlier rows first; None if the host has to tell.

        Only rows with equal codes compete, or all rows if `codes` is None.
        """


class SoftBackend(ABC):
    """A backend that runs Soft-NMS as it searches. Composed above it, that must hold every pair."""

    @abstractmethod
    def suppress_softly(
        self, groups: Groups, scores: Floats, mode: str, decay: Decay
    ) -> tuple[Floats, Indices]:
        """The scores in float64; and each row's own index, or the row that took it to the floor."""


Choice = str | Backend | None
"""A backend, its name, or None for the default."""


def get_backend(choice: Choice = None, threads: int | None = None) -> Backend:
    """The chosen backend. `OBBTOOL_BACKEND` and `OBBTOOL_THREADS` fill in what is not given."""
    if choice is not None and not isinstance(choice, str):
        if not hasattr(choice, "overlaps"):
            raise ObbError(f"backend is {quote(choice)}. Give a name, such as 'torch:cpu'.")
        return choice
    name = choice or os.environ.get("OBBTOOL_BACKEND") or "cpu"
    create, arguments = _factory(name)
    return create(threads or default_threads(), *arguments)


@lru_cache(maxsize=16)
def _factory(name: str) -> tuple[Callable[..., Backend], tuple[str, ...]]:
    for pattern, module in _MODULES.items():
        if found := re.fullmatch(pattern, name):
            return import_module(f"obbtool.backends.{module}").create, found.groups()
    choices = f"{quote_list(BACKENDS, 20)}, or another torch device"
    raise ObbError(f"unknown backend {quote(name)}. Choose from {choices}.")


def backend_for(choice: Choice, *arrays: Array) -> Backend:
    """As `get_backend`, but the default is the accelerator that an input tensor is on, if any.

    `OBBTOOL_BACKEND` cannot move such a tensor, but `torch:cuda` there serves it without Triton.
    So does a GPU that the kernels do not support.
    """
    for array in arrays if choice is None else ():
        if is_tensor(array) and (device := array.device).type != "cpu":
            return _backend_on(device, os.environ.get("OBBTOOL_BACKEND", ""), default_threads())
    return get_backend(choice)


@lru_cache(maxsize=16)  # Making a backend takes as long as launching a kernel.
def _backend_on(device: Any, setting: str, threads: int) -> Backend:
    may_use_triton = device.type == "cuda" and not setting.startswith("torch:cuda")
    uses_triton = may_use_triton and not unsupported_gpu(device)
    return get_backend(str(device) if uses_triton else f"torch:{device}", threads)


@lru_cache(maxsize=16)
def unsupported_gpu(device: Any) -> str | None:
    """Why the `cuda` backend's kernels cannot run on a device of torch's type "cuda", if so."""
    torch = import_module("torch")
    if torch.version.hip:
        return "its kernels are for NVIDIA's GPUs, but this torch is built for ROCm"
    major, minor = torch.cuda.get_device_capability(device)
    if major < 7:
        return f"its kernels need compute capability 7.0, but this GPU has {major}.{minor}"
    return None


def for_nms_of(count: int, backend: Backend) -> Backend:
    """The backend itself, or its host if NMS of this many boxes is faster there."""
    if isinstance(backend, FusedBackend) and count < backend.min_nms_boxes:
        return backend.host
    return backend


def for_backend(backend: Backend, array: Array) -> Array:
    """The array for a backend: a detached tensor, or NumPy (without a copy if possible)."""
    return detach(array) if backend.uses_tensors else to_numpy(array)


def default_threads() -> int:
    if threads := chosen_threads.get():
        return threads
    if text := os.environ.get("OBBTOOL_THREADS"):
        if not (text.isdecimal() and int(text) > 0):
            raise ObbError(f"OBBTOOL_THREADS is {quote(text)}. Set it to 1 or more, or unset it.")
        return int(text)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

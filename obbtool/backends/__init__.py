"""The backends, which compute overlaps. Each supplies three primitives for the rest to use."""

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
"""The number of threads that a command asked for, for work without a backend, such as parsing."""

_MODULES = {
    "cpu": "cpu",
    r"cuda(?::(\d{1,4}))?": "cuda",
    "mlu-stub": "mlu_stub",
    r"torch:(\w+(?::\d{1,4})?)": "torch_device",
}
"""The module for each pattern of name. It has `create(threads, device)`, and is imported on use."""
BACKENDS = ("cpu", "cuda", "mlu-stub", "torch:cpu", "torch:cuda", "torch:mps", "torch:mlu")
"""The common backend names. Any other torch device can be named too."""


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


class Gradients(NamedTuple):
    """Aligned overlaps, and their gradients with respect to the boxes of each side.

    A gradient that was not requested has no columns.
    """

    values: Array
    grad_a: Array
    grad_b: Array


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
    """A box whose score drops to this is removed."""


class Backend(Protocol):
    """The overlap primitives that every backend implements.

    Boxes arrive validated, untangled (no quad crosses itself) and in one precision. Cutoffs are
    never negative.

    The width of a row gives its layout: 4 numbers are an axis-aligned box, 5 a rotated box, and 8
    or more the corners of a polygon. Every kind of box is reduced to one of these.

    Arrays are NumPy arrays. If `uses_tensors` is true, every method except `pairs` also accepts
    tensors, and then returns tensors.
    """

    description: str
    uses_tensors: bool

    def place(self, array: Array) -> Array:
        """Move an array to this backend's device, for code that serves both NumPy and torch."""

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        """An uninitialised array on this backend's device."""

    def overlaps(self, a: Array, b: Array, mode: str, aligned: bool) -> Array:
        """The overlap matrix of `a` and `b` or, if `aligned`, the overlap of row i with row i."""

    def gradients(self, a: Array, b: Array, mode: str, needed: tuple[bool, bool]) -> Gradients:
        """The overlap of row i with row i, and its gradient for each side that is `needed`."""

    def pairs(self, a: Groups, b: Groups, mode: str, cutoff: float, limit: int = NO_LIMIT) -> Pairs:
        """The pairs within the same group that overlap by more than the cutoff, in any order.

        If there are more than `limit`, it may stop early and return any subset larger than `limit`.
        """

    def suppress(self, groups: Groups, mode: str, cutoffs: Floats) -> Array:
        """Greedy NMS within groups, earlier rows first. Returns each row's suppressor.

        `cutoffs` are in the boxes' precision, and apply once a group has kept 1, 2, 3... rows. They
        decrease, and the last applies from then on.

        A kept row gets its index. Any other row gets the first kept row that overlaps it by more
        than the cutoff. With several cutoffs, it may get any kept row.
        """


class FusedBackend(ABC):
    """A backend whose kernels do in one or two launches what otherwise takes several steps.

    Its `overlaps` and `gradients` accept unchecked boxes: they untangle quads, and give NaN for the
    pairs of a bad box. Its matrices may be batches, [..., N, width] with [..., M, width].
    """

    host: Backend
    """The `cpu` backend, which runs NMS in the cases that the kernels do not handle."""
    min_nms_boxes: int
    """NMS of fewer boxes than this is left to the host, which is faster.

    In multiclass NMS, a box counts once for each class.
    """

    @abstractmethod
    def matrix(self, a: Array, b: Array, mode: str, check: bool) -> Array | None:
        """The overlap matrices of two tensors.

        With `check`, this waits for the device once, and returns None if a box may be bad.
        """

    @abstractmethod
    def flag_invalid(self, first: Array, second: Array, second_content: str = "boxes") -> Array:
        """Return flags on the device, all false if both arrays are valid. This does not wait.

        `first` holds boxes. `second_content` is "boxes", "scores", or "scores or NaN".
        """

    @abstractmethod
    def suppression_mask(
        self, boxes: Array, codes: Array, mode: str, cutoff: float
    ) -> Array | None:
        """A mask of the rows that greedy NMS suppresses, or None if the host has to compute it.

        Earlier rows go first. A row suppresses only rows with the same code, or any row if `codes`
        is None.
        """


class NativeBackend(ABC):
    """A backend that has every measure and every method of NMS built in.

    Its overlaps, pairs and NMS also take the mode "probiou", for rboxes in float64, and they
    measure rows of 7 numbers by volume: the rbox of a footprint, then z and the height. For other
    backends, array code derives these from the overlaps of 2D boxes, and must store every pair.
    """

    @abstractmethod
    def nms(self, groups: Groups, mode: str, cutoff: float, is_fast: bool) -> Indices:
        """`Backend.suppress` with one cutoff. If `is_fast`, a suppressed row still suppresses."""

    @abstractmethod
    def soft_nms(
        self, groups: Groups, scores: Floats, mode: str, decay: Decay
    ) -> tuple[Floats, Indices]:
        """Run Soft-NMS within groups. Returns the float64 scores and each row's suppressor.

        That is the row's index if it is kept, or else the row that lowered its score to the floor.
        """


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
    """The chosen backend. The default is the accelerator that an input tensor is on, if any.

    `OBBTOOL_BACKEND` cannot move such a tensor to another device. But if it is `torch:cuda`, or if
    the kernels do not support the GPU, a CUDA tensor is handled without Triton.
    """
    for array in arrays if choice is None else ():
        if is_tensor(array) and (device := array.device).type != "cpu":
            return _backend_on(device, os.environ.get("OBBTOOL_BACKEND", ""), default_threads())
    return get_backend(choice)


@lru_cache(maxsize=16)  # Making a backend takes as long as launching a kernel.
def _backend_on(device: Any, setting: str, threads: int) -> Backend:
    may_use_triton = device.type == "cuda" and not setting.startswith("torch:cuda")
    uses_triton = may_use_triton and not unsupported_gpu_reason(device)
    return get_backend(str(device) if uses_triton else f"torch:{device}", threads)


@lru_cache(maxsize=16)
def unsupported_gpu_reason(device: Any) -> str | None:
    """Why the `cuda` backend's kernels cannot run on this "cuda" device, or None if they can."""
    torch = import_module("torch")
    if torch.version.hip:
        return "its kernels are for NVIDIA's GPUs, but this torch is built for ROCm"
    major, minor = torch.cuda.get_device_capability(device)
    if major < 7:
        return f"its kernels need compute capability 7.0, but this GPU has {major}.{minor}"
    return None


def choose_nms_backend(count: int, backend: Backend) -> Backend:
    """Return the backend, or its host backend if NMS of `count` boxes is faster there."""
    if isinstance(backend, FusedBackend) and count < backend.min_nms_boxes:
        return backend.host
    return backend


def for_backend(backend: Backend, array: Array) -> Array:
    """Convert an array for a backend: to a detached tensor, or to NumPy (a view if possible)."""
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

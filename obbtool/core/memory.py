"""Checking that a result fits in memory, and the errors to raise if it does not."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from obbtool.core.errors import ObbError, option

ALWAYS_FITS = 1 << 26
"""Up to this many bytes are assumed to fit in memory, without a check."""
_LINUX_LIMITS = (
    ("/proc/meminfo", r"MemAvailable:\s*(\d+) kB", 1024),
    ("/sys/fs/cgroup/memory.max", r"(\d+)", 1),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"(\d+)", 1),
    ("/proc/self/limits", r"Max address space +(\d+)", 1),
)


def fits_in_memory(size: int) -> bool:
    """Whether this many bytes fit in the machine's memory, and within the process's limits.

    Linux and macOS allow too large an allocation, and kill the process when it is used. Windows,
    which has no `sysconf`, refuses the allocation itself and needs no check.
    """
    if size <= ALWAYS_FITS or not hasattr(os, "sysconf"):
        return True
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path, pattern, unit in _LINUX_LIMITS:
        with suppress(OSError):
            limits += [int(count) * unit for count in re.findall(pattern, Path(path).read_text())]
    return size <= min(limits)


def check_input_fits(name: str, size: int, held: int = 0) -> None:
    """Refuse an input that needs `size` bytes to read, of which `held` are already allocated."""
    if not fits_in_memory(size - held):
        raise ObbError(
            f"{name}: reading this takes {size / 1e9:,.1f} GB of memory or more, which is not "
            f"free. {ask_for_shards()}"
        )


def ask_for_shards() -> str:
    """Return the remedy for an input that is too large for memory."""
    return (
        "Split it by image into several files. nms, merge and eval read a folder one file at a "
        f"time if you pass {option('scheduler', 'local')}."
    )


def memory_errors() -> tuple[type[Exception], ...]:
    """Return the types of out-of-memory error: Python's, and torch's if torch is imported."""
    torch = sys.modules.get("torch")
    return (MemoryError, torch.OutOfMemoryError) if torch else (MemoryError,)


def refusal_for(error: Exception) -> type[ObbError]:
    """Return the type of `ObbError` to raise instead of an out-of-memory error.

    For a GPU, the type also derives from torch's error, so that code which catches that works.
    """
    if isinstance(error, MemoryError):
        return ObbError
    return _obb_error_subclass(sys.modules["torch"].OutOfMemoryError)


@cache
def _obb_error_subclass(base: type) -> type[ObbError]:
    return type(base.__name__, (ObbError, base), {"__module__": __name__})

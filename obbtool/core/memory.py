"""Whether a result will fit in memory, and what is raised if not."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from obbtool.core.errors import ObbError, option

ALWAYS_FITS = 1 << 26
_LINUX_LIMITS = (
    ("/proc/meminfo", r"MemAvailable:\s*(\d+) kB", 1024),
    ("/sys/fs/cgroup/memory.max", r"(\d+)", 1),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"(\d+)", 1),
    ("/proc/self/limits", r"Max address space +(\d+)", 1),
)


def fits_in_memory(size: int) -> bool:
    """Whether this many bytes fit in the machine's memory, and within the limits set on it.

    Linux and macOS overcommit, and kill the process once the memory is used. Windows, which has no
    `sysconf`, refuses the allocation itself.
    """
    if size <= ALWAYS_FITS or not hasattr(os, "sysconf"):
        return True
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path, pattern, unit in _LINUX_LIMITS:
        with suppress(OSError):
            limits += [int(count) * unit for count in re.findall(pattern, Path(path).read_text())]
    return size <= min(limits)


def check_input_fits(name: str, size: int, held: int = 0) -> None:
    """Refuse an input that takes `size` bytes to read, of which `held` are already in use."""
    if not fits_in_memory(size - held):
        raise ObbError(
            f"{name}: reading this takes {size / 1e9:,.1f} GB of memory or more, which is not "
            f"free. {ask_for_shards()}"
        )


def ask_for_shards() -> str:
    return (
        "Split it by image into several files. nms, merge and eval take their folder a file at a "
        f"time with {option('scheduler', 'local')}."
    )


def memory_errors() -> tuple[type[Exception], ...]:
    """What running out of memory raises: on the host and, once torch is imported, on a GPU."""
    torch = sys.modules.get("torch")
    return (MemoryError, torch.OutOfMemoryError) if torch else (MemoryError,)


def refusal_for(error: Exception) -> type[ObbError]:
    """The error to raise in place of one of those. For a GPU, it is torch's own error too."""
    if isinstance(error, MemoryError):
        return ObbError
    return _also(sys.modules["torch"].OutOfMemoryError)


@cache
def _also(base: type) -> type[ObbError]:
    return type(base.__name__, (ObbError, base), {"__module__": __name__})

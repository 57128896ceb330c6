"""Whether a result will fit in memory."""

import os
import re
from contextlib import suppress
from pathlib import Path

_ALWAYS_FITS = 1 << 26
_LINUX_LIMITS = (
    ("/proc/meminfo", r"MemAvailable:\s*(\d+) kB", 1024),
    ("/sys/fs/cgroup/memory.max", r"(\d+)", 1),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"(\d+)", 1),
)


def fits_in_memory(size: int) -> bool:
    """Whether this many bytes fit in the machine's memory, and within its container's limit.

    Linux and macOS overcommit, and kill the process once the memory is used. Windows, which has no
    `sysconf`, refuses the allocation itself.
    """
    if size <= _ALWAYS_FITS or not hasattr(os, "sysconf"):
        return True
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path, pattern, unit in _LINUX_LIMITS:
        with suppress(OSError):
            limits += [int(count) * unit for count in re.findall(pattern, Path(path).read_text())]
    return size <= min(limits)

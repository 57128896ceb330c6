"""Errors and warnings, helpers that format their messages, and checks for running out of memory."""

import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
RowLocator = Callable[[int], str]
"""A function that says where a row came from, for the start of an error message."""
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)
_recorder: ContextVar[Callable[[str], None] | None] = ContextVar("recorder", default=None)
on_command_line: ContextVar[bool] = ContextVar("on_command_line", default=False)
"""Whether messages name options as command-line flags, or else as Python keywords."""
_FLAG_NAMES = {"format": "from", "fields": "field", "iou_threshold": "iou"}
"""The options whose flag is not named after their keyword."""


class ObbError(ValueError):
    """Bad input or a bad argument. The message gives the place, the cause and a remedy."""


class OptionError(ObbError):
    """A bad option, or options that cannot be combined. A command exits with status 2."""


class ObbWarning(UserWarning):
    """The result is valid for the input as given, but may not be what you intended."""


def warn(message: str) -> None:
    """Issue an `ObbWarning` that points to the line where the user's code called obbtool."""
    if (collected := _collected.get()) is not None:
        collected.append(message)
        return
    if record := _recorder.get():
        record(message)
    package, level, frame = str(Path(__file__).parents[1]), 1, inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ObbWarning, stacklevel=level)


@contextmanager
def collect_warnings(messages: list[str]) -> Iterator[None]:
    """Append this thread's warnings to `messages` instead of issuing them.

    `warnings.catch_warnings` cannot do this, because it affects all threads.
    """
    token = _collected.set(messages)
    try:
        yield
    finally:
        _collected.reset(token)


@contextmanager
def record_warnings(record: Callable[[str], None]) -> Iterator[None]:
    """Pass this thread's warnings to a function, and issue them too."""
    token = _recorder.set(record)
    try:
        yield
    finally:
        _recorder.reset(token)


@contextmanager
def prefix_errors(place: str) -> Iterator[None]:
    """Put `place` at the start of the message of any `ObbError` raised in this block."""
    try:
        yield
    except ObbError as error:
        raise ObbError(f"{place}: {error}") from None


@contextmanager
def as_option_errors() -> Iterator[None]:
    """Turn any `ObbError` raised in this block into an `OptionError`."""
    try:
        yield
    except ObbError as error:
        raise OptionError(str(error)) from None


def one_of(what: str, value: T, choices: Collection[T]) -> T:
    """Return the value if it is among the choices, or raise an `OptionError` that lists them."""
    if value not in tuple(choices):
        raise OptionError(f"unknown {what} {quote(value)}. Choose from {quote_list(choices, 40)}.")
    return value


def quote(value: object) -> str:
    """Format a user's value for a message: in quotes, printable and at most 80 characters.

    >>> print(quote("ship\\x1b[0m"))
    'ship\\x1b[0m'
    """
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def quote_list(values: Iterable[object], limit: int = 5) -> str:
    """Quote the first few values, and say how many more there are.

    >>> quote_list("abcd", limit=2)
    "'a', 'b' and 2 more"
    """
    remaining = iter(values)
    shown = ", ".join(map(quote, islice(remaining, limit)))
    more = sum(1 for _ in remaining)
    return f"{shown} and {more:,} more" if more else shown


def plural(count: int, noun: str) -> str:
    """Format a count with its noun, in the singular or the plural.

    >>> plural(1, "box"), plural(1200, "box"), plural(0, "image")
    ('1 box', '1,200 boxes', '0 images')
    """
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def describe_os_error(error: OSError) -> str:
    """Describe why a system call failed. Some errors, such as a timeout, have no text.

    >>> describe_os_error(OSError(28, "No space left on device")), describe_os_error(TimeoutError())
    ('No space left on device', 'TimeoutError')
    """
    return error.strerror or str(error) or type(error).__name__


def printable(text: str) -> str:
    """Escape control characters, so that a terminal shows them instead of acting on them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def option(keyword: str, value: object = None) -> str:
    """Format an option as the user writes it: a keyword in Python, a flag on the command line.

    >>> option("angle", "deg-cw"), option("allow_empty", True), option("classes")
    ('angle="deg-cw"', 'allow_empty=True', '`classes`')
    >>> with use_flag_names():
    ...     option("truth_fields", {"score": "conf"}), option("allow_empty", True)
    ('--truth-field score=conf', '--allow-empty')
    """
    if not on_command_line.get():
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}".replace("'", '"')
    flag = f"--{flag_name(keyword)}"
    if isinstance(value, dict):
        value = ",".join(f"{key}={name}" for key, name in value.items())
    elif isinstance(value, tuple):  # A width and a height.
        value = "x".join(map(str, value))
    if value is None or value is True:
        return flag
    import shlex

    return f"{flag} {shlex.quote(str(value))}"


def flag_name(keyword: str) -> str:
    """Return a keyword's flag without the leading dashes. This is also its key in a config."""
    words = _FLAG_NAMES.get(keyword, keyword).split("_")
    return "-".join(_FLAG_NAMES.get(word, word) for word in words)


def option_name(keyword: str) -> str:
    """Format an option's name without backticks, for a message about its value."""
    return option(keyword).strip("`")


def cli_or_python(*, command_line: str, python: str) -> str:
    """Choose between two texts, depending on whether messages are for the command line."""
    return command_line if on_command_line.get() else python


@contextmanager
def use_flag_names(enabled: bool = True) -> Iterator[None]:
    """Within this block, messages name options as command-line flags."""
    token = on_command_line.set(enabled)
    try:
        yield
    finally:
        on_command_line.reset(token)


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
            f"{name}: reading this takes {size / 1e9:,.1f} GB of memory or more, and that much is "
            f"not available. {sharding_advice()}"
        )


def sharding_advice() -> str:
    """Return the remedy for an input that is too large for memory."""
    return (
        "Split the input by image into several files in one folder. Then pass "
        f"{option('scheduler', 'local')}, so that nms, merge and eval read one file at a time."
    )


def memory_errors() -> tuple[type[Exception], ...]:
    """Return the types of out-of-memory error: Python's, and torch's if torch is imported."""
    torch = sys.modules.get("torch")
    return (MemoryError, torch.OutOfMemoryError) if torch else (MemoryError,)


def memory_error_type(error: Exception) -> type[ObbError]:
    """Return the type of `ObbError` to raise instead of an out-of-memory error.

    For a GPU, the type also derives from torch's error, so that code which catches that works.
    """
    if isinstance(error, MemoryError):
        return ObbError
    return _obb_error_subclass(sys.modules["torch"].OutOfMemoryError)


@cache
def _obb_error_subclass(base: type) -> type[ObbError]:
    return type(base.__name__, (ObbError, base), {"__module__": __name__})

"""What obbtool raises and warns with, and the wording that its messages share."""

import inspect
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Locate = Callable[[int], str]
"""Says where a row came from, for the start of an error message."""
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)
on_command_line: ContextVar[bool] = ContextVar("on_command_line", default=False)
"""Whether messages name flags. Otherwise they name Python's keywords."""
_FLAG_NAMES = {"format": "from", "fields": "field", "iou_threshold": "iou"}
"""The options whose flag is not named after their keyword."""


class ObbError(ValueError):
    """Bad input or a bad argument. The message gives the place, the cause and a remedy."""


class OptionError(ObbError):
    """A bad option, or options that do not go together. A command calls that bad usage."""


class ObbWarning(UserWarning):
    """The result stands, but it may not be what was meant."""


def warn(message: str) -> None:
    """Warn at the line of the caller's own code."""
    if (collected := _collected.get()) is not None:
        collected.append(message)
        return
    package, level, frame = str(Path(__file__).parents[1]), 1, inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ObbWarning, stacklevel=level)


@contextmanager
def collected_warnings(messages: list[str]) -> Iterator[None]:
    """Hold back this thread's warnings. The `warnings` module could only hold back all threads'."""
    token = _collected.set(messages)
    try:
        yield
    finally:
        _collected.reset(token)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Begin any error's message with the place that it concerns."""
    try:
        yield
    except ObbError as error:
        raise ObbError(f"{place}: {error}") from None


@contextmanager
def checking_options() -> Iterator[None]:
    """Any error within is the fault of an option, and not of an input."""
    try:
        yield
    except ObbError as error:
        raise OptionError(str(error)) from None


def one_of(what: str, value: T, choices: Collection[T]) -> T:
    """Return the value if it is among the choices."""
    if value not in tuple(choices):
        raise OptionError(f"unknown {what} {quoted(value)}. Choose from {listed(choices, 40)}.")
    return value


def quoted(value: object) -> str:
    """A user's value for a message: in quotes, printable and short.

    >>> print(quoted("ship\\x1b[0m"))
    'ship\\x1b[0m'
    """
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def listed(values: Iterable[object], most: int = 5) -> str:
    """The first few values, and how many more there are.

    >>> listed("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    remaining = iter(values)
    shown = ", ".join(map(quoted, islice(remaining, most)))
    more = sum(1 for _ in remaining)
    return f"{shown} and {more:,} more" if more else shown


def counted(count: int, noun: str) -> str:
    """A count with its noun.

    >>> counted(1, "box"), counted(1200, "box"), counted(0, "image")
    ('1 box', '1,200 boxes', '0 images')
    """
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def reason(error: OSError) -> str:
    """Why a call failed. A timeout, for one, comes without the system's own words.

    >>> reason(OSError(28, "No space left on device")), reason(TimeoutError())
    ('No space left on device', 'TimeoutError')
    """
    return error.strerror or str(error) or type(error).__name__


def printable(text: str) -> str:
    """Text that a terminal will show and not obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def option(keyword: str, value: object = None) -> str:
    """An option as the caller would write it: a keyword in Python, a flag on the command line.

    >>> option("angle", "deg-cw"), option("allow_empty", True), option("classes")
    ('angle="deg-cw"', 'allow_empty=True', '`classes`')
    >>> with naming_flags():
    ...     option("truth_fields", {"score": "conf"}), option("allow_empty", True)
    ('--truth-field score=conf', '--allow-empty')
    """
    if not on_command_line.get():
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}".replace("'", '"')
    flag = f"--{flag_name(keyword)}"
    if isinstance(value, dict):
        value = ",".join(f"{key}={name}" for key, name in value.items())
    return flag if value is None or value is True else f"{flag} {_as_typed(str(value))}"


def _as_typed(word: str) -> str:
    """In quotes, if a shell would not pass it on as it is."""
    import shlex

    return shlex.quote(word)


def flag_name(keyword: str) -> str:
    """A keyword's flag without its dashes, which is also its key in a config."""
    words = _FLAG_NAMES.get(keyword, keyword).split("_")
    return "-".join(_FLAG_NAMES.get(word, word) for word in words)


def argument(keyword: str) -> str:
    """The name of an option whose value is at fault, to begin a sentence with."""
    return option(keyword).strip("`")


def worded(*, command_line: str, python: str) -> str:
    """Part of a message that differs between the two by more than the spelling of an option."""
    return command_line if on_command_line.get() else python


@contextmanager
def naming_flags(wanted: bool = True) -> Iterator[None]:
    token = on_command_line.set(wanted)
    try:
        yield
    finally:
        on_command_line.reset(token)

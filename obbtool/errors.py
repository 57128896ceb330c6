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


class ObbError(ValueError):
    """Bad input. The message gives the place, the cause and the remedy."""


class ObbWarning(UserWarning):
    """A result stands, but may not be what was meant."""


def warn(message: str) -> None:
    """Warn at the line of the caller's own code."""
    if (collected := _collected.get()) is not None:
        collected.append(message)
        return
    package, level, frame = str(Path(__file__).parent), 1, inspect.currentframe()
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


def one_of(what: str, value: T, choices: Collection[T]) -> T:
    """Return the value if it is among the choices."""
    if value not in tuple(choices):
        raise ObbError(f"unknown {what} {quoted(value)}. Choose from {listed(choices, 30)}.")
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


def printable(text: str) -> str:
    """Text that a terminal will show and not obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)

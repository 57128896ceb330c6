"""Progress reports and notes. The command line listens to them; a library user need not."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from obbtool.core.errors import collected_warnings, warn


class Stage:
    """A step of the work. `total` is None where its length cannot be known."""

    def __init__(self, title: str, total: float | None = None) -> None:
        self.title, self.total, self.done = title, total, 0.0


class Listener:
    """Receives progress. This base class prints announcements and ignores everything else."""

    def began(self, stage: Stage) -> None: ...

    def ended(self, stage: Stage) -> None: ...

    def noted(self, text: str) -> None: ...

    def announced(self, text: str) -> None:
        _say_once(text)


@cache
def _say_once(text: str) -> None:
    print(f"obbtool: {text}", file=sys.stderr)


_NOBODY = Listener()
listener: ContextVar[Listener] = ContextVar("listener", default=_NOBODY)
_current: ContextVar[Stage | None] = ContextVar("stage", default=None)


@contextmanager
def stage(title: str, total: float | None = None) -> Iterator[Stage]:
    """Report a step of the work. The caller updates its `done`."""
    current, audience = Stage(title, total), listener.get()
    audience.began(current)
    token = _current.set(current)
    try:
        yield current
    finally:
        _current.reset(token)
        audience.ended(current)


def reached(done: float, total: float) -> None:
    """Update the current step's progress, unless it began with a different total."""
    if (current := _current.get()) and current.total in (None, total):
        current.done, current.total = done, total


def note(text: str) -> None:
    """Add a line to the summary."""
    listener.get().noted(text)


def announce(text: str) -> None:
    """Print, once and on standard error, what even a library user must know."""
    listener.get().announced(text)


class DeferredMessages(Listener):
    """The notes and warnings of work done elsewhere: on another thread, or another machine."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.cautions: list[str] = []

    def noted(self, text: str) -> None:
        self.notes.append(text)

    announced = noted

    @contextmanager
    def collecting(self) -> Iterator[None]:
        token = listener.set(self)
        try:
            with collected_warnings(self.cautions):
                yield
        finally:
            listener.reset(token)

    def pass_on(self) -> None:
        for text in dict.fromkeys(self.notes):
            note(text)
        for caution in self.cautions:
            warn(caution)

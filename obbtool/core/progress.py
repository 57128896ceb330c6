"""Progress reports and notes. The command line shows them; in Python they are ignored."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from obbtool.core.errors import collect_warnings, warn


class Stage:
    """A step of the work. `total` is None if the amount of work is unknown."""

    def __init__(self, title: str, total: float | None = None) -> None:
        self.title, self.total, self.done = title, total, 0.0


class Listener:
    """Receives progress. This base class prints announcements and ignores everything else."""

    def on_start(self, stage: Stage) -> None: ...

    def on_end(self, stage: Stage) -> None: ...

    def on_note(self, text: str) -> None: ...

    def on_announcement(self, text: str) -> None:
        _print_once(text)


@cache
def _print_once(text: str) -> None:
    print(f"obbtool: {text}", file=sys.stderr)


_DEFAULT_LISTENER = Listener()
listener: ContextVar[Listener] = ContextVar("listener", default=_DEFAULT_LISTENER)
_current: ContextVar[Stage | None] = ContextVar("stage", default=None)


@contextmanager
def stage(title: str, total: float | None = None) -> Iterator[Stage]:
    """Report a step of the work. The caller updates the `done` attribute of the stage."""
    current, receiver = Stage(title, total), listener.get()
    receiver.on_start(current)
    token = _current.set(current)
    try:
        yield current
    finally:
        _current.reset(token)
        receiver.on_end(current)


def report_done(done: float, total: float) -> None:
    """Update the current stage's progress, unless that stage has a different total."""
    if (current := _current.get()) and current.total in (None, total):
        current.done, current.total = done, total


def note(text: str) -> None:
    """Add a line to the command's summary."""
    listener.get().on_note(text)


def announce(text: str) -> None:
    """Print a message that Python users must see too. It is printed once, on standard error."""
    listener.get().on_announcement(text)


class DeferredMessages(Listener):
    """Stores the notes and warnings of another thread or machine, to report them later."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def on_note(self, text: str) -> None:
        self.notes.append(text)

    on_announcement = on_note

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Store the notes and warnings that are issued in this block."""
        token = listener.set(self)
        try:
            with collect_warnings(self.warnings):
                yield
        finally:
            listener.reset(token)

    def replay(self) -> None:
        """Report the stored notes and warnings in the current thread."""
        for text in dict.fromkeys(self.notes):
            note(text)
        for message in self.warnings:
            warn(message)

"""Standard error: summaries, warnings, progress and the one message for a failure."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from obbtool.core import progress
from obbtool.core.errors import (
    ObbError,
    ObbWarning,
    OptionError,
    describe_os_error,
    memory_errors,
    printable,
    sharding_advice,
    use_flag_names,
)

_MAX_WARNINGS = 20
_SECONDS_BEFORE_BAR = 0.5
"""A stage gets a progress bar only if it takes longer than this."""


@contextmanager
def reporting(quiet: bool) -> Iterator[None]:
    """Run a command. Its notes and warnings are printed only if it succeeds."""
    console = _Console(shows_progress=not quiet and sys.stderr.isatty())
    token = progress.listener.set(console)
    try:
        with use_flag_names(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ObbWarning)
            yield
    except OptionError as error:
        raise click.UsageError(printable(str(error))) from None
    except ObbError as error:
        raise click.ClickException(printable(str(error))) from None
    except memory_errors() as error:
        memory = "memory" if isinstance(error, MemoryError) else "the GPU's free memory"
        with use_flag_names():
            raise click.ClickException(
                f"the input does not fit in {memory}. {sharding_advice()}"
            ) from None
    except BrokenPipeError:
        pass  # The next command has stopped reading, as `head` does.
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(printable(f"{place}{describe_os_error(error)}.")) from None
    except click.exceptions.Exit:
        _print_messages(console.notes, caught, quiet)
        raise
    else:
        _print_messages(console.notes, caught, quiet)
    finally:
        progress.listener.reset(token)
        console.clear()


def _print_messages(notes: list[str], caught: list[warnings.WarningMessage], quiet: bool) -> None:
    """A folder's files may each give a warning, so only the first and last few are shown."""
    shown = list(dict.fromkeys(f"Warning: {warning.message}" for warning in caught))
    if len(shown) > _MAX_WARNINGS:
        shown[_MAX_WARNINGS // 2 : -_MAX_WARNINGS // 2] = [
            f"... and {len(shown) - _MAX_WARNINGS:,} more ..."
        ]
    with suppress(OSError):  # A closed standard error does not make the command fail.
        for message in [] if quiet else [*notes, *shown]:
            click.echo(printable(message), err=True)


class _Console(progress.Listener):
    def __init__(self, shows_progress: bool) -> None:
        self.notes: list[str] = []
        self._announced: set[str] = set()
        self._shows_progress = shows_progress
        self._bar: _Bar | None = None

    def on_start(self, stage: progress.Stage) -> None:
        self.clear()
        if self._shows_progress:
            self._bar = _Bar(stage)
            self._bar.start()

    def on_end(self, stage: progress.Stage) -> None:
        self.clear()

    def on_note(self, text: str) -> None:
        if self.notes[-1:] != [text]:
            self.notes.append(text)

    def on_announcement(self, text: str) -> None:
        """Show the text at once on a terminal, since it may explain a delay."""
        if text in self._announced:
            return
        self._announced.add(text)
        if not self._shows_progress:
            self.notes.append(text)
            return
        interrupted = self._bar
        self.clear()
        click.echo(printable(text), err=True)
        if interrupted:
            self.on_start(interrupted.stage)

    def clear(self) -> None:
        if self._bar:
            self._bar.finished.set()
            self._bar.join()
            self._bar = None


class _Bar(threading.Thread):
    """The progress bar of one stage. It appears after a delay, and is erased at the end."""

    def __init__(self, stage: progress.Stage) -> None:
        super().__init__(daemon=True)
        self.stage, self.finished = stage, threading.Event()

    def run(self) -> None:
        if self.finished.wait(_SECONDS_BEFORE_BAR):
            return
        from rich import progress as bars
        from rich.console import Console

        display = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        task = display.add_task(printable(self.stage.title), total=self.stage.total)
        with display:
            while not self.finished.wait(0.1):
                display.update(
                    task, total=self.stage.total, completed=self.stage.done, refresh=True
                )

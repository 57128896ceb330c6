"""Standard error: summaries, warnings, progress and the one message for a failure."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from obbtool.core import progress
from obbtool.core.errors import ObbError, ObbWarning, OptionError, naming_flags, printable, reason
from obbtool.core.memory import ask_for_shards, memory_errors

_MAX_WARNINGS = 20
_PATIENCE = 0.5
"""Seconds that a step may take before it gets a progress bar."""


@contextmanager
def reporting(quiet: bool) -> Iterator[None]:
    """Run a command. Its remarks wait until it has succeeded, so a failure is one message."""
    console = _Console(draws=not quiet and sys.stderr.isatty())
    token = progress.listener.set(console)
    try:
        with naming_flags(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ObbWarning)
            yield
    except OptionError as error:
        raise click.UsageError(printable(str(error))) from None
    except ObbError as error:
        raise click.ClickException(printable(str(error))) from None
    except memory_errors() as error:
        memory = "memory" if isinstance(error, MemoryError) else "the GPU's free memory"
        with naming_flags():
            raise click.ClickException(
                f"the input does not fit in {memory}. {ask_for_shards()}"
            ) from None
    except BrokenPipeError:
        pass  # The reader has all that it wants, as after `| head`.
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(printable(f"{place}{reason(error)}.")) from None
    except click.exceptions.Exit:
        _remark(console.notes, caught, quiet)
        raise
    else:
        _remark(console.notes, caught, quiet)
    finally:
        progress.listener.reset(token)
        console.clear()


def _remark(notes: list[str], caught: list[warnings.WarningMessage], quiet: bool) -> None:
    """A folder's files may each give a warning, so only the first and last few are shown."""
    cautions = list(dict.fromkeys(f"Warning: {warning.message}" for warning in caught))
    if len(cautions) > _MAX_WARNINGS:
        cautions[_MAX_WARNINGS // 2 : -_MAX_WARNINGS // 2] = [
            f"... and {len(cautions) - _MAX_WARNINGS:,} more ..."
        ]
    with suppress(OSError):  # The work is done, whether or not anyone listens.
        for remark in [] if quiet else [*notes, *cautions]:
            click.echo(printable(remark), err=True)


class _Console(progress.Listener):
    def __init__(self, draws: bool) -> None:
        self.notes: list[str] = []
        self._announced: set[str] = set()
        self._draws = draws
        self._bar: _Bar | None = None

    def began(self, stage: progress.Stage) -> None:
        self.clear()
        if self._draws:
            self._bar = _Bar(stage)
            self._bar.start()

    def ended(self, stage: progress.Stage) -> None:
        self.clear()

    def noted(self, text: str) -> None:
        if self.notes[-1:] != [text]:
            self.notes.append(text)

    def announced(self, text: str) -> None:
        """A terminal shows it at once, since it may explain a delay."""
        if text in self._announced:
            return
        self._announced.add(text)
        if not self._draws:
            self.notes.append(text)
            return
        interrupted = self._bar
        self.clear()
        click.echo(printable(text), err=True)
        if interrupted:
            self.began(interrupted.stage)

    def clear(self) -> None:
        if self._bar:
            self._bar.finished.set()
            self._bar.join()
            self._bar = None


class _Bar(threading.Thread):
    """Draws one stage once it has lasted a while, and leaves no trace when it ends."""

    def __init__(self, stage: progress.Stage) -> None:
        super().__init__(daemon=True)
        self.stage, self.finished = stage, threading.Event()

    def run(self) -> None:
        if self.finished.wait(_PATIENCE):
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

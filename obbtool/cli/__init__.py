"""The `obbtool` command. Each subcommand parses options, calls the library and prints."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

import click

from obbtool import __version__
from obbtool.io.files.signals import STOPS

_GROUPS = {
    "Evaluate": {"eval": "evaluate", "compare": "compare", "diff": "diff", "tune": "tune"},
    "Post-process detections": {"merge": "merge", "nms": "nms", "decode": "decode"},
    "Prepare data": {
        "convert": "convert",
        "split": "split",
        "check": "check",
        "anchors": "anchors",
    },
    "Utilities": {"draw": "draw", "iou": "iou", "round": "rounding", "backends": "backends"},
}
"""By purpose and commonest first: each command, and its module in `commands`."""
_MODULES = {name: module for group in _GROUPS.values() for name, module in group.items()}


class LazyGroup(click.Group):
    """Imports only the command that runs, since every stage of a pipeline pays for start-up."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"obbtool.cli.commands.{_MODULES[cmd_name]}").main
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, names in _GROUPS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{own.name:{width}}", own.get_short_help_str(80)) for own in commands]
                )


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""\b
Example:
  obbtool merge tiles/ | obbtool eval labelTxt/ - -o metrics.json

\b
Completion, in bash (or zsh_source, fish_source):
  eval "$(_OBBTOOL_COMPLETE=bash_source obbtool)"
""",
)
@click.version_option(__version__, message="obbtool %(version)s")
@click.pass_obj
def cli(prepare: Callable[[], None] | None) -> None:
    """Exact IoU, anchors, decoding, NMS, tile merging and mAP for oriented boxes.

    An input is a file, a folder, a zip, or - for standard input. Data goes to standard output,
    and everything else to standard error.
    """
    if prepare:
        prepare()


def _tune_allocator() -> None:
    """Only once a command runs, since --version and completion need not import NumPy for it."""
    from obbtool.backends.host import reuse_freed_memory

    reuse_freed_memory()


def _stand_in_for_closed_streams() -> None:
    """Otherwise the next file to be opened would get the stream's number, and its output.

    Data must not vanish, so writing to standard output still fails. Remarks are dropped.
    """
    for name, number, mode in ("stdout", 1, os.O_RDONLY), ("stderr", 2, os.O_WRONLY):
        if getattr(sys, name) is None:
            _point_at_nothing(number, mode)
            setattr(sys, name, os.fdopen(number, "w", errors="replace", closefd=False))


def _drop_unwritable_output() -> None:
    """Python would otherwise try to flush it again on exit, complain, and change the status."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            _point_at_nothing(stream.fileno(), os.O_WRONLY)


def _point_at_nothing(number: int, mode: int) -> None:
    if (nothing := os.open(os.devnull, mode)) != number:
        os.dup2(nothing, number)
        os.close(nothing)
    os.set_inheritable(number, True)


def main() -> None:
    """Run as a process of its own, which may tune the interpreter."""
    # Nothing here multiplies matrices, and starting BLAS's threads is much of NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Records hold no cycles, so the collector would only walk them again and again.
    gc.disable()
    # Unwinding removes what has been written so far.
    defaults = signal.SIG_DFL, signal.default_int_handler
    stops = [stop for stop in STOPS if signal.getsignal(stop) in defaults]
    for stop in stops:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    _stand_in_for_closed_streams()
    try:
        cli(obj=_tune_allocator, prog_name="obbtool")
    except OSError as error:  # From click's own printing: the help, the version or a message.
        with suppress(OSError):
            click.echo(f"Error: standard output: {error.strerror}.", err=True)
        sys.exit(1)
    finally:
        for stop in stops:  # A hang-up comes twice, and an exit within the exit is a traceback.
            signal.signal(stop, signal.SIG_DFL)
        _drop_unwritable_output()
        # Skips the last collection. Without that one, Triton would report its objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()

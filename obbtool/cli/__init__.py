"""The `obbtool` command. Each subcommand parses options, calls the library and prints."""

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module

import click

from obbtool import __version__
from obbtool.io.files.signals import STOPS

_GROUPS = {
    "Evaluate": ["eval", "compare", "diff", "tune"],
    "Post-process detections": ["merge", "nms", "decode"],
    "Prepare data": ["convert", "split", "check", "anchors"],
    "Utilities": ["draw", "iou", "round", "backends"],
}
"""The commands by purpose, the most common first. `commands` has a module for each name."""
_COMMANDS = [name for names in _GROUPS.values() for name in names]


class LazyGroup(click.Group):
    """Imports only the command that runs, since every stage of a pipeline pays for start-up."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, names in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), _load(name).get_short_help_str(80)) for name in names]
                )


def _load(name: str) -> click.Command:
    command: click.Command = import_module(f"obbtool.cli.commands.{name}").main
    return command


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""\b
Examples:
  obbtool eval data.yaml runs/obb/val
  obbtool merge tiles/ | obbtool eval labelTxt/ - -o metrics.json

\b
For completion in bash (in zsh or fish, use zsh_source or fish_source):
  eval "$(_OBBTOOL_COMPLETE=bash_source obbtool)"
""",
)
@click.version_option(__version__, message="obbtool %(version)s")
def cli() -> None:
    """Exact IoU, anchors, decoding, NMS, tile merging and mAP for oriented boxes.

    An input is a file, a folder, a zip, or - for standard input. Data goes to standard output,
    and everything else to standard error. Run `obbtool COMMAND -h` for the options of a command.
    """


def _replace_closed_streams() -> None:
    """Open /dev/null for a closed stream, so that no other file gets its descriptor and its output.

    Standard output is opened read-only: data must not vanish, so writing to it still fails.
    """
    for name, number, mode in ("stdout", 1, os.O_RDONLY), ("stderr", 2, os.O_WRONLY):
        if getattr(sys, name) is None:
            _redirect_to_null(number, mode)
            setattr(sys, name, os.fdopen(number, "w", errors="replace", closefd=False))


def _drop_unwritable_output() -> None:
    """Discard output that cannot be flushed, or Python would fail on exit and change the status."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            _redirect_to_null(stream.fileno(), os.O_WRONLY)


def _redirect_to_null(number: int, mode: int) -> None:
    if (null := os.open(os.devnull, mode)) != number:
        os.dup2(null, number)
        os.close(null)
    os.set_inheritable(number, True)


def main() -> None:
    """Run the command that the process's arguments name, and exit with its status."""
    # Turn signals into exceptions, so that partly written files are removed.
    defaults = signal.SIG_DFL, signal.default_int_handler
    stops = [stop for stop in STOPS if signal.getsignal(stop) in defaults]
    for stop in stops:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    _replace_closed_streams()
    try:
        cli(prog_name="obbtool")
    except OSError as error:  # From click's own printing: the help, the version or a message.
        with suppress(OSError):
            click.echo(f"Error: standard output: {error.strerror}.", err=True)
        sys.exit(1)
    finally:
        for stop in stops:  # SIGHUP may come twice, and a second exit would print a traceback.
            signal.signal(stop, signal.SIG_DFL)
        _drop_unwritable_output()

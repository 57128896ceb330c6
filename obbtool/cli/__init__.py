"""The `obbtool` command. Each subcommand parses options, calls the library and prints."""

import gc
import os
import signal
import sys
from importlib import import_module

import click

from obbtool import __version__

_MODULES = {
    "iou": "iou",
    "nms": "nms",
    "merge": "merge",
    "eval": "evaluate",
    "compare": "compare",
    "tune": "tune",
    "convert": "convert",
    "check": "check",
    "anchors": "anchors",
    "decode": "decode",
    "round": "rounding",
    "backends": "backends",
}


class LazyGroup(click.Group):
    """Imports only the command that runs, since every stage of a pipeline pays for start-up."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"obbtool.cli.commands.{_MODULES[cmd_name]}").command
        return command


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
def cli() -> None:
    """Exact IoU, anchors, decoding, NMS, tile merging and mAP for oriented boxes.

    An input is a file, a folder, a zip, or - for standard input. Data goes to standard output,
    and everything else to standard error.
    """
    from obbtool.backends.host import reuse_freed_memory

    reuse_freed_memory()


def main() -> None:
    """Run as a process of its own, which may tune the interpreter."""
    # Nothing here multiplies matrices, and starting BLAS's threads is much of NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Records hold no cycles, so the collector would only walk them again and again.
    gc.disable()
    # Unwinding removes what has been written so far.
    for stop in signal.SIGINT, signal.SIGTERM:
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        cli(prog_name="obbtool")
    finally:
        # Skips the last collection. Without that one, Triton would report its objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()

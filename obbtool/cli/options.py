"""Options that commands share. Each bundle reaches the command as one ready-made argument."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import click

from obbtool.backends import BACKENDS, get_backend
from obbtool.boxes import ANGLE_ALIASES, ANGLE_UNITS, KINDS
from obbtool.cli.console import reporting
from obbtool.detections import Detections
from obbtool.errors import ObbError, printable
from obbtool.formats import registry
from obbtool.formats.base import ReadOptions
from obbtool.formats.classes import class_names
from obbtool.formats.sink import STDOUT, check_target
from obbtool.formats.source import STDIN
from obbtool.formats.writing import write

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

PATH = click.Path(allow_dash=True, readable=False)
"""For completion only: a missing file is bad input, which the library reports, not bad usage."""


class Number(click.types.FloatParamType):
    """A number within bounds. Unlike click's own range, it refuses NaN."""

    name = "number"

    def __init__(self, low: float = -math.inf, high: float = math.inf) -> None:
        self.low, self.high = low, high

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        if not self.low <= number <= self.high:
            self.fail(f"{value} is not from {self.low:g} to {self.high:g}.", param, ctx)
        return number


class CommaList(click.types.StringParamType):
    """Values of one type with commas between, as a tuple."""

    name = "list"

    def __init__(self, item: "click.ParamType[Any]") -> None:
        self.item = item

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parts = value.split(",") if isinstance(value, str) else value
        return tuple(self.item.convert(str(part).strip(), param, ctx) for part in parts)


def bundle(take: Callable[[dict[str, Any]], None], *options: Decorator) -> Decorator:
    """Add options. `take` replaces their values with the argument that they stand for."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**values: Any) -> None:
            take(values)
            command(**values)

        decorated: Command = run
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def reported(command: Command) -> Command:
    """Add --quiet, and turn errors and warnings into messages. Goes above every bundle."""

    @functools.wraps(command)
    def run(quiet: bool, **values: Any) -> None:
        with reporting(quiet):
            command(**values)

    return click.option("-q", "--quiet", is_flag=True, help="Print only data and errors.")(run)


@contextmanager
def as_usage() -> Iterator[None]:
    """Report the library's refusal of an option's value as bad usage, not as bad input."""
    try:
        yield
    except ObbError as error:
        raise click.UsageError(printable(str(error))) from None


def check_stdin_is_read_once(paths: Sequence[str]) -> None:
    if paths.count(STDIN) > 1:
        raise click.UsageError("standard input can be read only once. Save one input to a file.")


def _take_backend(values: dict[str, Any]) -> None:
    values["backend"] = get_backend(values["backend"], values.pop("threads"))


backend = bundle(
    _take_backend,
    click.option(
        "--backend",
        metavar="NAME",
        shell_complete=lambda ctx, param, start: [b for b in BACKENDS if b.startswith(start)],
        help=f"Where to compute: {', '.join(BACKENDS)}.  [default: $OBBTOOL_BACKEND, or cpu]",
    ),
    click.option(
        "--threads",
        type=click.IntRange(min=1),
        metavar="N",
        help="Threads to use.  [default: $OBBTOOL_THREADS, or all cores]",
    ),
)


_DESCRIPTIONS: dict[str, dict[str, Any]] = {
    "from": {
        "type": click.Choice(list(registry.FORMATS)),
        "help": "The input's format, where its name and first record do not show it.",
    },
    "box": {"type": click.Choice(KINDS), "help": "The kind of box in a bare array."},
    "columns": {
        "type": CommaList(click.STRING),
        "help": "The order of a bare array's columns.  [default: box,score,label]",
    },
    "angle": {
        "type": click.Choice([*ANGLE_UNITS, *ANGLE_ALIASES]),
        "metavar": "CONVENTION",
        "help": f"The unit and direction of rbox angles: {', '.join(ANGLE_UNITS)}, or a tool's "
        f"name: {', '.join(ANGLE_ALIASES)}.  [default: rad-cw]",
    },
    "classes": {
        "type": PATH,
        "metavar": "FILE",
        "help": "Class names, one on each line, for indices from 0.",
    },
}


def _described(base: ReadOptions, values: dict[str, Any], prefix: str) -> ReadOptions:
    """The base, changed by each description that was given."""
    given = {name: values.pop(prefix + name) for name in _DESCRIPTIONS}
    given["format"] = given.pop("from")
    if given["classes"] is not None:
        given["classes"] = class_names(given["classes"])
    with as_usage():
        return replace(base, **{name: value for name, value in given.items() if value is not None})


def _take_reading(values: dict[str, Any]) -> None:
    values["reading"] = _described(ReadOptions(), values, "")


reading = bundle(
    _take_reading, *(click.option(f"--{name}", **how) for name, how in _DESCRIPTIONS.items())
)


def truth_reading(side: str, inherits: Sequence[str]) -> Decorator:
    """The --truth- forms. Goes below `reading`, whose `inherits` fields apply to both sides."""

    def take(values: dict[str, Any]) -> None:
        shared = {name: getattr(values["reading"], name) for name in inherits}
        options = ReadOptions(prefix="--truth-", **shared)
        values["truth_reading"] = _described(options, values, "truth_")

    options = (
        click.option(
            f"--truth-{name}",
            type=how["type"],
            metavar=how.get("metavar", "..."),
            help=f"As --{name}, for {side} alone.",
        )
        for name, how in _DESCRIPTIONS.items()
    )
    return bundle(take, *options)


@dataclass(frozen=True)
class Output:
    """Where detections go."""

    path: str
    format: str | None

    def write(self, detections: Detections) -> None:
        write(detections, self.path, format=self.format)


def _take_output(values: dict[str, Any]) -> None:
    path, format = values["output"], values.pop("to")
    check_target(path)
    if not format:
        with as_usage():
            registry.implied_by(path)
    values["output"] = Output(path, format)


output = bundle(
    _take_output,
    click.option(
        "-o",
        "--output",
        type=PATH,
        default=STDOUT,
        help="Write to a .jsonl, .json or .npy file, or to a folder/ of Task1 results.",
    ),
    click.option(
        "--to",
        type=click.Choice(list(registry.FORMATS)),
        help="The output's format.  [default: from -o, or jsonl]",
    ),
)

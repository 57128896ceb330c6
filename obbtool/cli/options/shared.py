"""Options that commands share. Each bundle reaches the command as one ready-made argument."""

import functools
import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import click

from obbtool import progress
from obbtool.backends import BACKENDS, get_backend
from obbtool.boxes.kinds import ANGLE_ALIASES, ANGLE_UNITS, KINDS
from obbtool.cli.console import reporting
from obbtool.cli.options import config, types
from obbtool.detections import Detections
from obbtool.errors import ObbError, one_of, printable
from obbtool.files.sink import STDOUT, check_target
from obbtool.files.source import STDIN
from obbtool.formats import registry
from obbtool.formats.base import ReadOptions
from obbtool.formats.shared.classes import class_names
from obbtool.formats.shared.decimals import Decimals
from obbtool.formats.writing import write
from obbtool.ops.precision import PRECISIONS

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


class GateFailed(click.exceptions.Exit):
    """The command did its work, and what it found is a failure."""

    def __init__(self) -> None:
        super().__init__(3)


def stack(*decorators: Decorator) -> Decorator:
    """Several decorators as one, in the order in which they would be written."""
    return lambda command: functools.reduce(lambda f, each: each(f), decorators[::-1], command)


def bundle(take: Callable[[dict[str, Any]], None], *options: Decorator) -> Decorator:
    """Add options. `take` replaces their values with the argument that they stand for."""

    def taking(command: Command) -> Command:
        @functools.wraps(command)
        def run(**values: Any) -> None:
            take(values)
            command(**values)

        return run

    return stack(*options, taking)


def common(command: Command) -> Command:
    """Add --config and --quiet, and turn errors into messages. Goes above every bundle."""

    @functools.wraps(command)
    def run(quiet: bool, **values: Any) -> None:
        with reporting(quiet):
            if remark := config.remark():
                progress.note(remark)
            command(**values)

    return click.option(
        "--config",
        type=types.PATH,
        metavar="FILE",
        multiple=True,
        is_eager=True,
        expose_value=False,
        callback=config.load,
        help="Take options from this command's section of a YAML file. Flags win.",
    )(click.option("-q", "--quiet/--no-quiet", help="Print only data and errors.")(run))


@contextmanager
def as_usage() -> Iterator[None]:
    """Report the library's refusal of an option's value as bad usage, not as bad input."""
    try:
        yield
    except ObbError as error:
        raise click.UsageError(printable(str(error))) from None


def name_of(flag: str) -> str:
    """The name under which an option's value arrives.

    >>> name_of("--edge-swap/--no-edge-swap")
    'edge_swap'
    """
    return flag.partition("/")[0].removeprefix("--").replace("-", "_")


def check_stdin_is_read_once(paths: Sequence[str]) -> None:
    if paths.count(STDIN) > 1:
        raise click.UsageError("standard input can be read only once. Save one input to a file.")


def _take_backend(values: dict[str, Any]) -> None:
    name, threads = values["backend"], values.pop("threads")
    if values.get("scheduler") is not None:
        from obbtool.cluster.tasks import Scheduler

        # One thread a task, since a worker runs a task on each core.
        chosen = name or os.environ.get("OBBTOOL_BACKEND"), threads or 1
        values["scheduler"] = Scheduler(
            values["scheduler"], functools.partial(get_backend, *chosen)
        )
        name = "cpu"
    values["backend"] = get_backend(name, threads)
    if values["backend"].uses_tensors or values.get("scheduler"):
        gc.enable()  # `main` turned it off, but torch, Triton and Dask do make cycles.


scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Run on a Dask cluster, with each file as a shard of whole images; local starts one here.",
)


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
        "metavar": "FORMAT",
        "help": "The input's format, where its name and first record do not show it: "
        f"{', '.join(registry.FORMATS)}.",
    },
    "box": {"type": click.Choice(KINDS), "help": "The kind of box in a bare array."},
    "columns": {
        "type": types.CommaList(click.STRING),
        "help": "The order of a bare array's columns.  [default: box,score,label]",
    },
    "angle": {
        "type": click.Choice([*ANGLE_UNITS, *ANGLE_ALIASES]),
        "metavar": "CONVENTION",
        "help": f"The unit and direction of rbox angles: {', '.join(ANGLE_UNITS)}, or a tool's "
        f"name: {', '.join(ANGLE_ALIASES)}.  [default: rad-cw]",
    },
    "classes": {
        "type": types.ClassList(allow_dash=True, readable=False),
        "metavar": "FILE",
        "help": "Class names, one on each line, or a data.yaml, for indices from 0.",
    },
    "first-class-id": {
        "type": click.IntRange(min=0),
        "metavar": "N",
        "help": "The number of the first class in the input.  [default: 0]",
    },
    "field": {
        "type": types.CommaList(types.Assignment(click.STRING, "score=conf")),
        "multiple": True,
        "metavar": "KEY=NAME",
        "help": "Which field of CSV, Parquet or GeoJSON is what, as in score=conf,label=type.",
    },
    "image-size": {"type": types.SIZE, "help": "The size of every image, for normalised boxes."},
    "images": {
        "type": types.INPUT,
        "metavar": "DIR",
        "help": "A folder of the pictures, which gives each image's own size.",
    },
}


def _described(base: ReadOptions, values: dict[str, Any], prefix: str) -> ReadOptions:
    """The base, changed by each description that was given."""
    given = {name: values.pop(prefix + name, None) for name in map(name_of, _DESCRIPTIONS)}
    given["format"], given["fields"] = given.pop("from"), sum(given.pop("field"), ()) or None
    if given["classes"] is not None:
        given["classes"] = class_names(given["classes"])
    with as_usage():
        return replace(base, **{name: value for name, value in given.items() if value is not None})


def _take_reading(values: dict[str, Any]) -> None:
    values["reading"] = _described(ReadOptions(precision=values.pop("precision")), values, "")


def describing(name: str) -> Decorator:
    """One of the options that describe input."""
    return click.option(f"--{name}", **_DESCRIPTIONS[name])


precision = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    help="Narrow the input's numbers first, to rehearse a device.  [default: as they come]",
)
reading = bundle(_take_reading, *map(describing, _DESCRIPTIONS), precision)


descriptions = stack(
    *(
        click.option(f"--{name}", f"--truth-{name}", **how)
        for name, how in _DESCRIPTIONS.items()
        if name != "image-size"
    )
)
"""For a command whose only input is ground truth, which either form of a flag then describes."""


def truth_alone(values: dict[str, Any]) -> ReadOptions:
    """What those options say."""
    return _described(ReadOptions(), values, "")


def truth_reading(side: str, inherits: Sequence[str]) -> Decorator:
    """The --truth- forms. Goes below `reading`, whose `inherits` fields apply to both sides."""

    def take(values: dict[str, Any]) -> None:
        shared = {name: getattr(values["reading"], name) for name in [*inherits, "precision"]}
        options = ReadOptions(prefix="--truth-", **shared)
        values["truth_reading"] = _described(options, values, "truth_")

    options = (
        click.option(
            f"--truth-{name}",
            type=how["type"],
            multiple=how.get("multiple", False),
            metavar=how.get("metavar", "..."),
            help=f"As --{name}, for {side} alone.",
        )
        for name, how in _DESCRIPTIONS.items()
    )
    return bundle(take, *options)


def decimals(what: str, name: str = "--decimals") -> Decorator:
    help = f"Round {what} to N decimals, half to even."
    return click.option(name, type=types.DECIMALS, metavar="N", help=help)


@dataclass(frozen=True)
class Output:
    """Where detections go, and how they are rounded."""

    path: str
    format: str | None
    decimals: Decimals
    angle: str | None = None

    def check_names_a_table(self) -> None:
        if not self.format:
            with as_usage():
                registry.implied_by(self.path)

    @property
    def is_text(self) -> bool:
        return registry.named(self.format or registry.implied_by(self.path)).is_text

    def array_format(self, on_a_stream: str = "json") -> str:
        from obbtool.formats.shared import arrays

        with as_usage():
            chosen = self.format or arrays.format_for(self.path, on_a_stream)
            return one_of("format for an array", chosen, arrays.FORMATS)

    def write(self, detections: Detections) -> None:
        self.writer()(detections, self.path)

    def writer(self) -> Callable[[Detections, str], None]:
        return functools.partial(
            write,
            format=self.format,
            angle=self.angle,
            decimals=self.decimals.coordinates,
            score_decimals=self.decimals.scores,
            angle_decimals=self.decimals.angles,
        )


def output(
    help: str = "Write to a file, in the format of its extension; or to a folder/ or a .zip.",
    rounds: str = "coordinates",
    scored: bool = True,
) -> Decorator:
    """-o, --to and the options that round."""

    def take(values: dict[str, Any]) -> None:
        check_target(values["output"])
        places = (values.pop(f"{what}decimals", None) for what in ("", "score_", "angle_"))
        values["output"] = Output(values["output"], values.pop("to"), Decimals(*places))

    return bundle(
        take,
        click.option("-o", "--output", type=types.PATH, default=STDOUT, help=help),
        click.option(
            "--to",
            type=click.Choice(registry.WRITERS),
            metavar="FORMAT",
            help=f"The output's format: {', '.join(registry.WRITERS)}.  [default: from -o, or "
            "jsonl]",
        ),
        decimals(rounds),
        *[decimals("scores", "--score-decimals")] * scored,
        decimals("angles", "--angle-decimals"),
    )

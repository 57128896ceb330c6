"""The groups of flags that several commands share: for input, for output and for computing."""

import gc
import os
from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

import click

from obbtool.backends import BACKENDS, Backend, chosen_threads, get_backend
from obbtool.cli import types
from obbtool.cli.flags import Flag, Flags, flags_of
from obbtool.core.arguments import as_count
from obbtool.core.detections import Detections
from obbtool.core.errors import as_option_errors, flag_name, one_of
from obbtool.core.values import FrozenStruct
from obbtool.io.files.sink import STDOUT, check_target
from obbtool.io.formats import registry
from obbtool.io.formats.base import Format
from obbtool.io.options import SKIP
from obbtool.io.reading import read
from obbtool.io.writing import Decimals, write, write_table

if TYPE_CHECKING:
    from obbtool.workflows.cluster.tasks import Scheduler

OUTPUT = "Output"
_COMPUTING = "Computing"
_CLASSES = {"section": "Numbering and renaming classes"}
_CHOOSING_FILES = {"section": "Choosing the files"}
_MAPS = {"section": "Maps", "metavar": "CRS"}


def reading_flags(
    section: str = "Describing the input", without: Collection[str] = (), **changes: Any
) -> Flags:
    """The keywords of `read`."""
    special: dict[str, dict[str, Any]] = {
        "format": {"type": types.choice(registry.FORMATS), "metavar": "FORMAT"},
        "angle": {"metavar": "CONVENTION"},
        "classes": {"metavar": "NAMES|FILE"},
        "images": {"metavar": "DIR"},
        "fields": {
            "type": types.CommaList(types.Assignment(click.STRING, "score=conf")),
            "metavar": "KEY=NAME",
            "multiple": True,
            "finish": _as_fields,
        },
        "rename_classes": {
            **_CLASSES,
            "type": click.STRING,
            "metavar": "OLD=NEW",
            "multiple": True,
        },
        "first_class_id": _CLASSES,
        "class_numbers": _CLASSES,
        "split": _CHOOSING_FILES,
        "recursive": _CHOOSING_FILES,
        "layer": _CHOOSING_FILES,
        "crs": _MAPS,
        "to_crs": _MAPS,
    }
    for keyword, changed in changes.items():
        special[keyword] = special.get(keyword, {}) | changed
    flags = flags_of(read, section, (), without, **special)
    return dict(sorted(flags.items(), key=lambda item: item[1].section != section))


def one_side_flags(prefix: str, section: str, what: str) -> Flags:
    """The keywords of `read` with a prefix, such as `truth_format`, for one of two inputs."""
    return {
        f"{prefix}_{keyword}": flag._replace(
            help=f"As --{flag_name(keyword)}, for {what} only.", lists_choices=False
        )
        for keyword, flag in reading_flags(section, without=["precision", "to_crs"]).items()
    }


def _as_fields(lists: Sequence[Sequence[tuple[str, str]]]) -> dict[str, str | list[str]]:
    """Join the repeated values of --field. Only the key for skipped fields keeps all its names."""
    pairs = list(chain.from_iterable(lists))
    skipped = [name for key, name in pairs if key == SKIP]
    return {**dict(pairs), **({SKIP: skipped} if skipped else {})}


def output_flag(help: str, **changes: Any) -> Flag:
    return Flag(help, types.PATH, names=["-o", "--output"])._replace(**changes)


def table_output_flags(
    help: str = (
        "Write to a file, a folder/ or a .zip. The extension gives the format, and adding .gz "
        "compresses the file. By default, write JSON Lines to standard output."
    ),
    formats: Collection[str] = registry.WRITERS,
    without: Collection[str] = (),
    **changes: Any,
) -> Flags:
    """The flags of a `TableOutput`."""
    keywords = [key for key in TableOutput.__struct_fields__ if key not in ("path", *without)]
    to = {"type": types.choice(formats), "names": ["--to"], "metavar": "FORMAT"}
    return {"path": output_flag(help)} | flags_of(write, OUTPUT, keywords, format=to, **changes)


class TableOutput(FrozenStruct, frozen=True):
    """Where boxes are written, and how."""

    path: str = STDOUT
    format: str | None = None
    existing: str | None = None
    decimals: int | None = None
    score_decimals: int | None = None
    angle_decimals: int | None = None

    def __post_init__(self) -> None:
        check_target(self.path)
        self.rounding()

    def rounding(self) -> Decimals:
        return Decimals(self.decimals, self.score_decimals, self.angle_decimals)

    @as_option_errors()
    def table_format(self) -> Format:
        """Commands ask for this first, so that a path of an unknown format fails at once."""
        return registry.load_format(self.format or registry.format_for_path(self.path))

    @as_option_errors()
    def array_format(self) -> str:
        from obbtool.io import arrays

        name = self.format or arrays.format_for(self.path)
        return one_of("format for an array", name, arrays.FORMATS)

    def write(
        self, detections: Detections, path: str | None = None, angle: str | None = None
    ) -> None:
        path = path or self.path
        write_table(detections, path, self.format, angle, self.rounding(), self.existing)


class _BackendName(click.types.StringParamType):
    """Any name is accepted, since a device may follow it, but the usual ones are completed."""

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> Any:
        return types.choice(BACKENDS).shell_complete(ctx, param, incomplete)


class Compute(FrozenStruct, frozen=True):
    """Where the work is done."""

    backend: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.threads is not None:
            as_count(self.threads, "threads", 1)

    def local_backend(self) -> Backend:
        token = chosen_threads.set(self.threads)
        click.get_current_context().call_on_close(partial(chosen_threads.reset, token))
        backend = get_backend(self.backend)
        if backend.uses_tensors:
            gc.enable()  # `main` turned the collector off, but torch and Triton make cycles.
        return backend

    def on_cluster(self, address: str) -> "Scheduler":
        import logging

        from obbtool.workflows.cluster.tasks import Scheduler

        gc.enable()  # `main` turned the collector off, but Dask makes cycles.
        logging.disable(logging.ERROR)  # Dask logs a traceback for each error that it raises.
        click.get_current_context().call_on_close(partial(logging.disable, logging.NOTSET))
        backend = self.backend or os.environ.get("OBBTOOL_BACKEND")
        return Scheduler(address, backend, self.threads or 1)


COMPUTE_FLAGS = {
    "backend": Flag(
        f"Where to compute: {', '.join(BACKENDS)}. By default, $OBBTOOL_BACKEND or cpu.",
        _BackendName(),
        _COMPUTING,
    ),
    "threads": Flag(
        "The number of threads. By default, $OBBTOOL_THREADS or all cores.", click.INT, _COMPUTING
    ),
}
ComputeOptions = Annotated[Compute, COMPUTE_FLAGS]
SchedulerOption = Annotated[
    str | None,
    Flag(
        "Run on the Dask cluster at this address, or start one on this machine with 'local'. Each "
        "input file is one task, so all the boxes of an image must be in the same file.",
        click.STRING,
        _COMPUTING,
        metavar="ADDRESS",
    ),
]


def allow_large_images() -> None:
    """Raise Pillow's limit, which aerial scenes exceed. A library must not, but a command may."""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = 10**9 // 2  # Pillow warns at this size, and refuses twice as much.

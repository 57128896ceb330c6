"""`--config`: the values in a YAML file serve as the defaults of a command's flags."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import click
from click.core import ParameterSource

from obbtool.cli import types
from obbtool.core import progress
from obbtool.core.errors import ObbError, printable, quote, quote_list
from obbtool.io.classes import is_a_list_of_names
from obbtool.io.files.source import STDIN, InputFile

if TYPE_CHECKING:
    from obbtool.cli.config_file import Entry

_ENVIRONMENT = {"backend": "OBBTOOL_BACKEND", "threads": "OBBTOOL_THREADS"}
"""Environment variables, which take priority over a config but not over a flag."""
_NAMES_IN_OTHER_TOOLS = {
    "iou": ("nms-threshold", "iou-threshold", "iou-thr", "iou-thres", "threshold"),
    "eta": ("nms-eta",),
    "pixel-inclusive": ("normalized",),
    "score-threshold": ("conf", "conf-thres", "score-thr"),
    "keep-top-k": ("max-det", "max-per-img"),
    "level-top-k": ("nms-pre",),
    "image-size": ("imgsz", "img-size"),
    "rotations": ("angles",),
}
"""Other tools' names for each key. A suggestion by similar spelling would be wrong for them."""


class Option(click.Option):
    """An option that a config may set."""

    inherited_from: str | None = None
    """Another command, whose section of the config sets this option too."""


class _Loaded(NamedTuple):
    path: str
    places: dict[str, str]
    """The file and line of each key that applies to the running command."""


def config_option() -> click.Option:
    return click.Option(
        ["--config"],
        type=types.PATH,
        metavar="FILE",
        multiple=True,
        is_eager=True,
        expose_value=False,
        callback=_load,
        help=(
            "Take options from a YAML file. Options on the command line override the file. To "
            "turn off a switch that the file turns on, put no- before its name, as in --no-json."
        ),
    )


def is_typed(flag: str) -> bool:
    """Whether the running command got this flag on its command line, and not from a config."""
    ctx = click.get_current_context()
    name = str(_options_by_key(ctx.command)[flag.removeprefix("--")].name)
    return ctx.get_parameter_source(name) == ParameterSource.COMMANDLINE


def note_if_unused(ctx: click.Context) -> None:
    if (loaded := ctx.meta.get(__name__)) and not loaded.places:
        progress.note(f"{loaded.path} has no options for the command {ctx.command.name}.")


@contextmanager
def locating_errors(ctx: click.Context) -> Iterator[None]:
    """If the library refuses a value that came from the config, add its line to the message."""
    try:
        yield
    except click.UsageError as error:
        places = loaded.places if (loaded := ctx.meta.get(__name__)) else {}
        first_flag = re.search(r"--([\w-]+)", error.message)
        if first_flag and first_flag[1] in places and not is_typed(first_flag[0]):
            raise click.UsageError(f"{printable(places[first_flag[1]])}: {error.message}") from None
        raise


def _load(ctx: click.Context, param: click.Parameter, paths: tuple[str, ...]) -> None:
    """Read the config. Click calls this before it reads the other options."""
    if not paths or ctx.resilient_parsing:
        return
    if (path := paths[0]) == STDIN or len(paths) > 1:
        raise click.UsageError("--config takes one file.")
    from obbtool.cli.config_file import read_config

    try:
        sections = read_config(InputFile(path))
    except ObbError as error:
        raise click.ClickException(printable(str(error))) from None
    group = cast(click.Group, ctx.find_root().command)
    for name in sections.keys() - set(commands := group.list_commands(ctx)):
        raise _unknown_name(f"{path}: {quote(name)} is not a command.", name, commands)

    options, section = _options_by_key(ctx.command), sections.get(str(ctx.command.name), {})
    relevant = {ctx.command.name, *(option.inherited_from for option in options.values())}
    known = {
        name: _options_by_key(cast(click.Command, group.get_command(ctx, name)))
        for name in sections.keys() & relevant
    }
    for name, known_options in known.items():
        for key in sections[name].keys() - known_options.keys():
            message = f"{sections[name][key].place}: {name} has no option {quote(key)}."
            raise _unknown_name(message, key, known_options)

    folder, values, places = Path(path).parent, {}, {}
    for key, option in options.items():
        parent = option.inherited_from
        if entry := section.get(key):
            values[key], places[key] = _value(option, key, entry, folder, ctx), entry.place
        elif parent and (entry := sections.get(parent, {}).get(key)):
            _value(known[parent][key], key, entry, folder, ctx)
            # A value that is valid only for the other command, such as eval's "all", is skipped.
            with suppress(click.UsageError):
                values[key], places[key] = _value(option, key, entry, folder, ctx), entry.place
    ctx.meta[__name__] = _Loaded(path, places)
    ctx.default_map = {
        str(options[key].name): value
        for key, value in values.items()
        if value is not None and not os.environ.get(_ENVIRONMENT.get(key, ""))
    }


def _options_by_key(command: click.Command) -> dict[str, Option]:
    options = (parameter for parameter in command.params if isinstance(parameter, Option))
    return {flag[2:]: option for option in options for flag in option.opts if flag[:2] == "--"}


def _value(
    option: click.Parameter, key: str, entry: "Entry", folder: Path, ctx: click.Context
) -> Any:
    """The entry as it would be typed after its flag. A syntax error names its line in the file."""
    try:
        value: Any = entry.text()
        if isinstance(value, str) and isinstance(option.type, types.InputPath):
            path = folder / Path(value).expanduser()
            are_names = isinstance(option.type, types.ClassNames) and is_a_list_of_names(value)
            value = value if are_names and not path.exists() else str(path)
        if isinstance(value, str) and option.multiple:
            value = [value]
        takes_list = option.multiple or isinstance(option.type, types.CommaList | types.ClassNames)
        if isinstance(value, list) and not takes_list:
            raise ObbError(f"{entry.place}: {key} takes one value, not a list.")
        option.type_cast_value(ctx, value)
    except click.BadParameter as error:
        raise click.UsageError(printable(f"{entry.place}: {key}: {error.message}")) from None
    except ObbError as error:
        raise click.UsageError(printable(str(error))) from None
    return value


def _unknown_name(message: str, name: str, known: Collection[str]) -> click.UsageError:
    """The error for an unknown command or key, with a suggestion."""
    from difflib import get_close_matches

    name = name.lower()
    synonyms = [key for key in known if name in _NAMES_IN_OTHER_TOOLS.get(key, ())]
    if name.startswith("no-") and name[3:] in known:
        remedy = f"Write '{name[3:]}: false'."
    elif nearest := synonyms or get_close_matches(name, known, 1, cutoff=0.4):
        opposite = ", which has the opposite meaning" if name == "normalized" else ""
        remedy = f"Did you mean {quote_list(nearest)}{opposite}?"
    else:
        remedy = f"Choose from {quote_list(known, 50)}."
    return click.UsageError(printable(f"{message} {remedy}"))

"""`--config`: a file's values as the defaults of a command's options."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
from click.core import ParameterSource

from obbtool.cli.options import types
from obbtool.cli.options.bundles import Flag
from obbtool.core.errors import ObbError, listed, printable, quoted
from obbtool.io.classes import is_a_list_of_names
from obbtool.io.files.source import STDIN, InputFile

if TYPE_CHECKING:
    from obbtool.cli.options.config_file import Entry

_ENVIRONMENT = {"backend": "OBBTOOL_BACKEND", "threads": "OBBTOOL_THREADS"}
"""What outranks a config, though not a flag."""
_OTHER_NAMES = {
    "iou": ("nms-threshold", "iou-threshold", "iou-thr", "iou-thres", "threshold"),
    "eta": ("nms-eta",),
    "pixel-inclusive": ("normalized",),
    "score-threshold": ("conf", "conf-thres", "score-thr"),
    "keep-top-k": ("max-det", "max-per-img"),
    "level-top-k": ("nms-pre",),
    "image-size": ("imgsz", "img-size"),
    "rotations": ("angles",),
}
"""What other tools call a key. By spelling alone, these would lead to the wrong one."""
_REMARK = "obbtool.config.remark"


class Option(click.Option):
    """An option that a config may set."""

    lender: str | None = None
    """Another command whose section may set it too."""


def load(ctx: click.Context, param: click.Parameter, paths: tuple[str, ...]) -> None:
    """Runs before the other options are read."""
    if not paths or ctx.resilient_parsing:
        return
    if (path := paths[0]) == STDIN or len(paths) > 1:
        raise click.UsageError("--config takes one file.")
    from obbtool.cli.options.config_file import read_config

    try:
        sections = read_config(InputFile(path))
    except ObbError as error:
        raise click.ClickException(printable(str(error))) from None
    group = cast(click.Group, ctx.find_root().command)
    for name in sections.keys() - set(commands := group.list_commands(ctx)):
        raise _refusal(f"{path}: {quoted(name)} is not a command.", name, commands)

    options, own = _options(ctx.command), sections.get(str(ctx.command.name), {})
    lenders = {option.lender for option in options.values()}
    known = {
        name: _options(cast(click.Command, group.get_command(ctx, name)))
        for name in sections.keys() & {ctx.command.name, *lenders}
    }
    for name, theirs in known.items():
        for key in sections[name].keys() - theirs.keys():
            fault = f"{sections[name][key].place}: {name} has no option {quoted(key)}."
            raise _refusal(fault, key, theirs)

    folder, values = Path(path).parent, {}
    for key, option in options.items():
        if key in own:
            values[key] = _value(option, key, own[key], folder, ctx)
        elif option.lender and (entry := sections.get(option.lender, {}).get(key)):
            _value(known[option.lender][key], key, entry, folder, ctx)
            with suppress(click.UsageError):  # It suits the lender alone, as eval's "all" does.
                values[key] = _value(option, key, entry, folder, ctx)
    if not values:
        ctx.meta[_REMARK] = f"{path} sets nothing for {ctx.command.name}."
    ctx.default_map = {
        str(options[key].name): value
        for key, value in values.items()
        if value is not None and not os.environ.get(_ENVIRONMENT.get(key, ""))
    }


FLAG = Flag(
    type=types.PATH,
    metavar="FILE",
    multiple=True,
    is_eager=True,
    expose_value=False,
    callback=load,
    help="Take options from a YAML file. Flags win, and each switch has a --no- form for that.",
)


def remark(ctx: click.Context) -> str | None:
    """What the user should know about the config in use."""
    return ctx.meta.get(_REMARK)


def _options(command: click.Command) -> dict[str, Option]:
    """By the keys that a config may set."""
    settable = (p for p in command.params if isinstance(p, Option) and p.expose_value)
    return {flag[2:]: option for option in settable for flag in option.opts if flag[:2] == "--"}


def _value(
    option: click.Parameter, key: str, entry: "Entry", folder: Path, ctx: click.Context
) -> Any:
    """The entry as its flag would be typed. It is tried here, where its line is known."""
    try:
        value: Any = entry.text()
        if isinstance(value, str) and isinstance(option.type, types.InputPath):
            path = folder / Path(value).expanduser()
            are_names = isinstance(option.type, types.ClassFile) and is_a_list_of_names(value)
            value = value if are_names and not path.exists() else str(path)
        if isinstance(value, str) and option.multiple:
            value = [value]
        if isinstance(value, list) and not (option.multiple or hasattr(option.type, "item")):
            raise ObbError(f"{entry.place}: {key} takes one value, not a list.")
        option.type_cast_value(ctx, value)
    except click.BadParameter as error:
        raise click.UsageError(printable(f"{entry.place}: {key}: {error.message}")) from None
    except ObbError as error:
        raise click.UsageError(printable(str(error))) from None
    return value


def _refusal(fault: str, name: str, known: Collection[str]) -> click.UsageError:
    from difflib import get_close_matches

    typed = name.lower()
    elsewhere = [key for key, others in _OTHER_NAMES.items() if typed in others and key in known]
    if typed.startswith("no-") and typed[3:] in known:
        remedy = f"Write '{typed[3:]}: false'."
    elif nearest := elsewhere or get_close_matches(typed, known, 1, cutoff=0.4):
        remedy = (
            f"Did you mean {listed(nearest)}{', its opposite' if typed == 'normalized' else ''}?"
        )
    else:
        remedy = f"Choose from {listed(known, 50)}."
    return click.UsageError(printable(f"{fault} {remedy}"))


def is_typed(flag: str) -> bool:
    """Whether the running command got this flag on its command line, and not from a config."""
    ctx = click.get_current_context()
    name = str(_options(ctx.command)[flag.removeprefix("--")].name)
    return ctx.get_parameter_source(name) == ParameterSource.COMMANDLINE

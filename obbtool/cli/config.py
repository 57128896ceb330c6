"""`--config`: a file's values as the defaults of a command's options."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from obbtool.errors import ObbError, listed, printable, quoted
from obbtool.formats.source import STDIN, InputFile

if TYPE_CHECKING:
    from obbtool.formats.config import Entry

_ENVIRONMENT = {"backend": "OBBTOOL_BACKEND", "threads": "OBBTOOL_THREADS"}
"""What outranks a config, though not a flag."""
_REMARK = "obbtool.config.remark"


class InputPath(click.Path):
    """A file to read. In a config, it is relative to the config's own folder."""


class Borrowed(click.Option):
    """An option that a config may also set in the section of the command that lends it."""

    def __init__(self, *names: Any, lender: str, **how: Any) -> None:
        super().__init__(*names, **how)
        self.lender = lender


def load(ctx: click.Context, param: click.Parameter, path: str | None) -> None:
    """Runs before the other options are read."""
    if path is None or ctx.resilient_parsing:
        return
    if path == STDIN:
        raise click.UsageError("--config needs a file.")
    from obbtool.formats.config import read_config

    try:
        sections = read_config(InputFile(path))
    except ObbError as error:
        raise click.ClickException(printable(str(error))) from None
    root = ctx.find_root()
    commands = root.command.list_commands(root)  # type: ignore[attr-defined]
    for name in sections.keys() - set(commands):
        raise _refusal(f"{path}: {quoted(name)} is not a command.", name, commands)

    options = {key: option for option in ctx.command.params for key in _keys(option)}
    own = sections.get(str(ctx.command.name), {})
    for key in own.keys() - options.keys():
        fault = f"{own[key].place}: {ctx.command.name} has no option {quoted(key)}."
        raise _refusal(fault, key, options)
    borrowed = {
        key: entry
        for key, option in options.items()
        if isinstance(option, Borrowed) and (entry := sections.get(option.lender, {}).get(key))
    }
    if not own and not borrowed:
        ctx.meta[_REMARK] = f"{path} sets nothing for {ctx.command.name}."
    ctx.default_map = {
        str(options[key].name): value
        for key, entry in (borrowed | own).items()
        if (value := _value(options[key], key, entry, Path(path).parent, ctx)) is not None
        and not os.environ.get(_ENVIRONMENT.get(key, ""))
    }


def remark() -> str | None:
    """What the user should know about the config in use."""
    return click.get_current_context().meta.get(_REMARK)


def prefer_flags(values: dict[str, Any], *alternatives: Sequence[str]) -> None:
    """If a flag has chosen one of these sets of options, forget the config's say on the others."""
    source = click.get_current_context().get_parameter_source

    def is_flagged(name: str) -> bool:
        return source(name) == ParameterSource.COMMANDLINE and values[name] is not False

    others = [names for names in alternatives if not any(map(is_flagged, names))]
    if len(others) < len(alternatives):
        values |= {name: None for names in others for name in names}


def _keys(option: click.Parameter) -> list[str]:
    if not (isinstance(option, click.Option) and option.expose_value):
        return []
    return [flag[2:] for flag in option.opts if flag.startswith("--")]


def _value(
    option: click.Parameter, key: str, entry: "Entry", folder: Path, ctx: click.Context
) -> Any:
    """The entry as its flag would be typed. It is tried here, where its line is known."""
    try:
        value: Any = entry.text()
        if isinstance(value, str) and isinstance(option.type, InputPath):
            value = str(folder / Path(value).expanduser())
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

    nearest: Iterable[str] = get_close_matches(name.lower(), known, 1, cutoff=0.4)
    remedy = f"Did you mean {listed(nearest)}?" if nearest else f"Choose from {listed(known, 50)}."
    return click.UsageError(printable(f"{fault} {remedy}"))

"""`--config`: a file's values as the defaults of a command's options."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
from click.core import ParameterSource

from obbtool.errors import ObbError, listed, printable, quoted
from obbtool.files.sink import is_stream
from obbtool.files.source import STDIN, InputFile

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


class InputPath(click.Path):
    """A file to read. In a config, it is relative to the config's own folder."""


class Borrowed(click.Option):
    """An option that a config may also set in the section of the command that lends it."""

    def __init__(self, *names: Any, lender: str, **how: Any) -> None:
        super().__init__(*names, **how)
        self.lender = lender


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
    lenders = {option.lender for option in options.values() if isinstance(option, Borrowed)}
    for name in sections.keys() & {ctx.command.name, *lenders}:
        known = _options(cast(click.Command, group.get_command(ctx, name)))
        for key in sections[name].keys() - known.keys():
            fault = f"{sections[name][key].place}: {name} has no option {quoted(key)}."
            raise _refusal(fault, key, known)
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


def check_can_be_written(path: str, sections: Collection[str]) -> None:
    """Refuse a name that is no config's, and a config that would lose its other sections."""
    from obbtool.cli.options.config_file import read_config

    if not (is_stream(path) or Path(path).suffix.lower() in (".yaml", ".yml")):
        raise click.UsageError("a config's name must end with .yaml.")
    with suppress(ObbError):
        held = read_config(InputFile(path)) if Path(path).is_file() else {}
        if others := sorted(held.keys() - set(sections)):
            fault = f"{path} would lose its {listed(others)} sections. Write to a new file."
            raise click.UsageError(printable(fault))


def remark() -> str | None:
    """What the user should know about the config in use."""
    return click.get_current_context().meta.get(_REMARK)


def is_flagged(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def prefer_flags(values: dict[str, Any], *alternatives: Sequence[str]) -> None:
    """If a flag has chosen one of these sets of options, forget the config's say on the others."""

    def is_chosen(name: str) -> bool:
        return is_flagged(name) and values[name] is not False

    others = [names for names in alternatives if not any(map(is_chosen, names))]
    if len(others) < len(alternatives):
        values |= {name: None for names in others for name in names}


def _options(command: click.Command) -> dict[str, click.Option]:
    """By the keys that a config may set."""
    settable = (p for p in command.params if isinstance(p, click.Option) and p.expose_value)
    return {flag[2:]: option for option in settable for flag in option.opts if flag[:2] == "--"}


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

    typed = name.lower()
    elsewhere = [key for key, others in _OTHER_NAMES.items() if typed in others and key in known]
    if typed.startswith("no-") and typed[3:] in known:
        remedy = f"Write '{typed[3:]}: false'."
    elif nearest := elsewhere or get_close_matches(typed, known, 1, cutoff=0.4):
        remedy = f"Did you mean {listed(nearest)}{', its opposite' * (typed == 'normalized')}?"
    else:
        remedy = f"Choose from {listed(known, 50)}."
    return click.UsageError(printable(f"{fault} {remedy}"))

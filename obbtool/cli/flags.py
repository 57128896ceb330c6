"""A command's flags, derived from a function of the library.

The signature gives each flag's name, type and default. The docstring gives its choices and its
help. So a new keyword of the function is a new flag, and a new key in a config.
"""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import click

from obbtool.cli import types


class Argument(NamedTuple):
    """A positional argument. The metavar "NAME..." takes several values; "[NAME]" is optional."""

    metavar: str
    type: "click.ParamType[Any]" = types.PATH


class Flag(NamedTuple):
    """One option of a command."""

    help: str
    type: "click.ParamType[Any]" = click.BOOL
    """The default makes a switch, which takes no value and also has a --no- form."""
    section: str = "Output"
    """The heading that it has in --help."""
    default: Any = None
    """The default that the help shows. Only the flags that are given reach the library."""
    names: Sequence[str] = ()
    """Its spellings, if it is not named after its keyword."""
    metavar: str | None = None
    lists_choices: bool = True
    """Whether --help lists the choices, if the description does not."""
    multiple: bool = False
    required: bool = False
    finish: Callable[[Any], Any] | None = None
    """Turns the parsed value into the keyword's value, if they differ."""
    overrides: Sequence[str] = ()
    """If this flag is on the command line, the config's values for these flags are not used."""
    alternative_to: Sequence[str] = ()
    """As `overrides`, but in both directions."""
    inherited_from: str | None = None
    """Another command, whose section of a config sets this flag too."""


Flags = dict[str, Flag]
"""Flags by keyword."""
Keywords = dict[str, Any]
"""The values of the flags that were given, by keyword."""

_TYPES_BY_ANNOTATION: list[tuple[str, "click.ParamType[Any]"]] = [
    ("^bool", click.BOOL),
    ("ClassList", types.CLASS_NAMES),
    ("FilePath", types.INPUT),
    ("TableLike", types.INPUT),
    ("Mapping[str, float]", types.NUMBERS_BY_CLASS),
    ("Iterable[float]", types.NUMBERS),
    ("Iterable[str | int]", types.CommaList(types.IndexOrName())),
    ("Iterable[str]", types.WORDS),
    ("^tuple[float, float]", types.SIZE),
    ("^tuple[int, int]", types.SIZE),
    ("^str | int", types.IndexOrName()),
    ("^str", click.STRING),
    ("^float", types.NUMBER),
    ("^int", click.INT),
]
"""The first text that is found in a parameter's annotation gives the type of its flag.

^ marks the start of the annotation, and a Sequence counts as an Iterable. Regular expressions would
take a millisecond to compile.

The annotation is matched as text, so its module needs `from __future__ import annotations`.
"""

_DOCSTRING_ENTRY = re.compile(r"^(\w[\w, ]*?)(?: : (.*))?\n((?:    .*(?:\n|$))+)", re.MULTILINE)
"""A numpydoc entry: its names, its type, and the first paragraph of its description."""


def flags_of(
    function: Callable[..., Any],
    section: str,
    only: Collection[str] = (),
    without: Collection[str] = (),
    **changes: Mapping[str, Any],
) -> Flags:
    """Make a flag of each of a function's parameters that has a default, or of those in `only`.

    `changes` gives, by keyword, the fields of `Flag` that cannot be derived.
    """
    parameters, entries = _describe(function)
    if not only:
        optional = (name for name, given in parameters.items() if given.default is not given.empty)
        only = [name for name in optional if name not in (*without, "backend")]
    flags = {}
    for name in only:
        parameter, changed = parameters[name], changes.get(name, {})
        # Under `python -OO` there are no docstrings, and so no help and no choices.
        documented_type, text = entries.get(name, ("", ""))
        flag = Flag(
            " ".join(text.split()),
            changed.get("type") or _type_of(parameter, documented_type),
            section,
            None if parameter.default is parameter.empty else parameter.default,
        )
        if flag.type is types.NUMBERS_BY_CLASS:
            flag = flag._replace(multiple=True, finish=types.join_by_class)
        flags[name] = flag._replace(**changed)
    return flags


def defaults_of(flags: Flags) -> Keywords:
    return {keyword: flag.default for keyword, flag in flags.items()}


def change_all(flags: Flags, **changes: Any) -> Flags:
    return {keyword: flag._replace(**changes) for keyword, flag in flags.items()}


@cache
def _describe(
    function: Callable[..., Any],
) -> tuple[Mapping[str, inspect.Parameter], dict[str, tuple[str, str]]]:
    """The function's parameters, and the documented type and description of each."""
    documentation = (inspect.getdoc(function) or "").partition("\nReturns\n")[0]
    entries = {
        name: (documented_type, text)
        for names, documented_type, text in _DOCSTRING_ENTRY.findall(documentation)
        for name in names.split(", ")
    }
    return inspect.signature(function).parameters, entries


def _type_of(parameter: inspect.Parameter, documented_type: str) -> "click.ParamType[Any]":
    if documented_type.startswith("{"):
        return types.choice(documented_type.partition("}")[0].split('"')[1::2])
    annotation = "^" + parameter.annotation.replace("Sequence[", "Iterable[")
    for text, value_type in _TYPES_BY_ANNOTATION:
        if text in annotation:
            return value_type
    raise TypeError(f"cannot derive a flag from `{parameter}`. Give its type to `flags_of`.")

"""The syntax of the values of flags. Their ranges are checked by the library."""

import re
from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any

import click

from obbtool.core.classes import parse_label
from obbtool.core.errors import quote


class InputPath(click.Path):
    """A file to read. In a config, it is relative to the config's folder."""


class ClassNames(InputPath):
    """A file of class names, or the names themselves."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if isinstance(value, list) else super().convert(value, param, ctx)


class Number(click.types.FloatParamType):
    """A number, which may be written as a fraction such as 1/16."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        numerator, slash, denominator = str(value).partition("/")
        try:
            return float(numerator) / (float(denominator) if slash else 1)
        except (ValueError, ZeroDivisionError):
            self.fail(f"{quote(value)} is not a number.", param, ctx)


class IndexOrName(click.types.StringParamType):
    """A name, or an index if it consists of digits."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return parse_label(str(value))


class Pair(click.types.StringParamType):
    """Two values as WxH. A single value stands for both, unless `needs_both` is set."""

    name = "WxH"

    def __init__(self, side: "click.ParamType[Any]", needs_both: bool = False) -> None:
        self.side, self.needs_both = side, needs_both

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parts = re.split("[xX\N{MULTIPLICATION SIGN}]", str(value))
        if not 1 + self.needs_both <= len(parts) <= 2 or "," in str(value):
            self.fail(f"{value} is not a width and a height, as in 1024x768.", param, ctx)
        sides = [self.side.convert(part.strip(), param, ctx) for part in parts]
        return sides[0], sides[-1]


class CommaList(click.types.StringParamType):
    """Values with commas between them, or a list of values in a config."""

    name = "list"

    def __init__(self, item: "click.ParamType[Any]") -> None:
        self.item = item

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parts = value.split(",") if isinstance(value, str) else value
        if not parts:
            self.fail("the list is empty.", param, ctx)
        return tuple(self.item.convert(str(part).strip(), param, ctx) for part in parts)


class Assignment(click.types.StringParamType):
    """KEY=VALUE, which becomes a pair. Unless `needs_key` is set, a bare value has the key None."""

    def __init__(self, value: "click.ParamType[Any]", example: str, needs_key: bool = True) -> None:
        self.value, self.example, self.needs_key = value, example, needs_key

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        key, equals, text = str(value).rpartition("=")
        if self.needs_key and not equals:
            self.fail(f"{value} is not of the form {self.example}.", param, ctx)
        return key.strip() if equals else None, self.value.convert(text.strip(), param, ctx)


def join_by_class(lists: Iterable[Iterable[tuple[Any, float]]]) -> dict[Any, float]:
    """Join the values of a repeated flag such as ship=0.3,harbor=0.5 into a dict."""
    numbers: dict[Any, float] = {}
    for name, number in chain.from_iterable(lists):
        if numbers.setdefault(name, number) != number:
            owner = "all classes" if name is None else quote(name)
            raise click.BadParameter(f"it has two numbers for {owner}. Keep one.")
    return numbers


def choice(names: Collection[str]) -> "click.Choice[str]":
    return click.Choice(list(names))


# A missing file is bad input, which the library reports. These types only give shell completion.
PATH = click.Path(allow_dash=True, readable=False)
INPUT = InputPath(allow_dash=True, readable=False)
CLASS_NAMES = ClassNames(allow_dash=True, readable=False)

NUMBER = Number()
NUMBERS = CommaList(NUMBER)
NUMBERS_BY_CLASS = CommaList(Assignment(NUMBER, "ship=0.3"))
FLOORS = CommaList(Assignment(NUMBER, "harbor=0.2", needs_key=False))
WORDS = CommaList(click.STRING)
SIZE = Pair(click.INT)

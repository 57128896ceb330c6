"""The kinds of value that options take."""

import math
import re
from typing import Any

import click

from obbtool.ops.rounding import MAX_DECIMALS


class InputPath(click.Path):
    """A file to read. In a config, it is relative to the config's own folder."""


PATH = click.Path(allow_dash=True, readable=False)
"""For completion only: a missing file is bad input, which the library reports, not bad usage."""
INPUT = InputPath(allow_dash=True, readable=False)
DECIMALS = click.IntRange(-MAX_DECIMALS, MAX_DECIMALS)
COUNT = click.IntRange(min=0)
LIMIT = click.IntRange(min=-1)
LIMIT.name = "count, or -1"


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


class Positive(click.types.FloatParamType):
    """A finite number above 0, which may be written as a fraction such as 1/16."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parts = [Number().convert(part, param, ctx) for part in str(value).split("/", 1)] + [1]
        if not all(0 < part < math.inf for part in parts):
            self.fail(f"{value} is not a finite number above 0.", param, ctx)
        return parts[0] / parts[1]


class Pair(click.types.StringParamType):
    """Two values as WxH, or one for both unless that could be a mistake."""

    name = "WxH"

    def __init__(self, side: "click.ParamType[Any]", needs_both: bool = False) -> None:
        self.side, self.needs_both = side, needs_both

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parts = re.split("[xX\N{MULTIPLICATION SIGN}]", str(value))
        if not 1 + self.needs_both <= len(parts) <= 2 or "," in str(value):
            self.fail(f"{value} is not a width and a height, as in 1024x768.", param, ctx)
        sides = [self.side.convert(part.strip(), param, ctx) for part in parts]
        return sides[0], sides[-1]


SIZE = Pair(click.IntRange(1, 10**9))


class CommaList(click.types.StringParamType):
    """Values of one type with commas between, or a config's list of them, as a tuple."""

    name = "list"

    def __init__(self, item: "click.ParamType[Any]") -> None:
        self.item = item

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parts = value.split(",") if isinstance(value, str) else value
        if not parts:
            self.fail("the list is empty.", param, ctx)
        return tuple(self.item.convert(str(part).strip(), param, ctx) for part in parts)


class Assignment(click.types.StringParamType):
    """KEY=VALUE, as a pair."""

    def __init__(self, value: "click.ParamType[Any]", example: str) -> None:
        self.value, self.example = value, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        key, equals, text = str(value).rpartition("=")
        if not equals:
            self.fail(f"{value} is not of the form {self.example}.", param, ctx)
        return key.strip(), self.value.convert(text.strip(), param, ctx)


class ClassFile(InputPath):
    """The file of class names, or the names themselves."""

    item = click.STRING

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if isinstance(value, list) else super().convert(value, param, ctx)

"""Parse a tile's name into its scene, its offset, and its scale or size."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from operator import itemgetter
from typing import NamedTuple

from obbtool.core.arguments import as_width_height
from obbtool.core.errors import OptionError, one_of, option, option_name, quote, quote_list
from obbtool.core.images import TILE_NAME, Size
from obbtool.core.names import Name

TILE_FIELDS = ("scale", "size")
SMALLEST_SIZE = 32
"""In a name's second field, a whole number of at least this is a size. No scale is that large."""
EXAMPLE_PATTERN = "{image}_*_{x}_{y}"

_NUMBER = r"\d{1,12}(?:\.\d{1,20})?"
_EXTENSION = r"\.[A-Za-z]\w*"
_PLACEHOLDERS = {
    "{image}": ".+",
    **dict.fromkeys(("{x}", "{y}", "{x2}", "{y2}"), f"-?{_NUMBER}"),
    **dict.fromkeys(("{scale}", "{size}", "{w}", "{h}"), _NUMBER),
}
_REQUIRED = ("{image}", "{x}", "{y}")
_WAYS_TO_GIVE_A_SIZE: tuple[set[str], ...] = (set(), {"{size}"}, {"{w}", "{h}"}, {"{x2}", "{y2}"})


class TilePosition(NamedTuple):
    """Where a tile lies in its scene. The scale or the size is None if the name does not say."""

    x: float
    y: float
    scale: float | None
    size: Size | None


Tiles = Mapping[Name, tuple[str, TilePosition]]
"""For each tile's name: its scene, and its position in that scene."""


class TileNaming(NamedTuple):
    """How tiles are named: by default `image__field__x___y`, with a scale or a size as field."""

    regex: re.Pattern[str] = TILE_NAME
    fields: tuple[str, ...] = ("image", "field", "x", "y")
    """The meaning of each group of the regex."""
    field_meaning: str | None = None
    pattern: str | None = None
    default_size: Size | None = None
    """The size of a tile whose name gives none."""

    def parse(self, names: Iterable[Name]) -> Tiles:
        """Parse the names of tiles, and leave out all other names."""
        groups = {field: group for group, field in enumerate(self.fields, 1)}
        image, others = groups.pop("image"), itemgetter(*groups.values())

        @cache  # Thousands of tiles have the same positions.
        def position_of(numbers: tuple[str, ...]) -> TilePosition | None:
            return self._position(dict(zip(groups, map(float, numbers), strict=True)))

        texts = [name for name in names if isinstance(name, str)]
        return {
            match.string: (match[image], position)
            for match in map(self.regex.fullmatch, texts)
            if match and (position := position_of(others(match)))
        }

    def _position(self, given: dict[str, float]) -> TilePosition | None:
        """Interpret the numbers of a name. Returns None if the scale or the size is not above 0."""
        if (field := given.get("field")) is not None:
            is_size = field >= SMALLEST_SIZE and field.is_integer()
            given[self.field_meaning or ("size" if is_size else "scale")] = field
        x, y, scale, size = given["x"], given["y"], given.get("scale"), self.default_size
        if "size" in given:
            size = given["size"], given["size"]
        elif "w" in given:
            size = given["w"], given["h"]
        elif "x2" in given:
            size = given["x2"] - x, given["y2"] - y
        if scale == 0 or (size and min(size) <= 0):
            return None
        return TilePosition(x, y, scale, size)


def tile_naming(
    tile_field: str | None, tile_pattern: str | None, tile_size: Size | float | None = None
) -> TileNaming:
    """Check the options of `merge` that describe the tiles' names.

    >>> naming = tile_naming(None, "{image}_*_{x}_{y}")
    >>> list(naming.parse(["north_bay_7_512_0.png", "harbour"]).values())
    [('north_bay', TilePosition(x=512.0, y=0.0, scale=None, size=None))]
    """
    size = None if tile_size is None else as_width_height(tile_size, "tile_size")
    if tile_pattern is None:
        meaning = None if tile_field is None else one_of("tile field", tile_field, TILE_FIELDS)
        return TileNaming(field_meaning=meaning, default_size=size)
    if tile_field is not None:
        raise OptionError(
            f"{option('tile_field')} cannot be used with {option('tile_pattern')}. Put "
            f"{{{tile_field}}} in the pattern instead."
        )
    pieces = re.split(r"(\{[^{}]*\}|\*)", re.sub(f"{_EXTENSION}$", "", str(tile_pattern)))
    literals, fields = pieces[0::2], pieces[1::2]
    if problem := _find_problem(literals, fields):
        raise OptionError(
            f"{option_name('tile_pattern')} is {quote(tile_pattern)}, but {problem}, as in "
            f"{quote(EXAMPLE_PATTERN)}."
        )
    keys = tuple(field[1:-1] for field in fields if field != "*")
    return TileNaming(_compile_pattern(literals, fields), keys, None, tile_pattern, size)


def _find_problem(literals: list[str], fields: list[str]) -> str | None:
    """What is wrong with a pattern and how to fix it, or None if it is valid."""
    named = [field for field in fields if field != "*"]
    if unknown := [field for field in named if field not in _PLACEHOLDERS]:
        return f"{unknown[0]} is not a known field. Use * or any of {quote_list(_PLACEHOLDERS, 10)}"
    if not set("{}").isdisjoint("".join(literals)):
        return "a brace is not closed or not opened. Put each field between braces"
    if not set(_REQUIRED) <= set(named) or len(set(named)) < len(named):
        return "a field is missing or repeated. Use {image}, {x} and {y}, and use no field twice"
    if not all(literals[1:-1]):
        return (
            "two of its fields have no separator. Separate them with the same character as in the "
            "tile names"
        )
    if set(named) - {*_REQUIRED, "{scale}"} not in _WAYS_TO_GIVE_A_SIZE:
        return (
            "the tile's size must be given in only one way: as {size}, as {w} and {h}, or as {x2} "
            "and {y2}. Put * for the other fields"
        )
    return None


def _compile_pattern(literals: list[str], fields: list[str]) -> re.Pattern[str]:
    """Only {image} matches any text, and `*` never backtracks, so that matching stays fast."""
    separators = {c for c in "".join(literals) if not c.isalnum()}
    parts = [re.escape(literals[0])]
    for field, after in zip(fields, literals[1:], strict=True):
        if field == "*":
            parts.append(f"[^{re.escape(''.join(sorted(separators)) + after[:1])}]++")
        else:
            parts.append(f"({_PLACEHOLDERS[field]})")
        parts.append(re.escape(after))
    return re.compile("".join(parts) + f"(?:{_EXTENSION})?", re.ASCII)

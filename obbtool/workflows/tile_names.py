"""What a tile's name says: the image that it was cut from, where, and at what scale or size."""

import re
from typing import NamedTuple

from obbtool.core.errors import ObbError, argument, checking_options, listed, one_of, option, quoted
from obbtool.core.images import TILE_NAME, Size
from obbtool.core.names import Name

TILE_FIELDS = ("scale", "size")
SMALLEST_SIZE = 32
"""A whole second field from here up is a tile's size; nobody enlarges an image that much."""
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


class Cut(NamedTuple):
    """Where a tile was cut. None stands for what its name does not say."""

    x: float
    y: float
    scale: float | None
    size: Size | None


class TileNaming(NamedTuple):
    """By default `image__field__x___y`, where the field is a scale or a size."""

    regex: re.Pattern[str] = TILE_NAME
    fields: tuple[str, ...] = ("image", "field", "x", "y")
    """What each group of the regex is."""
    field_meaning: str | None = None
    pattern: str | None = None

    def split(self, name: Name) -> tuple[str, tuple[str, ...]] | None:
        """The image, and the other fields for `cut`, which thousands of tiles have in common."""
        if not (isinstance(name, str) and (found := self.regex.fullmatch(name))):
            return None
        groups, place = found.groups(), self.fields.index("image")
        return groups[place], groups[:place] + groups[place + 1 :]

    def cut(self, fields: tuple[str, ...]) -> Cut | None:
        """None if the scale or the size is not above 0."""
        keys = [key for key in self.fields if key != "image"]
        given = dict(zip(keys, map(float, fields), strict=True))
        if (field := given.get("field")) is not None:
            is_size = field >= SMALLEST_SIZE and field.is_integer()
            given[self.field_meaning or ("size" if is_size else "scale")] = field
        x, y, scale, size = given["x"], given["y"], given.get("scale"), None
        if "size" in given:
            size = given["size"], given["size"]
        elif "w" in given:
            size = given["w"], given["h"]
        elif "x2" in given:
            size = given["x2"] - x, given["y2"] - y
        return None if scale == 0 or (size and min(size) <= 0) else Cut(x, y, scale, size)


@checking_options()
def tile_naming(tile_field: str | None, tile_pattern: str | None) -> TileNaming:
    """The keywords of `merge`, checked.

    >>> naming = tile_naming(None, "{image}_*_{x}_{y}")
    >>> naming.split("north_bay_7_512_0.png")
    ('north_bay', ('512', '0'))
    """
    if tile_pattern is None:
        meaning = None if tile_field is None else one_of("tile field", tile_field, TILE_FIELDS)
        return TileNaming(field_meaning=meaning)
    if tile_field is not None:
        raise ObbError(
            f"{option('tile_field')} cannot go with {option('tile_pattern')}. Put "
            f"{{{tile_field}}} in the pattern instead."
        )
    pieces = re.split(r"(\{[^{}]*\}|\*)", re.sub(f"{_EXTENSION}$", "", str(tile_pattern)))
    literals, fields = pieces[0::2], pieces[1::2]
    if fault := _fault(literals, fields):
        raise ObbError(
            f"{argument('tile_pattern')} is {quoted(tile_pattern)}, but {fault}, as in "
            f"{quoted(EXAMPLE_PATTERN)}."
        )
    keys = tuple(field[1:-1] for field in fields if field != "*")
    return TileNaming(_regex(literals, fields), keys, pattern=tile_pattern)


def _fault(literals: list[str], fields: list[str]) -> str | None:
    named = [field for field in fields if field != "*"]
    if unknown := [field for field in named if field not in _PLACEHOLDERS]:
        return f"{unknown[0]} means nothing. Use * or any of {listed(_PLACEHOLDERS, 10)}"
    if not set("{}").isdisjoint("".join(literals)):
        return "a brace is not closed or not opened. Put each field in a pair"
    if not set(_REQUIRED) <= set(named) or len(set(named)) < len(named):
        return "it must hold {image}, {x} and {y}, and no name twice"
    if not all(literals[1:-1]):
        return "two of its fields touch. Put the names' separator between them"
    if set(named) - {*_REQUIRED, "{scale}"} not in _WAYS_TO_GIVE_A_SIZE:
        return "a size is {size}, or {w} and {h}, or {x2} and {y2}. Put * for the other fields"
    return None


def _regex(literals: list[str], fields: list[str]) -> re.Pattern[str]:
    """Only the image is open-ended, and `*` never backtracks, so that matching stays quick."""
    separators = {c for c in "".join(literals) if not c.isalnum()}
    parts = [re.escape(literals[0])]
    for field, after in zip(fields, literals[1:], strict=True):
        if field == "*":
            parts.append(f"[^{re.escape(''.join(sorted(separators)) + after[:1])}]++")
        else:
            parts.append(f"({_PLACEHOLDERS[field]})")
        parts.append(re.escape(after))
    return re.compile("".join(parts) + f"(?:{_EXTENSION})?", re.ASCII)

"""Find whatever looks like geometry among an object's fields, without knowing their layout."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from obbtool.core.arrays import Floats, Indices, ObjectArray
from obbtool.io.files.columns import is_number

_MAX_DEPTH = 8
_ANGLE_WORDS = (
    r"angle\w*|ang|rot|rotat(e|ion|ions)|theta|phi|yaw|heading|orientation|direction|tilt|skew"
    r"|bearing|azimuth|deg|degrees|rad|radians"
)
_ANGLE = re.compile(rf"\b({_ANGLE_WORDS})\b")
_SHAPE = re.compile(
    r"(box(es)?|bbx|obb|rect\w*|corner\w*|point\w*|pts|poly\w*|quad\w*|vert(ex|ices)|coord\w*"
    r"|contour\w*|outline|segment\w*|geom\w*|shape|ring|wkt|xy\w*)\b"
)
_UNRELATED = re.compile(
    r"\b(sun|solar|nadir|view\w*|look|incidence|grazing|camera|image|img|key ?points?|kpts?"
    r"|landmarks?|parts?)\b"
)
"""The angle of the sun is not the box's angle, and an object's keypoints are not its corners."""
_AXIS = re.compile(r"\bc?([xy])(?:min|max|[tb][lr]|c)?\b")
_EDGE = re.compile(r"\b(left|right|top|bottom)$")
_SIDE = re.compile(r"\b(?:(w|h)|(w)idth|(h)eight)\b")
_AXIS_OF_EDGE = {"left": "x", "right": "x", "top": "y", "bottom": "y"}
_POSITION = re.compile(
    r"\b(\d+|top|bottom|left|right|[tb][lr]|min|max|cent(er|re)|p|pt|point|corner)\b"
)
_ANGLE_TEXT = re.compile(r"\s*([-+]?\d+(?:[.,]\d+)?)\s*(?:°|deg\w*|rad\w*)?\s*")
_FOUR_NUMBERS = re.compile(r"(?<![\d.])(?:\d[\d.]*+[^\d\n]++){3}\d")
_BETWEEN_NUMBERS = re.compile(r"(?:[][(),;\s]|^(?:POLYGON|array|tensor)|dtype=[\w.]+)+")


class _Clue(NamedTuple):
    """Numbers that may be geometry: one is an angle, four or five a box, and more are corners."""

    key: str
    """The field's name, with dots if it is nested. For a group of fields it is "first..last"."""
    numbers: list[float]
    is_named: bool
    """Whether the name says that it is geometry. Otherwise only the numbers suggest it."""


class ClueColumn(NamedTuple):
    """The rows in which a field may hold geometry of one length, and their numbers."""

    key: str
    rows: Indices
    numbers: Floats
    is_named: bool


def _clues_in_fields(
    fields: Mapping[str, Any], path: str = "", depth: int = 0, within: str | None = None
) -> Iterator[_Clue]:
    """Yield the geometry among some fields, at any depth. An angle of 0 is left out.

    `within` is the meaning of the parent field, for nested fields whose names mean nothing.

    >>> list(_clues_in_fields({"id": 7, "attributes": {"rotation": "30", "sun_angle": 12}}))
    [_Clue(key='attributes.rotation', numbers=[30.0], is_named=True)]
    """
    for keys in _coordinate_groups(tuple(fields)):
        if numbers := _group_numbers(fields, keys):
            yield _Clue(f"{path}{keys[0]}..{keys[-1]}", numbers, True)
    for key, value in fields.items():
        if value and (meaning := _meaning_of_name(key) or within) != "other" and depth < _MAX_DEPTH:
            yield from _clues_in_value(f"{path}{key}", meaning, value, depth)


def find_shape_keys(document: Mapping[str, Any], is_eager: bool, path: str = "") -> Iterator[str]:
    """Yield the keys under which a document seems to hold shapes.

    With `is_eager`, any four numbers that stand together count as a shape.

    >>> list(find_shape_keys({"ships": [{"a": 1, "b": 2, "c": 3, "d": 4}]}, is_eager=True))
    ['ships']
    """
    if not path:
        clues = (clue for clue in _clues_in_fields(document) if len(clue.numbers) > 1)
        yield from (clue.key for clue in clues if clue.is_named or is_eager)
    if not is_eager or path.count(".") > _MAX_DEPTH:
        return
    for key, value in document.items():
        item = value[0] if isinstance(value, list) and value else value
        if isinstance(item, dict) and _meaning_of_name(key) != "other":
            if sum(len(parse_numbers(inner) or ()) for inner in item.values()) >= 4:
                yield path + key
            yield from find_shape_keys(item, is_eager, f"{path}{key}.")


def clues_in_columns(fields: Mapping[str, NDArray[Any]]) -> list[ClueColumn]:
    """Find the possible geometry in all rows, grouped by field and by the count of numbers."""
    groups = {key for keys in _coordinate_groups(tuple(fields)) for key in keys}
    found, searched = [], {}
    for key, column in fields.items():
        meaning = _meaning_of_name(key)
        if key in groups:
            searched[key] = column
        elif meaning == "other":
            continue
        elif column.dtype != object:
            numbers = column.reshape(len(column), -1)
            if numbers.shape[1] >= 4 or meaning == "angle":
                found.append(ClueColumn(key, np.arange(len(column)), numbers, bool(meaning)))
        elif meaning == "angle" or _may_hold_geometry(column):
            searched[key] = column

    # A scanner gives equal values as one object, so each needs to be searched only once.
    known: dict[tuple[int, ...], list[_Clue]] = {}
    by_field: dict[tuple[str, int, bool], dict[int, list[float]]] = defaultdict(dict)
    for row, values in enumerate(zip(*searched.values(), strict=True)):
        if (clues := known.get(identity := tuple(map(id, values)))) is None:
            pairs = zip(searched, values, strict=True)
            given = {key: value for key, value in pairs if value is not UNSET}
            clues = known[identity] = list(_clues_in_fields(given))
        for clue in clues:
            by_field[clue.key, len(clue.numbers), clue.is_named][row] = clue.numbers
    return found + [
        ClueColumn(key, np.array(list(rows)), np.array(list(rows.values())), is_named)
        for (key, _, is_named), rows in by_field.items()
    ]


def _may_hold_geometry(column: ObjectArray) -> bool:
    """A quick test of whether a column has four numbers together, or a nested angle."""
    if (types := set(map(type, column))).isdisjoint([str, list, dict]):
        return False
    are_texts = types.isdisjoint([list, dict])
    values = set(column) if are_texts else dict(zip(map(id, column), column, strict=True)).values()
    text = "\n".join(repr(value) for value in values)
    return bool(
        _FOUR_NUMBERS.search(text) or ("{" in text and re.search(_ANGLE_WORDS, text.lower()))
    )


def _clues_in_value(key: str, meaning: str | None, value: Any, depth: int) -> Iterator[_Clue]:
    if meaning != "angle" and not isinstance(value, list | dict | str):
        return
    if meaning == "angle" and isinstance(value, str) and (found := _ANGLE_TEXT.fullmatch(value)):
        value = found[1].replace(",", ".")
    if numbers := parse_numbers(value):
        if len(numbers) >= 4 or (meaning == "angle" and len(numbers) == 1 and numbers[0]):
            yield _Clue(key, numbers, meaning is not None)
        return
    if isinstance(value, str) and value.startswith(("{", "[{")):  # JSON, or a Python repr.
        with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            as_json = re.sub(r"\b(True|False|None)\b", "null", value.replace("'", '"'))
            yield from _clues_in_value(key, meaning, msgspec.json.decode(as_json), depth)
    within = meaning if meaning == "shape" else None
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            is_attribute = isinstance(item.get("name"), str) and "value" in item
            fields = {item["name"]: item["value"]} if is_attribute else item
            yield from _clues_in_fields(fields, f"{key}.", depth + 1, within)


def parse_numbers(value: Any, depth: int = 0) -> list[float] | None:
    """Flatten numbers or points, in lists, objects or text, to one list. Otherwise return None.

    >>> parse_numbers("[[1. 2.]\\n [3. 4.]]"), parse_numbers([{"x": 1, "y": 2}, {"y": 4, "x": 3}])
    ([1.0, 2.0, 3.0, 4.0], [1.0, 2.0, 3.0, 4.0])
    """
    if type(value) in (int, float):
        return [float(value)] if abs(value) < 1e150 else None
    if isinstance(value, str):
        words = _BETWEEN_NUMBERS.sub(" ", value).split()
        numbers = list(map(float, words)) if all(map(is_number, words)) else []
        return numbers if numbers and all(abs(n) < 1e150 for n in numbers) else None
    if depth >= _MAX_DEPTH or not value or not isinstance(value, list | tuple | dict):
        return None
    if isinstance(value, dict):
        return _as_points(value, depth)
    runs = [parse_numbers(item, depth + 1) or [] for item in value]
    return list(chain.from_iterable(runs)) if all(runs) else None


def _as_points(fields: dict[str, Any], depth: int) -> list[float] | None:
    """Flatten an object that holds only coordinates, or only points. Otherwise return None."""
    if fields.keys() == {"x", "y"}:
        return _interleave(
            parse_numbers(fields["x"], depth + 1), parse_numbers(fields["y"], depth + 1)
        )
    groups = _coordinate_groups(tuple(fields))
    if groups and len(groups[0]) == len(fields):
        return _group_numbers(fields, groups[0])
    points = [parse_numbers(point, depth + 1) or [] for point in fields.values()]
    are_points = len(points) > 2 and all(len(point) == 2 for point in points)
    return list(chain.from_iterable(points)) if are_points else None


def _group_numbers(fields: Mapping[str, Any], keys: tuple[str, ...]) -> list[float] | None:
    """The numbers under keys that alternate between x and y. Each key may hold a list."""
    xs, ys = (
        parse_numbers([fields[key] for key in keys[axis::2]], _MAX_DEPTH - 2) for axis in (0, 1)
    )
    numbers = _interleave(xs, ys)
    return numbers if numbers and len(numbers) >= 4 else None


def _interleave(xs: list[float] | None, ys: list[float] | None) -> list[float] | None:
    if xs and ys and len(xs) == len(ys):
        return list(chain.from_iterable(zip(xs, ys, strict=True)))
    return None


@lru_cache(maxsize=1024)
def _coordinate_groups(keys: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Group the keys of one shape, such as x1 to y4 or box_cx to box_h, in the order x, y, x, y."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key in sorted(keys, key=lambda key: [int(n[:9]) for n in re.findall("[0-9]+", key)]):
        words = _split_into_words(key)
        found = _AXIS.search(words) or _SIDE.search(words) or _EDGE.search(words)
        if found and _meaning_of_name(key) != "other":
            group = " ".join(
                _POSITION.sub("", words[: found.start()] + words[found.end() :]).split()
            )
            axis = found[found.lastindex or 0]
            groups[group][_AXIS_OF_EDGE.get(axis, axis)].append(key)
    ordered = []
    for by_axis in groups.values():
        if by_axis["x"] and len(by_axis["x"]) == len(by_axis["y"]):
            is_sized = len(by_axis["x"]) == len(by_axis["w"]) == len(by_axis["h"]) == 1
            points = chain.from_iterable(zip(by_axis["x"], by_axis["y"], strict=True))
            ordered.append((*points, *(by_axis["w"] + by_axis["h"] if is_sized else ())))
    return ordered


@lru_cache(maxsize=1024)
def _meaning_of_name(key: str) -> str | None:
    """What a field's name suggests: "angle", "shape", "other" (not about the box), or None."""
    words = _split_into_words(key)
    if _UNRELATED.search(words):
        return "other"
    return "angle" if _ANGLE.search(words) else "shape" if _SHAPE.search(words) else None


def _split_into_words(key: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", key)).lower()

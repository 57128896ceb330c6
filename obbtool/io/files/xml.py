"""Parse XML into elements that know their line numbers. Entities are never expanded or fetched."""

from codecs import BOM_UTF8
from functools import lru_cache
from itertools import filterfalse
from typing import Any, NoReturn, cast
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from obbtool.core.errors import ObbError, quote
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile

_MAX_DEPTH = 200


class Node:
    """An XML element that records which parts were read, so that `unread` can give the rest."""

    __slots__ = ("_element", "_lines", "_read")

    def __init__(self, element: Element, lines: dict[Element, int], read: set[object]) -> None:
        """A document's nodes share `lines` and `read`. An attribute's key is (element, name)."""
        self._element, self._lines, self._read = element, lines, read

    @property
    def tag(self) -> str:
        return self._element.tag

    @property
    def text(self) -> str:
        return self._element.text or ""

    @property
    def line(self) -> int:
        return self._lines[self._element]

    def each(self, path: str) -> list["Node"]:
        """Find all elements on a path. They no longer appear in this node's `unread`."""
        self._read.update(elements := self._element.findall(path))
        return [Node(element, self._lines, self._read) for element in elements]

    def has(self, path: str) -> bool:
        return self._find(path) is not None

    def has_anywhere(self, tag: str) -> bool:
        return next(self._element.iter(tag), None) is not None

    def tags_in(self, path: str = ".") -> list[str]:
        """The tags of the children of the first element on a path. Empty if there is none."""
        return [] if (element := self._find(path)) is None else [child.tag for child in element]

    def _find(self, path: str) -> Element | None:
        """Follow a path one step at a time, which is several times faster than one `find`."""
        element = self._element
        for step in path.split("/"):
            if (child := element.find(step)) is None:
                return None
            element = child
        return element

    def attribute(self, name: str) -> str:
        self._read.add((self._element, name))
        return self._element.get(name, "")

    def word(self, path: str) -> str | None:
        """The text of the element at a path, or of the attribute "@name". None if it is blank."""
        if path[0] == "@":
            return self.attribute(path[1:]).strip() or None
        if (element := self._find(path) if "/" in path else self._element.find(path)) is None:
            return None
        self._read.add(element)
        return (element.text or "").strip() or None

    def unread(self) -> dict[str, Any]:
        """The attributes and elements that have not been read, as nested dicts and lists."""
        return _unread_fields(self._element, self._read, 0)

    def numbers(self, paths: list[str], place: str) -> list[float]:
        """Read the number at each path. `place` begins the error message."""
        parent, names = _split_common_parent(*paths)
        element = self._find(parent) if parent else None
        given = paths if element is None else names
        node = self if element is None else Node(element, self._lines, self._read)
        words = [word or "" for word in map(node.word, given)]
        for word in filterfalse(is_number, words):
            path, found = paths[words.index(word)], quote(word) if word else "missing"
            raise ObbError(f"{place}: {path.lstrip('@')} is {found}, but must be a number.")
        return list(map(float, words))

    def coordinates(self) -> list[str]:
        """The coordinates of a point, from its x and y or from its text "x,y"."""
        named = [self.word(axis) or self.word(f"@{axis}") for axis in "xy"]
        if any(named):
            return [value or "" for value in named]
        return self.text.replace(",", " ").split()

    def difficulty(self, path: str = "difficult") -> dict[str, Any]:
        """The record's "difficult" entry, or an empty dict if the flag is not set."""
        flag = (self.word(path) or "0").lower()
        if flag in ("0", "false"):
            return {}
        return {"difficult": True if flag in ("1", "true") else flag}


@lru_cache(maxsize=64)
def _split_common_parent(*paths: str) -> tuple[str, list[str]]:
    """Return the parent that all the paths share, or "", and the last step of each path."""
    parents, _, names = zip(*(path.rpartition("/") for path in paths), strict=True)
    return parents[0] if len(set(parents)) == 1 else "", list(names)


def _unread_fields(element: Element, read: set[object], depth: int) -> dict[str, Any]:
    if read.issuperset(element) and not element.keys():
        return {}
    children: dict[str, list[Any]] = {}
    for child in filterfalse(read.__contains__, element if depth < _MAX_DEPTH else ()):
        fields = _unread_fields(child, read, depth + 1) if len(child) or child.keys() else None
        text = (child.text or "").strip()
        value = fields | {"value": text} if fields and text else fields or text
        children.setdefault(child.tag, []).append(value)
    rest: dict[str, Any] = {}
    for name, value in element.items():
        if (element, name) not in read:
            rest[name] = value
    for tag, values in children.items():
        rest[tag] = values if len(values) > 1 else values[0]
    return rest


def root(file: InputFile) -> Node:
    """The root element, parsed once for both format detection and reading."""
    if file.parsed is None:
        file.parsed = _parse(file)
    return cast(Node, file.parsed)


def _parse(file: InputFile) -> Node:
    # Many UTF-8 files declare another encoding, so the declaration is used only for other files.
    text = file.data.removeprefix(BOM_UTF8)
    is_utf8 = text.decode(errors="replace").encode() == text
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8" if is_utf8 else None)
    lines: dict[Element, int] = {}

    def start(tag: str, attributes: dict[str, str]) -> None:
        lines[builder.start(tag, attributes)] = parser.CurrentLineNumber + skipped

    def refuse(*_: object) -> NoReturn:
        raise ObbError(
            f"{file.name}, line {parser.CurrentLineNumber}: this file uses custom XML entities "
            "(such as &name;), which obbtool does not read. Replace each entity with its text."
        )

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    blank = text[: len(text) - len(text.lstrip())]  # A declaration must come first.
    skipped = blank.count(b"\n")
    try:
        parser.Parse(text[len(blank) :], True)
    except expat.ExpatError as error:
        remedy = "check whether it is truncated" if is_utf8 else "save it as UTF-8"
        raise ObbError(
            f"{file.name}, line {error.lineno + skipped}: this is not valid XML "
            f"({expat.ErrorString(error.code)}). Correct it, or {remedy}."
        ) from None
    except ObbError:
        raise
    except (LookupError, ValueError):
        raise ObbError(
            f"{file.name}, line 1: the encoding that this file declares is not supported. Save the "
            "file as UTF-8."
        ) from None
    finally:  # Break a reference cycle, since the command line turns the garbage collector off.
        parser.StartElementHandler = parser.EntityDeclHandler = parser.SkippedEntityHandler = None
    return Node(builder.close(), lines, set())

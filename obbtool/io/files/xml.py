"""Parse XML into elements that know their line numbers. Entities are never expanded or fetched."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import filterfalse
from typing import Any, NamedTuple, NoReturn, cast
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.backends.scanners import SLOT, split_xml
from obbtool.core.arrays import Floats
from obbtool.core.errors import ObbError, RowLocator, quote
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile, with_unix_line_ends

_MAX_DEPTH = 200
_FIRST_TAG = re.compile(rb"(?:<\?xml [^<>]*>\s*)?<([\w.-]+)[\s>]")
_SLOT_REFERENCE = re.compile(rb"&#(x0*%x|0*%d);" % (ord(SLOT), ord(SLOT)), re.IGNORECASE)
_FLAGS = {"0": UNSET, "false": UNSET, "1": True, "true": True}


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

    @property
    def key(self) -> object:
        """Equal for nodes of the same element."""
        return self._element

    def each(self, path: str) -> list["Node"]:
        """Find all elements on a path. They no longer appear in this node's `unread`."""
        self._read.update(elements := self._element.findall(path))
        return [Node(element, self._lines, self._read) for element in elements]

    def note_read(self, other: "Node") -> None:
        """Count what another node of the same element has read as read by this one."""
        if other._read is not self._read:
            self._read |= other._read

    def has(self, path: str) -> bool:
        return self._find(path) is not None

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
        return _parse_numbers(list(map(self.word, paths)), paths, place)


def _parse_numbers(words: Sequence[str | None], paths: list[str], place: str) -> list[float]:
    for word, path in zip(words, paths, strict=True):
        if not (word and is_number(word)):
            found = quote(word) if word else "missing"
            raise ObbError(f"{place}: {path.lstrip('@')} is {found}, but must be a number.")
    return list(map(float, cast(list[str], words)))


class Repeat:
    """Elements that differ only in their values, which are read as columns.

    `layout` is what they share. It has a slot in place of each value that may differ, and `values`
    fills the slots of the first element, then those of the second, and so on.
    """

    __slots__ = ("layout", "lines", "values")

    def __init__(self, layout: Node, lines: list[int], values: list[str]) -> None:
        self.layout, self.lines, self.values = layout, lines, values

    def __len__(self) -> int:
        return len(self.lines)

    def fill(self, text: str) -> list[str]:
        """What a text of the layout is in each element."""
        if not (self.values and text.startswith(SLOT)):
            return [text] * len(self)
        return self.values[int(text[1:]) :: len(self.values) // len(self)]

    def _fill_stripped(self, part: Any) -> list[Any]:
        """Fill in a text, or nested dicts and lists of texts, without white space around them."""
        if part is None:
            return [None] * len(self)
        if isinstance(part, str):
            return list(map(str.strip, self.fill(part)))
        if isinstance(part, list):
            return list(map(list, zip(*map(self._fill_stripped, part), strict=True)))
        rows = zip(*map(self._fill_stripped, part.values()), strict=True)
        return [dict(zip(part, row, strict=True)) for row in rows]

    def words(self, *paths: str) -> list[Any]:
        """Each element's `word` at the first of the paths that has one."""
        return self._fill_stripped(next(filter(None, map(self.layout.word, paths)), None))

    def numbers(self, paths: list[str], locate: RowLocator) -> Floats:
        """Read the number at each path, with a row for each element."""
        columns = [self.fill(self.layout.word(path) or "") for path in paths]
        # Most numbers are written as in JSON, whose parser is the fastest.
        with suppress(msgspec.DecodeError):
            numbers = msgspec.json.decode(f"[{','.join(map(','.join, columns))}]", type=list[float])
            if len(numbers) == len(paths) * len(self):
                return np.array(numbers).reshape(len(paths), -1).T.copy()
        rows = enumerate(zip(*map(self.words, paths), strict=True))
        return np.array([_parse_numbers(words, paths, locate(row)) for row, words in rows])

    def points(self, path: str) -> list[tuple[list[str], ...]]:
        """Each element's points at a path. A point has an x and a y, or the text "x,y"."""
        columns = []
        for point in self.layout.each(path):
            if any(named := [point.word(axis) or point.word(f"@{axis}") or "" for axis in "xy"]):
                columns.append(self._fill_stripped(named))
            else:
                columns.append([text.replace(",", " ").split() for text in self.fill(point.text)])
        return list(zip(*columns, strict=True))

    def difficulty(self, path: str = "difficult") -> list[Any]:
        """Each record's value for "difficult", which is UNSET if the flag is not set."""
        words = self.words(path)
        flags = {word: _FLAGS.get(flag := (word or "0").lower(), flag) for word in set(words)}
        return list(map(flags.__getitem__, words))

    def unread(self) -> dict[str, list[Any]]:
        """What `Node.unread` would give for each element, as columns."""
        return {key: self._fill_stripped(part) for key, part in self.layout.unread().items()}


class Document(NamedTuple):
    """XML whose objects are read as repeats. In `root`, one node stands for each repeat."""

    root: Node
    repeats: list[tuple[Element, list[int], list[str]]] | None

    def expand(self, node: Node) -> Repeat:
        """The objects that a node stands for. It must be at one of the parser's paths."""
        if self.repeats is None:
            return Repeat(node, [node.line], [])
        layout, lines, values = self.repeats[int(node.attribute("repeat"))]
        return Repeat(Node(layout, {}, set()), lines, values)


class Parser:
    """Parses files whose objects are at these paths from the root, such as "object" or "image/*".

    It parses each layout once, so that equal layouts in all its files have the same `key`.
    """

    def __init__(self, *paths: str) -> None:
        self._paths = paths
        self._parse_layout = cache(_parse_layout)

    def parse(self, file: InputFile, kept: Sequence[str] = ()) -> Document:
        """The values of the tags and attributes in `kept` stay in a layout, for paths to test."""
        try:
            return self._split(file.data.removeprefix(BOM_UTF8), kept)
        except (ObbError, _UnusualXmlError):  # Parsing the whole file gives an error its place.
            return Document(root(file), None)

    def _split(self, text: bytes, kept: Sequence[str]) -> Document:
        if not (is_ascii := text.isascii()):
            text = text if _is_utf8(text) else _to_utf8(text)
            if SLOT.encode() in text:
                raise _UnusualXmlError
        if not (split := split_xml(with_unix_line_ends(text), self._paths, kept)):
            raise _UnusualXmlError
        rest, found = split
        if b"&" in text or not is_ascii:
            for _, _, values in found:
                _decode_references(values)
                # A blank value counts as missing, and the scanner knows only ASCII's white space.
                if any(map(str.isspace, values)):
                    raise _UnusualXmlError
        repeats = [(self._parse_layout(layout), lines, values) for layout, lines, values in found]
        return Document(_parse(rest, ""), repeats)


class _UnusualXmlError(Exception):
    """The document cannot be read as repeats."""


def _parse_layout(text: bytes) -> Element:
    if _SLOT_REFERENCE.search(text):
        raise _UnusualXmlError
    return _parse(text, "")._element


def _decode_references(values: list[str]) -> None:
    """Replace references such as &amp; and &#233; in these values, which have no markup."""
    if rows := [row for row, value in enumerate(values) if "&" in value]:
        text = "".join(f"<v>{values[row]}</v>" for row in rows)
        for row, node in zip(rows, _parse(f"<a>{text}</a>".encode(), "").each("v"), strict=True):
            values[row] = node.text


def _to_utf8(text: bytes) -> bytes:
    """Convert XML from the encoding that it declares."""

    def refuse(*_: object) -> NoReturn:
        raise _UnusualXmlError

    parser, converted = expat.ParserCreate(), io.StringIO(newline="")
    parser.DefaultHandler, parser.EntityDeclHandler = converted.write, refuse
    try:
        parser.Parse(text, True)
    except (expat.ExpatError, LookupError, ValueError):
        refuse()
    return converted.getvalue().encode()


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


def root_tag(file: InputFile) -> str:
    """The tag of the root element. A file that begins as usual is not parsed for this."""
    return found[1].decode() if (found := _FIRST_TAG.match(file.head)) else root(file).tag


def root(file: InputFile) -> Node:
    """The root element, parsed once for both format detection and reading."""
    if file.parsed is None:
        file.parsed = _parse(file.data.removeprefix(BOM_UTF8), file.name)
    return cast(Node, file.parsed)


def _is_utf8(text: bytes) -> bool:
    return text.isascii() or text.decode(errors="replace").encode() == text


def _parse(text: bytes, name: str) -> Node:
    # Many UTF-8 files declare another encoding, so the declaration is used only for other files.
    is_utf8 = _is_utf8(text)
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8" if is_utf8 else None)
    lines: dict[Element, int] = {}

    def start(tag: str, attributes: dict[str, str]) -> None:
        lines[builder.start(tag, attributes)] = parser.CurrentLineNumber + skipped

    def refuse(*_: object) -> NoReturn:
        raise ObbError(
            f"{name}, line {parser.CurrentLineNumber}: this file uses custom XML entities "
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
            f"{name}, line {error.lineno + skipped}: this is not valid XML "
            f"({expat.ErrorString(error.code)}). Correct it, or {remedy}."
        ) from None
    except ObbError:
        raise
    except (LookupError, ValueError):
        raise ObbError(
            f"{name}, line 1: the encoding that this file declares is not supported. Save the "
            "file as UTF-8."
        ) from None
    finally:  # Break a reference cycle, since the command line turns the garbage collector off.
        parser.StartElementHandler = parser.EntityDeclHandler = parser.SkippedEntityHandler = None
    return Node(builder.close(), lines, set())

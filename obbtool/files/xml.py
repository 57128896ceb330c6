"""XML as a tree whose elements know their lines. No entity is ever expanded or fetched."""

from codecs import BOM_UTF8
from collections.abc import Iterable
from typing import Any, NoReturn, cast
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from obbtool.errors import ObbError, quoted
from obbtool.files.numbers import is_number
from obbtool.files.source import InputFile

MAX_DEPTH = 200


class Node(Element):
    """An element that remembers what has been asked of it, so that the rest can be examined."""

    line: int
    is_read = False
    read_attributes: tuple[str, ...] = ()

    def each(self, path: str) -> list["Node"]:
        """The elements on a path. Each is then to be accounted for apart from this one."""
        nodes = cast(list[Node], self.findall(path))
        for node in nodes:
            node.is_read = True
        return nodes

    def at(self, path: str) -> "Node | None":
        """The first element on a path. A step at a time is several times as fast as `find`."""
        node: Element | None = self
        for step in path.split("/"):
            node = None if node is None else node.find(step)
        return cast(Node | None, node)

    def word(self, path: str) -> str | None:
        """The text of an element below, or the value of an attribute written as @name."""
        if path.startswith("@"):
            self.read_attributes += (path[1:],)
            return self.get(path[1:], "").strip() or None
        if (node := self.at(path)) is None:
            return None
        node.is_read = True
        return (node.text or "").strip() or None

    def unread(self, depth: int = 0) -> dict[str, Any]:
        """The attributes and elements that nobody has asked for, as JSON would hold them."""
        children: dict[str, list[Any]] = {}
        for child in cast(Iterable[Node], self):
            if not child.is_read and depth < MAX_DEPTH:
                fields, text = child.unread(depth + 1), (child.text or "").strip()
                value = fields | {"value": text} if fields and text else fields or text
                children.setdefault(child.tag, []).append(value)
        attributes = {k: v for k, v in self.attrib.items() if k not in self.read_attributes}
        return attributes | {tag: own if own[1:] else own[0] for tag, own in children.items()}

    def numbers(self, paths: list[str], place: str) -> list[float]:
        words = [self.word(path) or "" for path in paths]
        for path, word in zip(paths, words, strict=True):
            if not is_number(word):
                fault = quoted(word) if word else "missing"
                raise ObbError(f"{place}: {path.lstrip('@')} is {fault}, but must be a number.")
        return list(map(float, words))

    def coordinates(self) -> list[str]:
        """Those of a point, which is written as "x,y" or has an x and a y."""
        named = [self.word(axis) or self.word(f"@{axis}") for axis in "xy"]
        return (
            [own or "" for own in named]
            if any(named)
            else (self.text or "").replace(",", " ").split()
        )

    def difficulty(self, path: str = "difficult") -> dict[str, Any]:
        """The record's "difficult" entry, or an empty dict if the flag is not set."""
        flag = (self.word(path) or "0").lower()
        return (
            {} if flag in ("0", "false") else {"difficult": True if flag in ("1", "true") else flag}
        )


def root(file: InputFile) -> Node:
    """The root element, parsed once for both format detection and reading."""
    if file.parsed is None:
        file.parsed = _parsed(file)
    return cast(Node, file.parsed)


def _parsed(file: InputFile) -> Element:
    # Many files declare an encoding that they do not have, so it counts only if they are not UTF-8.
    text = file.data.removeprefix(BOM_UTF8)
    is_utf8 = text.decode(errors="replace").encode() == text
    builder, parser = TreeBuilder(Node), expat.ParserCreate("utf-8" if is_utf8 else None)

    def start(tag: str, attributes: dict[str, str]) -> None:
        cast(Node, builder.start(tag, attributes)).line = parser.CurrentLineNumber + skipped

    def refuse(*_: object) -> NoReturn:
        raise ObbError(
            f"{file.name}, line {parser.CurrentLineNumber}: XML entities are not expanded. Write "
            "their text out."
        )

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler = builder.data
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
            f"{file.name}, line 1: the XML parser does not have this encoding. Save it as UTF-8."
        ) from None
    finally:  # These close a cycle, which would keep the tree while the collector is off.
        parser.StartElementHandler = parser.EntityDeclHandler = parser.SkippedEntityHandler = None
    return builder.close()

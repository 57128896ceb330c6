"""XML as a tree whose elements know their lines. No entity is ever expanded or fetched."""

from typing import Any, NoReturn, cast
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from obbtool.errors import ObbError, quoted
from obbtool.files.numbers import is_number
from obbtool.files.source import InputFile


class Node(Element):
    line: int

    def each(self, path: str) -> list["Node"]:
        return cast(list[Node], self.findall(path))

    def word(self, path: str) -> str | None:
        """The text of an element below, or the value of an attribute written as @name."""
        text = self.get(path[1:]) if path.startswith("@") else self.findtext(path)
        return (text or "").strip() or None

    def numbers(self, paths: list[str], place: str) -> list[float]:
        for path in paths:
            if not is_number(self.word(path) or ""):
                fault = "missing" if self.word(path) is None else quoted(self.word(path))
                raise ObbError(f"{place}: {path.lstrip('@')} is {fault}, but must be a number.")
        return [float(self.word(path) or "") for path in paths]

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
    builder, parser = TreeBuilder(Node), expat.ParserCreate("utf-8")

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
    text = file.utf8()
    blank = text[: len(text) - len(text.lstrip())]  # A declaration must come first.
    skipped = blank.count(b"\n")
    try:
        parser.Parse(text[len(blank) :], True)
    except expat.ExpatError as error:
        raise ObbError(
            f"{file.name}, line {error.lineno + skipped}: this is not valid XML "
            f"({expat.ErrorString(error.code)}). Correct it, or check whether it is truncated."
        ) from None
    return builder.close()

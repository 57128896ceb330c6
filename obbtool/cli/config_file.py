"""Configs: YAML with a section for each command, whose keys are that command's options.

Values are kept as the text that was typed, and are then parsed like the values of flags.
"""

from functools import cache
from typing import NamedTuple

import yaml

from obbtool.core.errors import ObbError, quote
from obbtool.io.files.source import InputFile
from obbtool.io.files.yaml import compose

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class Entry(NamedTuple):
    """A key's value, and the file and line of the key."""

    place: str
    node: yaml.Node

    def text(self) -> str | list[str] | None:
        """A value, a list of values, or None if it was left empty."""
        if self.node.tag == _NULL:
            return None
        if isinstance(self.node, yaml.ScalarNode):
            return str(self.node.value)
        if isinstance(self.node, yaml.SequenceNode) and all(
            isinstance(item, yaml.ScalarNode) for item in self.node.value
        ):
            return [item.value for item in self.node.value]
        raise ObbError(
            f"{self.place}: give one value, or a flat list such as [8, 16]. Write a pair as 8x12."
        )


def read_config(file: InputFile) -> dict[str, dict[str, Entry]]:
    """The entries of each section, by command and then by key."""

    @cache  # A mapping that aliases repeat is walked once.
    def entries(node: yaml.Node) -> dict[str, Entry]:
        if node.tag == _NULL:
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise ObbError(
                f"{place(node)}: expected keys with values. A config has a line such as 'nms:' "
                "for each command, and its options indented below, as in '  iou: 0.5'."
            )
        merged: dict[str, Entry] = {}
        written: dict[str, Entry] = {}
        for key, value in node.value:
            if key.tag == _MERGE:
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = entries(other) | merged
                continue
            name = key.value.removeprefix("--").replace("_", "-") if key.id == "scalar" else "?"
            if name in written:
                raise ObbError(f"{place(key)}: {quote(name)} is given twice. Keep one.")
            written[name] = Entry(place(key), value)
        return merged | written

    def place(node: yaml.Node) -> str:
        return f"{file.name}, line {node.start_mark.line + 1}"

    root = compose(file)
    try:
        sections = entries(root) if root else {}
        return {name: entries(section.node) for name, section in sections.items()}
    except RecursionError:
        raise ObbError(
            f"{file.name}: the YAML is nested too deeply. Use fewer levels of nesting."
        ) from None

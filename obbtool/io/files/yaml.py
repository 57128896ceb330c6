"""Parse YAML into nodes, so that each value stays the text that the user typed.

YAML's implicit typing would read 0x64 as 100, and a class named "no" as False.
"""

import yaml

from obbtool.core.errors import ObbError, plural
from obbtool.io.files.source import InputFile

_MAX_BYTES, _MAX_DEPTH = 1 << 20, 50


def compose(file: InputFile) -> yaml.Node | None:
    """Parse a file, within limits on its size and depth. An empty file gives None."""
    if len(file.data) > _MAX_BYTES:
        raise ObbError(
            f"{file.name}: this YAML file is too long. It has {plural(len(file.data), 'byte')}, "
            "and the limit is 1 MB."
        )
    text, depth = file.utf8().decode(), 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise ObbError(
                    f"{file.name}: the YAML is nested too deeply. The limit is {_MAX_DEPTH} levels."
                )
        node: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "Indent with spaces, not tabs" if r"'\t'" in str(error.problem) else "Correct it"
        raise ObbError(
            f"{file.name}, line {line}: this is not valid YAML ({error.problem}). {remedy}."
        ) from None
    except yaml.YAMLError:
        raise ObbError(f"{file.name}: this is not text. Save it as UTF-8.") from None
    return node


def class_list(file: InputFile) -> list[str] | dict[int, str]:
    """Read the class names from Ultralytics' data.yaml, or from a plain list or mapping."""
    node = compose(file)
    if isinstance(node, yaml.MappingNode):
        node = next((value for key, value in node.value if key.value == "names"), node)
    if isinstance(node, yaml.SequenceNode) and all(item.id == "scalar" for item in node.value):
        return [item.value for item in node.value]
    if isinstance(node, yaml.MappingNode) and all(
        key.id == value.id == "scalar" and key.value.isdecimal() for key, value in node.value
    ):
        return {int(key.value[:18]): value.value for key, value in node.value}
    raise ObbError(
        f"{file.name}: this file has no list of classes under the key 'names'. Add that key, and "
        "list the classes in order."
    )


def text_values(file: InputFile) -> dict[str, list[str]]:
    """Read each top-level key's value as a list of strings, without nulls, booleans or nesting."""
    node = compose(file)
    values = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        scalars = (item for item in items if item.id == "scalar")
        texts = [item.value for item in scalars if not item.tag.endswith((":null", ":bool"))]
        values[str(key.value)] = [text for text in texts if text and "\0" not in text]
    return values

"""Write the settings that a command chose as a config file."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from obbtool.core.arguments import FilePath
from obbtool.core.errors import ObbError, OptionError, quote_list
from obbtool.io.files.source import InputFile
from obbtool.io.files.yaml import compose


class _DumperWithoutAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def encode_config(sections: Mapping[str, Mapping[str, Any]], comment: str) -> bytes:
    """Encode a YAML config, with `comment` at its top."""
    heading = "".join(f"# {line}".rstrip() + "\n" for line in comment.splitlines())
    body = yaml.dump(
        sections,
        Dumper=_DumperWithoutAliases,
        default_flow_style=None,
        sort_keys=False,
        allow_unicode=True,
    )
    return (heading + body).encode()


def check_no_section_is_lost(path: FilePath, sections: Collection[str]) -> None:
    """Refuse to replace a config that has sections for other commands."""
    try:
        root = compose(InputFile(path)) if Path(path).is_file() else None
    except ObbError:
        return
    if not isinstance(root, yaml.MappingNode):
        return
    existing = {key.value for key, _ in root.value if key.id == "scalar"}
    if others := sorted(existing - set(sections)):
        raise OptionError(
            f"{path} already exists, and overwriting it would lose these sections: "
            f"{quote_list(others)}. Write to a new file."
        )

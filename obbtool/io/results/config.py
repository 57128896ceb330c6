"""Settings that obbtool has chosen, as a config file."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from obbtool.core.arguments import FilePath
from obbtool.core.errors import ObbError, OptionError, listed
from obbtool.io.files.source import InputFile
from obbtool.io.files.yaml import compose


class _Unaliased(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def encode_config(sections: Mapping[str, Mapping[str, Any]], comment: str) -> bytes:
    heading = "".join(f"# {line}".rstrip() + "\n" for line in comment.splitlines())
    return (
        heading
        + yaml.dump(
            sections,
            Dumper=_Unaliased,
            default_flow_style=None,
            sort_keys=False,
            allow_unicode=True,
        )
    ).encode()


def check_no_section_is_lost(path: FilePath, sections: Collection[str]) -> None:
    """Refuse to replace a config that has sections for other commands."""
    try:
        root = compose(InputFile(path)) if Path(path).is_file() else None
    except ObbError:
        return
    held = (
        {key.value for key, _ in root.value if key.id == "scalar"}
        if isinstance(root, yaml.MappingNode)
        else set()
    )
    if others := sorted(held - set(sections)):
        raise OptionError(f"{path} would lose its {listed(others)} sections. Write to a new file.")

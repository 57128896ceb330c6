"""Class lists, which turn indices into names."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, quoted
from obbtool.formats.source import InputFile
from obbtool.names import Name

ClassList = str | os.PathLike[str] | Sequence[str] | Mapping[int, str]
"""The names in order or by index, or the path of a file with one on each line."""


def class_names(classes: ClassList) -> tuple[str, ...]:
    """The names in order of index."""
    if isinstance(classes, str | os.PathLike):
        file = InputFile(Path(classes))
        if file.suffix in (".yaml", ".yml", ".json"):
            raise ObbError(f"{file.name}: a class list is plain text. Put one name on each line.")
        place = file.name
        names = tuple(line.strip() for lines in file.batches() for line in lines.text)
    elif isinstance(classes, Mapping):
        if set(classes) != set(range(len(classes))):
            raise ObbError("classes: a mapping's keys must count from 0, without gaps.")
        place, names = "classes", tuple(str(classes[index]) for index in sorted(classes))
    else:
        place, names = "classes", tuple(map(str, classes))
    if not names:
        raise ObbError(f"{place}: no class is listed. Put one name on each line.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ObbError(f"{place}: {quoted(name)} is listed {count} times. List each class once.")
    return names


def name_classes(detections: Detections, names: Sequence[str]) -> Detections:
    """Replace class indices, counted from 0, with their names. Every listed class then exists."""
    used = set(detections.labels.used())

    def rename(label: Name) -> Name:
        if not isinstance(label, int):
            return label
        if 0 <= label < len(names):
            return names[label]
        if label not in used:  # Its boxes were filtered out, and it need not be listed.
            return names[0]
        raise ObbError(
            f"{detections.origins.locate(detections.labels.first_row(label))}: there is no class "
            f"{label} in a list of {counted(len(names), 'name')}, counted from 0. Check --classes."
        )

    return replace(detections, labels=detections.labels.renamed(rename).listing(names))

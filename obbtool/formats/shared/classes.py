"""Class lists as files give them, and class numbers for the formats that hold no names."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from obbtool.detections import Detections
from obbtool.errors import ObbError, listed, option, quoted, warn
from obbtool.files.source import InputFile
from obbtool.names import Name, respeller

ClassList = str | os.PathLike[str] | Sequence[str] | Mapping[int, str]
"""The names in order or by index, or the path of a file with one on each line or of a data.yaml."""


def class_names(classes: ClassList | InputFile) -> tuple[str, ...]:
    """The names in order of index."""
    place = "classes"
    if isinstance(classes, str | os.PathLike | InputFile):
        file = classes if isinstance(classes, InputFile) else InputFile(Path(classes))
        place = file.name
        if file.suffix in (".yaml", ".yml", ".json"):
            from obbtool.files.yaml import class_list

            classes = class_list(file)
        else:
            classes = [line.strip() for lines in file.batches() for line in lines.text]
    if isinstance(classes, Mapping):
        if set(classes) != set(range(len(classes))):
            raise ObbError(f"{place}: a mapping's keys must count from 0, without gaps.")
        classes = [classes[index] for index in sorted(classes)]
    if not isinstance(classes, Iterable):
        raise ObbError(
            f"classes is {quoted(classes)}. Give the names, or the path of a file of them."
        )
    names = tuple(map(str, classes))
    if not names:
        raise ObbError(f"{place}: no class is listed. Put one name on each line.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ObbError(f"{place}: {quoted(name)} is listed {count} times. List each class once.")
    return names


def numbered_classes(detections: Detections, first: int) -> dict[Name, int]:
    """Number the classes: by their own index, else by a known list, else alphabetically.

    COCO's ids are kept for a format that counts from 1.
    """
    classes, used = detections.class_table, detections.labels.used()
    if used and all(isinstance(name, int) for name in used):
        return {name: name for name in sorted(used, key=str) if isinstance(name, int)}
    known: dict[Name, int] = {name: id for id, name in sorted(classes.ids.items())}
    if classes.listed or first == 0:
        known = {name: number for number, name in enumerate(classes.listed or known, first)}
    respell = respeller(known)
    # Include classes that were filtered out, so that the others keep their numbers.
    names = [name for name in detections.labels.table if name is not None or name in used]
    others = sorted({respell(name) for name in names} - known.keys(), key=str)
    if others and classes.listed:
        warn(f"the list of classes lacks {listed(others, 100)}, so numbers past its end are used.")
    elif len(others) > 1 or (others and known):
        warn(
            f"{listed(others, 100)} were numbered in order of name. {option('classes')} fixes the "
            "order."
        )
    known |= {
        name: number
        for number, name in enumerate(others, max(known.values(), default=first - 1) + 1)
    }
    return known | {name: known[respell(name)] for name in used}

"""Read lists of class names, and number the classes for formats that store numbers."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from obbtool.core.classes import name_normaliser
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, cli_or_python, option, quote, quote_list, warn
from obbtool.core.names import Name
from obbtool.io.files.source import STDIN, InputFile

ClassList = str | os.PathLike[str] | Sequence[str] | Mapping[int, str]
"""Class names as a list, a mapping from indices or "a,b,c", or the path of a text or YAML file."""


def is_a_list_of_names(text: str) -> bool:
    """Whether text such as "car,ship" is a list of names, and not the path of a file."""
    is_like_a_path = "," not in text and not set(text).isdisjoint("./\\")
    return text != STDIN and not (is_like_a_path or os.path.lexists(text))


def class_names(classes: ClassList | InputFile) -> tuple[str, ...]:
    """Return the class names, ordered by index."""
    place = "classes"
    if isinstance(classes, str) and is_a_list_of_names(classes):
        text, classes = classes, [name.strip() for name in classes.rstrip(", ").split(",")]
        if "" in classes:
            raise ObbError(
                f"the list of classes {quote(text)} contains an empty name. Give every class a "
                "name."
            )
    if isinstance(classes, str | os.PathLike | InputFile):
        file = classes if isinstance(classes, InputFile) else InputFile(Path(classes))
        place = file.name
        if file.suffix in (".yaml", ".yml", ".json"):
            from obbtool.io.files.yaml import class_list

            classes = class_list(file)
        else:
            classes = [line.strip() for lines in file.batches() for line in lines.text]
    if isinstance(classes, Mapping):
        if set(classes) != set(range(len(classes))):
            raise ObbError(f"{place}: the class numbers must be 0, 1, 2 and so on, without gaps.")
        classes = [classes[index] for index in sorted(classes)]
    if not isinstance(classes, Iterable):
        raise ObbError(
            f"classes is {quote(classes)}. Pass a list of names, or the path of a class file."
        )
    names = tuple(map(str, classes))
    if not names:
        raise ObbError(f"{place}: no class is listed. Put one name on each line.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ObbError(f"{place}: {quote(name)} is listed {count} times. List each class once.")
    return names


def category_ids(detections: Detections) -> dict[Name, int]:
    """Choose a COCO category id for each class.

    Classes that are numbers keep them. Names take their id from a class list or from the input.
    Any other names are numbered in alphabetical order.
    """
    classes, used = detections.class_table, detections.labels.used()
    if used and all(isinstance(name, int) for name in used):
        return {name: name for name in sorted(used, key=str) if isinstance(name, int)}
    known: dict[Name, int] = {name: id for id, name in sorted(classes.ids.items())}
    if classes.listed:
        known = {name: number for number, name in enumerate(classes.listed, 1)}
    respell = name_normaliser(known)
    # Include classes that were filtered out, so that the others keep their numbers.
    names = [name for name in detections.labels.table if name is not None or name in used]
    others = sorted({respell(name) for name in names} - known.keys(), key=str)
    if others and classes.listed:
        warn(f"the list of classes lacks {quote_list(others, 100)}, so new ids are added for them.")
    elif len(others) > 1 or (others and known):
        warn(
            f"category ids were assigned to {quote_list(others, 100)} in alphabetical order. The "
            f"output file lists the ids. To choose the order, pass {option('classes')}."
        )
    known |= {name: id for id, name in enumerate(others, max(known.values(), default=0) + 1)}
    return known | {name: known[respell(name)] for name in used}


def class_indices(detections: Detections, format: str) -> dict[Name, int]:
    """Each class's index, for a format that stores no names. A name must be in a class list."""
    order, used = detections.class_table.in_order, detections.labels.used()
    indices: dict[Name, int] = {name: index for index, name in enumerate(order)}
    if used == [None] and not order[1:]:
        return {None: 0}
    respell = name_normaliser(order)
    if unknown := [n for n in used if not isinstance(n, int) and respell(n) not in indices]:
        place = detections.origins.locate(detections.labels.first_row(unknown[0]))
        if unknown[0] is None:
            raise ObbError(f"{place}: this box has no class, which {format} needs. Give it one.")
        names = [*order, *sorted(str(name) for name in unknown if name is not None)]
        example = cli_or_python(
            command_line=option("classes", ",".join(names[:100])),
            python=f"classes={names[:100]!r}",
        )
        raise ObbError(
            f"{place}: {format} stores classes as numbers, but no number is known for "
            f"{quote_list(unknown)}. Pass all the data set's classes in order, as in {example}, "
            "so that every split uses the same numbers."
        )
    return {name: name if isinstance(name, int) else indices[respell(name)] for name in used}

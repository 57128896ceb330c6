"""Where a network's raw output comes from: files, folders of them, or arrays in memory."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arrays import as_array, to_numpy
from obbtool.core.errors import OptionError, argument
from obbtool.core.names import as_name_list
from obbtool.io import arrays
from obbtool.io.files.folders import folder_files
from obbtool.io.files.source import STDIN, InputFile, is_path


class Batch(NamedTuple):
    """One run of the network, whose arrays are loaded only when its turn comes."""

    name: str
    load: Callable[[], arrays.Arrays]
    stem: str | None = None
    """The prefix for its images' names, if the batch does not name them."""


def batches_of(head: Any, scores: Any) -> list[Batch]:
    if not is_path(head):
        given = (
            dict(head)
            if isinstance(head, Mapping)
            else {"output" if scores is None else "deltas": head}
        )
        held = given if scores is None else given | {"scores": scores}
        return [Batch("head", partial(_of_values, "head", held))]
    paths = [InputFile(path) for path in (head if isinstance(head, list | tuple) else [head])]
    files = [file for path in paths for file in _files_of(path)]
    if scores is not None and len(files) > 1:
        raise OptionError(
            f"{argument('scores')} goes with one file of deltas. For several, use NPZ files."
        )
    is_lone_file = files == paths[:1]
    return [
        Batch(file.name, partial(_of_file, file, scores), None if is_lone_file else file.stem)
        for file in files
    ]


def _files_of(given: InputFile) -> list[InputFile]:
    return folder_files(Path(given.name), {".npz"}, {".npy"}) if given.is_folder() else [given]


def _of_file(given: InputFile, scores: Any) -> arrays.Arrays:
    file = InputFile(given.path or STDIN)  # Its bytes are freed with its arrays.
    if is_path(scores):
        return arrays.from_files(deltas=file, scores=InputFile(scores))
    if scores is not None:
        return _of_values(file.name, {"deltas": file.path or STDIN, "scores": scores})
    return arrays.read_archive(file) if arrays.is_archive(file) else arrays.from_files(output=file)


def _of_values(place: str, values: Mapping[str, Any]) -> arrays.Arrays:
    def load(name: str) -> NDArray[Any]:
        value = values[name]
        if name == "images":
            return np.array(as_name_list(value, name), object)
        return (
            arrays.read_array(InputFile(value))
            if is_path(value)
            else to_numpy(as_array(value, name))
        )

    return arrays.Arrays(place, {name: partial(load, name) for name in values})

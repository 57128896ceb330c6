"""Arguments that are a table of boxes, or a path to one.

A path is read by `obbtool.read`. That is the only call from `ops` into a higher package. It is
imported on first use, so a call on arrays imports no reader.
"""

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeGuard

import numpy as np

import obbtool
from obbtool.core.arguments import FilePath, is_path
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError

TableLike = Detections | FilePath | Sequence[FilePath]


def is_table_like(value: object) -> TypeGuard[TableLike]:
    """Whether a value is a table, a path or a list of paths."""
    return not isinstance(value, np.ndarray) and (isinstance(value, Detections) or is_path(value))


def check_is_table_like(value: object) -> None:
    if not is_table_like(value):
        raise ObbError(
            f"expected Detections or a path, but got {type(value).__name__}. Make a table with "
            "Detections.from_arrays."
        )


def as_table(value: TableLike, box: str | None = None, angle: str | None = None) -> Detections:
    """Read a path with no options except for these two. A table is returned as it is."""
    if isinstance(value, Detections):
        return value
    check_is_table_like(value)
    with keywords_belong_to_read():
        return obbtool.read(value, box=box, angle=angle)


@contextmanager
def keywords_belong_to_read() -> Iterator[None]:
    """If an error suggests a keyword that only `obbtool.read` takes, add a note that says so."""
    try:
        yield
    except ObbError as error:
        _, *keywords = inspect.signature(obbtool.read).parameters
        if re.search(rf"\b({'|'.join(keywords)})[=`]", str(error)):
            error.add_note(
                "The suggested keyword belongs to obbtool.read. Call obbtool.read with that "
                "keyword, and pass the result to this function."
            )
        raise

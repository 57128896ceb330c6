"""Columns of a table's other keys, as callers give them and as callers see them."""

from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from obbtool.core.arrays import Values
from obbtool.core.boxes import KINDS
from obbtool.core.errors import ObbError, counted, quoted

OWN_KEYS = frozenset(["image", "label", "score", *KINDS])
"""The keys of a record that have columns of their own, as "difficult" has too."""


def passing_key(key: str) -> str:
    """The name under which another tool's key is passed through."""
    return f"source_{key}" if key in OWN_KEYS else key


def as_extra_column(key: str, values: Any, count: int) -> Values:
    """A value for each of `count` boxes, as plain Python values."""
    if not isinstance(key, str) or key in OWN_KEYS or key == "difficult":
        raise ObbError(f"extras: {quoted(key)} cannot be an extra column. Choose another name.")
    try:
        items = msgspec.to_builtins(values, enc_hook=lambda value: value.tolist(), str_keys=True)
    except (AttributeError, TypeError):
        raise ObbError(f"extras[{key!r}]: give values that JSON can hold.") from None
    if not isinstance(items, list | tuple) or len(items) != count:
        raise ObbError(f"extras[{key!r}]: give a list of {counted(count, 'value')}, one a box.")
    return np.fromiter(items, object, count)


def as_objects(column: NDArray[Any]) -> Values:
    """A column of any shape, as one Python value for each row."""
    return np.fromiter(column.tolist(), object, len(column))


def as_public_column(column: Values) -> NDArray[Any]:
    """In the narrowest type that holds it, with NaN or None where a box has no value."""
    values = np.where(column == UNSET, np.array(None), column)
    types = set(map(type, values))
    if float in types and types <= {float, int, type(None)}:
        values = values.astype(float)
    elif types in ({bool}, {int}):
        with suppress(OverflowError):
            values = values.astype(types.pop())
    values.flags.writeable = False
    return values

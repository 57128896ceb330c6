"""A result as one JSON document."""

from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np

from obbtool.ops.rounding import round_to_write


def as_json(document: dict[str, Any], decimals: int | None, settings: Collection[str]) -> bytes:
    """Encode a result as indented JSON, with its figures rounded."""
    text = msgspec.json.encode(rounded(document, decimals, settings))
    return msgspec.json.format(text, indent=2) + b"\n"


def rounded(value: Any, decimals: int | None, settings: Collection[str]) -> Any:
    """Round every float, except under the `settings` keys, which are not measurements."""
    if decimals is None:
        return value
    if isinstance(value, dict):
        return {k: v if k in settings else rounded(v, decimals, settings) for k, v in value.items()}
    if isinstance(value, list):
        return [rounded(item, decimals, settings) for item in value]
    if isinstance(value, float):
        return float(round_to_write(np.array(value), decimals, as_text=True))
    return value

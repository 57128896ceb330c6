"""A result as one JSON document."""

from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np

from obbtool.ops.rounding import round_to_write


def as_json(document: dict[str, Any], decimals: int | None, settings: Collection[str]) -> bytes:
    """Indented, with its figures rounded. What lies under the `settings` keys is no figure."""

    def rounded(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item if key in settings else rounded(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(rounded, value))
        if isinstance(value, float):
            return float(round_to_write(np.array(value), decimals, as_text=True))
        return value

    return msgspec.json.format(msgspec.json.encode(rounded(document)), indent=2) + b"\n"

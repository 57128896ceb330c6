"""The base of the package's immutable values."""

from typing import Any, Self

import msgspec
from msgspec import Struct


class Value(Struct, frozen=True):
    """As a frozen dataclass, each of which would add about a millisecond to every start-up."""

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

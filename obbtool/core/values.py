"""The base class of immutable values, and a decorator for attributes that are computed once."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, cast

import msgspec
from msgspec import Struct

T = TypeVar("T")


class FrozenStruct(Struct, frozen=True):
    """Like a frozen dataclass. Each dataclass would add about a millisecond to start-up."""

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


class cached(Generic[T]):
    """Like `functools.cached_property`, without the lock that makes it slow in Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return cast(T, self)
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value

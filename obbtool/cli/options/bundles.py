"""Options declared as typed parameters, and bundles of them that several commands share.

A parameter, or a field of a bundle, is annotated with its `Flag`. A parameter whose type is a
`Bundle` stands for all of that bundle's flags, and arrives as one value.
"""

from collections.abc import Mapping, Sequence
from inspect import get_annotations
from typing import Any, ClassVar, NamedTuple

import msgspec

from obbtool.core.values import Value


class Flag:
    """An option. `how` is for `click.Option`; by default the flag is named after its parameter.

    A flag on the command line cancels what a config says of the flags that it `overrides`. With an
    `alternative_to`, that works both ways.
    """

    def __init__(
        self,
        *names: str,
        section: str | None = None,
        overrides: Sequence[str] = (),
        alternative_to: Sequence[str] = (),
        **how: Any,
    ) -> None:
        self.names, self.section, self.how = names, section, how
        self.overrides, self.alternative_to = overrides, alternative_to

    def changed(self, *names: str, **how: Any) -> "Flag":
        return Flag(
            *(names or self.names),
            section=self.section,
            overrides=self.overrides,
            alternative_to=self.alternative_to,
            **(self.how | how),
        )


def switch(help: str, *names: str, default: bool | None = False, **how: Any) -> Flag:
    """A flag without a value. It also has a --no- form, which can overrule a config."""
    return Flag(*names, is_flag=True, default=default, help=help, **how)


class Argument(NamedTuple):
    """A path on the command line, or with `nargs=-1` one or more."""

    metavar: str
    nargs: int = 1
    are_paths: bool = True
    """Other words are optional."""
    is_optional: bool = False


class Bundle(Value, frozen=True):
    """Flags that belong together. Unless it says otherwise, each field is a library keyword."""

    section: ClassVar[str]
    """Their heading in --help."""

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        hints = {
            key: hint for own in reversed(cls.__mro__) for key, hint in get_annotations(own).items()
        }
        return {name: hints[name].__metadata__[0] for name in cls.__struct_fields__}

    def keywords(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


class Used(NamedTuple):
    """How one command uses a bundle."""

    section: str | None = None
    inherited_from: str | None = None
    """The command whose section of a config also sets these options."""
    changes: Mapping[str, Mapping[str, Any] | None] = {}
    """By field: other settings for its flag, or None to go without it."""

"""From an annotated function to a click command, with a config file and grouped help."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import get_annotations
from typing import Any, get_args

import click
from click.core import ParameterSource

from obbtool.cli.console import reporting
from obbtool.cli.options import config, types
from obbtool.cli.options.bundles import Argument, Bundle, Flag, Used, switch
from obbtool.core import progress
from obbtool.core.errors import flag_name
from obbtool.io.files import guard
from obbtool.io.files.source import STDIN

_MAIN, _GENERAL = "Options", "General"


@contextmanager
def gate(passes: bool) -> Iterator[None]:
    """Print within this, and then exit with 3 unless what the command found passes."""
    try:
        yield
    except BrokenPipeError:  # A closed pipe must not open the gate.
        if passes:
            raise
    if not passes:
        raise click.exceptions.Exit(3)


def allow_large_pictures() -> None:
    """Aerial scenes pass Pillow's own limit, which only a process of our own may raise."""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = 10**9 // 2  # Pillow warns at this, and refuses twice as many.


class _Option(config.Option):
    def __init__(
        self, name: str, keyword: str, flag: Flag, section: str, lender: str | None = None
    ) -> None:
        names, how = list(flag.names) or [f"--{flag_name(keyword)}"], dict(flag.how)
        if how.pop("is_flag", False):
            names[-1] += f"/--no-{names[-1][2:]}"
        super().__init__([*names, name], **how)
        self.flag, self.section, self.lender = flag, flag.section or section, lender
        self.unset = how.get("default", () if self.multiple else None)

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        record = super().get_help_record(ctx)
        if record and self.secondary_opts and self.unset is False:
            return record[0].partition(" / ")[0], record[1]
        return record

    def is_overridden_by(self, other: "_Option") -> bool:
        mine, theirs = set(self.opts), set(other.opts)
        return bool(
            mine & {*other.flag.overrides, *other.flag.alternative_to}
            or theirs & set(self.flag.alternative_to)
        )


class _Command(click.Command):
    def __init__(
        self, name: str, function: Callable[..., None], epilog: str, edits_in_place: bool
    ) -> None:
        super().__init__(name, help=function.__doc__, epilog=epilog)
        self._function, self._edits_in_place = function, edits_in_place
        self._bundles: dict[str, type[Bundle]] = {}
        hints = get_annotations(function)
        del hints["return"]
        for parameter, hint in hints.items():
            self.params += self._parameters(
                parameter, *(get_args(hint) if hasattr(hint, "__metadata__") else [hint])
            )
        self.params += [
            _Option("config", "config", config.FLAG, _GENERAL),
            _Option(
                "quiet", "quiet", switch("Print only data and errors.", "-q", "--quiet"), _GENERAL
            ),
        ]

    def _parameters(self, name: str, kind: Any, how: Any = None) -> list[click.Parameter]:
        if isinstance(how, Flag):
            return [_Option(name, name, how, _MAIN)]
        if isinstance(how, Argument):
            kind = types.PATH if how.are_paths else click.STRING
            return [
                click.Argument(
                    [name],
                    how.are_paths and not how.is_optional,
                    metavar=how.metavar,
                    nargs=how.nargs,
                    type=kind,
                )
            ]
        self._bundles[name], used = kind, how or Used()
        return [
            _Option(
                f"{name}_{field}",
                field,
                flag.changed(**changes),
                used.section or kind.section,
                used.inherited_from,
            )
            for field, flag in kind.flags().items()
            if (changes := used.changes.get(field, {})) is not None
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.with_resource(guard.guarding())  # From here on, since the config is read first.
        try:
            return super().parse_args(ctx, args)
        except BaseException:
            ctx.close()  # Click closes only a context whose arguments were parsed.
            raise

    def invoke(self, ctx: click.Context) -> None:
        values = self._values(ctx)
        with reporting(values.pop("quiet")):
            if remark := config.remark(ctx):
                progress.note(remark)
            self._check_inputs(values)
            for name, kind in self._bundles.items():
                values[name] = kind(
                    *(values.pop(f"{name}_{field}", None) for field in kind.__struct_fields__)
                )
            self._function(**values)

    def _values(self, ctx: click.Context) -> dict[str, Any]:
        """By parameter, without what the config says of an option that a flag overrides."""
        values, options = (
            dict(ctx.params),
            [p for p in self.params if isinstance(p, _Option) and p.expose_value],
        )

        def from_source(source: ParameterSource) -> list[_Option]:
            return [own for own in options if ctx.get_parameter_source(str(own.name)) == source]

        typed = [
            own
            for own in from_source(ParameterSource.COMMANDLINE)
            if values[str(own.name)] is not False
        ]
        for configured in from_source(ParameterSource.DEFAULT_MAP):
            if any(map(configured.is_overridden_by, typed)):
                values[str(configured.name)] = configured.unset
        return values

    def _check_inputs(self, values: Mapping[str, Any]) -> None:
        """Refuse to read standard input twice, and keep the outputs from replacing an input."""
        arguments: list[str] = []
        others: list[str] = []
        for parameter in self.params:
            given = values.get(str(parameter.name))
            paths = given if isinstance(given, tuple) else [given] if isinstance(given, str) else []
            if isinstance(parameter, click.Argument):
                arguments += paths
            elif isinstance(parameter.type, types.InputPath):
                others += paths
        if [*arguments, *others].count(STDIN) > 1:
            raise click.UsageError(
                "standard input can be read only once. Save one input to a file."
            )
        guard.protect(*others)
        (guard.allow_editing if self._edits_in_place else guard.protect)(*arguments)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections[getattr(parameter, "section", _GENERAL)].append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def command(
    name: str, examples: Sequence[str], edits_in_place: bool = False
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function. Its options appear in --help in the order of its parameters.

    One that `edits_in_place` writes the kind of data that it reads, so may replace its arguments.
    """
    lines = ["\b", "Examples:" if examples[1:] else "Example:", *(f"  {line}" for line in examples)]
    return lambda function: _Command(name, function, "\n".join(lines), edits_in_place)

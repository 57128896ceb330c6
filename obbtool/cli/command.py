"""From an annotated function to a click command, with its help and its config file.

Each parameter of the function is annotated with an `Argument`, a `Flag` or several `Flags`. Several
flags arrive as one value: the parameter's type is called with the flags that were given.
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import click
from click.core import ParameterSource

from obbtool.cli import config, types
from obbtool.cli.console import reporting
from obbtool.cli.flags import Argument, Flag
from obbtool.core.errors import flag_name
from obbtool.io.files import guard
from obbtool.io.files.source import STDIN

_GENERAL = "General"
_QUIET = Flag("Print only data and errors.", section=_GENERAL, names=["-q", "--quiet"])
_MAX_METAVAR = 16
"""A longer list of choices goes into the description of the flag, to keep the columns readable."""
_MAX_BRIEF_CHOICES = 6


def command(
    name: str, common: str, examples: Sequence[str], edits_in_place: bool = False
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function. `common` lists the flags that -h shows.

    A command that `edits_in_place` writes the same kind of data as it reads, so its output may
    replace one of its arguments.
    """
    return lambda function: _Command(name, function, common.split(), examples, edits_in_place)


@contextmanager
def gate(passes: bool) -> Iterator[None]:
    """Print the result within this block. The command then exits with 3, if `passes` is false."""
    try:
        yield
    except BrokenPipeError:  # Exit with 3 even if standard output was closed.
        if passes:
            raise
    if not passes:
        raise click.exceptions.Exit(3)


class _Option(config.Option):
    def __init__(self, name: str, keyword: str, flag: Flag) -> None:
        names = list(flag.names) or [f"--{flag_name(keyword)}"]
        if is_switch := flag.type is click.BOOL:
            names[-1] += f"/--no-{names[-1][2:]}"
        default: dict[str, Any] = {} if flag.required else {"default": None}
        super().__init__(
            [*names, name],
            type=flag.type,
            is_flag=is_switch,
            multiple=flag.multiple,
            required=flag.required,
            help=flag.help,
            **default,
        )
        self.keyword, self.flag, self.inherited_from = keyword, flag, flag.inherited_from

    def is_overridden_by(self, other: "_Option") -> bool:
        return bool(
            set(self.opts) & {*other.flag.overrides, *other.flag.alternative_to}
            or set(other.opts) & set(self.flag.alternative_to)
        )

    def help_row(self, is_brief: bool) -> tuple[str, str]:
        """The two columns of its help. The brief form has only the first sentence."""
        flag, spelling = self.flag, ", ".join(self.opts)
        text = re.split(r"(?<=\.) ", flag.help)[0] if is_brief else flag.help
        if self.is_flag:
            # The --no- form of a switch that is off by default serves only to overrule a config.
            spelling += f" / {self.secondary_opts[0]}" if flag.default is True else ""
        elif isinstance(self.type, click.Choice):
            choices = list(self.type.choices)
            is_short = len(metavar := "|".join(choices)) <= _MAX_METAVAR
            spelling += (
                f" {metavar if is_short else flag.metavar or self.keyword.split('_')[-1].upper()}"
            )
            is_listed = is_short or all(choice in text for choice in choices)
            is_too_long = is_brief and len(choices) > _MAX_BRIEF_CHOICES
            if flag.lists_choices and not (is_listed or is_too_long):
                text += f" One of: {', '.join(choices)}."
        else:
            spelling += f" {flag.metavar or _metavar(self.type)}"
        if flag.default is not None and flag.default is not False:
            text += f"  [default: {_as_typed(flag.default)}]"
        return spelling, text + "  [required]" * flag.required


def _metavar(value_type: "click.ParamType[Any]") -> str:
    return {"integer": "N", "text": "NAME", "WxH": "WxH"}.get(
        value_type.name, value_type.name.upper()
    )


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_as_typed, value))
    return "yes" if value is True else f"{value:g}" if isinstance(value, float) else str(value)


class _Command(click.Command):
    def __init__(
        self,
        name: str,
        function: Callable[..., None],
        common: Sequence[str],
        examples: Sequence[str],
        edits_in_place: bool,
    ) -> None:
        super().__init__(name, help=function.__doc__)
        self._function, self._common = function, common
        self._examples, self._edits_in_place = examples, edits_in_place
        self._groups: dict[str, tuple[Callable[..., Any], list[_Option]]] = {}
        for parameter in inspect.signature(function).parameters.values():
            self.params += self._parameters(parameter.name, *get_args(parameter.annotation))
        self.params.append(_Option("quiet", "quiet", _QUIET))
        self._options = [option for option in self.params if isinstance(option, _Option)]
        brief_help = click.Option(
            ["-h"],
            is_flag=True,
            is_eager=True,
            expose_value=False,
            callback=self._show_brief_help,
            help="Show only the most common options.",
        )
        self._general = [config.config_option(), brief_help]
        self.params += self._general

    def _parameters(self, name: str, kind: Any, declared: Any) -> Sequence[click.Parameter]:
        if isinstance(declared, Flag):
            return [_Option(name, name, declared)]
        if isinstance(declared, Argument):
            metavar, value_type = declared
            is_required, count = not metavar.startswith("["), -1 if "..." in metavar else 1
            return [
                click.Argument([name], is_required, metavar=metavar, nargs=count, type=value_type)
            ]
        options = [_Option(f"{name}__{key}", key, flag) for key, flag in declared.items()]
        self._groups[name] = kind, options
        return options

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.with_resource(guard.guarding())  # The config is an input too, and is read first.
        try:
            return super().parse_args(ctx, args)
        except BaseException:
            ctx.close()  # Click closes a context only if its arguments were parsed.
            raise

    def invoke(self, ctx: click.Context) -> None:
        values = self._values(ctx)
        with config.locating_errors(ctx), reporting(bool(values.pop("quiet"))):
            config.note_if_unused(ctx)
            self._protect_inputs(values)
            for name, (kind, options) in self._groups.items():
                given = {option.keyword: values.pop(str(option.name)) for option in options}
                values[name] = kind(**{k: v for k, v in given.items() if v is not None})
            self._function(**values)

    def _values(self, ctx: click.Context) -> dict[str, Any]:
        """Each parameter's value. None if not given, or if a flag overrides the config's value."""
        values = dict(ctx.params)
        sources = {option: ctx.get_parameter_source(str(option.name)) for option in self._options}
        typed = [
            option
            for option, source in sources.items()
            if source == ParameterSource.COMMANDLINE and values[str(option.name)] is not False
        ]
        for option, source in sources.items():
            name, is_configured = str(option.name), source == ParameterSource.DEFAULT_MAP
            is_overridden = is_configured and any(map(option.is_overridden_by, typed))
            if is_overridden or values[name] in (None, ()):
                values[name] = None
            elif option.flag.finish:
                try:
                    values[name] = option.flag.finish(values[name])
                except click.BadParameter as error:
                    raise click.BadParameter(error.message, param=option) from None
        return values

    def _protect_inputs(self, values: Mapping[str, Any]) -> None:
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
        for option in self._options:
            sections[option.flag.section].append(option.help_row(is_brief=False))
        general = filter(None, [*self._general, self.get_help_option(ctx)])
        sections[_GENERAL] += filter(None, (option.get_help_record(ctx) for option in general))
        for title, rows in sections.items():
            self._write_section(formatter, title, rows)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_examples(formatter, self._examples)

    def _show_brief_help(self, ctx: click.Context, param: click.Parameter, is_given: bool) -> None:
        if not is_given or ctx.resilient_parsing:
            return
        formatter = ctx.make_formatter()
        self.format_usage(ctx, formatter)
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(self.get_short_help_str(formatter.width))
        by_name = {name: option for option in self._options for name in option.opts}
        rows = (by_name[name].help_row(is_brief=True) for name in self._common)
        self._write_section(formatter, "Common options", rows)
        _write_examples(formatter, self._examples[:2])
        formatter.write(f"\nRun '{ctx.command_path} --help' to see all the options.")
        click.echo(formatter.getvalue())
        ctx.exit()

    def _write_section(
        self, formatter: click.HelpFormatter, title: str, rows: Iterable[tuple[str, str]]
    ) -> None:
        """Write rows of help, in which each `keyword` of a docstring becomes its flag."""
        names = {name for option in self._options for name in option.opts}

        def as_flag(quoted: re.Match[str]) -> str:
            return name if (name := f"--{flag_name(quoted[1])}") in names else quoted[0]

        with formatter.section(title):
            formatter.write_dl([(left, re.sub(r"`(\w+)`", as_flag, text)) for left, text in rows])


def _write_examples(formatter: click.HelpFormatter, examples: Sequence[str]) -> None:
    with formatter.section("Examples" if examples[1:] else "Example"):
        formatter.write("".join(f"  {example}\n" for example in examples))

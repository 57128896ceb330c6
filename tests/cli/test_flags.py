"""Flags that are derived from a function's signature and docstring."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping, Sequence

import click
import pytest

from obbtool.cli import cli
from obbtool.cli.flags import flags_of
from obbtool.core.boxes import ANGLE_ALIASES, ANGLE_RANGES, ANGLE_UNITS, KINDS
from obbtool.evaluation.curves import AVERAGES
from obbtool.evaluation.protocols import PROTOCOLS
from obbtool.ops.measures import MEASURES
from obbtool.ops.nms.methods import METHODS

import scenes


def paint(
    boxes,
    *,
    width: int = 2,
    style: str = "solid",
    fill: bool = False,
    colours: Sequence[str] | None = None,
    opacity: Mapping[str, float] | None = None,
    backend: str | None = None,
):
    """Paint boxes.

    Parameters
    ----------
    width : int, default 2
        The width of the lines,
        in pixels.

        This paragraph is only for Python.
    style : {"solid", "dashed"}, default "solid"
        How the lines look.
    """


def test_the_signature_gives_names_types_and_defaults():
    flags = flags_of(paint, "Painting")
    assert list(flags) == ["width", "style", "fill", "colours", "opacity"]
    assert [flag.default for flag in flags.values()] == [2, "solid", False, None, None]
    assert flags["fill"].type is click.BOOL
    assert flags["width"].type("3") == 3
    assert flags["colours"].type("red, blue") == ("red", "blue")
    given = map(flags["opacity"].type, ["ship=0.5", "car=1/4"])
    assert flags["opacity"].finish(given) == {"ship": 0.5, "car": 0.25}


def test_the_docstring_gives_choices_and_help():
    flags = flags_of(paint, "Painting")
    assert flags["width"].help == "The width of the lines, in pixels."
    assert list(flags["style"].type.choices) == ["solid", "dashed"]


def test_an_annotation_without_a_syntax_is_refused():
    def function(shape: complex = 0): ...

    with pytest.raises(TypeError, match="shape"):
        flags_of(function, "Options")


@pytest.mark.parametrize(
    ("command", "flag", "table"),
    [
        ("eval", "--protocol", [*PROTOCOLS, "all"]),
        ("eval", "--ap", AVERAGES),
        ("nms", "--method", METHODS),
        ("nms", "--mode", MEASURES),
        ("iou", "--mode", MEASURES),
        ("convert", "--box", KINDS),
        ("convert", "--to-range", ANGLE_RANGES),
        ("convert", "--angle", [*ANGLE_UNITS, *ANGLE_ALIASES]),
        ("convert", "--to-angle", [*ANGLE_UNITS, *ANGLE_ALIASES]),
        ("decode", "--angle", [*ANGLE_UNITS, *ANGLE_ALIASES]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_docstrings_list_every_choice_that_the_library_has(command, flag, table):
    option = next(p for p in cli.get_command(None, command).params if flag in p.opts)
    assert set(option.type.choices) == set(table)


@pytest.mark.slow
def test_commands_run_without_docstrings(run):
    words = ["merge", str(scenes.SAMPLES / "tiles"), "--method", "fast", "--iou", "0.3"]
    stripped = [sys.executable, "-B", "-OO", "-m", "obbtool"]
    assert subprocess.check_output([*stripped, *words], text=True) == run(*words).stdout
    assert b"backends" in subprocess.check_output([*stripped, "--help"])

"""The flags that `eval`, `compare` and `tune` share: how to score, and how to read both inputs."""

from collections.abc import Callable
from inspect import signature
from typing import Annotated, Any

import click

from obbtool.cli import types
from obbtool.cli.flags import Flags, Keywords, change_all, flags_of
from obbtool.cli.options import COMPUTE_FLAGS, Compute, one_side_flags, reading_flags
from obbtool.evaluation.protocols import DOTA, PROTOCOLS
from obbtool.workflows.evaluate import evaluate

SCORING = "Scoring"
_SELECTING = ("unlabelled", "only_images", "area", "area_layer", "across_images", "allow_empty")

EVAL_FLAGS = flags_of(
    evaluate,
    SCORING,
    without=["classes", "scheduler", *_SELECTING],
    protocol={"default": DOTA.name},
    by={"type": click.STRING, "metavar": "KEY"},
) | flags_of(evaluate, "Choosing what to score", _SELECTING)
"""All the keywords of `evaluate`, except those that are among the flags for input or computing."""
READING_FLAGS = reading_flags("Describing the detections") | one_side_flags(
    "truth", "Describing only the ground truth", "the ground truth"
)

InheritedReading = Annotated[Keywords, change_all(READING_FLAGS, inherited_from="eval")]
InheritedCompute = Annotated[Compute, change_all(COMPUTE_FLAGS, inherited_from="eval")]


def scoring_flags(function: Callable[..., Any], section: str) -> Flags:
    """The flags of a function that scores as `evaluate` does.

    The keywords that it has in common with `evaluate` are also set by a config's eval section.
    """
    keywords = signature(function).parameters
    shared = {keyword: flag for keyword, flag in EVAL_FLAGS.items() if keyword in keywords}
    shared["protocol"] = shared["protocol"]._replace(
        type=types.choice(PROTOCOLS), help=shared["protocol"].help.partition(". ")[0]
    )
    specific = flags_of(function, section, without=[*shared, "classes"])
    return specific | change_all(shared, inherited_from="eval")


def scoring_inputs(options: Keywords) -> list[str]:
    """The files that the scoring flags name, which no output may replace."""
    return [options[keyword] for keyword in ("only_images", "area") if keyword in options]

"""What `eval`, `compare` and `tune` share: the rules to score by, and both sides' reading."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import click

from obbtool.backends import Backend
from obbtool.cli.background import Background
from obbtool.cli.options import shared as options
from obbtool.cli.options import types
from obbtool.detections import Detections
from obbtool.errors import ObbError
from obbtool.evaluation.curves import AVERAGES
from obbtool.evaluation.inputs import NO_DETECTIONS, Inputs
from obbtool.evaluation.protocols import MEANS, PROTOCOLS, UNLABELLED, Protocol, chosen
from obbtool.files.source import STDIN, InputFile
from obbtool.formats.base import ReadOptions
from obbtool.formats.reading import read_sources

ALL = "all"
_FEW_FILES, _QUICK_BYTES = 100, 1 << 26


@dataclass(frozen=True)
class Scoring:
    truth_path: str
    rules: Protocol
    """`dota`'s, if all were asked for."""
    is_survey: bool
    max_dets: int | None
    allow_empty: bool
    reading: ReadOptions
    truth_reading: ReadOptions
    backend: Backend

    @cached_property
    def truth(self) -> Detections:
        return read_sources([self.truth_path], self.truth_reading)

    def read(self, paths: Sequence[str], **changes: Any) -> Detections:
        """Class numbers are left for `sides`, since the ground truth may say what they are."""
        return read_sources(paths, replace(self.reading, classes=None, **changes))

    def sides(self, path: str | Detections) -> Inputs:
        truth, detections = self._both(path) if isinstance(path, str) else (self.truth, path)
        if isinstance(path, str) and not (len(detections) or self.allow_empty):
            raise ObbError(f"{InputFile(path).name}: {NO_DETECTIONS}")
        rules, classes = self.rules, self.reading.classes or ()
        return Inputs.of(
            truth, detections, classes, rules.unlabelled, self.allow_empty, rules.expects_scores
        )

    def _both(self, path: str) -> tuple[Detections, Detections]:
        """Many small label files keep Python busy, while a few large ones need only the scanner."""
        if getattr(self.backend, "threads", 1) == 1 or not _is_quickly_scanned(path):
            return self.truth, self.read([path])
        detections = Background(lambda: self.read([path]))
        return self.truth, detections.result()


def _is_quickly_scanned(path: str) -> bool:
    """Whether it is a folder of a few text files, as Task1 results are, and not huge."""
    try:
        with os.scandir(path) as listing:
            files = list(islice(listing, _FEW_FILES))
        size = sum(file.stat().st_size for file in files)
    except OSError:
        return False
    is_text = all(file.name.endswith(".txt") for file in files)
    return path != STDIN and is_text and len(files) < _FEW_FILES and size < _QUICK_BYTES


def _take(values: dict[str, Any]) -> None:
    name, iou, ap, max_dets = (values.pop(key) for key in ("protocol", "iou", "ap", "max_dets"))
    if name == ALL and (iou or ap):
        raise click.UsageError(
            "--protocol all uses each one's own AP rule at the ten usual thresholds."
        )
    rules = chosen(
        "dota" if name == ALL else name,
        iou,
        ap,
        max_dets,
        values.pop("mean_over"),
        values.pop("unlabelled"),
    )
    others = (values.pop(key) for key in ("allow_empty", "reading", "truth_reading", "backend"))
    values["scoring"] = Scoring(values.pop("truth_path"), rules, name == ALL, max_dets, *others)


def described(with_all: bool = False) -> options.Decorator:
    """The options, as one `scoring`. The command must have an argument `truth_path`."""
    return options.stack(
        click.option(
            "--protocol",
            type=click.Choice([*PROTOCOLS, *[ALL] * with_all]),
            default="dota",
            show_default=True,
            help="Whose rules to follow.",
        ),
        click.option(
            "--iou",
            type=types.CommaList(types.Number(0, 1)),
            help="The overlaps that make a match, such as 0.5,0.75.  [default: the protocol's]",
        ),
        click.option(
            "--ap",
            type=click.Choice(list(AVERAGES)),
            help="How a curve is averaged.  [default: the protocol's]",
        ),
        click.option(
            "--max-dets",
            type=types.LIMIT,
            metavar="N",
            help="Score only the N best of each image and class.  [default: 100 for coco; else -1]",
        ),
        click.option(
            "--mean-over",
            type=click.Choice(MEANS),
            default=MEANS[0],
            show_default=True,
            help="Average the classes that have ground truth, or all that are listed, counting the "
            "others as 0 as the DOTA devkit does.",
        ),
        click.option(
            "--unlabelled",
            type=click.Choice(UNLABELLED),
            default=UNLABELLED[0],
            show_default=True,
            help="What to do with detections on images that the ground truth does not list.",
        ),
        click.option("--allow-empty/--no-allow-empty", help="Accept an input without boxes."),
        click.option("--json/--no-json", "as_json", help="Print JSON, not tables."),
        options.decimals("the figures"),
        options.reading,
        options.truth_reading("the ground truth", ["angle", "classes", "image_size", "images"]),
        options.backend,
        options.bundle(_take),
    )

"""`compare`: whether detectors are really better than the first of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any

from obbtool.backends import Backend
from obbtool.core.arguments import as_count
from obbtool.core.errors import OptionError, argument, counted
from obbtool.evaluation.api_diagnosis import diagnose
from obbtool.evaluation.protocols import protocol_named
from obbtool.evaluation.scoring import Scoring
from obbtool.evaluation.verdicts import Matches
from obbtool.io.classes import ClassList
from obbtool.io.files.sink import is_stream
from obbtool.io.files.source import STDIN, FilePath, stem_of
from obbtool.io.options import Source, TableLike, title_of
from obbtool.io.results.json import rounded
from obbtool.io.results.model import Block
from obbtool.io.results.result import Explorable
from obbtool.workflows.compare import runs
from obbtool.workflows.compare.comparison import bootstrap
from obbtool.workflows.compare.experiments import comparison_blocks

if TYPE_CHECKING:
    from obbtool.evaluation.explorer.document import Page

MAX_RESAMPLES, MAX_RUNS = 10**6, 100


class Comparison(Explorable):
    """What `compare` found.

    `save` writes .json; the table of runs by classes as .md, .csv or .tex; or as .html, a page that
    shows what one run found and another lost. `show` displays that page in a notebook.

    Attributes
    ----------
    difference : float
        B's mAP minus A's; or their F1, under icdar15 or without scores.
    interval : list of float, or None
        The two ends of its 95% interval.
    runs : list of dict
        For each run in order: its `name`, `map` and `classes`, and its `difference` from the first
        with that one's `interval`.
    """

    _suffixes = (".json", ".md", ".csv", ".tex", ".html")
    _settings = ("protocol",)

    def __init__(
        self, document: dict[str, Any], matches: Sequence[Matches], sources: Mapping[str, str]
    ) -> None:
        self._document, self._matches, self._sources = document, matches, sources
        self._rules = matches[0].protocol.description()
        self.difference, self.interval = document["difference"], document["interval"]
        self.runs = deepcopy(document["runs"])

    def to_dict(self) -> dict[str, Any]:
        """Each run's figures and differences, by class too, as `obbtool compare --json` prints."""
        return deepcopy(self._document)

    def _blocks(self, decimals: int | None) -> list[Block]:
        return [*comparison_blocks(self._document, decimals), self._rules]

    def _encoded(self, suffix: str, decimals: int | None) -> bytes:
        if suffix == ".csv":
            return runs.as_csv(rounded(self._document, decimals, ()), self._rules)
        if layout := {".md": runs.as_markdown, ".tex": runs.as_latex}.get(suffix):
            return layout(self._document, self._rules, decimals)
        return super()._encoded(suffix, decimals)

    def _page(self, decimals: int | None) -> Page:
        from obbtool.workflows.compare.page import comparison_page

        return comparison_page(self._document, self._matches, self._sources, decimals)


def compare(
    truth: TableLike,
    a: TableLike,
    b: TableLike,
    *others: TableLike,
    names: Sequence[str] | None = None,
    resamples: int = 1000,
    seed: int = 0,
    protocol: str = "dota",
    iou: float | Iterable[float] | None = None,
    ap: str | None = None,
    max_dets: int | None = None,
    mode: str = "iou",
    mean_over: str = "labelled",
    classes: ClassList | None = None,
    unlabelled: str = "error",
    only_images: FilePath | Iterable[str | int] | None = None,
    area: FilePath | None = None,
    allow_empty: bool = False,
    backend: str | Backend | None = None,
    **reading: Any,
) -> Comparison:
    """Tell whether detector B, and any others, are really better than A, by a paired bootstrap.

    Parameters
    ----------
    truth : Detections or path
        The ground truth.
    a, b, *others : Detections or path
        The detectors' results.
    names : list of str, optional
        What to call them. By default the names of their files, or else A, B, C and so on.
    resamples : int, default 1000
        How often the images are drawn anew, with replacement.
    seed : int, default 0
        Seeds the draws.
    protocol, iou, ap, max_dets, mode, mean_over, classes, unlabelled, only_images, allow_empty
        As for `evaluate`.
    area, backend, **reading
        As for `evaluate`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> boxes, images = [[0, 0, 4, 2]] * 2, ["P1", "P2"]
    >>> truth = Detections.from_arrays(boxes, images=images)
    >>> found = Detections.from_arrays(boxes, images=images, scores=[0.9, 0.8])
    >>> compare(truth, found[:1], found, ap="area").difference
    0.5
    """
    resamples, seed = as_count(resamples, "resamples", 1, MAX_RESAMPLES), as_count(seed, "seed")
    rules = protocol_named(protocol, iou, ap, max_dets, mean_over, unlabelled, mode).replace(
        table=None
    )
    scoring = Scoring(
        truth, rules, only_images, allow_empty, backend, reading | {"classes": classes}, area
    )
    given = (a, b, *others)
    names = _names_of(given) if names is None else list(map(str, names))
    if len(given) > MAX_RUNS or len(set(names)) != len(names) or len(names) != len(given):
        raise OptionError(
            f"there are {counted(len(given), 'run')}. Give at most {MAX_RUNS}, and with "
            f"{argument('names')} a different name for each."
        )
    matches = list(map(scoring.matches, given))
    suspicions = [
        {"run": _letter(number).lower(), **suspicion}
        for number, run in enumerate(matches)
        for suspicion in diagnose(scoring, run.inputs, run.state, _letter(number))
    ]
    sources = {
        "Ground truth": title_of(truth),
        **dict(zip(names, map(title_of, given), strict=True)),
    }
    found = bootstrap(matches, names, resamples, seed) | {"suspicions": suspicions}
    return Comparison(found, matches, sources)


def _letter(number: int) -> str:
    """As a spreadsheet names its columns."""
    return ("" if number < 26 else _letter(number // 26 - 1)) + ascii_uppercase[number % 26]


def _names_of(given: Sequence[TableLike]) -> list[str]:
    """The stems of their paths; or if two are the same, the parts in which the paths differ.

    >>> _names_of(["runs/v8/val/labels", "runs/v11/val/labels"]), _names_of(["old.jsonl", "-"])
    (['v8', 'v11'], ['old', 'B'])
    """
    paths = [next(iter(Source.of(own).paths), STDIN) for own in given]
    parts = {path: Path(os.path.abspath(path)).parts for path in paths if not is_stream(path)}
    common = set.intersection(*map(set, parts.values())) if parts else set()
    for spelt in (
        {path: own[-1] if os.path.isdir(path) else stem_of(own[-1]) for path, own in parts.items()},
        {path: "/".join(part for part in own if part not in common) for path, own in parts.items()},
    ):
        names = [spelt.get(path) or _letter(number) for number, path in enumerate(paths)]
        if len(set(names)) == len(names):
            return names
    return list(map(_letter, range(len(given))))

"""`compare`: whether detectors are really better than the first of them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import product
from operator import methodcaller
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any

import numpy as np

from obbtool.backends import Backend
from obbtool.backends.host import RESAMPLES_AT_ONCE, Weights, precision_at_hits
from obbtool.core import progress
from obbtool.core.arguments import FilePath, as_count
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.errors import ObbError, OptionError, argument, counted, listed, option
from obbtool.core.names import Names
from obbtool.evaluation.curves import Curves
from obbtool.evaluation.matching import Verdict, Verdicts
from obbtool.evaluation.metrics import metrics_of
from obbtool.evaluation.operating_point import best_overall_point, by_image
from obbtool.evaluation.protocols import protocol_named
from obbtool.evaluation.result import Explorable
from obbtool.evaluation.scoring import Scoring, diagnose
from obbtool.evaluation.state import CREDITS, IS_SAMPLED
from obbtool.evaluation.verdicts import Matches
from obbtool.io.classes import ClassList
from obbtool.io.files.sink import is_stream
from obbtool.io.files.source import STDIN, stem_of
from obbtool.io.reading import Source, title_of
from obbtool.io.results.model import Block, Section, figure, signed
from obbtool.io.results.result import FOLDER, rounded
from obbtool.ops.ordering import split_by_code
from obbtool.ops.tables import TableLike
from obbtool.workflows.compare import runs

if TYPE_CHECKING:
    from obbtool.evaluation.explorer.document import Page


# JOINED from workflows.compare.comparison: Whether detectors are really better than the first of
# them: a paired bootstrap over images.


SCHEMA_VERSION = 1
_MAX_CHANGED = 10
_WEIGHTS_AT_ONCE, _POINTS_IN_CACHE = 1 << 21, 1 << 16


def bootstrap(
    runs: Sequence[Matches], names: Sequence[str], resamples: int, seed: int
) -> dict[str, Any]:
    """Compare evaluations that share a ground truth and a protocol, each with the first."""
    protocol, classes = runs[0].protocol, _counted_classes(runs)
    _check_same_frames(runs, names)
    maps = [metrics_of(run.state).map for run in runs]
    # Ground-truth images have the same codes in every run. Unlabelled images may not.
    tables = [Names(np.arange(len(t)), t) for t in (run.inputs.truth.images.table for run in runs)]
    images = Names.concatenate(tables)
    codes = np.split(images.codes, np.cumsum(list(map(len, tables)))[:-1])
    by_ap = protocol.expects_scores and all(run.inputs.scored for run in runs)
    # Without a class list, the runs may have different classes. Each mean is over their union.
    every = {name for run in runs for name in run.state.listed_or_all}
    divisor = len(every) if protocol.mean_over == "listed" else None
    sides = [
        _Matches(run, own, classes, divisor) if by_ap else _Counts(run, own, classes)
        for run, own in zip(runs, codes, strict=True)
    ]

    count, threads = len(images.table), getattr(runs[0].backend, "threads", 1)
    samples = _resampled(sides, count, resamples, seed, threads)
    figures = [side.figures(np.ones((1, count, RESAMPLES_AT_ONCE), np.int32))[0] for side in sides]

    def entries(run: int) -> list[dict[str, Any]]:
        """One for each class, and then one for all."""
        intervals = _intervals(samples[run] - samples[0]) if run else [None] * len(figures[0])
        each = zip(figures[0].tolist(), figures[run].tolist(), intervals, strict=True)
        return [{"a": a, "b": b, "difference": b - a, "interval": ends} for a, b, ends in each]

    def as_run(entry: dict[str, Any], key: str) -> dict[str, Any]:
        return {key: entry["b"], "difference": entry["difference"], "interval": entry["interval"]}

    found, (of_all, of_class) = (
        list(map(entries, range(len(runs)))),
        ("map", "ap") if by_ap else ("f1", "f1"),
    )
    return {
        "schema_version": SCHEMA_VERSION,
        "protocol": protocol.to_dict(),
        "figure": of_all,
        "resamples": resamples,
        "seed": seed,
        "images": count,
        **found[1][-1],
        "classes": dict(zip(classes, found[1], strict=False)),
        "changed_images": _changed(runs[:2], codes[:2], images),
        "runs": [
            {"name": name, "map": own_map}
            | as_run(own[-1], of_all)
            | {"classes": {c: as_run(e, of_class) for c, e in zip(classes, own, strict=False)}}
            for name, own_map, own in zip(names, maps, found, strict=True)
        ],
    }


def _counted_classes(runs: Sequence[Matches]) -> list[str]:
    names = (
        run.state.classes[code]
        for run in runs
        for code in np.flatnonzero(run.averaged & (run.state.objects > 0)).tolist()
    )
    if not (classes := list(dict.fromkeys(names))):
        raise ObbError("the ground truth has no objects that count, so nothing can be compared.")
    return classes


def _check_same_frames(runs: Sequence[Matches], names: Sequence[str]) -> None:
    first, *others = (set(run.inputs.truth.images.table[: run.inputs.images]) for run in runs)
    for name, frames in zip(names[1:], others, strict=True):
        if runs[0].protocol.needs_result_files and (odd := sorted(map(str, first ^ frames))):
            raise ObbError(
                f"only one of {names[0]} and {name} has results for {listed(odd)}. List the frames "
                f"to compare on with {option('only_images')}."
            )


def _resampled(
    sides: Sequence[_Matches | _Counts], images: int, resamples: int, seed: int, threads: int
) -> Floats:
    """[runs, resamples, classes + 1]. Every run is scored on the same draws."""
    rng, chances, pieces = np.random.default_rng(seed), np.full(images, 1 / images), []
    step = max(_WEIGHTS_AT_ONCE // images // RESAMPLES_AT_ONCE, 1) * RESAMPLES_AT_ONCE
    with (
        ThreadPoolExecutor(threads) as pool,
        progress.stage("Resampling images", resamples) as stage,
    ):
        for stage.done in range(0, resamples, step):
            blocks = math.ceil(min(step, resamples - stage.done) / RESAMPLES_AT_ONCE)
            draws = rng.multinomial(images, chances, (blocks, RESAMPLES_AT_ONCE))
            weights = np.ascontiguousarray(draws.swapaxes(1, 2), np.int32)
            pieces.append(np.stack(list(pool.map(methodcaller("figures", weights), sides))))
    return np.concatenate(pieces, axis=1)[:, :resamples]


def _intervals(gains: Floats) -> list[Any]:
    """The middle 95% of each column, without the draws in which its class had no object."""
    drawn = (column[~np.isnan(column)] for column in gains.T)
    return [np.quantile(own, [0.025, 0.975]).tolist() if len(own) else None for own in drawn]


class _Matches:
    """Each class's ranked detections, kept so that AP can be computed for any resample."""

    def __init__(
        self, matches: Matches, codes: Indices, classes: list[str], divisor: int | None
    ) -> None:
        self._average, self._listed, self._classes = matches.protocol.average.of, divisor, []
        sampled = matches.state.tally.columns.get(IS_SAMPLED)
        truth, wanted = matches.inputs.truth, np.flatnonzero(~matches.ignored)
        objects = split_by_code(truth.labels.codes[wanted], len(matches.state.objects))
        places = {name: code for code, name in enumerate(matches.inputs.classes)}
        for code in map(places.__getitem__, classes):
            rows, images = matches.state.by_class[code], truth.images.codes[wanted[objects[code]]]
            own, scores = codes[matches.images[rows]], matches.state.scores[rows]
            rankings = [
                _curves_at_hits(own, verdicts)
                if sampled is None
                else _sampled_curves(own, verdicts, scores, sampled[row, rows])
                for row, verdicts in enumerate(matches.verdicts[:, rows])
            ]
            self._classes.append((*np.unique(codes[images], return_counts=True), rankings))

    def figures(self, weights: Weights) -> Floats:
        """For each resample, each class's AP and then the mAP. NaN where there is no object."""
        aps: Floats = np.zeros((len(weights), RESAMPLES_AT_ONCE, len(self._classes)))
        for column, (with_objects, objects, rankings) in enumerate(self._classes):
            truths = objects @ weights[:, with_objects]
            # A rare class takes many blocks at once, or Python's calls would be all the work.
            step = _POINTS_IN_CACHE // (RESAMPLES_AT_ONCE * (truths.max() + 100)) + 1
            for start, precisions in product(range(0, len(weights), step), rankings):
                some = slice(start, start + step)
                curves = Curves(precisions(weights[some]), truths[some].clip(1).reshape(-1, 1))
                aps[some, :, column] += self._average(curves).reshape(-1, RESAMPLES_AT_ONCE)
            aps[..., column] /= np.where(truths, len(rankings), np.nan)
        aps = aps.reshape(-1, len(self._classes))
        present = np.sum(~np.isnan(aps), axis=1)
        divisors = np.where(present, self._listed or present, np.nan)
        return np.column_stack([aps, np.nansum(aps, axis=1) / divisors])


Precisions = Callable[[Weights], Floats]
"""Gives the `precision` of `Curves`, with a row for each resample."""


def _curves_at_hits(images: Indices, verdicts: Verdicts) -> Precisions:
    counts = verdicts != Verdict.IGNORED
    # False positives after the last true positive do not affect AP.
    is_hit = np.trim_zeros(verdicts[counts] == Verdict.TRUE_POSITIVE, "b")
    images = images[counts][: len(is_hit)]
    with_hits, hits = np.unique(images[is_hit], return_counts=True)
    return lambda weights: precision_at_hits(
        images, is_hit, weights, (hits @ weights[:, with_hits]).max() + 1
    )


def _sampled_curves(
    images: Indices, verdicts: Verdicts, scores: Floats, is_sampled: Flags
) -> Precisions:
    is_hit, counts = verdicts == Verdict.TRUE_POSITIVE, verdicts != Verdict.IGNORED

    def precisions(weights: Weights) -> Floats:
        drawn = _by_resample(weights)[:, images]
        padded = np.zeros((len(drawn), (drawn @ is_sampled).max() + 1))
        for row, own in zip(padded, drawn, strict=True):
            curve = Curves.sampled(
                own * is_hit, own * counts, scores, own * is_sampled, 1
            ).precision[0]
            row[: len(curve)] = curve
        return padded

    return precisions


def _by_resample(weights: Weights) -> Weights:
    return weights.swapaxes(1, 2).reshape(-1, weights.shape[1])


class _Counts:
    """Per-image counts, for the F1 of any resample. Scene text uses F1, which needs no scores."""

    def __init__(self, matches: Matches, codes: Indices, classes: list[str]) -> None:
        truth, verdicts = matches.inputs.truth, matches.verdicts[0]
        self._columns = [*map(matches.inputs.classes.index, classes), -1]
        self._classes = len(matches.state.objects)
        is_hit, wanted = verdicts == Verdict.TRUE_POSITIVE, ~matches.ignored
        self._hits, self._given = (
            (codes[matches.images[rows]], matches.state.labels[rows])
            for rows in (is_hit, verdicts != Verdict.IGNORED)
        )
        self._objects = codes[truth.images.codes[wanted]], truth.labels.codes[wanted]
        credits = matches.state.tally.columns.get(CREDITS)
        self._credits = None if credits is None else credits[:, is_hit]

    def figures(self, weights: Weights) -> Floats:
        def drawn(images: Indices, labels: Indices, worths: Floats | int = 1) -> Floats:
            counts = np.array(
                [
                    np.bincount(labels, own[images] * worths, self._classes)
                    for own in _by_resample(weights)
                ]
            )
            return np.column_stack([counts, counts.sum(axis=1)])[:, self._columns]

        given, objects = drawn(*self._given), drawn(*self._objects)
        if self._credits is None:
            return np.asarray(2 * drawn(*self._hits) / np.where(objects, given + objects, np.nan))
        precision = drawn(*self._hits, self._credits[0]) / given.clip(1)
        recall = drawn(*self._hits, self._credits[1]) / np.where(objects, objects, np.nan)
        return np.asarray(2 * precision * recall / (precision + recall).clip(1e-300))


def _changed(pair: Sequence[Matches], codes: list[Indices], images: Names) -> list[dict[str, Any]]:
    """The images whose FP + FN count changed most, with each detector at its best-F1 threshold."""
    mistakes = np.zeros((2, len(images.table)), np.int64)
    for row, matches, own in zip(mistakes, pair, codes, strict=True):
        _, false_positives, misses = by_image(matches, best_overall_point(matches)[1])
        row[own] = false_positives + misses
    change = np.abs(mistakes[1] - mistakes[0])
    return [
        {"image": images.table[code], "a": int(mistakes[0, code]), "b": int(mistakes[1, code])}
        for code in np.argsort(-change, kind="stable")[:_MAX_CHANGED]
        if change[code]
    ]


# JOINED from workflows.compare.experiments: What `compare` and `tune` found, as tables.


_BAR = 20


def comparison_blocks(found: dict[str, Any], decimals: int | None) -> list[Block]:
    if len(found["runs"]) > 2:
        return [runs.classes_by_runs(found, decimals), *runs.verdicts(found)]

    def row(name: str, entry: dict[str, Any]) -> list[str]:
        interval = " to ".join(signed(end, decimals) for end in entry["interval"] or ()) or "-"
        sides = (figure(entry[key], decimals) for key in "ab")
        return [name, *sides, signed(entry["difference"], decimals), interval]

    header = ["class", "A", "B", "B - A", "95% interval"]
    title, name = ("AP", "mAP") if found["figure"] == "map" else ("F1", "all")
    rows = [row(*item) for item in found["classes"].items()]
    sections = [Section(title, header, rows, row(name, found))]
    if changed := [
        [str(e["image"]), f"{e['a']:,}", f"{e['b']:,}"] for e in found["changed_images"]
    ]:
        remark = (
            "False positives and false negatives together, each detector at the score of its best "
            "F1."
        )
        sections.append(
            Section("The images that changed most", ["image", "A", "B"], changed, None, remark)
        )
    verdict = runs.verdict(found, found, "B", "A")
    return [*sections, f"{verdict}, by {runs.basis(found)}.{runs.caution(found)}"]


# JOINED from workflows.compare: `compare`: whether detectors are really better than the first of
# them.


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

    _suffixes = (".json", ".md", ".csv", ".tex", ".html", FOLDER)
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

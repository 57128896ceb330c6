"""`compare`: whether detectors are really better than the first of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from obbtool.backends import Backend
from obbtool.core.arguments import FilePath, as_count
from obbtool.core.errors import (
    ObbError,
    OptionError,
    option,
    option_name,
    plural,
    quote_list,
    warn,
)
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.protocols import protocol_named, suggest_protocol
from obbtool.evaluation.scoring import Scoring, diagnose
from obbtool.evaluation.verdicts import Matches
from obbtool.io.classes import ClassList
from obbtool.io.files.sink import is_stream
from obbtool.io.files.source import STDIN, stem_of
from obbtool.io.reading import Source
from obbtool.ops.tables import TableLike
from obbtool.workflows.compare.bootstrap import run_bootstrap
from obbtool.workflows.compare.changes import Run
from obbtool.workflows.compare.comparison import Comparison

MAX_RESAMPLES = 10**6
_MAX_RUNS = 100


def compare(
    truth: TableLike,
    a: TableLike,
    b: TableLike,
    *others: TableLike,
    names: Sequence[str] | None = None,
    resamples: int = 1000,
    seed: int = 0,
    protocol: str | None = None,
    iou: float | Iterable[float] | None = None,
    class_iou: Mapping[str, float] | None = None,
    ap: str | None = None,
    max_dets: int | None = None,
    mode: str = "iou",
    mean_over: str = "labelled",
    classes: ClassList | None = None,
    unlabelled: str = "error",
    only_images: FilePath | Iterable[str | int] | None = None,
    area: FilePath | None = None,
    area_layer: str | None = None,
    allow_empty: bool = False,
    backend: str | Backend | None = None,
    **reading: Any,
) -> Comparison:
    """Tell whether detector B, and any others, are really better than A.

    Gives each difference in mAP with a 95% interval, from a paired bootstrap over the images. With
    the icdar15 protocol, or without scores, it compares F1.

    Parameters
    ----------
    truth : Detections or path
        The ground truth.
    a, b, *others : Detections or path
        The results of each detector. Each is called a run.
    names : list of str, optional
        A name for each run. By default, runs are named after their paths, or else A, B and so on.
    resamples : int, default 1000
        The number of bootstrap resamples of the images.
    seed : int, default 0
        Seed for the resampling.
    protocol, iou, class_iou, ap, max_dets, mode, mean_over, classes, unlabelled, only_images
        As for `evaluate`.
    allow_empty, area, area_layer, backend, **reading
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
    rules = protocol_named(protocol, iou, class_iou, ap, max_dets, mean_over, unlabelled, mode)
    rules = rules.replace(table=None)
    inputs = (a, b, *others)
    names = _default_names(inputs) if names is None else list(map(str, names))
    if len(inputs) > _MAX_RUNS or not len(set(names)) == len(names) == len(inputs):
        raise OptionError(
            f"there are {plural(len(inputs), 'run')} to compare. Give at most {_MAX_RUNS} runs. "
            f"If you pass {option_name('names')}, give exactly one name for each run, and make "
            "all the names different."
        )
    reading["classes"] = classes
    scoring = Scoring(truth, rules, only_images, allow_empty, backend, reading, area, area_layer)

    sources = dict(zip(names, inputs, strict=True))
    provenance = scoring.provenance(sources)
    with provenance.recording():
        joined = {name: scoring.join(scoring.read(source)) for name, source in sources.items()}
        matches = _match_by_the_same_rules(joined, scoring)
        suspicions = [
            {"run": _letter(number).lower(), **suspicion}
            for number, run in enumerate(matches.values())
            for suspicion in diagnose(scoring, run.inputs, run.state, _letter(number))
        ]
        if rules.needs_result_files:
            _check_same_frames(matches)
        if protocol is None:
            suggest_protocol(scoring.truth)
        scored = _classes_to_compare(matches.values())
        runs = {name: Run.of(_scored_on(scored, run, name)) for name, run in matches.items()}
        bootstrap = run_bootstrap(list(runs.values()), scored, resamples, seed)
        return Comparison(runs, bootstrap, suspicions, provenance)


def _match_by_the_same_rules(runs: Mapping[str, Inputs], scoring: Scoring) -> dict[str, Matches]:
    """Match each run. The rules for axis-aligned detections apply to all runs, or to none."""
    filled = {name: inputs for name, inputs in runs.items() if len(inputs.detections)}
    axis_aligned = [name for name, inputs in filled.items() if inputs.axis_aligned]
    are_all = len(axis_aligned) == len(filled) > 0
    if axis_aligned and not are_all and scoring.protocol.depends_on_kind(scoring.truth):
        warn(
            f"only {quote_list(axis_aligned)} has axis-aligned boxes. So that the runs can be "
            "compared, all are scored as rotated boxes, which can give it a lower mAP than it "
            "gets alone."
        )
        scoring.protocol = scoring.protocol.for_any_kind()
    return {name: scoring.match(run.replace(axis_aligned=are_all)) for name, run in runs.items()}


def _check_same_frames(runs: Mapping[str, Matches]) -> None:
    """Refuse runs that cover different frames, since KITTI scores only frames with results."""
    (first_name, first_frames), *others = (
        (name, set(run.inputs.truth.images.table[: run.inputs.images]))
        for name, run in runs.items()
    )
    for name, frames in others:
        if unshared := sorted(map(str, first_frames ^ frames)):
            raise ObbError(
                f"only one of {first_name} and {name} has results for {quote_list(unshared)}. "
                f"Pass {option('only_images')} with a list of the frames that both runs have."
            )


def _classes_in_mean(run: Matches) -> list[str]:
    """The classes with objects that a run's mean would be over, if it were evaluated alone."""
    return list(compress(run.state.classes, run.classes_in_mean & (run.state.objects > 0)))


def _classes_to_compare(runs: Iterable[Matches]) -> list[str]:
    if classes := list(dict.fromkeys(name for run in runs for name in _classes_in_mean(run))):
        return classes
    raise ObbError("the ground truth has no objects to score, so nothing can be compared.")


def _scored_on(classes: list[str], run: Matches, name: str) -> Matches:
    """Make a run count all these classes. KITTI's protocol leaves out those without detections.

    Otherwise a run could raise its mAP by dropping its weakest class.
    """
    counted = set(_classes_in_mean(run))
    absent = [label for label in classes if label not in counted]
    if not (absent and run.protocol.classes):
        return run
    warn(
        f"{name} has no detections of {quote_list(absent)}, but another run has. So that each mAP "
        f"is over the same classes ({quote_list(classes)}), an AP of 0 is counted there."
    )
    return run.replace(state=run.state.replace(always_scored=classes))


def _default_names(inputs: Sequence[TableLike]) -> list[str]:
    """Name runs by the stems of their paths or, if those repeat, by the last parts that differ.

    Reports are passed on, so a name has no more folders than it takes to tell the runs apart.

    >>> _default_names(["runs/v8/val/labels", "runs/v11/val/labels"])
    ['v8', 'v11']
    >>> _default_names(["old.jsonl", "-"])
    ['old', 'B']
    """
    paths = [next(iter(Source.of(source).paths), STDIN) for source in inputs]
    parts = {path: Path(os.path.abspath(path)).parts for path in paths if not is_stream(path)}
    common = set.intersection(*map(set, parts.values())) if parts else set()
    stems = {path: p[-1] if os.path.isdir(path) else stem_of(p[-1]) for path, p in parts.items()}
    differing = {path: [x for x in p if x not in common] for path, p in parts.items()}
    endings = (
        {path: "/".join(p[-count:]) for path, p in differing.items()}
        for count in range(1, max(map(len, differing.values()), default=0) + 1)
    )
    for candidates in stems, *endings:
        names = [candidates.get(path) or _letter(number) for number, path in enumerate(paths)]
        if len(set(names)) == len(names):
            return names
    return list(map(_letter, range(len(inputs))))


def _letter(number: int) -> str:
    """A, B, ..., Z, AA, AB and so on, for the numbers from 0."""
    return ("" if number < 26 else _letter(number // 26 - 1)) + ascii_uppercase[number % 26]

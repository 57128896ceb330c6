"""`tune`: choose NMS and score thresholds on some images, and measure the gain on the others."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from math import fsum
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend
from obbtool.core.arguments import FilePath, as_count, as_in_range
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.class_numbers import numeric_labels
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, OptionError, flag_name, one_of, option, plural
from obbtool.core.images import format_size, is_tile
from obbtool.core.names import Name, Names
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import Verdict, Verdicts
from obbtool.evaluation.metrics import Suspicion, metrics_of
from obbtool.evaluation.operating_point import Cuts, best_f1
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.protocols import protocol_named, suggest_protocol
from obbtool.evaluation.scoring import Scoring, diagnose
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.io.classes import ClassList
from obbtool.io.options import ReadOptions, Role
from obbtool.io.reading import apply_crs_options
from obbtool.io.results.config import encode_config
from obbtool.io.results.model import (
    Block,
    Section,
    figure,
    format_difference,
    format_score_threshold,
)
from obbtool.io.results.result import ConfigResult
from obbtool.ops.measures import scoring_above
from obbtool.ops.nms.engine import NmsRules
from obbtool.ops.nms.methods import HARD
from obbtool.ops.tables import TableLike
from obbtool.workflows.merge import Tiling
from obbtool.workflows.suppress import MERGE_IOU, NMS_IOU, NmsOptions, suppress_tables

GOALS = ("map", "f1")
HOLDOUT_RANGE = (0.05, 0.95)
MIN_OBJECTS = 20
"""A class with fewer objects gets no thresholds of its own, because they would only fit noise."""
_IOUS_TO_TRY = (0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_BAR_LENGTH = 20
_SCHEMA_VERSION = 1


def tune(
    truth: TableLike,
    detections: TableLike,
    *,
    goal: str = "map",
    by_class: bool = False,
    holdout: float = 0.5,
    seed: int = 0,
    seams: str = "join",
    tile_field: str | None = None,
    tile_pattern: str | None = None,
    tile_size: tuple[float, float] | float | None = None,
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
) -> Tuning:
    """Find the NMS and score thresholds that suit a detector.

    Give it the detections from before NMS, or those on tiles. The thresholds are chosen on some of
    the images, and the gain is measured on the others.

    Parameters
    ----------
    truth : Detections or path
        The ground truth, with objects in two images or more.
    detections : Detections or path
        The detections from before NMS. Tiles are recognised by their names, and are moved into
        their images as in merging.
    goal : {"map", "f1"}, default "map"
        The metric to maximise. Only f1 sets a score threshold, because a score threshold can never
        raise mAP.
    by_class : bool, default False
        Choose separate thresholds for each class that has 20 objects or more in the tuning images.
    holdout : float, default 0.5
        The fraction of the images (0.05 to 0.95) that is used to test the new thresholds, and not
        to choose them.
    seed : int, default 0
        Seed for choosing the held-out images.
    seams, tile_field, tile_pattern, tile_size
        As for `merge`.
    protocol, iou, class_iou, ap, max_dets, mode, mean_over, classes, unlabelled, only_images
        As for `evaluate`.
    allow_empty, area, area_layer, backend, **reading
        As for `evaluate`.

    Returns
    -------
    Tuning

    Examples
    --------
    >>> images = ["P1", "P2"] * 2
    >>> boxes = [[0, 0, 4, 2]] * 2 + [[1, 0, 5, 2]] * 2  # Pairs of objects with an IoU of 0.6.
    >>> truth = Detections.from_arrays(boxes, images=images)
    >>> tune(truth, Detections.from_arrays(boxes, images=images, scores=[0.9] * 4)).keywords
    {'iou_threshold': 0.6}
    """
    one_of("goal", goal, GOALS)
    holdout, seed = as_in_range(holdout, "holdout", *HOLDOUT_RANGE), as_count(seed, "seed")
    tiling = Tiling.of(seams, tile_field, tile_pattern, tile_size)
    rules = protocol_named(protocol, iou, class_iou, ap, max_dets, mean_over, unlabelled, mode)
    rules = rules.replace(table=None)
    if rules.credit:
        raise OptionError(
            f"{rules.name} gives partial credit for a match, and tuning does not support that. "
            f"Tune with {option('protocol', 'icdar15')}, which finds the same matches."
        )
    reading["classes"] = classes
    scoring = Scoring(truth, rules, only_images, allow_empty, backend, reading, area, area_layer)
    # Whether the detections are on tiles is known only after reading them.
    options = scoring.options = scoring.options.replace(role=Role.TILES)
    table = scoring.read(detections)
    are_tiles = bool(tile_pattern) or _needs_merging(table, scoring.truth)
    if are_tiles:
        table = tiling.untile_and_report([table], options, scoring.backend)
    else:
        table = apply_crs_options(table, options)
    inputs = scoring.prepare(scoring.join(table))
    rules = scoring.protocol.adapted_to(inputs)
    suspicions = diagnose(scoring, inputs)

    default = _Thresholds(MERGE_IOU if are_tiles else NMS_IOU)
    is_held_out = _choose_held_out(inputs, holdout, seed)
    runs = _match_at_each_iou(inputs, rules, default.iou, scoring.backend)
    search = _search(runs, is_held_out, default, goal, by_class)

    renames = _renames_for_nms(table, inputs, options)
    keywords = _to_keywords(search, {} if renames else _class_names_in_detections(table, inputs))
    settings = keywords | {"rename_classes": renames}
    if search.by_class or renames:  # NMS needs these options to give the classes the same names.
        settings["classes"] = list(options.classes or ())
        settings["first_class_id"] = options.first_class_id
    tiles = {
        "seams": None if tiling.joins_seams else seams,
        "tile_field": tile_field,
        "tile_pattern": tile_pattern,
        "tile_size": (size := tiling.naming.default_size) and format_size(size),
    }
    config = {"nms": _to_config(settings), "merge": _to_config(settings | tiles)}
    if protocol is None:
        suggest_protocol(scoring.truth)
    return Tuning(search, keywords, config, rules, suspicions)


class _Thresholds(NamedTuple):
    iou: float
    score_threshold: float | None = None


class _Point(NamedTuple):
    """The metrics at one NMS threshold. `f1` is the best F1, and `score_threshold` gives it."""

    iou: float
    map: float | None
    f1: float
    score_threshold: float | None


class _Outcome(NamedTuple):
    """The "map" and "f1" of some images, with the default thresholds and with the tuned ones."""

    images: int
    before: dict[str, Any]
    after: dict[str, Any]


class _Search(NamedTuple):
    """What was tried, what was chosen, and how well it did."""

    goal: str
    curve: list[_Point]
    default: _Thresholds
    overall: _Thresholds
    by_class: dict[str, _Thresholds]
    on_tuning_images: _Outcome
    on_held_out_images: _Outcome


class Tuning(ConfigResult):
    """The result of `tune`. `save` writes a config for `nms` and `merge`.

    Attributes
    ----------
    keywords : dict
        The chosen thresholds, as keywords for `suppress` or `merge`.
    """

    _settings = ("protocol", "config", "chosen", "iou", "score_threshold")
    _sections = ("nms", "merge")

    def __init__(
        self,
        search: _Search,
        keywords: dict[str, Any],
        config: dict[str, dict[str, Any]],
        protocol: Protocol,
        suspicions: list[Suspicion],
    ) -> None:
        self.keywords, self._search, self._config = keywords, search, config
        self._protocol, self._suspicions = protocol, suspicions

    def to_dict(self) -> dict[str, Any]:
        """The search, the choice and the config, as `obbtool tune --json` prints them."""
        search = self._search
        classes = {name: thresholds._asdict() for name, thresholds in search.by_class.items()}
        return deepcopy(
            {
                "schema_version": _SCHEMA_VERSION,
                "protocol": self._protocol.to_dict(),
                "goal": search.goal,
                "curve": [point._asdict() for point in search.curve],
                "usual": search.default._asdict(),
                "chosen": search.overall._asdict() | {"classes": classes},
                "choosing": search.on_tuning_images._asdict(),
                "held_out": search.on_held_out_images._asdict(),
                "config": self._config,
                "suspicions": self._suspicions,
            }
        )

    def _encode(self, suffix: str, decimals: int | None) -> bytes:
        return encode_config(self._config, self._describe_gain(None))

    def _blocks(self, decimals: int | None) -> list[Block]:
        search = self._search
        values = [getattr(point, search.goal) for point in search.curve]
        low, span = min(values), max(values) - min(values) or 1

        def curve_row(point: _Point, value: float) -> list[str]:
            bar = "#" * (1 + round((_BAR_LENGTH - 1) * (value - low) / span))
            mark = "*" if point.iou == search.overall.iou else " "
            metrics = figure(point.map, decimals), figure(point.f1, decimals)
            return [
                f"{point.iou:<5g}{mark} {bar}",
                *metrics,
                format_score_threshold(point.score_threshold),
            ]

        def outcome_row(name: str, outcome: _Outcome) -> list[str]:
            sides = outcome.before, outcome.after
            cells = (figure(side[metric], decimals) for metric in GOALS for side in sides)
            return [f"{name} ({plural(outcome.images, 'image')})", *cells]

        class_rows = [
            [name, f"{iou:g}", format_score_threshold(score_threshold)]
            for name, (iou, score_threshold) in search.by_class.items()
        ]
        sections = [
            Section(
                "NMS thresholds, on the tuning images",
                ["iou", self._protocol.map_name, "best F1", "at scores above"],
                list(map(curve_row, search.curve, values)),
            ),
            Section("By class", ["class", "iou", "scores above"], class_rows),
            Section(
                f"Compared with the default threshold of {search.default.iou:g}",
                ["images", self._protocol.map_name, "tuned", "F1", "tuned"],
                [
                    outcome_row("tuning", search.on_tuning_images),
                    outcome_row("held out", search.on_held_out_images),
                ],
            ),
        ]
        tables = (section for section in sections if section.rows)
        return [*tables, self._describe_gain(decimals), self._protocol.description()]

    def _describe_gain(self, decimals: int | None) -> str:
        goal, outcome = self._search.goal, self._search.on_held_out_images
        before, after = outcome.before[goal], outcome.after[goal]
        if before is None:
            return "The held-out images have no objects to score, so the gain cannot be measured."
        metric = self._protocol.map_name if goal == "map" else "F1"
        images = plural(outcome.images, "held-out image")
        caveat = " The default thresholds did better on these images." if after < before else ""
        change = format_difference(after - before, decimals)
        return f"On {images}, {metric} changes by {change}.{caveat}"


def _needs_merging(detections: Detections, truth: Detections) -> bool:
    """Whether the detections are all on tiles, and the ground truth is on whole images."""
    names = detections.images.used()
    return bool(names) and all(map(is_tile, names)) and not any(map(is_tile, truth.images.table))


def _choose_held_out(inputs: Inputs, fraction: float, seed: int) -> Mask:
    """Choose the held-out images. Both subsets get at least one image with objects."""
    images, rng = inputs.truth.images, np.random.default_rng(seed)
    has_objects = np.bincount(images.codes, minlength=len(images.table)) > 0
    if (count := int(has_objects.sum())) < 2:
        raise ObbError(
            f"tuning needs at least two images with objects, but the ground truth has {count}."
        )
    is_held_out = rng.random(len(has_objects)) < fraction
    held_out_count = min(max(round(fraction * count), 1), count - 1)
    is_held_out[has_objects] = rng.permutation(count) < held_out_count
    return is_held_out


def _match_at_each_iou(
    inputs: Inputs, protocol: Protocol, default_iou: float, backend: Backend
) -> dict[float, Matches]:
    """Run NMS at each threshold, and match the kept boxes with the ground truth.

    A score threshold has the same effect before and after greedy NMS, so it needs no extra runs.
    """
    runs = {}
    for iou in sorted({*_IOUS_TO_TRY, default_iou}):
        kept = suppress_tables([inputs.detections], NmsOptions(NmsRules(iou, HARD)), backend)
        after_nms = inputs.replace(detections=kept, detection_rows=None)
        runs[iou] = match_detections(after_nms, protocol, backend)
    return runs


def _search(
    runs: dict[float, Matches], is_held_out: Mask, default: _Thresholds, goal: str, by_class: bool
) -> _Search:
    """Choose the best thresholds. A tie goes to the NMS threshold nearest to the default."""
    tuning, held_out = _Subset(runs, ~is_held_out), _Subset(runs, is_held_out)
    if not tuning.classes:
        raise ObbError(
            "the images that were chosen for tuning have no objects to score. Try another "
            f"{option('seed')}."
        )
    metrics_of(runs[default.iou].state)  # Called only for its warnings.

    curve = list(map(tuning.point_at, runs))
    best = max(curve, key=lambda p: (round(getattr(p, goal), 9), -abs(p.iou - default.iou)))
    overall = _Thresholds(best.iou, best.score_threshold if goal == "f1" else None)
    by_code = {
        code: tuning.best_for_class(code, overall, best.f1 if goal == "f1" else None)
        for code in tuning.classes
        if by_class and tuning.objects[code] >= MIN_OBJECTS
    }
    outcomes = (
        _Outcome(int(s.images.sum()), s.metrics(default, {}), s.metrics(overall, by_code))
        for s in (tuning, held_out)
    )
    names = runs[default.iou].inputs.classes
    by_name = {names[code]: thresholds for code, thresholds in by_code.items()}
    return _Search(goal, curve, default, overall, by_name, *outcomes)


class _Subset:
    """Computes metrics on some of the images, from the matches at each NMS threshold.

    A class is given by its code. The code None stands for all classes together.
    """

    def __init__(self, runs: dict[float, Matches], images: Mask) -> None:
        self._runs, self.images = runs, images
        run = next(iter(runs.values()))
        self.objects: Indices = run.count(images[run.inputs.truth.images.codes] & ~run.ignored)
        self.classes: list[int] = np.flatnonzero(self.objects * run.classes_in_mean).tolist()
        """The classes that the mAP averages over."""

    def point_at(self, iou: float) -> _Point:
        best = best_f1(*self._kept(None, _Thresholds(iou)), int(self.objects.sum()))
        return _Point(iou, self._map(_Thresholds(iou), {}), best.f1, best.score_threshold)

    def metrics(self, overall: _Thresholds, by_code: dict[int, _Thresholds]) -> dict[str, Any]:
        verdicts = np.concatenate(
            [self._kept(code, by_code.get(code, overall))[0] for code in range(len(self.objects))]
        )
        true_positives = np.sum(verdicts == Verdict.TRUE_POSITIVE)
        detections = np.sum(verdicts != Verdict.IGNORED)
        f1 = float(2 * true_positives / (detections + self.objects.sum() or 1))
        return {"map": self._map(overall, by_code), "f1": f1}

    def best_for_class(self, code: int, overall: _Thresholds, f1: float | None) -> _Thresholds:
        """The thresholds that maximise the class's AP or, if `f1` is given, the overall F1.

        A tie goes to `overall`.
        """

        def f1_gains(thresholds: _Thresholds, f1: float) -> tuple[Cuts, Floats]:
            """For each score threshold, a gain. A higher gain gives a higher overall F1."""
            cuts = Cuts.of(*self._kept(code, thresholds))
            return cuts, 2 * cuts.hits - f1 * cuts.kept

        def best_at(iou: float) -> _Thresholds:
            if f1 is None:
                return _Thresholds(iou)
            cuts, gains = f1_gains(_Thresholds(iou), f1)
            return _Thresholds(iou, cuts.threshold(int(gains.argmax())))

        def sort_key(thresholds: _Thresholds) -> tuple[float, bool, float]:
            value = self._ap(code, thresholds) if f1 is None else f1_gains(thresholds, f1)[1][-1]
            return round(value, 9), thresholds == overall, -abs(thresholds.iou - overall.iou)

        return max([overall, *map(best_at, self._runs)], key=sort_key)

    def _map(self, overall: _Thresholds, by_code: dict[int, _Thresholds]) -> float | None:
        run = self._runs[overall.iou]
        aps = [self._ap(code, by_code.get(code, overall)) for code in self.classes]
        count = int(run.classes_in_mean.sum()) if run.protocol.mean_over == "listed" else len(aps)
        return fsum(aps) / count if aps else None

    def _ap(self, code: int, thresholds: _Thresholds) -> float:
        state = self._runs[thresholds.iou].state
        return fmean(state.aps_among(self._rows(code, thresholds), int(self.objects[code])))

    def _kept(self, code: int | None, thresholds: _Thresholds) -> tuple[Verdicts, Floats]:
        """The kept detections' verdicts, at the protocol's first IoU, and their scores."""
        run, rows = self._runs[thresholds.iou], self._rows(code, thresholds)
        return run.verdicts[0, rows], run.state.scores[rows]

    def _rows(self, code: int | None, thresholds: _Thresholds) -> Indices:
        run, min_score = self._runs[thresholds.iou], thresholds.score_threshold
        rows = np.arange(len(run.ranking)) if code is None else run.state.by_class[code]
        rows = rows[self.images[run.images[rows]]]
        return rows if min_score is None else rows[scoring_above(run.state.scores[rows], min_score)]


def _class_names_in_detections(table: Detections, inputs: Inputs) -> dict[Name, Name]:
    """Map each class to its name in the detections, since NMS runs without the ground truth."""
    if inputs.listed:
        return {}
    return dict(zip(inputs.detections.labels, _labels_before_joining(table, inputs), strict=True))


def _renames_for_nms(table: Detections, inputs: Inputs, options: ReadOptions) -> dict[Name, Name]:
    """The renames that let NMS merge the same classes without the ground truth's names."""
    if inputs.listed or not (options.rename_classes and numeric_labels(table)):
        return dict(options.renames.pairs)
    return dict(zip(_labels_before_joining(table, inputs), inputs.detections.labels, strict=True))


def _labels_before_joining(table: Detections, inputs: Inputs) -> Names:
    return table.labels if inputs.detection_rows is None else table.labels[inputs.detection_rows]


def _to_keywords(search: _Search, class_names: Mapping[Name, Name]) -> dict[str, Any]:
    """The chosen thresholds as keywords of `suppress`."""
    overall = search.overall
    by_class = {str(class_names.get(name, name)): t for name, t in search.by_class.items()}
    keywords = {
        "iou_threshold": overall.iou,
        "score_threshold": overall.score_threshold,
        "class_iou": {name: t.iou for name, t in by_class.items() if t.iou != overall.iou},
        # Minus infinity lets a class keep every score, although there is an overall threshold.
        "class_score_threshold": {
            name: -math.inf if t.score_threshold is None else t.score_threshold
            for name, t in by_class.items()
            if t.score_threshold != overall.score_threshold
        },
    }
    return {key: value for key, value in keywords.items() if value not in (None, {})}


def _to_config(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords as a section of a config, without those that are None or empty."""
    section = {}
    for keyword, value in keywords.items():
        if isinstance(value, dict):
            value = [f"{name}={threshold}" for name, threshold in value.items()]
        if value not in (None, []):
            section[flag_name(keyword)] = value
    return section

"""`tune`: the NMS and score thresholds that suit a detector."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from math import fsum
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend
from obbtool.core.arguments import FilePath, as_count, as_within
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.errors import ObbError, OptionError, counted, flag_name, one_of, option
from obbtool.core.images import is_tile
from obbtool.core.names import Name
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import Verdict, Verdicts
from obbtool.evaluation.metrics import metrics_of
from obbtool.evaluation.operating_point import Cuts, best_f1
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.protocols import protocol_named
from obbtool.evaluation.scoring import Scoring, diagnose
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.io.classes import ClassList
from obbtool.io.options import ReadOptions
from obbtool.io.reading import on_chosen_map
from obbtool.io.results.config import encode_config
from obbtool.io.results.model import Block, Section, figure, signed
from obbtool.io.results.result import ConfigResult
from obbtool.ops.measures import scoring_above
from obbtool.ops.nms.engine import NmsRules
from obbtool.ops.nms.methods import HARD
from obbtool.ops.tables import TableLike
from obbtool.workflows.compare import _BAR
from obbtool.workflows.merge import untile
from obbtool.workflows.suppress import MERGE_IOU, NMS_IOU, NmsOptions, suppress_tables
from obbtool.workflows.tile_names import tile_naming

# JOINED from workflows.tuning: Choose NMS and score thresholds on some images, and validate them
# on the held-out rest.


GOALS = ("map", "f1")
SWEEP = (0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MIN_OBJECTS = 20
"""A class with fewer objects to tune on uses the overall setting, since its own would be noise."""
SCHEMA_VERSION = 1


class Setting(NamedTuple):
    iou: float
    score_threshold: float | None = None


@dataclass(frozen=True)
class _Part:
    """A subset of the images, with the matches under each NMS threshold.

    A class is given by its code, and None stands for all classes together.
    """

    runs: dict[float, Matches]
    images: Flags

    @cached_property
    def objects(self) -> Indices:
        run = next(iter(self.runs.values()))
        return run.count(self.images[run.inputs.truth.images.codes] & ~run.ignored)

    @cached_property
    def classes(self) -> list[int]:
        """The codes of the classes that the mAP averages over."""
        return np.flatnonzero(self.objects * next(iter(self.runs.values())).averaged).tolist()

    def rows(self, code: int | None, setting: Setting) -> Indices:
        run, threshold = self.runs[setting.iou], setting.score_threshold
        rows = np.arange(len(run.ranking)) if code is None else run.state.by_class[code]
        rows = rows[self.images[run.images[rows]]]
        return rows if threshold is None else rows[scoring_above(run.state.scores[rows], threshold)]

    def kept(self, code: int | None, setting: Setting) -> tuple[Verdicts, Floats]:
        run, rows = self.runs[setting.iou], self.rows(code, setting)
        return run.verdicts[:, rows], run.state.scores[rows]

    def cuts(self, code: int, setting: Setting) -> Cuts:
        verdicts, scores = self.kept(code, setting)
        return Cuts.of(verdicts[0], scores)

    def ap(self, code: int, setting: Setting) -> float:
        run, truths = self.runs[setting.iou], int(self.objects[code])
        return fmean(run.state.aps_among(self.rows(code, setting), truths))

    def map(self, overall: Setting, own: dict[int, Setting]) -> float | None:
        run, aps = self.runs[overall.iou], [self.ap(c, own.get(c, overall)) for c in self.classes]
        count = int(run.averaged.sum()) if run.protocol.mean_over == "listed" else len(aps)
        return fsum(aps) / count if aps else None

    def point(self, iou: float) -> dict[str, Any]:
        verdicts, scores = self.kept(None, Setting(iou))
        best = best_f1(verdicts[0], scores, int(self.objects.sum()))
        figures = {"iou": iou, "map": self.map(Setting(iou), {}), "f1": best.f1}
        return figures | {"score_threshold": best.score_threshold}

    def best_for(self, code: int, overall: Setting, f1: float | None) -> Setting:
        """The setting that maximises the class's AP or, if `f1` is given, the overall F1.

        Ties go to `overall`.
        """

        def merit(setting: Setting) -> tuple[float, bool, float]:
            if f1 is None:
                worth = self.ap(code, setting)
            else:
                worth = _f1_gain(self.cuts(code, setting), f1)[-1]
            return round(worth, 9), setting == overall, -abs(setting.iou - overall.iou)

        def with_best_cut(iou: float) -> Setting:
            cuts = self.cuts(code, Setting(iou))
            return Setting(
                iou, None if f1 is None else cuts.threshold(int(_f1_gain(cuts, f1).argmax()))
            )

        return max([overall, *map(with_best_cut, self.runs)], key=merit)

    def figures(self, overall: Setting, own: dict[int, Setting]) -> dict[str, float | None]:
        settings = [own.get(code, overall) for code in range(len(self.objects))]
        verdicts = np.concatenate([self.kept(*each)[0][0] for each in enumerate(settings)])
        hits, given = np.sum(verdicts == Verdict.TRUE_POSITIVE), np.sum(verdicts != Verdict.IGNORED)
        return {
            "map": self.map(overall, own),
            "f1": float(2 * hits / (given + self.objects.sum() or 1)),
        }


def search_thresholds(
    inputs: Inputs,
    protocol: Protocol,
    usual: float,
    *,
    goal: str,
    by_class: bool,
    holdout: float,
    seed: int,
    backend: Backend,
) -> dict[str, Any]:
    """Sweep the NMS threshold and choose the best. `usual` is the baseline to compare with."""
    is_held, runs = _held_out(inputs, holdout, seed), {}
    # Dropping low scores commutes with greedy NMS, so one run serves every score threshold.
    for iou in sorted({*SWEEP, usual}):
        kept = suppress_tables([inputs.detections], NmsOptions(NmsRules(iou, HARD)), backend)
        runs[iou] = match_detections(
            inputs.replace(detections=kept, detection_rows=None), protocol, backend
        )
    choosing, held = _Part(runs, ~is_held), _Part(runs, is_held)
    if not choosing.classes:
        raise ObbError(
            f"the images to choose on have no objects that count. Try another {option('seed')}."
        )

    metrics_of(runs[usual].state)  # For its warnings.

    curve = list(map(choosing.point, runs))
    best = max(curve, key=lambda point: (round(point[goal], 9), -abs(point["iou"] - usual)))
    overall = Setting(best["iou"], best["score_threshold"] if goal == "f1" else None)
    own = {
        code: choosing.best_for(code, overall, best["f1"] if goal == "f1" else None)
        for code in choosing.classes
        if by_class and choosing.objects[code] >= MIN_OBJECTS
    }

    def outcome(part: _Part) -> dict[str, Any]:
        before, after = part.figures(Setting(usual), {}), part.figures(overall, own)
        return {"images": int(part.images.sum()), "before": before, "after": after}

    classes = {inputs.classes[code]: setting._asdict() for code, setting in own.items()}
    return {
        "schema_version": SCHEMA_VERSION,
        "protocol": protocol.to_dict(),
        "goal": goal,
        "curve": curve,
        "usual": Setting(usual)._asdict(),
        "chosen": overall._asdict() | {"classes": classes},
        "choosing": outcome(choosing),
        "held_out": outcome(held),
    }


def _f1_gain(cuts: Cuts, f1: float) -> Floats:
    """A per-class objective for each cut: raising it in any class raises the overall F1."""
    return 2 * cuts.hits - f1 * cuts.kept


def _held_out(inputs: Inputs, fraction: float, seed: int) -> Flags:
    """Choose the held-out images. Those with objects are split first, so each part has some."""
    images, rng = inputs.truth.images, np.random.default_rng(seed)
    has_objects = np.bincount(images.codes, minlength=len(images.table)) > 0
    if (count := int(has_objects.sum())) < 2:
        raise ObbError(
            f"tuning needs two images with objects or more, but there is {counted(count, 'image')}."
        )
    is_held = rng.random(len(has_objects)) < fraction
    is_held[has_objects] = rng.permutation(count) < min(max(round(fraction * count), 1), count - 1)
    return is_held


# JOINED from workflows.tune: `tune`: the NMS and score thresholds that suit a detector.


def tuning_blocks(found: dict[str, Any], decimals: int | None) -> list[Block]:
    goal, chosen = found["goal"], found["chosen"]
    low, high = (pick(point[goal] for point in found["curve"]) for pick in (min, max))

    def row(point: dict[str, Any]) -> list[str]:
        length = 1 + round((_BAR - 1) * (point[goal] - low) / (high - low or 1))
        mark = "*" if point["iou"] == chosen["iou"] else ""
        figures = (figure(point[key], decimals) for key in ("map", "f1"))
        return [f"{point['iou']:<5g}{mark:1} {'#' * length}", *figures, _score_threshold(point)]

    def outcome(name: str, part: dict[str, Any]) -> list[str]:
        figures = (
            figure(part[when][key], decimals)
            for key in ("map", "f1")
            for when in ("before", "after")
        )
        return [f"{name} ({counted(part['images'], 'image')})", *figures]

    curve = list(map(row, found["curve"]))
    sections = [
        Section(
            "NMS threshold, on the images to choose on",
            ["iou", "mAP", "best F1", "at scores above"],
            curve,
        )
    ]
    if rows := [
        [name, f"{own['iou']:g}", _score_threshold(own)] for name, own in chosen["classes"].items()
    ]:
        sections.append(Section("By class", ["class", "iou", "scores above"], rows))
    parts = [outcome("chosen on", found["choosing"]), outcome("held out", found["held_out"])]
    title = f"Beside the usual threshold of {found['usual']['iou']:g}"
    sections.append(Section(title, ["images", "mAP", "tuned", "F1", "tuned"], parts))
    return [*sections, gain(found, decimals)]


def gain(found: dict[str, Any], decimals: int | None) -> str:
    goal, held = found["goal"], found["held_out"]
    before, after = held["before"][goal], held["after"][goal]
    if before is None:
        return "The held-out images have no objects that count, so no gain can be shown."
    name = "mAP" if goal == "map" else "F1"
    advice = " The usual settings did better there." if after < before else ""
    images = counted(held["images"], "held-out image")
    return f"On {images}, {name} changes by {signed(after - before, decimals)}.{advice}"


def _score_threshold(setting: dict[str, Any]) -> str:
    return "any" if setting["score_threshold"] is None else str(setting["score_threshold"])


HOLDOUT_RANGE = (0.05, 0.95)


class Tuning(ConfigResult):
    """What `tune` chose, and what that gains. `save` writes a config for `nms` and `merge`.

    Attributes
    ----------
    keywords : dict
        The same settings as keywords for `suppress` or `merge`.
    """

    _settings = ("protocol", "config", "chosen", "iou", "score_threshold")
    _sections = ("nms", "merge")

    def __init__(
        self, document: dict[str, Any], keywords: dict[str, Any], protocol: Protocol
    ) -> None:
        self._document, self.keywords, self._protocol = document, keywords, protocol

    def to_dict(self) -> dict[str, Any]:
        """The search, the choice and the config, as `obbtool tune --json` prints them."""
        return deepcopy(self._document)

    def _blocks(self, decimals: int | None) -> list[Block]:
        return [*tuning_blocks(self._document, decimals), self._protocol.description()]

    def _encoded(self, suffix: str, decimals: int | None) -> bytes:
        return encode_config(self._document["config"], gain(self._document, None))


def tune(
    truth: TableLike,
    detections: TableLike,
    *,
    goal: str = "map",
    by_class: bool = False,
    holdout: float = 0.5,
    seed: int = 0,
    tile_field: str | None = None,
    tile_pattern: str | None = None,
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
) -> Tuning:
    """Choose NMS and score thresholds on some of the images, and measure the gain on the rest.

    Parameters
    ----------
    truth : Detections or path
        The ground truth, of two images or more.
    detections : Detections or path
        From before NMS. Tiles are known by their names, and are placed as by `merge`.
    goal : {"map", "f1"}
        What to raise. No score threshold ever raises mAP, so only "f1" sets one.
    by_class : bool, default False
        Choose thresholds for each class that has 20 objects or more to choose on.
    holdout : float, default 0.5
        The fraction of images kept back to measure the gain on.
    seed : int, default 0
        Seeds that split.
    tile_field : {"scale", "size"}, optional
        As for `merge`.
    tile_pattern : str, optional
        As for `merge`.
    protocol, iou, ap, max_dets, mode, mean_over, classes, unlabelled, only_images, allow_empty
        As for `evaluate`.
    area, backend, **reading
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
    holdout, seed = as_within(holdout, "holdout", *HOLDOUT_RANGE), as_count(seed, "seed")
    naming = tile_naming(tile_field, tile_pattern)
    rules = protocol_named(protocol, iou, ap, max_dets, mean_over, unlabelled, mode).replace(
        table=None
    )
    if rules.credit:
        raise OptionError(
            f"tuning counts each match whole, which {rules.name} does not. Tune with "
            f"{option('protocol', 'icdar15')}, whose matches are the same."
        )
    scoring = Scoring(
        truth, rules, only_images, allow_empty, backend, reading | {"classes": classes}, area
    )
    scoring.options = scoring.options.replace(are_tiles=True)  # They may turn out to be.
    given = scoring.read(detections)
    names = given.images.used()
    are_tiles = tile_pattern or (
        names and all(map(is_tile, names)) and not any(map(is_tile, scoring.truth.images.table))
    )
    options = scoring.options
    inputs = scoring.joined(
        untile(given, naming, options) if are_tiles else on_chosen_map(given, options)
    )
    suspicions = diagnose(scoring, inputs)
    found = search_thresholds(
        inputs,
        rules,
        MERGE_IOU if are_tiles else NMS_IOU,
        goal=goal,
        by_class=by_class,
        holdout=holdout,
        seed=seed,
        backend=scoring.backend,
    )

    # NMS runs without the ground truth, so a class is named as the detections name it.
    own_labels = (
        given.labels if inputs.detection_rows is None else given.labels[inputs.detection_rows]
    )
    spellings = (
        {} if inputs.listed else dict(zip(inputs.detections.labels, own_labels, strict=True))
    )
    keywords = _keywords(found["chosen"], spellings)
    config = _config(keywords, scoring.options if found["chosen"]["classes"] else ReadOptions())
    tiles = _config({"tile_field": tile_field, "tile_pattern": tile_pattern}, ReadOptions())
    sections = {"nms": config, "merge": config | tiles}
    return Tuning(found | {"config": sections, "suspicions": suspicions}, keywords, rules)


def _keywords(chosen: dict[str, Any], spellings: Mapping[Name, Name]) -> dict[str, Any]:
    """A class that should keep every score gets minus infinity, beside an overall threshold."""
    keywords = {"iou_threshold": chosen["iou"], "score_threshold": chosen["score_threshold"]}
    for key in "iou", "score_threshold":
        keywords[f"class_{key}"] = {
            str(spellings.get(name, name)): -math.inf if own[key] is None else own[key]
            for name, own in chosen["classes"].items()
            if own[key] != chosen[key]
        }
    return {key: value for key, value in keywords.items() if value not in (None, {})}


def _config(keywords: Mapping[str, Any], reading: ReadOptions) -> dict[str, Any]:
    """With the options that give the classes the names that their thresholds go by."""
    settings = {
        **keywords,
        "classes": list(reading.classes or ()),
        "first_class_id": reading.first_class_id,
    }
    return {
        flag_name(key): [f"{name}={own}" for name, own in value.items()]
        if isinstance(value, dict)
        else value
        for key, value in settings.items()
        if value not in (None, [])
    }

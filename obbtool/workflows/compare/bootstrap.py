"""A paired bootstrap over images: score every run on the same resamples, and take differences.

A resample is given as weights, which say how many times each image was drawn. They have the shape
[blocks, images, RESAMPLES_AT_ONCE].
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from obbtool.backends.host import RESAMPLES_AT_ONCE, Weights, sum_resampled_precisions
from obbtool.core import progress
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.names import Name, Names
from obbtool.evaluation.curves import Curves
from obbtool.evaluation.matching import Verdict, Verdicts
from obbtool.evaluation.state import CREDITS, IS_SAMPLED
from obbtool.evaluation.verdicts import Matches
from obbtool.ops.ordering import split_by_code
from obbtool.workflows.compare.changes import Run

_MAX_CHANGED_IMAGES = 10
_WEIGHTS_AT_ONCE, _POINTS_IN_CACHE = 1 << 21, 1 << 16
_Precisions = Callable[[Weights, int], Floats]
"""Computes the `precision` of `Curves` for each resample, given the most objects that any has."""


class Estimate(NamedTuple):
    """A run's metric, its difference from the first run's, and that difference's 95% interval."""

    value: float
    difference: float
    interval: list[float] | None


class Bootstrap(NamedTuple):
    """The result of `run_bootstrap`."""

    uses_ap: bool
    """Whether the metric is AP. Otherwise it is F1."""
    resamples: int
    seed: int
    images: int
    classes: list[str]
    estimates: list[list[Estimate]]
    """For each run: one for each class, and then one for all classes together."""
    changed_images: list[tuple[Name, int, int]]
    """The images that changed most between the first two runs, with each run's FP + FN."""


def run_bootstrap(runs: Sequence[Run], classes: list[str], resamples: int, seed: int) -> Bootstrap:
    """Compare each run with the first. All must have the same ground truth, rules and classes."""
    matches, protocol = [run.matches for run in runs], runs[0].matches.protocol
    # Labelled images have the same codes in every run, but unlabelled ones may not.
    tables = [Names(np.arange(len(t)), t) for t in (m.inputs.truth.images.table for m in matches)]
    images = Names.concatenate(tables)
    image_codes = np.split(images.codes, np.cumsum(list(map(len, tables)))[:-1])
    uses_ap = protocol.expects_scores and all(run.inputs.scored for run in matches)
    # Without a class list, the runs may have different classes. Each mean is over their union.
    all_classes = {name for run in matches for name in run.state.classes_to_average}
    divisor = len(all_classes) if protocol.mean_over == "listed" else None
    scorers = [
        _ApScorer(run, codes, classes, divisor) if uses_ap else _F1Scorer(run, codes, classes)
        for run, codes in zip(matches, image_codes, strict=True)
    ]

    image_count, threads = len(images.table), getattr(matches[0].backend, "threads", 1)
    samples = _score_resamples(scorers, image_count, resamples, seed, threads)
    each_image_once = np.ones((1, image_count, RESAMPLES_AT_ONCE), np.int32)
    values = np.array([scorer.score(each_image_once)[0] for scorer in scorers])
    estimates = []
    for run, row in enumerate(values):
        intervals = _intervals(samples[run] - samples[0]) if run else [None] * len(row)
        estimates.append(list(map(Estimate, row.tolist(), (row - values[0]).tolist(), intervals)))
    changed = _most_changed_images(runs[:2], image_codes[:2], images)
    return Bootstrap(uses_ap, resamples, seed, image_count, classes, estimates, changed)


def _score_resamples(
    scorers: Sequence[_ApScorer | _F1Scorer], images: int, resamples: int, seed: int, threads: int
) -> Floats:
    """Score every run on the same resamples. Returns [runs, resamples, classes + 1]."""
    rng, probabilities, parts = np.random.default_rng(seed), np.full(images, 1 / images), []
    step = max(_WEIGHTS_AT_ONCE // images // RESAMPLES_AT_ONCE, 1) * RESAMPLES_AT_ONCE
    with (
        ThreadPoolExecutor(threads) as pool,
        progress.stage("Resampling images", resamples) as stage,
    ):
        for stage.done in range(0, resamples, step):
            blocks = math.ceil(min(step, resamples - stage.done) / RESAMPLES_AT_ONCE)
            draws = rng.multinomial(images, probabilities, (blocks, RESAMPLES_AT_ONCE))
            weights = np.ascontiguousarray(draws.swapaxes(1, 2), np.int32)
            parts.append(np.stack(list(pool.map(methodcaller("score", weights), scorers))))
    return np.concatenate(parts, axis=1)[:, :resamples]


def _intervals(differences: Floats) -> list[list[float] | None]:
    """The middle 95% of each column, without the resamples in which its class had no object."""
    columns = (column[~np.isnan(column)] for column in differences.T)
    return [np.quantile(c, [0.025, 0.975]).tolist() if len(c) else None for c in columns]


def _row_per_resample(weights: Weights) -> Weights:
    """Reshape weights to [resamples, images]."""
    return weights.swapaxes(1, 2).reshape(-1, weights.shape[1])


class _ApScorer:
    """Keeps each class's ranked detections, from which it computes the AP of any resample."""

    def __init__(
        self, matches: Matches, image_codes: Indices, classes: list[str], divisor: int | None
    ) -> None:
        self._average, self._divisor, self._classes = matches.protocol.average, divisor, []
        state, self._thresholds = matches.state, len(matches.protocol.thresholds)
        is_sampled = state.tally.columns.get(IS_SAMPLED)
        truth, objects = matches.inputs.truth, np.flatnonzero(~matches.ignored)
        by_class = split_by_code(truth.labels.codes[objects], len(state.objects))
        class_codes = {name: code for code, name in enumerate(matches.inputs.classes)}
        for code in map(class_codes.__getitem__, classes):
            rows = state.by_class[code]
            images, verdicts = image_codes[matches.images[rows]], state.verdicts.take(rows, axis=1)
            curves: list[_Precisions]
            if is_sampled is None:
                # AP is linear in the precisions, so one sum stands for all the thresholds' curves.
                interpolate = self._average.is_interpolated
                curves = [partial(_summed_precisions, images, verdicts, interpolate)]
            else:
                curves = [
                    partial(_sampled_precisions, images, row, state.scores[rows], sampled[rows])
                    for row, sampled in zip(verdicts, is_sampled, strict=True)
                ]
            object_images = image_codes[truth.images.codes[objects[by_class[code]]]]
            self._classes.append((*np.unique(object_images, return_counts=True), curves))

    def score(self, weights: Weights) -> Floats:
        """For each resample, each class's AP and then the mAP. NaN where there is no object."""
        aps: Floats = np.zeros((len(weights), RESAMPLES_AT_ONCE, len(self._classes)))
        for column, (images, objects_per_image, class_curves) in enumerate(self._classes):
            objects = objects_per_image @ weights[:, images]
            # A rare class takes many blocks at once, so that Python's overhead stays small.
            step = _POINTS_IN_CACHE // (RESAMPLES_AT_ONCE * (objects.max() + 100)) + 1
            for start, precisions in product(range(0, len(weights), step), class_curves):
                blocks = slice(start, start + step)
                truths = objects[blocks].clip(1).reshape(-1, 1)
                curves = Curves(precisions(weights[blocks], int(truths.max())), truths)
                aps[blocks, :, column] += self._average.of(curves).reshape(-1, RESAMPLES_AT_ONCE)
            aps[..., column] /= np.where(objects, self._thresholds, np.nan)
        aps = aps.reshape(-1, len(self._classes))
        present = np.sum(~np.isnan(aps), axis=1)
        divisors = np.where(present, self._divisor or present, np.nan)
        return np.column_stack([aps, np.nansum(aps, axis=1) / divisors])


def _summed_precisions(
    images: Indices, verdicts: Verdicts, interpolate: bool, weights: Weights, max_objects: int
) -> Floats:
    return sum_resampled_precisions(images, verdicts, weights, interpolate, max_objects + 1)


def _sampled_precisions(
    images: Indices,
    verdicts: Verdicts,
    scores: Floats,
    is_sampled: Mask,
    weights: Weights,
    max_objects: int,
) -> Floats:
    """For KITTI's protocol, which samples the curve at some of the scores."""
    is_tp, is_counted = verdicts == Verdict.TRUE_POSITIVE, verdicts != Verdict.IGNORED
    resamples = _row_per_resample(weights)[:, images]
    padded = np.zeros((len(resamples), (resamples @ is_sampled).max() + 1))
    for row, n in zip(padded, resamples, strict=True):
        curve = Curves.sampled(n * is_tp, n * is_counted, scores, n * is_sampled, 1)
        row[: len(curve.precision[0])] = curve.precision[0]
    return padded


class _F1Scorer:
    """Computes the F1 of any resample. Scene text uses F1, which needs no scores."""

    def __init__(self, matches: Matches, image_codes: Indices, classes: list[str]) -> None:
        truth, verdicts = matches.inputs.truth, matches.verdicts[0]
        self._columns = [*map(matches.inputs.classes.index, classes), -1]
        self._class_count = len(matches.state.objects)
        # Each of the three groups of boxes is kept as its images and its classes.
        is_tp, is_object = verdicts == Verdict.TRUE_POSITIVE, ~matches.ignored
        self._true_positives, self._detections = (
            (image_codes[matches.images[rows]], matches.state.labels[rows])
            for rows in (is_tp, verdicts != Verdict.IGNORED)
        )
        self._objects = image_codes[truth.images.codes[is_object]], truth.labels.codes[is_object]
        credits = matches.state.tally.columns.get(CREDITS)
        self._credits = None if credits is None else credits[:, is_tp]

    def score(self, weights: Weights) -> Floats:
        """For each resample, each class's F1 and then the overall F1. NaN without objects."""
        resamples = _row_per_resample(weights)

        def count(images: Indices, labels: Indices, credits: Floats | int = 1) -> Floats:
            counts = np.array(
                [np.bincount(labels, n[images] * credits, self._class_count) for n in resamples]
            )
            return np.column_stack([counts, counts.sum(axis=1)])[:, self._columns]

        detections, objects = count(*self._detections), count(*self._objects)
        objects = np.where(objects, objects, np.nan)
        if self._credits is None:
            return np.asarray(2 * count(*self._true_positives) / (detections + objects))
        precision = count(*self._true_positives, self._credits[0]) / detections.clip(1)
        recall = count(*self._true_positives, self._credits[1]) / objects
        return np.asarray(2 * precision * recall / (precision + recall).clip(1e-300))


def _most_changed_images(
    two_runs: Sequence[Run], image_codes: list[Indices], images: Names
) -> list[tuple[Name, int, int]]:
    """The images whose FP + FN count changed most, with each run at its best-F1 threshold."""
    errors = np.zeros((2, len(images.table)), np.int64)
    for row, run, codes in zip(errors, two_runs, image_codes, strict=True):
        row[codes] = run.false_positives + run.misses
    change = np.abs(errors[1] - errors[0])
    return [
        (images.table[code], int(errors[0, code]), int(errors[1, code]))
        for code in np.argsort(-change, kind="stable")[:_MAX_CHANGED_IMAGES]
        if change[code]
    ]

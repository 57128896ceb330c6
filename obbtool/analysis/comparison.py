"""Whether one detector is really better than another: a paired bootstrap over images."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller
from typing import Any

import numpy as np

from obbtool import progress
from obbtool.analysis.operating_point import best_overall_point, by_image
from obbtool.arrays import Flags, Floats, Indices
from obbtool.backends.host import RESAMPLES_AT_ONCE, Weights, precision_at_hits
from obbtool.errors import ObbError, listed, option
from obbtool.evaluation.curves import Curves
from obbtool.evaluation.matching import Verdict, Verdicts
from obbtool.evaluation.state import CREDITS, IS_SAMPLED
from obbtool.evaluation.summary import metrics_of
from obbtool.evaluation.verdicts import Matches
from obbtool.names import Names
from obbtool.ops.ordering import split_by_code

SCHEMA_VERSION = 1
_MAX_CHANGED = 10


def bootstrap(a: Matches, b: Matches, resamples: int, seed: int) -> dict[str, Any]:
    """Compare two evaluations that share a ground truth and a protocol. Differences are B - A."""
    counted_classes = (
        run.inputs.classes[code]
        for run in (a, b)
        for code in np.flatnonzero(run.averaged & (run.state.objects > 0))
    )
    if not (classes := list(dict.fromkeys(counted_classes))):
        raise ObbError("the ground truth has no objects that count, so nothing can be compared.")
    frames = [set(run.inputs.truth.images.table[: run.inputs.images]) for run in (a, b)]
    if a.protocol.needs_result_files and (odd := sorted(map(str, frames[0] ^ frames[1]))):
        raise ObbError(
            f"only one of A and B has results for {listed(odd)}. List the frames to compare on "
            f"with {option('only_images')}."
        )
    for matches in a, b:
        metrics_of(matches.state)  # For its warnings.
    # Ground-truth images have the same codes in A and B. Unlabelled images may not.
    tables = [Names(np.arange(len(t)), t) for t in (j.inputs.truth.images.table for j in (a, b))]
    images = Names.concatenate(tables)
    codes = np.split(images.codes, [len(tables[0])])
    by_ap = a.protocol.expects_scores and a.inputs.scored and b.inputs.scored
    # Without a class list, A and B may have different classes. Both means are over their union.
    divisor = (
        len({*a.state.listed_or_all, *b.state.listed_or_all})
        if a.protocol.mean_over == "listed"
        else None
    )
    before, after = (
        _Matches(j, own, classes, divisor) if by_ap else _Counts(j, own, classes)
        for j, own in zip((a, b), codes, strict=True)
    )

    rng, count, pieces = np.random.default_rng(seed), len(images.table), []
    pool = ThreadPoolExecutor(getattr(a.backend, "threads", 1))
    with pool, progress.stage("Resampling images", resamples) as stage:
        for stage.done in range(0, resamples, RESAMPLES_AT_ONCE):
            draws = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES_AT_ONCE)
            weights = np.ascontiguousarray(draws.T, np.int32)
            old, new = pool.map(methodcaller("figures", weights), (before, after))
            pieces.append(new - old)
    gains = np.concatenate(pieces)[:resamples]
    once = np.ones((count, RESAMPLES_AT_ONCE), np.int32)

    def entry(first: float, second: float, samples: Floats) -> dict[str, Any]:
        drawn = samples[~np.isnan(samples)]
        interval = np.quantile(drawn, [0.025, 0.975]).tolist() if len(drawn) else None
        return {"a": first, "b": second, "difference": second - first, "interval": interval}

    *own, overall = map(
        entry, *(side.figures(once)[0].tolist() for side in (before, after)), gains.T
    )
    return {
        "schema_version": SCHEMA_VERSION,
        "protocol": a.protocol.to_dict(),
        "figure": "map" if by_ap else "f1",
        "resamples": resamples,
        "seed": seed,
        "images": count,
        **overall,
        "classes": dict(zip(classes, own, strict=True)),
        "changed_images": _changed((a, b), codes, images),
    }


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
        aps = np.zeros((RESAMPLES_AT_ONCE, len(self._classes)))
        for column, (with_objects, objects, rankings) in enumerate(self._classes):
            truths = objects @ weights[with_objects]
            for precisions in rankings:
                aps[:, column] += self._average(
                    Curves(precisions(weights), truths.clip(1)[:, None])
                )
            aps[:, column] /= np.where(truths, len(rankings), np.nan)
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
        images, is_hit, weights, (hits @ weights[with_hits]).max() + 1
    )


def _sampled_curves(
    images: Indices, verdicts: Verdicts, scores: Floats, is_sampled: Flags
) -> Precisions:
    is_hit, counts = verdicts == Verdict.TRUE_POSITIVE, verdicts != Verdict.IGNORED

    def precisions(weights: Weights) -> Floats:
        drawn = weights.T[:, images]
        padded = np.zeros((len(drawn), (drawn @ is_sampled).max() + 1))
        for row, own in zip(padded, drawn, strict=True):
            curve = Curves.sampled(
                own * is_hit, own * counts, scores, own * is_sampled, 1
            ).precision[0]
            row[: len(curve)] = curve
        return padded

    return precisions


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
                [np.bincount(labels, own[images] * worths, self._classes) for own in weights.T]
            )
            return np.column_stack([counts, counts.sum(axis=1)])[:, self._columns]

        given, objects = drawn(*self._given), drawn(*self._objects)
        if self._credits is None:
            return np.asarray(2 * drawn(*self._hits) / np.where(objects, given + objects, np.nan))
        precision = drawn(*self._hits, self._credits[0]) / given.clip(1)
        recall = drawn(*self._hits, self._credits[1]) / np.where(objects, objects, np.nan)
        return np.asarray(2 * precision * recall / (precision + recall).clip(1e-300))


def _changed(
    pair: tuple[Matches, Matches], codes: list[Indices], images: Names
) -> list[dict[str, Any]]:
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

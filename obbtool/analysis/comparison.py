"""Whether one detector is really better than another: a paired bootstrap over images."""

from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller
from typing import Any

import numpy as np

from obbtool import progress
from obbtool.analysis.operating_point import best_overall_point, by_image
from obbtool.arrays import Flags, Floats, Indices
from obbtool.backends.host import RESAMPLES_AT_ONCE, Weights, precision_at_hits
from obbtool.errors import ObbError
from obbtool.evaluation.curves import Curves
from obbtool.evaluation.state import Verdict
from obbtool.evaluation.summary import metrics_of
from obbtool.evaluation.verdicts import Matches
from obbtool.names import Names
from obbtool.ops.ordering import split_by_code

SCHEMA_VERSION = 1
_MAX_CHANGED = 10


def bootstrap(a: Matches, b: Matches, resamples: int, seed: int) -> dict[str, Any]:
    """Compare two evaluations that share a ground truth and a protocol. Differences are B - A."""
    if not (a.averaged & (a.state.objects > 0)).any():
        raise ObbError("the ground truth has no objects that count, so nothing can be compared.")
    for matches in a, b:
        metrics_of(matches.state)  # For its warnings.
    # Ground-truth images have the same codes in A and B. Unlabelled images may not.
    tables = [Names(np.arange(len(t)), t) for t in (j.inputs.truth.images.table for j in (a, b))]
    images = Names.concatenate(tables)
    codes = np.split(images.codes, [len(tables[0])])
    classes = [
        a.inputs.classes[code] for code in np.flatnonzero(a.averaged & (a.state.objects > 0))
    ]
    by_ap = a.protocol.expects_scores and a.inputs.scored and b.inputs.scored
    # Without a class list, A and B may have different classes. Both means are over their union.
    listed = (
        len({*a.state.listed_or_all, *b.state.listed_or_all})
        if a.protocol.mean_over == "listed"
        else None
    )
    before, after = (
        _Matches(j, own, classes, listed) if by_ap else _Counts(j, own, classes)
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
        self, matches: Matches, codes: Indices, classes: list[str], listed: int | None
    ) -> None:
        def ranking(rows: Indices, verdicts: Indices) -> tuple[Indices, Flags, Indices, Indices]:
            counts = verdicts != Verdict.IGNORED
            hits = np.trim_zeros(
                verdicts[counts] == Verdict.TRUE_POSITIVE, "b"
            )  # False positives after the last true positive do not affect AP.
            images = codes[matches.images[rows[counts]]][: len(hits)]
            return images, hits, *np.unique(images[hits], return_counts=True)

        self._average, self._listed, self._classes = matches.protocol.average.of, listed, []
        truth, wanted = matches.inputs.truth, np.flatnonzero(~matches.ignored)
        objects = split_by_code(truth.labels.codes[wanted], len(matches.state.objects))
        places = {name: code for code, name in enumerate(matches.inputs.classes)}
        for code in map(places.__getitem__, classes):
            rows, images = matches.state.by_class[code], truth.images.codes[wanted[objects[code]]]
            rankings = [ranking(rows, verdicts) for verdicts in matches.verdicts[:, rows]]
            self._classes.append((*np.unique(codes[images], return_counts=True), rankings))

    def figures(self, weights: Weights) -> Floats:
        """For each resample, each class's AP and then the mAP. NaN where there is no object."""
        aps = np.zeros((RESAMPLES_AT_ONCE, len(self._classes)))
        for column, (with_objects, objects, rankings) in enumerate(self._classes):
            truths = objects @ weights[with_objects]
            for images, is_hit, with_hits, hits in rankings:
                width = (hits @ weights[with_hits]).max() + 1
                precision = precision_at_hits(images, is_hit, weights, width)
                aps[:, column] += self._average(Curves(precision, truths.clip(1)[:, None]))
            aps[:, column] /= np.where(truths, len(rankings), np.nan)
        present = np.sum(~np.isnan(aps), axis=1)
        divisors = np.where(present, self._listed or present, np.nan)
        return np.column_stack([aps, np.nansum(aps, axis=1) / divisors])


class _Counts:
    """Per-image counts, for the F1 of any resample. Scene text uses F1, which needs no scores."""

    def __init__(self, matches: Matches, codes: Indices, classes: list[str]) -> None:
        truth, verdicts = matches.inputs.truth, matches.verdicts[0]
        self._columns = [*map(matches.inputs.classes.index, classes), -1]
        self._classes = len(matches.state.objects)
        self._hits, self._given = (
            (codes[matches.images[rows]], matches.state.labels[rows])
            for rows in (verdicts == Verdict.TRUE_POSITIVE, verdicts != Verdict.IGNORED)
        )
        wanted = ~matches.ignored
        self._objects = codes[truth.images.codes[wanted]], truth.labels.codes[wanted]

    def figures(self, weights: Weights) -> Floats:
        def drawn(images: Indices, labels: Indices) -> Floats:
            counts = np.array(
                [np.bincount(labels, own[images], self._classes) for own in weights.T]
            )
            return np.column_stack([counts, counts.sum(axis=1)])[:, self._columns]

        hits, given, objects = (drawn(*rows) for rows in (self._hits, self._given, self._objects))
        return np.asarray(2 * hits / np.where(objects, given + objects, np.nan))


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

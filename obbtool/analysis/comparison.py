"""Whether one detector is really better than another: a paired bootstrap over images."""

from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller
from typing import Any

import numpy as np

from obbtool import progress
from obbtool.analysis.operating_point import believed, by_image
from obbtool.backends.host import RESAMPLES_AT_ONCE, Weights, precision_at_hits
from obbtool.boxes.kinds import Flags, Floats, Indices
from obbtool.errors import ObbError
from obbtool.evaluation.curves import AVERAGES, Curves
from obbtool.evaluation.summary import summarise
from obbtool.evaluation.verdicts import Judgement, Verdict
from obbtool.names import Names
from obbtool.ops.ordering import split_by_code

SCHEMA_VERSION = 1
_MOST_CHANGED = 10


def compare(a: Judgement, b: Judgement, resamples: int, seed: int) -> dict[str, Any]:
    """Both were judged against one ground truth, by one protocol. Differences are B minus A."""
    if not (a.averaged & (a.objects > 0)).any():
        raise ObbError("the ground truth has no objects that count, so nothing can be compared.")
    for judgement in a, b:
        summarise(judgement)  # For its warnings.
    # The ground truth's images have equal codes. Unlabelled ones may not.
    tables = [Names(np.arange(len(t)), t) for t in (j.sides.truth.images.table for j in (a, b))]
    images = Names.concatenate(tables)
    codes = np.split(images.codes, [len(tables[0])])
    classes = [a.sides.classes[code] for code in np.flatnonzero(a.averaged & (a.objects > 0))]
    by_ap = a.rules.expects_scores and a.sides.scored and b.sides.scored
    # Without --classes, the two may list different classes. Both means are over all of them.
    listed = len({*a.sides.listed, *b.sides.listed}) if a.rules.mean_over == "listed" else None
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
        "protocol": a.rules.to_dict(),
        "figure": "map" if by_ap else "f1",
        "resamples": resamples,
        "seed": seed,
        "images": count,
        **overall,
        "classes": dict(zip(classes, own, strict=True)),
        "changed_images": _changed((a, b), codes, images),
    }


class _Matches:
    """What a class's AP depends on, kept so that any weighting of the images can be scored."""

    def __init__(
        self, judgement: Judgement, codes: Indices, classes: list[str], listed: int | None
    ) -> None:
        def ranking(rows: Indices, verdicts: Indices) -> tuple[Indices, Flags, Indices, Indices]:
            counts = verdicts != Verdict.IGNORED
            hits = np.trim_zeros(verdicts[counts] == Verdict.HIT, "b")  # The rest affect no AP.
            images = codes[judgement.images[rows[counts]]][: len(hits)]
            return images, hits, *np.unique(images[hits], return_counts=True)

        self._average, self._listed, self._classes = AVERAGES[judgement.rules.ap], listed, []
        truth, wanted = judgement.sides.truth, np.flatnonzero(~judgement.ignored)
        objects = split_by_code(truth.labels.codes[wanted], len(judgement.objects))
        places = {name: code for code, name in enumerate(judgement.sides.classes)}
        for code in map(places.__getitem__, classes):
            rows, images = judgement.by_class[code], truth.images.codes[wanted[objects[code]]]
            rankings = [ranking(rows, verdicts) for verdicts in judgement.verdicts[:, rows]]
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
        shares = np.where(present, self._listed or present, np.nan)
        return np.column_stack([aps, np.nansum(aps, axis=1) / shares])


class _Counts:
    """The same for F1, which scene text is scored by, and which needs no scores."""

    def __init__(self, judgement: Judgement, codes: Indices, classes: list[str]) -> None:
        truth, verdicts = judgement.sides.truth, judgement.verdicts[0]
        self._columns = [*map(judgement.sides.classes.index, classes), -1]
        self._classes = len(judgement.objects)
        self._hits, self._given = (
            (codes[judgement.images[rows]], judgement.labels[rows])
            for rows in (verdicts == Verdict.HIT, verdicts != Verdict.IGNORED)
        )
        wanted = ~judgement.ignored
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
    pair: tuple[Judgement, Judgement], codes: list[Indices], images: Names
) -> list[dict[str, Any]]:
    """By false alarms and misses together, each detector at the score of its own best F1."""
    mistakes = np.zeros((2, len(images.table)), np.int64)
    for row, judgement, own in zip(mistakes, pair, codes, strict=True):
        _, alarms, misses = by_image(judgement, believed(judgement)[1])
        row[own] = alarms + misses
    change = np.abs(mistakes[1] - mistakes[0])
    return [
        {"image": images.table[code], "a": int(mistakes[0, code]), "b": int(mistakes[1, code])}
        for code in np.argsort(-change, kind="stable")[:_MOST_CHANGED]
        if change[code]
    ]

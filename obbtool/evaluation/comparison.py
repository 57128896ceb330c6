"""Whether one detector is really better than another: a paired bootstrap over images."""

from typing import Any

import numpy as np

from obbtool import progress
from obbtool.backends.host import RESAMPLES_AT_ONCE, Weights, precision_at_hits
from obbtool.boxes import Flags, Floats, Indices
from obbtool.errors import ObbError
from obbtool.evaluation.curves import AVERAGES, Curves
from obbtool.evaluation.engine import summarise
from obbtool.evaluation.judgement import Judgement, Verdict
from obbtool.evaluation.operating import believed, by_image
from obbtool.names import Names
from obbtool.ops.ordering import split_by_code

SCHEMA_VERSION = 1
_MOST_CHANGED = 10


def compare(a: Judgement, b: Judgement, resamples: int, seed: int) -> dict[str, Any]:
    """Both were judged against one ground truth, by one protocol. Differences are B minus A."""
    results = summarise(a), summarise(b)
    if results[0].map is None or results[1].map is None:
        raise ObbError("comparing needs an mAP on both sides, and so scores and ground truth.")
    # The ground truth's images have equal codes. Unlabelled ones may not.
    tables = [Names(np.arange(len(t)), t) for t in (j.sides.truth.images.table for j in (a, b))]
    images = Names.concatenate(tables)
    codes = np.split(images.codes, [len(tables[0])])
    classes = [a.sides.classes[code] for code in np.flatnonzero(a.averaged & (a.objects > 0))]
    before, after = (_Matches(j, own, classes) for j, own in zip((a, b), codes, strict=True))

    rng, count, pieces = np.random.default_rng(seed), len(images.table), []
    with progress.stage("Resampling images", resamples) as stage:
        for stage.done in range(0, resamples, RESAMPLES_AT_ONCE):
            draws = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES_AT_ONCE)
            weights = np.ascontiguousarray(draws.T, np.int32)
            pieces.append(after.aps(weights) - before.aps(weights))
    gains = np.concatenate(pieces)[:resamples]
    shares = (~np.isnan(gains)).sum(axis=1)
    if a.rules.mean_over == "listed":
        shares[shares > 0] = a.averaged.sum()
    overall = np.nansum(gains, axis=1)[shares > 0] / shares[shares > 0]

    def entry(first: Any, second: Any, samples: Floats) -> dict[str, Any]:
        drawn = samples[~np.isnan(samples)]
        interval = np.quantile(drawn, [0.025, 0.975]).tolist() if len(drawn) else None
        return {"a": first, "b": second, "difference": second - first, "interval": interval}

    return {
        "schema_version": SCHEMA_VERSION,
        "protocol": a.rules.to_dict(),
        "resamples": resamples,
        "seed": seed,
        "images": count,
        **entry(results[0].map, results[1].map, overall),
        "classes": {
            name: entry(results[0].classes[name].ap, results[1].classes[name].ap, gains[:, column])
            for column, name in enumerate(classes)
        },
        "changed_images": _changed((a, b), codes, images),
    }


class _Matches:
    """What a class's AP depends on, kept so that any weighting of the images can be scored."""

    def __init__(self, judgement: Judgement, codes: Indices, classes: list[str]) -> None:
        def ranking(rows: Indices, verdicts: Indices) -> tuple[Indices, Flags, Indices, Indices]:
            counts = verdicts != Verdict.IGNORED
            hits = np.trim_zeros(verdicts[counts] == Verdict.HIT, "b")  # The rest affect no AP.
            images = codes[judgement.images[rows[counts]]][: len(hits)]
            return images, hits, *np.unique(images[hits], return_counts=True)

        self._average, self._classes = AVERAGES[judgement.rules.ap], []
        truth, wanted = judgement.sides.truth, np.flatnonzero(~judgement.ignored)
        objects = split_by_code(truth.labels.codes[wanted], len(judgement.objects))
        places = {name: code for code, name in enumerate(judgement.sides.classes)}
        for code in map(places.__getitem__, classes):
            rows, images = judgement.by_class[code], truth.images.codes[wanted[objects[code]]]
            rankings = [ranking(rows, verdicts) for verdicts in judgement.verdicts[:, rows]]
            self._classes.append((*np.unique(codes[images], return_counts=True), rankings))

    def aps(self, weights: Weights) -> Floats:
        """[resamples, classes], each the mean over the thresholds. NaN where there is no object."""
        aps = np.zeros((RESAMPLES_AT_ONCE, len(self._classes)))
        for column, (with_objects, objects, rankings) in enumerate(self._classes):
            truths = objects @ weights[with_objects]
            for images, is_hit, with_hits, hits in rankings:
                width = (hits @ weights[with_hits]).max() + 1
                precision = precision_at_hits(images, is_hit, weights, width)
                aps[:, column] += self._average(Curves(precision, truths.clip(1)[:, None]))
            aps[:, column] /= np.where(truths, len(rankings), np.nan)
        return aps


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

"""Whether one detector is really better than another: a paired bootstrap over images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool import progress
from obbtool.boxes import Floats, Indices
from obbtool.errors import ObbError
from obbtool.evaluation.curves import AVERAGES, Curve
from obbtool.evaluation.engine import summarise
from obbtool.evaluation.judgement import Judgement, Verdict
from obbtool.evaluation.operating import believed, by_image
from obbtool.names import Names
from obbtool.ops.ordering import split_by_code

SCHEMA_VERSION = 1
_WEIGHTS_AT_ONCE, _MOST_CHANGED = 1 << 21, 10

Weights = NDArray[np.int32]
"""[resamples, images]: how often each image was drawn."""


def compare(a: Judgement, b: Judgement, resamples: int, seed: int) -> dict[str, Any]:
    """Both were judged against one ground truth, by one protocol. Differences are B minus A."""
    results = summarise(a), summarise(b)
    if results[0].map is None or results[1].map is None:
        raise ObbError("comparing needs an mAP on both sides, and so scores and ground truth.")
    # The ground truth's images have equal codes. Unlabelled ones may not.
    tables = [Names(np.arange(len(t)), t) for t in (j.sides.truth.images.table for j in (a, b))]
    images = Names.concatenate(tables)
    codes = np.split(images.codes, [len(tables[0])])
    classes = [
        name for name, own in results[0].classes.items() if own.truths and own.ap is not None
    ]
    classes = [name for name in classes if a.averaged[a.sides.classes.index(name)]]
    sides = [
        _Matches(judgement, own, classes) for judgement, own in zip((a, b), codes, strict=True)
    ]

    rng, count, pieces = np.random.default_rng(seed), len(images.table), []
    step = _WEIGHTS_AT_ONCE // max(count, *map(len, a.by_class + b.by_class)) + 1
    with progress.stage("Resampling images", resamples) as stage:
        for start in range(0, resamples, step):
            draws = rng.multinomial(count, np.full(count, 1 / count), min(step, resamples - start))
            weights = draws.astype(np.int32)
            pieces.append(sides[1].aps(weights) - sides[0].aps(weights))
            stage.done = start + step
    gains = np.concatenate(pieces)  # NaN where a class has no object in a resample.
    present = (~np.isnan(gains)).sum(axis=1)
    shares = (
        np.where(present, int(a.averaged.sum()), 0) if a.rules.mean_over == "listed" else present
    )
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
        self._average, self._classes = AVERAGES[judgement.rules.ap], []
        truth, wanted = judgement.sides.truth, np.flatnonzero(~judgement.ignored)
        objects = split_by_code(truth.labels.codes[wanted], len(judgement.objects))
        places = {name: code for code, name in enumerate(judgement.sides.classes)}
        for code in map(places.__getitem__, classes):
            own, runs = judgement.by_class[code], []
            for verdicts in judgement.verdicts[:, own]:
                counts = verdicts != Verdict.IGNORED
                hits = np.flatnonzero(verdicts[counts] == Verdict.HIT)
                # Nothing after the last hit affects AP.
                runs.append(
                    (codes[judgement.images[own[counts]]][: hits.max(initial=-1) + 1], hits)
                )
            self._classes.append((codes[truth.images.codes[wanted[objects[code]]]], runs))

    def aps(self, weights: Weights) -> Floats:
        """[resamples, classes], each the mean over the thresholds."""
        aps = np.zeros((len(weights), len(self._classes)))
        for column, (objects, runs) in enumerate(self._classes):
            truths = weights.take(objects, axis=1).sum(axis=1)
            aps[truths == 0, column] = np.nan
            for images, hits in runs:
                drawn = weights.take(images, axis=1)
                own = drawn.take(hits, axis=1)
                found, given = (
                    own.cumsum(axis=1),
                    drawn.cumsum(axis=1, dtype=np.int32).take(hits, axis=1),
                )
                # The curve's points just before and just after each hit are all that it needs.
                found, given = (np.dstack([n - own, n]).reshape(len(n), -1) for n in (found, given))
                precision = found / np.maximum(given, 1)
                for row in np.flatnonzero(truths):
                    curve = Curve(found[row] / truths[row], precision[row])
                    aps[row, column] += self._average(curve) / len(runs)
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

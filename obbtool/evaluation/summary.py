"""One engine for every protocol."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from obbtool.backends import Backend, get_backend
from obbtool.detections import Detections
from obbtool.errors import counted, listed, warn
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.metrics import ClassResult, Evaluation, mean
from obbtool.evaluation.protocols import Protocol, chosen
from obbtool.evaluation.verdicts import Matches, Verdict, Verdicts, match_detections
from obbtool.formats.reading import Source
from obbtool.formats.shared.classes import ClassList, class_names
from obbtool.ops.overlap.pairs import pairs_within


def evaluate(
    truth: Detections | Source,
    detections: Detections | Source,
    *,
    protocol: str = "dota",
    iou: float | Iterable[float] | None = None,
    ap: str | None = None,
    max_dets: int | None = None,
    mean_over: str = "labelled",
    classes: ClassList | None = None,
    unlabelled: str = "error",
    allow_empty: bool = False,
    details: bool = False,
    backend: str | Backend | None = None,
) -> Evaluation:
    """Score detections against ground truth. Each side is a `Detections` or a path to read.

    The keywords are the options of `obbtool eval`; `iou`, `ap` and `max_dets` default to the
    protocol's own.

    >>> truth = Detections.from_arrays([[0, 0, 4, 2], [9, 9, 12, 12]], labels="ship")
    >>> found = Detections.from_arrays([[0, 0, 4, 2]], scores=[0.9], labels="ship")
    >>> result = evaluate(truth, found, ap="area")
    >>> result.map, result.classes["ship"].tp
    (0.5, 1)
    """
    rules = chosen(protocol, iou, ap, max_dets, mean_over, unlabelled)
    engine, names = get_backend(backend), () if classes is None else class_names(classes)
    sides = Inputs.of(truth, detections, names, unlabelled, allow_empty, rules.expects_scores)
    matches = match_detections(sides, rules, engine)
    if not details:
        return summarise(matches)
    from obbtool.analysis.details import Details

    return replace(summarise(matches), details=Details.of(matches).to_dict())


def summarise(matches: Matches) -> Evaluation:
    """The counts and the AP of each class, and their means."""
    _warn_if_classes_look_shifted(matches)
    by_class = (matches.verdicts[:, own] for own in matches.by_class)
    return tally(matches, by_class, int(matches.capped.sum()))


def tally(matches: Matches, by_class: Iterable[Verdicts], capped: int) -> Evaluation:
    """The same, of the judgement's objects and of verdicts that may have been reached elsewhere."""
    sides, rules = matches.inputs, matches.rules
    if matches.thin:
        thin = counted(matches.thin, "object")
        warn(f"{rules.name} drops {thin} under {rules.least_side:g} pixels a side.")
    if capped:
        warn(
            f"{rules.name} scores only the best {rules.max_dets:,} of each image and class, which "
            f"drops {counted(capped, 'detection')}. --max-dets -1 lifts that."
        )
    parts = zip(sides.classes, by_class, matches.objects.tolist(), strict=True)
    results = {name: _class_result(matches, verdicts, count) for name, verdicts, count in parts}
    return _summary(results, sides.listed, rules, sides.images, sides.scored)


def _warn_if_classes_look_shifted(matches: Matches) -> None:
    """Only a run that finds next to nothing pays for this look."""
    truth, detections = matches.inputs.truth, matches.inputs.detections
    found = int(matches.is_found.sum())
    if len(truth.labels.table) < 2 or 10 * found >= min(len(truth), len(detections)):
        return
    sides = detections.boxes, detections.images.codes, truth.boxes, truth.images.codes
    pairs = pairs_within(*sides, "iou", 0.5, matches.backend)
    agree = detections.labels.codes[pairs.a] == truth.labels.codes[pairs.b]
    if 10 * agree.sum() < len(agree) and 2 * len(agree) >= min(len(truth), len(detections)):
        warn(
            "the boxes overlap well, but their classes hardly ever agree. Check how classes are "
            "numbered: --classes, --first-class-id."
        )


def _class_result(matches: Matches, verdicts: Verdicts, truths: int) -> ClassResult:
    rules, has_ap = matches.rules, matches.inputs.scored and truths
    found = np.count_nonzero(verdicts == Verdict.TRUE_POSITIVE, axis=1)
    averages = (matches.ap(row, truths) if has_ap else None for row in verdicts)
    return ClassResult(
        truths=truths,
        detections=verdicts.shape[1],
        tp=int(found[0]),
        fp=int(np.count_nonzero(verdicts[0] == Verdict.FALSE_POSITIVE)),
        ap_by_iou=dict(zip(rules.thresholds, averages, strict=True)),
        average_recall=float(found.mean() / truths) if truths else None,
    )


def _summary(
    results: Mapping[str, ClassResult],
    listed_classes: Sequence[str],
    rules: Protocol,
    images: int,
    scored: bool,
) -> Evaluation:
    # As in the DOTA devkit, a listed class without ground truth scores 0.
    zeros = dict.fromkeys(rules.thresholds, 0.0 if scored else None)
    averaged = {
        "labelled": {name: result for name, result in results.items() if result.truths},
        "listed": {
            name: results[name] if results[name].truths else replace(results[name], ap_by_iou=zeros)
            for name in listed_classes
        },
    }
    chosen = averaged[rules.mean_over]
    left_out = [n for n, r in results.items() if n not in chosen and (r.detections or r.truths)]
    if left_out and scored:
        why = "without ground truth" if rules.mean_over == "labelled" else "not in --classes"
        warn(
            f"the mean leaves out {counted(len(left_out), 'class')} {why}: {listed(left_out, 20)}."
        )
    return Evaluation(
        protocol=rules,
        classes={**results, **chosen},
        images=images,
        means={
            rule: {t: mean(r.ap_by_iou[t] for r in members.values()) for t in rules.thresholds}
            for rule, members in averaged.items()
        },
        truths=sum(result.truths for result in results.values()),
        detections=sum(result.detections for result in results.values()),
        tp=sum(result.tp for result in results.values()),
        fp=sum(result.fp for result in results.values()),
    )

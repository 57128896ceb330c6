"""Fit scales, ratios and angles to the ground truth, for a given number of anchors per cell.

Each way to divide that number into scales x ratios x angles is a candidate, which starts from the
distribution of the objects. The candidates are refined by pattern search, and the worse half is
dropped after each round.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from obbtool.backends import Backend
from obbtool.core import progress
from obbtool.core.arrays import Floats
from obbtool.core.boxes import RBOX, Boxes
from obbtool.core.errors import ObbError
from obbtool.ops.anchor_pyramid import Pyramid
from obbtool.workflows.anchors.coverage import AnchorGrids, Extents, GroundTruth

_MAX_VALUES_PER_SETTING = 9
_SAMPLE_SIZE = 1500
_ROUNDS, _FIRST_SURVIVORS, _FIRST_STEP = 10, 8, 0.4
_SOFTNESS = 0.05
"""The width of the sigmoid that smooths recall, so that small changes affect the objective."""


@dataclass(frozen=True)
class _Trial:
    design: Pyramid
    objective: float
    step: float = _FIRST_STEP


def fit_pyramid(
    truth: GroundTruth,
    start: Pyramid,
    per_cell: int,
    pos_iou: float,
    axis_aligned: bool,
    backend: Backend,
) -> Pyramid:
    """Search for better anchors on the levels of `start`. `axis_aligned` allows no rotations."""
    with_area = np.flatnonzero(truth.objects.areas > 0)
    if not len(with_area):
        raise ObbError("no object in the ground truth has any area. Check its boxes.")
    rows = np.random.default_rng(0).permutation(with_area)[:_SAMPLE_SIZE]
    objects = Extents.of(Boxes(truth.objects.boxes[rows].rectangles(), RBOX))
    extra_cells = truth.extra_cells[rows]

    def evaluate(design: Pyramid) -> _Trial:
        """The objective is the mean best IoU plus the smoothed recall."""
        try:
            grids = AnchorGrids(design.levels("float64"), backend)
            best = grids.estimate_best_iou(objects, extra_cells)
        except ObbError:  # Detectron's style cannot make anchors smaller than a pixel.
            return _Trial(design, -math.inf)
        return _Trial(design, float(np.mean(best + 1 / (1 + np.exp((pos_iou - best) / _SOFTNESS)))))

    designs = [
        _initial_design(start, objects, *counts, axis_aligned)
        for counts in _maximal_splits(per_cell, axis_aligned)
    ]
    if start.per_cell <= per_cell:
        rotations = None if axis_aligned else start.rotations or (0.0,)
        designs.append(replace(start, rotations=rotations))
    trials = list(map(evaluate, designs))
    with progress.stage("Fitting anchors", _ROUNDS) as stage:
        for stage.done in range(_ROUNDS):
            trials.sort(key=lambda trial: -trial.objective)
            survivors = trials[: max(_FIRST_SURVIVORS >> int(stage.done), 1)]
            trials = [_improve(trial, evaluate) for trial in survivors]
    return _round_values(trials[0].design)


def _maximal_splits(budget: int, axis_aligned: bool) -> list[tuple[int, int, int]]:
    """The (scales, ratios, angles) counts within the budget that cannot be raised any further."""
    counts = range(1, _MAX_VALUES_PER_SETTING + 1)
    allowed = {
        split
        for split in product(counts, counts, [1] if axis_aligned else counts)
        if math.prod(split) <= budget
    }
    return sorted(
        (s, r, a)
        for s, r, a in allowed
        if allowed.isdisjoint({(s + 1, r, a), (s, r + 1, a), (s, r, a + 1)})
    )


def _initial_design(
    start: Pyramid, objects: Extents, scales: int, ratios: int, angles: int, axis_aligned: bool
) -> Pyramid:
    """Spread the given numbers of scales, ratios and angles over the objects' distribution."""

    def midpoints(count: int) -> Floats:
        return (np.arange(count) + 0.5) / count

    # The finest level starts at the small objects' size, and the scales span the gap to the next.
    small, large = np.quantile(np.sqrt(objects.areas), [0.05, 0.95])
    finest, coarsest = min(start.sizes), max(start.sizes)
    between_levels = (coarsest / finest) ** (1 / max(len(start.sizes) - 1, 1))
    span = max(between_levels, large / small / (coarsest / finest))
    sides = objects.boxes.numbers[:, 2:4]
    if angles == 1:
        aspects, rotations = objects.sizes[:, 1] / objects.sizes[:, 0], np.zeros(1)
    else:
        aspects = sides.min(axis=1) / sides.max(axis=1)
        headings = objects.boxes.numbers[:, 4] + (sides[:, 0] < sides[:, 1]) * math.pi / 2
        phase = np.angle(np.exp(2j * angles * headings).sum()) / (2 * angles)
        rotations = np.degrees(phase) + np.arange(angles) * 180 / angles
    return replace(
        start,
        scales=tuple((small / finest * span ** midpoints(scales)).tolist()),
        ratios=tuple(np.quantile(aspects, midpoints(ratios)).tolist()),
        rotations=None if axis_aligned else tuple(rotations.tolist()),
    )


def _improve(trial: _Trial, evaluate: Callable[[Pyramid], _Trial]) -> _Trial:
    """Try a step up and a step down in each value, and keep what helps. Then shrink the step."""
    best = trial
    for name in "scales", "ratios", "rotations":
        for position in range(len(getattr(trial.design, name) or ())):
            for step in trial.step, -trial.step:
                values = list(getattr(best.design, name))
                if name == "rotations":
                    values[position] += math.degrees(step) / 2
                else:
                    values[position] *= math.exp(step if name == "ratios" else step / 2)
                change: dict[str, Any] = {name: tuple(values)}
                if (new := evaluate(replace(best.design, **change))).objective > best.objective:
                    best = new
                    break
    return replace(best, step=trial.step * 0.75)


def _round_values(design: Pyramid) -> Pyramid:
    """Sort and deduplicate the values, rounded to three significant digits or whole degrees."""

    def round_all(values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted({float(f"{value:.3g}") for value in values}))

    wrapped = tuple((round(angle) + 90) % 180 - 90 for angle in design.rotations or ())
    rotations = design.rotations and round_all(wrapped)
    return replace(
        design,
        scales=round_all(design.scales),
        ratios=round_all(design.ratios),
        rotations=rotations,
    )

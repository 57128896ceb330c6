"""Fit scales, ratios and angles to the ground truth, for a given number of anchors per cell.

Each split of that number into scales x ratios x angles is initialised from the objects'
distribution. The candidates are then refined by pattern search, and the worse half is dropped after
each round.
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
from obbtool.workflows.anchors.coverage import Extents, Lattice, Scene

MAX_VALUES_PER_SETTING = 9
SAMPLE = 1500
_ROUNDS, _FIRST_SURVIVORS, _FIRST_STEP = 10, 8, 0.4
_SOFTNESS = 0.05
"""The width of the sigmoid that smooths recall, which gives the search a slope to follow."""


@dataclass(frozen=True)
class _Trial:
    design: Pyramid
    merit: float
    step: float = _FIRST_STEP


def fit(
    scene: Scene, start: Pyramid, per_cell: int, pos_iou: float, upright: bool, backend: Backend
) -> Pyramid:
    """The best design found on the same levels. `upright` asks for one without rotations."""
    solid = np.flatnonzero(scene.objects.areas > 0)
    if not len(solid):
        raise ObbError("no object in the ground truth has any area. Check its boxes.")
    rows = np.random.default_rng(0).permutation(solid)[:SAMPLE]
    objects, endless = (
        Extents.of(Boxes(scene.objects.boxes[rows].rectangles(), RBOX)),
        scene.endless[rows],
    )

    def tried(design: Pyramid) -> _Trial:
        try:
            best = Lattice(design.levels("float64"), backend).likely_best(objects, endless)
        except ObbError:  # Detectron's style has no anchors below a pixel.
            return _Trial(design, -math.inf)
        return _Trial(design, float(np.mean(best + 1 / (1 + np.exp((pos_iou - best) / _SOFTNESS)))))

    designs = [
        _guess(start, objects, *counts, upright) for counts in _maximal_splits(per_cell, upright)
    ]
    if start.per_cell <= per_cell:
        designs.append(replace(start, rotations=None if upright else start.rotations or (0.0,)))
    trials = list(map(tried, designs))
    with progress.stage("Fitting anchors", _ROUNDS) as stage:
        for stage.done in range(_ROUNDS):
            trials.sort(key=lambda trial: -trial.merit)
            survivors = trials[: max(_FIRST_SURVIVORS >> int(stage.done), 1)]
            trials = [_improved(trial, tried) for trial in survivors]
    return _tidied(trials[0].design)


def _maximal_splits(budget: int, upright: bool) -> list[tuple[int, int, int]]:
    """The (scales, ratios, angles) counts within the budget that cannot be raised any further."""
    counts = range(1, MAX_VALUES_PER_SETTING + 1)
    fitting = {
        way
        for way in product(counts, counts, [1] if upright else counts)
        if math.prod(way) <= budget
    }
    return sorted(
        (s, r, a)
        for s, r, a in fitting
        if fitting.isdisjoint({(s + 1, r, a), (s, r + 1, a), (s, r, a + 1)})
    )


def _guess(
    start: Pyramid, objects: Extents, scales: int, ratios: int, angles: int, upright: bool
) -> Pyramid:
    def evenly(count: int) -> Floats:
        return (np.arange(count) + 0.5) / count

    # The finest level starts at the small objects' size, and the scales span the gap to the next.
    small, large = np.quantile(np.sqrt(objects.areas), [0.05, 0.95])
    finest, coarsest = min(start.sizes), max(start.sizes)
    between_levels = (coarsest / finest) ** (1 / max(len(start.sizes) - 1, 1))
    span = max(between_levels, large / small / (coarsest / finest))
    sides = objects.boxes.numbers[:, 2:4]
    if angles == 1:
        shapes, turns = objects.sizes[:, 1] / objects.sizes[:, 0], np.zeros(1)
    else:
        shapes = sides.min(axis=1) / sides.max(axis=1)
        headings = objects.boxes.numbers[:, 4] + (sides[:, 0] < sides[:, 1]) * math.pi / 2
        phase = np.angle(np.exp(2j * angles * headings).sum()) / (2 * angles)
        turns = np.degrees(phase) + np.arange(angles) * 180 / angles
    return replace(
        start,
        scales=tuple((small / finest * span ** evenly(scales)).tolist()),
        ratios=tuple(np.quantile(shapes, evenly(ratios)).tolist()),
        rotations=None if upright else tuple(turns.tolist()),
    )


def _improved(trial: _Trial, tried: Callable[[Pyramid], _Trial]) -> _Trial:
    """Nudge each value either way, and keep what helps. The step shrinks from round to round."""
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
                if (new := tried(replace(best.design, **change))).merit > best.merit:
                    best = new
                    break
    return replace(best, step=trial.step * 0.75)


def _tidied(design: Pyramid) -> Pyramid:
    """Sort and deduplicate the values, rounded to three significant digits or whole degrees."""

    def brief(values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted({float(f"{value:.3g}") for value in values}))

    turns = design.rotations and brief(tuple((round(a) + 90) % 180 - 90 for a in design.rotations))
    return replace(
        design, scales=brief(design.scales), ratios=brief(design.ratios), rotations=turns
    )

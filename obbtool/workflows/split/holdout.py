"""`split --val`: choose the scenes for validation, so that training still has every class."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from obbtool.core import progress
from obbtool.core.arrays import Indices, Mask
from obbtool.core.errors import ObbError, option, plural, quote_list, warn
from obbtool.core.names import Name, Names


class _Census(NamedTuple):
    """Scene `scenes[k]` has `counts[k]` objects of class `classes[k]`. Sorted by scene."""

    scenes: Indices
    classes: Indices
    counts: Indices
    scene_count: int

    def of_scene(self, scene: int) -> tuple[Indices, Indices]:
        """The classes in one scene, and the number of objects of each."""
        rows = slice(*self.scenes.searchsorted((scene, scene + 1)))
        return self.classes[rows], self.counts[rows]

    def count_by_scene(self, is_counted: Mask) -> Indices:
        return np.bincount(self.scenes[is_counted], minlength=self.scene_count)


def hold_out(
    scenes: Collection[str], object_scenes: Names, labels: Names, val: float, seed: int
) -> set[Name]:
    """Choose the fraction `val` of the scenes. Each object has its scene and its class."""
    if len(scenes) < 2:
        raise ObbError(
            f"{option('val')} holds out whole scenes, but all the tiles come from the one scene "
            f"{quote_list(scenes)}. Its tiles overlap and look alike, so they cannot validate each "
            f"other. Add a scene, or leave out {option('val')}."
        )
    wanted = min(max(round(val * len(scenes)), 1), len(scenes) - 1)
    if wanted != round(val * len(scenes)):
        progress.note(
            f"{option('val', val)} of {plural(len(scenes), 'scene')} would leave a split empty, so "
            f"{'validation' if val < 0.5 else 'training'} gets one scene."
        )
    # Scenes are numbered in a random order, so taking the first one that fits is a random choice.
    rng = np.random.default_rng(seed)
    shuffled: list[Name] = rng.permutation(np.array(sorted(scenes), object)).tolist()
    codes = labels.subdivide(object_scenes.with_names_first(shuffled).codes)
    pairs, counts = np.unique(codes, return_counts=True)
    census = _Census(*np.divmod(pairs, max(len(labels.table), 1)), counts, len(scenes))
    totals = np.bincount(labels.codes, minlength=len(labels.table))

    chosen = _choose(census, totals, wanted) or [_least_harmful_scene(census, totals, labels)]
    if len(chosen) < wanted:
        warn(
            f"validation has {plural(len(chosen), 'scene')} instead of {wanted:,}. Any other scene "
            "would take too many objects of some class away from training."
        )
    return {shuffled[scene] for scene in chosen}


def _choose(census: _Census, totals: Indices, wanted: int) -> list[int]:
    """Choose up to `wanted` scenes. `totals` has the number of objects of each class.

    If possible, every class keeps most of its objects in training. Otherwise the rare classes
    still do, and the common ones keep at least one object.
    """
    is_common = 2 * totals >= totals.max(initial=0)
    under_half = (totals - 1) // 2
    is_free, held = np.ones(census.scene_count, bool), np.zeros_like(totals)
    chosen: list[int] = []

    def candidates(limits: Indices) -> Iterator[int]:
        """Yield scenes that add a class to validation, common classes first. Then any others."""
        while True:
            is_too_many = census.counts > (limits - held)[census.classes]
            fits = is_free & (census.count_by_scene(is_too_many) == 0)
            is_new = (held == 0)[census.classes]
            gains = 2 * census.count_by_scene(is_new & is_common[census.classes])
            gains += census.count_by_scene(is_new) > 0
            if not gains[fits].any():
                break
            yield int(np.argmax(gains * fits))
        if held.any() or not totals.any():  # Empty scenes alone would validate nothing.
            yield from np.flatnonzero(fits).tolist()

    for tenths in range(5, 11):  # Common classes give up more only step by step.
        limits = np.where(is_common, (totals * tenths - 1) // 10, under_half)
        for scene in candidates(limits):
            classes, counts = census.of_scene(scene)
            if (held[classes] + counts <= limits[classes]).all():
                held[classes] += counts
                is_free[scene] = False
                chosen.append(scene)
                if len(chosen) == wanted:
                    return chosen
    return chosen


def _least_harmful_scene(census: _Census, totals: Indices, labels: Names) -> int:
    """The scene whose largest fraction of any class is smallest, among those with objects."""
    fractions, worst = census.counts / totals[census.classes], np.zeros(census.scene_count)
    np.maximum.at(worst, census.scenes, fractions)
    scene = int(np.where(worst > 0, worst, np.inf).argmin())
    if worst[scene] == 1:
        raise ObbError(
            "no scene can be held out for validation, because each labelled one has all the "
            "objects of some class, such as "
            f"{_class_list(labels, census.classes[fractions == 1])}. Label these classes in more "
            f"scenes, or leave out {option('val')}."
        )
    reduced = census.classes[(census.scenes == scene) & (fractions >= 0.5)]
    warn(
        f"validation has half or more of the objects of {_class_list(labels, reduced)}, because "
        "there are too few scenes for a better choice."
    )
    return scene


def _class_list(labels: Names, codes: Indices) -> str:
    return quote_list(sorted(str(labels.table[code]) for code in codes), 3)

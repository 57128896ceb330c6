"""Rounding a table on its way to a file. Coordinates, scores and angles each have their own say."""

import math
from dataclasses import dataclass, replace

import numpy as np

from obbtool.arrays import Flags, Floats, Indices
from obbtool.boxes.kinds import FULL_TURN, kind_of
from obbtool.boxes.rectangles import envelopes
from obbtool.detections import Detections
from obbtool.errors import counted, warn
from obbtool.ops.rounding import round_to_write


@dataclass(frozen=True)
class Decimals:
    """How many decimals to keep. None keeps them all."""

    coordinates: int | None = None
    scores: int | None = None
    angles: int | None = None

    def apply(self, detections: Detections, as_text: bool, in_radians: bool = True) -> Detections:
        if self.scores is not None and detections.scores is not None:
            scores = round_to_write(detections.scores, self.scores, as_text)
            detections = replace(detections, scores=scores)
        if self.coordinates is None and self.angles is None:
            return detections

        def rounded(rows: Indices, boxes: Floats) -> Floats:
            if kind_of(boxes.shape[1]) == "rbox":
                lengths = round_to_write(boxes[:, :4], self.coordinates, as_text)
                result = np.column_stack([lengths, self._angles(boxes[:, 4], as_text, in_radians)])
            else:
                result = round_to_write(boxes, self.coordinates, as_text)
            if len(lost := rows[_is_flat(result) & ~_is_flat(boxes)]):
                warn(
                    f"{detections.origins.locate(lost[0])}: --decimals {self.coordinates} leaves "
                    f"{counted(len(lost), 'box')} without area, starting with this one."
                )
            return np.asarray(result + 0)  # No -0.0.

        return replace(detections, geometry=detections.geometry.transformed(rounded))

    def _angles(self, angles: Floats, as_text: bool, in_radians: bool) -> Floats:
        """One that would round to more than a turn, which readers refuse, loses the turn first."""
        beyond = np.abs(round_to_write(angles, self.angles, as_text)) > FULL_TURN
        within = np.where(beyond & in_radians, angles - np.sign(angles) * math.tau, angles)
        return round_to_write(within, self.angles, as_text)


def _is_flat(boxes: Floats) -> Flags:
    if kind_of(boxes.shape[1]) == "rbox":
        return np.asarray((boxes[:, 2:4] == 0).any(axis=1))
    outer = envelopes(boxes)
    return np.asarray((outer[:, :2] == outer[:, 2:]).any(axis=1))

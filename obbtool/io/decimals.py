"""Round a table for output, with separate decimals for coordinates, scores and angles."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.core.angles import FULL_TURN
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.boxes import HBOX, Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import counted, option, warn
from obbtool.ops.rounding import round_to_write


class Decimals(NamedTuple):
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

        def rounded(rows: Indices, boxes: Boxes) -> Boxes:
            numbers = round_to_write(boxes.lengths(), self.coordinates, as_text)
            if (column := boxes.kind.angle_column) is not None:
                angles = self._angles(boxes.numbers[:, column], as_text, in_radians)
                numbers = np.column_stack([numbers[:, :column], angles, numbers[:, column:]])
            result = boxes.with_numbers(numbers + 0)  # No -0.0.
            if len(lost := rows[_is_flat(result) & ~_is_flat(boxes)]):
                warn(
                    f"{detections.origins.locate(lost[0])}: {option('decimals', self.coordinates)} "
                    f"leaves {counted(len(lost), 'box')} without area, starting with this one."
                )
            return result

        return replace(detections, geometry=detections.geometry.map(rounded))

    def _angles(self, angles: Floats, as_text: bool, in_radians: bool) -> Floats:
        """Round angles. One that would round past a full turn, which readers refuse, is wrapped."""
        beyond = np.abs(round_to_write(angles, self.angles, as_text)) > FULL_TURN
        within = np.where(beyond & in_radians, angles - np.sign(angles) * math.tau, angles)
        return round_to_write(within, self.angles, as_text)


def _is_flat(boxes: Boxes) -> Flags:
    sides = boxes.kind.sides(boxes.numbers) or HBOX.sides(boxes.bounding_boxes())
    return np.asarray((np.array(sides) == 0).any(axis=0))

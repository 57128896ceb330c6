"""Warn about data that an output format cannot hold."""

from collections.abc import Collection

from obbtool.core.coordinates import coordinate_systems
from obbtool.core.detections import Detections
from obbtool.core.errors import quoted, warn
from obbtool.core.images import CRS_KEY
from obbtool.io.tables.keys import CROWD_KEY, IGNORE_KEY


def warn_of_lost_columns(detections: Detections, format: str, holds: Collection[str]) -> None:
    """Name each key of the records that has values, and that the format has no place for."""
    present = {
        # Where those two go, the boxes are still marked as difficult.
        **{key: key not in (CROWD_KEY, IGNORE_KEY) for key in detections.extra_columns},
        "image": any(name is not None for name in detections.images.used()),
        CRS_KEY: bool(coordinate_systems(detections)),
        "score": detections.scores is not None,
        "difficult": detections.difficult.any(),
    }
    lost = [key for key, has_values in present.items() if has_values and key not in holds]
    if lost and len(detections):
        warn(f"{format} cannot hold {', '.join(map(quoted, lost))}; write JSON Lines to keep all.")

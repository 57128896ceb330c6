"""Several inputs that are meant as parts of one detector's output."""

from collections.abc import Sequence

import numpy as np

from obbtool.core.detections import Detections
from obbtool.core.errors import quoted, warn, worded
from obbtool.core.names import as_text


def warn_of_overlap(shards: Sequence[Detections]) -> None:
    """Parts are split by image or by class. Two that share both are likely two detectors."""
    homes: dict[tuple[object, object], tuple[Detections, int]] = {}
    for shard in shards:
        rows = np.unique(shard.labels.within(shard.images.codes), return_index=True)[1]
        for row, image, label in zip(rows, shard.images[rows], shard.labels[rows], strict=True):
            first, place = homes.setdefault((as_text(image), as_text(label)), (shard, row))
            if first is not shard and image is not None:
                compare = worded(command_line="obbtool compare", python="obbtool.compare")
                warn(
                    f"{first.origins.locate(place)} and {shard.origins.locate(row)} have the same "
                    f"class on the image {quoted(image)}, and are scored as one detector's. For "
                    f"two detectors, use `{compare}`."
                )
                return

"""Detections as the array of fixed shape that Paddle-Lite's MLU bridge gives."""

import numpy as np

from obbtool.boxes import Floats
from obbtool.detections import Detections
from obbtool.formats import npy
from obbtool.ops.multiclass import pad


def as_padded(detections: Detections, length: int) -> Floats:
    """[images, length, 2 + size]: class, score and box, by class and then as given; then -1."""
    labels, images = npy.class_numbers(detections.labels), detections.images
    if any(name is not None for name in detections.labels.used()):
        npy.warn_if_numbering(detections.labels)
    scores, boxes = detections.required_scores(), detections.boxes
    rows = np.column_stack([labels.astype(boxes.dtype), scores, boxes])
    counts = np.bincount(images.codes, minlength=len(images.table))
    return pad(rows[np.lexsort((labels, images.codes))], counts, length)

"""Boxes and scores as separate arrays: in one NPZ file, or in two files with `--scores`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from obbtool import progress
from obbtool.arrays import widened
from obbtool.boxes import BoxColumn, Floats, kind_of
from obbtool.detections import Detections, Origins
from obbtool.errors import ObbError, counted, located, warn
from obbtool.formats import arrays
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.source import InputFile
from obbtool.names import Name, Names
from obbtool.ops.multiclass import ScoredBoxes
from obbtool.ops.precision import as_type

_NAMES = ("boxes", "scores", "labels", "images", "rois_num")


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    if options.scores is None:
        held = arrays.read_archive(file)
    else:
        held = arrays.from_files(boxes=file, scores=InputFile(options.scores))
    boxes, scores = widened(held.numbers("boxes")), widened(held.numbers("scores"))
    if boxes.ndim and options.box not in (None, kind_of(boxes.shape[-1])):
        raise ObbError(
            f"{file.name}: these boxes have {boxes.shape[-1]} numbers, so they are not of the kind "
            f"{options.box}. Leave out {options.prefix}box."
        )
    if scores.ndim == 1 or (scores.ndim == 2 and "labels" in held):
        held.warn_of_others(["boxes", "scores", "labels", "images"], _NAMES)
        yield _one_score_each(boxes, scores, held, file, options)
        return

    held.warn_of_others(["boxes", "scores", "rois_num", "images"], _NAMES)
    if options.precision:  # Before the threshold, as for any other input.
        with located(held.place):
            scores = widened(as_type(scores, options.precision))
    rois_num = held.numbers("rois_num") if "rois_num" in held else None
    with located(held.place):
        batch = ScoredBoxes.of(boxes, scores, rois_num)
        found = batch.candidates(options.score_floor, options.background)
    classes = counted(batch.classes, "class")
    if not batch.is_shared and rois_num is None:
        progress.note(f"{held.place}: taken as one image, with a box for each of {classes}.")
    if options.background >= batch.classes:
        warn(f"{held.place}: of its {classes}, counted from 0, none is {options.background}.")
    yield Detections(
        geometry=BoxColumn(batch.flat_boxes.take(found.index, axis=0)),
        images=batch_names(held, len(batch.sizes), file, options.files_are_images)[found.images],
        labels=Names(found.labels, tuple(range(batch.classes))),
        origins=Origins.within(f"{file.name}, box", found.index + 1),
        scores=found.scores,
    )


def batch_names(held: arrays.Arrays, count: int, file: InputFile, after_file: bool) -> Names:
    """A name for each image of a batch: as the file lists them, or else by their places."""
    stem = file.stem if after_file else None
    names: list[Name]
    if "images" in held:
        names = held.names("images", count, "image of the batch")
    elif count == 1:
        names = [stem]
    else:
        names = [place if stem is None else f"{stem}-{place}" for place in range(count)]
    return Names.of(names)


def _one_score_each(
    boxes: Floats, scores: Floats, held: arrays.Arrays, file: InputFile, options: ReadOptions
) -> Detections:
    if boxes.shape[:-1] != scores.shape:
        raise ObbError(
            f"{held.place}: boxes of shape {list(boxes.shape)} need a score each, but the scores "
            f"have shape {list(scores.shape)}."
        )

    def column(name: str) -> Names:
        if name not in held:
            return Names.repeated(None, scores.size)
        return Names.of(held.names(name, scores.size, "box"))

    if scores.ndim == 1:
        images = column("images")
    else:
        names = batch_names(held, len(scores), file, options.files_are_images)
        images = names[np.repeat(np.arange(len(scores)), scores.shape[1])]
    with located(held.place):
        table = Detections.from_arrays(
            boxes.reshape(scores.size, boxes.shape[-1]), scores=scores.ravel()
        )
    origins = Origins.within(f"{file.name}, box", np.arange(len(table)) + 1)
    return replace(table, images=images, labels=column("labels"), origins=origins)


FORMAT = Format(name="npz", suffix=".npz", recognises=arrays.is_archive, read=read)

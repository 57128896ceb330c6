"""`draw`: boxes painted on their pictures, or cut out of them."""

from __future__ import annotations

import os
from typing import Any

from obbtool.backends import get_backend
from obbtool.core.arguments import as_count, as_number
from obbtool.core.detections import Detections, with_images_renamed
from obbtool.core.errors import ObbError, OptionError, counted, option
from obbtool.io.files.sink import check_is_new, new_folder
from obbtool.io.files.source import FilePath
from obbtool.io.formats.base import ReadOptions
from obbtool.io.images.sizes import all_pictures, with_sizes
from obbtool.io.options import Source, TableLike, described
from obbtool.io.results.model import Block
from obbtool.io.results.result import Result
from obbtool.workflows.draw import INDEX, write_crops, write_paintings

SCHEMA_VERSION = 1
MAX_MARGIN = 4096


class Drawing(Result):
    """What `draw` wrote. `save` writes .json.

    Attributes
    ----------
    images, boxes : int
        How many pictures were used, and how many boxes were painted or cut out.
    """

    def __init__(self, folder: str, images: int, boxes: int, are_crops: bool) -> None:
        self.images, self.boxes, self._folder, self._are_crops = images, boxes, folder, are_crops

    def to_dict(self) -> dict[str, Any]:
        """The two counts, as `obbtool draw --json` prints them."""
        return {"schema_version": SCHEMA_VERSION, "images": self.images, "boxes": self.boxes}

    def _blocks(self, decimals: int | None) -> list[Block]:
        boxes, pictures = counted(self.boxes, "box"), counted(self.images, "picture")
        if self._are_crops:
            return [
                f"Cut {boxes} out of {pictures}; {os.path.join(self._folder, INDEX)} lists them."
            ]
        return [f"Painted {boxes} on {pictures} in {self._folder}"]


def draw(
    boxes: TableLike,
    output: FilePath,
    *,
    crops: bool = False,
    margin: int = 0,
    captions: bool = True,
    score_threshold: float | None = None,
    **reading: Any,
) -> Drawing:
    """Paint labels, detections or verdicts on their pictures, or cut each box out upright.

    Parameters
    ----------
    boxes : Detections or path
        Coloured by their `verdict` if they have one, as `evaluate(...).verdicts` do, else by class.
    output : path
        A new or empty folder, which gets PNG files.
    crops : bool, default False
        Write each box as CLASS/IMAGE_ROW.png, and their records as crops.jsonl.
    margin : int, default 0
        More pixels on each side of a crop.
    captions : bool, default True
        Paint each box's class and score too.
    score_threshold : float, optional
        Leave out the boxes that score this or less.
    **reading
        The keywords of `read`. `images`, the folder of pictures, is needed unless the table was
        read with it.

    Returns
    -------
    Drawing

    Examples
    --------
    >>> from PIL import Image
    >>> Image.new("RGB", (90, 60)).save("yard.png")
    >>> boat = Detections.from_arrays([[40, 30, 24, 8, 0.5]], labels="boat", images="yard")
    >>> draw(boat, "crops", images=".", crops=True).boxes
    1
    >>> Image.open("crops/boat/yard_0.png").convert("L").size
    (24, 8)
    """
    if as_count(margin, "margin", 0, MAX_MARGIN) and not crops:
        raise OptionError(f"{option('margin')} is for crops. Pass {option('crops', True)} too.")
    check_is_new(output)
    options = described(reading)
    table = _on_pictures(Source.of(boxes, options).read(), options)
    if score_threshold is not None and table.scores is not None:
        table = table[~(table.scores <= as_number(score_threshold, "score_threshold"))]
    threads = getattr(get_backend("cpu"), "threads", 1)
    with new_folder(output) as folder:
        if crops:
            counts = write_crops(table, folder, margin, threads)
        else:
            counts = write_paintings(table, folder, captions, threads)
    return Drawing(os.fspath(output), *counts, crops)


def _on_pictures(table: Detections, options: ReadOptions) -> Detections:
    """Boxes that name no image belong to the only picture there is."""
    if not (len(table) or table.images.table):
        raise ObbError("there is nothing to draw, which is what a failed earlier stage sends.")
    if not table.image_table.folder:
        raise OptionError(f"drawing needs the pictures. Pass {option('images')} with their folder.")
    if table.geometry.is_3d:
        raise ObbError(
            "3D boxes do not lie in a picture. For the upright boxes of KITTI's files, pass "
            f"{option('box', 'hbox')}."
        )
    if None not in table.images.used():
        return table
    options = options.replace(images=table.image_table.folder)
    only, *others = all_pictures(options)
    if others:
        raise ObbError(
            f"{table.origins.locate(table.images.first_row(None))}: this box names no image, and "
            f'{options.images} has several pictures. Give each box its "image"; or for a map, pass '
            f"{option('to_crs', 'pixel')}."
        )
    return with_sizes(with_images_renamed(table, lambda n: only if n is None else n), options, {})

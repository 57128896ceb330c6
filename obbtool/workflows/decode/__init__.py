"""`decode`: from a network's raw output to detections."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends import Backend, get_backend
from obbtool.core.arguments import as_limit, as_number, as_pair, split_keywords
from obbtool.core.detections import Detections, with_image_keys_as_columns
from obbtool.core.errors import OptionError, counted, one_of, option, warn
from obbtool.core.images import IMAGE_KEYS, Size
from obbtool.core.names import as_name_list
from obbtool.core.units import Unit
from obbtool.io.api_files import write
from obbtool.io.classes import ClassList, class_names
from obbtool.io.files.source import FilePath
from obbtool.io.formats import registry
from obbtool.io.results.model import Block, Section, figure
from obbtool.io.results.result import Result
from obbtool.io.tables import export
from obbtool.io.tables.facts import with_facts_written
from obbtool.ops.anchor_pyramid import MMROTATE_1, PyramidKeywords, pyramid_of
from obbtool.ops.design import given_boxes
from obbtool.ops.precision import PRECISIONS
from obbtool.workflows.decode.batches import batches_of
from obbtool.workflows.decode.layouts import LAYOUTS
from obbtool.workflows.decode.pipeline import Coder, Decoding, decode_batches
from obbtool.workflows.decode.resizing import RESIZES
from obbtool.workflows.decode.selection import ACTIVATIONS

_SHOWN = 10


class Decoded(Result, Detections):
    """The `Detections` that `decode` gives, which can also be printed and saved as results are."""

    def to_dict(self) -> dict[str, Any]:
        """The records that `obbtool decode` prints, as a list under "detections"."""
        table = with_image_keys_as_columns(self, IMAGE_KEYS)
        table = with_facts_written(table, registry.named("jsonl"), None)
        return {"detections": export.batch(table) if len(table) else []}

    def save(self, path: FilePath, *, decimals: int | None = None) -> None:
        """Write the detections as `write` does.

        Parameters
        ----------
        path : path
            Its extension chooses the format.
        decimals : int, optional
            Round the coordinates to this many decimals.
        """
        write(self, path, decimals=decimals)

    def __repr__(self) -> str:
        return Detections.__repr__(self)

    def _blocks(self, decimals: int | None) -> list[Block]:
        first = self[:_SHOWN]
        columns = first.images, first.labels, first.required_scores().tolist(), first.boxes.tolist()
        rows = [
            [
                "-" if image is None else str(image),
                str(label),
                figure(score),
                " ".join(f"{n:7.2f}" for n in box),
            ]
            for image, label, score, box in zip(*columns, strict=True)
        ]
        header = ["image", "label", "score", first.shapes.kind.name]
        return [Section("", header, rows), f"{len(first):,} of {counted(len(self), 'detection')}"]


def decode(
    head: ArrayLike | Mapping[str, ArrayLike] | FilePath | Sequence[FilePath],
    *,
    layout: str | None = None,
    scores: ArrayLike | FilePath | None = None,
    activation: str | None = None,
    score_threshold: float = 0.05,
    multi_label: bool | None = None,
    background_label: int | None = None,
    level_top_k: int = -1,
    level_top_pairs: int = -1,
    classes: ClassList | None = None,
    image_names: Sequence[str | int] | None = None,
    image_size: ArrayLike | None = None,
    original_size: ArrayLike | None = None,
    resize: str | None = None,
    anchors: ArrayLike | FilePath | None = None,
    angle: str | None = None,
    target_means: Sequence[float] | None = None,
    target_stds: Sequence[float] | None = None,
    angle_range: str = "oc",
    norm_factor: float | None = None,
    edge_swap: bool = False,
    proj_xy: bool = False,
    ctr_clamp: float | None = None,
    clip: bool = False,
    precision: str | None = None,
    unit: str | None = None,
    backend: str | Backend | None = None,
    **pyramid: Any,
) -> Decoded:
    """Turn a detector's raw output into detections, ready for `suppress`.

    Parameters
    ----------
    head : array_like, Tensor, dict of them, path, or list of paths
        The array that an Ultralytics OBB model exports: [B, 4 + C + 1, N], or end to end
        [B, N, 7] ([B, N, 6] for upright boxes). Or "deltas" [B, N, 5] and "scores" [B, N, C], in
        a dict or an NPZ file. A folder stands for its files.
    layout : {"deltas", "ultralytics", "end-to-end"}, optional
        By default a lone array is Ultralytics', and its values show which export it is. If they
        fit both, "ultralytics" means the raw head.
    scores : array_like, Tensor or path, optional
        The scores, if `head` is the deltas alone.
    activation : {"sigmoid", "softmax", "none"}, optional
        What turns the scores into probabilities. The default is "sigmoid" for deltas, else "none".
    score_threshold : float, default 0.05
        Keep the scores above this.
    multi_label : bool, optional
        Keep every class of a box, and not just its best. The default is True for deltas alone.
    background_label : int, optional
        Drop this class.
    level_top_k : int, default -1
        Keep only this many of each level's best anchors: mmrotate 0.3's `nms_pre`. -1 is all.
    level_top_pairs : int, default -1
        Keep only this many of each level's best pairs of an anchor and a class: mmrotate 1.x's.
    classes : path, list of str or dict of int to str, optional
        A name for each class.
    image_names : list of str or int, optional
        A name for each image. The default is the head's "images", the files' names, or numbers.
    image_size : (width, height), optional
        The size of the image that the network saw.
    original_size : (width, height) or a list of them, optional
        Map the boxes back to this size, or to one for each image. The result keeps the sizes.
    resize : {"letterbox", "top-left", "stretch"}, optional
        How the images were made to fit. The default is "top-left" for deltas, else "letterbox".
    anchors : array_like or path, optional
        The anchors, in place of a pyramid.
    angle : str, optional
        The convention of the angles in a file of anchors, as for `read`.
    target_means, target_stds, angle_range, norm_factor, edge_swap, proj_xy, ctr_clamp
        As for `decode_deltas`.
    clip : bool, default False
        Keep hboxes, or the centres of rboxes, within `image_size`.
    precision : {"float16", "float32", "float64"}, optional
        Narrow the numbers first, to see what a device of that precision would.
    unit : {"pixels", "normalised"}, optional
        What an Ultralytics head's boxes count. Normalised ones are scaled by `image_size`.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **pyramid
        The keywords of `pyramid_anchors`, such as `strides`, `scales`, `ratios` and `rotations`.

    Returns
    -------
    Detections
        Which also has `to_dict()` and `save(path)`, and prints as a table.

    Examples
    --------
    >>> head = {"deltas": [[0.25, 0, 0, 0, 0.5], [0, 0, 0, 0, 0]], "scores": [[2.0], [-9.0]]}
    >>> decode(head, image_size=(16, 8), strides=[8], scales=[4], rotations=[0]).boxes
    array([[ 8. ,  0. , 32. , 32. ,  0.5]])
    """
    size = None if image_size is None else as_pair(image_size, "image_size")
    if clip and size is None:
        raise OptionError(f"{option('clip', True)} needs {option('image_size')}.")
    if unit == Unit.NORMALISED and size is None:
        raise OptionError(f"{option('unit', unit)} needs {option('image_size')}, the network's.")
    (design,) = split_keywords(pyramid, PyramidKeywords.__annotations__)
    if design.get("style") == MMROTATE_1 and level_top_k != -1:
        warn(f"mmrotate 1.x's nms_pre is {option('level_top_pairs')}, not {option('level_top_k')}.")
    has_pyramid = any(value is not None for value in design.values())
    if has_pyramid and anchors is not None:
        raise OptionError(f"give the anchors either with {option('anchors')} or as a pyramid.")
    how = Decoding(
        layout=layout and one_of("layout", layout, LAYOUTS),
        precision=precision and one_of("precision", precision, PRECISIONS),
        unit=unit and one_of("unit", unit, (Unit.PIXELS.value, Unit.NORMALISED.value)),
        anchors=None if anchors is None else given_boxes(anchors, "anchors", angle)[1],
        levels=pyramid_of(image_size=size, **design).levels("float64", None, angle_range)
        if has_pyramid
        else None,
        coder=Coder(
            target_means,
            target_stds,
            angle_range,
            norm_factor,
            edge_swap,
            proj_xy,
            ctr_clamp,
            size if clip else None,
        ),
        activation=activation and one_of("activation", activation, ACTIVATIONS),
        multi_label=multi_label,
        score_threshold=as_number(score_threshold, "score_threshold"),
        background_label=None
        if background_label is None
        else as_limit(background_label, "background_label"),
        level_top_k=as_limit(level_top_k, "level_top_k"),
        level_top_pairs=as_limit(level_top_pairs, "level_top_pairs"),
        classes=None if classes is None else class_names(classes),
        image_names=None if image_names is None else as_name_list(image_names, "image_names"),
        image_size=size,
        original_sizes=None if original_size is None else _sizes(original_size),
        resize=resize and one_of("resize", resize, RESIZES),
        backend=get_backend(backend),
    )
    table = decode_batches(batches_of(head, scores), how)
    return Decoded(**{field.name: getattr(table, field.name) for field in fields(table)})


def _sizes(given: Any) -> list[Size]:
    return [as_pair(size, "original_size") for size in (given if np.ndim(given) == 2 else [given])]

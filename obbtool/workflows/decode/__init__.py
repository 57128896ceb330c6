"""`decode`: turn a detector's raw output into detections."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.arguments import (
    FilePath,
    as_in_range,
    as_limit,
    as_number,
    as_width_height,
    split_keywords,
)
from obbtool.core.arrays import Floats, to_compute_type, to_numpy
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes
from obbtool.core.class_numbers import name_classes
from obbtool.core.classes import ClassTable, Numbering
from obbtool.core.detections import Detections, image_keys_to_columns
from obbtool.core.errors import (
    ObbError,
    OptionError,
    one_of,
    option,
    option_name,
    plural,
    prefix_errors,
    quote,
    quote_list,
    warn,
)
from obbtool.core.images import EMPTY_IMAGE_TABLE, IMAGE_KEYS, ImageTable, Size, format_size
from obbtool.core.names import Name, Names, Origins, as_name_list
from obbtool.core.units import Unit
from obbtool.core.validation import check_boxes
from obbtool.io.arrays import Arrays
from obbtool.io.classes import ClassList, class_names
from obbtool.io.formats import registry
from obbtool.io.images.sizes import known_sizes
from obbtool.io.options import ReadOptions, parse_read_options
from obbtool.io.results.model import Block, Section, figure
from obbtool.io.results.result import Result
from obbtool.io.tables import export
from obbtool.io.tables.facts import add_fact_keys
from obbtool.io.writing import write
from obbtool.ops.anchor_grid import Level, lay_out
from obbtool.ops.anchor_pyramid import MMROTATE_1, PyramidKeywords, pyramid_of
from obbtool.ops.deltas import check_delta_options, decode_deltas
from obbtool.ops.rounding import PRECISIONS, as_type
from obbtool.workflows.anchor_design import read_anchors
from obbtool.workflows.decode.layouts import (
    LAYOUTS,
    Batch,
    Export,
    holds_deltas,
    list_batches,
    parse_deltas,
    parse_ultralytics,
    single_array,
)
from obbtool.workflows.decode.selection import (
    ACTIVATIONS,
    RESIZES,
    Head,
    Selector,
    clip_to,
    undo_resize,
)

_UNITS = (Unit.PIXELS.value, Unit.NORMALISED.value)
_MAX_SIDE = 10**9
_ROWS_SHOWN = 10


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
    images: FilePath | None = None,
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
    """Turn a detector's raw output into detections, ready for NMS.

    The input is an NPZ of 'deltas' and 'scores', the one array that an exported Ultralytics
    model gives (raw or end to end), or a folder of either.

    Parameters
    ----------
    head : array_like, Tensor, dict of them, path, or list of paths
        The array that an exported Ultralytics model gives: [B, 4 + C + 1, N], or end to end
        [B, N, 7]. For hboxes, those are [B, 4 + C, N] and [B, N, 6]. Or "deltas" [B, N, 5] and
        "scores" [B, N, C], in a dict or an NPZ file. A folder stands for its files.
    layout : {"deltas", "ultralytics", "ultralytics-detect", "end-to-end"}, optional
        The kind of output that the model gives. deltas means offsets from anchors, with scores.
        ultralytics means the raw output of an exported Ultralytics OBB model, of shape [B, 4 + C +
        1, N] for B images, C classes and N boxes. ultralytics-detect means that of a model for
        axis-aligned boxes, [B, 4 + C, N]. end-to-end means final detections, of shape [B, N, 7] or
        [B, N, 6]. By default, the layout is recognised from the arrays and the number of `classes`.

        An array that fits only the end-to-end layout is read as such with "ultralytics" too.
    scores : array_like, Tensor or path, optional
        The scores, if the input holds only the deltas.
    activation : {"sigmoid", "softmax", "none"}, optional
        The function that turns scores into probabilities. By default, sigmoid for deltas and none
        for Ultralytics' layouts.
    score_threshold : float, default 0.05
        Keep the detections that score above this.
    multi_label : bool, optional
        For each box, keep every class that scores above the threshold, not only the best class. By
        default, this is on for deltas and off for Ultralytics' layouts.
    background_label : int, optional
        The index of the background class, which is dropped. Give -1 if there is no background
        class.
    level_top_k : int, default -1
        Keep only this many of the best anchors of each level, like nms_pre in mmrotate 0.3. -1
        keeps all.
    level_top_pairs : int, default -1
        Keep only this many of the best (anchor, class) pairs on each level, like nms_pre in
        mmrotate 1.x. -1 keeps all.
    classes : path, list of str or dict of int to str, optional
        The names of the classes, in the order of the scores.
    image_names : list of str or int, optional
        A name for each image. By default, the names come from the array 'images' or from the
        files' names, or else the images are numbered.
    image_size : (width, height), optional
        The size of the network's input.
    original_size : (width, height) or a list of them, optional
        The size of the images before resizing, as one WxH or one for each image. The boxes are
        mapped back to it. By default, the sizes come from the array 'original_sizes', if there is
        one.

        The result keeps these sizes.
    images : path, optional
        The folder of the original images, from which each one's size is read. An image is found by
        its name, so quay.npy is mapped back to the size of quay.jpg.
    resize : {"letterbox", "top-left", "stretch"}, optional
        How the images were resized for the network. letterbox scales them and pads both sides,
        top-left pads only the right and the bottom, and stretch does not pad. By default, top-left
        for deltas and letterbox for Ultralytics' layouts.
    anchors : array_like or path, optional
        A file of the anchors that the deltas refer to. Without it, they are generated from
        `strides` and the related options.
    angle : {"rad-cw", "rad-ccw", "deg-cw", "deg-ccw", "cvat", "detectron2", "mmcv", "mmrotate", \
"opencv", "torchvision", "ultralytics"}, optional
        The convention of the angles in `anchors`. By default, clockwise radians.
    target_means : list of float, optional
        The number to add to each delta, after `target_stds`. By default, 0.
    target_stds : list of float, optional
        The number to multiply each delta by. By default, 1.
    angle_range : {"oc", "le90", "le135"}, default "oc"
        The range to wrap the angles into. oc leaves them as they are.
    norm_factor : float, optional
        Multiply each angle's delta by this number times π.
    edge_swap : bool, default False
        Make the longer side the width.
    proj_xy : bool, default False
        Apply the centre's deltas along the anchor's own axes.
    ctr_clamp : float, optional
        The maximum distance, in pixels, that a centre may move along each axis.
    clip : bool, default False
        Keep hboxes, or the centres of rboxes, within `image_size`. The boxes of an Ultralytics
        model are kept within the original image, if its size is known.
    precision : {"float16", "float32", "float64"}, optional
        Round the input to this type first, to see what a device with that precision would give.
    unit : {"pixels", "normalised"}, optional
        The unit of the boxes of an Ultralytics head. Normalised boxes need `image_size`.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **pyramid
        The keywords of `pyramid_anchors`, such as `strides`, `scales`, `ratios` and `rotations`.

    Returns
    -------
    Detections
        It also has `to_dict()` and `save(path)`, and prints as a table.

    Examples
    --------
    >>> head = {"deltas": [[0.25, 0, 0, 0, 0.5], [0, 0, 0, 0, 0]], "scores": [[2.0], [-9.0]]}
    >>> decode(head, image_size=(16, 8), strides=[8], scales=[4], rotations=[0]).boxes
    array([[ 8. ,  0. , 32. , 32. ,  0.5]])
    """
    size = None if image_size is None else _as_size(image_size, "image_size")
    if clip and size is None:
        raise OptionError(f"{option('clip', True)} needs {option('image_size')}.")
    if unit == Unit.NORMALISED and size is None:
        raise OptionError(
            f"{option('unit', unit)} needs {option('image_size')}, the size of the network's input."
        )
    if images is not None and original_size is not None:
        raise OptionError(
            f"the original sizes are given in two ways. Pass either {option('images')} or "
            f"{option('original_size')}, but not both."
        )
    selector = Selector(
        activation and one_of("activation", activation, ACTIVATIONS),
        multi_label,
        as_number(score_threshold, "score_threshold"),
        None if background_label is None else as_limit(background_label, "background_label"),
        as_limit(level_top_k, "level_top_k"),
        as_limit(level_top_pairs, "level_top_pairs"),
    )
    coder = {
        "target_means": target_means,
        "target_stds": target_stds,
        "angle_range": angle_range,
        "norm_factor": norm_factor,
        "edge_swap": edge_swap,
        "proj_xy": proj_xy,
        "ctr_clamp": ctr_clamp,
        "clip_to": size if clip else None,
    }
    check_delta_options(target_means, target_stds, angle_range, norm_factor, ctr_clamp)

    (pyramid,) = split_keywords(pyramid, PyramidKeywords.__annotations__)
    if pyramid.get("style") == MMROTATE_1 and level_top_k != -1:
        warn(
            f"to reproduce nms_pre of mmrotate 1.x, use {option('level_top_pairs')} instead of "
            f"{option('level_top_k')}."
        )
    levels = []
    if any(value is not None for value in pyramid.values()):
        if anchors is not None:
            raise OptionError(
                f"the anchors are given in two ways. Pass either {option('anchors')} or the "
                f"options that generate anchors, such as {option('strides')}, but not both."
            )
        levels = pyramid_of(image_size=size, **pyramid).levels("float64", None, angle_range)

    options = _Options(
        selector=selector,
        coder=coder,
        layout=layout and one_of("layout", layout, LAYOUTS),
        precision=precision and one_of("precision", precision, PRECISIONS),
        unit=unit and one_of("unit", unit, _UNITS),
        resize=resize and one_of("resize", resize, RESIZES),
        image_size=size,
        original_sizes=None if original_size is None else _as_original_sizes(original_size),
        image_files=None if images is None else parse_read_options({"images": images}),
        image_names=None if image_names is None else as_name_list(image_names, "image_names"),
        backend=get_backend(backend),
        levels=levels,
        classes=None if classes is None else class_names(classes),
        anchors=None if anchors is None else read_anchors(anchors, "anchors", angle)[1],
    )
    batches = list_batches(head, scores, needs_names=images is not None)
    if levels:
        options = options._replace(anchors=lay_out(levels, options.backend))
    table = _decode_batches(batches, options)
    return Decoded(**{field.name: getattr(table, field.name) for field in fields(table)})


class Decoded(Result, Detections):
    """The result of `decode`: `Detections` that can also be printed and saved like a result."""

    def to_dict(self) -> dict[str, Any]:
        """The records that `obbtool decode` prints, as a list under "detections"."""
        table = image_keys_to_columns(self, IMAGE_KEYS)
        table = add_fact_keys(table, registry.load_format("jsonl"), None)
        return {"detections": export.to_records(table) if len(table) else []}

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
        first = self[:_ROWS_SHOWN]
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
        return [Section("", header, rows), f"{len(first):,} of {plural(len(self), 'detection')}"]


class _Options(NamedTuple):
    """The checked options of `decode`. Where one is None, the head's layout gives the default."""

    selector: Selector
    coder: dict[str, Any]
    """The keywords of `decode_deltas`."""
    layout: str | None
    precision: str | None
    unit: str | None
    resize: str | None
    image_size: Size | None
    original_sizes: Sequence[Size] | None
    image_files: ReadOptions | None
    """The options that find the files of the original images."""
    image_names: Sequence[Name] | None
    backend: Backend
    levels: Sequence[Level]
    classes: Sequence[str] | None
    anchors: Floats | None


def _as_size(value: Any, keyword: str) -> Size:
    width, height = (
        as_in_range(side, keyword, 1, _MAX_SIDE) for side in as_width_height(value, keyword)
    )
    return width, height


def _as_original_sizes(value: Any) -> list[Size]:
    return [_as_size(size, "original_size") for size in (value if np.ndim(value) == 2 else [value])]


def _decode_batches(batches: Sequence[Batch], options: _Options) -> Detections:
    parts, images = [], 0
    with progress.stage(f"Decoding {plural(len(batches), 'file')}", len(batches)) as stage:
        for batch in batches:
            part, count = _decode_batch(batch, options, images)
            parts.append(part)
            images += count
            stage.done += 1
    _check_one_per_image(options, images, is_final=True)
    counts = Counter(name for part in parts for name in part.images.table)
    if options.image_names is None and (repeated := [name for name in counts if counts[name] > 1]):
        raise ObbError(
            f"these image names occur in more than one input file: {quote_list(repeated)}. Pass "
            f"{option('image_names')} with a different name for each image."
        )
    table = Detections.concatenate(parts)
    progress.note(f"Decoded {plural(len(table), 'detection')} in {plural(images, 'image')}.")
    return table if options.classes is None else name_classes(table, options.classes)


def _decode_batch(batch: Batch, options: _Options, first_image: int) -> tuple[Detections, int]:
    """Decode one batch, and count its images. `first_image` counts those of earlier batches."""
    contents = batch.load()
    head, anchors = _parse_head(contents, batch.name, options)
    has_deltas, count = anchors is not None, len(head.scores)
    _check_one_per_image(options, first_image + count, is_final=False)
    if head.class_count is not None:
        _check_class_count(options, head.class_count, contents.place)

    with prefix_errors(contents.place):
        selected = options.selector.select(head, has_deltas, options.backend)
    values = head.values[selected.images, selected.places]
    if anchors is not None:
        anchors = _to_precision(anchors[selected.places], batch.name, options.precision)
        with prefix_errors(contents.place):
            on_device = map(options.backend.place, (anchors, values))
            values = to_numpy(decode_deltas(*on_device, **options.coder))
    if options.unit == Unit.NORMALISED and options.image_size:
        if has_deltas:
            raise ObbError(
                "the input holds deltas (offsets from anchors), which have no unit. Leave out "
                f"{option('unit')}."
            )
        # Ultralytics normalises each number separately, so an rbox is still a rectangle.
        values = values * np.array([*options.image_size * 2, 1], values.dtype)[: values.shape[1]]
    boxes, origins = (
        Boxes.by_width(values),
        Origins.from_numbers(f"{batch.name}, place", selected.places),
    )
    check_boxes(boxes, origins.locate)

    images = _name_images(contents, batch.stem, options, first_image, count)
    image_table = EMPTY_IMAGE_TABLE
    if (sizes := _original_sizes(contents, options, first_image, images.tolist())) is not None:
        if options.image_size is None:
            raise ObbError(
                f"mapping boxes to the original size needs {option('image_size')}, the size of the "
                "network's input."
            )
        resize = options.resize or ("top-left" if has_deltas else "letterbox")
        boxes = undo_resize(boxes, sizes[selected.images], options.image_size, resize)
        # One table for each image, since a name may come twice with two sizes.
        named_sizes = zip(images.tolist(), sizes.tolist(), strict=True)
        image_table = ImageTable.merge([ImageTable(sizes={n: (w, h)}) for n, (w, h) in named_sizes])
    if options.coder["clip_to"] and not has_deltas:
        boxes = clip_to(
            boxes, options.coder["clip_to"] if sizes is None else sizes[selected.images]
        )

    class_count = head.class_count or int(selected.labels.max(initial=0)) + 1
    table = Detections(
        geometry=BoxColumn(boxes),
        images=images[selected.images],
        labels=Names(selected.labels, tuple(range(class_count))),
        origins=origins,
        scores=selected.scores,
        class_table=ClassTable(numbering=Numbering.INDEX),
        image_table=image_table,
    )
    return table, count


def _parse_head(contents: Arrays, name: str, options: _Options) -> tuple[Head, Floats | None]:
    """Parse the arrays of a batch. Also returns the anchors, if the head holds deltas."""
    convert = partial(_to_precision, name=name, precision=options.precision)
    if not (options.layout == "deltas" if options.layout else holds_deltas(contents)):
        output = convert(single_array(contents))
        has_logits = options.selector.activation_for(has_deltas=False) != "none"
        export = Export(
            options.layout, has_logits, options.unit, options.image_size, _count_classes(options)
        )
        return parse_ultralytics(output, contents.place, export), None

    anchors = _find_anchors(contents, options)
    head = parse_deltas(contents, convert, len(anchors), options.levels)
    levels = tuple(map(len, options.levels)) or (len(anchors),)
    both_have_levels = min(len(levels), len(head.levels)) > 1
    if sum(levels) != sum(head.levels) or (both_have_levels and levels != head.levels):
        raise ObbError(
            f"{contents.place}: the head has {_describe_levels(head.levels, 'delta')}, but there "
            f"are {_describe_levels(levels, 'anchor')}. Check that the pyramid levels are in the "
            f"right order. Also check {option('image_size')}, {option('strides')}, "
            f"{option('scales')}, {option('ratios')} and {option('rotations')} against the "
            "model's config."
        )
    return head._replace(levels=max(levels, head.levels, key=len)), anchors


def _to_precision(array: NDArray[Any], name: str, precision: str | None) -> Floats:
    """Round an array to the precision, if one is given, and return it in a type to compute in."""
    with prefix_errors(name):
        converted: Floats = to_compute_type(as_type(array, precision) if precision else array)
    return converted


def _find_anchors(contents: Arrays, options: _Options) -> Floats:
    """The anchors from the options, or else from the batch."""
    anchors = options.anchors
    if anchors is None and "anchors" in contents:
        anchors = contents.numbers("anchors")
    if anchors is None:
        raise ObbError(
            f"{contents.place}: deltas cannot be decoded without their anchors. To generate the "
            f"anchors, pass {option('image_size')}, {option('strides')}, {option('scales')} and "
            f"{option('ratios')}. If you already have the anchors, pass them as "
            f"{option('anchors')}, or save them in the NPZ as 'anchors'."
        )
    if anchors.ndim == 3 and len(anchors) == 1:
        anchors = anchors[0]
    if anchors.ndim != 2:
        raise ObbError(
            f"the anchors have the shape {list(anchors.shape)}, but must have the shape [N, 5] or "
            "[N, 4]."
        )
    if anchors.dtype.name == "int16":
        raise ObbError("int16 anchors are quantised (QSYMM16). Give them in pixels, as floats.")
    return anchors


def _describe_levels(levels: tuple[int, ...], noun: str) -> str:
    parts = f" ({' + '.join(f'{count:,}' for count in levels)})" if len(levels) > 1 else ""
    return plural(sum(levels), noun) + parts


def _name_images(
    contents: Arrays, stem: str | None, options: _Options, first_image: int, count: int
) -> Names:
    if options.image_names is not None:
        return Names.from_values(options.image_names[first_image : first_image + count])
    if options.image_files and stem is None and "images" not in contents:
        raise ObbError(
            f"{contents.place}: {option('images')} finds each image by its name, but this input "
            f"has no names. Pass {option('image_names')} with a name for each image."
        )
    return contents.image_names(count, stem)


def _original_sizes(
    contents: Arrays, options: _Options, first_image: int, names: Sequence[Name]
) -> Floats | None:
    """The original size of each image of a batch, from the options or from the batch."""
    count = len(names)
    if (given := options.original_sizes) is not None:
        for_batch = given if len(given) == 1 else given[first_image : first_image + count]
        return np.resize(np.array(for_batch, np.float64), (count, 2))
    stated = _stated_sizes(contents, count)
    if options.image_files is None:
        return stated
    sizes = _sizes_of_files(names, options.image_files, contents.place)
    if stated is not None and (differs := (stated != sizes).any(axis=1)).any():
        row = int(differs.argmax())
        in_file, in_batch = (format_size(size[row]) for size in (sizes, stated))
        raise ObbError(
            f"{contents.place}: the file of the image {quote(names[row])} is {in_file}, but "
            f"'original_sizes' says {in_batch} (width first). If that array is right, leave out "
            f"{option('images')}. Otherwise correct the array, or remove it."
        )
    return sizes


def _sizes_of_files(names: Sequence[Name], image_files: ReadOptions, place: str) -> Floats:
    sizes = known_sizes(names, image_files)
    if missing := [name for name in names if name not in sizes]:
        raise ObbError(
            f"{place}: {image_files.images} has no image named {quote(missing[0])}. Check "
            f"{option('images')}, or pass {option('image_names')} with the name of each image."
        )
    return np.array([sizes[name] for name in names], np.float64).reshape(-1, 2)


def _stated_sizes(contents: Arrays, count: int) -> Floats | None:
    if "original_sizes" not in contents:
        return None
    sizes = contents.numbers("original_sizes").astype(np.float64)
    are_valid = ((sizes >= 1) & (sizes < _MAX_SIDE)).all()
    if sizes.shape not in ((2,), (1, 2), (count, 2)) or not are_valid:
        raise ObbError(
            f"{contents.place}: 'original_sizes' must hold one width and one height for each "
            f"image. The input has {plural(count, 'image')}."
        )
    return np.resize(sizes, (count, 2))


def _check_one_per_image(options: _Options, images: int, is_final: bool) -> None:
    """Check the lengths of the lists with a value per image. Unless `is_final`, more may follow."""
    lists = {"image_names": options.image_names, "original_size": options.original_sizes}
    if len(options.original_sizes or ()) == 1:
        del lists["original_size"]
    for keyword, values in lists.items():
        if values is not None and (len(values) < images or (is_final and len(values) > images)):
            raise ObbError(
                f"{option_name(keyword)} has {plural(len(values), 'value')}, but the input has "
                f"{'' if is_final else 'at least '}{plural(images, 'image')}. Give one value for "
                "each image."
            )


def _count_classes(options: _Options) -> int | None:
    """The number of scores that the class list implies. It may omit a background that is last."""
    if options.classes is None:
        return None
    return len(options.classes) + (options.selector.background_label == len(options.classes))


def _check_class_count(options: _Options, columns: int, place: str) -> None:
    if (classes := options.classes) is not None and _count_classes(options) != columns:
        raise ObbError(
            f"{place}: the head has scores for {plural(columns, 'class')}, but "
            f"{option('classes')} lists {len(classes):,}. Give a name for each class. If one of "
            f"the scores is for the background, pass its index as {option('background_label')}."
        )

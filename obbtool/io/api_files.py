"""Reading and writing tables of boxes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from obbtool.core.boxes import HBOX
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, OptionError, argument
from obbtool.io.classes import ClassList
from obbtool.io.decimals import Decimals
from obbtool.io.files.sink import check_target
from obbtool.io.files.source import FilePath
from obbtool.io.options import Source, TableLike, as_table, keywords_belong_to_read, read_options
from obbtool.io.reading import read_sources
from obbtool.io.writing import write_table


def read(
    path: FilePath | Sequence[FilePath],
    *,
    format: str | None = None,
    box: str | None = None,
    columns: str | Sequence[str] | None = None,
    angle: str | None = None,
    classes: ClassList | None = None,
    first_class_id: int | None = None,
    fields: Mapping[str, str | Sequence[str]] | None = None,
    image_size: tuple[float, float] | None = None,
    images: FilePath | None = None,
    precision: str | None = None,
    undo: str | Sequence[str] | None = None,
    recursive: bool | None = None,
    split: str | None = None,
    layer: str | None = None,
    crs: str | int | None = None,
    to_crs: str | int | None = None,
    unit: str | None = None,
    class_numbers: str | None = None,
) -> Detections:
    """Read detections or ground truth in any supported format.

    The format is recognised from the extension and the first record. The keywords say what a file
    cannot say itself.

    Parameters
    ----------
    path : path or list of paths
        A file, a folder, a zip, a data set's data.yaml or root, a run's folder, or "-" for standard
        input. A file may be gzipped. Several paths are read as one table.
    format : str, optional
        The format's name, such as "dota", "task1", "yolo" or "coco" (`--from`).
    box : {"hbox", "rbox", "quad", "poly", "box3d"}, optional
        The kind of box in a bare array. "quad" or "poly" also settles whether ten numbers on a line
        of ICDAR or YOLO text are four corners or five. "hbox" chooses the upright box of a COCO or
        KITTI file.
    columns : str or list of str, optional
        The order of the columns of a bare array or of text rows, such as "label,score,box". Single
        numbers may be named, as in "label,cx/W,cy/H,w/W,h/H,angle".
    angle : str, optional
        The unit and direction of rbox angles: "rad-cw" (the default), "rad-ccw", "deg-cw",
        "deg-ccw", or a tool's name such as "detectron2".
    classes : path, list of str or dict of int to str, optional
        The names of class indices: a file with one on each line, a data.yaml, or the names,
        which may be one text such as "car,ship".
    first_class_id : int, optional
        The number of the first class in the input, whose class numbers are then indices.
    fields : dict, optional
        Which field of a table, a JSON record or an XML element is what, such as {"score": "conf"}.
        A dotted name is nested. The key "_" takes a name, or a list of names, to pass over.
    image_size : (width, height), optional
        The size of every image. Normalised coordinates are scaled up to it.
    images : path, optional
        A folder of the image files, which gives each image's own size.
    precision : {"float16", "float32", "float64"}, optional
        Narrow the numbers first, to see what a device of that precision would.
    undo : str or list of str, optional
        Mistaken conventions to undo, as `evaluate` names them, such as "xy-swapped".
    recursive : bool, optional
        Read a folder's subfolders too, or leave them out. By default, one with boxes is an error.
    split : str, optional
        Which split of a data set to read, such as "val". The default is the only one on disk.
    layer : str, optional
        Which layer of a GeoPackage to read, if it has several.
    crs : str or int, optional
        The coordinate system of map coordinates, or of world files, that name none.
    to_crs : str or int, optional
        Move the boxes into this system, such as "EPSG:32632", or into their images' own pixels
        with "pixel". Pixels are placed by the georeferenced pictures of `images`.
    unit : {"pixels", "normalised", "metres"}, optional
        What the coordinates count, whatever the format or the numbers suggest.
    class_numbers : {"index", "id"}, optional
        Whether class numbers are positions in a list of classes, or COCO's category ids.

    Returns
    -------
    Detections
        With angles in clockwise radians.

    Examples
    --------
    >>> _ = Path("boxes.csv").write_text("cx,cy,w,h,angle,conf\\n9,9,4,2,90,0.8")
    >>> read("boxes.csv", angle="deg-cw").boxes.round(3)
    array([[9.   , 9.   , 4.   , 2.   , 1.571]])
    """
    options = read_options(
        format=format,
        box=box,
        columns=columns,
        angle=angle,
        classes=classes,
        first_class_id=first_class_id,
        fields=fields,
        image_size=image_size,
        images=images,
        precision=precision,
        undo=undo,
        recursive=recursive,
        split=split,
        layer=layer,
        crs=crs,
        to_crs=to_crs,
        unit=unit,
        class_numbers=class_numbers,
    )
    return read_sources([path] if isinstance(path, str | os.PathLike) else path, options)


def write(
    detections: TableLike,
    path: FilePath,
    *,
    format: str | None = None,
    angle: str | None = None,
    decimals: int | None = None,
    score_decimals: int | None = None,
    angle_decimals: int | None = None,
    classes: ClassList | None = None,
    image_size: tuple[float, float] | None = None,
    images: FilePath | None = None,
    drop_scores: bool = False,
    like: TableLike | None = None,
    to_crs: str | int | None = None,
    measure: bool = False,
    existing: str | None = None,
) -> None:
    """Write detections or ground truth in any supported format, whole or not at all.

    Parameters
    ----------
    detections : Detections or path
        What to write.
    path : path
        A file, a folder, a zip, or "-" for standard output. The extension gives the format. A
        folder, a zip or a .txt file means Task1 results if there are scores, else DOTA labels.
    format : str, optional
        The format's name, such as "yolo" or "coco", in place of the extension's (`--to`).
    angle : str, optional
        The unit and direction to write rbox angles in, as for `read` (`--to-angle`).
    decimals, score_decimals, angle_decimals : int, optional
        Round coordinates, scores or angles to this many decimals, half to even.
    classes : path, list of str or dict of int to str, optional
        The classes in order, for formats that number them.
    image_size : (width, height), optional
        The size of every image, for formats that need one.
    images : path, optional
        A folder of the image files, which gives each image's own size.
    drop_scores : bool, default False
        Leave the scores out, and so write the boxes as ground truth.
    like : Detections or path, optional
        COCO ground truth. The boxes are written as COCO with its image and category ids, so that
        pycocotools can load the pair.
    to_crs : str or int, optional
        Move the boxes into this coordinate system first, as for `read`.
    measure : bool, default False
        Add each box's `length`, `width`, `area` and `heading`: on a map, in metres and in degrees
        clockwise from true north.
    existing : {"add", "replace"}, optional
        Keep or remove a folder's older files, which would be read along with the new ones. Without
        this, they are an error for detections.

    Examples
    --------
    >>> write(Detections.from_arrays([[0, 0, 4, 2.125]], labels="ship"), "out.jsonl", decimals=1)
    >>> print(Path("out.jsonl").read_text().strip())
    {"label":"ship","hbox":[0.0,0.0,4.0,2.1]}
    """
    if isinstance(path, Detections):
        raise ObbError("give the detections first, and then the path to write them to.")
    check_target(path)
    described = read_options(classes=classes, image_size=image_size, images=images, to_crs=to_crs)
    with keywords_belong_to_read():
        table = Source.of(detections, described).read()
    table = replace(table, scores=None) if drop_scores else table
    table = measured(table) if measure else table
    if like is not None:
        table, format = numbered_like(like, table), coco_flavour(format)
    rounding = Decimals(decimals, score_decimals, angle_decimals)
    write_table(table, path, format, angle, rounding, existing)


def coco_flavour(format: str | None) -> str:
    """The format to write with another file's ids."""
    if format not in (None, "coco", "coco-bbox5"):
        raise OptionError(f"{argument('like')} gives COCO's ids, which {format} has no place for.")
    return format or "coco"


def numbered_like(truth: TableLike, table: Detections) -> Detections:
    from obbtool.io.formats.coco_documents import with_ids_of

    return with_ids_of(as_table(truth, HBOX.name), table)


def measured(table: Detections) -> Detections:
    from obbtool.io.maps.measuring import with_measures

    return with_measures(table)

"""Add what a data set knows to the table of its labels: images, their sizes, and class names."""

import os
from dataclasses import replace
from functools import cache

from obbtool.core.class_numbers import name_classes
from obbtool.core.detections import Detections
from obbtool.core.images import ImageTable, Size
from obbtool.core.names import Name
from obbtool.io.classes import class_names
from obbtool.io.files.selection import Images, Selection
from obbtool.io.formats.base import ReadOptions
from obbtool.io.images.sizes import check_unit_is_known, in_pixels, size_of_picture


def for_data_set(images: Images, options: ReadOptions) -> ReadOptions:
    """The options for reading a data set's labels, which are ground truth."""

    @cache
    def sizes() -> dict[Name, Size]:
        pictures = images.pictures.items()
        return {
            name: size_of_picture(images.tree, path, options) for name, path in pictures if path
        }

    return options.replace(is_truth=True, data_set_sizes=sizes)


def with_data_set(table: Detections, selection: Selection, options: ReadOptions) -> Detections:
    """The user's own options come first: they replace the data set's sizes or classes."""
    if selection.images:
        table = _with_images(table, selection.images, options)
    if selection.classes and options.classes is None:
        names = class_names(selection.classes)
        table = name_classes(table, names, respell=not options.is_lenient, prefix=options.prefix)
        table = replace(table, class_table=table.class_table._replace(is_listed_by_data_set=True))
    return table


def _with_images(table: Detections, images: Images, options: ReadOptions) -> Detections:
    pictures = {name: path for name, path in images.pictures.items() if path}
    known = ImageTable(aliases=images.aliases)
    if pictures and not options.images:
        folders = {path.parent for path in pictures.values()}
        top = os.path.commonpath(list(map(os.path.abspath, folders)))
        below = {folder: os.path.relpath(folder, top) for folder in folders}
        files: dict[Name, str] = {
            name: os.path.normpath(f"{below[path.parent]}/{path.name}").replace(os.sep, "/")
            for name, path in pictures.items()
        }
        known = known.replace(files=files, folder=None if images.tree.is_archive else top)
        if not options.image_size:
            known = known.replace(sizes=options.data_set_sizes())
    table = replace(
        table,
        images=table.images.listing(images.pictures),
        image_table=ImageTable.merged([table.image_table, known]),
    )
    has_sizes = known.sizes and all(name in known.sizes for name in table.images.used())
    if has_sizes:
        check_unit_is_known(table, options)
    return in_pixels(table) if has_sizes and table.unit.is_normalised else table

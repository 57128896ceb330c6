"""The files of one input as one table, just as their format's reader leaves it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from obbtool.core import progress
from obbtool.core.class_numbers import name_classes
from obbtool.core.detections import Detections, with_images_renamed
from obbtool.core.errors import ObbError, listed, quoted, warn
from obbtool.core.images import ImageTable, Size, image_key
from obbtool.core.memory import ALWAYS_FITS, check_input_fits
from obbtool.core.names import Name
from obbtool.io.classes import class_names
from obbtool.io.files.guard import note_format
from obbtool.io.files.source import STDIN, InputFile
from obbtool.io.files.trees import Images, Selection, is_prose
from obbtool.io.formats import registry
from obbtool.io.formats.base import Format
from obbtool.io.images.sizes import check_unit_is_known, in_pixels, size_of_picture
from obbtool.io.options import ReadOptions

# JOINED from io.splits: Add what a data set knows to the table of its labels: images, their sizes,
# and class names.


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


# JOINED from io.selections: The files of one input as one table, just as their format's reader
# leaves it.


_BLOCK_ROWS = 1 << 19
_BATCH_BYTES, _BATCH_FILES = 1 << 22, 1000
_ROW_BYTES = 32
"""The least that a row takes beside its box: its image, class and place."""


def raw_table(selection: Selection, format: Format, options: ReadOptions, title: str) -> Detections:
    """`title` names the input in messages."""
    return _joined(_parts(selection, format, options, title))


def _parts(
    selection: Selection, format: Format, options: ReadOptions, title: str
) -> Iterator[Detections]:
    files = selection.files
    nesting = _Nesting(selection) if selection.subfolders else None
    if format.read_together and selection.names_repeat:
        for file in files:
            file.subfolder = f"{selection.subfolders[file.name]}/"

    def note(file: InputFile, own: Format) -> None:
        is_whole = own.can_rewrite and file.is_read_whole and not options.columns
        note_format(file.path or STDIN, own.family if is_whole else None)

    def of_file(file: InputFile) -> Iterator[Detections]:
        # Line-based text formats are detected once per folder, and the others per file.
        is_alike = len(files) == 1 or file.suffix in (".txt", ".gt")
        own = format if is_alike else registry.recognise([file], options)
        assert own.read
        parts = own.read(file, options)
        parts = _named_after(file, parts) if options.files_are_images else parts
        yield from nesting.kept_apart(file, parts) if nesting else parts
        note(file, own)
        file.release()  # Parsed trees that wait for their batch make garbage collection slow.

    def of_all(stage: progress.Stage) -> Iterator[Detections]:
        batches = _in_batches(files, stage, skips_prose=selection.is_collection)
        if not format.read_together:
            yield from (part for batch in batches for file in batch for part in of_file(file))
            return
        yield from format.read_together(batches, options)
        for file in files:
            note(file, format)

    with progress.stage(f"Reading {title}", sum(file.size() for file in files) or None) as stage:
        yield from _within_memory(of_all(stage), stage, title)


def _within_memory(
    parts: Iterator[Detections], stage: progress.Stage, name: str
) -> Iterator[Detections]:
    """Refuse an input as soon as its first parts show that the whole will not fit.

    Joining the parts takes their size again. Of a pipe, only what has come is known.
    """
    held = checked = 0
    for part in parts:
        if held > checked + ALWAYS_FITS:
            share = min(stage.done / stage.total, 1) if stage.total and stage.done else 1
            check_input_fits(name, int(2 * held / share), checked := held)
        held += len(part) * _ROW_BYTES + sum(own.numbers.nbytes for own in part.geometry.parts)
        yield part


def _in_batches(
    files: Sequence[InputFile], stage: progress.Stage, skips_prose: bool
) -> Iterator[list[InputFile]]:
    """A few files at a time, which are then released. One of unknown size counts as small."""
    batch: list[InputFile] = []
    notes: list[str] = []
    size = 0
    for number, file in enumerate(files, 1):
        file.stage, size = stage, size + file.size()
        if skips_prose and is_prose(file) and len(notes) + 1 < len(files):
            notes.append(Path(file.name).name)
            file.is_read_whole = False
        else:
            batch.append(file)
        if batch and (size > _BATCH_BYTES or len(batch) == _BATCH_FILES or number == len(files)):
            end = stage.done + size
            yield batch
            for own in batch:
                own.release()
            batch, size, stage.done = [], 0, end
    if notes:
        warn(f"{Path(files[0].name).parent}: left out {listed(notes)}, with prose and no boxes.")


def _named_after(file: InputFile, parts: Iterator[Detections]) -> Iterator[Detections]:
    """Give the file's name to boxes that name no image. An empty file is an image without boxes."""
    part = None
    for part in parts:
        if None in part.images.table:
            part = with_images_renamed(part, lambda name: file.image if name is None else name)
        yield part
    if part is None:
        yield Detections.from_arrays([], images=file.stem)


class _Nesting:
    """Keeps images of one name in two subfolders apart, or refuses them."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._homes: dict[Name, str] = {}

    def kept_apart(self, file: InputFile, parts: Iterator[Detections]) -> Iterator[Detections]:
        home, key = self._selection.subfolders[file.name], image_key(file.stem)
        for part in parts:
            if self._selection.names_repeat:
                part = with_images_renamed(
                    part, lambda name: f"{home}/{name}" if image_key(name) == key else name
                )
            for name in part.images.table:
                if (first := self._homes.setdefault(name, home)) != home:
                    folder = Path(file.name).parent
                    raise ObbError(
                        f"{file.name}: the subfolder {first} has the image {quoted(name)} too. If "
                        f"they are two images, read each subfolder by itself, as in {folder}. If "
                        "they are one, name the subfolders as several inputs."
                    )
            yield part


def _joined(parts: Iterator[Detections]) -> Detections:
    """Concatenate parts in blocks as they arrive. Freed all at once, their memory is retained."""
    blocks: list[Detections] = []
    waiting, rows = [], 0
    for part in parts:
        waiting.append(part)
        if (rows := rows + len(part)) > _BLOCK_ROWS:
            blocks, waiting, rows = [*blocks, Detections.concatenate(waiting)], [], 0
    return Detections.concatenate(blocks + waiting)

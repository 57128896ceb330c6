"""Find the files that one input stands for, read them, and join them into one table."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path

from obbtool.core import progress
from obbtool.core.class_numbers import name_classes
from obbtool.core.detections import Detections, rename_images
from obbtool.core.errors import ALWAYS_FITS, ObbError, check_input_fits, quote, quote_list, warn
from obbtool.core.images import ImageTable, Size, image_key, image_stem
from obbtool.core.names import Name
from obbtool.io.classes import class_names
from obbtool.io.files.guard import note_format
from obbtool.io.files.source import STDIN, InputFile
from obbtool.io.files.trees import YAML_SUFFIXES, Images, Search, Selection, is_prose
from obbtool.io.formats import registry
from obbtool.io.formats.base import Format
from obbtool.io.images.sizes import check_unit_is_known, in_pixels, size_of_image_file
from obbtool.io.options import ReadOptions

_BLOCK_ROWS = 1 << 19
_BATCH_BYTES, _BATCH_FILES = 1 << 22, 1000
_ROW_BYTES = 32
"""The minimum memory that a row takes apart from its box: its image, class and origin."""


def find_files(source: InputFile, search: Search) -> Selection:
    """Find the files to read for a file, a folder, a zip, a path in a zip, a data set or a run."""
    if source.suffix in YAML_SUFFIXES or source.enclosing_zip() or source.is_collection():
        from obbtool.io.files.layouts import select_from_collection

        selection = select_from_collection(source, search)
    else:
        selection = Selection([source], is_collection=False)
    if search.split and not selection.is_split:
        raise ObbError(
            f"{source.name}: this is not a data set with splits. Pass the data set's data.yaml or "
            "root folder, or do not choose a split."
        )
    return selection


def read_selection(
    selection: Selection, format: Format, options: ReadOptions, title: str
) -> Detections:
    """Read all the files, with the numbers as they are stored. `title` names them in messages."""
    with progress.stage(
        f"Reading {title}", sum(file.size() for file in selection.files) or None
    ) as stage:
        parts = _read_parts(selection, format, options, stage)
        blocks = _join_into_blocks(_check_memory(parts, stage, title))
    return Detections.concatenate(blocks)


def _read_parts(
    selection: Selection, format: Format, options: ReadOptions, stage: progress.Stage
) -> Iterator[Detections]:
    files = selection.files
    batches = _batch_files(files, stage, skips_prose=selection.is_collection)
    if format.read_together:
        if selection.names_repeat:
            for file in files:
                file.subfolder = f"{selection.subfolders[file.name]}/"
        yield from format.read_together(batches, options)
        for file in files:
            _note_rewritable_format(file, format, options)
        return

    def recognise(file: InputFile) -> Format:
        # Line-based text formats are detected once per folder, and the others per file.
        is_detected = len(files) == 1 or file.suffix in (".txt", ".gt")
        return format if is_detected else registry.recognise([file], options)

    subfolder_of_image: dict[Name, str] = {}
    for batch in batches:
        read_each_alone = _need_separate_tables(batch, selection)
        for file_format, group in groupby(batch, recognise):
            neighbours = _release_each(group, file_format, options)
            if file_format.read_several and not read_each_alone:
                yield file_format.read_several(neighbours, options)
                continue
            for file in neighbours:
                parts = _read_file(file, file_format, options)
                if selection.subfolders:
                    parts = _keep_subfolders_apart(file, parts, selection, subfolder_of_image)
                yield from parts


def _read_file(file: InputFile, format: Format, options: ReadOptions) -> Iterator[Detections]:
    if format.read_several:
        return iter([format.read_several([file], options)])
    assert format.read
    parts = format.read(file, options)
    return _name_images_after_file(file, parts) if options.files_are_images else parts


def _need_separate_tables(files: Sequence[InputFile], selection: Selection) -> bool:
    """Whether each file must be read alone, as when two of them may describe the same image."""
    if selection.subfolders or len(files) == 1:
        return True
    return len({image_stem(file.stem or "") for file in files}) < len(files)


def _release_each(
    files: Iterable[InputFile], format: Format, options: ReadOptions
) -> Iterator[InputFile]:
    """Yield each file, and release it when the next is asked for."""
    for file in files:
        yield file
        _note_rewritable_format(file, format, options)
        file.release()  # Parsed trees that wait for their batch make garbage collection slow.


def _note_rewritable_format(file: InputFile, format: Format, options: ReadOptions) -> None:
    """Record which formats, if any, may overwrite this input without losing data."""
    is_lossless = format.can_rewrite and file.is_read_whole and not options.columns
    note_format(file.path or STDIN, format.family if is_lossless else None)


def _batch_files(
    files: Sequence[InputFile], stage: progress.Stage, skips_prose: bool
) -> Iterator[list[InputFile]]:
    """Yield a few files at a time, and then release them. A file of unknown size counts as 0."""
    batch: list[InputFile] = []
    skipped: list[str] = []
    size = 0
    for number, file in enumerate(files, 1):
        file.stage, size = stage, size + file.size()
        if skips_prose and is_prose(file) and len(skipped) + 1 < len(files):
            skipped.append(Path(file.name).name)
            file.is_read_whole = False
        else:
            batch.append(file)
        if batch and (size > _BATCH_BYTES or len(batch) == _BATCH_FILES or number == len(files)):
            end = stage.done + size
            yield batch
            for finished in batch:
                finished.release()
            batch, size, stage.done = [], 0, end
    if skipped:
        folder = Path(files[0].name).parent
        warn(
            f"{folder}: these files were skipped, because they hold ordinary text and no boxes: "
            f"{quote_list(skipped)}."
        )


def _name_images_after_file(file: InputFile, parts: Iterator[Detections]) -> Iterator[Detections]:
    """Give the file's name to boxes that name no image. An empty file is an image without boxes."""
    part = None
    for part in parts:
        if None in part.images.table:
            part = rename_images(part, lambda name: file.image if name is None else name)
        yield part
    if part is None:
        yield Detections.from_arrays([], images=file.stem)


def _keep_subfolders_apart(
    file: InputFile,
    parts: Iterator[Detections],
    selection: Selection,
    subfolder_of_image: dict[Name, str],
) -> Iterator[Detections]:
    """Make sure that images with the same name in two subfolders do not become one image.

    If file names repeat, an image that is named after its file gets the subfolder as a prefix.
    Any other repeated name is an error. `subfolder_of_image` collects the images seen so far.
    """
    subfolder, key = selection.subfolders[file.name], image_key(file.stem)
    for part in parts:
        if selection.names_repeat:
            part = rename_images(
                part, lambda name: f"{subfolder}/{name}" if image_key(name) == key else name
            )
        for name in part.images.table:
            if (first := subfolder_of_image.setdefault(name, subfolder)) != subfolder:
                raise ObbError(
                    f"{file.name}: the subfolder {first} also has an image named {quote(name)}. "
                    "If these are two different images, read one subfolder at a time, such as "
                    f"{Path(file.name).parent}. If they are the same image, pass each subfolder "
                    "as a separate input."
                )
        yield part


def _check_memory(
    parts: Iterator[Detections], stage: progress.Stage, title: str
) -> Iterator[Detections]:
    """Pass the parts on, and refuse the input as soon as they show that it will not fit in memory.

    Joining the parts doubles their memory. For a pipe, only the size read so far is known.
    """
    used = checked = 0
    for part in parts:
        if used > checked + ALWAYS_FITS:
            fraction_read = min(stage.done / stage.total, 1) if stage.total and stage.done else 1
            check_input_fits(title, int(2 * used / fraction_read), used)
            checked = used
        used += len(part) * _ROW_BYTES + sum(boxes.numbers.nbytes for boxes in part.geometry.parts)
        yield part


def _join_into_blocks(parts: Iterator[Detections]) -> list[Detections]:
    """Concatenate small parts into large blocks as they arrive.

    The allocator can then reuse their memory. If all were freed at the end, the process would keep
    that memory without using it.
    """
    blocks: list[Detections] = []
    waiting, rows = [], 0
    for part in parts:
        waiting.append(part)
        rows += len(part)
        if rows > _BLOCK_ROWS:
            blocks.append(Detections.concatenate(waiting))
            waiting, rows = [], 0
    return blocks + waiting


def options_for_data_set(images: Images, options: ReadOptions) -> ReadOptions:
    """The options for reading a data set's labels, which are ground truth."""

    @cache
    def read_sizes() -> dict[Name, Size]:
        paths = images.files.items()
        return {
            name: size_of_image_file(images.tree, path, options) for name, path in paths if path
        }

    return options.replace(data_set_sizes=read_sizes)


def with_data_set(table: Detections, selection: Selection, options: ReadOptions) -> Detections:
    """Add a data set's images, image sizes and class names, unless the options replace them."""
    if selection.images:
        table = _with_data_set_images(table, selection.images, options)
    if selection.classes and options.classes is None:
        names = class_names(selection.classes)
        table = name_classes(table, names, respell=not options.is_audited, prefix=options.prefix)
        table = replace(table, class_table=table.class_table._replace(is_listed_by_data_set=True))
    return table


def _with_data_set_images(table: Detections, images: Images, options: ReadOptions) -> Detections:
    paths = {name: path for name, path in images.files.items() if path}
    known = ImageTable(aliases=images.aliases)
    if paths and not options.images:
        folders = {path.parent for path in paths.values()}
        root = os.path.commonpath(list(map(os.path.abspath, folders)))
        relative = {folder: os.path.relpath(folder, root) for folder in folders}
        files: dict[Name, str] = {
            name: os.path.normpath(f"{relative[path.parent]}/{path.name}").replace(os.sep, "/")
            for name, path in paths.items()
        }
        known = known.replace(files=files, folder=None if images.tree.is_archive else root)
        if options.data_set_sizes and not options.image_size:
            known = known.replace(sizes=options.data_set_sizes())
    table = replace(
        table,
        images=table.images.with_names_first(images.files),
        image_table=ImageTable.merge([table.image_table, known]),
    )
    if not (known.sizes and all(name in known.sizes for name in table.images.used())):
        return table
    check_unit_is_known(table, options)
    return in_pixels(table) if table.unit.is_normalised else table

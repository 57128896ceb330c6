"""Get image sizes from an option or from file headers, and scale normalised boxes to pixels."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from obbtool.core import progress
from obbtool.core.affine import Affine
from obbtool.core.arrays import Floats
from obbtool.core.boxes import RBOX
from obbtool.core.coordinates import systems_by_row
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, plural, quote, quote_list, warn
from obbtool.core.images import (
    IMAGE_SUFFIXES,
    ImageTable,
    Size,
    folder_of,
    format_size,
    image_key,
    image_size_advice,
    image_stem,
)
from obbtool.core.names import Name
from obbtool.core.units import Unit, rows_in_normalised_range
from obbtool.io.files.trees import Tree
from obbtool.io.options import ReadOptions, Role


def with_sizes(
    detections: Detections, options: ReadOptions, stated: Mapping[Name, Size]
) -> Detections:
    """Set the images' sizes from the options, and scale normalised boxes up to pixels.

    Sizes from the image files take priority, then those `stated` in the annotations, then the
    `image_size` option, and last those that the table already had.
    """
    if not (options.image_size or options.images):
        return detections
    names, known = detections.images.table, detections.image_table
    default_sizes = dict.fromkeys(names, options.image_size) if options.image_size else {}
    sizes, files = {**known.sizes, **default_sizes, **stated}, dict(known.files)
    for name, path in find_image_files(names, options).items():
        sizes[name], files[name] = _read_size(path, options), path
    if changed := [
        name for name, old in known.sizes.items() if name not in stated and sizes[name] != old
    ]:
        old, new = format_size(known.sizes[changed[0]]), format_size(sizes[changed[0]])
        keyword = "images" if changed[0] in files and options.images else "image_size"
        warn(
            f"{options.spell(keyword)} overrides the size that the input states for "
            f"{plural(len(changed), 'image')}. For example, {old} is replaced with {new}."
        )
    known = known.replace(sizes=sizes, files=files, folder=options.images or known.folder)
    sized = replace(detections, image_table=known)
    if (
        options.role is Role.TILES
        and not (files or default_sizes)
        and not sizes.keys() >= set(names)
    ):
        return sized  # The image files are whole scenes. Merging derives the tiles' sizes.
    check_unit_is_known(sized, options)
    if sized.unit.is_normalised:
        return in_pixels(sized)
    given = {**default_sizes, **detections.image_table.sizes}
    others = {name: size for name, size in given.items() if size != sizes[name] and name in files}
    return replace(
        sized, image_table=known.replace(labelled_sizes={**known.labelled_sizes, **others})
    )


def known_sizes(names: Iterable[Name], options: ReadOptions) -> dict[Name, Size]:
    """The sizes that `images` and `image_size` give. Cheap enough to call for each label file."""
    names = list(names)
    default_sizes = dict.fromkeys(names, options.image_size) if options.image_size else {}
    found = find_image_files(names, options)
    return default_sizes | {name: _read_size(path, options) for name, path in found.items()}


def check_unit_is_known(table: Detections, options: ReadOptions) -> None:
    """Raise an error if it is unclear whether to scale boxes that lie within about 0 to 1."""
    if table.unit is Unit.UNKNOWN:
        row = int(next(iter(rows_in_normalised_range(table.geometry)), 0))
        raise ObbError(
            f"{table.origins.locate(row)}: the coordinates of this box are between about 0 and 1, "
            "but the input does not say whether they are normalised. If all the boxes are "
            f"normalised, pass {options.spell('unit', 'normalised')}. If they are in pixels, pass "
            f"{options.spell('unit', 'pixels')}."
        )


def in_pixels(detections: Detections) -> Detections:
    """Scale normalised boxes by the sizes of their images, which the table must know."""
    widths, heights = size_of_each(detections, "normalised coordinates").T
    systems, codes = systems_by_row(detections)
    if codes is not None:  # Boxes on a map may be among them.
        is_on_a_map = codes != systems.index(None)
        widths[is_on_a_map] = heights[is_on_a_map] = 1
    geometry = detections.geometry.transform(Affine(xx=widths, yy=heights))
    if RBOX in detections.geometry.kinds() - geometry.kinds():
        progress.note(
            "Normalised rboxes were converted to quads, because scaling x and y by different "
            "factors does not keep their right angles."
        )
    return replace(detections, geometry=geometry, unit=Unit.PIXELS)


def size_of_each(detections: Detections, purpose: str) -> Floats:
    """[N, 2]: the width and height of each box's image."""
    images, sizes = detections.images, detections.image_table.sizes
    if unknown := [name for name in images.used() if name not in sizes]:
        which = "" if unknown[0] is None else f" {quote(unknown[0])}"
        raise ObbError(
            f"{detections.origins.locate(images.first_row(unknown[0]))}: {purpose} need the size "
            f"of the image{which}. {image_size_advice()}"
        )
    return np.array([sizes.get(name, (1, 1)) for name in images.table], np.float64)[images.codes]


def warn_of_other_sizes(known: ImageTable) -> None:
    """Warn if the labels state sizes that differ from those of the image files."""
    resized = [name for name in known.labelled_sizes if known.scale_to_file(name) != (1, 1)]
    rotated = [name for name in known.labelled_sizes if known.scale_to_file(name) == (1, 1)]
    for names, outcome in (
        (resized, "The boxes are scaled to the size of the image file."),
        (rotated, "If the boxes are misplaced, the images were rotated after they were labelled."),
    ):
        if names:
            actual, stated = known.sizes[names[0]], known.labelled_sizes[names[0]]
            warn(
                "the labels and the image files give different sizes for "
                f"{plural(len(names), 'image')}. The file of {quote(names[0])} is "
                f"{format_size(actual)}, but its labels say {format_size(stated)}. {outcome}"
            )


def size_of_image_file(tree: Tree, path: Path, options: ReadOptions) -> Size:
    """Read an image's width and height from its file, which may be in a zip."""
    from obbtool.io.images.files import read_image_size

    with tree.open(path) as stream:
        size = read_image_size(stream)
    if size is None:
        otherwise = "" if options.images else f", or pass {options.spell('image_size')}"
        raise ObbError(
            f"{path}: the size of this image cannot be read. Replace the file{otherwise}."
        )
    return size


def _read_size(path: str, options: ReadOptions) -> Size:
    return size_of_image_file(Tree(), Path(str(options.images), path), options)


def find_image_files(names: Iterable[Name], options: ReadOptions) -> dict[Name, str]:
    """Each image's file, as a path within the folder of images."""
    if not options.images:
        return {}
    listing, files = _list_image_files(options, id(options)), {}
    for name in names:
        found = listing.get(image_key(name), [])
        if len({folder_of(path) for path in found}) > 1:
            found = [path for path in found if (folder_of(path) or ".") == folder_of(str(name))]
            if not found:
                raise ObbError(
                    f"{options.images}: the image {quote(name)} could be any of "
                    f"{quote_list(listing[image_key(name)])}. Pass {options.spell('images')} with "
                    "the subfolder that holds the right file."
                )
        if found:
            files[name] = _choose_file(name, found, options) if found[1:] else found[0]
    return files


def _choose_file(name: Name, paths: list[str], options: ReadOptions) -> str:
    """Choose among files such as a.jpg and a.png: by the name, or any if their sizes are equal."""
    suffix = os.path.splitext(str(name))[1].lower()
    paths = [path for path in paths if suffix and path.lower().endswith(suffix)] or paths
    if len({_read_size(path, options) for path in paths}) > 1:
        raise ObbError(
            f"{options.images}: the image {quote(name)} could be any of {quote_list(paths)}, "
            "which differ in size. Move the wrong ones out of this folder."
        )
    return paths[-1]


def list_image_files(options: ReadOptions) -> dict[Name, str]:
    """Every image file in the folder of images, by the name of its image."""
    found: dict[Name, str] = {}
    for paths in _list_image_files(options, id(options)).values():
        for path in paths:
            name = os.path.splitext(path)[0] if paths[1:] else image_stem(path)
            if found.setdefault(name, path) != path:
                raise ObbError(
                    f"{options.images}: the files {found[name]} and {path} have the same image "
                    "name. Remove one of them."
                )
    return found


@lru_cache(maxsize=4)
def _list_image_files(options: ReadOptions, identity: int) -> dict[str | None, list[str]]:
    """List the image files by `image_key`.

    `identity` is `id(options)`. Each call of the library makes new options, so it sees new files.
    """
    tree, folder = Tree(), Path(str(options.images))
    if not tree.is_folder(folder):
        problem = "Not a directory" if folder.exists() else "No such file or directory"
        raise ObbError(f"{folder}: {problem}. Check {options.spell('images')}.")
    found: dict[str | None, list[str]] = {}
    for path in tree.walk(folder) if options.recursive else tree.names(folder):
        if os.path.splitext(path)[1].lower() in IMAGE_SUFFIXES:
            found.setdefault(image_key(path), []).append(path)
    if not found:
        raise ObbError(
            f"{folder}: there is no image file {'' if options.recursive else 'directly '}in this "
            f"folder. Check {options.spell('images')}."
        )
    return found

"""Naming one table's images as another does."""

from collections.abc import Mapping

from obbtool.detections import Detections, with_images_renamed
from obbtool.errors import ObbError, quoted
from obbtool.image_names import ImageLookup, folder_of
from obbtool.names import Name, as_text


def with_images_as_in(known: Detections, other: Detections) -> Detections:
    """The other table with its images as text, under the known table's names where one is meant.

    Numbers that are all COCO ids are taken as those. `ImageLookup` finds any other name.
    """
    aliases = known.image_table.aliases
    used = other.images.used() if aliases else []
    if used and all(isinstance(name, int) and name in aliases for name in used):
        return with_images_renamed(other, lambda name: as_text(aliases.get(name, name)))
    lookup = ImageLookup(known.images.table, aliases)
    meant: dict[Name, Name] = {}
    for name in other.images.table:
        if name is not None and (found := lookup.find(str(name))) not in (None, str(name)):
            meant[name] = found
    _refuse_merging_folders(meant)
    return with_images_renamed(other, lambda name: meant.get(name) or as_text(name))


def _refuse_merging_folders(meant: Mapping[Name, Name]) -> None:
    first: dict[Name, str] = {}
    for name, target in meant.items():
        if folder_of(rival := first.setdefault(target, str(name))) != folder_of(str(name)):
            raise ObbError(
                f"{quoted(rival)} and {quoted(name)} would both be the image {quoted(target)}. "
                "Give each image its own name."
            )

"""Naming one table's images as another does."""

from collections.abc import Mapping

from obbtool.detections import Detections, with_images_renamed
from obbtool.errors import ObbError, quoted
from obbtool.image_names import folder_of
from obbtool.names import Name, as_text


def with_images_as_in(
    known: Detections, other: Detections, same_folder: bool = False
) -> Detections:
    """The other table with its images as text, under the known table's names where one is meant.

    `same_folder` is for a batch, which is too small to show that two folders differ.
    """
    lookup, used = known.image_lookup, dict.fromkeys(other.images.used())
    # An image without boxes has no say in whether the others' numbers are ids.
    unused = [name for name in other.images.table if name not in used]
    found = lookup.resolve(unused, same_folder) | lookup.resolve(used, same_folder)
    meant = {name: own for name, own in found.items() if own not in (None, str(name))}
    if meant:
        exact = {name: own for name, own in found.items() if own == name and folder_of(str(name))}
        _refuse_merging_folders(
            exact | {name: own for name, own in meant.items() if folder_of(str(name))}
        )
        _refuse_merging_folders(meant)
    return with_images_renamed(other, lambda name: meant.get(name) or as_text(name))


def _refuse_merging_folders(meant: Mapping[Name, str | None]) -> None:
    first: dict[Name, str] = {}
    for name, target in meant.items():
        if folder_of(rival := first.setdefault(target, str(name))) != folder_of(str(name)):
            raise ObbError(
                f"{quoted(rival)} and {quoted(name)} would both be the image {quoted(target)}. "
                "Give each image its own name."
            )

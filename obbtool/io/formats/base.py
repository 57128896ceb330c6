"""The interface that each file format implements."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import BoxKind
from obbtool.core.classes import Numbering
from obbtool.core.detections import Detections
from obbtool.core.images import IMAGE_KEYS, NAME_KEYS
from obbtool.core.values import FrozenStruct
from obbtool.io.files.source import InputFile
from obbtool.io.options import ReadOptions
from obbtool.io.tables.keys import FACT_KEYS, TEXT_FIELDS_KEY

Batches = Iterable[Sequence[InputFile]]
"""An input's files, a few at a time. Each batch is released when the next is asked for."""


class Format(FrozenStruct, frozen=True):
    """The functions that recognise, read and write a format, and what it is able to hold."""

    recognises: Callable[[InputFile], bool]
    """Whether the file's name and first record can only be this format."""
    read: Callable[[InputFile, ReadOptions], Iterator[Detections]] | None = None
    """Yields the file in chunks, with the numbers exactly as stored."""
    read_together: Callable[[Batches, ReadOptions], Iterator[Detections]] | None = None
    """In place of `read`, for a format of many small files. One file is a batch of one."""
    read_several: Callable[[Iterable[InputFile], ReadOptions], Detections] | None = None
    """In place of `read`, for XML or JSON with a file for each image. It must name every image.

    Neighbours in this format make one table. Each is released when the next is asked for.
    """
    encode: Callable[[Detections], Iterator[bytes]] | None = None
    """Yields one file's bytes in chunks. None for a read-only format."""
    files: Callable[[Detections, Path], dict[str, bytes | None]] | None = None
    """In place of `encode`, for a format that needs its path, or that has sidecar files.

    Returns each file's bytes by its suffix, the main file first. None means to remove an old file.
    """
    features: Callable[[InputFile, ReadOptions], list[Any]] | None = None
    """For a GIS format: returns the file's features, with their complete geometries."""
    is_text: bool = True
    fixes_angles: bool = False
    """Whether the format fixes the angle convention, so that the `angle` option does not apply."""
    holds_angles: bool = False
    """Whether it writes an rbox as five plain numbers, so that any angle convention can be used."""
    holds_3d: bool = False
    holds_extras: bool = False
    """Whether it can store a record's extra keys."""
    image_keys: tuple[str, ...] = ()
    """The per-image keys, such as the image size, that it repeats on each box."""
    fact_keys: Collection[str] = ()
    """The keys with which it can store facts about the whole table, such as its unit."""
    holds_records: bool = False
    """Whether its rows are obbtool's records, whose extra keys are kept as the user's data."""
    open_roles: Collection[str] = ()
    """The roles, such as "score", that this format's reader looks for among unused columns."""
    holds_pixels: bool = True
    """Whether its coordinates are pixels by definition."""
    implies_degrees: Callable[[Detections], bool] | None = None
    """Whether its reader would treat these boxes as longitude and latitude, without a CRS."""
    numbering: Numbering | None = None
    """Whether its class numbers are indices or ids, if the format defines that."""
    can_rewrite: bool = False
    """Whether a file that was read whole loses nothing when it is written again."""
    header: Callable[[Detections, str], bytes] = lambda detections, name: b""
    """Returns the lines to keep before the boxes, when an input of this name is overwritten."""
    numbers_classes: bool = False
    """Whether it is written with class numbers in place of names."""
    kind: BoxKind | None = None
    """The kind that boxes are first converted to, if it holds no other."""
    shapes: Callable[[Detections], BoxColumn] = lambda detections: detections.geometry
    """Converts the boxes to the coordinates that will be written, before `encode` gets them."""
    split: Callable[[Detections], dict[str, Detections]] | None = None
    """For a format that fills a folder: returns each file's name and boxes."""
    warn_of_losses: Callable[[Detections], None] = lambda detections: None
    """Warns of the data in a table that the format cannot hold."""

    @property
    def family(self) -> object:
        """A key that is equal for formats that can replace each other, such as COCO's variants."""
        return "records" if self.holds_records else self.recognises


def record_format(**fields: Any) -> Format:
    """A format that can hold every key of a record. The keywords override its fields."""
    defaults: dict[str, Any] = {
        **dict.fromkeys(["holds_extras", "holds_angles", "holds_3d", "can_rewrite"], True),
        "holds_pixels": False,
        "image_keys": IMAGE_KEYS + NAME_KEYS,
        "open_roles": ("image", "label", "score"),
        "fact_keys": set(FACT_KEYS) - {TEXT_FIELDS_KEY},
    }
    return Format(**(defaults | fields))


def batches(detections: Detections, size: int = 8192) -> Iterator[Detections]:
    """Split the table into non-empty batches for a writer."""
    return (detections[start : start + size] for start in range(0, len(detections), size))

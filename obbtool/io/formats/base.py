"""The interface of a file format, and the options for reading one."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from obbtool.core.angles import FULL_TURN, radians_per_unit
from obbtool.core.arrays import Floats
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import KINDS, BoxKind
from obbtool.core.class_table import Numbering, numbering_named
from obbtool.core.detections import Detections
from obbtool.core.errors import Locate, ObbError, argument, one_of, option
from obbtool.core.images import IMAGE_KEYS, NAME_KEYS, Size
from obbtool.core.names import Name
from obbtool.core.units import unit_named
from obbtool.core.values import Value
from obbtool.io.columns import ROLES, SKIP, Columns
from obbtool.io.files.source import InputFile
from obbtool.io.tables.fact_keys import FACT_KEYS, TEXT_KEY
from obbtool.ops.precision import PRECISIONS

FIELDS = (*ROLES, *KINDS, *(name for kind in KINDS.values() for name in kind.fields), SKIP)


class ReadOptions(Value, frozen=True):
    """The user's options for reading an input: what the file cannot say itself."""

    format: str | None = None
    box: str | None = None
    columns: tuple[str, ...] | None = None
    angle: str | None = None
    classes: tuple[str, ...] | None = None
    first_class_id: int | None = None
    class_numbers: str | None = None
    unit: str | None = None
    fields: tuple[tuple[str, str], ...] | None = None
    """Pairs of a field's role and its name in the file. An empty name means that it is absent."""
    image_size: tuple[float, float] | None = None
    images: str | None = None
    """A folder of image files."""
    precision: str | None = None
    undo: tuple[str, ...] | None = None
    """The mistaken conventions to undo, by name."""
    layer: str | None = None
    crs: str | None = None
    """The system of map coordinates, or of world files, that name none."""
    to_crs: str | None = None
    are_tiles: bool = False
    """If so, `crs` and `to_crs` wait until the boxes are in their scenes."""
    recursive: bool | None = None
    """Whether a folder's subfolders are read too. Unless it is said, boxes there are an error."""
    split: str | None = None
    """The split to read of a data set, which the input must then be."""
    default_split: str | None = None
    """The split to read if the input turns out to be a data set."""
    prefers_labels: bool = False
    """Whether a run's labels/, if they have scores, come before its predictions.json."""
    are_shards: bool = False
    """Whether several inputs are parts of one detector's output, which should not overlap."""
    truth: Detections | None = None
    """Ground truth without its boxes, whose image sizes and order of classes `undo` may need."""
    is_lenient: bool = False
    """Whether to let through the faults that an audit reports."""
    scores: str | None = None
    """A separate file of scores, for an input that holds only boxes."""
    score_floor: float | None = None
    background: int = -1
    """With a score per class: this class, and scores not above `score_floor`, are dropped."""
    files_are_images: bool = False
    """Whether boxes that name no image take their file's name, as they always do in a folder."""
    has_other_inputs: bool = False
    """If so, a batch's images take its file's name too, since another counts them from 0 also."""
    default_unit: str | None = None
    """The other input's declared unit, which serves if this one's is in doubt."""
    is_truth: bool = False
    """Whether the input is known to be ground truth."""
    data_set_sizes: Callable[[], Mapping[Name, Size]] = dict
    """The sizes of a data set's pictures, for columns that are scaled as they are read."""
    prefix: str = ""
    """The prefix of this input's options, such as "truth_", so that messages name the right one."""

    def __post_init__(self) -> None:
        if self.box is not None:
            one_of("kind of box", self.box, KINDS)
        if self.angle is not None:
            radians_per_unit(self.angle)
        if not isinstance(self.first_class_id, Integral | None):
            raise ObbError(f"first_class_id is {self.first_class_id!r}. Give a whole number.")
        if self.unit is not None:
            unit_named(self.unit)
        if self.class_numbers is not None:
            is_id = numbering_named(self.class_numbers) is Numbering.ID
            if is_id and self.first_class_id is not None:
                raise ObbError(
                    f"{self.spell('first_class_id')} is for indices, so it cannot go with "
                    f"{self.spell('class_numbers', 'id')}."
                )
        if not isinstance(self.split, str | None):
            raise ObbError(f'split is {self.split!r}. Give its name, such as "val".')
        for key, _ in self.fields or ():
            one_of("field", key, FIELDS)
        for step in self.undo or ():
            from obbtool.io.undo import parsed

            parsed(step)
        if self.precision is not None:
            one_of("precision", self.precision, PRECISIONS)
        if self.crs or self.to_crs:
            from obbtool.io.maps.systems import PIXEL, system

            for name in filter(None, (self.crs, self.to_crs != PIXEL and self.to_crs)):
                system(name)
        if self.columns is not None:
            Columns.parse(self.columns, argument(self.prefix + "columns"))

    @property
    def told_fields(self) -> dict[str, str]:
        """The field that the user named for each role."""
        return {role: name for role, name in self.fields or () if role != SKIP}

    @property
    def ignored_fields(self) -> set[str]:
        told = self.told_fields.values()
        return {name for role, name in self.fields or () if role == SKIP and name not in told}

    def ignores(self, name: str) -> bool:
        """Whether the user passes over this field, or over the one that it is nested in."""
        return not self.ignored_fields.isdisjoint([name, name.partition(".")[0]])

    def ignoring(self, names: Iterable[str]) -> Self:
        pairs = tuple((SKIP, name) for name in dict.fromkeys(names))
        return self.replace(fields=(*(self.fields or ()), *pairs)) if pairs else self

    def spell(self, keyword: str, value: object = None) -> str:
        """One of these options as the caller would write it."""
        return option(self.prefix + keyword, value)

    def in_radians(self, angles: Floats, locate: Locate) -> Floats:
        """Angles in the input's convention, as clockwise radians."""
        if self.angle:
            # Adding zero turns the -0.0 of a reversed upright box back into 0.0.
            return angles * radians_per_unit(self.angle) + 0.0
        if (large := np.abs(angles) > FULL_TURN).any() and not self.is_lenient:
            row = int(large.argmax())
            raise ObbError(
                f"{locate(row)}: angle {angles[row]:g} is too large for radians. If these are "
                f"degrees, pass {self.spell('angle', 'deg-cw')} or "
                f"{self.spell('angle', 'deg-ccw')}."
            )
        return angles


Batches = Iterable[Sequence[InputFile]]
"""An input's files, a few at a time. Each batch is released when the next is asked for."""


class Format(Value, frozen=True):
    recognises: Callable[[InputFile], bool]
    """Whether the file's name and first record can only be this format."""
    read: Callable[[InputFile, ReadOptions], Iterator[Detections]] | None = None
    """Yields the file in chunks, with the numbers exactly as stored."""
    read_together: Callable[[Batches, ReadOptions], Iterator[Detections]] | None = None
    """In place of `read`, for a format of many small files. One file is a batch of one."""
    encode: Callable[[Detections], Iterator[bytes]] | None = None
    """Yields one file's bytes in chunks. None for a read-only format."""
    files: Callable[[Detections, Path], dict[str, bytes | None]] | None = None
    """In place of `encode`, for a format that knows its own path, or has sidecars.

    It gives each file by its suffix, the main one first. None stands for a stale one to remove.
    """
    features: Callable[[InputFile, ReadOptions], list[Any]] | None = None
    """For a GIS format: the file's features, with whole geometries."""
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
    """The keys in which it carries what is known of a table."""
    holds_records: bool = False
    """Whether its rows are obbtool's records, whose other keys are the user's own."""
    open_roles: Collection[str] = ()
    """The roles that a reader of it would look for among unused columns."""
    holds_pixels: bool = True
    """Whether its coordinates are pixels by definition."""
    implies_degrees: Callable[[Detections], bool] | None = None
    """Whether it would take these boxes for longitude and latitude, if they name no system."""
    numbering: Numbering | None = None
    """What its class numbers count by definition."""
    can_rewrite: bool = False
    """Whether a file that was read whole loses nothing when it is written again."""
    header: Callable[[Detections, str], bytes] = lambda detections, name: b""
    """What goes before the boxes of the file of that name, if it replaces the one that was read."""
    numbers_classes: bool = False
    """Whether it is written with class numbers in place of names."""
    kind: BoxKind | None = None
    """The kind that boxes are first converted to, if it holds no other."""
    shapes: Callable[[Detections], BoxColumn] = lambda detections: detections.geometry
    """Converts the boxes to the coordinates that will be written, before `encode` gets them."""
    split: Callable[[Detections], dict[str, Detections]] | None = None
    """For a format that fills a folder: each file's name and boxes."""
    warn_of_losses: Callable[[Detections], None] = lambda detections: None

    @property
    def family(self) -> object:
        """What the formats have in common that can stand in for each other, as COCO's flavours."""
        return "records" if self.holds_records else self.recognises


def record_format(**fields: Any) -> Format:
    """A format that holds all that a record does."""
    usual: dict[str, Any] = {
        **dict.fromkeys(["holds_extras", "holds_angles", "holds_3d", "can_rewrite"], True),
        "holds_pixels": False,
        "image_keys": IMAGE_KEYS + NAME_KEYS,
        "open_roles": ("image", "label", "score"),
        "fact_keys": set(FACT_KEYS) - {TEXT_KEY},
    }
    return Format(**(usual | fields))


def batches(detections: Detections, size: int = 8192) -> Iterator[Detections]:
    """Split the table into non-empty batches for a writer."""
    return (detections[start : start + size] for start in range(0, len(detections), size))

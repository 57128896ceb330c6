"""The options that say what an input cannot say itself."""

from itertools import chain
from typing import Annotated, Any, ClassVar

import click

from obbtool.cli.options import types
from obbtool.cli.options.bundles import Bundle, Flag, switch
from obbtool.core.angles import ANGLE_ALIASES, ANGLE_UNITS
from obbtool.core.boxes import KINDS
from obbtool.core.class_table import DECLARABLE_NUMBERINGS
from obbtool.core.errors import flag_name
from obbtool.core.units import DECLARABLE_UNITS
from obbtool.io.formats import registry
from obbtool.io.options import SKIP
from obbtool.ops.rounding import PRECISIONS

ANGLES = click.Choice([*ANGLE_UNITS, *ANGLE_ALIASES])
ANGLE = Flag(
    type=ANGLES,
    metavar="CONVENTION",
    help=f"The unit and direction of rbox angles: {', '.join(ANGLE_UNITS)}, or a tool's name: "
    f"{', '.join(ANGLE_ALIASES)}.  [default: rad-cw]",
)
CLASSES = Flag(
    type=types.ClassFile(allow_dash=True, readable=False),
    metavar="NAMES|FILE",
    help="Class names for indices from 0, as in car,ship; or a file with one on each line, or a "
    "data.yaml.",
)
UNIT = Flag(
    type=click.Choice(DECLARABLE_UNITS),
    metavar="UNIT",
    help=f"What the coordinates count: {', '.join(DECLARABLE_UNITS)}.",
)
PRECISION = Flag(
    type=click.Choice(PRECISIONS),
    metavar="TYPE",
    help=f"Narrow the input's numbers first, as a device would: {', '.join(PRECISIONS)}.",
)
_CHOOSING, _MAPS, _NUMBERS = "Choosing the files", "Maps", "Class numbers"


class Reading(Bundle, frozen=True):
    section = "Describing the input"

    classes: Annotated[str | list[str] | None, CLASSES]
    angle: Annotated[str | None, ANGLE]
    image_size: Annotated[
        tuple[int, int] | None,
        Flag(type=types.SIZE, help="The size of every image, for normalised coordinates."),
    ]
    images: Annotated[
        str | None,
        Flag(
            type=types.INPUT,
            metavar="DIR",
            help="A folder of the image files, which gives each image's own size.",
        ),
    ]
    format: Annotated[
        str | None,
        Flag(
            type=click.Choice(list(registry.FORMATS)),
            metavar="FORMAT",
            help=f"The format, where the file does not show it: {', '.join(registry.FORMATS)}.",
        ),
    ]
    first_class_id: Annotated[
        int | None,
        Flag(
            section=_NUMBERS,
            type=types.COUNT,
            metavar="N",
            help="The number of the first class, for indices.",
        ),
    ]
    class_numbers: Annotated[
        str | None,
        Flag(
            section=_NUMBERS,
            type=click.Choice(DECLARABLE_NUMBERINGS),
            help="Whether class numbers are positions in a list, or COCO's category ids.",
        ),
    ]
    unit: Annotated[str | None, UNIT]
    fields: Annotated[
        tuple[tuple[tuple[str, str], ...], ...],
        Flag(
            type=types.CommaList(types.Assignment(click.STRING, "score=conf")),
            multiple=True,
            metavar="KEY=NAME",
            help="Which field of a table or a record is what, as in score=conf,label=type. A "
            "dotted NAME is nested, as in angle=attributes.rotation, and _=NAME passes over one.",
        ),
    ]
    box: Annotated[
        str | None,
        Flag(
            type=click.Choice(list(KINDS)),
            metavar="KIND",
            help=f"The kind of box in a bare array: {', '.join(KINDS)}. It also settles "
            "whether ten numbers on a line of text are four corners or five, and hbox chooses the "
            "upright box of a COCO or KITTI file.",
        ),
    ]
    columns: Annotated[
        tuple[str, ...] | None,
        Flag(
            type=types.CommaList(click.STRING),
            help="The order of the columns of a bare array or of text rows. Single numbers may be "
            "named, as in label,cx/W,cy/H,w/W,h/H,angle.  [default: box,score,label]",
        ),
    ]
    undo: Annotated[
        tuple[str, ...] | None,
        Flag(
            type=types.CommaList(click.STRING),
            metavar="SLIP",
            help="Undo a mistaken convention, as `obbtool eval` names it, such as xy-swapped.",
        ),
    ]
    precision: Annotated[str | None, PRECISION]
    split: Annotated[
        str | None,
        Flag(
            section=_CHOOSING,
            metavar="NAME",
            help="Which split of a data set to read.  [default: val to score; else the only one]",
        ),
    ]
    recursive: Annotated[
        bool | None, switch("Read a folder's subfolders too.", default=None, section=_CHOOSING)
    ]
    layer: Annotated[
        str | None, Flag(section=_CHOOSING, metavar="NAME", help="Which layer of a GeoPackage.")
    ]
    to_crs: Annotated[
        str | None,
        Flag(
            section=_MAPS,
            metavar="CRS",
            help="Move the boxes into a coordinate system, such as EPSG:32632, or back with "
            "'pixel'. Pixels are placed by the GeoTIFFs or world files of --images.",
        ),
    ]
    crs: Annotated[
        str | None,
        Flag(
            section=_MAPS,
            metavar="CRS",
            help="The system of map coordinates, or of world files, that name none.",
        ),
    ]

    def keywords(self) -> dict[str, Any]:
        """Those that were given."""
        pairs = list(chain.from_iterable(self.fields))
        fields: dict[str, str | list[str]] = dict(pairs)
        if SKIP in fields:
            fields[SKIP] = [name for key, name in pairs if key == SKIP]
        given = super().keywords() | {"fields": fields or None}
        return {keyword: value for keyword, value in given.items() if value is not None}


class _OneSide(Reading, frozen=True):
    """The same flags for one of two inputs alone."""

    prefix: ClassVar[str]

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        return {
            field: flag.changed(
                f"--{cls.prefix}-{flag_name(field)}", help=f"As --{flag_name(field)}."
            )
            for field, flag in super().flags().items()
            if field not in ("precision", "to_crs")
        }

    def keywords(self) -> dict[str, Any]:
        return {f"{self.prefix}_{key}": value for key, value in super().keywords().items()}


class TruthReading(_OneSide, frozen=True):
    section, prefix = "Describing the ground truth alone", "truth"


class AgainstReading(_OneSide, frozen=True):
    section, prefix = "Describing the detections of --against", "against"


class BReading(_OneSide, frozen=True):
    section, prefix = "Describing B alone", "b"


class LabelReading(Reading, frozen=True):
    """For a command whose only input is ground truth, which either form of a flag describes."""

    section = "Describing the ground truth"

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        return {
            field: flag.changed(f"--{flag_name(field)}", f"--truth-{flag_name(field)}")
            for field, flag in super().flags().items()
            if field not in ("precision", "image_size")
        }

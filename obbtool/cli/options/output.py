"""The options that say where boxes and results go."""

from typing import Annotated

import click

from obbtool.cli.options import types
from obbtool.cli.options.bundles import Bundle, Flag
from obbtool.core.detections import Detections
from obbtool.core.errors import checking_options, one_of
from obbtool.io.files.sink import EXISTING, STDOUT, check_target
from obbtool.io.formats import registry
from obbtool.io.formats.base import Format
from obbtool.io.writing import Decimals, write_table

OUTPUT = "Output"


def decimals_flag(what: str) -> Flag:
    return Flag(
        section=OUTPUT,
        type=types.DECIMALS,
        metavar="N",
        help=f"Round {what} to N decimals, half to even.",
    )


class Output(Bundle, frozen=True):
    """For boxes."""

    section = OUTPUT

    path: Annotated[
        str,
        Flag(
            "-o",
            "--output",
            type=types.PATH,
            default=STDOUT,
            help=(
                "Write to a file, in the format of its extension, which .gz may follow; or to a "
                "folder/ or a .zip."
            ),
        ),
    ]
    to: Annotated[
        str | None,
        Flag(
            type=click.Choice(registry.WRITERS),
            metavar="FORMAT",
            help=(
                f"The output's format: {', '.join(registry.WRITERS)}.  [default: from -o, or jsonl]"
            ),
        ),
    ]
    existing: Annotated[
        str | None,
        Flag(
            type=click.Choice(EXISTING),
            help="Keep or remove a folder's older files, which would be read with the new ones.",
        ),
    ]
    decimals: Annotated[int | None, decimals_flag("coordinates")]
    score_decimals: Annotated[int | None, decimals_flag("scores")]
    angle_decimals: Annotated[int | None, decimals_flag("angles")]

    def __post_init__(self) -> None:
        check_target(self.path)

    @property
    def rounding(self) -> Decimals:
        return Decimals(self.decimals, self.score_decimals, self.angle_decimals)

    @checking_options()
    def table_format(self) -> Format:
        """Asked for before the work, so that a name which shows no format fails at once."""
        return registry.named(self.to or registry.implied_by(self.path))

    @checking_options()
    def array_format(self) -> str:
        from obbtool.io import arrays

        return one_of(
            "format for an array", self.to or arrays.format_for(self.path), arrays.FORMATS
        )

    def write(
        self, detections: Detections, path: str | None = None, angle: str | None = None
    ) -> None:
        write_table(detections, path or self.path, self.to, angle, self.rounding, self.existing)

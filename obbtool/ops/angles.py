"""The `angle` keyword of the array functions, which is applied before anything else."""

from typing import Any

from obbtool.core.arguments import is_path
from obbtool.core.arrays import as_array
from obbtool.core.boxes import radians_per_unit
from obbtool.core.conventions import as_box_array, convert_angles, has_angles, stated_convention
from obbtool.core.detections import Detections
from obbtool.core.errors import OptionError, option
from obbtool.ops.tables import as_table, is_table_like


def in_radians(angle: str, box: str | None, **arguments: Any) -> list[Any]:
    """Convert all the boxes of a call to clockwise radians. A path becomes a table."""
    check_angle(angle, **arguments)
    return [
        as_table(value, box, angle)
        if is_table_like(value)
        else convert_angles(as_box_array(value, name, angle), angle, None)
        for name, value in arguments.items()
    ]


def check_angle(angle: str, **arguments: Any) -> None:
    """Refuse an `angle` that contradicts what one argument states, and can describe no other."""
    unit = radians_per_unit(angle)
    stated = {name: _convention_of(value) for name, value in arguments.items()}
    conflicts = [name for name in stated if radians_per_unit(stated[name] or angle) != unit]
    if conflicts and not any(
        _may_have_angles(value, name) for name, value in arguments.items() if not stated[name]
    ):
        name = conflicts[0]
        holder = "a table" if isinstance(arguments[name], Detections) else "BoundingBoxes"
        raise OptionError(
            f"{name}: the angles in {holder} always follow {option('angle', stated[name])}, but "
            f"the call has {option('angle', angle)}. Leave out {option('angle')}, which describes "
            "plain arrays and files."
        )


def _convention_of(value: Any) -> str | None:
    if isinstance(value, Detections):
        return "rad-cw" if any(kind.angle_column for kind in value.geometry.kinds()) else None
    return stated_convention(value)


def _may_have_angles(value: Any, name: str) -> bool:
    return is_path(value) if is_table_like(value) else has_angles(as_array(value, name))

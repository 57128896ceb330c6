"""The backends and their state, for a terminal."""

from collections.abc import Mapping
from typing import Any

from obbtool.core.errors import printable


def backends_text(found: Mapping[str, Mapping[str, Any]]) -> str:
    """A line for each backend, with its verification or its remedy below."""
    width = max(map(len, ["backend", *found]))
    lines = [f"{'backend':{width}}  runs  on"]
    for name, entry in found.items():
        if entry["available"]:
            lines.append(f"{name:{width}}  yes   {entry['device']}")
            remark = _verdict(entry) if "agrees" in entry else None
        else:
            lines.append(f"{name:{width}}  no    {entry['cause']}")
            remark = f"{entry['remedy']}."
        if remark:
            lines.append(f"{'':{width}}        {remark}")
    return "\n".join(map(printable, lines))


def _verdict(entry: Mapping[str, Any]) -> str:
    errors = ", ".join(f"{error:.0e} in {dtype}" for dtype, error in entry["errors"].items())
    outcome = "Agrees with cpu" if entry["agrees"] else f"DIFFERS in {', '.join(entry['faults'])}"
    return f"{outcome}: overlaps within {errors}."

"""An audit as a report: per-class statistics, then the findings."""

from typing import Any

from obbtool.core.errors import counted, worded
from obbtool.io.results.model import Block, Section, figure
from obbtool.workflows.check import ANGLE_STEP, FINDING_KINDS, Audit

_SHOWN = 5


def audit_blocks(audit: Audit, decimals: int | None) -> list[Block]:
    def spread(points: dict[str, float] | None) -> str:
        values = [points[key] for key in ("p5", "median", "p95")] if points else []
        return (
            "/".join(_brief(v) if decimals is None else figure(v, decimals) for v in values) or "-"
        )

    def row(name: str, figures: dict[str, Any]) -> list[str]:
        total = sum(figures["angles"].values()) or 1
        return [
            name,
            *(f"{figures[key]:,}" for key in ("boxes", "images", "difficult")),
            *(spread(figures[key]) for key in ("size", "aspect")),
            *(f"{count / total:.0%}" for count in figures["angles"].values()),
        ]

    angles = [f"{angle}°" for angle in range(0, 180, ANGLE_STEP)]
    header = ["class", "boxes", "images", "difficult", "size", "aspect", *angles]
    lines: list[Block] = [
        Section("", header, [row(name, figures) for name, figures in audit.classes.items()]),
        "Size (the square root of the area) and aspect ratio are the 5th, 50th and 95th "
        "percentiles.",
        f"Sizes are in {audit.units.size}. Angles are those of the long side, {audit.units.angle}."
        if audit.units
        else "Angles are those of the long side.",
    ]
    for kind, (severity, _) in FINDING_KINDS.items():
        if findings := [entry for entry in audit.entries if entry["kind"] == kind]:
            lines += ["", f"{severity}: {kind} ({len(findings):,})"]
            lines += [f"  {entry['place']}: {entry['message']}" for entry in findings[:_SHOWN]]
        if len(findings) > _SHOWN:
            everything = worded(command_line="--json", python="to_dict()")
            lines.append(f"  and {len(findings) - _SHOWN:,} more; {everything} lists all")
    sizes = counted(len(audit.table), "box"), counted(len(audit.table.images.table), "image")
    found = (counted(audit.count(severity), severity) for severity in ("error", "warning"))
    return [*lines, "", f"{' in '.join(sizes)}: {', '.join(found)}."]


def _brief(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.2g}"

"""How anchors cover labelled objects, as tables; and a fitted design as a config."""

from dataclasses import fields
from typing import Any

from obbtool.core.errors import counted
from obbtool.io.results.model import Block, Section, figure
from obbtool.ops.anchor_pyramid import Pyramid
from obbtool.workflows.anchors.coverage import Coverage

_COLUMNS = {
    "recall": "recall",
    "mean_best_iou": "mean best IoU",
    "positives_per_object": "positives",
    "unreached": "unreached",
    "unassigned": "unassigned",
}
_WORST_SHOWN = 5


def coverage_blocks(coverage: Coverage, decimals: int | None) -> list[Block]:
    """By class and by size, and then the objects that fare worst."""

    def rows(parts: dict[str, dict[str, Any]]) -> list[list[str]]:
        return [
            [name, *(_cell(figures, key, decimals) for key in ("objects", *_COLUMNS))]
            for name, figures in parts.items()
        ]

    header = ["class or size", "objects", *_COLUMNS.values()]
    classes, sizes, (total,) = map(rows, _sections(coverage))
    blocks: list[Block] = [
        Section("", header, classes, total, more_rows=sizes),
        "Recall is the fraction of objects that some anchor reaches, with IoU >= "
        f"{coverage.assigner.pos_iou:g}.",
        "Positives are the anchors assigned to an object, on average; an unassigned object has "
        "none.",
    ]
    if worst := coverage.unreached(_WORST_SHOWN):
        unreached = counted(coverage.figures()["unreached"], "unreached object")
        blocks += ["", f"The worst of {unreached}:"]
        blocks += [
            f"  {found['place']}: {found['label'] or 'object'}, {found['size']:.0f} px, best "
            f"IoU {figure(found['best_iou'], decimals)}"
            for found in worst
        ]
    return blocks


def fit_blocks(before: Coverage, after: Coverage, decimals: int | None) -> list[Block]:
    """The main figures of two designs, side by side."""
    keys = list(_COLUMNS)[:3]

    def rows(old: dict[str, dict[str, Any]], new: dict[str, dict[str, Any]]) -> list[list[str]]:
        return [
            [
                name,
                _cell(old[name], "objects", decimals),
                *(_cell(side[name], key, decimals) for key in keys for side in (old, new)),
            ]
            for name in old
        ]

    header = ["class or size", "objects", *(h for key in keys for h in (_COLUMNS[key], "fitted"))]
    costs = f"Anchors per cell: {before.per_cell} before, {after.per_cell} fitted."
    classes, sizes, (total,) = map(rows, _sections(before), _sections(after))
    return [Section("", header, classes, total, more_rows=sizes), costs]


def fit_summary(before: Coverage, after: Coverage) -> str:
    old, new = before.figures(), after.figures()
    return (
        f"Fitted to {counted(new['objects'], 'object')}. Best possible recall "
        f"{figure(new['recall'])}, from {figure(old['recall'])}; mean best IoU "
        f"{figure(new['mean_best_iou'])}, from {figure(old['mean_best_iou'])}."
    )


def pyramid_settings(design: Pyramid) -> dict[str, Any]:
    """The options that reproduce a design, without those left at their defaults."""

    def spelt(value: Any, is_pair: bool) -> Any:
        if is_pair:
            width, height = (spelt(side, False) for side in value)
            return width if width == height else f"{width}x{height}"
        return int(value) if isinstance(value, float) and value.is_integer() else value

    options = {"image-size": "{:.0f}x{:.0f}".format(*design.image_size)}
    for field in fields(design)[1:]:
        if (value := getattr(design, field.name)) != field.default or field.name == "ratios":
            if isinstance(value, tuple):
                value = [spelt(item, isinstance(item, tuple)) for item in value]
            options[field.name.replace("_", "-")] = value
    return options


def _sections(coverage: Coverage) -> list[dict[str, dict[str, Any]]]:
    sizes = {f"{name} px": figures for name, figures in coverage.by_size().items()}
    return [coverage.by_class(), sizes, {"all": coverage.figures()}]


def _cell(figures: dict[str, Any], key: str, decimals: int | None) -> str:
    if isinstance(figures[key], int):
        return f"{figures[key]:,}"
    return figure(figures[key], 1 if decimals is None and key.startswith("pos") else decimals)

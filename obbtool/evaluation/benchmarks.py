"""The benchmarks' own figures, laid out as papers print them."""

from collections.abc import Callable
from typing import Any

from obbtool.evaluation.metrics import Metrics
from obbtool.evaluation.scorers.coco import NO_OBJECTS
from obbtool.evaluation.scorers.kitti import DIFFICULTIES
from obbtool.io.results.model import Section, figure

_KITTI_METRICS = {"bbox": "2D", "aos": "orientation", "bev": "BEV", "3d": "3D"}


def _coco(table: dict[str, Any], decimals: int | None) -> Section:
    cells = [figure(None if own == NO_OBJECTS else own, decimals) for own in table.values()]
    names, half = list(table), len(table) // 2
    rows = [[names[row], cells[row], names[row + half], cells[row + half]] for row in range(half)]
    remark = "Small is up to 32 x 32 pixels, and large from 96 x 96."
    return Section("COCO's figures", ["precision", "", "recall", ""], rows, remark=remark)


def _kitti(table: dict[str, Any], decimals: int | None) -> Section:
    places = 2 if decimals is None else max(decimals - 2, 0)
    rows = [
        [
            f"{name} {_KITTI_METRICS[metric]}",
            *(figure(100 * ap, places) for own in aps.values() for ap in own),
        ]
        for name, metrics in table.items()
        for metric, aps in metrics.items()
    ]
    first, *others = (level.name for level in DIFFICULTIES)
    header = ["class", f"AP40 {first}", *others, f"AP11 {first}", *others]
    return Section("KITTI's table, in percent", header, rows)


_LAYOUTS: dict[str, Callable[[dict[str, Any], int | None], Section]] = {
    "coco": _coco,
    "kitti": _kitti,
}


def benchmark_tables(result: Metrics, decimals: int | None) -> list[Section]:
    sections = (_LAYOUTS[key](table, decimals) for key, table in result.tables.items())
    return [section for section in sections if section.rows]


def benchmark_columns(document: dict[str, Any], name: str | None) -> dict[str, Any]:
    """The same figures as more columns of a class's row in CSV. None is the row of all classes."""
    columns = {key: None if name else own for key, own in document.get("coco", {}).items()}
    for owner, metrics in document.get("kitti", {}).items():
        for metric, aps in metrics.items():
            for points, own in aps.items():
                for level, ap in zip(DIFFICULTIES, own, strict=True):
                    key = f"{metric}_ap{points}_{level.name}"
                    columns[key] = ap if owner == name else columns.get(key)
    return columns

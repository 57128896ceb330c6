"""Which backends can run here, and whether each agrees with `cpu` on seeded boxes of every kind."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend, FusedBackend, Unavailable, get_backend
from obbtool.core import progress
from obbtool.core.arrays import Floats, type_name
from obbtool.core.boxes import RBOX, Boxes
from obbtool.core.errors import printable
from obbtool.ops.anchor_grid import grid_anchors
from obbtool.ops.iou import iou, iou_pairs
from obbtool.ops.nms.functions import nms

# JOINED from workflows.report_backends: The backends and their state, for a terminal.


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


# JOINED from workflows.backends: Which backends can run here, and whether each agrees with `cpu`
# on seeded boxes of every kind.


TOLERANCES = {"float32": 1e-4, "float64": 1e-9}


class Verification(NamedTuple):
    agrees: bool
    errors: dict[str, float]
    """The largest difference in an overlap, by the precision of the input."""
    faults: list[str]


def probe(name: str, precisions: Sequence[str]) -> dict[str, Any]:
    """What `obbtool backends` says of one. It is verified in each of the precisions, if any."""
    # The description already says where no device is used, so the backend's notice is dropped.
    with progress.stage(f"Trying {name}"), progress.DeferredMessages().collecting():
        try:
            backend = get_backend(name)
        except Unavailable as error:
            return {"available": False, "cause": error.cause, "remedy": error.remedy}
        verification = verify(backend, precisions)._asdict() if precisions else {}
    return {"available": True, "device": backend.description, **verification}


def verify(backend: Backend, precisions: Sequence[str]) -> Verification:
    if isinstance(backend, FusedBackend):
        backend = copy(backend)
        backend.min_nms_boxes = 0  # The scenes are small, but must reach the kernels.
    errors, faults = dict.fromkeys(precisions, 0.0), []
    for precision in precisions:
        tolerance = TOLERANCES[type_name(backend.place(np.zeros(1, precision)))]
        for kind, boxes, scores in _scenes(precision):
            right, found = (
                iou(boxes, boxes, backend="cpu"),
                iou_pairs(boxes, boxes, backend=backend),
            )
            scattered = np.zeros_like(right)
            scattered[found.a, found.b] = found.iou
            differences = {
                "matrix": iou(boxes, boxes, backend=backend) - right,
                "aligned": iou(boxes[1:], boxes[:-1], aligned=True, backend=backend)
                - right.diagonal(-1),
                "pairs": scattered - right,
            }
            worst = {name: float(np.abs(values).max()) for name, values in differences.items()}
            errors[precision] = max(errors[precision], *worst.values())
            wrong = [name for name, error in worst.items() if not error <= tolerance]
            kept = (nms(boxes, scores, 0.5, backend=engine) for engine in (backend, "cpu"))
            if not np.array_equal(*kept):
                wrong.append("NMS")
            faults += [f"{precision} {kind} {name}" for name in wrong]

    base = np.array([[-22.5, -10, 25, 13.25]], np.float32)
    grids = (
        grid_anchors(base, feat_width=70, feat_height=3, spatial_scale=0.3, backend=engine)
        for engine in (backend, "cpu")
    )
    if not np.array_equal(*grids):
        faults.append("anchors")
    return Verification(not faults, errors, faults)


def _scenes(precision: str) -> Iterator[tuple[str, Floats, Floats]]:
    """Clusters of near copies, far from the origin."""
    rng = np.random.default_rng(0)
    objects = rng.uniform([5000, 9000, 20, 8, -3], [5200, 9200, 70, 30, 3], (23, 5))
    rboxes = np.repeat(objects, 3, axis=0) + rng.normal(size=(69, 5)) * [3, 3, 1, 1, 0.1]
    quads = RBOX.corners(rboxes) + rng.normal(size=(69, 8))
    dented = np.hstack([quads, rboxes[:, :2]])
    kinds = {
        "hbox": Boxes(rboxes, RBOX).bounding_boxes(),
        "rbox": rboxes,
        "quad": quads,
        "poly": dented,
    }
    for kind, boxes in kinds.items():
        yield kind, boxes.astype(precision), rng.random(len(boxes))

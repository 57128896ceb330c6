"""`obbtool backends`: which backends can run here, and whether each agrees with `cpu`."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend, FusedBackend, Unavailable, get_backend
from obbtool.core import progress
from obbtool.core.arrays import Floats, dtype_name
from obbtool.core.boxes import RBOX, Boxes
from obbtool.core.errors import one_of, printable
from obbtool.ops.anchor_grid import grid_anchors
from obbtool.ops.iou import iou, iou_pairs
from obbtool.ops.nms.functions import nms

TOLERANCES = {"float32": 1e-4, "float64": 1e-9}
"""The maximum difference from `cpu` in an overlap, by the precision that a backend computes in."""


def probe(name: str, precisions: Sequence[str]) -> dict[str, Any]:
    """Try to start a backend, and verify it in each of the precisions. Returns its JSON entry."""
    for precision in precisions:
        one_of("precision", precision, TOLERANCES)
    # Drop the backend's notice that it uses no device, because its description says so too.
    with progress.stage(f"Trying {name}"), progress.DeferredMessages().collect():
        try:
            backend = get_backend(name)
        except Unavailable as error:
            return {"available": False, "cause": error.cause, "remedy": error.remedy}
        verification = verify(backend, precisions)._asdict() if precisions else {}
    return {"available": True, "device": backend.description, **verification}


def backends_text(entries: Mapping[str, Mapping[str, Any]]) -> str:
    """A line for each backend. Below it is the result of its verification, or how to install it."""
    width = max(map(len, ["backend", *entries]))
    indent = " " * (width + 8)
    lines = [f"{'backend':{width}}  runs  on"]
    for name, entry in entries.items():
        if not entry["available"]:
            lines += [f"{name:{width}}  no    {entry['cause']}", f"{indent}{entry['remedy']}."]
            continue
        lines.append(f"{name:{width}}  yes   {entry['device']}")
        if "agrees" in entry:
            errors = ", ".join(f"{e:.0e} in {dtype}" for dtype, e in entry["errors"].items())
            faults = ", ".join(entry["faults"])
            outcome = f"DIFFERS in {faults}" if faults else "Agrees with cpu"
            lines.append(f"{indent}{outcome}: the overlaps differ by at most {errors}.")
    return "\n".join(map(printable, lines))


class Verification(NamedTuple):
    agrees: bool
    errors: dict[str, float]
    """The largest difference in an overlap, by the precision of the input."""
    faults: list[str]
    """The operations whose results differ from those of `cpu`."""


def verify(backend: Backend, precisions: Sequence[str]) -> Verification:
    """Compare a backend's overlaps, NMS and anchors with those of `cpu`."""
    if isinstance(backend, FusedBackend):
        backend = copy(backend)
        backend.min_nms_boxes = 0  # The test inputs are small, but must still run in the kernels.
    errors, faults = dict.fromkeys(precisions, 0.0), []
    for precision in precisions:
        tolerance = TOLERANCES[dtype_name(backend.place(np.zeros(1, precision)))]
        for kind, boxes, scores in _test_inputs(precision):
            overlap_errors = _overlap_errors(boxes, backend)
            errors[precision] = max(errors[precision], *overlap_errors.values())
            wrong = [name for name, error in overlap_errors.items() if not error <= tolerance]
            kept = (nms(boxes, scores, 0.5, backend=each) for each in (backend, "cpu"))
            if not np.array_equal(*kept):
                wrong.append("NMS")
            faults += [f"{precision} {kind} {name}" for name in wrong]

    base = np.array([[-22.5, -10, 25, 13.25]], np.float32)
    grids = (
        grid_anchors(base, feat_width=70, feat_height=3, spatial_scale=0.3, backend=each)
        for each in (backend, "cpu")
    )
    if not np.array_equal(*grids):
        faults.append("anchors")
    return Verification(not faults, errors, faults)


def _overlap_errors(boxes: Floats, backend: Backend) -> dict[str, float]:
    """The largest difference from `cpu`, for each way of computing overlaps."""
    expected = iou(boxes, boxes, backend="cpu")
    pairs, from_pairs = iou_pairs(boxes, boxes, backend=backend), np.zeros_like(expected)
    from_pairs[pairs.a, pairs.b] = pairs.iou
    aligned = iou(boxes[1:], boxes[:-1], aligned=True, backend=backend)
    differences = {
        "matrix": iou(boxes, boxes, backend=backend) - expected,
        "aligned": aligned - expected.diagonal(-1),
        "pairs": from_pairs - expected,
    }
    return {name: float(np.abs(values).max()) for name, values in differences.items()}


def _test_inputs(precision: str) -> Iterator[tuple[str, Floats, Floats]]:
    """Yield each kind of box, with scores. The boxes are clusters far from the origin."""
    rng = np.random.default_rng(0)
    objects = rng.uniform([5000, 9000, 20, 8, -3], [5200, 9200, 70, 30, 3], (23, 5))
    rboxes = np.repeat(objects, 3, axis=0) + rng.normal(size=(69, 5)) * [3, 3, 1, 1, 0.1]
    quads = RBOX.corners(rboxes) + rng.normal(size=(69, 8))
    kinds = {
        "hbox": Boxes(rboxes, RBOX).bounding_boxes(),
        "rbox": rboxes,
        "quad": quads,
        "poly": np.hstack([quads, rboxes[:, :2]]),  # A fifth corner at the centre makes it concave.
    }
    for kind, boxes in kinds.items():
        yield kind, boxes.astype(precision), rng.random(len(boxes))

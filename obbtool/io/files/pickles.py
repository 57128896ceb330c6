"""Advice for a pickle, which is never loaded: the lines of Python that convert it to records."""

import re
from typing import NamedTuple

from obbtool.core.errors import cli_or_python


class _Layout(NamedTuple):
    """The way in which one tool pickles its results."""

    tool: str
    signature: bytes
    """A pattern that the file's first bytes contain."""
    tables: str
    """Python that makes a table of each part of `results`."""
    caveat: str = ""


_LAYOUTS = (
    _Layout(
        "mmrotate 1.x or mmdet 3",
        rb"pred_instances",
        'table(r["pred_instances"], images=r["img_id"], class_numbers="index") for r in results',
    ),
    _Layout(
        "OpenPCDet",
        # Its files of labels have the key `gt_boxes_lidar`.
        rb"(?<!_)boxes_lidar",
        # The extra key stops `eval` from comparing these boxes with KITTI's, in the camera's frame.
        'table(r["boxes_lidar"][:, :7], box="box3d", scores=r["score"], labels=r["name"], '
        'images=r["frame_id"], extras={"box_type_3d": ["LiDAR"] * len(r["score"])}) '
        "for r in results",
    ),
    _Layout(
        "mmrotate 0.3 or mmdet 2",
        # A list of lists of arrays.
        rb"\A\x80.(\x95.{8})?(\](q.|\x94)\(?){2}(c|\x8c.)numpy",
        'table(a[:, :-1], scores=a[:, -1], labels=k, images=f"image{i}", class_numbers="index") '
        "for i, r in enumerate(results) for k, a in enumerate(r) if len(a)",
        " It has no image names, so put the name of the test set's image i in place of "
        'f"image{i}".',
    ),
)


def conversion_advice(start: bytes, path: str | None, is_gzipped: bool) -> str:
    """Say how to convert the pickle that begins with these bytes. A pipe has no `path`."""
    layout = next((x for x in _LAYOUTS if re.search(x.signature, start, re.DOTALL)), None)
    if layout is None or start.startswith(b"PK"):  # Only torch can load the zips that it saves.
        return (
            "Load it yourself, and save the boxes with obbtool.write(obbtool.Detections."
            'from_arrays(boxes, scores=scores, labels=labels, images=images), "boxes.jsonl").'
        )
    modules, opener = ("gzip, pickle", "gzip.open") if is_gzipped else ("pickle", "open")
    lines = (
        f"import {modules}, obbtool",
        f'results = pickle.load({opener}({path or "results.pkl"!r}, "rb"))',
        "table = obbtool.Detections.from_arrays",
        f"parts = [{layout.tables}]",
        'obbtool.write(obbtool.Detections.concatenate(parts), "boxes.jsonl")',
    )
    # The command line prints each message on one line.
    code = cli_or_python(command_line=" " + "; ".join(lines), python="\n" + "\n".join(lines))
    return (
        f"It looks like results from {layout.tool}.{layout.caveat} If you trust it, convert it in "
        f"Python:{code}"
    )

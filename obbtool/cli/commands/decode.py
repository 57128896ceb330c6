"""`obbtool decode`."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from obbtool.cli.options import config, pyramid, types
from obbtool.cli.options import shared as options
from obbtool.decoding.deltas import ANGLE_RANGES
from obbtool.decoding.layouts import LAYOUTS
from obbtool.decoding.pipeline import Decoding, decode_files
from obbtool.decoding.resizing import RESIZES
from obbtool.decoding.selection import ACTIVATIONS
from obbtool.files.folders import folder_files
from obbtool.files.source import InputFile
from obbtool.formats.reading import read_boxes
from obbtool.formats.shared.classes import class_names
from obbtool.formats.shared.text_lines import index_or_name

_DESIGN = [name for name in pyramid.NAMES if name != "image_size"]
_CODER: dict[str, dict[str, Any]] = {
    "--target-means": {
        "type": types.CommaList(types.Number(-1e6, 1e6)),
        "help": "Added to the deltas.  [default: 0 each]",
    },
    "--target-stds": {
        "type": types.CommaList(types.Positive()),
        "help": "What the deltas are first multiplied by.  [default: 1 each]",
    },
    "--angle-range": {
        "type": click.Choice(list(ANGLE_RANGES)),
        "default": "oc",
        "help": "The range that angles are wrapped into; oc leaves them.  [default: oc]",
    },
    "--norm-factor": {"type": types.Positive(), "help": "Take an angle's delta in this many π."},
    "--edge-swap/--no-edge-swap": {"help": "Make the longer side the width."},
    "--proj-xy/--no-proj-xy": {"help": "Take a centre's deltas along the anchor's own axes."},
    "--ctr-clamp": {"type": types.Positive(), "help": "Move no centre by more pixels than this."},
}


@click.command(
    "decode",
    epilog="""\b
Examples:
  obbtool decode --config configs/rotated-retinanet.yaml head.npz
  obbtool decode output0.npy --image-size 1024x1024 --original-size 1920x1080 --image-names P1
""",
)
@click.argument("paths", metavar="HEAD...", nargs=-1, required=True, type=types.PATH)
@options.common
@click.option(
    "--layout",
    type=click.Choice(LAYOUTS),
    help="Deltas with scores, or Ultralytics' [B, 4 + C + 1, N].  [default: a lone array is that]",
)
@click.option("--scores", type=types.INPUT, metavar="FILE", help="Scores, if HEAD is deltas alone.")
@click.option(
    "--activation",
    type=click.Choice(list(ACTIVATIONS)),
    help="What makes probabilities of the scores.  [default: sigmoid; none for ultralytics]",
)
@click.option(
    "--score-threshold",
    type=types.Number(),
    default=0.05,
    show_default=True,
    help="Keep the scores above this.",
)
@click.option(
    "--multi-label/--no-multi-label",
    default=None,
    help="Keep every class of a box, not just its best.  [default: yes; no for ultralytics]",
)
@click.option(
    "--background-label", type=types.LIMIT, metavar="INDEX", help="Drop this column of scores."
)
@click.option(
    "--level-top-k",
    type=types.LIMIT,
    default=-1,
    metavar="K",
    help="Keep the K best anchors of each level, as mmdet's nms_pre does.  [default: -1, all]",
)
@options.describing("classes")
@click.option(
    "--image-names",
    type=types.CommaList(click.STRING),
    help="A name for each image.  [default: the NPZ's 'images', or files' names, or places]",
)
@click.option(
    "--original-size",
    "original_sizes",
    type=types.CommaList(types.Pair(types.SIZE.side, needs_both=True)),
    help="Map boxes back to this WxH, or to one for each image.  [default: the NPZ's "
    "'original_sizes']",
)
@click.option(
    "--resize",
    type=click.Choice(RESIZES),
    help="How images were made to fit: padded on both sides, padded right and below, or "
    "stretched.  [default: top-left; letterbox for ultralytics]",
)
@click.option("--anchors", type=types.INPUT, metavar="FILE", help="Anchors, in place of a pyramid.")
@options.describing("angle")
@pyramid.described(lender="anchors")
@options.stack(*(click.option(flag, **how) for flag, how in _CODER.items()))
@click.option("--clip/--no-clip", help="Keep rboxes' centres, or hboxes, within --image-size.")
@options.output()
@options.precision
@options.backend
def command(paths: tuple[str, ...], output: options.Output, **values: Any) -> None:
    """Turn a detector's raw output into detections, ready for nms.

    HEAD is an NPZ of 'deltas' and 'scores', or the one array that an Ultralytics OBB model
    exports; or a folder of either. A config's anchors section describes the anchors here too.
    """
    options.check_stdin_is_read_once([*paths, values["scores"], values["anchors"]])
    output.check_names_a_table()
    if values["clip"] and not values["image_size"]:
        raise click.UsageError("--clip needs --image-size.")
    config.prefer_flags(values, ["anchors"], _DESIGN)
    if values["anchors"] and any(map(config.is_flagged, _DESIGN)):
        raise click.UsageError("give the anchors either as a file or as a pyramid.")
    has_design = not values["anchors"] and any(values[name] is not None for name in _DESIGN)

    given = list(map(InputFile, paths))
    files = [file for each in given for file in _files_of(each)]
    if values["scores"] and len(files) > 1:
        raise click.UsageError("--scores goes with one file of deltas. For several, use NPZ files.")
    coder = {name: values[name] for name in map(options.name_of, _CODER)}
    values |= {
        "levels": pyramid.design(values).levels("float64") if has_design else None,
        "anchors": values["anchors"] and read_boxes(InputFile(values["anchors"]), values["angle"]),
        "coder": coder | {"clip_to": values["image_size"] if values["clip"] else None},
        "classes": values["classes"] and class_names(values["classes"]),
        "image_names": values["image_names"] and list(map(index_or_name, values["image_names"])),
    }
    how = Decoding(**{field.name: values[field.name] for field in fields(Decoding)})
    output.write(decode_files(files, how, named_after=files != given[:1]))


def _files_of(given: InputFile) -> list[InputFile]:
    return folder_files(Path(given.name), {".npz"}, {".npy"}) if given.is_folder() else [given]

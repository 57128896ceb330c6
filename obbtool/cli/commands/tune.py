"""`obbtool tune`."""

from dataclasses import replace
from typing import Any

import click
import numpy as np

from obbtool import progress
from obbtool.analysis.tuning import GOALS, MIN_OBJECTS, tune
from obbtool.cli.options import config, types
from obbtool.cli.options import shared as options
from obbtool.cli.options.config_file import encode_config
from obbtool.cli.options.scoring import Scoring, described
from obbtool.detections import Detections
from obbtool.files.sink import STDOUT, check_targets, write_file
from obbtool.formats.base import ReadOptions
from obbtool.report import documents, experiments
from obbtool.scenes.tiles import TILE_FIELDS, parse_tile, untile

_USUAL = {"nms": 0.5, "merge": 0.1}


@click.command(
    "tune",
    epilog="""\b
Example:
  obbtool tune labelTxt/ tiles/ -o tuned.yaml
  obbtool merge tiles/ --config tuned.yaml
""",
)
@click.argument("truth_path", metavar="TRUTH", type=types.PATH)
@click.argument("detections_path", metavar="DETS", type=types.PATH)
@options.common
@click.option(
    "--goal",
    type=click.Choice(GOALS),
    default=GOALS[0],
    show_default=True,
    help="What to raise. No score threshold ever raises mAP, so only f1 sets one.",
)
@click.option(
    "--by-class/--no-by-class",
    help=f"Choose thresholds for each class that has {MIN_OBJECTS} objects or more to choose on.",
)
@click.option(
    "--holdout",
    type=types.Number(0.05, 0.95),
    default=0.5,
    show_default=True,
    help="The share of images kept back to measure the gain on.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Seeds that split.  [default: 0]",
)
@click.option("--tile-field", type=click.Choice(TILE_FIELDS), help="As for merge.")
@click.option(
    "-o", "--output", type=types.PATH, default=STDOUT, help="Write the config to a .yaml file."
)
@described()
def command(
    detections_path: str,
    tile_field: str | None,
    output: str,
    as_json: bool,
    decimals: int | None,
    scoring: Scoring,
    **search: Any,
) -> None:
    """Find the NMS and score thresholds that suit raw or per-tile detections.

    They are chosen on part of the images, and the gain is measured on the rest. The result is a
    config for nms and merge. Without -o it goes to standard output, and the tables to
    standard error.
    """
    options.check_stdin_is_read_once([scoring.truth_path, detections_path])
    check_targets([output], [scoring.truth_path, detections_path])
    config.check_can_be_written(output, sections=_USUAL)
    truth, detections = scoring.truth, scoring.read([detections_path])
    names = detections.images.used()
    are_tiles = (
        bool(names) and all(map(parse_tile, names)) and not any(map(parse_tile, truth.images.table))
    )
    # The config must name each class as nms will see it, which is without the ground truth.
    detections = replace(
        detections, extras={**detections.extras, "label": np.asarray(detections.labels)}
    )
    sides = scoring.sides(untile(detections, tile_field) if are_tiles else detections)
    usual = _USUAL["merge" if are_tiles else "nms"]
    found = tune(sides, scoring.rules, usual, **search, backend=scoring.backend)

    settings = _settings(found["chosen"], sides.detections, scoring.reading)
    sections = {
        "nms": settings,
        "merge": settings | ({"tile-field": tile_field} if tile_field else {}),
    }
    text = encode_config(sections, experiments.gain(found, None))
    if output != STDOUT:
        write_file(output, [text])
    if as_json:
        write_file(
            STDOUT,
            [
                documents.as_json(
                    found | {"config": sections},
                    decimals,
                    ["protocol", "config", "chosen", "iou", "score_threshold"],
                )
            ],
        )
    elif output != STDOUT:
        write_file(STDOUT, [f"{experiments.of_tuning(found, decimals)}\n".encode()])
    else:
        write_file(STDOUT, [text])
        for line in experiments.of_tuning(found, decimals).splitlines():
            progress.note(line)


def _settings(
    chosen: dict[str, Any], detections: Detections, reading: ReadOptions
) -> dict[str, Any]:
    """A class that should keep every score gets minus infinity, beside an overall threshold."""
    joined = detections.labels.tolist()
    spellings = dict(
        zip(joined, joined if reading.classes else detections.extras["label"], strict=True)
    )
    settings: dict[str, Any] = {"iou": chosen["iou"], "score-threshold": chosen["score_threshold"]}
    for key, option in ("iou", "class-iou"), ("score_threshold", "class-score-threshold"):
        settings[option] = [
            f"{spellings[name]}={'-inf' if own[key] is None else own[key]}"
            for name, own in chosen["classes"].items()
            if own[key] != chosen[key]
        ]
    if chosen["classes"]:
        settings |= {
            "classes": list(reading.classes or ()),
            "first-class-id": reading.first_class_id,
        }
    return {key: value for key, value in settings.items() if value not in (None, [])}

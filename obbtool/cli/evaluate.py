"""`obbtool eval`."""

from dataclasses import replace
from typing import Any

import click

from obbtool.backends import Backend
from obbtool.cli import options, types
from obbtool.evaluation.curves import AVERAGES
from obbtool.evaluation.engine import evaluate
from obbtool.evaluation.protocols import MEANS, PROTOCOLS, UNLABELLED
from obbtool.formats.base import ReadOptions
from obbtool.formats.reading import read_sources
from obbtool.formats.sink import STDOUT, check_target, write_file
from obbtool.report import metrics


@click.command(
    "eval",
    epilog="""\b
Examples:
  obbtool eval labelTxt/ results/
  obbtool merge tiles/ | obbtool eval labelTxt/ - --iou 0.5,0.75 -o metrics.json
""",
)
@click.argument("truth_path", metavar="TRUTH", type=types.PATH)
@click.argument("detections_path", metavar="DETS", type=types.PATH)
@options.common
@click.option(
    "--protocol",
    type=click.Choice(list(PROTOCOLS)),
    default="dota",
    show_default=True,
    help="Whose rules to follow.",
)
@click.option(
    "--iou",
    type=types.CommaList(types.Number(0, 1)),
    help="IoU thresholds, such as 0.5,0.75.  [default: the protocol's; 0.5 for dota]",
)
@click.option(
    "--ap",
    type=click.Choice(list(AVERAGES)),
    help="How a curve is averaged.  [default: the protocol's; 11point for dota]",
)
@click.option(
    "--mean-over",
    type=click.Choice(MEANS),
    default=MEANS[0],
    show_default=True,
    help="Average the classes that have ground truth, or all that are listed, counting the others "
    "as 0 as the DOTA devkit does.",
)
@click.option(
    "--unlabelled",
    type=click.Choice(UNLABELLED),
    default=UNLABELLED[0],
    show_default=True,
    help="What to do with detections on images that the ground truth does not list.",
)
@click.option("--allow-empty/--no-allow-empty", help="Accept an input without boxes.")
@click.option("--json/--no-json", "as_json", help="Print the metrics as JSON, not as a table.")
@click.option(
    "-o",
    "--output",
    "outputs",
    type=types.PATH,
    multiple=True,
    help="Also write the metrics to a .json file.",
)
@options.decimals("the figures")
@options.reading
@options.truth_reading("the ground truth", inherits=["angle", "classes", "image_size", "images"])
@options.backend
def command(
    truth_path: str,
    detections_path: str,
    as_json: bool,
    outputs: tuple[str, ...],
    decimals: int | None,
    reading: ReadOptions,
    truth_reading: ReadOptions,
    backend: Backend,
    **rules: Any,
) -> None:
    """Score detections against ground truth: AP by class, and mAP.

    --angle, --classes, --image-size and --images describe both sides, and the other options that
    describe input are for the detections.
    """
    options.check_stdin_is_read_once([truth_path, detections_path])
    with options.as_usage():
        writers = {path: metrics.writer_for(path) for path in outputs}
    for path in writers:
        check_target(path)

    truth = read_sources([truth_path], truth_reading)
    detections = read_sources([detections_path], replace(reading, classes=None))
    result = evaluate(truth, detections, classes=reading.classes, backend=backend, **rules)

    # Files first: they must not depend on whether anyone reads standard output to its end.
    for path, writer in writers.items():
        if path != STDOUT:
            write_file(path, [writer(result, decimals)])
    if as_json or STDOUT in writers:
        write_file(STDOUT, [metrics.as_json(result, decimals)])
    else:
        write_file(STDOUT, [f"{metrics.as_table(result, decimals)}\n".encode()])

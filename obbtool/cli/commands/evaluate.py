"""`obbtool eval`."""

from typing import Annotated

import click

from obbtool.cli.command import allow_large_pictures, command, gate
from obbtool.cli.options import types
from obbtool.cli.options.bundles import Argument, Flag, Used, switch
from obbtool.cli.options.compute import SCHEDULER, Compute
from obbtool.cli.options.reading import Reading, TruthReading
from obbtool.cli.options.results import Printing, check_outputs, saved_to
from obbtool.cli.options.scoring import ScoringRules
from obbtool.core import progress
from obbtool.core.errors import ObbError, checking_options
from obbtool.evaluation.protocols import PROTOCOLS
from obbtool.evaluation.result import ALL_PROTOCOLS, Evaluation
from obbtool.io.files.sink import STDOUT, check_targets
from obbtool.io.formats import registry
from obbtool.io.results.result import FOLDER
from obbtool.workflows.evaluate import evaluate, needs_one_machine

_PROTOCOL = {
    "type": click.Choice([*PROTOCOLS, ALL_PROTOCOLS]),
    "help": f"Whose rules to follow: {', '.join(PROTOCOLS)}; or all, for the first five and why "
    "they differ.",
}
_OUTPUTS = saved_to(
    "Also write a report: .json, .csv, .md, .html, or a folder/ for the page with all its "
    "pictures; or the curves as .pdf, .svg or .png. It may be repeated.",
    multiple=True,
)
_DETAILS = switch(
    "Also show what each kind of mistake costs, the best F1, calibration, and AP by size, aspect "
    "and angle.",
    section=Printing.section,
)
_AT_PRECISION, _AT_RECALL = (
    Flag(
        section=Printing.section,
        type=types.Number(0, 1),
        help=f"Show the details, with the score that reaches this {goal}.  [default: 0.9]",
    )
    for goal in ("precision", "recall")
)
_BY = Flag(
    section=Printing.section,
    metavar="KEY",
    help="Also score each slice of the images: by a field of the ground truth, or by a column of a "
    "CSV file of images, as in images.csv:weather.",
)
_ACROSS = switch(
    "Take all the boxes to lie on one map, whichever scenes they name.",
    section=ScoringRules.section,
)
_VERDICTS = Flag(
    section=Printing.section,
    type=types.PATH,
    metavar="FILE",
    help="Write each detection and each missed object with its verdict; - for standard output.",
)
_FAIL_UNDER = Flag(
    section=Printing.section,
    type=types.Number(0, 1),
    metavar="MAP",
    help="Exit with 3 if the mAP is below this. For scene text it is the F1.",
)


@command(
    "eval",
    examples=[
        "obbtool eval labelTxt/ results/ --details -o report.html",
        "obbtool eval labelTxt/ results/ --by images.csv:weather -o curves.pdf",
        "obbtool eval labelTxt/ results/ --protocol all",
        "obbtool eval data.yaml runs/obb/val --protocol ultralytics",
        "obbtool merge tiles/ | obbtool eval labelTxt/ - --iou 0.5,0.75 --fail-under 0.7",
        "obbtool eval survey.shp ships.gpkg --area surveyed.gpkg --across-images",
    ],
)
def main(
    truth: Annotated[str, Argument("TRUTH")],
    detections: Annotated[tuple[str, ...], Argument("DETS...", nargs=-1)],
    rules: Annotated[ScoringRules, Used(changes={"protocol": _PROTOCOL})],
    across_images: Annotated[bool, _ACROSS],
    outputs: Annotated[tuple[str, ...], _OUTPUTS],
    details: Annotated[bool, _DETAILS],
    at_precision: Annotated[float | None, _AT_PRECISION],
    at_recall: Annotated[float | None, _AT_RECALL],
    by: Annotated[str | None, _BY],
    verdicts: Annotated[str | None, _VERDICTS],
    fail_under: Annotated[float | None, _FAIL_UNDER],
    printing: Printing,
    reading: Annotated[Reading, Used("Describing the detections")],
    truth_reading: TruthReading,
    compute: Compute,
    scheduler: Annotated[str | None, SCHEDULER],
) -> None:
    """Score detections against ground truth: AP by class, and mAP.

    TRUTH may be a data set's data.yaml or root folder, and DETS a run's folder. Several DETS are
    parts of one detector's output. --classes, --angle, --image-size, --images, --crs, --to-crs,
    --split and --recursive describe both sides.
    """
    printing = printing.replace(json=printing.json or STDOUT in outputs)
    reports = [path for path in outputs if path != STDOUT]
    inputs = [truth, *detections, *rules.files]
    check_outputs(Evaluation, reports, inputs)
    _prepare(reports, verdicts, inputs, printing, bool(scheduler))
    result = evaluate(
        truth,
        detections,
        details=details,
        at_precision=at_precision,
        at_recall=at_recall,
        by=by,
        across_images=across_images,
        **rules.keywords(),
        **reading.keywords(),
        **truth_reading.keywords(),
        scheduler=compute.on_cluster(scheduler) if scheduler else None,
        backend=None if scheduler else compute.here(),
    )
    # Files first: they must not depend on whether anyone reads standard output to its end.
    for path in reports:
        result.save(path, decimals=printing.decimals)
    with gate(fail_under is None or _passes(result, fail_under)):
        if verdicts:
            from obbtool.io.writing import write

            write(result.verdicts, verdicts)
        if verdicts != STDOUT:
            printing.show(result)


@checking_options()
def _check_verdicts(path: str, printing: Printing) -> None:
    if path == STDOUT and printing.json:
        raise ObbError("standard output can take the verdicts or the JSON, not both.")
    if not registry.named(registry.implied_by(path)).holds_extras:
        raise ObbError(f"{path} could not hold the verdicts. Name a .jsonl or .csv file.")


def _prepare(
    reports: list[str],
    verdicts: str | None,
    inputs: list[str],
    printing: Printing,
    on_cluster: bool,
) -> None:
    """Refuse the outputs that could not be made, before the work."""
    has_page = any(Evaluation._suffix_for(path) in (".html", FOLDER) for path in reports)
    if on_cluster and (verdicts or has_page):
        raise needs_one_machine("--verdicts" if verdicts else "an HTML report")
    if verdicts:
        _check_verdicts(verdicts, printing)
        check_targets([verdicts], [*inputs, *reports])
    if has_page:
        allow_large_pictures()


def _passes(result: Evaluation, least: float) -> bool:
    name, value = ("mAP", result.map) if result.protocol.expects_scores else ("F1", result.f1)
    if value is not None and value >= least - 1e-12:
        return True
    shown = "missing" if value is None else f"{value:.6g}"
    progress.note(f"Failed: the {name} is {shown}, and must reach {least:g}.")
    return False

"""`obbtool eval`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from obbtool import progress
from obbtool.cli.options import shared as options
from obbtool.cli.options import types
from obbtool.cli.options.scoring import Scoring, described
from obbtool.evaluation.metrics import Evaluation
from obbtool.evaluation.summary import summarise
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.files.sink import STDOUT, check_targets, write_file
from obbtool.formats import registry
from obbtool.formats.writing import write
from obbtool.report import metrics

if TYPE_CHECKING:
    from obbtool.cluster.tasks import Scheduler


@click.command(
    "eval",
    epilog="""\b
Examples:
  obbtool eval labelTxt/ results/ --details -o report.html
  obbtool eval labelTxt/ results/ --protocol all
  obbtool merge tiles/ | obbtool eval labelTxt/ - --iou 0.5,0.75 -o metrics.json --fail-under 0.7
""",
)
@click.argument("truth_path", metavar="TRUTH", type=types.PATH)
@click.argument("detections_path", metavar="DETS", type=types.PATH)
@options.common
@click.option(
    "--details/--no-details",
    "wants_details",
    help="Also show what each kind of mistake costs, the best F1, and AP by size, aspect and "
    "angle.",
)
@click.option(
    "-o",
    "--output",
    "outputs",
    type=types.PATH,
    multiple=True,
    help="Also write a report: .json, .csv, .md or .html. It may be repeated.",
)
@click.option(
    "--verdicts",
    type=types.PATH,
    metavar="FILE",
    help="Write each detection and each missed object with its verdict; - for standard output.",
)
@click.option(
    "--fail-under",
    type=types.Number(0, 1),
    metavar="MAP",
    help="Exit with 3 if the mAP is below this. Under icdar15 it is the F1.",
)
@options.scheduler
@described(with_all=True)
def command(
    detections_path: str,
    wants_details: bool,
    outputs: tuple[str, ...],
    verdicts: str | None,
    fail_under: float | None,
    scheduler: "Scheduler | None",
    as_json: bool,
    decimals: int | None,
    scoring: Scoring,
) -> None:
    """Score detections against ground truth: AP by class, and mAP.

    --angle, --classes, --image-size and --images describe both sides, and the other options that
    describe input are for the detections.
    """
    options.check_stdin_is_read_once([scoring.truth_path, detections_path])
    as_json |= STDOUT in outputs
    if verdicts == STDOUT and as_json:
        raise click.UsageError("standard output can take the verdicts or the JSON, not both.")
    with options.as_usage():
        writers = {path: metrics.writer_for(path) for path in outputs if path != STDOUT}
        if registry.implied_by(verdicts or STDOUT) in ("task1", "npy"):
            raise click.UsageError(
                f"{verdicts} could not hold the verdicts. Name a .jsonl or .csv file."
            )
    check_targets([*writers, verdicts], [scoring.truth_path, detections_path])

    if scheduler:
        if wants_details or verdicts or scoring.is_survey or metrics.as_html in writers.values():
            raise click.UsageError(
                "--details, --verdicts, --protocol all and HTML need every detection in one place, "
                "so they cannot go with --scheduler."
            )
        report = full = metrics.Report(_on_cluster(scheduler, detections_path, scoring), decimals)
    else:
        matches = match_detections(scoring.sides(detections_path), scoring.rules, scoring.backend)
        report = full = _report(matches, scoring, decimals)
        if wants_details or any(writer in metrics.WANT_DETAILS for writer in writers.values()):
            full = _with_details(report, matches)
        report = full if wants_details else report

    # Files first: they must not depend on whether anyone reads standard output to its end.
    for path, writer in writers.items():
        write_file(path, [writer(full if writer in metrics.WANT_DETAILS else report)])
    passes = fail_under is None or _passes(report.result, fail_under)
    try:
        if verdicts:
            from obbtool.analysis.mistakes import Mistakes

            mistakes = full.details.mistakes if full.details else Mistakes.of(matches)
            write(mistakes.as_records(), verdicts)
        if verdicts != STDOUT:
            text = metrics.as_json(report) if as_json else f"{metrics.as_text(report)}\n".encode()
            write_file(STDOUT, [text])
    except BrokenPipeError as error:  # A closed pipe must not open the gate.
        raise error if passes else options.GateFailed() from None
    if not passes:
        raise options.GateFailed


def _on_cluster(scheduler: "Scheduler", path: str, scoring: Scoring) -> Evaluation:
    from obbtool.cluster.evaluation import evaluate_shards
    from obbtool.cluster.tasks import shards_of

    shards = shards_of([path], replace(scoring.reading, classes=None))
    return evaluate_shards(scheduler, shards, scoring.sides, scoring.rules)


def _report(matches: Matches, scoring: Scoring, decimals: int | None) -> metrics.Report:
    pictures = scoring.reading.images or scoring.truth_reading.images
    report = metrics.Report(summarise(matches), decimals, pictures=pictures)
    if not scoring.is_survey:
        return report
    from obbtool.analysis.protocol_gap import survey

    found = survey(matches.inputs, scoring.rules, scoring.max_dets, scoring.backend)
    return replace(report, survey=found)


def _with_details(report: metrics.Report, matches: Matches) -> metrics.Report:
    from obbtool.analysis.details import Details

    details = Details.of(matches)
    return replace(
        report, result=replace(report.result, details=details.to_dict()), details=details
    )


def _passes(result: Evaluation, least: float) -> bool:
    name, value = ("mAP", result.map) if result.protocol.expects_scores else ("F1", result.f1)
    if value is not None and value >= least - 1e-12:
        return True
    progress.note(
        f"Failed: the {name} is {'missing' if value is None else f'{value:.6g}'}, and must reach "
        f"{least:g}."
    )
    return False

"""`obbtool eval`."""

from contextlib import suppress
from typing import Annotated

from obbtool.cli import types
from obbtool.cli.command import command, gate
from obbtool.cli.flags import Argument, Flag, Keywords, change_all
from obbtool.cli.options import OUTPUT, ComputeOptions, SchedulerOption, allow_large_images
from obbtool.cli.report import Report, report_flags
from obbtool.cli.scoring import EVAL_FLAGS, READING_FLAGS, scoring_inputs
from obbtool.core import progress
from obbtool.core.arguments import as_in_range
from obbtool.core.classes import name_normaliser
from obbtool.core.errors import ObbError, OptionError, quote, quote_list
from obbtool.evaluation.result import Evaluation
from obbtool.io.files.sink import STDOUT, check_targets
from obbtool.io.formats import registry
from obbtool.io.results.result import FOLDER
from obbtool.io.writing import write
from obbtool.workflows.evaluate import evaluate, needs_one_machine

_BREAKDOWNS = {key: EVAL_FLAGS[key] for key in ("details", "at_precision", "at_recall", "by")}
_REPORT = report_flags(
    "Also write a report: .html, .json, .csv or .md. A folder/ gets the HTML page with all its "
    "images, and .pdf, .svg or .png gets the precision-recall curves. You can repeat this option.",
    multiple=True,
)
_VERDICTS = Flag(
    "Write each detection and each missed object with its verdict, such as true positive or false "
    "positive. If PATH is -, they go to standard output instead of the table.",
    types.PATH,
)
_FAIL_UNDER = Flag(
    "Exit with status 3 if the mAP is below this. To set a minimum AP for some classes too, write "
    "0.8,harbor=0.2. For scene text, the F1 is tested instead.",
    types.FLOORS,
    metavar="MAP",
    multiple=True,
    finish=types.join_by_class,
)


@command(
    "eval",
    common="--protocol --iou --details --by -o --json --fail-under --classes --images --split",
    examples=[
        "obbtool eval data.yaml runs/obb/val --protocol ultralytics",
        "obbtool eval labelTxt/ results/ --details -o report.html",
        "obbtool eval labelTxt/ results/ --by images.csv:weather -o curves.pdf",
        "obbtool eval labelTxt/ results/ --protocol all",
        "obbtool merge tiles/ | obbtool eval labelTxt/ - --iou 0.5,0.75 --fail-under 0.7",
        "obbtool eval survey.shp ships.gpkg --area surveyed.gpkg --across-images",
    ],
)
def main(
    truth: Annotated[str, Argument("TRUTH")],
    detections: Annotated[tuple[str, ...], Argument("DETS...")],
    options: Annotated[Keywords, EVAL_FLAGS | change_all(_BREAKDOWNS, section=OUTPUT)],
    report: Annotated[Report, _REPORT],
    verdicts: Annotated[str | None, _VERDICTS],
    fail_under: Annotated[dict[str | None, float] | None, _FAIL_UNDER],
    reading: Annotated[Keywords, READING_FLAGS],
    compute: ComputeOptions,
    scheduler: SchedulerOption,
) -> None:
    """Score detections against ground truth: AP by class, and mAP.

    TRUTH may be a data set's data.yaml or root folder, and DETS may be the folder of a run. Several
    DETS are read as parts of one detector's output. These options describe both inputs: --classes,
    --angle, --image-size, --images, --crs, --to-crs, --split and --recursive.
    """
    floors = {name: as_in_range(v, "fail_under", 0, 1) for name, v in (fail_under or {}).items()}
    report = report.with_stdout_as_json()
    inputs = [truth, *detections, *scoring_inputs(options)]
    report.check(Evaluation, inputs)
    has_page = any(Evaluation._suffix_for(path) in (".html", FOLDER) for path in report.paths)
    if scheduler and (verdicts or has_page):
        raise needs_one_machine("--verdicts" if verdicts else "an HTML report")
    if verdicts:
        _check_verdicts(verdicts, report)
        check_targets([verdicts], [*inputs, *report.paths])
    if has_page:
        allow_large_images()

    result = evaluate(
        truth,
        detections,
        **options,
        **reading,
        scheduler=compute.on_cluster(scheduler) if scheduler else None,
        backend=None if scheduler else compute.local_backend(),
    )
    report.save(result)
    failures = [text for item in floors.items() if (text := _describe_failure(result, *item))]
    for failure in failures:
        progress.note(f"Failed: {failure}")
    with gate(not failures):
        if verdicts:
            write(result.verdicts, verdicts)
        if verdicts != STDOUT:
            report.print(result)


def _check_verdicts(path: str, report: Report) -> None:
    if path == STDOUT and report.json:
        raise OptionError(
            "--verdicts and --json cannot both write to standard output. Give --verdicts a file "
            "name."
        )
    with suppress(ObbError):  # For an unknown extension, it would suggest --to, which eval lacks.
        if registry.load_format(registry.format_for_path(path)).holds_extras:
            return
    raise OptionError(f"--verdicts cannot write to {path}. Use a .jsonl or .csv file.")


def _describe_failure(result: Evaluation, name: str | None, minimum: float) -> str | None:
    """Why a class, or all classes if `name` is None, fails its floor. None if it passes."""
    uses_ap = result.protocol.expects_scores
    if name is None:
        metric, value = (result.protocol.map_name, result.map) if uses_ap else ("F1", result.f1)
    elif counts := result.classes.get(str(name_normaliser(result.classes)(name))):
        metric, value = ("AP", counts.ap) if uses_ap else ("F1", counts.f1)
        metric += f" of {quote(name)}"
    else:
        return f"there is no class {quote(name)}. The classes are {quote_list(result.classes, 20)}."
    if value is not None and value >= minimum - 1e-12:
        return None
    shown = "missing" if value is None else f"{value:.6g}"
    return f"the {metric} is {shown}, but must be at least {minimum:g}."

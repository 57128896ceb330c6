"""`obbtool anchors --coverage` and `--fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from obbtool import progress
from obbtool.anchors.assignment import Assigner
from obbtool.anchors.grid import Level
from obbtool.anchors.pyramid import Pyramid
from obbtool.backends import Backend
from obbtool.cli.options import config, types
from obbtool.cli.options import shared as options
from obbtool.files.sink import STDOUT, is_stream, write_file
from obbtool.formats.reading import read_sources

if TYPE_CHECKING:
    from obbtool.anchors.coverage import Coverage

_THRESHOLD = types.Number(0.01, 1)

described = options.stack(
    click.option(
        "--coverage",
        type=types.INPUT,
        metavar="TRUTH",
        help="Report how well the anchors cover these labels, by class and size.",
    ),
    click.option(
        "--fit",
        type=types.INPUT,
        metavar="TRUTH",
        help="Propose scales, ratios and rotations for these labels, as a config.",
    ),
    click.option(
        "--per-cell",
        type=click.IntRange(1, 200),
        metavar="N",
        help="The most anchors that --fit may put in a cell.  [default: as many as there are]",
    ),
    click.option(
        "--pos-iou",
        type=_THRESHOLD,
        default=Assigner.pos_iou,
        show_default=True,
        help="From this IoU up, an anchor reaches an object and is a positive.",
    ),
    click.option(
        "--neg-iou",
        type=_THRESHOLD,
        default=Assigner.neg_iou[1],
        show_default=True,
        help="Below this an anchor is background, and between the two it is ignored.",
    ),
    click.option(
        "--match-low-quality/--no-match-low-quality",
        default=True,
        help="Let each object claim its best anchors, even below --pos-iou.  [default: yes]",
    ),
    click.option(
        "--min-pos-iou",
        type=types.Number(0, 1),
        default=Assigner.min_pos_iou,
        help="The least IoU for such a claim.  [default: 0]",
    ),
    click.option(
        "--assign-all/--no-assign-all",
        default=True,
        help="Claim all the anchors that tie for best, not just the first.  [default: yes]",
    ),
    click.option(
        "--upright/--no-upright",
        help="Take each object as the hbox round it, as a horizontal RPN does.",
    ),
    click.option("--json/--no-json", "as_json", help="Print the report as JSON, not as a table."),
    options.descriptions,
)


def run(
    levels: list[Level],
    design: Pyramid | None,
    values: dict[str, Any],
    output: options.Output,
    backend: Backend,
) -> None:
    """Measure the levels, and if asked fit the design that made them."""
    from obbtool.anchors.coverage import Scene, measure
    from obbtool.anchors.fitting import fit

    _check_usage(design, values, output)
    assigner = Assigner(
        neg_iou=(0, values["neg_iou"]),
        **{
            key: values[key]
            for key in ("pos_iou", "min_pos_iou", "match_low_quality", "assign_all")
        },
    )
    truth = read_sources([values["coverage"] or values["fit"]], options.truth_alone(values))
    (across, down), (x_stride, y_stride) = levels[0].cells, levels[0].stride
    size = design.image_size if design else (across * x_stride, down * y_stride)
    scene = Scene.of(truth, size, values["upright"])
    before = measure(scene, levels, assigner, backend)
    if design is None or not values["fit"]:
        _report(before, values["as_json"], output)
        return

    budget = values["per_cell"] or design.per_cell
    fitted = fit(scene, design, budget, assigner.pos_iou, values["upright"], backend)
    after = measure(scene, fitted.levels("float64"), assigner, backend)
    if design.per_cell <= budget and not after.is_better_than(before):
        progress.note("Nothing better was found, so the design stays as it is.")
        fitted, after = design, before
    _report_fit(before, after, fitted, values, output)


def _check_usage(design: Pyramid | None, values: dict[str, Any], output: options.Output) -> None:
    if values["fit"] and values["coverage"]:
        raise click.UsageError("choose one of --coverage and --fit, which shows coverage too.")
    if values["fit"] and design is None:
        raise click.UsageError("--fit works on a pyramid. Give --strides in place of --base.")
    if output.format:
        raise click.UsageError("--to is for anchors, not for a report or a config.")
    if values["fit"]:
        config.check_can_be_written(output.path, sections=["anchors"])
    elif not (is_stream(output.path) or Path(output.path).suffix.lower() == ".json"):
        raise click.UsageError("the report's name must end with .json.")


def _report(result: "Coverage", as_json: bool, output: options.Output) -> None:
    from obbtool.report import coverage, documents

    decimals = output.decimals.coordinates
    if as_json or output.path != STDOUT:
        write_file(output.path, [documents.as_json(result.to_dict(), decimals, ["assigner"])])
    if not as_json:
        write_file(STDOUT, [f"{coverage.as_table(result, decimals)}\n".encode()])


def _report_fit(
    before: "Coverage",
    after: "Coverage",
    design: Pyramid,
    values: dict[str, Any],
    output: options.Output,
) -> None:
    from obbtool.cli.options.config_file import encode_config
    from obbtool.report import coverage, documents

    rules = vars(after.assigner) | {"neg_iou": values["neg_iou"], "upright": values["upright"]}
    usual = vars(Assigner()) | {"neg_iou": Assigner.neg_iou[1], "upright": False}
    changed = {key.replace("_", "-"): rules[key] for key in rules if rules[key] != usual[key]}
    sections = {"anchors": coverage.settings(design) | changed}
    text = encode_config(sections, coverage.headline(before, after))
    if not (values["as_json"] and output.path == STDOUT):
        write_file(output.path, [text])

    decimals = output.decimals.coordinates
    if values["as_json"]:
        document = {"config": sections, "before": before.to_dict(), "after": after.to_dict()}
        write_file(STDOUT, [documents.as_json(document, decimals, ["config", "assigner"])])
        return
    comparison = coverage.as_comparison(before, after, decimals)
    if output.path == STDOUT:
        for line in comparison.splitlines():
            progress.note(line)
    else:
        write_file(STDOUT, [f"{comparison}\n\nWrote to {output.path}:\n".encode(), text])

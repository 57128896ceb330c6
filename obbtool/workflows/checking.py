"""`check`: faults in labels or detections, and what each class is like."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.arguments import as_number
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, OptionError, counted, option, warn
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.joining import JoinRules
from obbtool.io.options import Source, TableLike, described_apart
from obbtool.io.results.model import Block
from obbtool.io.results.result import Result
from obbtool.workflows.audit import audit_blocks
from obbtool.workflows.check import Audit, audit, with_positive_sides
from obbtool.workflows.label_errors import Disagreements, suspects

CONFIDENT = 0.5
_FOR_BOTH = ("angle", "classes", "image_size", "images", "precision", "recursive", "crs", "to_crs")


class CheckResult(Result):
    """What `check` found. `save` writes .json.

    Attributes
    ----------
    errors, warnings : int
        How many findings there are of each severity. `to_dict()["findings"]` lists them.
    """

    def __init__(self, found: Audit) -> None:
        self._audit = found
        self.errors, self.warnings = found.count("error"), found.count("warning")

    @property
    def suspects(self) -> Detections:
        """The detections behind the likely label errors, likeliest first.

        Their `extras` are `verdict` (the kind of finding), `truth_label` and `description`.
        """
        if self._audit.disagreements is None:
            raise needs_detections("suspects")
        return self._audit.disagreements.table()

    def to_dict(self) -> dict[str, Any]:
        """Every finding and each class's figures, as `obbtool check --json` prints them."""
        return self._audit.to_dict()

    def _blocks(self, decimals: int | None) -> list[Block]:
        return audit_blocks(self._audit, decimals)


def needs_detections(keyword: str) -> OptionError:
    return OptionError(f"{option(keyword)} needs detections. Pass {option('against')} with them.")


def check(
    boxes: TableLike,
    *,
    against: TableLike | None = None,
    score_threshold: float | None = None,
    backend: str | Backend | None = None,
    **reading: Any,
) -> CheckResult:
    """Look for faults in labels or detections, such as self-crossing or duplicated boxes.

    Parameters
    ----------
    boxes : Detections or path
        A path may hold what `read` refuses: negative sides, and angles too large for radians.
    against : Detections or path, optional
        A detector's results. Where it is confident and disagrees, a label is likely to be missing,
        wrong or loose.
    score_threshold : float, default 0.5
        The detections above this are confident.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **reading
        The keywords of `read`. With `image_size` or `images`, boxes outside their image are found.
        With the prefix `against_`, each describes the detections alone.

    Returns
    -------
    CheckResult

    Examples
    --------
    >>> result = check(Detections.from_arrays([[0, 0, 4, 2], [0, 0, 4, 2], [5, 5, 5, 9]]))
    >>> [finding["kind"] for finding in result.to_dict()["findings"]]
    ['zero-area', 'duplicate']
    """
    if against is None and score_threshold is not None:
        raise needs_detections("score_threshold")
    floor = CONFIDENT if score_threshold is None else as_number(score_threshold, "score_threshold")
    engine, (theirs, own) = get_backend(backend), described_apart(reading, _FOR_BOTH, "against_")
    table = Source.of(boxes, own.replace(is_lenient=True)).read()
    if not (len(table) or table.images.table):
        raise ObbError("there is nothing to check, which is what a failed earlier stage sends.")
    with progress.stage(f"Checking {counted(len(table), 'box')}"):
        found = audit(table, engine)
    if against is None:
        return CheckResult(found)

    detections = Source.of(against, theirs.replace(classes=None)).read()
    rules = JoinRules(theirs.classes or (), unlabelled="skip", truth_prefix="")
    labels, confident = _joined(with_positive_sides(table), detections, rules, floor)
    disagreements = Disagreements(labels, confident, suspects(labels, confident, engine))
    return CheckResult(replace(found, disagreements=disagreements))


def _joined(
    labels: Detections, detections: Detections, rules: JoinRules, floor: float
) -> tuple[Detections, Detections]:
    """The labels, and the confident detections on their images."""
    if not len(detections):
        raise ObbError(
            f"{option('against')} has no detections, which is what a failed earlier stage sends."
        )
    inputs = Inputs.of(labels, detections, rules)
    confident = inputs.detections[inputs.detections.required_scores() > floor]
    if not len(confident):
        warn(
            f"no detection scores above {floor:g}, so no label was doubted. Lower "
            f"{option('score_threshold')}."
        )
    return inputs.truth, confident

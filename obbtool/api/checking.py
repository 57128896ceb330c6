"""`check`: faults in labels or detections, and what each class is like."""

from __future__ import annotations

from typing import Any

from obbtool import progress
from obbtool.analysis.audit import Audit, audit
from obbtool.api.inputs import Source, TableLike, described
from obbtool.api.results import Result
from obbtool.backends import Backend, get_backend
from obbtool.errors import ObbError, counted
from obbtool.report.audit import audit_blocks
from obbtool.report.model import Block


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

    def to_dict(self) -> dict[str, Any]:
        """Every finding and each class's figures, as `obbtool check --json` prints them."""
        return self._audit.to_dict()

    def _blocks(self, decimals: int | None) -> list[Block]:
        return audit_blocks(self._audit, decimals)


def check(boxes: TableLike, *, backend: str | Backend | None = None, **reading: Any) -> CheckResult:
    """Look for faults in labels or detections, such as self-crossing or duplicated boxes.

    Parameters
    ----------
    boxes : Detections or path
        A path may hold what `read` refuses: negative sides, and angles too large for radians.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **reading
        The keywords of `read`. With `image_size` or `images`, boxes outside their image are found.

    Returns
    -------
    CheckResult

    Examples
    --------
    >>> result = check(Detections.from_arrays([[0, 0, 4, 2], [0, 0, 4, 2], [5, 5, 5, 9]]))
    >>> [finding["kind"] for finding in result.to_dict()["findings"]]
    ['zero-area', 'duplicate']
    """
    engine = get_backend(backend)
    table = Source.of(boxes, described(reading).replace(is_lenient=True)).read()
    if not (len(table) or table.images.table):
        raise ObbError("there is nothing to check, which is what a failed earlier stage sends.")
    with progress.stage(f"Checking {counted(len(table), 'box')}"):
        return CheckResult(audit(table, engine))

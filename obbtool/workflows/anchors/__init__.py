"""How well anchors suit a data set, and better ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from numpy.typing import ArrayLike

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.arguments import as_count, split_keywords
from obbtool.core.errors import OptionError, counted, flag_name, option
from obbtool.io.options import READ_KEYWORDS, described
from obbtool.io.reading import Source
from obbtool.io.results.config import encode_config
from obbtool.io.results.model import Block, Section, figure
from obbtool.io.results.result import ConfigResult, Result
from obbtool.ops.anchor_pyramid import Pyramid, PyramidKeywords
from obbtool.ops.assignment import Assigner
from obbtool.ops.tables import TableLike
from obbtool.workflows.anchor_design import Design, GridKeywords, design_of
from obbtool.workflows.anchors.coverage import Coverage, Scene, measure_coverage
from obbtool.workflows.anchors.fitting import fit

# JOINED from workflows.anchors.report_coverage: How anchors cover labelled objects, as tables; and
# a fitted design as a config.


_COLUMNS = {
    "recall": "recall",
    "mean_best_iou": "mean best IoU",
    "positives_per_object": "positives",
    "unreached": "unreached",
    "unassigned": "unassigned",
}
_WORST_SHOWN = 5


def coverage_blocks(coverage: Coverage, decimals: int | None) -> list[Block]:
    """By class and by size, and then the objects that fare worst."""

    def rows(parts: dict[str, dict[str, Any]]) -> list[list[str]]:
        return [
            [name, *(_cell(figures, key, decimals) for key in ("objects", *_COLUMNS))]
            for name, figures in parts.items()
        ]

    header = ["class or size", "objects", *_COLUMNS.values()]
    classes, sizes, (total,) = map(rows, _sections(coverage))
    blocks: list[Block] = [
        Section("", header, classes, total, more_rows=sizes),
        "Recall is the fraction of objects that some anchor reaches, with IoU >= "
        f"{coverage.assigner.pos_iou:g}.",
        "Positives are the anchors assigned to an object, on average; an unassigned object has "
        "none.",
    ]
    if worst := coverage.unreached(_WORST_SHOWN):
        unreached = counted(coverage.figures()["unreached"], "unreached object")
        blocks += ["", f"The worst of {unreached}:"]
        blocks += [
            f"  {found['place']}: {found['label'] or 'object'}, {found['size']:.0f} px, best "
            f"IoU {figure(found['best_iou'], decimals)}"
            for found in worst
        ]
    return blocks


def fit_blocks(before: Coverage, after: Coverage, decimals: int | None) -> list[Block]:
    """The main figures of two designs, side by side."""
    keys = list(_COLUMNS)[:3]

    def rows(old: dict[str, dict[str, Any]], new: dict[str, dict[str, Any]]) -> list[list[str]]:
        return [
            [
                name,
                _cell(old[name], "objects", decimals),
                *(_cell(side[name], key, decimals) for key in keys for side in (old, new)),
            ]
            for name in old
        ]

    header = ["class or size", "objects", *(h for key in keys for h in (_COLUMNS[key], "fitted"))]
    costs = f"Anchors per cell: {before.per_cell} before, {after.per_cell} fitted."
    classes, sizes, (total,) = map(rows, _sections(before), _sections(after))
    return [Section("", header, classes, total, more_rows=sizes), costs]


def fit_summary(before: Coverage, after: Coverage) -> str:
    old, new = before.figures(), after.figures()
    return (
        f"Fitted to {counted(new['objects'], 'object')}. Best possible recall "
        f"{figure(new['recall'])}, from {figure(old['recall'])}; mean best IoU "
        f"{figure(new['mean_best_iou'])}, from {figure(old['mean_best_iou'])}."
    )


def pyramid_settings(design: Pyramid) -> dict[str, Any]:
    """The options that reproduce a design, without those left at their defaults."""

    def spelt(value: Any, is_pair: bool) -> Any:
        if is_pair:
            width, height = (spelt(side, False) for side in value)
            return width if width == height else f"{width}x{height}"
        return int(value) if isinstance(value, float) and value.is_integer() else value

    options = {"image-size": "{:.0f}x{:.0f}".format(*design.image_size)}
    for field in fields(design)[1:]:
        if (value := getattr(design, field.name)) != field.default or field.name == "ratios":
            if isinstance(value, tuple):
                value = [spelt(item, isinstance(item, tuple)) for item in value]
            options[field.name.replace("_", "-")] = value
    return options


def _sections(coverage: Coverage) -> list[dict[str, dict[str, Any]]]:
    sizes = {f"{name} px": figures for name, figures in coverage.by_size().items()}
    return [coverage.by_class(), sizes, {"all": coverage.figures()}]


def _cell(figures: dict[str, Any], key: str, decimals: int | None) -> str:
    if isinstance(figures[key], int):
        return f"{figures[key]:,}"
    return figure(figures[key], 1 if decimals is None and key.startswith("pos") else decimals)


# JOINED from workflows.anchors: How well anchors suit a data set, and better ones.


MAX_FITTED_PER_CELL = 200


class AnchorCoverage(Result):
    """What `anchor_coverage` measured. `save` writes .json.

    Attributes
    ----------
    recall : float
        The best possible recall: the fraction of objects that some anchor reaches with `pos_iou`.
    """

    _settings = ("assigner",)

    def __init__(self, coverage: Coverage) -> None:
        self._coverage, self.recall = coverage, coverage.figures()["recall"]

    def to_dict(self) -> dict[str, Any]:
        """The figures by class and by size, as `obbtool anchors --coverage --json` prints them."""
        return self._coverage.to_dict()

    def _blocks(self, decimals: int | None) -> list[Block]:
        return coverage_blocks(self._coverage, decimals)


class AnchorFit(ConfigResult):
    """What `fit_anchors` proposes. `save` writes a config for `anchors` and `decode`.

    Attributes
    ----------
    keywords : dict
        The fitted anchors as keywords for `pyramid_anchors`, `anchor_coverage` or `decode`.
    before, after : AnchorCoverage
        The coverage of the anchors given, and of the fitted ones.
    """

    _settings = ("config", "assigner")
    _sections = ("anchors",)

    def __init__(self, before: Coverage, after: Coverage, pyramid: Pyramid, upright: bool) -> None:
        self.before, self.after, self.keywords = (
            AnchorCoverage(before),
            AnchorCoverage(after),
            dict(vars(pyramid)),
        )
        self._pair, self._pyramid, self._upright = (before, after), pyramid, upright

    def to_dict(self) -> dict[str, Any]:
        """The config and both coverages, as `obbtool anchors --fit --json` prints them."""
        return {
            "config": self._config(),
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
        }

    def _config(self) -> dict[str, Any]:
        def settings(assigner: Assigner, upright: bool) -> dict[str, Any]:
            return vars(assigner) | {"neg_iou": assigner.neg_iou[1], "upright": upright}

        usual, own = settings(Assigner(), False), settings(self._pair[1].assigner, self._upright)
        changed = {flag_name(key): value for key, value in own.items() if value != usual[key]}
        return {"anchors": pyramid_settings(self._pyramid) | changed}

    def _blocks(self, decimals: int | None) -> list[Block]:
        return fit_blocks(*self._pair, decimals)

    def _encoded(self, suffix: str, decimals: int | None) -> bytes:
        return encode_config(self._config(), fit_summary(*self._pair))


def anchor_coverage(
    truth: TableLike,
    *,
    image_size: ArrayLike | None = None,
    strides: ArrayLike | None = None,
    scales: ArrayLike | None = None,
    ratios: ArrayLike | None = None,
    rotations: ArrayLike | None = None,
    pos_iou: float = 0.5,
    neg_iou: float = 0.4,
    min_pos_iou: float = 0.0,
    match_low_quality: bool = True,
    assign_all: bool = True,
    upright: bool = False,
    backend: str | Backend | None = None,
    **more: Any,
) -> AnchorCoverage:
    """Measure how well anchors cover labelled objects, under mmdet's max-IoU assignment.

    Parameters
    ----------
    truth : Detections or path
        The labelled objects, in pixels. Normalised ones are scaled by `images` or `image_size`.
    image_size, strides, scales, ratios, rotations
        As for `pyramid_anchors`. Without scales, RetinaNet's anchors fill in what is missing. The
        default size is 1024, and the anchors continue over any larger image.
    pos_iou : float, default 0.5
        From this IoU up, an anchor reaches an object and is a positive.
    neg_iou : float, default 0.4
        Below this an anchor is background, and between the two it is ignored.
    min_pos_iou : float, default 0
        The least IoU at which an object may claim its best anchors.
    match_low_quality : bool, default True
        Let each object claim its best anchors, even below `pos_iou`.
    assign_all : bool, default True
        Claim all the anchors that tie for best, and not just the first.
    upright : bool, default False
        Take each object as its bounding box, as a horizontal RPN does.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **more
        The other keywords of `pyramid_anchors`, and those of `read`. In place of a pyramid, `base`,
        `feat_size`, `spatial_scale` and `quant_scale` describe one grid, as for `grid_anchors`.

    Returns
    -------
    AnchorCoverage

    Examples
    --------
    >>> truth = Detections.from_arrays([[64, 64, 32, 32, 0], [64, 64, 90, 6, 0.8]])
    >>> anchor_coverage(truth, strides=[8], scales=[4]).recall
    0.5
    """
    assigner = Assigner.of(pos_iou, neg_iou, min_pos_iou, match_low_quality, assign_all)
    more |= {
        "image_size": image_size,
        "strides": strides,
        "scales": scales,
        "ratios": ratios,
        "rotations": rotations,
    }
    design, scene = _design_and_scene(truth, upright, more)
    return AnchorCoverage(measure_coverage(scene, design.levels, assigner, get_backend(backend)))


def fit_anchors(
    truth: TableLike,
    *,
    per_cell: int | None = None,
    image_size: ArrayLike | None = None,
    strides: ArrayLike | None = None,
    scales: ArrayLike | None = None,
    ratios: ArrayLike | None = None,
    rotations: ArrayLike | None = None,
    pos_iou: float = 0.5,
    neg_iou: float = 0.4,
    min_pos_iou: float = 0.0,
    match_low_quality: bool = True,
    assign_all: bool = True,
    upright: bool = False,
    backend: str | Backend | None = None,
    **more: Any,
) -> AnchorFit:
    """Propose scales, ratios and rotations that cover labelled objects better, on the same levels.

    Parameters
    ----------
    truth : Detections or path
        The labelled objects, as for `anchor_coverage`.
    per_cell : int, optional
        The most anchors that a cell may have. The default is as many as it has now.
    image_size, strides, scales, ratios, rotations
        The anchors to start from, as for `anchor_coverage`.
    pos_iou, neg_iou, min_pos_iou, match_low_quality, assign_all, upright, backend
        As for `anchor_coverage`. With `upright`, the fitted anchors have no rotations.
    **more
        The other keywords of `pyramid_anchors`, and those of `read`.

    Returns
    -------
    AnchorFit

    Examples
    --------
    >>> truth = Detections.from_arrays([[64, 64, 90, 12, 0.8], [200, 96, 90, 12, 0.8]])
    >>> fit = fit_anchors(truth, strides=[8], scales=[4], per_cell=2)
    >>> fit.before.recall, fit.after.recall
    (0.0, 1.0)
    """
    assigner = Assigner.of(pos_iou, neg_iou, min_pos_iou, match_low_quality, assign_all)
    more |= {
        "image_size": image_size,
        "strides": strides,
        "scales": scales,
        "ratios": ratios,
        "rotations": rotations,
    }
    if more.get("base") is not None:
        raise OptionError(
            f"only a pyramid can be fitted. Give {option('strides')} in place of {option('base')}."
        )
    (levels, start), scene = _design_and_scene(truth, upright, more)
    assert start is not None
    budget = (
        start.per_cell
        if per_cell is None
        else as_count(per_cell, "per_cell", 1, MAX_FITTED_PER_CELL)
    )
    engine = get_backend(backend)
    before = measure_coverage(scene, levels, assigner, engine)
    fitted = fit(scene, start, budget, assigner.pos_iou, upright, engine)
    after = measure_coverage(scene, fitted.levels("float64"), assigner, engine)
    if start.per_cell <= budget and not after.is_better_than(before):
        progress.note("Nothing better was found, so the anchors stay as they are.")
        fitted, after = start, before
    return AnchorFit(before, after, fitted, upright)


def _design_and_scene(
    truth: TableLike, upright: bool, keywords: Mapping[str, Any]
) -> tuple[Design, Scene]:
    for_reading = [key for key in READ_KEYWORDS if key != "image_size"]
    pyramid, grid, reading = split_keywords(
        keywords, PyramidKeywords.__annotations__, GridKeywords.__annotations__, for_reading
    )
    design = design_of(pyramid, grid, reading.get("angle"), is_measured=True)
    labels = Source.of(truth, described(reading).replace(is_truth=True)).read()
    if keywords["image_size"] is not None and labels.unit.is_normalised:
        labels = Source.of(labels, described({"image_size": keywords["image_size"]})).read()
    return design, Scene.of(labels, design.image_size, upright)

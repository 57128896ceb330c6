"""`anchor_coverage` and `fit_anchors`: how well anchors suit a data set, and better ones."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.arguments import as_count, split_keywords
from obbtool.core.arrays import Indices
from obbtool.core.errors import OptionError, flag_name, option, plural
from obbtool.core.names import text_or_default
from obbtool.io.options import READ_KEYWORDS, Role, parse_read_options
from obbtool.io.reading import Source
from obbtool.io.results.config import encode_config
from obbtool.io.results.model import Block, Section, figure
from obbtool.io.results.result import ConfigResult, Result
from obbtool.ops.anchor_grid import Level
from obbtool.ops.anchor_pyramid import Pyramid, PyramidKeywords
from obbtool.ops.assignment import Assigner, reaches
from obbtool.ops.ordering import split_by_code
from obbtool.ops.tables import TableLike
from obbtool.workflows.anchor_design import Design, GridKeywords, design_of
from obbtool.workflows.anchors.coverage import GroundTruth, assign_anchors
from obbtool.workflows.anchors.fitting import fit_pyramid

MAX_FITTED_PER_CELL = 200
_SIZE_EDGES = (16, 32, 64, 128, 256)
"""The edges of the size bins. An object's size is the square root of its area."""
_HEADER = ("recall", "mean best IoU", "positives", "unreached", "unassigned")
_WORST_SHOWN = 5
_SCHEMA_VERSION = 1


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
    """Measure how well anchors cover the ground truth, with mmdet's max-IoU assignment.

    Without scales, the missing settings are taken from RetinaNet. The default image size is 1024,
    and the anchors are extended over any larger image.

    Parameters
    ----------
    truth : Detections or path
        The ground truth, in pixels. Normalised boxes are scaled by `images` or `image_size`.
    image_size, strides, scales, ratios, rotations
        As for `pyramid_anchors`.
    pos_iou : float, default 0.5
        An anchor is a positive if its IoU with an object is at least this.
    neg_iou : float, default 0.4
        An anchor is background if its best IoU is below this. An anchor whose best IoU is between
        this and `pos_iou` is ignored.
    min_pos_iou : float, default 0
        The minimum IoU for a match made by `match_low_quality`.
    match_low_quality : bool, default True
        Assign each object its best anchors, even if their IoU is below `pos_iou`.
    assign_all : bool, default True
        If several anchors tie as an object's best, assign all of them and not only the first.
    upright : bool, default False
        Replace each object with its axis-aligned bounding box, as a horizontal RPN does.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **more
        The other keywords of `pyramid_anchors`, and those of `read`. In place of a pyramid, `base`,
        `feat_size`, `spatial_scale` and `quant_scale` describe one grid, as for `grid_anchors`.
        `angle` describes only files, so an array `base` is in clockwise radians.

    Returns
    -------
    AnchorCoverage

    Examples
    --------
    >>> truth = Detections.from_arrays([[64, 64, 32, 32, 0], [64, 64, 90, 6, 0.8]])
    >>> anchor_coverage(truth, strides=[8], scales=[4]).recall
    0.5
    """
    design, ground_truth, assigner, backend = _prepare(**locals())
    return AnchorCoverage(ground_truth, design.levels, assigner, backend)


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
    """Propose scales, ratios and rotations that cover the ground truth better.

    The search starts from the given anchors, and keeps their levels. With `upright`, the fitted
    anchors have no rotations.

    Parameters
    ----------
    truth : Detections or path
        The ground truth, in pixels. Normalised boxes are scaled by `images` or `image_size`.
    per_cell : int, optional
        The maximum number of fitted anchors in each feature-map cell, up to 200. By default, as
        many as there are now.
    image_size, strides, scales, ratios, rotations
        As for `anchor_coverage`.
    pos_iou, neg_iou, min_pos_iou, match_low_quality, assign_all, upright, backend
        As for `anchor_coverage`.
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
    if per_cell is not None:
        per_cell = as_count(per_cell, "per_cell", 1, MAX_FITTED_PER_CELL)
    if more.get("base") is not None:
        raise OptionError(
            "anchors can be fitted only for a feature pyramid, not for one grid. Give "
            f"{option('strides')} in place of {option('base')}."
        )
    (levels, start), ground_truth, assigner, backend = _prepare(**locals())
    assert start is not None
    per_cell = per_cell or start.per_cell

    before = AnchorCoverage(ground_truth, levels, assigner, backend)
    fitted = fit_pyramid(ground_truth, start, per_cell, assigner.pos_iou, upright, backend)
    after = AnchorCoverage(ground_truth, fitted.levels("float64"), assigner, backend)
    if start.per_cell <= per_cell and after._quality <= before._quality:
        progress.note("No better anchors were found, so the anchors stay as they are.")
        fitted, after = start, before
    return AnchorFit(before, after, fitted, upright)


def _prepare(
    truth: TableLike, upright: bool, more: dict[str, Any], **arguments: Any
) -> tuple[Design, GroundTruth, Assigner, Backend]:
    """Check the arguments of `anchor_coverage` or `fit_anchors`, and read the ground truth."""
    assigner_keys = "pos_iou", "neg_iou", "min_pos_iou", "match_low_quality", "assign_all"
    assigner = Assigner.of(*(arguments[key] for key in assigner_keys))
    backend, pyramid_keys = get_backend(arguments["backend"]), PyramidKeywords.__annotations__
    pyramid, grid, reading = split_keywords(
        more | {key: value for key, value in arguments.items() if key in pyramid_keys},
        pyramid_keys,
        GridKeywords.__annotations__,
        [key for key in READ_KEYWORDS if key != "image_size"],
    )
    options = parse_read_options(reading).replace(role=Role.TRUTH)
    design = design_of(pyramid, grid, reading.get("angle"), is_measured=True)
    table = Source.of(truth, options).read()
    if pyramid["image_size"] is not None and table.unit.is_normalised:
        table = Source.of(table, parse_read_options({"image_size": pyramid["image_size"]})).read()
    return design, GroundTruth.of(table, design.image_size, upright), assigner, backend


class _Metrics(NamedTuple):
    """The coverage of a group of objects."""

    objects: int
    recall: float
    mean_best_iou: float
    positives_per_object: float
    unreached: int
    unassigned: int

    def cells(self, decimals: int | None) -> list[str]:
        return [
            f"{self.objects:,}",
            figure(self.recall, decimals),
            figure(self.mean_best_iou, decimals),
            figure(self.positives_per_object, 1 if decimals is None else decimals),
            f"{self.unreached:,}",
            f"{self.unassigned:,}",
        ]


class AnchorCoverage(Result):
    """The result of `anchor_coverage`. `save` writes .json.

    Attributes
    ----------
    recall : float
        The best possible recall: the fraction of objects whose IoU with some anchor is at least
        `pos_iou`.
    """

    _settings = ("assigner",)

    def __init__(
        self, truth: GroundTruth, levels: list[Level], assigner: Assigner, backend: Backend
    ) -> None:
        self._truth, self._assigner, self._per_cell = truth, assigner, len(levels[0].base)
        self._assignment = assign_anchors(truth, levels, assigner, backend)
        self._is_reached = reaches(self._assignment.best_iou, assigner.pos_iou)
        self._overall = self._metrics(slice(None))
        self.recall = self._overall.recall
        self._quality = self._overall.mean_best_iou + self.recall

    def to_dict(self) -> dict[str, Any]:
        """The metrics by class and by size, as `obbtool anchors --coverage --json` prints them."""
        return {
            "schema_version": _SCHEMA_VERSION,
            "assigner": vars(self._assigner) | {"neg_iou": list(self._assigner.neg_iou)},
            "anchors_per_cell": self._per_cell,
            **self._overall._asdict(),
            "ignored_anchors": self._assignment.ignored_anchors,
            "classes": {name: metrics._asdict() for name, metrics in self._by_class().items()},
            "sizes": {name: metrics._asdict() for name, metrics in self._by_size().items()},
            "unreached_objects": self._unreached_objects(),
        }

    def _blocks(self, decimals: int | None) -> list[Block]:
        classes, sizes, (total,) = self._row_groups(decimals)
        blocks: list[Block] = [
            Section("", ["class or size", "objects", *_HEADER], classes, total, more_rows=sizes),
            f"Recall is the fraction of objects with IoU >= {self._assigner.pos_iou:g} to at "
            "least one anchor. The other objects are called unreached.",
            "Positives is the mean number of anchors assigned to an object. An unassigned object "
            "has none.",
        ]
        if worst := self._unreached_objects(_WORST_SHOWN):
            blocks += ["", f"The worst of {plural(self._overall.unreached, 'unreached object')}:"]
            blocks += [
                f"  {entry['place']}: {entry['label'] or 'object'}, {entry['size']:.0f} px, best "
                f"IoU {figure(entry['best_iou'], decimals)}"
                for entry in worst
            ]
        return blocks

    def _row_groups(self, decimals: int | None) -> list[list[list[str]]]:
        """The table's rows in three groups: by class, by size, and the total."""
        sizes = {f"{name} px": metrics for name, metrics in self._by_size().items()}
        return [
            [[name, *metrics.cells(decimals)] for name, metrics in group.items()]
            for group in (self._by_class(), sizes, {"all": self._overall})
        ]

    def _by_class(self) -> dict[str, _Metrics]:
        labels = self._truth.table.labels.rename(text_or_default)
        return dict(sorted(self._by_group(labels.codes, list(map(str, labels.table))).items()))

    def _by_size(self) -> dict[str, _Metrics]:
        names = [f"{low}-{high}" for low, high in zip((0, *_SIZE_EDGES), _SIZE_EDGES, strict=False)]
        bins = np.searchsorted(_SIZE_EDGES, self._truth.sizes, side="right")
        return self._by_group(bins, [*names, f"{_SIZE_EDGES[-1]}+"])

    def _by_group(self, codes: Indices, names: list[str]) -> dict[str, _Metrics]:
        groups = zip(names, split_by_code(codes, len(names)), strict=True)
        return {name: self._metrics(rows) for name, rows in groups if len(rows)}

    def _metrics(self, rows: Indices | slice) -> _Metrics:
        is_reached, positives = self._is_reached[rows], self._assignment.positives[rows]
        return _Metrics(
            objects=len(is_reached),
            recall=float(is_reached.mean()),
            mean_best_iou=float(self._assignment.best_iou[rows].mean()),
            positives_per_object=float(positives.mean()),
            unreached=int(np.sum(~is_reached)),
            unassigned=int(np.sum(positives == 0)),
        )

    def _unreached_objects(self, limit: int | None = None) -> list[dict[str, Any]]:
        """The objects whose best IoU is below `pos_iou`, worst first."""
        table, best_iou = self._truth.table, self._assignment.best_iou
        rows = np.flatnonzero(~self._is_reached)
        return [
            {
                "place": table.origins.locate(row),
                "image": table.images[row],
                "label": table.labels[row],
                "size": float(self._truth.sizes[row]),
                "best_iou": float(best_iou[row]),
            }
            for row in rows[np.argsort(best_iou[rows], kind="stable")][:limit].tolist()
        ]


class AnchorFit(ConfigResult):
    """The result of `fit_anchors`. `save` writes a config for `anchors` and `decode`.

    Attributes
    ----------
    keywords : dict
        The fitted anchors as keywords for `pyramid_anchors`, `anchor_coverage` or `decode`.
    before, after : AnchorCoverage
        The coverage of the given anchors, and of the fitted ones.
    """

    _settings = ("config", "assigner")
    _sections = ("anchors",)

    def __init__(
        self, before: AnchorCoverage, after: AnchorCoverage, pyramid: Pyramid, upright: bool
    ) -> None:
        self.before, self.after, self.keywords = before, after, dict(vars(pyramid))
        self._pyramid, self._upright = pyramid, upright

    def to_dict(self) -> dict[str, Any]:
        """The config and both coverages, as `obbtool anchors --fit --json` prints them."""
        return {
            "config": self._config(),
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
        }

    def _blocks(self, decimals: int | None) -> list[Block]:
        def side_by_side(old: list[str], new: list[str]) -> list[str]:
            """The name and the objects once, and then the first three metrics of both rows."""
            return [*old[:2], old[2], new[2], old[3], new[3], old[4], new[4]]

        groups = zip(
            self.before._row_groups(decimals), self.after._row_groups(decimals), strict=True
        )
        classes, sizes, (total,) = (list(map(side_by_side, old, new)) for old, new in groups)
        header = side_by_side(["class or size", "objects", *_HEADER], ["fitted"] * 5)
        return [
            Section("", header, classes, total, more_rows=sizes),
            f"Anchors per cell: {self.before._per_cell} before, {self.after._per_cell} fitted.",
        ]

    def _encode(self, suffix: str, decimals: int | None) -> bytes:
        old, new = self.before._overall, self.after._overall
        summary = (
            f"Fitted to {plural(new.objects, 'object')}. Best possible recall "
            f"{figure(new.recall)}, from {figure(old.recall)}; mean best IoU "
            f"{figure(new.mean_best_iou)}, from {figure(old.mean_best_iou)}."
        )
        return encode_config(self._config(), summary)

    def _config(self) -> dict[str, Any]:
        """The fitted pyramid, and the assignment options that differ from their defaults."""

        def settings(assigner: Assigner, upright: bool) -> dict[str, Any]:
            return vars(assigner) | {"neg_iou": assigner.neg_iou[1], "upright": upright}

        defaults, used = settings(Assigner(), False), settings(self.after._assigner, self._upright)
        changed = {flag_name(key): value for key, value in used.items() if value != defaults[key]}
        return {"anchors": _pyramid_config(self._pyramid) | changed}


def _pyramid_config(pyramid: Pyramid) -> dict[str, Any]:
    """The settings that reproduce a pyramid, without those that have their default values."""

    def to_config(value: Any) -> Any:
        if isinstance(value, tuple):
            width, height = map(to_config, value)
            return width if width == height else f"{width}x{height}"
        return int(value) if isinstance(value, float) and value.is_integer() else value

    config: dict[str, Any] = {"image-size": "{:.0f}x{:.0f}".format(*pyramid.image_size)}
    for field in fields(pyramid)[1:]:
        if (value := getattr(pyramid, field.name)) != field.default or field.name == "ratios":
            is_list = isinstance(value, tuple)
            config[flag_name(field.name)] = list(map(to_config, value)) if is_list else value
    return config

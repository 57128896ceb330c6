"""mAP as a TorchMetrics metric, for boxes of any kind. It needs the library torchmetrics."""

import io
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

import obbtool
from obbtool.core.arguments import as_count, as_in_range
from obbtool.core.arrays import Floats, Indices, is_bounding_boxes, to_numpy
from obbtool.core.boxes import BOX3D, HBOX
from obbtool.core.conventions import from_format
from obbtool.core.detections import Detections, rename_images
from obbtool.core.errors import (
    ObbError,
    OptionError,
    collect_warnings,
    one_of,
    option,
    plural,
    prefix_errors,
    quote,
    warn,
)
from obbtool.core.names import Names
from obbtool.core.units import Unit
from obbtool.core.validation import as_boxes, as_floats
from obbtool.evaluation.batches import ArrayBatch, Tables, from_model_output
from obbtool.evaluation.curves import Curves, average_at
from obbtool.evaluation.evaluator import Evaluator, warn_of_invalid_boxes
from obbtool.evaluation.matching import Verdict
from obbtool.evaluation.protocol import RANK_IN_GROUP
from obbtool.evaluation.protocols import PROTOCOLS
from obbtool.evaluation.result import Evaluation
from obbtool.evaluation.scorers.coco import (
    COCO,
    NOTHING_TO_AVERAGE,
    RECALL_LIMITS,
    recalls_by_class,
)
from obbtool.evaluation.state import EvaluationState
from obbtool.io.tables.keys import COCO_CROWD_KEY, has_flag
from obbtool.ops.ordering import split_by_code

__all__ = ["MeanAveragePrecision"]

_EVALUATOR_KEYWORDS = ("ap", "max_dets", "mode", "mean_over")
_TORCHMETRICS_BACKENDS = ("pycocotools", "faster_coco_eval")
_BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
_SIZES = {"s": "small", "m": "medium", "l": "large"}


class MeanAveragePrecision(Metric):
    """A replacement for `torchmetrics.detection.MeanAveragePrecision`, built on `Evaluator`.

    It has the same arguments, attributes and results, and also takes rotated boxes and polygons.

    Parameters
    ----------
    box_format : {"xyxy", "xywh", "cxcywh"}, default "xyxy"
        What the four numbers of an axis-aligned box are. torchvision's `BoundingBoxes` keep their
        own format. The name of a protocol can be given here instead.
    iou_type : {"bbox"}, default "bbox"
        Masks are not scored.
    iou_thresholds, rec_thresholds : list of float, optional
        The IoU thresholds, and the recalls at which the precision is averaged.
    max_detection_thresholds : list of 3 int, optional
        The limits on the detections of each image and class, for the keys such as `mar_10`. The
        largest applies to all the other keys. By default, 1, 10 and 100.
    class_metrics : bool, default False
        Also compute `map_per_class` and `mar_100_per_class`. If the classes are numbers, `classes`
        lists them in the same order. If they are names, the order is that of the names.
    extended_summary : bool, default False
        Also return `ious`, `precision`, `recall` and `scores`.
    average : {"macro", "micro"}, default "macro"
        With "micro", all boxes are scored as one class, except in the metrics by class.
    backend : str, optional
        One of obbtool's backends. "pycocotools" and "faster_coco_eval" choose the default one.
    protocol : str, optional
        Any protocol of `obbtool.Evaluator`, whose figures it then gives. By default it gives those
        of TorchMetrics, which are "coco" with the thresholds rounded to float32.
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    **keywords
        `iou`, `ap`, `max_dets`, `mode` and `mean_over` go to `obbtool.Evaluator`. Any others go to
        `torchmetrics.Metric`.
    """

    is_differentiable, higher_is_better, full_state_update = False, True, False
    plot_lower_bound, plot_upper_bound = 0.0, 1.0
    warn_on_many_detections: bool = True
    batches: list[Tensor]

    def __init__(
        self,
        box_format: str = "xyxy",
        iou_type: str | Sequence[str] = "bbox",
        iou_thresholds: Sequence[float] | None = None,
        rec_thresholds: Sequence[float] | None = None,
        max_detection_thresholds: Sequence[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: str = "macro",
        backend: str | None = None,
        *,
        protocol: str | None = None,
        box: str | None = None,
        **keywords: Any,
    ) -> None:
        iou = keywords.pop("iou", None)
        settings = {key: keywords.pop(key) for key in _EVALUATOR_KEYWORDS if key in keywords}
        super().__init__(**keywords)
        if protocol is None:
            one_of("box_format or protocol", box_format, [*_BOX_FORMATS, *PROTOCOLS])
            if box_format in PROTOCOLS:
                box_format, protocol = "xyxy", box_format
        if iou is not None and iou_thresholds:
            raise OptionError("`iou` and `iou_thresholds` are the same setting. Give only one.")
        if protocol is None:
            # As in TorchMetrics, these are in float32, where a recall of 1/10 is short of 0.1.
            iou_thresholds = iou_thresholds or torch.linspace(0.5, 0.95, 10).tolist()
            if settings.get("ap") is None:
                rec_thresholds = rec_thresholds or torch.linspace(0, 1, 101).tolist()
        self.box_format, self.average = box_format, average
        self.iou_type = (iou_type,) if isinstance(iou_type, str) else tuple(iou_type)
        self.iou_thresholds = iou_thresholds if iou is None else iou
        self.rec_thresholds = rec_thresholds
        self.max_detection_thresholds = sorted(max_detection_thresholds or RECALL_LIMITS)
        self.class_metrics, self.extended_summary = class_metrics, extended_summary
        self._protocol, self._box = protocol, box
        self._backend = None if backend in _TORCHMETRICS_BACKENDS else backend
        self._settings: dict[str, Any] = settings
        self._evaluator()  # Bad settings are refused now, and not an epoch later.
        # Each batch is pickled, since ranks exchange only tensors.
        self.add_state("batches", default=[], dist_reduce_fx="cat")

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the state. A rank that has no batch sends an empty tensor of this dtype."""
        return torch.uint8

    def set_dtype(self, dst_type: str | torch.dtype) -> Metric:
        """Does nothing, since the state is bytes."""
        return self

    def update(
        self, preds: Sequence[Mapping[str, Any]], target: Sequence[Mapping[str, Any]]
    ) -> None:
        """Add a batch of images.

        Parameters
        ----------
        preds : sequence of dict
            For each image: `boxes`, `scores` and `labels`.
        target : sequence of dict
            For each image: `boxes` and `labels`, and optionally `iscrowd` and `area`. An area of 0
            or less stands for the area of the box. With a protocol, `difficult` is read too.
        """
        if isinstance(preds, Mapping) or isinstance(target, Mapping):
            raise ObbError("preds and target must each be a list, with a dict for each image.")
        if len(preds) != len(target):
            raise ObbError(
                f"preds has {plural(len(preds), 'image')} and target has {len(target):,}. Give "
                "each image a dict on both sides, even if it has no boxes."
            )
        images = [
            self._copy_image(n, *pair) for n, pair in enumerate(zip(preds, target, strict=True))
        ]
        state = bytearray(pickle.dumps(images, pickle.HIGHEST_PROTOCOL))
        self.batches.append(torch.frombuffer(state, dtype=self.dtype).to(self.device))

    def compute(self) -> dict[str, Any]:
        """Compute the metrics over all ranks. A metric that is undefined is -1.

        Returns
        -------
        dict of str to Tensor
            The keys of TorchMetrics. With a protocol, the keys by class need `class_metrics`, and
            only "coco" has the keys by size and those of recall.
        """
        images = self._images()
        warn_of_invalid_boxes(images.invalid_boxes)
        is_micro, has_classes = self.average == "micro", self.class_metrics or not self._protocol
        averaged = images.as_one_class() if is_micro else images
        result = self._evaluate(averaged)
        metrics = {key: torch.tensor(value) for key, value in self._means(result).items()}
        if self.extended_summary:
            metrics |= self._extended_summary(result._state, averaged)
        if has_classes:
            metrics |= self._by_class(self._evaluate(images) if is_micro else result)
        if self._protocol:  # TorchMetrics leaves its results on the CPU.
            metrics |= {k: v.to(self.device) for k, v in metrics.items() if isinstance(v, Tensor)}
        return metrics

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot one result, a list of results, or by default the result of `compute`."""
        return self._plot(val, ax)

    def tm_to_coco(self, *args: Any, **keywords: Any) -> NoReturn:
        """Raise an error, since this metric writes no files."""
        raise ObbError(
            "`tm_to_coco` is not provided. Make a table with obbtool.Detections.from_arrays, and "
            'save it with obbtool.write(table, "boxes.json", format="coco").'
        )

    def coco_to_tm(self, *args: Any, **keywords: Any) -> NoReturn:
        """Raise an error, since this metric reads no files."""
        raise ObbError(
            "`coco_to_tm` is not provided. Score the files with "
            'obbtool.evaluate(coco_target, coco_preds, protocol="coco").'
        )

    def _evaluator(self) -> Evaluator:
        """Check the settings and make an evaluator. Users may set the attributes at any time."""
        one_of("box_format", self.box_format, _BOX_FORMATS)
        one_of("average", self.average, ("macro", "micro"))
        if self.iou_type not in ("bbox", ("bbox",)):
            raise OptionError(
                f"iou_type is {quote(self.iou_type)}, but obbtool scores only boxes and polygons. "
                'Pass iou_type="bbox". For masks, use torchmetrics.detection.MeanAveragePrecision.'
            )
        protocol = COCO.name if self._protocol is None else self._protocol
        settings, limits = dict(self._settings), self._limits()
        if protocol == COCO.name:
            if settings.get("max_dets") is None:
                settings["max_dets"] = limits[-1]
        elif self.extended_summary or limits != RECALL_LIMITS:
            raise OptionError(
                "`extended_summary` and `max_detection_thresholds` need the protocol 'coco'. Leave "
                f"them out. To limit the detections, pass {option('max_dets', limits[-1])}."
            )
        if self.rec_thresholds:
            if settings.get("ap") is not None or protocol != COCO.name:
                raise OptionError(
                    "`rec_thresholds` needs the protocol 'coco', and no `ap`. Leave it out, and "
                    f"choose the AP rule by name, as in {option('ap', '101point')}."
                )
            settings["ap"] = average_at(self._recalls())
        return Evaluator(protocol, iou=self.iou_thresholds, backend=self._backend, **settings)

    def _limits(self) -> tuple[int, ...]:
        name, limits = "max_detection_thresholds", self.max_detection_thresholds
        if len(limits) != len(RECALL_LIMITS):
            raise OptionError(f"{name} is {quote(limits)}. Give 3 limits, as in [1, 10, 100].")
        return tuple(sorted(as_count(limit, name) for limit in limits))

    def _recalls(self) -> Floats:
        given = self.rec_thresholds or np.linspace(0, 1, 101).tolist()
        return np.array([as_in_range(recall, "rec_thresholds", 0, 1) for recall in given])

    def _copy_image(
        self, number: int, found: Mapping[str, Any], truth: Mapping[str, Any]
    ) -> "ArrayBatch | _Images":
        """Check and copy one image. Only unusual input is made into tables at once."""
        truth_keys = ("labels", "difficult") if self._protocol else ("labels",)
        with prefix_errors(f"target[{number}]"):
            truth_columns = self._columns(truth, *truth_keys)
            truth_columns["extras"] = _extras(truth)
        with prefix_errors(f"preds[{number}]"):
            columns = self._columns(found, "labels", "scores")
        if arrays := ArrayBatch.of(truth_columns, columns):
            return arrays
        with prefix_errors(f"target[{number}]"):
            objects = Detections.from_arrays(**truth_columns, images=0)
        with prefix_errors(f"preds[{number}]"):
            detections, invalid = from_model_output(**columns, images=0)
        return _Images(objects, detections, 1, invalid)

    def _columns(self, image: Mapping[str, Any], *keys: str) -> dict[str, Any]:
        """The arguments of `from_arrays` for one side of an image: the boxes, and these columns."""
        if "boxes" not in image:
            raise ObbError("there is no key 'boxes'. For an image without any, give an empty list.")
        boxes = self._apply_box_format(image["boxes"])
        columns = {key: image[key] for key in keys if key in image}
        if len(boxes) and not self._protocol and (missing := set(keys) - set(columns)):
            raise ObbError(f"there is no key {min(missing)!r}. Give it a value for each box.")
        # TorchMetrics takes any numbers as pixels, so normalised boxes count as small objects.
        unit = None if self._protocol or self._box == BOX3D.name else Unit.PIXELS
        return columns | {"boxes": boxes, "box": self._box, "unit": unit}

    def _apply_box_format(self, values: Any) -> Any:
        if not len(values):
            return []
        boxes = as_boxes(values, "boxes", self._box)
        # `as_boxes` has converted torchvision's `BoundingBoxes` by their own format.
        is_converted = is_bounding_boxes(values) or self.box_format == "xyxy"
        if boxes.kind is not HBOX:
            if is_converted:
                return values
            raise ObbError(
                f"{option('box_format', self.box_format)} is for boxes of 4 numbers, but these "
                f"have {boxes.width}. Leave it out."
            )
        numbers = to_numpy(boxes.numbers).astype(np.float64)  # As TorchMetrics' overlaps are.
        if is_converted:
            return values if self._protocol else numbers
        with np.errstate(invalid="ignore"):
            return from_format(numbers, self.box_format.upper())

    def _images(self) -> "_Images":
        data = dim_zero_cat(self.batches).cpu().numpy().tobytes() if len(self.batches) else b""
        stream, runs = io.BytesIO(data), list[Any]()
        while stream.tell() < len(data):
            for image in pickle.load(stream):
                if isinstance(image, _Images):
                    runs.append(image)
                elif runs and isinstance(runs[-1], list) and image.fits(runs[-1][0]):
                    runs[-1].append(image)
                else:
                    runs.append([image])
        return _Images.concatenate([_Images.of(r) if isinstance(r, list) else r for r in runs])

    def _evaluate(self, images: "_Images") -> Evaluation:
        evaluator = self._evaluator()
        messages: list[str] = []
        with collect_warnings(messages):
            evaluator.update(images.truth, images.found)
            result = evaluator.compute()
        # TorchMetrics says nothing about a class without objects, which is usual in one batch.
        unwanted = [] if self._protocol else ["the mAP leaves out"]
        unwanted += [] if self.warn_on_many_detections else [option("max_dets", -1)]
        for message in messages:
            if not any(words in message for words in unwanted):
                warn(message)
        return result

    def _means(self, result: Evaluation) -> dict[str, float]:
        by_iou, state = result.map_by_iou, result._state
        means = {"map": result.map, "map_50": by_iou.get(0.5), "map_75": by_iou.get(0.75)}
        if coco := result.tables.get(COCO.name):
            means |= {f"map_{name}": coco[f"AP{size}"] for size, name in _SIZES.items()}
            for limit in self._limits():
                recalls = recalls_by_class(state, state.tally, limit)[:, state.objects > 0]
                means[f"mar_{limit}"] = recalls.mean() if recalls.size and state.scored else None
            means |= {f"mar_{name}": coco[f"AR{size}"] for size, name in _SIZES.items()}
        return {key: _or_minus_one(value) for key, value in means.items()}

    def _by_class(self, result: Evaluation) -> dict[str, Tensor]:
        names, state = list(result.classes), result._state
        columns: dict[str, Any] = {
            "map_per_class": np.array([_or_minus_one(c.ap) for c in result.classes.values()])
        }
        if COCO.name in result.tables:
            limit = self._limits()[-1]
            columns[f"mar_{limit}_per_class"] = recalls_by_class(state, state.tally, limit).mean(0)
        order = _class_order(names)
        tensors = {
            key: torch.tensor(column[order] if self.class_metrics else -1, dtype=torch.float32)
            for key, column in columns.items()
        }
        if _are_numbers(names):
            tensors["classes"] = torch.tensor(sorted(map(int, names)), dtype=torch.int32)
        return tensors

    def _extended_summary(self, state: EvaluationState, images: "_Images") -> dict[str, Any]:
        """The arrays of pycocotools: by threshold, recall, class, size of object and limit."""
        limits, recalls, order = self._limits(), self._recalls(), _class_order(state.classes)
        tallies = [state.tally, *(state.parts[size] for size in _SIZES)]
        recall = np.array([[recalls_by_class(state, t, n) for n in limits] for t in tallies])
        shape = len(state.protocol.thresholds), len(recalls), len(order), len(tallies), len(limits)
        precision, scores = np.full((2, *shape), NOTHING_TO_AVERAGE)
        cells = product(enumerate(order), enumerate(tallies), enumerate(limits))
        for (k, code), (a, tally), (m, limit) in cells:
            if not (truths := tally.objects[code]):
                continue
            rows = state.by_class[code]
            rows = rows[state.tally.columns[RANK_IN_GROUP][rows] < limit]
            then_zero = np.append(state.scores[rows], 0)
            for t, verdicts in enumerate(tally.verdicts.array[:, rows]):
                is_tp = verdicts == Verdict.TRUE_POSITIVE
                curve = Curves.of(is_tp[verdicts != Verdict.IGNORED], truths)
                precision[t, :, k, a, m] = curve.at(recalls)[0]
                scores[t, :, k, a, m] = then_zero[(is_tp.cumsum() / truths).searchsorted(recalls)]
        return {
            "ious": self._overlaps(images, limits[-1]),
            "precision": torch.tensor(precision),
            "recall": torch.tensor(recall.transpose(2, 3, 0, 1)[:, order]),
            "scores": torch.tensor(scores),
        }

    def _overlaps(self, images: "_Images", limit: int) -> dict[tuple[Any, ...], Any]:
        """For each image and class: [detections by score, objects], or [] if either has none."""
        truth, found = images.truth, images.found
        found = found[np.argsort(-found.required_scores(), kind="stable")]
        labels = sorted({*truth.labels.table, *found.labels.table}, key=str)
        overlaps: dict[tuple[Any, ...], Any] = {
            k: [] for k in product(range(images.length), labels)
        }
        objects, detections = _rows_by_image_and_class(truth), _rows_by_image_and_class(found)
        is_crowd = has_flag(truth, COCO_CROWD_KEY)
        options: dict[str, Any] = {"box": self._box, "backend": self._backend}
        for key in objects.keys() & detections.keys():
            a, b = found.boxes[detections[key][:limit]], truth.boxes[objects[key]]
            matrix = obbtool.iou(a, b, mode=self._settings.get("mode", "iou"), **options)
            if (crowds := is_crowd[objects[key]]).any():
                matrix[:, crowds] = obbtool.iou(a, b[crowds], mode="iof", **options)
            overlaps[key] = torch.tensor(matrix, dtype=torch.float32)
        return overlaps


class _Images(NamedTuple):
    """The boxes of some images, which are numbered from 0."""

    truth: Detections
    found: Detections
    length: int
    invalid_boxes: int

    @classmethod
    def of(cls, images: Sequence[ArrayBatch]) -> "_Images":
        truth, found, invalid_boxes = Tables.of(images)
        return cls(truth, found, len(images), invalid_boxes)

    @classmethod
    def concatenate(cls, parts: Sequence["_Images"]) -> "_Images":
        starts = np.cumsum([0, *(part.length for part in parts)]).tolist()

        def join(tables: list[Detections]) -> Detections:
            pairs = zip(tables, starts, strict=False)
            return Detections.concatenate([rename_images(t, n.__add__) for t, n in pairs])

        truth, found = join([part.truth for part in parts]), join([part.found for part in parts])
        return cls(truth, found, starts[-1], sum(part.invalid_boxes for part in parts))

    def as_one_class(self) -> "_Images":
        truth, found = (replace(side, labels=Names.repeated(0, len(side))) for side in self[:2])
        return self._replace(truth=truth, found=found)


def _extras(truth: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that the protocol "coco" reads. It uses a box's own area in place of NaN."""
    extras = {COCO_CROWD_KEY: truth[COCO_CROWD_KEY]} if COCO_CROWD_KEY in truth else {}
    if "area" in truth:
        areas = as_floats(truth["area"], "area")
        extras["area"] = np.where(areas > 0, areas, np.nan)
    return extras


def _rows_by_image_and_class(table: Detections) -> dict[tuple[Any, ...], Indices]:
    groups, codes = np.unique(table.labels.subdivide(table.images.codes), return_inverse=True)
    return {
        (table.images[int(rows[0])], table.labels[int(rows[0])]): rows
        for rows in split_by_code(codes, len(groups))
    }


def _are_numbers(names: Sequence[str]) -> bool:
    return all(name.removeprefix("-").isdecimal() for name in names)


def _class_order(names: Sequence[str]) -> Indices:
    """The order of TorchMetrics, in which negative numbers come first. Names keep their order."""
    return np.argsort(list(map(int, names))) if _are_numbers(names) else np.arange(len(names))


def _or_minus_one(value: float | None) -> float:
    return NOTHING_TO_AVERAGE if value is None else float(value)

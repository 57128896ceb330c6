"""mAP as a TorchMetrics metric, for boxes of any kind. It needs the library torchmetrics."""

import io
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from obbtool.core.errors import ObbError, plural
from obbtool.evaluation.evaluator import Evaluator
from obbtool.evaluation.result import Evaluation

__all__ = ["MeanAveragePrecision"]

_EVALUATOR_KEYWORDS = ("iou", "ap", "max_dets", "mode", "mean_over", "backend")
_COCO_METRICS = {
    "map_small": "APs",
    "map_medium": "APm",
    "map_large": "APl",
    "mar_1": "AR1",
    "mar_10": "AR10",
    "mar_100": "AR100",
    "mar_small": "ARs",
    "mar_medium": "ARm",
    "mar_large": "ARl",
}


class MeanAveragePrecision(Metric):
    """A replacement for `torchmetrics.detection.MeanAveragePrecision`, built on `Evaluator`.

    Parameters
    ----------
    protocol : str, default "coco"
        The evaluation protocol. It can be any that `obbtool.Evaluator` takes.
    box : str, optional
        The kind of box. By default the shape decides, but 7 numbers need "box3d".
    class_metrics : bool, default False
        Also return `map_per_class`. If the classes are numbers, `classes` lists them in the same
        order. If they are names, `map_per_class` follows the order of the names.
    **keywords
        `iou`, `ap`, `max_dets`, `mode`, `mean_over` and `backend` go to `obbtool.Evaluator`. Any
        others go to `torchmetrics.Metric`.
    """

    is_differentiable, higher_is_better, full_state_update = False, True, False
    batches: list[Tensor]

    def __init__(
        self,
        protocol: str = "coco",
        *,
        box: str | None = None,
        class_metrics: bool = False,
        **keywords: Any,
    ) -> None:
        settings = {key: keywords.pop(key) for key in _EVALUATOR_KEYWORDS if key in keywords}
        super().__init__(**keywords)
        self._settings: dict[str, Any] = settings | {"protocol": protocol}
        self._box, self.class_metrics = box, class_metrics
        Evaluator(**self._settings)  # Bad settings are refused now, and not an epoch later.
        # Each batch is a pickled evaluator, since ranks exchange only tensors.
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
            For each image: `boxes` and `labels`, and optionally `difficult`, `iscrowd` and `area`.
        """
        if isinstance(preds, Mapping) or isinstance(target, Mapping):
            raise ObbError("preds and target must each be a list, with a dict for each image.")
        if len(preds) != len(target):
            raise ObbError(
                f"preds has {plural(len(preds), 'image')} and target has {len(target):,}. Give "
                "each image a dict on both sides, even if it has no boxes."
            )
        evaluator = Evaluator(**self._settings)
        for detections, truth in zip(preds, target, strict=True):
            extras = _select_keys(truth, "iscrowd", "area")
            evaluator.update(
                _select_keys(truth, "boxes", "labels", "difficult")
                | {"extras": extras, "box": self._box},
                _select_keys(detections, "boxes", "labels", "scores") | {"box": self._box},
            )
        state = torch.frombuffer(bytearray(pickle.dumps(evaluator)), dtype=self.dtype)
        self.batches.append(state.to(self.device))

    def compute(self) -> dict[str, Tensor]:
        """Compute the metrics over all ranks. A metric that is undefined is -1.

        Returns
        -------
        dict of str to Tensor
            `map`, `map_50` and `map_75`; and under "coco" also the other nine COCO metrics, with
            TorchMetrics' names.
        """
        result = self._evaluation()
        metrics: dict[str, Any] = {
            "map": result.map,
            "map_50": result.map_by_iou.get(0.5),
            "map_75": result.map_by_iou.get(0.75),
        }
        if coco := result.tables.get("coco"):
            metrics |= {key: coco[name] for key, name in _COCO_METRICS.items()}
        tensors = {key: torch.tensor(_or_minus_one(value)) for key, value in metrics.items()}
        if self.class_metrics:
            tensors["map_per_class"] = torch.tensor(
                [_or_minus_one(c.ap) for c in result.classes.values()]
            )
            if all(name.lstrip("-").isdecimal() for name in result.classes):
                tensors["classes"] = torch.tensor(list(map(int, result.classes)), dtype=torch.int32)
        return {key: tensor.to(self.device) for key, tensor in tensors.items()}

    def _evaluation(self) -> Evaluation:
        evaluator = Evaluator(**self._settings)
        data = dim_zero_cat(self.batches).cpu().numpy().tobytes() if len(self.batches) else b""
        stream = io.BytesIO(data)
        while stream.tell() < len(data):
            evaluator.merge(pickle.load(stream))
        return evaluator.compute()


def _select_keys(image: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: image[key] for key in keys if key in image}


def _or_minus_one(value: float | None) -> float:
    return -1.0 if value is None else float(value)

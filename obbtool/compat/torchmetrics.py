"""mAP as a TorchMetrics metric, for boxes of any kind. It needs `pip install torchmetrics`."""

import io
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from obbtool.core.errors import ObbError, counted
from obbtool.evaluation.evaluator import Evaluator
from obbtool.evaluation.result import Evaluation

__all__ = ["MeanAveragePrecision"]

_EVALUATOR_KEYWORDS = ("iou", "ap", "max_dets", "mode", "mean_over", "backend")
_COCO_FIGURES = {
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
    """In place of `torchmetrics.detection.MeanAveragePrecision`, over an `obbtool.Evaluator`.

    Parameters
    ----------
    protocol : str, default "coco"
        Whose rules to follow, as for `Evaluator`.
    box : str, optional
        The kind of box, where the shape does not tell: "box3d" for [N, 7].
    class_metrics : bool, default False
        Also give `map_per_class`, for the class numbers in `classes`, or for names in their order.
    **keywords
        `iou`, `ap`, `max_dets`, `mode`, `mean_over` and `backend`, as for `Evaluator`; and those of
        `torchmetrics.Metric`.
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
        own = {key: keywords.pop(key) for key in _EVALUATOR_KEYWORDS if key in keywords}
        super().__init__(**keywords)
        self._settings: dict[str, Any] = own | {"protocol": protocol}
        self._box, self.class_metrics = box, class_metrics
        Evaluator(**self._settings)  # Bad settings are refused now, and not an epoch later.
        # Each batch is a pickled evaluator, since ranks exchange only tensors.
        self.add_state("batches", default=[], dist_reduce_fx="cat")

    @property
    def dtype(self) -> torch.dtype:
        """That of the state, which a rank without any batch must also send."""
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
            For each image: `boxes` and `labels`, and perhaps `difficult`, `iscrowd` and `area`.
        """
        if isinstance(preds, Mapping) or isinstance(target, Mapping):
            raise ObbError("preds and target are each a list, with a dict for each image.")
        if len(preds) != len(target):
            raise ObbError(
                f"preds has {counted(len(preds), 'image')} and target {len(target):,}. Give each "
                "image a dict on both sides, even if it has no boxes."
            )
        evaluator = Evaluator(**self._settings)
        for found, truth in zip(preds, target, strict=True):
            extras = _picked(truth, "iscrowd", "area")
            evaluator.update(
                _picked(truth, "boxes", "labels", "difficult")
                | {"extras": extras, "box": self._box},
                _picked(found, "boxes", "labels", "scores") | {"box": self._box},
            )
        state = torch.frombuffer(bytearray(pickle.dumps(evaluator)), dtype=self.dtype)
        self.batches.append(state.to(self.device))

    def compute(self) -> dict[str, Tensor]:
        """The figures over all ranks. One that is undefined is -1.

        Returns
        -------
        dict of str to Tensor
            `map`, `map_50` and `map_75`; and under "coco" the other nine, as TorchMetrics names
            them.
        """
        result = self._evaluation()
        figures: dict[str, Any] = {
            "map": result.map,
            "map_50": result.map_by_iou.get(0.5),
            "map_75": result.map_by_iou.get(0.75),
        }
        if coco := result.tables.get("coco"):
            figures |= {key: coco[name] for key, name in _COCO_FIGURES.items()}
        tensors = {key: torch.tensor(_or_undefined(value)) for key, value in figures.items()}
        if self.class_metrics:
            tensors["map_per_class"] = torch.tensor(
                [_or_undefined(c.ap) for c in result.classes.values()]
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


def _picked(image: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: image[key] for key in keys if key in image}


def _or_undefined(figure: float | None) -> float:
    return -1.0 if figure is None else float(figure)

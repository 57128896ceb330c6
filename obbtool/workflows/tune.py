"""`tune`: the NMS and score thresholds that suit a detector."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

from obbtool.backends import Backend
from obbtool.core.arguments import as_count, as_within
from obbtool.core.errors import OptionError, flag_name, one_of, option
from obbtool.core.image_names import is_tile
from obbtool.core.names import Name
from obbtool.evaluation.api_diagnosis import diagnose
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.protocols import protocol_named
from obbtool.evaluation.scoring import Scoring
from obbtool.io.classes import ClassList
from obbtool.io.files.source import FilePath
from obbtool.io.formats.base import ReadOptions
from obbtool.io.options import TableLike
from obbtool.io.reading import on_chosen_map
from obbtool.io.results.config import encode_config
from obbtool.io.results.model import Block
from obbtool.io.results.result import ConfigResult
from obbtool.workflows.compare.experiments import gain, tuning_blocks
from obbtool.workflows.merge import untile
from obbtool.workflows.suppress import MERGE_IOU, NMS_IOU
from obbtool.workflows.tile_names import tile_naming
from obbtool.workflows.tuning import GOALS, search_thresholds

HOLDOUT_RANGE = (0.05, 0.95)


class Tuning(ConfigResult):
    """What `tune` chose, and what that gains. `save` writes a config for `nms` and `merge`.

    Attributes
    ----------
    keywords : dict
        The same settings as keywords for `suppress` or `merge`.
    """

    _settings = ("protocol", "config", "chosen", "iou", "score_threshold")
    _sections = ("nms", "merge")

    def __init__(
        self, document: dict[str, Any], keywords: dict[str, Any], protocol: Protocol
    ) -> None:
        self._document, self.keywords, self._protocol = document, keywords, protocol

    def to_dict(self) -> dict[str, Any]:
        """The search, the choice and the config, as `obbtool tune --json` prints them."""
        return deepcopy(self._document)

    def _blocks(self, decimals: int | None) -> list[Block]:
        return [*tuning_blocks(self._document, decimals), self._protocol.description()]

    def _encoded(self, suffix: str, decimals: int | None) -> bytes:
        return encode_config(self._document["config"], gain(self._document, None))


def tune(
    truth: TableLike,
    detections: TableLike,
    *,
    goal: str = "map",
    by_class: bool = False,
    holdout: float = 0.5,
    seed: int = 0,
    tile_field: str | None = None,
    tile_pattern: str | None = None,
    protocol: str = "dota",
    iou: float | Iterable[float] | None = None,
    ap: str | None = None,
    max_dets: int | None = None,
    mode: str = "iou",
    mean_over: str = "labelled",
    classes: ClassList | None = None,
    unlabelled: str = "error",
    only_images: FilePath | Iterable[str | int] | None = None,
    area: FilePath | None = None,
    allow_empty: bool = False,
    backend: str | Backend | None = None,
    **reading: Any,
) -> Tuning:
    """Choose NMS and score thresholds on some of the images, and measure the gain on the rest.

    Parameters
    ----------
    truth : Detections or path
        The ground truth, of two images or more.
    detections : Detections or path
        From before NMS. Tiles are known by their names, and are placed as by `merge`.
    goal : {"map", "f1"}
        What to raise. No score threshold ever raises mAP, so only "f1" sets one.
    by_class : bool, default False
        Choose thresholds for each class that has 20 objects or more to choose on.
    holdout : float, default 0.5
        The fraction of images kept back to measure the gain on.
    seed : int, default 0
        Seeds that split.
    tile_field : {"scale", "size"}, optional
        As for `merge`.
    tile_pattern : str, optional
        As for `merge`.
    protocol, iou, ap, max_dets, mode, mean_over, classes, unlabelled, only_images, allow_empty
        As for `evaluate`.
    area, backend, **reading
        As for `evaluate`.

    Returns
    -------
    Tuning

    Examples
    --------
    >>> images = ["P1", "P2"] * 2
    >>> boxes = [[0, 0, 4, 2]] * 2 + [[1, 0, 5, 2]] * 2  # Pairs of objects with an IoU of 0.6.
    >>> truth = Detections.from_arrays(boxes, images=images)
    >>> tune(truth, Detections.from_arrays(boxes, images=images, scores=[0.9] * 4)).keywords
    {'iou_threshold': 0.6}
    """
    one_of("goal", goal, GOALS)
    holdout, seed = as_within(holdout, "holdout", *HOLDOUT_RANGE), as_count(seed, "seed")
    naming = tile_naming(tile_field, tile_pattern)
    rules = protocol_named(protocol, iou, ap, max_dets, mean_over, unlabelled, mode).replace(
        table=None
    )
    if rules.credit:
        raise OptionError(
            f"tuning counts each match whole, which {rules.name} does not. Tune with "
            f"{option('protocol', 'icdar15')}, whose matches are the same."
        )
    scoring = Scoring(
        truth, rules, only_images, allow_empty, backend, reading | {"classes": classes}, area
    )
    scoring.options = scoring.options.replace(are_tiles=True)  # They may turn out to be.
    given = scoring.read(detections)
    names = given.images.used()
    are_tiles = tile_pattern or (
        names and all(map(is_tile, names)) and not any(map(is_tile, scoring.truth.images.table))
    )
    options = scoring.options
    inputs = scoring.joined(
        untile(given, naming, options) if are_tiles else on_chosen_map(given, options)
    )
    suspicions = diagnose(scoring, inputs)
    found = search_thresholds(
        inputs,
        rules,
        MERGE_IOU if are_tiles else NMS_IOU,
        goal=goal,
        by_class=by_class,
        holdout=holdout,
        seed=seed,
        backend=scoring.backend,
    )

    # NMS runs without the ground truth, so a class is named as the detections name it.
    own_labels = (
        given.labels if inputs.detection_rows is None else given.labels[inputs.detection_rows]
    )
    spellings = (
        {} if inputs.listed else dict(zip(inputs.detections.labels, own_labels, strict=True))
    )
    keywords = _keywords(found["chosen"], spellings)
    config = _config(keywords, scoring.options if found["chosen"]["classes"] else ReadOptions())
    tiles = _config({"tile_field": tile_field, "tile_pattern": tile_pattern}, ReadOptions())
    sections = {"nms": config, "merge": config | tiles}
    return Tuning(found | {"config": sections, "suspicions": suspicions}, keywords, rules)


def _keywords(chosen: dict[str, Any], spellings: Mapping[Name, Name]) -> dict[str, Any]:
    """A class that should keep every score gets minus infinity, beside an overall threshold."""
    keywords = {"iou_threshold": chosen["iou"], "score_threshold": chosen["score_threshold"]}
    for key in "iou", "score_threshold":
        keywords[f"class_{key}"] = {
            str(spellings.get(name, name)): -math.inf if own[key] is None else own[key]
            for name, own in chosen["classes"].items()
            if own[key] != chosen[key]
        }
    return {key: value for key, value in keywords.items() if value not in (None, {})}


def _config(keywords: Mapping[str, Any], reading: ReadOptions) -> dict[str, Any]:
    """With the options that give the classes the names that their thresholds go by."""
    settings = {
        **keywords,
        "classes": list(reading.classes or ()),
        "first_class_id": reading.first_class_id,
    }
    return {
        flag_name(key): [f"{name}={own}" for name, own in value.items()]
        if isinstance(value, dict)
        else value
        for key, value in settings.items()
        if value not in (None, [])
    }

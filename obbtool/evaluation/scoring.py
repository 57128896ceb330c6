"""What `evaluate`, `compare` and `tune` share: the protocol, and reading and joining both sides."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from obbtool.backends import Backend, get_backend
from obbtool.core.arguments import FilePath, is_path
from obbtool.core.arrays import Indices
from obbtool.core.class_table import Numbering
from obbtool.core.coordinates import doubt_about_degrees
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, OptionError, option, warn
from obbtool.core.names import Name, as_name_list
from obbtool.evaluation.inputs import Inputs, check_has_scores, check_not_empty
from obbtool.evaluation.joining import JoinRules
from obbtool.evaluation.matching import Verdict
from obbtool.evaluation.metrics import LEAST_GAIN, Suspicion
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.scorers.coco import COCO, outlines_to_replace
from obbtool.evaluation.state import EvaluationState
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.io.files.source import InputFile
from obbtool.io.options import described_apart
from obbtool.io.reading import Source
from obbtool.ops.tables import TableLike

# JOINED from evaluation.scoring: What `evaluate`, `compare` and `tune` share: the protocol, and
# reading and joining both sides.


_FOR_BOTH_SIDES = (
    "angle",
    "classes",
    "image_size",
    "images",
    "precision",
    "recursive",
    "split",
    "crs",
    "to_crs",
)
_USUAL_SPLIT = "val"


class Scoring:
    """One ground truth, and the rules by which detections are held against it."""

    def __init__(
        self,
        truth: TableLike,
        protocol: Protocol,
        only_images: FilePath | Iterable[Name] | None,
        allow_empty: bool,
        backend: str | Backend | None,
        reading: Mapping[str, Any],
        area: FilePath | None = None,
        across_images: bool = False,
    ) -> None:
        reading = dict(reading)
        layer, in_area = reading.pop("area_layer", None), None
        if area is not None:
            from obbtool.io.maps.areas import read_area

            in_area = read_area(area, layer).holds
        if across_images and only_images is not None:
            raise OptionError(
                f"{option('across_images', True)} leaves no images to choose from. In place of "
                f"{option('only_images')}, pass {option('area')}."
            )
        shared = [key for key in _FOR_BOTH_SIDES if key != "angle" or is_path(truth)]
        truth_options, self.options = described_apart(reading, shared)
        split = truth_options.split or _USUAL_SPLIT
        truth_options = truth_options.replace(default_split=split, is_truth=True)
        self.options = self.options.replace(default_split=split, are_shards=True)
        self.protocol, self.backend, self._allow_empty = protocol, get_backend(backend), allow_empty
        self._truth = Source.of(truth, truth_options)
        self.truth_options = truth_options
        names = None if only_images is None else image_list(only_images)
        self._rules = JoinRules(
            self.options.classes or (),
            protocol.unlabelled,
            names,
            by_number=protocol.pairs_by_number,
            only_searched=protocol.needs_result_files,
            in_area=in_area,
            across_images=across_images,
        )

    @cached_property
    def truth(self) -> Detections:
        truth = self._truth.read()
        if self.truth_options.classes and not self.options.classes:
            # A list for the ground truth alone implies that the detections are numbered otherwise.
            return replace(truth, class_table=truth.class_table._replace(listed=()))
        return truth

    def source(self, detections: TableLike) -> Source:
        """Class numbers are left for `joined`, since the ground truth may say what they are."""
        truth = self.truth[:0] if self.options.undo else None
        source = Source.of(detections, self.options.replace(classes=None, truth=truth))
        counts = Counter(map(os.path.realpath, source.paths))
        if twice := [path for path in source.paths if counts[os.path.realpath(path)] > 1]:
            raise ObbError(
                f"{twice[0]} is named twice, so its boxes would count twice. Name it once."
            )
        if self.options.first_class_id is not None:
            return source
        # Of a run's two outputs, its labels are numbered and normalised as YOLO ground truth is.
        is_yolo = self.truth.class_table.numbering is Numbering.INDEX
        return Source(source.given, source.options.replace(prefers_labels=is_yolo))

    def read(self, detections: TableLike) -> Detections:
        """Read the detections, and the ground truth too if this is the first time."""
        source = self.source(detections)
        truth, table = self.truth, source.read()
        sides = ((self._truth, truth, "the ground truth"), (source, table, "the detections"))
        for given, own, side in sides:
            # A file's angles were checked as it was read.
            if not given.paths and (doubt := doubt_about_degrees(own, side)):
                warn(doubt)
        if not self._allow_empty:
            places = ", ".join(InputFile(path).name for path in source.paths)
            check_not_empty(truth, table, f"{places}: " if places else "")
        return table

    def joined(self, detections: Detections, counts: Indices | None = None) -> Inputs:
        if not self._allow_empty:
            check_not_empty(self.truth, detections)
        check_has_scores(self.truth, detections, self.protocol.expects_scores)
        inputs = Inputs.of(self.truth, detections, self._rules, counts)
        if (self._rules.only_images is not None or self._rules.in_area) and not self._allow_empty:
            if self._rules.in_area and not (len(inputs.truth) or len(inputs.detections)):
                raise ObbError(f"no box of either side lies in the area. Check {option('area')}.")
            where = " in the area" if self._rules.in_area else " on the listed images"
            check_not_empty(inputs.truth, inputs.detections, where=where)
        if self.protocol.name != COCO.name and len(outlines_to_replace(inputs)):
            warn(
                "these upright detections are scored against the ground truth's outlines. For its "
                f"bboxes, pass {option('protocol', COCO.name)} or {option('truth_box', 'hbox')}."
            )
        return inputs

    def matches(self, detections: TableLike) -> Matches:
        return match_detections(self.joined(self.read(detections)), self.protocol, self.backend)


def image_list(given: FilePath | Iterable[Name]) -> list[Name]:
    """Names, or the path of a file with one on each line."""
    if isinstance(given, str | os.PathLike):
        file = InputFile(given)
        names: list[Name] = [line.strip() for lines in file.batches() for line in lines.text]
        place = file.name
    else:
        names, place = as_name_list(given, "only_images"), "only_images"
    if not names:
        raise ObbError(f"{place}: no image is listed. Name at least one.")
    return names


# JOINED from evaluation.api_diagnosis: The warning of a mistaken convention, which `evaluate`,
# `compare` and `tune` share.


def diagnose(
    scoring: Scoring,
    inputs: Inputs,
    state: EvaluationState | None = None,
    run: str | None = None,
) -> list[Suspicion]:
    """Warn of each suspicion, and return them.

    A `state` can show that there is no need to look. `run` names one of several detectors.
    """
    if not (len(inputs.truth) and len(inputs.detections)) or (state and _leaves_no_room(state)):
        return []
    from obbtool.evaluation.diagnosis.search import find_slips

    if not (findings := find_slips(inputs, scoring.protocol.thresholds, scoring.truth)):
        return []
    from obbtool.evaluation.diagnosis.wording import Wording

    wording = Wording(scoring.truth_options.undo or (), scoring.options.undo or (), run)
    suspicions = wording.suspicions(findings)
    for suspicion in suspicions:
        warn(suspicion["message"])
    return suspicions


def _leaves_no_room(state: EvaluationState) -> bool:
    """Whether too few objects or detections are left over for the hits to rise by enough."""
    hits = min(np.count_nonzero(row == Verdict.TRUE_POSITIVE) for row in state.verdicts)
    return bool((1 + LEAST_GAIN) * hits > min(state.objects.sum(), len(state.labels)))

"""What `evaluate`, `compare` and `tune` share: reading, joining and checking the two inputs."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.arguments import FilePath, is_path
from obbtool.core.arrays import Indices
from obbtool.core.boxes import HBOX, POLY
from obbtool.core.coordinates import degrees_warning
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, OptionError, cli_or_python, option, quote, warn
from obbtool.core.names import Name, as_name_list, as_text
from obbtool.evaluation.inputs import Inputs, as_hboxes, check_has_scores, check_not_empty
from obbtool.evaluation.joining import JoinRules
from obbtool.evaluation.metrics import MIN_GAIN, Suspicion
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.protocols import describe_unknown_classes
from obbtool.evaluation.provenance import Provenance
from obbtool.evaluation.state import EvaluationState
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.io.files.source import InputFile
from obbtool.io.options import Role, split_read_options
from obbtool.io.reading import Source
from obbtool.ops.tables import TableLike

_SHARED_READ_OPTIONS = (
    "angle",
    "classes",
    "rename_classes",
    "image_size",
    "images",
    "precision",
    "recursive",
    "split",
    "crs",
    "to_crs",
)
"""These apply to the ground truth as well as to the detections."""
_DEFAULT_SPLIT = "val"


class Scoring:
    """One ground truth, and the rules by which detections are scored against it.

    `reading` holds the keywords of `read`, with or without the prefix "truth_".
    """

    def __init__(
        self,
        truth: TableLike,
        protocol: Protocol,
        only_images: FilePath | Iterable[Name] | None,
        allow_empty: bool,
        backend: str | Backend | None,
        reading: Mapping[str, Any],
        area: FilePath | None = None,
        area_layer: str | None = None,
        across_images: bool = False,
    ) -> None:
        if across_images and only_images is not None:
            raise OptionError(
                f"{option('across_images', True)} treats all images as one, so "
                f"{option('only_images')} cannot select among them. Pass {option('area')} instead."
            )
        shared = [key for key in _SHARED_READ_OPTIONS if key != "angle" or is_path(truth)]
        truth_options, options = split_read_options(reading, shared)
        split = truth_options.split or _DEFAULT_SPLIT
        self.truth_options = truth_options.replace(default_split=split, role=Role.TRUTH)
        self.options = options.replace(default_split=split)
        keeps_shapes = self.truth_options.box not in (None, HBOX.name)
        self.protocol = protocol.replace(uses_bboxes=False) if keeps_shapes else protocol
        self.backend = get_backend(backend)
        self._allow_empty = allow_empty
        self._truth = Source.of(truth, self.truth_options.without_renames())

        in_area = None
        if area is not None:
            from obbtool.io.maps.areas import read_area

            in_area = read_area(area, area_layer).holds
        self._rules = JoinRules(
            self.options.classes or (),
            protocol.unlabelled,
            None if only_images is None else _read_image_list(only_images),
            by_number=protocol.pairs_by_number,
            only_images_with_results=protocol.needs_result_files,
            in_area=in_area,
            across_images=across_images,
            renames=(truth_options.renames, options.renames),
        )

    @cached_property
    def truth(self) -> Detections:
        """The ground truth as it was read, before joining."""
        truth = self._truth.read()
        if self.truth_options.box == HBOX.name and not truth.geometry.is_3d:
            truth = as_hboxes(truth)  # Most formats fix their kind of box, whatever the option.
        if self.truth_options.classes and not self.options.classes:
            # A list for the ground truth alone implies that the detections are numbered otherwise.
            return replace(truth, class_table=truth.class_table._replace(listed=()))
        return truth

    def source(self, detections: TableLike) -> Source:
        """How to read the detections. Class numbers stay numbers until they are joined."""
        truth = self.truth[:0] if self.options.undo else None
        source = Source.of(
            detections, self.options.replace(classes=None, rename_classes=None, truth=truth)
        )
        counts = Counter(map(os.path.realpath, source.paths))
        if twice := [path for path in source.paths if counts[os.path.realpath(path)] > 1]:
            raise ObbError(
                f"{twice[0]} is given twice as an input, so its boxes would count twice. Give it "
                "only once."
            )
        if self.options.first_class_id is not None:
            return source
        numbering = self.truth.class_table.numbering
        return Source(source.given, source.options.replace(truth_numbering=numbering))

    def read(self, detections: TableLike) -> Detections:
        """Read the detections, and the ground truth too if this is the first time."""
        source = self.source(detections)
        truth, table = self.truth, source.read(_warn_if_shards_overlap)
        sides = ((self._truth, truth, "the ground truth"), (source, table, "the detections"))
        for side_source, boxes, name in sides:
            # A file's angles were checked as it was read.
            if not side_source.paths and (message := degrees_warning(boxes, name)):
                warn(message)
        if not self._allow_empty:
            places = ", ".join(InputFile(path).name for path in source.paths)
            check_not_empty(truth, table, f"{places}: " if places else "")
        return table

    def join(self, detections: Detections, counts: Indices | None = None) -> Inputs:
        """Check the detections, and give them the ground truth's image and class names.

        If they are only a sample, `counts` says how many detections each of them represents.
        """
        if not self._allow_empty:
            check_not_empty(self.truth, detections)
        check_has_scores(self.truth, detections, self.protocol.expects_scores)
        inputs = Inputs.of(self.truth, detections, self._rules, counts)
        if (self._rules.only_images is not None or self._rules.in_area) and not self._allow_empty:
            if self._rules.in_area and not (len(inputs.truth) or len(inputs.detections)):
                raise ObbError(f"no object or detection lies in the area. Check {option('area')}.")
            where = " in the area" if self._rules.in_area else " on the listed images"
            check_not_empty(inputs.truth, inputs.detections, where=where)
        return inputs

    def prepare(self, inputs: Inputs) -> Inputs:
        """The joined inputs as the protocol scores them, for a caller that matches them later."""
        prepared = self.protocol.prepare_inputs(inputs)
        self._check(inputs, prepared)
        return prepared

    def match(self, inputs: Inputs) -> Matches:
        """Match the joined inputs."""
        matches = match_detections(inputs, self.protocol, self.backend)
        self._check(inputs, matches.inputs)
        return matches

    def _check(self, joined: Inputs, prepared: Inputs) -> None:
        """Refuse inputs that the protocol cannot score, and say how it treats their shapes."""
        if message := describe_unknown_classes(self.protocol, prepared.classes):
            raise ObbError(message)
        if self.protocol.check:
            self.protocol.check(prepared)
        is_axis_aligned = joined.axis_aligned and len(joined.detections)
        if is_axis_aligned and self.protocol.has_outlines_to_replace(joined.truth):
            kinds = joined.truth.geometry.kinds()
            shapes = kinds.pop() if len(kinds) == 1 else POLY
            progress.note(
                "The detections are axis-aligned, so each object is scored as its axis-aligned "
                f"box. To use its shape instead, pass {option('truth_box', shapes.name)}."
            )

    def provenance(self, runs: Mapping[str, TableLike]) -> Provenance:
        """Name the ground truth and these detections for a report. It has no warnings yet."""
        paths = {title: Source.of(run).paths for title, run in runs.items()}
        return Provenance.of({"Ground truth": self._truth.paths, **paths})


def _read_image_list(given: FilePath | Iterable[Name]) -> list[Name]:
    """The image names in a list, or in a file with one name on each line."""
    if isinstance(given, str | os.PathLike):
        file = InputFile(given)
        names: list[Name] = [line.strip() for lines in file.batches() for line in lines.text]
        place = file.name
    else:
        names, place = as_name_list(given, "only_images"), "only_images"
    if not names:
        raise ObbError(f"{place}: no image is listed. Name at least one.")
    return names


def diagnose(
    scoring: Scoring,
    inputs: Inputs,
    state: EvaluationState | None = None,
    run: str | None = None,
) -> list[Suspicion]:
    """Look for convention errors that would explain a low score. Warn of each, and return them.

    If `state` shows a good score, the search is skipped. `run` names one of several detectors.
    """
    if not (len(inputs.truth) and len(inputs.detections)):
        return []
    if state and _recall_or_precision_is_high(state):
        return []
    from obbtool.evaluation.diagnosis.search import screen

    if not (shortlist := screen(inputs, scoring.protocol.thresholds)):
        return []
    from obbtool.evaluation.diagnosis.findings import Messages, confirm

    messages = Messages(scoring.truth_options.undo or (), scoring.options.undo or (), run)
    suspicions = messages.suspicions(confirm(shortlist, inputs, scoring.truth))
    for suspicion in suspicions:
        warn(suspicion["message"])
    return suspicions


def _recall_or_precision_is_high(state: EvaluationState) -> bool:
    """Whether so much already matches that the true positives could not rise by `MIN_GAIN`."""
    tp = state.true_positives.sum(axis=1).min()
    return bool((1 + MIN_GAIN) * tp > min(state.objects.sum(), len(state.labels)))


def _warn_if_shards_overlap(shards: Sequence[Detections]) -> None:
    """Warn if two inputs have the same class on the same image.

    One detector's output is split by image or by class, so such inputs probably come from two
    detectors.
    """
    if len(shards) < 2:
        return
    first_seen: dict[tuple[object, object], tuple[Detections, int]] = {}
    for shard in shards:
        rows = np.unique(shard.labels.subdivide(shard.images.codes), return_index=True)[1]
        for row, image, label in zip(rows, shard.images[rows], shard.labels[rows], strict=True):
            first, first_row = first_seen.setdefault((as_text(image), as_text(label)), (shard, row))
            if first is not shard and image is not None:
                compare = cli_or_python(command_line="obbtool compare", python="obbtool.compare")
                warn(
                    f"{first.origins.locate(first_row)} and {shard.origins.locate(row)} both have "
                    f"detections of the same class on the image {quote(image)}. These inputs are "
                    "scored together, as the output of one detector. If they come from two "
                    f"detectors, use `{compare}`."
                )
                return

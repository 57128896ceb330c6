"""The figures of groups of images, such as by weather or sensor, from one run of the matcher."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Indices
from obbtool.core.detections import Detections, with_image_keys_as_columns
from obbtool.core.errors import (
    ObbError,
    argument,
    collected_warnings,
    counted,
    listed,
    option,
    quoted,
    warn,
)
from obbtool.core.names import Name, Names
from obbtool.evaluation.image_fields import column_in_file
from obbtool.evaluation.metrics import Metrics
from obbtool.evaluation.state import IS_SAMPLED, EvaluationState
from obbtool.evaluation.summary import metrics_of
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.io.files.numbers import is_number
from obbtool.io.files.source import FilePath
from obbtool.ops.ordering import split_by_code

NO_VALUE, MAX_SLICES = "(none)", 1000

By = FilePath | Mapping[Name, Any]
"""A field of the ground truth's images, a column of a CSV file of them, or the values."""


class Slicing(NamedTuple):
    """Which slice each of the ground truth's images is in."""

    key: str
    images: Names

    @classmethod
    def of(cls, by: By, truth: Detections) -> "Slicing":
        if isinstance(by, Mapping):
            key, values = "slice", _of_known_images(by, truth, argument("by"))
        elif column := column_in_file(os.fspath(by)):
            key, values = column[0], _of_known_images(column[1], truth, os.fspath(by))
        else:
            key, values = os.fspath(by), _in_truth(os.fspath(by), truth)
        texts = {name: _as_text(values.get(name)) for name in truth.images.table}
        if lacking := [name for name, text in texts.items() if not text]:
            warn(
                f"the slice {NO_VALUE} has the {counted(len(lacking), 'image')} without a value "
                f"for {quoted(key)}: {listed(lacking, 3)}."
            )
        images = Names.of([text or NO_VALUE for text in texts.values()])
        if len(images.table) > MAX_SLICES:
            raise ObbError(
                f"{quoted(key)} has {len(images.table):,} values, but there can be at most "
                f"{MAX_SLICES:,} slices. Group them into ranges, in a CSV file of the images."
            )
        return cls(key, images.listing(sorted(images.table, key=_natural_order)))

    def metrics(self, matches: Matches) -> dict[str, Metrics]:
        codes, count = self.images.codes, len(self.images.table)
        ranks = split_by_code(codes[matches.images], count)
        objects = split_by_code(codes[matches.inputs.truth.images.codes], count)
        sizes = np.bincount(codes[: matches.inputs.images], minlength=count).tolist()
        with collected_warnings([]):  # The whole evaluation has given them.
            return {
                str(name): metrics_of(_state_of(matches, *own).replace(images=size))
                for name, size, *own in zip(self.images.table, sizes, ranks, objects, strict=True)
            }


def _state_of(matches: Matches, ranks: Indices, objects: Indices) -> EvaluationState:
    """The state that these detections and objects, which fill whole images, would have alone."""
    state, inputs, protocol = matches.state, matches.inputs, matches.protocol.replace(table=None)
    rows = matches.ranking[ranks]
    if IS_SAMPLED in state.tally.columns:  # KITTI samples its thresholds from all the scores.
        part = inputs.replace(
            truth=inputs.truth[objects], detections=inputs.detections[np.sort(rows)]
        )
        return match_detections(part, protocol.replace(prepare=None), matches.backend).state
    labels = inputs.truth.labels.codes[objects[~matches.ignored[objects]]]
    counts = np.bincount(labels, minlength=len(state.classes))
    tally = state.tally.in_order(ranks)._replace(objects=counts)
    return state.replace(
        protocol=protocol, labels=state.labels[ranks], tally=tally, parts={}, ranking=rows
    )


def _in_truth(key: str, truth: Detections) -> dict[Name, Any]:
    fields, columns = truth.image_table.fields, with_image_keys_as_columns(truth).extra_columns
    if key == "image":
        return {name: name for name in truth.images.table}
    values = {name: own[key] for name, own in fields.items() if key in own}
    if not values and key not in columns:
        known = {"image": None, **columns, **{k: None for own in fields.values() for k in own}}
        raise ObbError(
            f"the ground truth has no field {quoted(key)}, only {listed(known, 10)}. Choose one of "
            f"those, or a CSV file of the images, as in {option('by', f'images.csv:{key}')}."
        )
    for row, (name, value) in enumerate(zip(truth.images, columns.get(key, ()), strict=False)):
        if value is not UNSET and value is not None and values.setdefault(name, value) != value:
            raise ObbError(
                f"{truth.origins.locate(row)}: {quoted(key)} is {quoted(value)} here, but "
                f"{quoted(values[name])} elsewhere on the image {quoted(name)}. A slice holds "
                "whole images, so choose a field that has one value for each."
            )
    return values


def _of_known_images(given: Mapping[Name, Any], truth: Detections, place: str) -> dict[Name, Any]:
    """The values under the ground truth's own names for the images."""
    values: dict[Name, Any] = {}
    for name, known in truth.image_lookup.resolve(given, same_folder=True).items():
        if known is not None and values.setdefault(known, given[name]) != given[name]:
            raise ObbError(f"{place}: the image {quoted(known)} has two values. Keep one.")
    if values.keys().isdisjoint(truth.images.table):
        raise ObbError(
            f"{place}: none of its images ({listed(given, 3)}) is in the ground truth, which has "
            f"{listed(truth.images.table, 3)}. Make the names agree."
        )
    return values


def _as_text(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value.strip() if isinstance(value, str) else msgspec.json.encode(value).decode()


def _natural_order(name: Name) -> tuple[bool, float, str]:
    text = str(name)
    return text == NO_VALUE, float(text) if is_number(text) else np.inf, text

"""The figures of groups of images, such as by weather or sensor, from one run of the matcher."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arguments import FilePath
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
from obbtool.core.names import Name, Names, index_or_name
from obbtool.evaluation.metrics import Metrics, metrics_of
from obbtool.evaluation.state import IS_SAMPLED, EvaluationState
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.io.tables.cells import rows_of
from obbtool.ops.ordering import split_by_code

# JOINED from evaluation.image_fields: A CSV file with a row for each image, which says such things
# as its weather or its sensor.


_COLUMN = re.compile(r"(.+\.[ct]sv(?:\.gz)?)(?::(.+))?", re.IGNORECASE)
_IMAGE_COLUMNS = ("image", "file_name", "filename", "file", "image_id", "id", "name")
_DELIMITERS = ",;\t|"


def column_in_file(text: str) -> tuple[str, dict[Name, str]] | None:
    """The column that "images.csv:weather" means: its name, and each image's cell.

    A file of two columns needs no colon. None if the text names no CSV file.
    """
    if not (match := _COLUMN.fullmatch(text)):
        return None
    file = InputFile(match[1])
    content = file.utf8().decode()
    delimiter = max(_DELIMITERS, key=content.lstrip().partition("\n")[0].count)
    rows = rows_of(content, delimiter, file.name)
    header = [cell.strip() for cell in next(rows, (0, []))[1]]
    names = [cell.casefold() for cell in header]
    if (image := next((names.index(n) for n in _IMAGE_COLUMNS if n in names), None)) is None:
        raise ObbError(
            f"{file.name}: the first row ({listed(header)}) has no column named 'image'. Begin the "
            "file with a header such as image,weather."
        )
    others = [place for place, name in enumerate(names) if name and place != image]
    chosen = [place for place in others if not match[2] or names[place] == match[2].casefold()]
    if len(chosen) != 1:
        raise ObbError(
            f"{file.name}: name one of its columns ({listed(header[place] for place in others)}), "
            f"as in {file.name}:{header[others[0]] if others else 'weather'}."
        )

    values: dict[Name, str] = {}
    for line, cells in rows:
        if any(map(str.strip, cells[len(header) :])):
            raise ObbError(
                f"{file.name}, line {line}: this row has more fields than the header. Put quotes "
                f"round any field that holds {quoted(delimiter)}."
            )
        name, value = ([*cells, *[""] * len(header)][place].strip() for place in (image, chosen[0]))
        if values.setdefault(index_or_name(name), value) != value:
            raise ObbError(f"{file.name}, line {line}: {quoted(name)} has two values. Keep one.")
    return header[chosen[0]], values


# JOINED from evaluation.slices: The figures of groups of images, such as by weather or sensor,
# from one run of the matcher.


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

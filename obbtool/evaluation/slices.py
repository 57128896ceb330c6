"""`--by`: the metrics of slices, which are groups of images such as by weather or by sensor."""

import os
import re
from collections.abc import Collection, Mapping
from itertools import compress
from typing import Any, NamedTuple
from unicodedata import normalize

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arguments import FilePath
from obbtool.core.arrays import Indices
from obbtool.core.detections import Detections, image_keys_to_columns
from obbtool.core.errors import (
    ObbError,
    collect_warnings,
    option,
    option_name,
    plural,
    quote,
    quote_list,
    warn,
)
from obbtool.core.names import Name, Names
from obbtool.evaluation.metrics import Metrics, metrics_of
from obbtool.evaluation.state import IS_SAMPLED, EvaluationState
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.ops.ordering import split_by_code

_NO_VALUE = "(none)"
_MAX_SLICES = 1000
_CSV_COLUMN = re.compile(r"(.+\.[ct]sv(?:\.gz)?)(?::(.+))?", re.IGNORECASE)


class Slicing(NamedTuple):
    """Which slice each of the ground truth's images is in."""

    key: str
    images: Names

    @classmethod
    def of(cls, by: FilePath | Mapping[Name, Any], truth: Detections) -> "Slicing":
        """`by` is a field of the ground truth, a column of a CSV file, or each image's value."""
        is_by_image = isinstance(by, str) and by.casefold() == "image"
        if is_by_image:
            key, values = "image", {name: name for name in truth.images.table}
        elif isinstance(by, Mapping):
            key, values = "slice", _with_truth_names(by, truth, option_name("by"))
        elif match := _CSV_COLUMN.fullmatch(os.fspath(by)):
            key, cells = _read_column(InputFile(match[1]), match[2])
            values = _with_truth_names(cells, truth, os.fspath(by))
        else:
            key, values = os.fspath(by), _field_values(os.fspath(by), truth)
        texts = {name: _as_text(values.get(name)) for name in truth.images.table}
        if lacking := [name for name, text in texts.items() if not text]:
            warn(
                f"there is no value of {quote(key)} for {plural(len(lacking), 'image')}: "
                f"{quote_list(lacking, 3)}. Such images are reported in the slice {_NO_VALUE}."
            )
        images = Names.from_values([text or _NO_VALUE for text in texts.values()])
        images = images if is_by_image else _with_one_spelling(images)
        if len(images.table) > _MAX_SLICES:
            raise ObbError(
                f"{quote(key)} has {len(images.table):,} different values, but the images can be "
                f"divided into at most {_MAX_SLICES:,} slices. Group the values into ranges, and "
                "pass a CSV file that gives the range of each image."
            )
        return cls(key, images.with_names_first(sorted(images.table, key=_natural_order)))

    def metrics(self, matches: Matches) -> dict[str, Metrics]:
        """The metrics of each slice. They reuse the matches of the whole evaluation."""
        codes, count = self.images.codes, len(self.images.table)
        ranks = split_by_code(codes[matches.images], count)
        objects = split_by_code(codes[matches.inputs.truth.images.codes], count)
        sizes = np.bincount(codes[: matches.inputs.images], minlength=count).tolist()
        metrics = {}
        with collect_warnings([]):  # The whole evaluation has already given the same warnings.
            for code, name in enumerate(self.images.table):
                state = _slice_state(matches, ranks[code], objects[code])
                metrics[str(name)] = metrics_of(state.replace(images=sizes[code]))
        return metrics


def _slice_state(matches: Matches, ranks: Indices, objects: Indices) -> EvaluationState:
    """The state of an evaluation of only these detections and objects, which are whole images."""
    state, inputs, protocol = matches.state, matches.inputs, matches.protocol.replace(table=None)
    rows = matches.ranking[ranks]
    if IS_SAMPLED in state.tally.columns:  # KITTI samples its thresholds from all the scores.
        part = inputs.replace(
            truth=inputs.truth[objects], detections=inputs.detections[np.sort(rows)]
        )
        sliced = match_detections(part, protocol.replace(prepare=None), matches.backend).state
        # A slice in which nothing of a class was detected must not leave that class out.
        return sliced.replace(always_scored=list(compress(state.classes, state.is_scored)))
    labels = inputs.truth.labels.codes[objects[~matches.ignored[objects]]]
    counts = np.bincount(labels, minlength=len(state.classes))
    tally = state.tally.take(ranks)._replace(objects=counts)
    return state.replace(
        protocol=protocol, labels=state.labels[ranks], tally=tally, parts={}, ranking=rows
    )


def _read_column(file: InputFile, column: str | None) -> tuple[str, dict[Name, str]]:
    """Read a CSV file with a row for each image. Returns a column's name, and each image's cell.

    `column` may be None if the file has only one column besides the image.
    """
    from obbtool.io.formats.csv import read_text_columns
    from obbtool.io.tables.cells import parse_image
    from obbtool.io.tables.field_names import SYNONYMS, normalise_name

    def find_image_column(names: Collection[str]) -> str | None:
        by_key = {normalise_name(name): name for name in names if name}
        keys = map(normalise_name, ("image", "file_name", "file", *SYNONYMS["image"], "id", "name"))
        found = (by_key[key] for key in keys if key in by_key and len(by_key) > 1)
        return next((name for name in found if not _matching([name], column or "")), None)

    if not (table := read_text_columns(file, lambda names: bool(find_image_column(names)))):
        raise ObbError(
            f"{file.name}: there is no column named 'image' with another column beside it. Begin "
            "the file with a header such as image,weather."
        )
    columns, origins = table
    images = columns.pop(str(find_image_column(columns))).map_values(parse_image).as_array()
    chosen = _matching(columns, column) if column else list(columns)
    if len(chosen) != 1 and column not in chosen:
        raise ObbError(
            f"{file.name}: choose the column by which to group the images. Besides the image, the "
            f"file has the columns [{quote_list(columns)}]. Add the column to the file name, as in "
            f"{file.name}:{next(iter(columns))}."
        )

    values: dict[Name, str] = {}
    for row, (name, value) in enumerate(zip(images, columns[chosen[0]].as_array(), strict=True)):
        if _slice_key(values.setdefault(name, value)) != _slice_key(value):
            raise ObbError(
                f"{origins.locate(row)}: the image {quote(name)} is also on an earlier line, with "
                f"a different value in the column {quote(chosen[0])}. Keep only one of the two "
                "lines."
            )
    return chosen[0], values


def _field_values(key: str, truth: Detections) -> dict[Name, Any]:
    """Each image's value for a field of the ground truth's images or objects."""
    fields, columns = truth.image_table.fields, image_keys_to_columns(truth).extra_columns
    known = {"image": None, **columns, **{k: None for row in fields.values() for k in row}}
    if not (spellings := _matching(known, key)):
        raise ObbError(
            f"the ground truth has no field {quote(key)}, only {quote_list(known, 10)}. Choose "
            "one of those fields. Or pass a CSV file with a row for each image, as in "
            f"{option('by', f'images.csv:{key}')}."
        )
    merged: dict[Name, Any] = {}
    for field in spellings:
        values = {name: row[field] for name, row in fields.items() if field in row}
        cells = zip(truth.images, columns.get(field, ()), strict=False)
        for row, (name, value) in enumerate(cells):
            if value is UNSET or value is None:
                continue
            first = values.setdefault(name, value)
            if first != value and _slice_key(first) != _slice_key(value):
                raise ObbError(
                    f"{truth.origins.locate(row)}: {quote(field)} is {quote(value)} here, but "
                    f"{quote(first)} elsewhere on the image {quote(name)}. Results are grouped "
                    "by whole images, so choose a field that has only one value in each image."
                )
        merged = values | merged
    return merged


def _matching(names: Collection[str], wanted: str) -> list[str]:
    """The names that equal this one in any letter case, with an exact match first."""
    found = [name for name in names if _slice_key(name) == _slice_key(wanted)]
    return sorted(found, key=lambda name: name != wanted)


def _with_truth_names(given: Mapping[Name, Any], truth: Detections, place: str) -> dict[Name, Any]:
    """The same values, with the names that the ground truth uses for their images as keys."""
    values: dict[Name, Any] = {}
    for name, known in truth.image_lookup.resolve(given, same_folder=True).items():
        value = given[name]
        if known is not None and _slice_key(values.setdefault(known, value)) != _slice_key(value):
            raise ObbError(
                f"{place}: two names match the image {quote(known)}, and put it in different "
                "slices. List each image only once."
            )
    if values.keys().isdisjoint(truth.images.table):
        raise ObbError(
            f"{place}: none of the images listed here ({quote_list(given, 3)}) is in the ground "
            f"truth, which has {quote_list(truth.images.table, 3)}. Use the same image names in "
            "both."
        )
    return values


def _as_text(value: Any) -> str:
    """A value as the name of a slice. None and NaN give an empty string."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value.strip() if isinstance(value, str) else msgspec.json.encode(value).decode()


def _slice_key(value: Any) -> str:
    """Text that is equal for the values of one slice, which may differ in letter case."""
    return normalize("NFKC", _as_text(value)).casefold()


def _with_one_spelling(texts: Names) -> Names:
    """Merge the values that differ only in letter case, under the spelling that comes first."""
    spellings: dict[str, Name] = {}
    return texts.rename(lambda text: spellings.setdefault(_slice_key(text), text))


def _natural_order(name: Name) -> tuple[bool, float, str]:
    """A sort key: numbers by value, then text, then the slice of images without a value."""
    text = str(name)
    return text == _NO_VALUE, float(text) if is_number(text) else np.inf, text.casefold()

from collections.abc import Iterable, Sequence
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from obbtool.backends.host import Weights
from obbtool.core.arrays import Floats, Indices, Mask

RESAMPLES_AT_ONCE: int

class Mode(Enum):
    iou = 0
    iof = 1
    ios = 2
    probiou = 4

class Engine:
    def __init__(self, instruction_set: str, threads: int) -> None: ...
    def matrix(
        self,
        a: Floats,
        b: Floats,
        mode: Mode,
        is_zeroed: bool,
        out: Floats,
        limit: float | None = None,
    ) -> bool: ...
    def are_valid_and_untangled(self, a: Floats, b: Floats, limit: float) -> bool: ...
    def keep(
        self,
        boxes: Floats,
        ranking: Indices,
        labels: Indices | None,
        mode: Mode,
        cutoff: float,
        is_fast: bool,
        limit: float,
    ) -> int: ...
    def soft_nms(
        self,
        boxes: Floats,
        starts: Indices,
        mode: Mode,
        cutoff: float,
        sigma: float,
        floor: float,
        scores: Floats,
        decayed: Floats,
        out: Indices,
    ) -> None: ...
    def aligned(
        self, a: Floats, b: Floats, mode: Mode, out: Floats, limit: float | None = None
    ) -> bool: ...
    def gradients(
        self, a: Floats, b: Floats, values: Floats, mode: Mode, grad_a: Floats, grad_b: Floats
    ) -> None: ...
    def pairs(
        self,
        a: Floats,
        a_starts: Indices,
        b: Floats,
        b_starts: Indices,
        mode: Mode,
        cutoff: float,
        limit: int,
    ) -> tuple[Indices, Indices, Floats]: ...
    def suppress(
        self,
        boxes: Floats,
        starts: Indices,
        mode: Mode,
        cutoffs: Floats,
        is_fast: bool,
        out: Indices,
    ) -> None: ...

def tune_python_allocator() -> None: ...
def reuse_freed_memory() -> None: ...
def release_freed_memory() -> None: ...
def has_environment_settings() -> bool: ...
def instruction_sets() -> list[str]: ...
def are_valid_boxes(rows: Floats, limit: float) -> bool: ...
def have_inner_diagonals(rows: Floats) -> bool: ...
def gather_rows(rows: Floats, indices: Indices, out: Floats) -> None: ...
def write_sort_keys(values: Floats, keys: NDArray[np.uint64]) -> None: ...
def keys_to_positions(values: Floats, keys: NDArray[np.uint64]) -> None: ...
def counting_argsort(codes: Indices, limit: int, order: Indices) -> None: ...
def count_earlier(codes: Indices, rows: Indices, limit: int, out: NDArray[np.int32]) -> None: ...
def take_free_pairs(a: Indices, b: Indices, a_count: int, b_count: int) -> Indices: ...
def decay_factors(overlaps: Floats, sigma: float) -> Floats: ...
def decay_scores(
    starts: Indices,
    first: Indices,
    target: Indices,
    factor: Floats,
    known: Mask,
    floor: float,
    scores: Floats,
) -> Indices: ...
def decide_rows(
    rows: Indices,
    groups: Indices,
    first: Indices,
    target: Indices,
    overlap: Floats,
    cutoffs: Floats,
    kept: Indices,
    max_overlap: Floats,
) -> Indices: ...
def write_matches(
    a: Indices,
    b: Indices,
    overlaps: Floats,
    verdicts: NDArray[np.int8],
    classes: Indices,
    is_shared: Mask,
    cutoffs: Floats,
    out: NDArray[np.int8],
) -> Indices: ...
def write_precisions(
    common: NDArray[np.int8],
    rows: Indices,
    columns: NDArray[np.int8],
    labels: Indices,
    starts: Indices,
    out: Floats,
) -> None: ...
def add_true_positives(verdicts: NDArray[np.int8], labels: Indices, out: Indices) -> None: ...
def sum_resampled_precisions(
    images: Indices, verdicts: NDArray[np.int8], weights: Weights, interpolate: bool, out: Floats
) -> None: ...
def scan_lines(
    text: bytes, count: int, word_first: bool, threads: int
) -> tuple[Floats, Indices, Indices, list[bytes], Indices]: ...
def scan_leading_numbers(text: bytes) -> tuple[Floats, Indices, list[bytes]]: ...
def scan_objects(
    blocks: Iterable[tuple[bytes, int]],
    total_size: int,
    numbers: Sequence[str],
    flattened: Sequence[str],
    separator: str,
    boundary: bytes,
    threads: int,
) -> tuple[int, list[bytes], list[tuple[Floats, list[bytes], Indices]]] | None: ...
def split_xml(
    text: bytes, paths: Sequence[str], kept: Sequence[str]
) -> tuple[bytes, list[tuple[bytes, list[int], list[str]]]] | None: ...
def scan_cells(
    text: bytes,
    size: int,
    are_numbers: Sequence[bool],
    delimiter: str,
    line_end: bytes,
    threads: int,
) -> tuple[int, list[bytes], list[tuple[Floats, list[bytes], Indices]]] | None: ...

class Loss(Enum):
    iou = 1
    giou = 2
    diou = 3
    probiou = 4
    gwd = 5
    kld = 6

def fit_rectangles(polygons: Floats, out: Floats) -> None: ...
def write_hull_areas(points: Floats, areas: Floats, gradients: Floats) -> None: ...
def flag_points_in_boxes(points: Floats, boxes: Floats, threads: int, out: Mask) -> None: ...
def write_losses(
    a: Floats,
    b: Floats,
    loss: Loss,
    instruction_set: int,
    threads: int,
    values: Floats,
    grad_a: Floats,
    grad_b: Floats,
) -> None: ...

"""Make objects whole again where the edges of tiles truncated them. docs/tiles.md gives the rule.

Sides are measured outwards: a box or a tile is -left, -top, right and bottom, in an array of shape
[4, N]. One comparison then serves all four sides.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.backends.host import take_boxes, untangle_boxes
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, POLY, QUAD, Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import option, plural
from obbtool.core.polygons import clip_polygons
from obbtool.ops.checking import ALIGNED
from obbtool.ops.measures import IOF, above
from obbtool.ops.nms.engine import NmsRules, run_nms
from obbtool.ops.nms.methods import HARD
from obbtool.ops.ordering import argsort_codes, run_starts
from obbtool.ops.pairs import CodedBoxes, connected_groups, pairs_within, select

_MARGIN_PIXELS, _MARGIN_FRACTION = 2.0, 0.1
"""A box touches an edge within this many pixels of its tile, plus this fraction of its extent."""
_MIN_IOU = above(0.5, np.float64)
"""Two boxes are linked only above this IoU, inside the area that both their tiles cover."""
_MIN_SCORE_RATIO = 0.5
_PILE_IOU = 0.3
"""Of the boxes in one tile that overlap by more than this, only the best is compared with others.

Comparing all of them would take quadratic time on a detector's output from before NMS.
"""
_OUTWARDS = np.array([[-1.0], [-1.0], [1.0], [1.0]])


class Windows(NamedTuple):
    """For each tile: the code of its scene, and its lengths in that scene's pixels."""

    scenes: Indices
    hboxes: Floats
    pixel_sizes: Floats
    errors: Floats
    """How wrong an estimated size may be. Tiles that overlap by no more than this only touch."""
    touching: int
    """How many more rows and columns of tiles only touch the next one than overlap it."""


class SeamCounts(NamedTuple):
    """What joining found. The counts of several shards can be added."""

    replaced: int = 0
    pieces: int = 0
    joined: int = 0
    unsupported: int = 0
    estimated_tiles: int = 0
    touching: int = 0

    def notes(self) -> Iterator[str]:
        """The lines for the command's summary."""
        into = f" into {plural(self.joined, 'box')}" if self.joined else ""
        yield (
            f"At the seams, replaced {plural(self.replaced, 'truncated box')} with whole ones, and "
            f"joined {plural(self.pieces, 'piece')}{into}."
        )
        if self.unsupported:
            yield "Polygons that do not have four corners are not joined at the seams."
        if self.estimated_tiles:
            yield (
                "The tile size was estimated from the boxes, because the names do not give it. To "
                f"give it, pass {option('tile_size')}."
            )
        if self.touching > 0:
            yield (
                "The tiles do not overlap, so an object that lies across a seam stays in pieces. "
                "To get whole objects, use tiles that overlap."
            )


def join_at_seams(
    table: Detections, bounds: Floats, tiles: Indices, windows: Windows, backend: Backend
) -> tuple[Detections, SeamCounts]:
    """Replace truncated boxes with whole ones, and join the pieces of objects that no tile holds.

    Box k is in its scene's coordinates, has the hbox `bounds[k]`, and comes from tile `tiles[k]`.
    """
    # A rectangle around the pieces of a polygon would lose its outline.
    is_supported = table.geometry.measure(lambda part: np.full(len(part), part.width in (4, 5, 8)))
    near = _find_boxes_near_seams(table, bounds, tiles, windows, is_supported)
    compared, best_in_pile = _thin_piles(near, backend)
    best = near.take(compared)
    # The boxes are sorted by descending score, so a group has the number of its best box.
    groups = connected_groups(_find_links(best, windows, backend), len(compared))

    furthest = best.visible.copy()
    for side, visible in zip(furthest, best.visible, strict=True):
        np.maximum.at(side, groups, visible)
    is_truncated = _extends_beyond(furthest.take(groups[best_in_pile], axis=1), near.limits)

    whole, best_whole = np.flatnonzero(~is_truncated[compared]), np.full(len(groups), len(groups))
    np.minimum.at(best_whole, groups[whole], whole)
    is_piece = best_whole[groups] == len(groups)
    scores = table.required_scores().copy()
    scores[best.rows[np.where(is_piece, groups, best_whole[groups])]] = best.scores[groups]
    joined, boxes = _join_pieces(table.geometry, best.rows[is_piece], best.rows[groups[is_piece]])

    is_kept = np.ones(len(table), bool)
    is_kept[near.rows], is_kept[joined] = ~is_truncated, True
    pieces = int(np.sum(is_truncated & is_piece[best_in_pile]))
    counts = SeamCounts(
        replaced=int(is_truncated.sum()) - pieces,
        pieces=pieces,
        joined=len(joined),
        unsupported=int(np.sum(~is_supported)),
        estimated_tiles=int(np.sum(windows.errors > 0)),
        touching=windows.touching,
    )
    table = replace(table, geometry=table.geometry.replace_rows(joined, boxes), scores=scores)
    return table[np.flatnonzero(is_kept)], counts


class _Candidates(NamedTuple):
    """Boxes that may be truncated, or that may show another box to be truncated."""

    rows: Indices
    tiles: Indices
    labels: Indices
    scores: Floats
    visible: Floats
    """[4, N]: the bounds of the part that is inside the tile."""
    limits: Floats
    """[4, N]: the bound plus the margin, where the box touches its tile's edge. Otherwise infinity.

    The box is truncated if another tile sees the same object extend beyond such a limit.
    """
    crosses_an_edge: Mask
    shapes: Boxes

    def take(self, rows: Indices) -> "_Candidates":
        columns = (column.take(rows, axis=-1) for column in self[:-1])
        return _Candidates._make([*columns, take_boxes(self.shapes, rows)])


def _find_boxes_near_seams(
    table: Detections, bounds: Floats, tiles: Indices, windows: Windows, is_supported: Mask
) -> _Candidates:
    """The boxes that touch an edge of their tile, or that cross the edge of another tile."""
    extents = np.multiply(bounds.T, _OUTWARDS, order="C")
    edges = (windows.hboxes.T * _OUTWARDS).take(tiles, axis=1)
    margins = _MARGIN_FRACTION * (extents[:2] + extents[2:])
    margins += (_MARGIN_PIXELS * windows.pixel_sizes)[tiles]
    limits = (extents.reshape(2, 2, -1) + margins).reshape(4, -1)
    touches, visible = limits >= edges, np.minimum(extents, edges, out=extents)
    crosses = _cross_an_edge(visible, tiles, windows)
    rows = np.flatnonzero((touches.any(axis=0) | crosses) & is_supported)
    return _Candidates(
        rows,
        tiles[rows],
        table.labels[rows].as_text().codes,
        table.required_scores()[rows],
        visible.take(rows, axis=1),
        np.where(touches.take(rows, axis=1), limits.take(rows, axis=1), np.inf),
        crosses[rows],
        untangle_boxes(table.geometry[rows].to_boxes()),
    )


def _cross_an_edge(visible: Floats, tiles: Indices, windows: Windows) -> Mask:
    """Which boxes lie across the line of any tile's edge in their scene."""
    # The scenes are laid out in a row, so that one search serves them all.
    tile_shifts = windows.scenes * 2 * np.ptp(windows.hboxes)
    shifts, crosses = tile_shifts[tiles], np.zeros(len(tiles), bool)
    for axis in 0, 1:
        lines = np.sort(np.append(windows.hboxes.T[axis::2] + tile_shifts, np.inf))
        lines = lines[run_starts(lines)[:-1]]
        next_lines = lines[np.searchsorted(lines, shifts - visible[axis], "right")]
        crosses |= next_lines < shifts + visible[axis + 2]
    return crosses


def _thin_piles(boxes: _Candidates, backend: Backend) -> tuple[Indices, Indices]:
    """Return the best box of each pile, by descending score, and for every box its pile."""
    in_tile = boxes.tiles * (boxes.labels.max(initial=0) + 1) + boxes.labels
    outcome = run_nms(boxes.shapes, boxes.scores, in_tile, NmsRules(_PILE_IOU, HARD), backend)
    best, piles = outcome.ranking(), np.empty(len(in_tile), np.int64)
    piles[best] = np.arange(len(best))
    piles[outcome.rows] = piles[outcome.suppressors]
    return best, piles


def _find_links(boxes: _Candidates, windows: Windows, backend: Backend) -> Pairs:
    """The pairs in which `a` is a truncated view of the object that `b` shows."""
    in_scene = windows.scenes[boxes.tiles] * (boxes.labels.max(initial=0) + 1) + boxes.labels
    a = np.flatnonzero((boxes.limits < np.inf).any(axis=0))
    b = np.flatnonzero(boxes.crosses_an_edge)
    touching, crossing = (CodedBoxes(boxes.shapes[rows], in_scene[rows]) for rows in (a, b))
    found = pairs_within(touching, crossing, IOF, 0, backend)
    pairs = Pairs(a[found.a], b[found.b], found.iou)

    extends = _extends_beyond(boxes.visible.take(pairs.b, 1), boxes.limits.take(pairs.a, 1))
    a_scores, b_scores = boxes.scores[pairs.a], boxes.scores[pairs.b]
    are_alike = np.minimum(a_scores, b_scores) >= _MIN_SCORE_RATIO * np.maximum(a_scores, b_scores)
    pairs = select(pairs, np.flatnonzero(are_alike & extends))

    edges, a_tiles, b_tiles = (
        windows.hboxes.T * _OUTWARDS,
        boxes.tiles[pairs.a],
        boxes.tiles[pairs.b],
    )
    shared = np.minimum(edges.take(a_tiles, axis=1), edges.take(b_tiles, axis=1))
    errors = np.maximum(windows.errors[a_tiles], windows.errors[b_tiles])
    overlapping = np.flatnonzero((shared[:2] + shared[2:] > errors).all(axis=0))
    pairs, strips = select(pairs, overlapping), Boxes((shared * _OUTWARDS).T[overlapping], HBOX)
    return select(pairs, _agree_inside(strips, pairs, boxes.shapes, backend))


def _extends_beyond(visible: Floats, limits: Floats) -> Mask:
    return np.asarray((visible > limits).any(axis=0))


def _agree_inside(strips: Boxes, pairs: Pairs, shapes: Boxes, backend: Backend) -> Mask:
    """Whether the IoU of each pair is high enough inside its strip. The pairs hold the IoF."""
    a, b = take_boxes(shapes, pairs.a), take_boxes(shapes, pairs.b)
    a_area, b_area = a.area(), b.area()
    a_inside = IOF.overlaps(a, strips, ALIGNED, backend) * a_area
    b_inside = IOF.overlaps(b, strips, ALIGNED, backend) * b_area
    needed = (a_inside + b_inside) * _MIN_IOU / (1 + _MIN_IOU)
    # Clipping is slow, so it is done only if the intersection of the whole boxes does not decide.
    both = pairs.iou * a_area
    agree: Mask = both - np.minimum(a_area - a_inside, b_area - b_inside) > needed
    rows = np.flatnonzero(~agree & (np.minimum.reduce([both, a_inside, b_inside]) > needed))
    clipped = Boxes(clip_polygons(a[rows].corners(), strips.numbers[rows]), POLY)
    agree[rows] = IOF.overlaps(b[rows], clipped, ALIGNED, backend) * b_area[rows] > needed[rows]
    return agree


def _join_pieces(boxes: BoxColumn, pieces: Indices, groups: Indices) -> tuple[Indices, BoxColumn]:
    """Return the row that names each group, and a box of its kind around the group's pieces."""
    if not len(pieces):
        return pieces, boxes[pieces]
    order = argsort_codes(groups)
    starts = run_starts(groups[order])
    best, counts = groups[order[starts[:-1]]], np.diff(starts)
    corners = boxes[pieces[order]].measure(Boxes.corners)

    # Groups are padded to a power of two by repeating pieces, so that a few arrays hold them all.
    sizes, parts = 2 ** np.ceil(np.log2(counts)).astype(int), []
    for size in set(sizes.tolist()):
        rows = np.flatnonzero(sizes == size)
        members = starts[rows, None] + np.arange(size) % counts[rows, None]
        parts.append((rows, Boxes(corners[members].reshape(len(rows), -1), POLY)))
    points = BoxColumn.from_parts(parts)

    def enclose(rows: Indices, old: Boxes) -> Boxes:
        """The new box keeps the direction of the old one, which may be the object's heading."""
        kind = QUAD if old.kind is POLY else old.kind
        around = points[rows].measure(kind.enclosing)
        return old.with_numbers(kind.align_to(untangle_boxes(old).numbers, around))

    return best, boxes[best].map(enclose)

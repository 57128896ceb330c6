"""Make objects whole again where the edges of tiles truncated them. docs/tiles.md gives the rule.

Sides are measured outwards: a box or a tile is -left, -top, right and bottom, in an array of shape
[4, N]. One comparison then serves all four sides.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.backends.host import argsort_descending, take_boxes, untangle_boxes
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, POLY, QUAD, Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import option, plural
from obbtool.core.polygons import clip_polygons
from obbtool.ops.checking import ALIGNED
from obbtool.ops.measures import IOF, IOU, above
from obbtool.ops.nms.engine import NmsRules, run_nms
from obbtool.ops.nms.methods import HARD
from obbtool.ops.ordering import argsort_codes, first_k_by_code, run_starts
from obbtool.ops.pairs import CodedBoxes, connected_groups, pairs_within, select

_MARGIN_PIXELS, _MARGIN_FRACTION = 2.0, 0.1
"""A box touches an edge within this many pixels of its tile, plus this fraction of its extent."""
_MIN_IOU = above(0.5, np.float64)
"""Two boxes are linked only above this IoU, inside the area that both their tiles cover."""
_MIN_SCORE_RATIO = 0.5
_DUPLICATE_IOU = 0.7
"""Above this IoU, a box is a duplicate of a better box in its tile, and is not compared itself."""
_PILE_IOU = 0.1
"""A pile is the boxes that NMS reduces to one at this IoU. Comparing all is quadratic in time."""
_MAX_SEARCHED, _MAX_FROM_TILE, _MAX_FROM_PILE = 256, 8, 64
"""Of a pile's best boxes in each tile, a few distinct ones are compared, up to a total."""
_OUTWARDS = np.array([[-1.0], [-1.0], [1.0], [1.0]])


class Windows(NamedTuple):
    """For each tile: the code of its scene, and its lengths in that scene's pixels."""

    scenes: Indices
    hboxes: Floats
    pixel_sizes: Floats
    errors: Floats
    """How wrong an estimated size may be. Tiles must overlap by more than this."""
    steps: tuple[int, int]
    """How many rows and columns of tiles end where the next begins, and how many overlap it."""


class SeamCounts(NamedTuple):
    """What joining found. The counts of several shards can be added."""

    replaced: int = 0
    pieces: int = 0
    joined: int = 0
    unsupported: int = 0
    of_estimated_size: int = 0
    adjacent_steps: int = 0
    overlapping_steps: int = 0

    def notes(self) -> Iterator[str]:
        """The lines for the command's summary."""
        into = f" into {plural(self.joined, 'box')}" if self.joined else ""
        yield (
            f"At the seams, replaced {plural(self.replaced, 'truncated box')} with whole ones, and "
            f"joined {plural(self.pieces, 'piece')}{into}."
        )
        if self.unsupported:
            yield "Polygons that do not have four corners are not joined at the seams."
        if self.of_estimated_size:
            yield (
                "The tile size was estimated from the boxes, because the names do not give it. To "
                f"give it, pass {option('tile_size')}."
            )
        if self.adjacent_steps > self.overlapping_steps:
            subject = "If that size is right, the" if self.of_estimated_size else "The"
            yield (
                f"{subject} tiles do not overlap, so an object that lies across a seam stays in "
                "pieces. To get whole objects, use tiles that overlap."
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
    compared, originals = _thin_piles(near, backend)
    best = near.take(compared)
    # The boxes are sorted by descending score, so a group has the number of its best box.
    groups = connected_groups(_find_links(best, windows, backend), len(compared))

    # A box is truncated if any box of its group extends beyond its limit.
    furthest = best.visible.copy()
    for side, visible in zip(furthest, best.visible, strict=True):
        np.maximum.at(side, groups, visible)
    is_truncated = _extends_beyond(furthest.take(groups[originals], axis=1), near.limits)
    is_truncated &= originals >= 0

    # The group's top score goes to its best whole box. Without one, its boxes are pieces to join.
    whole, best_whole = np.flatnonzero(~is_truncated[compared]), np.full(len(groups), len(groups))
    np.minimum.at(best_whole, groups[whole], whole)
    is_piece = best_whole[groups] == len(groups)
    scores = table.required_scores().copy()
    scores[best.rows[np.where(is_piece, groups, best_whole[groups])]] = best.scores[groups]
    joined, boxes = _join_pieces(table.geometry, best.rows[is_piece], best.rows[groups[is_piece]])

    is_kept = np.ones(len(table), bool)
    is_kept[near.rows], is_kept[joined] = ~is_truncated, True
    pieces = int(np.sum(is_truncated & is_piece[originals]))
    counts = SeamCounts(
        replaced=int(is_truncated.sum()) - pieces,
        pieces=pieces,
        joined=len(joined),
        unsupported=int(np.sum(~is_supported)),
        of_estimated_size=int(np.count_nonzero(windows.errors[tiles])),
        adjacent_steps=windows.steps[0],
        overlapping_steps=windows.steps[1],
    )
    table = replace(table, geometry=table.geometry.replace_rows(joined, boxes), scores=scores)
    return table[np.flatnonzero(is_kept)], counts


class _Candidates(NamedTuple):
    """Boxes that may be truncated, or that may show another box to be truncated."""

    rows: Indices
    tiles: Indices
    codes: Indices
    """A code for the scene and the class."""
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
        table.labels[rows].as_text().subdivide(windows.scenes[tiles[rows]]),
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
        next_lines = lines[np.searchsorted(lines, shifts - visible[axis], "right")]
        crosses |= next_lines < shifts + visible[axis + 2]
    return crosses


def _thin_piles(boxes: _Candidates, backend: Backend) -> tuple[Indices, Indices]:
    """Choose the boxes to compare, by descending score.

    Also returns, for every box, which of those it is or duplicates. That is -1 for the others.
    """
    outcome = run_nms(boxes.shapes, boxes.scores, boxes.codes, NmsRules(_PILE_IOU, HARD), backend)
    piles = np.empty_like(boxes.rows)
    piles[outcome.rows] = outcome.suppressors
    in_tile = boxes.tiles * len(piles) + piles

    is_crowded = _are_repeated(in_tile)
    rows, is_distinct = np.flatnonzero(is_crowded), ~is_crowded
    crowded = CodedBoxes(boxes.shapes[rows], in_tile[rows])
    rules = NmsRules(_DUPLICATE_IOU, HARD, nms_top_k=_MAX_SEARCHED)
    distinct = run_nms(crowded.boxes, boxes.scores[rows], crowded.codes, rules, backend).ranking()
    is_distinct[rows[first_k_by_code(distinct, crowded.codes, _MAX_FROM_TILE)]] = True
    best = argsort_descending(boxes.scores)
    best = best[is_distinct[best]]
    best = best[np.sort(first_k_by_code(np.arange(len(best)), piles[best], _MAX_FROM_PILE))]

    with_others = np.flatnonzero(is_crowded[best])
    chosen = CodedBoxes(boxes.shapes[best[with_others]], in_tile[best[with_others]])
    copies = pairs_within(crowded, chosen, IOU, _DUPLICATE_IOU, backend)
    originals = np.full(len(piles), -1)
    originals[rows[copies.a]] = with_others[copies.b]
    originals[best] = np.arange(len(best))
    return best, originals


def _find_links(boxes: _Candidates, windows: Windows, backend: Backend) -> Pairs:
    """The pairs in which `a` is a truncated view of the object that `b` shows."""
    a = np.flatnonzero((boxes.limits < np.inf).any(axis=0))
    b = np.flatnonzero(boxes.crosses_an_edge)
    touching, crossing = (CodedBoxes(boxes.shapes[rows], boxes.codes[rows]) for rows in (a, b))
    found = pairs_within(touching, crossing, IOF, 0, backend)
    pairs = Pairs(a[found.a], b[found.b], found.iou)

    extends = _extends_beyond(boxes.visible.take(pairs.b, 1), boxes.limits.take(pairs.a, 1))
    a_scores, b_scores = boxes.scores[pairs.a], boxes.scores[pairs.b]
    are_alike = np.minimum(a_scores, b_scores) >= _MIN_SCORE_RATIO * np.maximum(a_scores, b_scores)
    pairs = select(pairs, np.flatnonzero(are_alike & extends))

    edges = windows.hboxes.T * _OUTWARDS
    a_tiles, b_tiles = boxes.tiles[pairs.a], boxes.tiles[pairs.b]
    shared = np.minimum(edges.take(a_tiles, axis=1), edges.take(b_tiles, axis=1))
    errors = np.maximum(windows.errors[a_tiles], windows.errors[b_tiles])
    overlapping = np.flatnonzero((shared[:2] + shared[2:] > errors).all(axis=0))
    pairs, strips = select(pairs, overlapping), Boxes((shared * _OUTWARDS).T[overlapping], HBOX)
    # A box is linked to only one box of each other tile, so that two objects do not become one.
    choices = pairs.a * len(windows.scenes) + b_tiles[overlapping]
    ious = _ious_inside(strips, pairs, choices, boxes.shapes, backend)
    agreeing = np.flatnonzero(ious > _MIN_IOU)
    return select(pairs, first_k_by_code(agreeing[argsort_descending(ious[agreeing])], choices, 1))


def _extends_beyond(visible: Floats, limits: Floats) -> Mask:
    return np.asarray((visible > limits).any(axis=0))


def _ious_inside(
    strips: Boxes, pairs: Pairs, choices: Indices, shapes: Boxes, backend: Backend
) -> Floats:
    """The IoU of each pair inside its strip. The pairs hold their IoF.

    Clipping is slow. So a lower bound is given instead, unless the exact value could be on the
    other side of the minimum, or is needed to choose among pairs with equal `choices`.
    """
    a, b = take_boxes(shapes, pairs.a), take_boxes(shapes, pairs.b)
    a_area, b_area = a.area(), b.area()
    a_inside = IOF.overlaps(a, strips, ALIGNED, backend) * a_area
    b_inside = IOF.overlaps(b, strips, ALIGNED, backend) * b_area
    total, unclipped = a_inside + b_inside, pairs.iou * a_area
    needed = total * _MIN_IOU / (1 + _MIN_IOU)
    both = unclipped - np.minimum(a_area - a_inside, b_area - b_inside)
    rows = np.flatnonzero(np.minimum.reduce([unclipped, a_inside, b_inside]) > needed)
    rows = rows[(both[rows] <= needed[rows]) | _are_repeated(choices[rows])]
    clipped = Boxes(clip_polygons(a[rows].corners(), strips.numbers[rows]), POLY)
    both[rows] = IOF.overlaps(b[rows], clipped, ALIGNED, backend) * b_area[rows]
    return np.asarray(np.divide(both, total - both, np.zeros_like(both), where=total > both))


def _are_repeated(codes: Indices) -> Mask:
    _, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse] > 1)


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

"""Which points lie inside which boxes."""

from obbtool.core.arrays import Array, is_compiling, is_tensor, namespace, to_float64
from obbtool.core.boxes import HBOX, Boxes
from obbtool.core.polygons import untangled


def points_inside(points: Array, boxes: Boxes, leading: tuple[int, ...]) -> Array:
    """[..., P, N] for points [..., P, 2 or 3], and boxes in the leading dimensions [..., N]."""
    xp, numbers = namespace(points), to_float64(boxes.numbers)
    if boxes.kind.is_rectangle:
        test = _in_hboxes if boxes.kind is HBOX else _in_rboxes
    else:
        test, numbers = _in_polygons, untangled(boxes.kind.corners(numbers))
    # Each of a box's numbers as [..., 1, N], and each of a point's as [..., P, 1].
    columns = [column.reshape(*leading[:-1], 1, leading[-1]) for column in numbers.T]

    def inside(some: Array) -> Array:
        wide = to_float64(some)
        return test([wide[..., k, None] for k in range(wide.shape[-1])], columns)

    if is_compiling():  # The compiler fuses the steps, and holds nothing between them.
        return inside(points)
    step = (1 << 22 if is_tensor(points) else 1 << 15) // (len(boxes) + 1) + 1
    starts = range(0, max(points.shape[-2], 1), step)
    return xp.concatenate([inside(points[..., start : start + step, :]) for start in starts], -2)


def _in_hboxes(point: list[Array], box: list[Array]) -> Array:
    (x, y), (left, top, right, bottom) = point, box
    return (left < x) & (x < right) & (top < y) & (y < bottom)


def _in_rboxes(point: list[Array], box: list[Array]) -> Array:
    """Either both are flat, or both are 3D."""
    xp, count = namespace(point[0]), len(point)
    dx, dy, *dz = (own - centre for own, centre in zip(point, box[:count], strict=True))
    cos, sin, sides = xp.cos(box[-1]), xp.sin(box[-1]), box[count:-1]
    inside = (abs(dx * cos + dy * sin) < sides[0] / 2) & (abs(dy * cos - dx * sin) < sides[1] / 2)
    return inside & (abs(dz[0]) < sides[2] / 2) if dz else inside


def _in_polygons(point: list[Array], box: list[Array]) -> Array:
    """By how many edges a ray to the right crosses."""
    (x, y), xs, ys = point, box[0::2], box[1::2]
    is_odd: Array = False
    is_off_the_edges: Array = True
    for k in range(len(xs)):
        x0, y0, x1, y1 = xs[k - 1] - x, ys[k - 1] - y, xs[k] - x, ys[k] - y
        side = x0 * y1 - y0 * x1
        is_odd = (((y0 > 0) != (y1 > 0)) & ((side > 0) == (y1 > 0))) ^ is_odd
        is_off_the_edges = ((abs(side) > 0) | (x0 * x1 + y0 * y1 > 0)) & is_off_the_edges
    return is_odd & is_off_the_edges

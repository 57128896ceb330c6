"""The overlap of two shapes inside a kernel. It follows `portable.geometry`, step for step."""

import triton
import triton.language as tl

from obbtool.backends.portable import shapes

LEFT, TOP, RIGHT, BOTTOM, AREA, SPAN, X, Y, OUTLINE = map(tl.constexpr, range(shapes.OUTLINE + 1))
UPRIGHT, ROTATED = tl.constexpr(shapes.UPRIGHT), tl.constexpr(shapes.ROTATED)
DOUBTFUL = tl.constexpr(shapes.DOUBTFUL)


@triton.jit
def bounds_intersect(a: tl.tensor, n: tl.tensor, b: tl.tensor, m: tl.tensor) -> tl.tensor:
    """Whether the bounding boxes intersect. `a` and `b` broadcast.

    They point into field arrays whose rows are `n` and `m` long.
    """
    across = (tl.load(a + LEFT * n) < tl.load(b + RIGHT * m)) & (
        tl.load(b + LEFT * m) < tl.load(a + RIGHT * n)
    )
    down = (tl.load(a + TOP * n) < tl.load(b + BOTTOM * m)) & (
        tl.load(b + TOP * m) < tl.load(a + BOTTOM * n)
    )
    return across & down


@triton.jit
def overlap(
    a: tl.tensor,
    n: tl.tensor,
    b: tl.tensor,
    m: tl.tensor,
    FORM: tl.constexpr,
    MODE: tl.constexpr,
    A_CORNERS: tl.constexpr,
    B_CORNERS: tl.constexpr,
    ROUNDING: tl.constexpr,
    TOLERANCE: tl.constexpr,
    TINY: tl.constexpr,
) -> tl.tensor:
    """The overlap of each pair, or DOUBTFUL where this precision cannot measure it accurately."""
    dx, dy = tl.load(b + X * m) - tl.load(a + X * n), tl.load(b + Y * m) - tl.load(a + Y * n)
    span_a, span_b = tl.load(a + SPAN * n), tl.load(b + SPAN * m)
    if FORM == UPRIGHT:
        measured = _shared_range(a, n, b, m, LEFT, RIGHT) * _shared_range(a, n, b, m, TOP, BOTTOM)
    elif FORM == ROTATED:
        measured = _rectangles(
            a + OUTLINE * n, n, b + OUTLINE * m, m, span_a <= span_b, dx, dy, TINY
        )
    else:
        measured = _polygons(
            a + OUTLINE * n, n, b + OUTLINE * m, m, dx, dy, A_CORNERS, B_CORNERS, TINY
        )

    extent = tl.maximum(span_a + span_b, tl.abs(dx) + tl.abs(dy))
    error = ROUNDING * extent * tl.minimum(span_a, span_b)
    area_a, area_b = tl.load(a + AREA * n), tl.load(b + AREA * m)
    smaller = tl.minimum(area_a, area_b)
    shared = tl.where(
        measured > error, tl.where(measured + error < smaller, measured, smaller), 0.0
    )
    if MODE == "iou":
        whole = area_a + area_b - shared
    elif MODE == "iof":
        whole = area_a
    else:
        whole = smaller
    if FORM == UPRIGHT and shared.dtype == tl.float32:
        ratio = tl.div_rn(shared, whole)  # Triton's plain float32 division is approximate.
    else:
        ratio = shared / whole
    value = tl.where(shared + error < whole, ratio, 1.0)
    return tl.where(
        bounds_intersect(a, n, b, m), tl.where(error < whole * TOLERANCE, value, DOUBTFUL), 0.0
    )


@triton.jit
def _shared_range(
    a: tl.tensor, n: tl.tensor, b: tl.tensor, m: tl.tensor, LOW: tl.constexpr, HIGH: tl.constexpr
) -> tl.tensor:
    high = tl.minimum(tl.load(a + HIGH * n), tl.load(b + HIGH * m))
    return high - tl.maximum(tl.load(a + LOW * n), tl.load(b + LOW * m))


@triton.jit
def _frame_first(a: tl.tensor, b: tl.tensor, a_is_frame: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    own, other = tl.load(a), tl.load(b)
    return tl.where(a_is_frame, own, other), tl.where(a_is_frame, other, own)


@triton.jit
def _rectangles(
    a: tl.tensor,
    n: tl.tensor,
    b: tl.tensor,
    m: tl.tensor,
    a_is_frame: tl.tensor,
    dx: tl.tensor,
    dy: tl.tensor,
    TINY: tl.constexpr,
) -> tl.tensor:
    w, other_w = _frame_first(a, b, a_is_frame)
    h, other_h = _frame_first(a + n, b + m, a_is_frame)
    frame_cos, other_cos = _frame_first(a + 2 * n, b + 2 * m, a_is_frame)
    frame_sin, other_sin = _frame_first(a + 3 * n, b + 3 * m, a_is_frame)
    cos = frame_cos * other_cos + frame_sin * other_sin
    sin = frame_cos * other_sin - frame_sin * other_cos
    tan = sin / tl.where(tl.abs(cos) < TINY, TINY, cos)
    cot = cos / tl.where(tl.abs(sin) < TINY, TINY, sin)
    x, y = dx * frame_cos + dy * frame_sin, dy * frame_cos - dx * frame_sin
    ux, uy, vx, vy = other_w * cos, other_w * sin, other_h * -sin, other_h * cos
    x0, y0, x1, y1 = x - (ux + vx), y - (uy + vy), x + (ux - vx), y + (uy - vy)
    x2, y2, x3, y3 = x + (ux + vx), y + (uy + vy), x - (ux - vx), y - (uy - vy)
    lengthwise = _along(x0, y0, x1, y1, tan, cot, w, h) + _along(x2, y2, x3, y3, tan, cot, w, h)
    crosswise = _along(x1, y1, x2, y2, -cot, -tan, w, h) + _along(x3, y3, x0, y0, -cot, -tan, w, h)
    return lengthwise + crosswise


@triton.jit
def _clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    # On sm_90 `tl.clamp` about zero is one instruction in float32, and fails to compile in float64.
    if value.dtype == tl.float32:
        clamped = tl.clamp(value, low, high)
    else:
        clamped = tl.minimum(tl.maximum(value, low), high)
    return clamped


@triton.jit
def _along(
    x0: tl.tensor,
    y0: tl.tensor,
    x1: tl.tensor,
    y1: tl.tensor,
    slope: tl.tensor,
    inverse: tl.tensor,
    w: tl.tensor,
    h: tl.tensor,
) -> tl.tensor:
    ya, yb = _clamp(y0, -h, h), _clamp(y1, -h, h)
    xa = _clamp(x0 + (ya - y0) * inverse, -w, w)
    xb = _clamp(x1 + (yb - y1) * inverse, -w, w)
    step = _clamp(y0 + ((xa + xb) * 0.5 - x0) * slope, tl.minimum(ya, yb), tl.maximum(ya, yb))
    return xa * (step - ya) + xb * (yb - step)


@triton.jit
def _edge(
    outline: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    dx: tl.tensor,
    dy: tl.tensor,
    CORNERS: tl.constexpr,
    TINY: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Edge k after shifting by (dx, dy): its start x and y, its end x, and its slope."""
    start, end = outline + 2 * k * n, outline + 2 * ((k + 1) % CORNERS) * n
    x, y, end_x = tl.load(start) + dx, tl.load(start + n) + dy, tl.load(end) + dx
    run, rise = end_x - x, tl.load(end + n) + dy - y
    return x, y, end_x, tl.where(tl.abs(run) > tl.abs(rise) * TINY, rise / run, 0.0)


@triton.jit
def _polygons(
    a: tl.tensor,
    n: tl.tensor,
    b: tl.tensor,
    m: tl.tensor,
    dx: tl.tensor,
    dy: tl.tensor,
    A_CORNERS: tl.constexpr,
    B_CORNERS: tl.constexpr,
    TINY: tl.constexpr,
) -> tl.tensor:
    total = tl.full(dx.shape, 0, dx.dtype)
    for k in range(B_CORNERS):
        bx, by, b_end, b_slope = _edge(b, m, k, dx, dy, B_CORNERS, TINY)
        b_left, b_right = tl.minimum(bx, b_end), tl.maximum(bx, b_end)
        part = tl.full(dx.shape, 0, dx.dtype)
        for i in range(A_CORNERS):
            ax, ay, a_end, a_slope = _edge(a, n, i, 0.0, 0.0, A_CORNERS, TINY)
            left = tl.maximum(tl.minimum(ax, a_end), b_left)
            width = tl.minimum(tl.maximum(ax, a_end), b_right) - left
            first_gap = (ay - by) + ((left - ax) * a_slope - (left - bx) * b_slope)
            swing = (a_slope - b_slope) * 0.5 * width
            middle = tl.abs(first_gap + swing)
            reach = tl.maximum(middle, tl.abs(swing))
            twice = tl.where(
                (width > 0) & (reach > 0), width * (reach + middle * middle / reach), 0.0
            )
            part += tl.where(a_end < ax, -twice, twice)
        total += tl.where(b_end < bx, -part, part)
    return tl.abs(total) * 0.25

// Intersection area as an integral round the boundary; no intersection polygon is ever built.
//
// V is a SIMD vector, a double or a DoubleDouble: nothing here branches on a value.
// Linkage is internal for the reason given in lanes.hpp.
#pragma once

#include <type_traits>

#include "kernels.hpp"

#if defined(__GNUC__) || defined(__clang__)
#define OBB_INLINE inline __attribute__((always_inline))
#else
#define OBB_INLINE __forceinline
#endif

namespace obb {
namespace {

template <class V>
OBB_INLINE V least(V a, V b) {
  return a < b ? a : b;
}

template <class V>
OBB_INLINE V greatest(V a, V b) {
  return a > b ? a : b;
}

template <class V>
OBB_INLINE V magnitude(V a) {
  if constexpr (std::is_class_v<V> || std::is_arithmetic_v<V>) {
    return greatest(a, -a);
  } else {  // A vector: clear the sign bits.
    using Bits = decltype(a < a);
    return (V)((Bits)a & ~(Bits)(-V{}));
  }
}

template <class V>
OBB_INLINE V clamp(V a, V low, V high) {
  return least(greatest(a, low), high);
}

template <class V>
struct Point {
  V x, y;
};

template <class V>
struct Rectangle {
  V half_width, half_height, cos, sin;
};

// The area that `frame` shares with `other`, whose centre is `offset` from its own.
//
// In axes where `frame` is [-w, w] x [-h, h], it is the integral of clamp(x) d clamp(y) round
// `other`. `tiny` stands in for a zero sine or cosine, and must be far below V's precision.
template <class V>
OBB_INLINE V rectangle_intersection(const Rectangle<V>& frame, const Rectangle<V>& other,
                                    Point<V> offset, V tiny) {
  const V w = frame.half_width, h = frame.half_height;
  const V cos = frame.cos * other.cos + frame.sin * other.sin;
  const V sin = frame.cos * other.sin - frame.sin * other.cos;
  const V tan = sin / (magnitude(cos) < tiny ? tiny : cos);
  const V cot = cos / (magnitude(sin) < tiny ? tiny : sin);

  const V x = offset.x * frame.cos + offset.y * frame.sin;
  const V y = offset.y * frame.cos - offset.x * frame.sin;
  const Point<V> u{other.half_width * cos, other.half_width * sin};
  const Point<V> v{other.half_height * -sin, other.half_height * cos};
  const Point<V> p0{x - (u.x + v.x), y - (u.y + v.y)}, p1{x + (u.x - v.x), y + (u.y - v.y)};
  const Point<V> p2{x + (u.x + v.x), y + (u.y + v.y)}, p3{x - (u.x - v.x), y - (u.y - v.y)};

  // Along an edge clamp(x) is level, then linear, then level: its integral is that of one step,
  // taken half-way up the linear part.
  const auto along = [&](Point<V> from, Point<V> to, V slope, V inverse_slope) {
    const V ya = clamp(from.y, -h, h), yb = clamp(to.y, -h, h);
    const V xa = clamp(from.x + (ya - from.y) * inverse_slope, -w, w);
    const V xb = clamp(to.x + (yb - to.y) * inverse_slope, -w, w);
    const V step =
        clamp(from.y + ((xa + xb) * 0.5f - from.x) * slope, least(ya, yb), greatest(ya, yb));
    return xa * (step - ya) + xb * (yb - step);
  };
  return (along(p0, p1, tan, cot) + along(p2, p3, tan, cot)) +
         (along(p1, p2, -cot, -tan) + along(p3, p0, -cot, -tan));
}

template <class V>
struct Edge {
  Point<V> start;
  V left, right, slope;
  V direction;  // 1 rightwards, -1 leftwards.
};

template <class V>
OBB_INLINE Edge<V> edge(Point<V> from, Point<V> to, V tiny) {
  const V dx = to.x - from.x, dy = to.y - from.y, one = V{} + 1.0f;
  const V slope = magnitude(dx) > magnitude(dy) * tiny ? dy / dx : V{};
  return {from, least(from.x, to.x), greatest(from.x, to.x), slope, dx < V{} ? -one : one};
}

// Twice the area between two edges, over the x range that they share.
template <class V>
OBB_INLINE V twice_area_between(const Edge<V>& a, const Edge<V>& b) {
  const V left = greatest(a.left, b.left), width = least(a.right, b.right) - left;
  const V first_gap =
      (a.start.y - b.start.y) + ((left - a.start.x) * a.slope - (left - b.start.x) * b.slope);
  const V swing = (a.slope - b.slope) * 0.5f * width;
  // The gap runs from middle - swing to middle + swing. One formula serves both a trapezium
  // (reach = middle) and the two triangles of a crossing (reach = swing).
  const V middle = magnitude(first_gap + swing), reach = greatest(middle, magnitude(swing));
  return least(width, reach) > V{} ? width * (reach + middle * middle / reach) : V{};
}

// The area that two simple polygons share, concave or not and of either winding: half the sum,
// over all pairs of edges, of the area between them signed by both their directions.
// `a(i)` and `b(i)` give corners; `anywhere(comparison)` tells whether it holds in any lane.
template <class V, class A, class B, class Anywhere>
OBB_INLINE V polygon_intersection(A a, int a_corners, B b, int b_corners, V tiny,
                                  Anywhere anywhere) {
  constexpr int kBatch = 4;  // B's edges are made once, a quad's worth at a time.
  V sum{};
  for (int j = 0; j < b_corners; j += kBatch) {
    const auto corner = [&](int k) { return b(j + k < b_corners ? j + k : 0); };
    Edge<V> batch[kBatch];
    V extent{};
    for (int k = 0; k < kBatch; ++k) {
      batch[k] = edge(corner(k), corner(k + 1), tiny);
      extent = extent + (batch[k].right - batch[k].left);
    }
    // Edges without width add nothing, and short polygons are padded with them.
    if (!anywhere(extent > V{})) continue;
    for (int i = 0; i < a_corners; ++i) {
      const Edge<V> side = edge(a(i), a(i + 1 < a_corners ? i + 1 : 0), tiny);
      if (!anywhere(side.right > side.left)) continue;
      V part{};
      for (const Edge<V>& other : batch) {
        part = part + other.direction * twice_area_between(side, other);
      }
      sum = sum + side.direction * part;
    }
  }
  return magnitude(sum) * 0.25f;
}

// Rounding moves an outline by a fraction of the pair's size, along at most the shorter perimeter.
template <class V>
OBB_INLINE V area_error(V span_a, V span_b, V rounding) {
  return rounding * (span_a + span_b) * least(span_a, span_b);
}

template <class V>
OBB_INLINE V divisor(V shared, V area_a, V area_b, Mode mode) {
  return mode == Mode::iou    ? area_a + area_b - shared
         : mode == Mode::iof  ? area_a
         : mode == Mode::of_b ? area_b
                              : least(area_a, area_b);
}

template <class V>
struct Ratio {
  V value;
  V whole;  // The divisor. The value can be trusted if the error is small beside it.
};

// The overlap, from an intersection known to within `error`. An intersection within that error of
// 0, or of the whole area, is set to exactly that value: disjoint shapes give 0 and equal ones 1.
template <class V>
OBB_INLINE Ratio<V> ratio(V measured, V error, V area_a, V area_b, Mode mode) {
  const V smaller = least(area_a, area_b);
  const V capped = measured + error < smaller ? measured : smaller;
  const V shared = measured > error ? capped : V{};
  const V whole = divisor(shared, area_a, area_b, mode);
  return {shared + error < whole ? shared / whole : V{} + 1.0f, whole};
}

}  // namespace
}  // namespace obb

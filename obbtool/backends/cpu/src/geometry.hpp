// The intersection area as an integral along the boundary. No intersection polygon is built.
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
OBB_INLINE V minimum(V a, V b) {
  return a < b ? a : b;
}

template <class V>
OBB_INLINE V maximum(V a, V b) {
  return a > b ? a : b;
}

template <class V>
OBB_INLINE V absolute(V a) {
  if constexpr (std::is_class_v<V> || std::is_arithmetic_v<V>) {
    return maximum(a, -a);
  } else {  // A vector: clear the sign bits.
    using Bits = decltype(a < a);
    return (V)((Bits)a & ~(Bits)(-V{}));
  }
}

template <class V>
OBB_INLINE V clamp(V a, V low, V high) {
  return minimum(maximum(a, low), high);
}

template <class V>
struct Point {
  V x, y;
};

template <class V>
struct Rectangle {
  V half_width, half_height, cos, sin;
};

// The intersection area of `frame` and `other`. `offset` is the vector between their centres.
//
// In axes where `frame` is [-w, w] x [-h, h], the area is the integral of clamp(x) d clamp(y)
// around `other`. `tiny` replaces a zero sine or cosine, and must be far below V's precision.
template <class V>
OBB_INLINE V rectangle_intersection(const Rectangle<V>& frame, const Rectangle<V>& other,
                                    Point<V> offset, V tiny) {
  const V w = frame.half_width, h = frame.half_height;
  const V cos = frame.cos * other.cos + frame.sin * other.sin;
  const V sin = frame.cos * other.sin - frame.sin * other.cos;
  const V tan = sin / (absolute(cos) < tiny ? tiny : cos);
  const V cot = cos / (absolute(sin) < tiny ? tiny : sin);

  const V x = offset.x * frame.cos + offset.y * frame.sin;
  const V y = offset.y * frame.cos - offset.x * frame.sin;
  const Point<V> u{other.half_width * cos, other.half_width * sin};
  const Point<V> v{other.half_height * -sin, other.half_height * cos};
  const Point<V> p0{x - (u.x + v.x), y - (u.y + v.y)}, p1{x + (u.x - v.x), y + (u.y - v.y)};
  const Point<V> p2{x + (u.x + v.x), y + (u.y + v.y)}, p3{x - (u.x - v.x), y - (u.y - v.y)};

  // Along an edge, clamp(x) is constant, then linear, then constant. Its integral equals that of a
  // single step at the middle of the linear part.
  const auto edge_integral = [&](Point<V> from, Point<V> to, V slope, V inverse_slope) {
    const V ya = clamp(from.y, -h, h), yb = clamp(to.y, -h, h);
    const V xa = clamp(from.x + (ya - from.y) * inverse_slope, -w, w);
    const V xb = clamp(to.x + (yb - to.y) * inverse_slope, -w, w);
    const V step =
        clamp(from.y + ((xa + xb) * 0.5f - from.x) * slope, minimum(ya, yb), maximum(ya, yb));
    return xa * (step - ya) + xb * (yb - step);
  };
  return (edge_integral(p0, p1, tan, cot) + edge_integral(p2, p3, tan, cot)) +
         (edge_integral(p1, p2, -cot, -tan) + edge_integral(p3, p0, -cot, -tan));
}

template <class V>
struct Edge {
  Point<V> start;
  V left, right, slope;
  V direction;  // 1 if the edge points right, -1 if it points left.
};

template <class V>
OBB_INLINE Edge<V> make_edge(Point<V> from, Point<V> to, V tiny) {
  const V dx = to.x - from.x, dy = to.y - from.y, one = V{} + 1.0f;
  const V slope = absolute(dx) > absolute(dy) * tiny ? dy / dx : V{};
  return {from, minimum(from.x, to.x), maximum(from.x, to.x), slope, dx < V{} ? -one : one};
}

// Twice the area between two edges, over the x range that both cover.
template <class V>
OBB_INLINE V twice_area_between(const Edge<V>& a, const Edge<V>& b) {
  const V left = maximum(a.left, b.left), width = minimum(a.right, b.right) - left;
  const V first_gap =
      (a.start.y - b.start.y) + ((left - a.start.x) * a.slope - (left - b.start.x) * b.slope);
  const V half_change = (a.slope - b.slope) * 0.5f * width;
  // The gap runs from middle - half_change to middle + half_change. One formula covers both a
  // trapezium (larger = middle) and the two triangles of crossing edges (larger = half_change).
  const V middle = absolute(first_gap + half_change),
          larger = maximum(middle, absolute(half_change));
  return minimum(width, larger) > V{} ? width * (larger + middle * middle / larger) : V{};
}

// The intersection area of two simple polygons, which may be concave and have either winding. It is
// half the sum, over all pairs of edges, of the area between them, signed by both directions.
// `a(i)` and `b(i)` return corners. `any_lane(comparison)` says whether it is true in any lane.
template <class V, class A, class B, class AnyLane>
OBB_INLINE V polygon_intersection(A a, int a_corners, B b, int b_corners, V tiny,
                                  AnyLane any_lane) {
  constexpr int kBatch = 4;  // Each of B's edges is built only once, four at a time.
  V sum{};
  for (int j = 0; j < b_corners; j += kBatch) {
    const auto corner = [&](int k) { return b(j + k < b_corners ? j + k : 0); };
    Edge<V> batch[kBatch];
    V extent{};
    for (int k = 0; k < kBatch; ++k) {
      batch[k] = make_edge(corner(k), corner(k + 1), tiny);
      extent = extent + (batch[k].right - batch[k].left);
    }
    // Edges without width add nothing, and short polygons are padded with them.
    if (!any_lane(extent > V{})) continue;
    for (int i = 0; i < a_corners; ++i) {
      const Edge<V> side = make_edge(a(i), a(i + 1 < a_corners ? i + 1 : 0), tiny);
      if (!any_lane(side.right > side.left)) continue;
      V part{};
      for (const Edge<V>& other : batch) {
        part = part + other.direction * twice_area_between(side, other);
      }
      sum = sum + side.direction * part;
    }
  }
  return absolute(sum) * 0.25f;
}

// A bound on the rounding error of an intersection area. Rounding moves an outline by a fraction of
// the pair's size, along at most the shorter perimeter.
template <class V>
OBB_INLINE V area_error(V span_a, V span_b, V rounding) {
  return rounding * (span_a + span_b) * minimum(span_a, span_b);
}

template <class V>
OBB_INLINE V divisor(V inter_area, V area_a, V area_b, Mode mode) {
  return mode == Mode::iou    ? area_a + area_b - inter_area
         : mode == Mode::iof  ? area_a
         : mode == Mode::of_b ? area_b
                              : minimum(area_a, area_b);
}

template <class V>
struct Ratio {
  V value;
  V denominator;  // The value is accurate if the area's error is small compared with this.
};

// The overlap, from an intersection area that is known to within `error`. An area within that error
// of 0, or of the smaller shape's area, is set to exactly that value. So disjoint shapes give 0,
// and equal shapes give 1.
template <class V>
OBB_INLINE Ratio<V> ratio(V measured, V error, V area_a, V area_b, Mode mode) {
  const V smaller = minimum(area_a, area_b);
  const V capped = measured + error < smaller ? measured : smaller;
  const V inter_area = measured > error ? capped : V{};
  const V denominator = divisor(inter_area, area_a, area_b, mode);
  return {inter_area + error < denominator ? inter_area / denominator : V{} + 1.0f, denominator};
}

}  // namespace
}  // namespace obb

// What the gradients of rectangles and of polygons share. V is a SIMD vector or a double. Linkage
// is internal for the reason given in lanes.hpp.
#pragma once

#include <cfloat>

#include "geometry.hpp"

namespace obb {
namespace {

// The derivatives of the overlap with respect to the intersection area and each box's area.
template <class V>
struct AreaGradients {
  V inter_area, a, b;
};

template <class V>
OBB_INLINE AreaGradients<V> area_gradients(V value, V area_a, V area_b, Mode mode) {
  // The fraction of each box's area that is in the denominator.
  const V zero{}, one = zero + 1.0;
  V fraction_a = one, fraction_b = mode == Mode::iou ? one : zero;
  if (mode == Mode::ios) {
    fraction_a = area_a == area_b ? one * 0.5 : area_a < area_b ? one : zero;
    fraction_b = one - fraction_a;
  }
  const V gain = mode == Mode::iou ? one + value : one;
  const V sum = fraction_a * area_a + fraction_b * area_b, unit = sum > zero ? gain / sum : zero;
  return {gain * unit, -value * fraction_a * unit, -value * fraction_b * unit};
}

template <class V>
struct PairScale {
  V scale;      // Scales the pair to unit size, so that nothing overflows.
  V tolerance;  // At unit size, edges closer than this coincide in the input's precision.

  PairScale(V x, V y, V size, double epsilon)
      : scale(1.0 / size),
        tolerance(16.0 * (epsilon + DBL_EPSILON * (maximum(absolute(x), absolute(y)) * scale))) {}
};

}  // namespace
}  // namespace obb

// Sine and cosine for any vector of doubles, within one unit in the last place. Plain IEEE
// operations give the same bits everywhere, which the C libraries' functions do not.
#pragma once

#include "geometry.hpp"

namespace obb {
namespace {

// Up to this angle, a whole number of quarter turns times kQuarterTurn[0] or [1] is exact.
constexpr double kLargestAngle = 1e6;
constexpr double kQuarterTurn[] = {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69};

// The Taylor series from x^n on, as 1/n! - x²/(n+2)! + x⁴/(n+4)! ... At π/4, the omitted terms are
// below the rounding error.
template <int n, class V>
OBB_INLINE V series(V square) {
  constexpr double coefficient = [] {
    double factorial = 1;
    for (int k = 2; k <= n; ++k) factorial *= k;
    return 1 / factorial;
  }();
  if constexpr (n >= 16) {
    return V{} + coefficient;
  } else {
    return coefficient - square * series<n + 2>(square);
  }
}

template <class V>
OBB_INLINE V round_to_integer(V value) {
  return (value + 0x1.8p52) - 0x1.8p52;
}

// The cosine as x, and the sine as y.
template <class V>
OBB_INLINE Point<V> direction(V angle) {
  const V turns = round_to_integer(angle * 0x1.45f306dc9c883p-1);
  const V head = angle - turns * kQuarterTurn[0], correction = turns * kQuarterTurn[1];
  // The reduced angle is x + tail.
  const V x = head - correction, tail = ((head - x) - correction) - turns * kQuarterTurn[2];
  const V square = x * x, half = square * 0.5, rough_cos = 1.0 - half;
  const V sin = x + (tail * rough_cos - x * square * series<3>(square));
  const V cos =
      rough_cos + (((1.0 - rough_cos) - half) + (square * square * series<4>(square) - x * tail));

  const V quadrant = turns - 4.0 * round_to_integer(turns * 0.25);  // From -2 to 2.
  const auto is_odd = absolute(quadrant) == 1.0;
  const V sign = is_odd ? quadrant : 1.0 - absolute(quadrant);
  return {(is_odd ? -sin : cos) * sign, (is_odd ? cos : sin) * sign};
}

}  // namespace
}  // namespace obb

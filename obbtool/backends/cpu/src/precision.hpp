// The accuracy limits of each floating-point type.
#pragma once

#include <cmath>

namespace obb {

// roundoff:  the relative error of one operation.
// tolerance: the largest area error, relative to the denominator, within the documented accuracy.
// largest:   lengths from 1 / largest to largest multiply without overflow or underflow.
template <class T>
struct Precision;

template <>
struct Precision<float> {
  static constexpr float roundoff = 0x1p-24f, tolerance = 2.5e-5f, largest = 1e15f;
};

template <>
struct Precision<double> {
  static constexpr double roundoff = 0x1p-53, tolerance = 2.5e-10, largest = 1e100;
};

// The factor by which area_error() multiplies the spans to bound the error of an intersection area.
// The bound is measured, not proved: the worst error among 20 million difficult pairs of boxes and
// quads was 0.6 of it.
static inline double rounding_factor(double roundoff, int corners) {
  return roundoff * 4 * std::sqrt(corners / 8.0);
}

}  // namespace obb

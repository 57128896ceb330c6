// Ultralytics' ProbIoU for vectors of doubles. ops/gaussians.py has the same formula as array code,
// for gradients and for other devices. Linkage is internal for the reason given in lanes.hpp.
#pragma once

#include "geometry.hpp"
#include "kernels.hpp"
#include "lanes.hpp"
#include "trigonometry.hpp"

namespace obb {
namespace {

constexpr double kSigmasPerSide = 3.4641016151377544;  // The square root of 12.

// exp(-x), for x from 0 to 32. Squaring exp(-x / 64) - 1 keeps the precision of a small x.
template <class V>
OBB_INLINE V exp_of_negative(V x) {
  const V part = x * (1.0 / 64), square = part * part;
  V minus_one = square * series<2>(-square) - part * series<1>(-square);
  for (int i = 0; i < 6; ++i) minus_one = minus_one * (minus_one + 2.0);
  return minus_one + 1.0;
}

// The factor by which to enlarge boxes, so that any two within this Bhattacharyya distance
// intersect. The distance bounds the Mahalanobis distance between the centres. For a tiny box,
// epsilon lowers both terms of the distance, and the shape term down to log(epsilon) / 2 > -8.1.
template <class V>
OBB_INLINE V search_scale(V root_det, double max_distance) {
  const V distortion = minimum(kProbIouEpsilon / (root_det * root_det), V{} + 1e100);
  const V position_term = max_distance + minimum(distortion * 0.5, V{} + 8.1);
  return square_root(position_term * (1.0 + distortion)) * (4 / kSigmasPerSide);
}

// The result may be negative or NaN, which both stand for 0.
template <class A, class B>
OBB_INLINE Lanes<double> probiou(A a, B b) {
  using V = Lanes<double>;
  constexpr double epsilon = kProbIouEpsilon, min_squared_distance = 9.9999995000000167e-8;
  const auto square = [](V value) { return value * value; };
  const V dx = a[kOriginX] - b[kOriginX], dy = a[kOriginY] - b[kOriginY];
  const auto squared_crosses = [&](auto box) {
    return square(box[kSigmaAlong] * (box[kCos] * dy - box[kSin] * dx)) +
           square(box[kSigmaAcross] * (box[kCos] * dx + box[kSin] * dy));
  };
  const V cos = a[kCos] * b[kCos] + a[kSin] * b[kSin], sin = a[kCos] * b[kSin] - a[kSin] * b[kCos];
  const V a_root_det = a[kSigmaAlong] * a[kSigmaAcross];
  const V b_root_det = b[kSigmaAlong] * b[kSigmaAcross];
  // The determinant of the sum of the covariances is `min_det + excess`.
  const V min_det = 4.0 * (a_root_det * b_root_det);
  const V excess =
      square(a_root_det - b_root_det) +
      square((a[kSigmaAlong] * b[kSigmaAcross] - a[kSigmaAcross] * b[kSigmaAlong]) * cos) +
      square((a[kSigmaAlong] * b[kSigmaAlong] - a[kSigmaAcross] * b[kSigmaAcross]) * sin);
  const V position_term =
      (squared_crosses(a) + squared_crosses(b)) / (min_det + excess + epsilon) * 0.25;
  const V det_ratio = 1.0 + ((excess - epsilon) / (min_det + epsilon) + epsilon);
  const V coefficient =
      exp_of_negative(minimum(V{} + 32.0, position_term)) * (1.0 / square_root(det_ratio));
  // Ultralytics raises the Bhattacharyya distance to epsilon, and so this to 1 - exp(-epsilon).
  const V squared_distance = maximum(V{} + min_squared_distance, 1.0 - coefficient);
  return min_det > V{} ? 1.0 - square_root(epsilon + squared_distance) : V{};
}

}  // namespace
}  // namespace obb

#include "high_precision.hpp"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <vector>

#include "double_double.hpp"
#include "geometry.hpp"
#include "precision.hpp"

namespace obb {
namespace {

template <class N>
constexpr double kRoundoff = std::is_same_v<N, double> ? Precision<double>::roundoff : 0x1p-104;

// A power of two that scales the box to about unit size, so that no product underflows.
template <class T>
double unit_scale(Box<T> box) {
  double size = 1e-300;
  if (box.is_rbox()) {
    size = std::max({size, box[2], box[3]});
  } else {
    for (int i = 1; i < box.corners(); ++i) {
      size = std::max({size, std::abs(box.x(i) - box[0]), std::abs(box.y(i) - box[1])});
    }
  }
  return std::ldexp(1.0, -std::ilogb(size));
}

// A box as a polygon in numbers of type N, scaled, and relative to its first two numbers.
template <class N>
struct Outline {
  std::vector<Point<N>> corners;
  N area{}, span{};

  template <class T>
  Outline(Box<T> box, double scale) : corners(box.corners()) {
    if (box.is_rbox()) {
      const N cos = std::cos(box[4]), sin = std::sin(box[4]);
      for (int i = 0; i < 4; ++i) {
        const N along = box[2] * scale * kAlong[i], across = box[3] * scale * kAcross[i];
        corners[i] = {along * cos - across * sin, along * sin + across * cos};
      }
    } else {
      for (int i = 0; i < size(); ++i) {
        corners[i] = {(N(box.x(i)) - box[0]) * scale, (N(box.y(i)) - box[1]) * scale};
      }
    }
    Point<N> from = corners.back();
    for (const Point<N> to : corners) {
      area = area + (from.x * to.y - from.y * to.x) * 0.5;
      span = span + (absolute(to.x - from.x) + absolute(to.y - from.y)) * 0.5;
      from = to;
    }
    area = absolute(area);
  }

  int size() const { return static_cast<int>(corners.size()); }
};

struct Estimate {
  double value;
  double relative_error;  // The area's error as a fraction of the denominator.
};

template <class N, class T>
Estimate estimate(Box<T> box_a, Box<T> box_b, Mode mode) {
  const double scale = std::min(unit_scale(box_a), unit_scale(box_b));
  const Outline<N> a(box_a, scale), b(box_b, scale);
  const Point<N> offset{(N(box_b[0]) - box_a[0]) * scale, (N(box_b[1]) - box_a[1]) * scale};
  const auto shifted = [&](int i) {
    return Point<N>{b.corners[i].x + offset.x, b.corners[i].y + offset.y};
  };
  const N inter_area = polygon_intersection([&](int i) { return a.corners[i]; }, a.size(), shifted,
                                            b.size(), N(kRoundoff<N> * kRoundoff<N>),
                                            [](bool condition) { return condition; });
  // Tiny boxes can be further apart than their size, and the gap is rounded too.
  const N extent = maximum(a.span, b.span) + absolute(offset.x) + absolute(offset.y);
  const N rounding = rounding_factor(kRoundoff<N>, a.size() + b.size());
  const N error = area_error(extent, minimum(a.span, b.span), rounding);
  const auto [value, denominator] = ratio(inter_area, error, a.area, b.area, mode);
  return {inter_area > error ? double(value) : 0.0, double(error / denominator)};
}

}  // namespace

template <class T>
T precise_overlap(Box<T> a, Box<T> b, Mode mode) {
  if (std::equal(a.numbers, a.numbers + a.width, b.numbers, b.numbers + b.width)) return 1;
  if constexpr (std::is_same_v<T, float>) {
    const Estimate first = estimate<double>(a, b, mode);
    if (first.relative_error < Precision<float>::tolerance) return static_cast<T>(first.value);
  }
  return static_cast<T>(estimate<DoubleDouble>(a, b, mode).value);
}

template <class T>
bool has_area(Box<T> box) {
  if (box.is_hbox()) return box[0] < box[2] && box[1] < box[3];
  if (box.is_rbox()) return box[2] > 0 && box[3] > 0;
  const Outline<DoubleDouble> outline(box, unit_scale(box));
  return outline.area > outline.span * outline.span * kRoundoff<DoubleDouble>;
}

template float precise_overlap(Box<float>, Box<float>, Mode);
template double precise_overlap(Box<double>, Box<double>, Mode);
template bool has_area(Box<float>);
template bool has_area(Box<double>);

}  // namespace obb

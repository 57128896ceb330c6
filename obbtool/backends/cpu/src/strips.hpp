// Bounds for long, thin, diagonal shapes, whose axis-aligned bounding boxes all intersect.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "precision.hpp"
#include "shapes.hpp"

namespace obb {

// The points whose dot product with (x, y) is from `low` to `high`.
struct Strip {
  double x = 1, y = 0;
  double low = std::numeric_limits<double>::infinity(), high = -low;

  void widen(const Strip& other) {
    low = std::min(low, other.low), high = std::max(high, other.high);
  }
  bool intersects(const Strip& other) const { return low <= other.high && other.low <= high; }
};

// A view of a prepared rotated box or polygon.
template <class T>
class ShapeView {
 public:
  ShapeView(const Shapes<T>& shapes, std::size_t slot, Form form)
      : shape_(shapes.slot(slot)),
        corners_(form == Form::polygon ? shapes.box(slot).corners() : 0) {}

  // Whether the shape fills so little of its bounding box that a strip is worth testing.
  bool is_thin_diagonal() const {
    return has_area() && (at(kRight) - at(kLeft)) * (at(kBottom) - at(kTop)) > 16 * at(kArea);
  }

  double length() const { return has_area() ? at(kSpan) : 0; }

  // An empty strip that is parallel to the shape's longest edge.
  Strip direction() const {
    if (!corners_) {
      return at(kHalfWidth) < at(kHalfHeight) ? Strip{at(kCos), at(kSin)}
                                              : Strip{-at(kSin), at(kCos)};
    }
    double x = 0, y = 0;
    for (int i = 0, before = corners_ - 1; i < corners_; before = i++) {
      const double dx = corner(i, 0) - corner(before, 0), dy = corner(i, 1) - corner(before, 1);
      if (dx * dx + dy * dy > x * x + y * y) x = -dy, y = dx;
    }
    const double size = std::hypot(x, y);
    return std::isnormal(size) ? Strip{x / size, y / size} : Strip{};
  }

  // The strip parallel to `along` that contains the shape, with a margin for rounding.
  Strip project(const Strip& along) const {
    Strip strip{along.x, along.y};
    if (!has_area()) return strip;
    if (!std::isfinite(at(kSpan))) return {strip.x, strip.y, strip.high, strip.low};
    for (int i = 0; i < corners_; ++i) {
      const double offset = corner(i, 0) * strip.x + corner(i, 1) * strip.y;
      strip.widen({0, 0, offset, offset});
    }
    if (!corners_) {
      strip.high = at(kHalfWidth) * std::abs(at(kCos) * strip.x + at(kSin) * strip.y) +
                   at(kHalfHeight) * std::abs(at(kCos) * strip.y - at(kSin) * strip.x);
      strip.low = -strip.high;
    }
    const double origin = at(kOriginX) * strip.x + at(kOriginY) * strip.y;
    const double margin =
        16 * (Precision<T>::roundoff * at(kSpan) +
              Precision<double>::roundoff * (std::abs(at(kOriginX)) + std::abs(at(kOriginY))));
    return {strip.x, strip.y, origin + strip.low - margin, origin + strip.high + margin};
  }

 private:
  double at(int field) const { return shape_[field * kBlock]; }
  double corner(int i, int axis) const { return at(kOutline + 2 * i + axis); }
  bool has_area() const { return at(kLeft) < at(kRight); }

  const T* shape_;
  int corners_;  // 0 for a rotated box.
};

}  // namespace obb

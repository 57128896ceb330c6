// Bounds for long, thin, diagonal shapes, whose upright bounding boxes all meet.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "precision.hpp"
#include "shapes.hpp"

namespace obb {

// The points whose product with (x, y) lies from `low` to `high`.
struct Strip {
  double x = 1, y = 0;
  double low = std::numeric_limits<double>::infinity(), high = -low;

  void widen(const Strip& other) {
    low = std::min(low, other.low), high = std::max(high, other.high);
  }
  bool meets(const Strip& other) const { return low <= other.high && other.low <= high; }
};

// A prepared shape that is not upright.
template <class T>
class Outlined {
 public:
  Outlined(const Shapes<T>& shapes, std::size_t slot, Form form)
      : shape_(shapes.slot(slot)),
        corners_(form == Form::rotated ? 0 : shapes.box(slot).corners()) {}

  // Whether it fills so little of its bounding box that a strip is worth testing.
  bool is_sliver() const {
    return has_area() && (at(kRight) - at(kLeft)) * (at(kBottom) - at(kTop)) > 16 * at(kArea);
  }

  double length() const { return has_area() ? at(kSpan) : 0; }

  // An empty strip along its longest edge.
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

  // The strip of that direction which holds it, with room for rounding.
  Strip across(const Strip& along) const {
    Strip own{along.x, along.y};
    if (!has_area()) return own;
    if (!std::isfinite(at(kSpan))) return {own.x, own.y, own.high, own.low};
    for (int i = 0; i < corners_; ++i) {
      const double offset = corner(i, 0) * own.x + corner(i, 1) * own.y;
      own.widen({0, 0, offset, offset});
    }
    if (!corners_) {
      own.high = at(kHalfWidth) * std::abs(at(kCos) * own.x + at(kSin) * own.y) +
                 at(kHalfHeight) * std::abs(at(kCos) * own.y - at(kSin) * own.x);
      own.low = -own.high;
    }
    const double origin = at(kOriginX) * own.x + at(kOriginY) * own.y;
    const double room =
        16 * (Precision<T>::roundoff * at(kSpan) +
              Precision<double>::roundoff * (std::abs(at(kOriginX)) + std::abs(at(kOriginY))));
    return {own.x, own.y, origin + own.low - room, origin + own.high + room};
  }

 private:
  double at(int field) const { return shape_[field * kBlock]; }
  double corner(int i, int axis) const { return at(kOutline + 2 * i + axis); }
  bool has_area() const { return at(kLeft) < at(kRight); }

  const T* shape_;
  int corners_;  // 0 for a rotated box.
};

}  // namespace obb

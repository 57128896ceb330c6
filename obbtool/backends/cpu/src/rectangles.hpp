// The minimum-area rectangle around a set of points. One of its sides lies on the convex hull.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "hull.hpp"

namespace obb {

class RectangleFitter {
 public:
  using Rbox = std::array<double, 5>;

  explicit RectangleFitter(int count) : points_(2 * count), areas_(2 * count), hull_(count) {}

  // Among rectangles of equal area, this returns the one with the shortest perimeter.
  Rbox fit(const double* numbers) {
    // Relative to the first point, so that map coordinates keep their precision.
    const Vector origin{numbers[0], numbers[1]};
    double total = 0;
    std::size_t leftmost = 0;
    for (std::size_t k = 0; k < points_.size(); k += 2) {
      points_[k] = numbers[k] - origin.x, points_[k + 1] = numbers[k + 1] - origin.y;
      total += std::abs(points_[k]) + std::abs(points_[k + 1]);
      leftmost = numbers[k] < numbers[leftmost] ? k : leftmost;
    }
    if (!(total < 1e300)) return {NAN, NAN, NAN, NAN, NAN};
    hull_.find<false>(points_.data());

    // Trigonometry is slow, so only the edges that may be the best get a rectangle.
    const double limit = estimate_areas();
    // Of equal rectangles the first is chosen, counting from the first of the leftmost points.
    const int first = points_[leftmost + 1] == hull_[0].y ? 0 : hull_.size() - 1;
    candidates_.clear();
    for (int k = 0, i = first; k < hull_.size(); ++k, i = next(i)) {
      if (!(areas_[i] > limit)) candidates_.push_back(along(hull_.edge(i), origin));
    }

    double min_area = kInfinity;
    for (const Rbox& box : candidates_) min_area = std::min(min_area, box[2] * box[3]);
    const auto perimeter = [&](const Rbox& box) {
      return box[2] * box[3] <= min_area * (1 + kAreaTolerance) ? box[2] + box[3] : kInfinity;
    };
    return *std::min_element(
        candidates_.begin(), candidates_.end(),
        [&](const Rbox& a, const Rbox& b) { return perimeter(a) < perimeter(b); });
  }

 private:
  // Two rectangles count as equally small if their areas differ by less than this fraction.
  static constexpr double kAreaTolerance = 1e-9;
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  int next(int i) const { return i + 1 < hull_.size() ? i + 1 : 0; }

  // Finds the area of the rectangle on each edge by rotating calipers. Returns an area above which
  // a rectangle cannot be among the smallest, whatever the rounding errors.
  double estimate_areas() {
    const auto farthest = [&](int corner, Vector direction) {
      for (int k = hull_.size(); k && dot(hull_.edge(corner), direction) > 0; --k)
        corner = next(corner);
      return corner;
    };
    double limit = kInfinity;
    for (int i = 0, front = 0, far = 0, back = 0; i < hull_.size(); ++i) {
      const Vector edge = hull_.edge(i), inward{-edge.y, edge.x};
      double width, height;
      if (hull_.size() == 4) {  // Trying both other corners is faster than searching.
        const Vector p = hull_[(i + 2) % 4] - hull_[i], q = hull_[(i + 3) % 4] - hull_[i];
        width = std::max(dot(edge, edge), std::max(dot(p, edge), dot(q, edge))) -
                std::min(0.0, std::min(dot(p, edge), dot(q, edge)));
        height = std::max(dot(p, inward), dot(q, inward));
      } else {
        front = farthest(front, edge);
        far = farthest(i ? far : front, inward);
        back = farthest(i ? back : far, edge * -1);
        width = dot(hull_[front] - hull_[back], edge);
        height = dot(hull_[far] - hull_[i], inward);
      }
      const double ratio = width / dot(edge, edge);
      areas_[i] = ratio * height;
      limit =
          std::min(limit, std::abs(areas_[i]) * (1 + 2 * kAreaTolerance) + 1e-14 * ratio * width);
    }
    return limit;
  }

  // The smallest rectangle around the hull whose width lies along `edge`.
  Rbox along(Vector edge, Vector origin) const {
    const double angle = std::atan2(edge.y, edge.x);
    const Vector axis{std::cos(angle), std::sin(angle)};
    // Each point is divided by the axis as a complex number, by Smith's method. Its rounding
    // decides between the mirror-image rectangles of a symmetric shape, so it is part of the
    // result.
    const Vector slope = std::abs(axis.x) >= std::abs(axis.y) ? Vector{1, axis.y / axis.x}
                                                              : Vector{axis.x / axis.y, 1};
    const double scale = 1 / dot(slope, axis);
    Vector low{kInfinity, kInfinity}, high = low * -1;
    for (int i = 0; i < hull_.size(); ++i) {
      const Vector point = Vector{dot(slope, hull_[i]), cross(slope, hull_[i])} * scale;
      low = {std::min(low.x, point.x), std::min(low.y, point.y)};
      high = {std::max(high.x, point.x), std::max(high.y, point.y)};
    }
    const Vector middle = (low + high) * 0.5, size = high - low;
    const Vector centre = origin + (axis * middle.x + Vector{-axis.y, axis.x} * middle.y);
    return {centre.x, centre.y, size.x, size.y, angle};
  }

  std::vector<double> points_, areas_;
  std::vector<Rbox> candidates_;
  ConvexHull hull_;
};

}  // namespace obb

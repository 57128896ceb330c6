// Which points lie in which boxes. A point on an edge does not.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "boxes.hpp"
#include "hull.hpp"
#include "measure.hpp"

namespace obb {

// A few valid boxes, with an index of their bounding boxes. Each axis is cut into strips, and each
// strip has a bit for every box that reaches it. A point is tested only against the boxes that are
// in both of its strips.
class PointTester {
 public:
  static constexpr std::size_t kMaxBoxes = 8 * sizeof(Mask);

  // A box of 7 numbers is an rbox followed by its z and its height. Its points have a z too.
  explicit PointTester(Boxes<double> boxes) : boxes_(boxes) {
    double low[2][kMaxBoxes], high[2][kMaxBoxes];
    for (std::size_t k = 0; k < boxes.count; ++k) {
      const Box<double> box = boxes[k];
      Vector min{box[0], box[1]}, max = min;
      if (box.is_rbox()) {
        axes_[k] = {std::cos(box[4]), std::sin(box[4])};
        // The margin covers the rounding errors of the exact test.
        const double cos = std::abs(axes_[k].x) + 1e-9, sin = std::abs(axes_[k].y) + 1e-9;
        const Vector half =
            Vector{cos, sin} * std::abs(box[2] / 2) + Vector{sin, cos} * std::abs(box[3] / 2);
        min = min - half, max = max + half;
      } else {
        for (int i = 1; i < box.corners(); ++i) {
          min = {std::min(min.x, box.x(i)), std::min(min.y, box.y(i))};
          max = {std::max(max.x, box.x(i)), std::max(max.y, box.y(i))};
        }
      }
      low[0][k] = min.x, low[1][k] = min.y, high[0][k] = max.x, high[1][k] = max.y;
    }
    for (int axis = 0; axis < 2; ++axis) strips_[axis].fill(low[axis], high[axis], boxes.count);
  }

  // Sets out[k] if box k holds the point, and leaves the other flags unchanged.
  void test(const double* point, bool* out) const {
    all_lanes(strips_[0].boxes_at(point[0]) & strips_[1].boxes_at(point[1]), [&](int k) {
      out[k] = boxes_[k].is_rbox()   ? is_in_rbox(point, k)
               : boxes_[k].is_hbox() ? is_in_hbox(point, boxes_[k])
                                     : is_in_polygon(point, boxes_[k]);
      return true;
    });
  }

 private:
  struct Strips {
    static constexpr int kCount = 64;
    double start, end, scale;
    Mask boxes[kCount + 2] = {};

    void fill(const double* low, const double* high, std::size_t count) {
      start = *std::min_element(low, low + count), end = *std::max_element(high, high + count);
      scale = kCount / std::max(end - start, 1e-300);
      // Each bit is switched on at its first strip, and off after its last.
      for (std::size_t k = 0; k < count; ++k)
        boxes[strip(low[k])] ^= Mask{1} << k, boxes[strip(high[k]) + 1] ^= Mask{1} << k;
      for (int i = 0; i < kCount; ++i) boxes[i + 1] ^= boxes[i];
    }
    int strip(double value) const { return int((value - start) * scale); }
    Mask boxes_at(double value) const {
      return start <= value && value <= end ? boxes[strip(value)] : 0;
    }
  };

  bool is_in_rbox(const double* point, int k) const {
    const Box<double> box = boxes_[k];
    const Vector offset{point[0] - box[0], point[1] - box[1]};
    const bool is_along = std::abs(dot(axes_[k], offset)) < box[2] / 2;
    const bool is_across = std::abs(cross(axes_[k], offset)) < box[3] / 2;
    const bool is_at_height = !box.is_3d() || std::abs(point[2] - box[5]) < box[6] / 2;
    return is_along & is_across & is_at_height;
  }

  static bool is_in_hbox(const double* point, Box<double> box) {
    const double left = box[0], top = box[1], right = box[2], bottom = box[3];
    return (left < point[0]) & (point[0] < right) & (top < point[1]) & (point[1] < bottom);
  }

  // A point is inside if a ray from it to the right crosses an odd number of edges.
  static bool is_in_polygon(const double* point, Box<double> box) {
    const auto corner = [&](int k) { return Vector{box[k] - point[0], box[k + 1] - point[1]}; };
    bool is_odd = false, is_on_no_edge = true;
    Vector from = corner(box.width - 2);
    for (int k = 0; k < box.width; k += 2) {
      const Vector to = corner(k);
      const double turn = cross(from, to);
      is_odd ^= ((from.y > 0) != (to.y > 0)) & ((turn > 0) == (to.y > 0));
      is_on_no_edge &= turn != 0 || dot(from, to) > 0;
      from = to;
    }
    return is_odd & is_on_no_edge;
  }

  Boxes<double> boxes_;
  Vector axes_[kMaxBoxes];
  Strips strips_[2];
};

}  // namespace obb

// Vectors in the plane, and convex hulls.
#pragma once

#include <algorithm>
#include <iterator>
#include <numeric>
#include <vector>

namespace obb {

struct Vector {
  double x, y;
  Vector operator+(Vector other) const { return {x + other.x, y + other.y}; }
  Vector operator-(Vector other) const { return {x - other.x, y - other.y}; }
  Vector operator*(double factor) const { return {x * factor, y * factor}; }
};

inline double cross(Vector p, Vector q) { return p.x * q.y - p.y * q.x; }
inline double dot(Vector p, Vector q) { return p.x * q.x + p.y * q.y; }

// Finds convex hulls by Andrew's monotone chain. One object serves many, and reuses its memory.
class ConvexHull {
 public:
  struct Corner : Vector {
    int index;  // Its position among the given points.
  };

  explicit ConvexHull(int points)
      : sorted_(points), outer_(points), corners_(2 * points), starts_(points + 2) {}

  // Takes x, y pairs. The hull runs clockwise on screen from the leftmost point. No number may
  // exceed ±1e300. Points that lie on a side count as corners only with `keep_collinear`.
  template <bool keep_collinear>
  void find(const double* points) {
    const int count = int(sorted_.size());
    if (count == 4 && take_convex_quad(points)) return;
    Corner *const begin = sorted_.data(), *const hull = corners_.data();
    sort(points, count);
    Corner* const end = std::unique(begin, begin + count,
                                    [](Vector p, Vector q) { return p.x == q.x && p.y == q.y; });

    int last = 0;
    hull[0] = hull[1] = *begin;
    // Adds the chain from the first point to the last. Only points on its side of the line between
    // them can be corners.
    const auto add_chain = [&](auto from, auto to) {
      const Vector line = to[-1] - *from;
      int outside = 0;
      for (auto point = from + 1; point != to; ++point) {
        outer_[outside] = *point;
        outside += !(cross(line, *point - *from) > 0);
      }
      const int first = last;
      for (int k = 0; k < outside; ++k) {
        for (; last > first; --last) {
          const double turn = cross(hull[last] - hull[last - 1], outer_[k] - hull[last]);
          if (keep_collinear ? turn >= 0 : turn > 0) break;
        }
        hull[++last] = outer_[k];
      }
    };
    add_chain(begin, end);
    add_chain(std::make_reverse_iterator(end), std::make_reverse_iterator(begin));
    size_ = std::max(last, 1);
  }

  int size() const { return size_; }
  // Corner size() is the first one again.
  const Corner& operator[](int i) const { return corners_[i]; }
  Vector edge(int i) const { return corners_[i + 1] - corners_[i]; }

  // Returns the area, and writes its derivatives with respect to each point's x and y.
  double area(double* gradient) const {
    std::fill_n(gradient, 2 * sorted_.size(), 0.0);
    double twice_area = 0;
    for (int i = 0; i < size_; ++i) {
      twice_area += cross(corners_[i] - corners_[0], edge(i));
      for (const int end : {corners_[i].index, corners_[i + 1].index})
        gradient[2 * end] += edge(i).y / 2, gradient[2 * end + 1] -= edge(i).x / 2;
    }
    return twice_area / 2;
  }

 private:
  static bool precedes(Vector p, Vector q) { return (p.x < q.x) | ((p.x == q.x) & (p.y < q.y)); }

  // Most quads are their own hull, and need no sorting. Returns whether this one is.
  bool take_convex_quad(const double* points) {
    const auto point = [&](int i) { return Vector{points[2 * (i & 3)], points[2 * (i & 3) + 1]}; };
    int turns = 0, first = 0;
    for (int i = 0; i < 4; ++i) {
      const double turn = cross(point(i + 1) - point(i), point(i + 2) - point(i + 1));
      turns += (turn > 0) - (turn < 0);
      first = precedes(point(i), point(first)) ? i : first;
    }
    if (turns != 4 && turns != -4) return false;
    for (int i = 0, k = first; i <= 4; ++i, k = (k + turns / 4) & 3) corners_[i] = {point(k), k};
    size_ = 4;
    return true;
  }

  // Sorts by x and then y. Dealing the points into strips first avoids most mispredicted branches.
  void sort(const double* points, int count) {
    double left = points[0], right = left;
    for (int i = 0; i < count; ++i)
      left = std::min(left, points[2 * i]), right = std::max(right, points[2 * i]);
    const double scale = count / std::max(right - left, 1e-300);
    const auto strip = [&](int i) { return int((points[2 * i] - left) * scale); };
    std::fill(starts_.begin(), starts_.end(), 0);
    for (int i = 0; i < count; ++i) ++starts_[strip(i) + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int i = 0; i < count; ++i)
      sorted_[starts_[strip(i)]++] = {{points[2 * i], points[2 * i + 1]}, i};

    for (int i = 1, k; i < count; ++i) {
      const Corner point = sorted_[i];
      for (k = i; k && precedes(point, sorted_[k - 1]); --k) sorted_[k] = sorted_[k - 1];
      sorted_[k] = point;
    }
  }

  std::vector<Corner> sorted_, outer_, corners_;
  std::vector<int> starts_;
  int size_ = 0;
};

}  // namespace obb

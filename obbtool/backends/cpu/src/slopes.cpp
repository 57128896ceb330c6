#include "slopes.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "threads.hpp"

namespace obb {
namespace {

struct Vector {
  double x, y;
  Vector operator+(Vector other) const { return {x + other.x, y + other.y}; }
  Vector operator-(Vector other) const { return {x - other.x, y - other.y}; }
  Vector operator*(double factor) const { return {x * factor, y * factor}; }
};

double cross(Vector p, Vector q) { return p.x * q.y - p.y * q.x; }
double dot(Vector p, Vector q) { return p.x * q.x + p.y * q.y; }

// One box of a pair, as corners measured from its first two numbers. The first corner is repeated
// at the end.
struct Outline {
  std::vector<Vector> corners;
  Vector axis{1, 0};
  double size = 0, area = 0, winding = 0;

  explicit Outline(int count) : corners(count + 1) {}
  int edges() const { return static_cast<int>(corners.size()) - 1; }

  template <class T>
  void read(Box<T> box) {
    if (box.is_rbox()) axis = {std::cos(box[4]), std::sin(box[4])};
    size = 0;
    for (int i = 0; i < edges(); ++i) {
      corners[i] = box.is_rbox()
                       ? axis * (box[2] * kAlong[i]) + Vector{-axis.y, axis.x} * (box[3] * kAcross[i])
                       : Vector{box.x(i) - box[0], box.y(i) - box[1]};
      size = std::max({size, std::abs(corners[i].x), std::abs(corners[i].y)});
    }
    corners.back() = corners.front();
  }

  void scale(double factor) {
    for (Vector& corner : corners) corner = corner * factor;
    double twice = 0;
    for (int i = 0; i < edges(); ++i) twice += cross(corners[i], corners[i + 1]);
    area = std::abs(twice) / 2, winding = twice < 0 ? -1 : 1;
  }
};

// How the part of an edge that lies inside a polygon is shared between the edge's two ends.
struct Shares {
  double start, end;
};

// Signed by the polygon's winding. A corner nearer than `flush` to the edge's line is on it.
Shares inside(Vector start, Vector edge, const Outline& other, double flush) {
  const double square = dot(edge, edge), least = flush * flush * square;
  const auto across = [&](Vector corner) {
    const double distance = cross(edge, corner - start);
    return distance * distance > least ? distance : 0;
  };
  Shares shares{0, 0};
  double here = across(other.corners[0]);
  for (int j = 0; j < other.edges(); ++j) {
    const double next = across(other.corners[j + 1]);
    // Where the other's edge crosses this edge's line, that line enters or leaves the other.
    if (const int entering = ((here > 0) - (here < 0)) - ((next > 0) - (next < 0))) {
      const double from = dot(edge, other.corners[j] - start);
      const double to = dot(edge, other.corners[j + 1] - start);
      const double at = std::clamp((to * here - from * next) / ((here - next) * square), 0.0, 1.0);
      shares.start += entering * (1 - at) * (1 - at) / 4;
      shares.end += entering * (1 - at * at) / 4;
    }
    here = next;
  }
  return shares;
}

struct Pair {
  double scale, flush;
  double by_shared;  // The overlap's derivative by the intersection.
};

// `offset` leads from the own origin to the other's, and `by_area` is the derivative by the own
// area. `pulls` is working space.
template <class T>
void write_slopes(Box<T> box, const Outline& own, const Outline& other, Vector offset, Pair pair,
                  double by_area, std::vector<Vector>& pulls, T* out) {
  const int count = own.edges();
  pulls.assign(count, {0, 0});
  for (int i = 0; i < count; ++i) {
    const Vector edge = own.corners[i + 1] - own.corners[i];
    const Shares shares = inside(own.corners[i] - offset, edge, other, pair.flush);
    const Vector outward = Vector{edge.y, -edge.x} * (own.winding * pair.scale);
    const double weight = pair.by_shared * other.winding;
    Vector& end = pulls[i + 1 < count ? i + 1 : 0];
    pulls[i] = pulls[i] + outward * (weight * shares.start + by_area / 2);
    end = end + outward * (weight * shares.end + by_area / 2);
  }

  if (box.is_rbox()) {
    double slopes[5] = {};
    for (int i = 0; i < 4; ++i) {
      slopes[0] += pulls[i].x, slopes[1] += pulls[i].y;
      slopes[2] += kAlong[i] * dot(own.axis, pulls[i]);
      slopes[3] += kAcross[i] * cross(own.axis, pulls[i]);
      slopes[4] += cross(own.corners[i], pulls[i]) / pair.scale;
    }
    for (int k = 0; k < 5; ++k) out[k] = T(slopes[k]);
  } else if (box.is_hbox()) {
    out[0] = T(pulls[0].x + pulls[3].x), out[1] = T(pulls[0].y + pulls[1].y);
    out[2] = T(pulls[1].x + pulls[2].x), out[3] = T(pulls[2].y + pulls[3].y);
  } else {
    for (int i = 0; i < count; ++i) out[2 * i] = T(pulls[i].x), out[2 * i + 1] = T(pulls[i].y);
  }
}

}  // namespace

template <class T>
void overlap_slopes(Boxes<T> a, Boxes<T> b, const T* values, Mode mode, std::size_t threads,
                    T* by_a, T* by_b) {
  parallel_for(a.count, 2048, threads, [&](std::size_t begin, std::size_t end) {
    Outline first(a[0].corners()), second(b[0].corners());
    std::vector<Vector> pulls;
    for (std::size_t row = begin; row < end; ++row) {
      const double value = values[row];
      if (!(value > 0)) continue;
      const Box<T> p = a[row], q = b[row];
      first.read(p), second.read(q);
      // At unit size nothing overflows, and edges are flush to within the input's precision.
      const double scale = 1 / std::max(first.size, second.size);
      first.scale(scale), second.scale(scale);
      const double far = std::max(std::abs(p[0]), std::abs(p[1])) * scale;
      const double flush =
          16 * (std::numeric_limits<T>::epsilon() + std::numeric_limits<double>::epsilon() * far);

      // How much of each side's area is in the divisor.
      double of_a = 1, of_b = mode == Mode::iou;
      if (mode == Mode::ios) {
        of_a = first.area == second.area ? 0.5 : first.area < second.area, of_b = 1 - of_a;
      }
      const double gain = mode == Mode::iou ? 1 + value : 1;
      const double whole = (of_a * first.area + of_b * second.area) / gain;
      if (!(whole > 0)) continue;
      const Pair pair{scale, flush, gain / whole};
      const Vector offset = Vector{q[0] - p[0], q[1] - p[1]} * scale;
      if (by_a) {
        write_slopes(p, first, second, offset, pair, -value * of_a / whole, pulls,
                     by_a + row * a.width);
      }
      if (by_b) {
        write_slopes(q, second, first, offset * -1, pair, -value * of_b / whole, pulls,
                     by_b + row * b.width);
      }
    }
  });
}

#define OBB_INSTANTIATE(T) \
  template void overlap_slopes(Boxes<T>, Boxes<T>, const T*, Mode, std::size_t, T*, T*);
OBB_INSTANTIATE(float)
OBB_INSTANTIATE(double)

}  // namespace obb

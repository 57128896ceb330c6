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
      corners[i] = box.is_rbox() ? axis * (box[2] * kAlong[i]) +
                                       Vector{-axis.y, axis.x} * (box[3] * kAcross[i])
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

// The overlap's derivatives by the intersection and by each side's area.
struct Weights {
  double shared = 0, a = 0, b = 0;
};

Weights weights_of(double value, double area_a, double area_b, Mode mode) {
  // How much of each side's area is in the divisor.
  double of_a = 1, of_b = mode == Mode::iou;
  if (mode == Mode::ios) of_a = area_a == area_b ? 0.5 : area_a < area_b, of_b = 1 - of_a;
  const double gain = mode == Mode::iou ? 1 + value : 1, sum = of_a * area_a + of_b * area_b;
  if (!(sum > 0)) return {};
  const double unit = gain / sum;
  return {gain * unit, -value * of_a * unit, -value * of_b * unit};
}

struct Pair {
  double scale;  // It brings the pair to unit size, where nothing overflows.
  double flush;  // At that size, edges this near each other coincide in the input's precision.

  template <class T>
  Pair(Box<T> a, double size) : scale(1 / size) {
    const double far = std::max(std::abs(a[0]), std::abs(a[1])) * scale;
    flush = 16 * (std::numeric_limits<T>::epsilon() + std::numeric_limits<double>::epsilon() * far);
  }
};

// `offset` leads from the own origin to the other's. `pulls` is working space.
template <class T>
void write_slopes(Box<T> box, const Outline& own, const Outline& other, Vector offset, Pair pair,
                  double by_shared, double by_area, std::vector<Vector>& pulls, T* out) {
  const int count = own.edges();
  pulls.assign(count, {0, 0});
  for (int i = 0; i < count; ++i) {
    const Vector edge = own.corners[i + 1] - own.corners[i];
    const Shares shares = inside(own.corners[i] - offset, edge, other, pair.flush);
    const Vector outward = Vector{edge.y, -edge.x} * (own.winding * pair.scale);
    const double weight = by_shared * other.winding;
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

// Two rboxes, the usual case, take far less time in each other's axes. There a side is
// clipped to a range along each axis.
struct Frame {
  Vector half, axis;
};

template <class T>
void write_rbox_slopes(Frame own, Frame other, Vector offset, Pair pair, double by_shared,
                       double by_area, T* out) {
  const Vector centre{-dot(other.axis, offset), -cross(other.axis, offset)};
  const double cos = dot(other.axis, own.axis), sin = cross(other.axis, own.axis);
  const auto inverse = [](double value) { return 1 / (std::abs(value) < 1e-30 ? 1e-30 : value); };
  const double by_cos = inverse(cos), by_sin = inverse(sin);

  // The length of a side's part that is inside the other box grown by a margin, and its moment
  // about the side's middle.
  const auto clipped = [&](Vector middle, Vector rate, double half, double margin) {
    const double x = (other.half.x + margin) * std::abs(rate.x), at_x = -middle.x * rate.x;
    const double y = (other.half.y + margin) * std::abs(rate.y), at_y = -middle.y * rate.y;
    const double low = std::max(std::max(at_x - x, at_y - y), -half);
    const double high = std::max(std::min(std::min(at_x + x, at_y + y), half), low);
    return Vector{1, (high + low) / 2} * (high - low);
  };
  // The mean for a slightly larger and a slightly smaller box counts a flush side by half.
  const bool may_be_flush = std::min(std::abs(cos), std::abs(sin)) < 1e-3;
  const auto inside = [&](Vector middle, Vector rate, double half) {
    if (!may_be_flush) return clipped(middle, rate, half, 0);
    return (clipped(middle, rate, half, pair.flush) + clipped(middle, rate, half, -pair.flush)) *
           0.5;
  };
  const Vector u = Vector{cos, sin} * own.half.x, v = Vector{-sin, cos} * own.half.y;
  const Vector right = inside(centre + u, {-by_sin, by_cos}, own.half.y);
  const Vector left = inside(centre - u, {-by_sin, by_cos}, own.half.y);
  const Vector bottom = inside(centre + v, {by_cos, by_sin}, own.half.x);
  const Vector top = inside(centre - v, {by_cos, by_sin}, own.half.x);

  const Vector pull =
      own.axis * (right.x - left.x) + Vector{-own.axis.y, own.axis.x} * (bottom.x - top.x);
  out[0] = T(by_shared * pull.x * pair.scale), out[1] = T(by_shared * pull.y * pair.scale);
  out[2] = T((by_shared * (right.x + left.x) / 2 + by_area * 2 * own.half.y) * pair.scale);
  out[3] = T((by_shared * (bottom.x + top.x) / 2 + by_area * 2 * own.half.x) * pair.scale);
  out[4] = T(by_shared * ((left.y - right.y) + (bottom.y - top.y)));
}

template <class T>
void rbox_slopes(Box<T> p, Box<T> q, double value, Mode mode, T* by_a, T* by_b) {
  const Pair pair(p, std::max({p[2], p[3], q[2], q[3]}) / 2);
  const auto frame = [&](Box<T> box) {
    const T angle = box.numbers[4];
    return Frame{Vector{box[2], box[3]} * (pair.scale / 2), {std::cos(angle), std::sin(angle)}};
  };
  const Frame first = frame(p), second = frame(q);
  const Weights by =
      weights_of(value, 4 * first.half.x * first.half.y, 4 * second.half.x * second.half.y, mode);
  const Vector offset = Vector{q[0] - p[0], q[1] - p[1]} * pair.scale;
  if (by_a) write_rbox_slopes(first, second, offset, pair, by.shared, by.a, by_a);
  if (by_b) write_rbox_slopes(second, first, offset * -1, pair, by.shared, by.b, by_b);
}

}  // namespace

template <class T>
void overlap_slopes(Boxes<T> a, Boxes<T> b, const T* values, Mode mode, std::size_t threads,
                    T* by_a, T* by_b) {
  parallel_for(a.count, 1024, threads, [&](std::size_t begin, std::size_t end) {
    Outline first(a[0].corners()), second(b[0].corners());
    std::vector<Vector> pulls;
    for (std::size_t row = begin; row < end; ++row) {
      if (!(values[row] > 0)) continue;
      const Box<T> p = a[row], q = b[row];
      T* const of_a = by_a ? by_a + row * a.width : nullptr;
      T* const of_b = by_b ? by_b + row * b.width : nullptr;
      if (p.is_rbox() && q.is_rbox()) {
        rbox_slopes(p, q, values[row], mode, of_a, of_b);
        continue;
      }
      first.read(p), second.read(q);
      const Pair pair(p, std::max(first.size, second.size));
      first.scale(pair.scale), second.scale(pair.scale);
      const Weights by = weights_of(values[row], first.area, second.area, mode);
      const Vector offset = Vector{q[0] - p[0], q[1] - p[1]} * pair.scale;
      if (of_a) write_slopes(p, first, second, offset, pair, by.shared, by.a, pulls, of_a);
      if (of_b) write_slopes(q, second, first, offset * -1, pair, by.shared, by.b, pulls, of_b);
    }
  });
}

#define OBB_INSTANTIATE(T) \
  template void overlap_slopes(Boxes<T>, Boxes<T>, const T*, Mode, std::size_t, T*, T*);
OBB_INSTANTIATE(float)
OBB_INSTANTIATE(double)

}  // namespace obb

#include "gradients.hpp"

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

// One box of a pair, as corners relative to its first two numbers. The first corner is repeated at
// the end.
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
    double twice_area = 0;
    for (int i = 0; i < edges(); ++i) twice_area += cross(corners[i], corners[i + 1]);
    area = std::abs(twice_area) / 2, winding = twice_area < 0 ? -1 : 1;
  }
};

// The part of an edge that lies inside a polygon, divided between the two ends of the edge.
struct EndWeights {
  double start, end;
};

// Measures the part of an edge inside `other`, signed by that polygon's winding. A corner closer
// than `tolerance` to the edge's line counts as on it.
EndWeights part_inside(Vector start, Vector edge, const Outline& other, double tolerance) {
  const double square = dot(edge, edge), min_square = tolerance * tolerance * square;
  const auto across = [&](Vector corner) {
    const double distance = cross(edge, corner - start);
    return distance * distance > min_square ? distance : 0;
  };
  EndWeights weights{0, 0};
  double here = across(other.corners[0]);
  for (int j = 0; j < other.edges(); ++j) {
    const double next = across(other.corners[j + 1]);
    // Where an edge of the polygon crosses this edge's line, the line enters or leaves the polygon.
    if (const int entering = ((here > 0) - (here < 0)) - ((next > 0) - (next < 0))) {
      const double from = dot(edge, other.corners[j] - start);
      const double to = dot(edge, other.corners[j + 1] - start);
      const double at = std::clamp((to * here - from * next) / ((here - next) * square), 0.0, 1.0);
      weights.start += entering * (1 - at) * (1 - at) / 4;
      weights.end += entering * (1 - at * at) / 4;
    }
    here = next;
  }
  return weights;
}

// The derivatives of the overlap with respect to the intersection area and each box's area.
struct AreaGradients {
  double inter_area = 0, a = 0, b = 0;
};

AreaGradients area_gradients(double value, double area_a, double area_b, Mode mode) {
  // The fraction of each box's area that is in the denominator.
  double fraction_a = 1, fraction_b = mode == Mode::iou;
  if (mode == Mode::ios)
    fraction_a = area_a == area_b ? 0.5 : area_a < area_b, fraction_b = 1 - fraction_a;
  const double gain = mode == Mode::iou ? 1 + value : 1,
               sum = fraction_a * area_a + fraction_b * area_b;
  if (!(sum > 0)) return {};
  const double unit = gain / sum;
  return {gain * unit, -value * fraction_a * unit, -value * fraction_b * unit};
}

struct PairScale {
  double scale;      // Scales the pair to unit size, so that nothing overflows.
  double tolerance;  // At unit size, edges closer than this coincide in the input's precision.

  template <class T>
  PairScale(Box<T> a, double size) : scale(1 / size) {
    const double distance = std::max(std::abs(a[0]), std::abs(a[1])) * scale;
    tolerance = 16 * (std::numeric_limits<T>::epsilon() +
                      std::numeric_limits<double>::epsilon() * distance);
  }
};

// Writes the gradient of `box`. `offset` is the vector from the origin of `shape` to that of
// `other`. `corner_grads` is working space.
template <class T>
void write_gradients(Box<T> box, const Outline& shape, const Outline& other, Vector offset,
                     PairScale pair, double grad_inter, double grad_area,
                     std::vector<Vector>& corner_grads, T* out) {
  const int count = shape.edges();
  corner_grads.assign(count, {0, 0});
  for (int i = 0; i < count; ++i) {
    const Vector edge = shape.corners[i + 1] - shape.corners[i];
    const EndWeights weights = part_inside(shape.corners[i] - offset, edge, other, pair.tolerance);
    const Vector outward = Vector{edge.y, -edge.x} * (shape.winding * pair.scale);
    const double weight = grad_inter * other.winding;
    Vector& end = corner_grads[i + 1 < count ? i + 1 : 0];
    corner_grads[i] = corner_grads[i] + outward * (weight * weights.start + grad_area / 2);
    end = end + outward * (weight * weights.end + grad_area / 2);
  }

  if (box.is_rbox()) {
    double sums[5] = {};
    for (int i = 0; i < 4; ++i) {
      sums[0] += corner_grads[i].x, sums[1] += corner_grads[i].y;
      sums[2] += kAlong[i] * dot(shape.axis, corner_grads[i]);
      sums[3] += kAcross[i] * cross(shape.axis, corner_grads[i]);
      sums[4] += cross(shape.corners[i], corner_grads[i]) / pair.scale;
    }
    for (int k = 0; k < 5; ++k) out[k] = T(sums[k]);
  } else if (box.is_hbox()) {
    out[0] = T(corner_grads[0].x + corner_grads[3].x),
    out[1] = T(corner_grads[0].y + corner_grads[1].y);
    out[2] = T(corner_grads[1].x + corner_grads[2].x),
    out[3] = T(corner_grads[2].y + corner_grads[3].y);
  } else {
    for (int i = 0; i < count; ++i)
      out[2 * i] = T(corner_grads[i].x), out[2 * i + 1] = T(corner_grads[i].y);
  }
}

// Two rboxes, the usual case, are much faster to handle in each other's axes. There, a side only
// has to be clipped to a range along each axis.
struct Frame {
  Vector half, axis;
};

template <class T>
void write_rbox_gradients(Frame shape, Frame other, Vector offset, PairScale pair,
                          double grad_inter, double grad_area, T* out) {
  const Vector centre{-dot(other.axis, offset), -cross(other.axis, offset)};
  const double cos = dot(other.axis, shape.axis), sin = cross(other.axis, shape.axis);
  const auto inverse = [](double value) { return 1 / (std::abs(value) < 1e-30 ? 1e-30 : value); };
  const double inv_cos = inverse(cos), inv_sin = inverse(sin);

  // The length of a side's part that is inside the other box grown by a margin, and its moment
  // about the side's middle.
  const auto clip = [&](Vector middle, Vector rate, double half, double margin) {
    const double x = (other.half.x + margin) * std::abs(rate.x), at_x = -middle.x * rate.x;
    const double y = (other.half.y + margin) * std::abs(rate.y), at_y = -middle.y * rate.y;
    const double low = std::max(std::max(at_x - x, at_y - y), -half);
    const double high = std::max(std::min(std::min(at_x + x, at_y + y), half), low);
    return Vector{1, (high + low) / 2} * (high - low);
  };
  // Averaging a slightly larger and a slightly smaller box gives a coinciding side half weight.
  const bool may_coincide = std::min(std::abs(cos), std::abs(sin)) < 1e-3;
  const auto part_inside = [&](Vector middle, Vector rate, double half) {
    if (!may_coincide) return clip(middle, rate, half, 0);
    return (clip(middle, rate, half, pair.tolerance) + clip(middle, rate, half, -pair.tolerance)) *
           0.5;
  };
  const Vector u = Vector{cos, sin} * shape.half.x, v = Vector{-sin, cos} * shape.half.y;
  const Vector right = part_inside(centre + u, {-inv_sin, inv_cos}, shape.half.y);
  const Vector left = part_inside(centre - u, {-inv_sin, inv_cos}, shape.half.y);
  const Vector bottom = part_inside(centre + v, {inv_cos, inv_sin}, shape.half.x);
  const Vector top = part_inside(centre - v, {inv_cos, inv_sin}, shape.half.x);

  const Vector centre_grad =
      shape.axis * (right.x - left.x) + Vector{-shape.axis.y, shape.axis.x} * (bottom.x - top.x);
  out[0] = T(grad_inter * centre_grad.x * pair.scale),
  out[1] = T(grad_inter * centre_grad.y * pair.scale);
  out[2] = T((grad_inter * (right.x + left.x) / 2 + grad_area * 2 * shape.half.y) * pair.scale);
  out[3] = T((grad_inter * (bottom.x + top.x) / 2 + grad_area * 2 * shape.half.x) * pair.scale);
  out[4] = T(grad_inter * ((left.y - right.y) + (bottom.y - top.y)));
}

template <class T>
void rbox_gradients(Box<T> p, Box<T> q, double value, Mode mode, T* grad_a, T* grad_b) {
  const PairScale pair(p, std::max({p[2], p[3], q[2], q[3]}) / 2);
  const auto frame = [&](Box<T> box) {
    const T angle = box.numbers[4];
    return Frame{Vector{box[2], box[3]} * (pair.scale / 2), {std::cos(angle), std::sin(angle)}};
  };
  const Frame first = frame(p), second = frame(q);
  const AreaGradients grads = area_gradients(value, 4 * first.half.x * first.half.y,
                                             4 * second.half.x * second.half.y, mode);
  const Vector offset = Vector{q[0] - p[0], q[1] - p[1]} * pair.scale;
  if (grad_a) write_rbox_gradients(first, second, offset, pair, grads.inter_area, grads.a, grad_a);
  if (grad_b)
    write_rbox_gradients(second, first, offset * -1, pair, grads.inter_area, grads.b, grad_b);
}

}  // namespace

template <class T>
void overlap_gradients(Boxes<T> a, Boxes<T> b, const T* values, Mode mode, std::size_t threads,
                       T* grad_a, T* grad_b) {
  parallel_for(a.count, 1024, threads, [&](std::size_t begin, std::size_t end) {
    Outline first(a[0].corners()), second(b[0].corners());
    std::vector<Vector> corner_grads;
    for (std::size_t row = begin; row < end; ++row) {
      if (!(values[row] > 0)) continue;
      const Box<T> p = a[row], q = b[row];
      T* const out_a = grad_a ? grad_a + row * a.width : nullptr;
      T* const out_b = grad_b ? grad_b + row * b.width : nullptr;
      if (p.is_rbox() && q.is_rbox()) {
        rbox_gradients(p, q, values[row], mode, out_a, out_b);
        continue;
      }
      first.read(p), second.read(q);
      const PairScale pair(p, std::max(first.size, second.size));
      first.scale(pair.scale), second.scale(pair.scale);
      const AreaGradients grads = area_gradients(values[row], first.area, second.area, mode);
      const Vector offset = Vector{q[0] - p[0], q[1] - p[1]} * pair.scale;
      if (out_a)
        write_gradients(p, first, second, offset, pair, grads.inter_area, grads.a, corner_grads,
                        out_a);
      if (out_b)
        write_gradients(q, second, first, offset * -1, pair, grads.inter_area, grads.b,
                        corner_grads, out_b);
    }
  });
}

#define OBB_INSTANTIATE(T) \
  template void overlap_gradients(Boxes<T>, Boxes<T>, const T*, Mode, std::size_t, T*, T*);
OBB_INSTANTIATE(float)
OBB_INSTANTIATE(double)

}  // namespace obb

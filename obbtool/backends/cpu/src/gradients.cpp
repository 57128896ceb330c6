#include "gradients.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "area_gradients.hpp"
#include "dispatch.hpp"
#include "hull.hpp"
#include "threads.hpp"

namespace obb {
namespace {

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

// Writes the gradient of `box`. `offset` is the vector from the origin of `shape` to that of
// `other`. `corner_grads` is working space.
template <class T>
void write_gradients(Box<T> box, const Outline& shape, const Outline& other, Vector offset,
                     PairScale<double> pair, double grad_inter, double grad_area,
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

// Copies hboxes or rboxes into a block, as rboxes.
template <class T>
void read_block(Boxes<T> boxes, RboxBlock& block) {
  for (std::size_t i = 0; i < boxes.count; ++i) {
    const Box<T> box = boxes[i];
    if (box.is_rbox()) {
      for (int k = 0; k < 5; ++k) block[k][i] = box[k];
    } else {
      for (int k = 0; k < 2; ++k)
        block[k][i] = (box[k] + box[k + 2]) / 2, block[k + 2][i] = box[k + 2] - box[k];
    }
  }
}

// Copies the gradients of a block's rboxes to those of the hboxes or rboxes that it was read from.
template <class T>
void write_block(const RboxBlock& block, std::size_t count, int width, T* out) {
  for (std::size_t i = 0; i < count; ++i, out += width) {
    if (width == 5) {
      for (int k = 0; k < 5; ++k) out[k] = T(block[k][i]);
    } else {
      for (int k = 0; k < 2; ++k) {
        out[k] = T(block[k][i] / 2 - block[k + 2][i]);
        out[k + 2] = T(block[k][i] / 2 + block[k + 2][i]);
      }
    }
  }
}

LossKernel loss_kernel([[maybe_unused]] const InstructionSet& set) {
#ifdef OBB_X86_VECTORS
  if (&set != &baseline) return &set == &avx2 ? loss_kernels::avx2 : loss_kernels::avx512;
#endif
  return loss_kernels::baseline;
}

}  // namespace

template <class T>
void rectangle_losses(Boxes<T> a, Boxes<T> b, const T* overlaps, Loss loss, Mode mode,
                      const InstructionSet& set, std::size_t threads, T* losses, T* grad_a,
                      T* grad_b) {
  const LossSpec spec{loss, mode, std::numeric_limits<T>::epsilon(), {!!grad_a, !!grad_b}};
  const LossKernel kernel = loss_kernel(set);
  parallel_for(a.count, 4096, threads, [&](std::size_t begin, std::size_t end) {
    PairBlock block{};
    for (; begin < end; begin += kBlock) {
      const std::size_t count = std::min<std::size_t>(kBlock, end - begin);
      read_block(a.slice(begin, begin + count), block.boxes[0]);
      read_block(b.slice(begin, begin + count), block.boxes[1]);
      std::copy_n(overlaps + begin, count, block.values);
      kernel(spec, block);
      for (std::size_t i = 0; losses && i < count; ++i) losses[begin + i] = T(block.values[i]);
      if (grad_a) write_block(block.gradients[0], count, a.width, grad_a + begin * a.width);
      if (grad_b) write_block(block.gradients[1], count, b.width, grad_b + begin * b.width);
    }
  });
}

template <class T>
void overlap_gradients(Boxes<T> a, Boxes<T> b, const T* values, Mode mode, std::size_t threads,
                       T* grad_a, T* grad_b) {
  if (a.width < 8 && b.width < 8) {
    return rectangle_losses<T>(a, b, values, Loss::overlap, mode, *usable_instruction_sets().back(),
                               threads, nullptr, grad_a, grad_b);
  }
  parallel_for(a.count, 1024, threads, [&](std::size_t begin, std::size_t end) {
    Outline first(a[0].corners()), second(b[0].corners());
    std::vector<Vector> corner_grads;
    for (std::size_t row = begin; row < end; ++row) {
      if (!(values[row] > 0)) continue;
      const Box<T> p = a[row], q = b[row];
      T* const out_a = grad_a ? grad_a + row * a.width : nullptr;
      T* const out_b = grad_b ? grad_b + row * b.width : nullptr;
      first.read(p), second.read(q);
      const PairScale<double> pair(p[0], p[1], std::max(first.size, second.size),
                                   std::numeric_limits<T>::epsilon());
      first.scale(pair.scale), second.scale(pair.scale);
      const auto grads = area_gradients<double>(values[row], first.area, second.area, mode);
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

#define OBB_INSTANTIATE(T)                                                                        \
  template void rectangle_losses(Boxes<T>, Boxes<T>, const T*, Loss, Mode, const InstructionSet&, \
                                 std::size_t, T*, T*, T*);                                        \
  template void overlap_gradients(Boxes<T>, Boxes<T>, const T*, Mode, std::size_t, T*, T*);
OBB_INSTANTIATE(float)
OBB_INSTANTIATE(double)

}  // namespace obb

// Overlaps to the documented accuracy: a SIMD kernel first, then the slow path for uncertain pairs.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "high_precision.hpp"
#include "interrupt.hpp"
#include "kernels.hpp"
#include "precision.hpp"
#include "shapes.hpp"

#ifdef _MSC_VER
#include <intrin.h>
#endif

namespace obb {

// Calls visit(lane) for each set bit, lowest first, until one call returns false.
template <class Visit>
bool all_lanes(Mask mask, const Visit& visit) {
  for (; mask; mask &= mask - 1) {
#ifdef _MSC_VER
    unsigned long lane;
    _BitScanForward(&lane, mask);
#else
    const int lane = __builtin_ctz(mask);
#endif
    if (!visit(static_cast<int>(lane))) return false;
  }
  return true;
}

template <class T>
class Measure : public Layout<T> {
 public:
  using Layout<T>::kernels, Layout<T>::form;

  Measure(const InstructionSet& set, Box<T> a, Box<T> b, Mode mode, T cutoff, const Interrupt& stop)
      : Layout<T>{kernels_of(set), form_of(a, b, mode),
                  mode == Mode::probiou ? max_bhattacharyya(cutoff) : 0},
        interrupt(stop),
        is_3d_(a.is_3d()),
        spec_{mode, cutoff, 0, 0, a.corners(), b.corners()} {
    // Axis-aligned boxes have no cancellation, so there is no rounding error to allow for.
    if (form == Form::axis_aligned) return;
    spec_.rounding = T(rounding_factor(Precision<T>::roundoff, a.corners() + b.corners()));
  }

  // A copy of this measure that computes a float32 overlap near the cutoff in float64, and then
  // rounds it. So every backend agrees on whether it exceeds the cutoff. In float64, the cutoff
  // itself allows for ties. A cutoff near 0 gets no margin, so that boxes which only touch in
  // float32 still give exactly 0. Nor do 3D boxes, whose footprints alone do not decide.
  Measure with_cutoff_margin() const {
    Measure copy = *this;
    if (std::is_same_v<T, float> && form != Form::axis_aligned && !is_3d_ &&
        spec_.cutoff >= T(1e-4)) {
      copy.spec_.margin = Precision<T>::tolerance;
    }
    return copy;
  }

  // Compares a's `slot` with the `wanted` shapes of b's `block`, and returns those above the
  // cutoff. out[0, kBlock) gets their overlaps, but an overlap of 0 may not be written.
  Mask one_to_block(const Shapes<T>& a, std::size_t slot, const Shapes<T>& b, std::size_t block,
                    Mask wanted, T* out) const {
    const Kernel<T> kernel = kernels.one_to_block[static_cast<int>(form)];
    const KernelResult result = kernel(spec_, a.slot(slot), b.block(block), wanted, out);
    const Mask above = recompute_uncertain(result, [&](int) { return a.box(slot); }, b, block, out);
    if (!is_3d_ || !above) return above;
    return kernels.one_by_volume(spec_, a.slot(slot), b.block(block), 1, above, out);
  }

  // Computes a row of a matrix: a's `slot` with the first `count` blocks of b, which must be full.
  void one_to_row(const Shapes<T>& a, std::size_t slot, const Shapes<T>& b, std::size_t count,
                  bool is_zeroed, T* out) const {
    interrupt.check();
    if (form == Form::axis_aligned && !is_zeroed) {
      const auto fill = kernels.fill_axis_aligned_row[static_cast<int>(spec_.mode)];
      if (fill(a.slot(slot), b.block(0), count, out)) return;
    }
    if (!is_zeroed) std::fill_n(out, count * kBlock, T{0});
    if (form == Form::gaussian) {
      for (std::size_t k = 0; k < count; ++k)
        one_to_block(a, slot, b, k, kWholeBlock, out + k * kBlock);
      return;
    }
    const RowKernel<T> kernel = kernels.one_to_row[static_cast<int>(form)];
    Mask uncertain[kMaxRowBlocks] = {};
    for (std::size_t done = 0; done < count; done += kMaxRowBlocks, out += kMaxRowBlocks * kBlock) {
      interrupt.check();
      const int blocks = int(std::min<std::size_t>(count - done, kMaxRowBlocks));
      const Mask is_uncertain =
          kernel(spec_, a.slot(slot), b.block(done), b.stride(), blocks, out, uncertain);
      for (int k = 0; is_uncertain && k < blocks; ++k) {
        const KernelResult result{0, std::exchange(uncertain[k], 0)};
        recompute_uncertain(
            result, [&](int) { return a.box(slot); }, b, done + k, out + k * kBlock);
      }
      if (is_3d_)
        kernels.one_by_volume(spec_, a.slot(slot), b.block(done), blocks, kWholeBlock, out);
    }
  }

  // Compares the same block of both sides lane by lane, and returns the pairs above the cutoff.
  // out[0, kBlock) gets the overlaps, but an overlap of 0 may not be written.
  Mask block_to_block(const Shapes<T>& a, const Shapes<T>& b, std::size_t block, T* out) const {
    const Kernel<T> kernel = kernels.block_to_block[static_cast<int>(form)];
    const KernelResult result = kernel(spec_, a.block(block), b.block(block), kWholeBlock, out);
    const Mask above = recompute_uncertain(
        result, [&](int lane) { return a.box(block * kBlock + lane); }, b, block, out);
    if (!is_3d_) return above;
    return kernels.block_by_volume(spec_, a.block(block), b.block(block), 1, above, out);
  }

  // Writes bounds that intersect those of every shape that overlaps `a` by more than the cutoff.
  // Such a shape covers that fraction of a's area, so it reaches some way into a's bounding box.
  // The new bounds may be inverted, and a shape must then span the gap.
  void write_inner_bounds(const T* a, T* bounds) const {
    const auto at = [&](int field) { return a[field * kBlock]; };
    const bool applies =
        (spec_.mode == Mode::iou || spec_.mode == Mode::iof) && std::isfinite(at(kSpan));
    const T min_area = applies ? (spec_.cutoff - T(1e-3)) * at(kArea) : 0;
    for (const int axis : {0, 1}) {
      const T low = at(kLeft + axis), high = at(kRight + axis);
      const T rounding = (std::abs(low) + std::abs(high)) * (4 * Precision<T>::roundoff);
      const T depth = std::max(T{0}, min_area / (at(kBottom - axis) - at(kTop - axis)) - rounding);
      bounds[(kLeft + axis) * kBlock] = low + depth;
      bounds[(kRight + axis) * kBlock] = high - depth;
    }
  }

  const Interrupt& interrupt;

 private:
  static const Kernels<T>& kernels_of(const InstructionSet& set) {
    if constexpr (std::is_same_v<T, float>) {
      return set.float32;
    } else {
      return set.float64;
    }
  }

  static Form form_of(Box<T> a, Box<T> b, Mode mode) {
    return mode == Mode::probiou        ? Form::gaussian
           : a.is_hbox() && b.is_hbox() ? Form::axis_aligned
           : a.is_rbox() && b.is_rbox() ? Form::rotated
                                        : Form::polygon;
  }

  // The distance at which ProbIoU falls to the cutoff, with a margin for rounding.
  static double max_bhattacharyya(double cutoff) {
    const double hellinger = 1 - std::clamp(cutoff, 0.0, 1.0);
    return 1e-3 - std::log(1 + kProbIouEpsilon - hellinger * hellinger);
  }

  static Box<T> footprint(Box<T> box) { return {box.numbers, box.is_3d() ? 5 : box.width}; }

  template <class BoxOfLane>
  Mask recompute_uncertain(KernelResult result, BoxOfLane a, const Shapes<T>& b, std::size_t block,
                           T* out) const {
    interrupt.check();
    all_lanes(result.uncertain, [&](int lane) {
      interrupt.check_slow(spec_.a_corners * spec_.b_corners);
      out[lane] =
          precise_overlap(footprint(a(lane)), footprint(b.box(block * kBlock + lane)), spec_.mode);
      result.above |= Mask{out[lane] > spec_.cutoff} << lane;
      return true;
    });
    return result.above;
  }

  bool is_3d_;
  OverlapSpec<T> spec_;
};

}  // namespace obb

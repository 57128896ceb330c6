// Overlaps to the promised accuracy: a SIMD kernel first, then the slow path where it has doubts.
#pragma once

#include <algorithm>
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
      : Layout<T>{kernels_of(set), a.is_hbox() && b.is_hbox()   ? Form::upright
                                   : a.is_rbox() && b.is_rbox() ? Form::rotated
                                                                : Form::polygon},
        interrupt(stop),
        question_{mode, cutoff, 0, 0, a.corners(), b.corners()} {
    // Upright boxes have no cancellation, so no error to allow for.
    if (form == Form::upright) return;
    question_.rounding = T(rounding_factor(Precision<T>::roundoff, a.corners() + b.corners()));
  }

  // The same, but an overlap near the cutoff is computed in float64 and then rounded. Which side it
  // falls on then depends on no backend's arithmetic. In float64 the cutoff itself allows for ties.
  // Near 0 it is left alone, so that boxes which only touch in float32 go on to give exactly 0.
  Measure careful_near_cutoff() const {
    Measure careful = *this;
    if (std::is_same_v<T, float> && form != Form::upright && question_.cutoff >= T(1e-4)) {
      careful.question_.margin = Precision<T>::tolerance;
    }
    return careful;
  }

  // Compares a's `slot` with the `wanted` shapes of b's `block`, and returns those above the
  // cutoff. out[0, kBlock) gets their overlaps, and may be left alone where there is none.
  Mask one_to_block(const Shapes<T>& a, std::size_t slot, const Shapes<T>& b, std::size_t block,
                    Mask wanted, T* out) const {
    const Kernel<T> kernel = kernels.one_to_block[static_cast<int>(form)];
    const Answer answer = kernel(question_, a.slot(slot), b.block(block), wanted, out);
    return settle(answer, [&](int) { return a.box(slot); }, b, block, out);
  }

  // A row of a matrix: a's `slot` with the first `count` blocks of b, which must be whole.
  void one_to_row(const Shapes<T>& a, std::size_t slot, const Shapes<T>& b, std::size_t count,
                  bool is_zeroed, T* out) const {
    interrupt.check();
    if (form == Form::upright && !is_zeroed) {
      const auto fill = kernels.fill_upright_row[static_cast<int>(question_.mode)];
      if (fill(a.slot(slot), b.block(0), count, out)) return;
    }
    if (!is_zeroed) std::fill_n(out, count * kBlock, T{0});
    const RowKernel<T> kernel = kernels.one_to_row[static_cast<int>(form)];
    Mask doubtful[kStretch] = {};
    for (std::size_t done = 0; done < count; done += kStretch, out += kStretch * kBlock) {
      interrupt.check();
      const int some = int(std::min<std::size_t>(count - done, kStretch));
      if (!kernel(question_, a.slot(slot), b.block(done), b.stride(), some, out, doubtful))
        continue;
      for (int k = 0; k < some; ++k) {
        const Answer answer{0, std::exchange(doubtful[k], 0)};
        settle(answer, [&](int) { return a.box(slot); }, b, done + k, out + k * kBlock);
      }
    }
  }

  // Compares the same block of both sides lane by lane, with results as in one_to_block().
  Mask block_to_block(const Shapes<T>& a, const Shapes<T>& b, std::size_t block, T* out) const {
    const Kernel<T> kernel = kernels.block_to_block[static_cast<int>(form)];
    const Answer answer = kernel(question_, a.block(block), b.block(block), kWholeBlock, out);
    return settle(answer, [&](int lane) { return a.box(block * kBlock + lane); }, b, block, out);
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

  template <class BoxOfLane>
  Mask settle(Answer answer, BoxOfLane a, const Shapes<T>& b, std::size_t block, T* out) const {
    interrupt.check();
    all_lanes(answer.doubtful, [&](int lane) {
      interrupt.check_slow(question_.a_corners * question_.b_corners);
      out[lane] = careful_overlap(a(lane), b.box(block * kBlock + lane), question_.mode);
      answer.above |= Mask{out[lane] > question_.cutoff} << lane;
      return true;
    });
    return answer.above;
  }

  Question<T> question_;
};

}  // namespace obb

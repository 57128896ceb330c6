// Pair search and NMS within groups of boxes, at a cost proportional to the overlapping pairs.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>

#include "measure.hpp"

namespace obb {

// Group g is the rows from starts[g] up to starts[g + 1].
template <class T>
struct Groups {
  Boxes<T> boxes;
  const std::int64_t* starts;
  std::size_t count;
  // For NMS of a single group whose rows are not sorted: the rows, best first.
  const std::int64_t* ranking = nullptr;

  Boxes<T> operator[](std::size_t g) const { return boxes.slice(starts[g], starts[g + 1]); }
};

template <class T>
struct Pairs {
  std::size_t count;
  std::unique_ptr<std::int64_t[]> a, b;
  std::unique_ptr<T[]> overlap;
};

// The pairs within the same group that overlap by more than the cutoff, sorted by `a` and then `b`.
// The search stops soon after it has found more than `limit` pairs.
template <class T>
Pairs<T> overlap_pairs(Groups<T> a, Groups<T> b, const Measure<T>& measure, std::size_t limit,
                       std::size_t threads);

// The cutoff once a group has kept 1, 2, 3... rows. They decrease; the last applies from then on.
template <class T>
struct Cutoffs {
  const T* values;
  std::size_t count;

  T after(std::size_t kept) const { return values[std::min(kept, count) - 1]; }
};

// Greedy NMS, earlier rows first. A kept row's suppressor is its index. Any other row gets a kept
// row that overlaps it by more than the cutoff: the first such row, if there is only one cutoff.
// `measure` must use the last cutoff. In Fast NMS, which has one cutoff, a suppressed row still
// suppresses others.
template <class T>
void suppress(Groups<T> groups, const Measure<T>& measure, Cutoffs<T> cutoffs, bool is_fast,
              std::size_t threads, std::int64_t* suppressor);

// How Soft-NMS scales the score of a box that a kept one overlaps by more than the cutoff.
struct Decay {
  double sigma;  // 0 for linear decay.
  double floor;  // A box whose score drops to this is removed.

  double factor(double overlap) const {
    return sigma > 0 ? std::exp(-(overlap * overlap) / sigma) : 1 - overlap;
  }
};

// Soft-NMS: repeatedly keeps each group's best row, the earlier one in a tie. `decayed` gets the
// final scores.
template <class T>
void soft_nms(Groups<T> groups, const Measure<T>& measure, Decay decay, const double* scores,
              std::size_t threads, double* decayed, std::int64_t* suppressor);

}  // namespace obb

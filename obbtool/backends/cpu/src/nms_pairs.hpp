// Greedy suppression over sparse pairs, for the backends that find them on a device.
#pragma once

#include <algorithm>
#include <cstdint>

#include "soft_nms.hpp"
#include "sparse.hpp"

namespace obb {

// The outcome of a row that survived an overlap, but was suppressed later when the cutoff dropped.
constexpr std::int64_t kSuppressedLate = -2;

// Decides one row. `kept` counts the kept rows of its group, and `max_overlap` has each row's
// highest overlap with any of them. Both carry over from one round to the next.
inline void decide_row(std::int64_t row, const Neighbours& overlapping, Cutoffs<double> cutoffs,
                       std::int64_t& kept, double* max_overlap, std::int64_t* outcomes) {
  if (outcomes[row] != kUndecided) return;
  if (kept && max_overlap[row] > cutoffs.after(kept)) {
    outcomes[row] = kSuppressedLate;
    return;
  }
  outcomes[row] = row;
  const double cutoff = cutoffs.after(++kept);
  for (std::int64_t k = overlapping.first[row]; k < overlapping.first[row + 1]; ++k) {
    const std::int64_t other = overlapping.target[k];
    if (outcomes[other] == kUndecided && overlapping.value[k] > cutoff) outcomes[other] = row;
    max_overlap[other] = std::max(max_overlap[other], overlapping.value[k]);
  }
}

}  // namespace obb

// Greedy suppression over sparse pairs, for the backends that find them on a device.
#pragma once

#include <algorithm>
#include <cstdint>

#include "soft_nms.hpp"
#include "sparse.hpp"

namespace obb {

// The outcome for a row that survived an overlap at first, and was suppressed when the cutoff fell.
constexpr std::int64_t kFormerRival = -2;

// Decides one row. `kept` counts its group's kept rows, and `closest` holds each row's highest
// overlap with any of them; both persist from one round to the next.
inline void take_turn(std::int64_t row, const Neighbours& rivals, Cutoffs<double> cutoffs,
                      std::int64_t& kept, double* closest, std::int64_t* fates) {
  if (fates[row] != kUndecided) return;
  if (kept && closest[row] > cutoffs.after(kept)) {
    fates[row] = kFormerRival;
    return;
  }
  fates[row] = row;
  const double cutoff = cutoffs.after(++kept);
  for (std::int64_t k = rivals.first[row]; k < rivals.first[row + 1]; ++k) {
    const std::int64_t other = rivals.target[k];
    if (fates[other] == kUndecided && rivals.value[k] > cutoff) fates[other] = row;
    closest[other] = std::max(closest[other], rivals.value[k]);
  }
}

}  // namespace obb

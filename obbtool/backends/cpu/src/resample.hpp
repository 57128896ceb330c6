// Precision along a ranking of detections, for bootstrap resamples of the images.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "curves.hpp"

namespace obb {

constexpr std::size_t kResamplesAtOnce = 32;
constexpr std::size_t kUsualCopies = 4;  // Fewer than one image in 250 is drawn more often.

// Detection d is on image images[d], which resample r drew weights[image][r] times. Adds the
// precision at each of that resample's true positives to row r of `out`, which is `width` long.
// With `interpolate`, it is the highest precision at that true positive or any later one. `scratch`
// must be as large as `out`.
inline void add_resampled_precisions(const std::int64_t* images, const std::int8_t* verdicts,
                                     std::size_t count,
                                     const std::int32_t (*weights)[kResamplesAtOnce],
                                     bool interpolate, std::size_t width, std::int32_t* scratch,
                                     double* out) {
  while (count && verdicts[count - 1] != kTruePositive) --count;
  std::int32_t false_positives[kResamplesAtOnce] = {};
  std::size_t found[kResamplesAtOnce] = {};
  for (std::size_t d = 0; d < count; ++d) {
    const std::int32_t* drawn = weights[images[d]];
    if (verdicts[d] != kTruePositive) {
      if (verdicts[d] == kIgnored) continue;
      for (std::size_t r = 0; r < kResamplesAtOnce; ++r) false_positives[r] += drawn[r];
      continue;
    }
    for (std::size_t r = 0; r < kResamplesAtOnce; ++r) {
      const std::size_t remaining = width - found[r];
      const std::size_t copies =
          std::min<std::size_t>(static_cast<std::uint32_t>(drawn[r]), remaining);
      std::int32_t* next = scratch + r * width + found[r];
      // Writing extra entries avoids an unpredictable branch.
      if (copies <= kUsualCopies && kUsualCopies <= remaining) {
        std::fill_n(next, kUsualCopies, false_positives[r]);
      } else {
        std::fill_n(next, copies, false_positives[r]);
      }
      found[r] += copies;
    }
  }
  for (std::size_t r = 0; r < kResamplesAtOnce; ++r) {
    double highest = 0, true_positives = double(found[r]);
    for (std::size_t k = r * width + found[r]; k-- > r * width; --true_positives) {
      const double precision = true_positives / (true_positives + scratch[k]);
      highest = std::max(highest, precision);
      out[k] += interpolate ? highest : precision;
    }
  }
}

}  // namespace obb

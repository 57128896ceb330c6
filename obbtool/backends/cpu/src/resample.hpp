// Precision along a ranking of detections, for bootstrap resamples of the images.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace obb {

constexpr std::size_t kResamplesAtOnce = 32;
constexpr std::size_t kUsualCopies = 4;  // Fewer than one image in 250 is drawn more often.

// Detection d is on image images[d], which resample r drew weights[image][r] times. Row r of
// `out`, `width` long, gets the precision at each of that resample's true positives.
inline void resampled_precisions(const std::int64_t* images, const bool* is_true_positive,
                                 std::size_t count, const std::int32_t (*weights)[kResamplesAtOnce],
                                 std::size_t width, double* out) {
  std::int32_t false_positives[kResamplesAtOnce] = {};
  std::size_t found[kResamplesAtOnce] = {};
  for (std::size_t d = 0; d < count; ++d) {
    const std::int32_t* drawn = weights[images[d]];
    if (!is_true_positive[d]) {
      for (std::size_t r = 0; r < kResamplesAtOnce; ++r) false_positives[r] += drawn[r];
      continue;
    }
    for (std::size_t r = 0; r < kResamplesAtOnce; ++r) {
      const std::size_t remaining = width - found[r];
      const std::size_t copies =
          std::min<std::size_t>(static_cast<std::uint32_t>(drawn[r]), remaining);
      double* next = out + r * width + found[r];
      // Writing extra entries avoids an unpredictable branch.
      if (copies <= kUsualCopies && kUsualCopies <= remaining) {
        std::fill_n(next, kUsualCopies, double(false_positives[r]));
      } else {
        std::fill_n(next, copies, double(false_positives[r]));
      }
      found[r] += copies;
    }
  }
  for (std::size_t r = 0; r < kResamplesAtOnce; ++r) {
    double* row = out + r * width;
    double true_positives = 0;
    for (std::size_t k = 0; k < found[r]; ++k)
      ++true_positives, row[k] = true_positives / (true_positives + row[k]);
    std::fill(row + found[r], row + width, 0.0);
  }
}

}  // namespace obb

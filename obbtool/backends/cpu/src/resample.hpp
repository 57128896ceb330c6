// Precision along a ranking of detections, when each image counts any number of times.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace obb {

constexpr std::size_t kResamplesAtOnce = 32;
constexpr std::size_t kUsualCopies = 4;  // Fewer than one image in 250 is drawn more often.

// Detection d is on image images[d], which resample r drew weights[image][r] times. Row r of
// `out`, `width` long, gets the precision at each of that resample's true positives.
inline void precision_at_hits(const std::int64_t* images, const bool* is_hit, std::size_t count,
                              const std::int32_t (*weights)[kResamplesAtOnce], std::size_t width,
                              double* out) {
  std::int32_t alarms[kResamplesAtOnce] = {};
  std::size_t found[kResamplesAtOnce] = {};
  for (std::size_t d = 0; d < count; ++d) {
    const std::int32_t* drawn = weights[images[d]];
    if (!is_hit[d]) {
      for (std::size_t r = 0; r < kResamplesAtOnce; ++r) alarms[r] += drawn[r];
      continue;
    }
    for (std::size_t r = 0; r < kResamplesAtOnce; ++r) {
      const std::size_t room = width - found[r];
      const std::size_t copies = std::min<std::size_t>(static_cast<std::uint32_t>(drawn[r]), room);
      double* next = out + r * width + found[r];
      // Writing extra entries avoids an unpredictable branch.
      if (copies <= kUsualCopies && kUsualCopies <= room) {
        std::fill_n(next, kUsualCopies, double(alarms[r]));
      } else {
        std::fill_n(next, copies, double(alarms[r]));
      }
      found[r] += copies;
    }
  }
  for (std::size_t r = 0; r < kResamplesAtOnce; ++r) {
    double* row = out + r * width;
    double hits = 0;
    for (std::size_t k = 0; k < found[r]; ++k) ++hits, row[k] = hits / (hits + row[k]);
    std::fill(row + found[r], row + width, 0.0);
  }
}

}  // namespace obb

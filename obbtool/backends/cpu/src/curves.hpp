// The precision-recall curves of every class, in one pass over the detections.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace obb {

constexpr std::int8_t kTruePositive = 1, kIgnored = 2;

// Writes the precision at each true positive of class c to `out`, starting at starts[c]. The
// detections must be sorted by descending score.
inline void precisions_by_class(const std::int8_t* verdicts, const std::int64_t* labels,
                                std::size_t count, const std::int64_t* starts, std::size_t classes,
                                double* out, std::size_t capacity) {
  std::vector<std::size_t> detections(classes), true_positives(classes);
  for (std::size_t d = 0; d < count; ++d) {
    const std::size_t c = labels[d], counted = detections[c] += verdicts[d] != kIgnored;
    if (verdicts[d] != kTruePositive) continue;
    const std::size_t position = starts[c] + true_positives[c]++;
    if (position >= capacity) throw std::invalid_argument("the output array is too small");
    out[position] = double(true_positives[c]) / double(counted);
  }
}

}  // namespace obb

// The precision-recall curves of every class, in one pass over the detections.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace obb {

constexpr std::int8_t kTruePositive = 1, kIgnored = 2;

// The verdicts of the detections, by descending score. Only the `listed` detections in `rows`,
// which ascend, can be true positives or differ between thresholds.
struct Verdicts {
  const std::int8_t* common;
  const std::int64_t* rows;
  const std::int8_t* columns;  // [thresholds, listed]
  std::size_t listed, thresholds;
};

// Writes the precision at each true positive to `out`. The curve of threshold t and class c starts
// at starts[t * classes + c].
inline void precisions_by_class(const Verdicts& verdicts, const std::int64_t* labels,
                                const std::int64_t* starts, std::size_t classes, double* out,
                                std::size_t capacity) {
  // The detections that are not listed count the same at every threshold, so they are walked once.
  std::vector<std::size_t> unlisted(classes), unlisted_before(verdicts.listed);
  std::vector<std::size_t> listed_labels(verdicts.listed);
  for (std::size_t k = 0, d = 0; k < verdicts.listed; ++k, ++d) {
    for (; d < std::size_t(verdicts.rows[k]); ++d)
      unlisted[labels[d]] += verdicts.common[d] != kIgnored;
    listed_labels[k] = labels[d], unlisted_before[k] = unlisted[labels[d]];
  }
  for (std::size_t t = 0; t < verdicts.thresholds; ++t) {
    const std::int8_t* row = verdicts.columns + t * verdicts.listed;
    std::vector<std::size_t> counted(classes), true_positives(classes);
    for (std::size_t k = 0; k < verdicts.listed; ++k) {
      const std::size_t c = listed_labels[k];
      counted[c] += row[k] != kIgnored;
      if (row[k] != kTruePositive) continue;
      const std::size_t position = starts[t * classes + c] + true_positives[c]++;
      if (position >= capacity) throw std::invalid_argument("the output array is too small");
      out[position] = double(true_positives[c]) / double(counted[c] + unlisted_before[k]);
    }
  }
}

// Adds the true positives to `counts`, which is [thresholds, classes].
inline void count_true_positives(const std::int8_t* verdicts, std::size_t thresholds,
                                 const std::int64_t* labels, std::size_t count, std::size_t classes,
                                 std::int64_t* counts) {
  for (std::size_t d = 0; d < count; ++d) {
    for (std::size_t t = 0; t < thresholds; ++t)
      counts[t * classes + labels[d]] += verdicts[t * count + d] == kTruePositive;
  }
}

}  // namespace obb

// The precision-recall curves of every class, in one pass over the detections.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace obb {

constexpr std::int8_t kTruePositive = 1, kIgnored = 2;

// The detections come by descending score. Class c's precision at each of its true positives goes
// to out[starts[c]] and onward.
inline void precisions_by_class(const std::int8_t* verdicts, const std::int64_t* labels,
                                std::size_t count, const std::int64_t* starts, std::size_t classes,
                                double* out, std::size_t room) {
  std::vector<std::size_t> given(classes), hits(classes);
  for (std::size_t d = 0; d < count; ++d) {
    const std::size_t c = labels[d], counted = given[c] += verdicts[d] != kIgnored;
    if (verdicts[d] != kTruePositive) continue;
    const std::size_t place = starts[c] + hits[c]++;
    if (place >= room) throw std::invalid_argument("there is no room for a true positive");
    out[place] = double(hits[c]) / double(counted);
  }
}

}  // namespace obb

// Greedy one-to-one matching over sparse pairs from any backend.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace obb {

// Goes through the pairs in order, and takes each one whose two boxes are both still unmatched.
// Returns the positions of the pairs taken.
inline std::vector<std::int64_t> take_free_pairs(const std::int64_t* a, const std::int64_t* b,
                                                 std::size_t pairs, std::size_t a_count,
                                                 std::size_t b_count) {
  std::vector<bool> a_taken(a_count), b_taken(b_count);
  std::vector<std::int64_t> taken;
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    if (a_taken.at(a[pair]) || b_taken.at(b[pair])) continue;
    a_taken[a[pair]] = b_taken[b[pair]] = true;
    taken.push_back(pair);
  }
  return taken;
}

struct Candidate {
  std::size_t detection, object;
  double overlap;
  const double* cutoffs;  // One for each threshold.
  bool is_shared;         // Whether any number of detections can match the object.
};

// Greedy matching at several thresholds. Each threshold is one bit, so a single pass over the pairs
// serves 64 of them. Calls take(pair, threshold) for each match.
template <class CandidateAt, class Take>
void match_at_thresholds(const CandidateAt& candidate_at, std::size_t pairs, std::size_t detections,
                         std::size_t objects, std::size_t thresholds, const Take& take) {
  constexpr std::size_t kBits = 64;
  for (std::size_t first = 0; first < thresholds; first += kBits) {
    const std::size_t count = std::min(kBits, thresholds - first);
    std::vector<std::uint64_t> detection_taken(detections), object_taken(objects);
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      const Candidate c = candidate_at(pair);
      std::uint64_t taken = 0;
      for (std::size_t bit = 0; bit < count; ++bit)
        taken |= std::uint64_t{c.overlap > c.cutoffs[first + bit]} << bit;
      taken &= ~(detection_taken[c.detection] | object_taken[c.object]);
      detection_taken[c.detection] |= taken;
      if (!c.is_shared) object_taken[c.object] |= taken;
      for (std::size_t threshold = first; taken; ++threshold, taken >>= 1)
        if (taken & 1) take(pair, threshold);
    }
  }
}

}  // namespace obb

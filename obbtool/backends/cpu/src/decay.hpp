// Soft-NMS over sparse pairs, whichever backend found them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "interrupt.hpp"

namespace obb {

// Row r has the value value[k] with row target[k], for k from first[r] up to first[r + 1].
struct Neighbours {
  const std::int64_t* first;
  const std::int64_t* target;
  const double* value;
};

constexpr std::int64_t kUndecided = -1;

// Keeps the best row from `begin` up to `end` again and again, ties to the earlier, and scales its
// neighbours' scores by their values, until the best is one whose neighbours are not `known`. A
// kept row's fate is its own number. One scaled to `floor` or less is dropped, and its fate is the
// row that did it.
inline void decay_scores(std::int64_t begin, std::int64_t end, const Neighbours& neighbours,
                         const bool* known, double floor, double* scores, std::int64_t* fates,
                         const Interrupt& interrupt) {
  struct Entry {
    double score;
    std::int64_t row;
    bool operator<(const Entry& other) const {
      return score < other.score || (score == other.score && row > other.row);
    }
  };
  std::vector<Entry> queue;
  for (std::int64_t row = begin; row < end; ++row) queue.push_back({scores[row], row});
  std::make_heap(queue.begin(), queue.end());

  while (!queue.empty()) {
    interrupt.check();
    std::pop_heap(queue.begin(), queue.end());
    const auto [score, row] = queue.back();
    if (fates[row] != kUndecided) {
      queue.pop_back();
    } else if (scores[row] < score) {  // Scores only fall, so an entry can wait to be corrected.
      queue.back().score = scores[row];
      std::push_heap(queue.begin(), queue.end());
    } else if (known[row]) {
      queue.pop_back();
      fates[row] = row;
      for (std::int64_t k = neighbours.first[row]; k < neighbours.first[row + 1]; ++k) {
        const std::int64_t other = neighbours.target[k];
        if (fates[other] != kUndecided) continue;
        if ((scores[other] *= neighbours.value[k]) <= floor) fates[other] = row;
      }
    } else {
      return;
    }
  }
}

}  // namespace obb

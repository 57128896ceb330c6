// Soft-NMS over sparse pairs, whichever backend found them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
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

// Repeatedly keeps a group's best row (ties go to the earlier) and scales its neighbours' scores by
// their values, until the best row's neighbours are not `known`. A kept row's fate is its own
// index. A row scaled to `floor` or less is dropped, and its fate is the row that scaled it.
struct DecayOverPairs {
  struct Entry {
    double score;
    std::int64_t row;
    bool operator<(const Entry& other) const {
      return score < other.score || (score == other.score && row > other.row);
    }
  };

  const Neighbours& neighbours;
  const bool* known;
  double floor;
  double* scores;
  std::int64_t* fates;
  const Interrupt& interrupt;
  std::vector<Entry> queue = {};

  // Connected components are processed separately, each with a queue that fits in cache.
  void run(std::int64_t begin, std::int64_t end) {
    const bool all_known = std::all_of(known + begin, known + end, [](bool is) { return is; });
    const auto next = all_known ? clusters(begin, end) : std::vector<std::uint32_t>();
    for (std::int64_t first = begin; first < end; ++first) {
      if (fates[first] != kUndecided) continue;
      std::int64_t row = first;
      do {
        queue.push_back({scores[row], row});
        row = all_known ? begin + next[row - begin] : row;
      } while (row != first);
      if (all_known) settle();
    }
    settle();
  }

  // Links the rows of each cluster in a ring, counting them from `begin`.
  std::vector<std::uint32_t> clusters(std::int64_t begin, std::int64_t end) const {
    std::vector<std::uint32_t> parent(end - begin);
    std::iota(parent.begin(), parent.end(), 0);
    std::vector<std::uint32_t> next = parent;
    const auto root = [&](std::int64_t row) {
      std::uint32_t at = parent.at(row - begin);
      while (parent[at] != at) at = parent[at] = parent[parent[at]];
      return at;
    };
    for (std::int64_t row = begin; row < end; ++row) {
      interrupt.check();
      for (std::int64_t k = neighbours.first[row]; k < neighbours.first[row + 1]; ++k) {
        const std::uint32_t own = root(row), other = root(neighbours.target[k]);
        if (own == other) continue;
        parent[std::max(own, other)] = std::min(own, other);
        std::swap(next[own], next[other]);
      }
    }
    return next;
  }

  void settle() {
    std::make_heap(queue.begin(), queue.end());
    for (std::size_t decided = 0, all = queue.size(); decided < all && !queue.empty();) {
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
        decided += keep(row);
      } else {
        break;
      }
    }
    queue.clear();
  }

  // Keeps a row, and returns how many rows that decides.
  std::size_t keep(std::int64_t row) {
    std::size_t decided = 1;
    fates[row] = row;
    for (std::int64_t k = neighbours.first[row]; k < neighbours.first[row + 1]; ++k) {
      const std::int64_t other = neighbours.target[k];
      if (fates[other] != kUndecided) continue;
      if ((scores[other] *= neighbours.value[k]) <= floor) fates[other] = row, ++decided;
    }
    return decided;
  }
};

}  // namespace obb

// Soft-NMS over sparse pairs from any backend.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "interrupt.hpp"

namespace obb {

// The neighbours of row r are target[k], with values value[k], for k in [first[r], first[r + 1]).
struct Neighbours {
  const std::int64_t* first;
  const std::int64_t* target;
  const double* value;
};

constexpr std::int64_t kUndecided = -1;

// Repeatedly keeps a group's best row (the earlier one in a tie) and multiplies its neighbours'
// scores by their values, until the best row's neighbours are not `known`. A kept row's outcome is
// its index. A row whose score drops to `floor` or less is dropped, and its outcome is the row that
// caused that.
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
  std::int64_t* outcomes;
  const Interrupt& interrupt;
  std::vector<Entry> queue = {};

  // Connected components are processed separately, each with a queue that fits in cache.
  void run(std::int64_t begin, std::int64_t end) {
    const bool all_known =
        std::all_of(known + begin, known + end, [](bool value) { return value; });
    const auto next = all_known ? link_clusters(begin, end) : std::vector<std::uint32_t>();
    for (std::int64_t first = begin; first < end; ++first) {
      if (outcomes[first] != kUndecided) continue;
      std::int64_t row = first;
      do {
        queue.push_back({scores[row], row});
        row = all_known ? begin + next[row - begin] : row;
      } while (row != first);
      if (all_known) drain_queue();
    }
    drain_queue();
  }

  // Links the rows of each cluster into a circular list. Rows are counted from `begin`.
  std::vector<std::uint32_t> link_clusters(std::int64_t begin, std::int64_t end) const {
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
        const std::uint32_t row_root = root(row), other_root = root(neighbours.target[k]);
        if (row_root == other_root) continue;
        parent[std::max(row_root, other_root)] = std::min(row_root, other_root);
        std::swap(next[row_root], next[other_root]);
      }
    }
    return next;
  }

  void drain_queue() {
    std::make_heap(queue.begin(), queue.end());
    for (std::size_t decided = 0, all = queue.size(); decided < all && !queue.empty();) {
      interrupt.check();
      std::pop_heap(queue.begin(), queue.end());
      const auto [score, row] = queue.back();
      if (outcomes[row] != kUndecided) {
        queue.pop_back();
      } else if (scores[row] < score) {  // Scores only decrease, so entries are updated lazily.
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
    outcomes[row] = row;
    for (std::int64_t k = neighbours.first[row]; k < neighbours.first[row + 1]; ++k) {
      const std::int64_t other = neighbours.target[k];
      if (outcomes[other] != kUndecided) continue;
      if ((scores[other] *= neighbours.value[k]) <= floor) outcomes[other] = row, ++decided;
    }
    return decided;
  }
};

}  // namespace obb

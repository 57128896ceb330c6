// Soft-NMS within one group. Each box searches the index as it is kept, so no pair is ever stored.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "index.hpp"
#include "sparse.hpp"

namespace obb {

template <class T>
class SoftNms {
 public:
  SoftNms(Boxes<T> boxes, const Measure<T>& measure, const double* scores, std::size_t threads)
      : undecided_(boxes, measure, threads),
        entries_(undecided_.shapes().count() * kBlock, kEmpty),
        winners_(2 * undecided_.shapes().count()) {
    for (std::uint32_t slot = 0; slot < boxes.count; ++slot) {
      const auto row = static_cast<std::uint32_t>(undecided_.shapes().row(slot));
      entries_[slot] = {scores[row], row, slot};
    }
    const std::size_t blocks = winners_.size() / 2;
    for (std::size_t node = 2 * blocks - 1; node; --node) winners_[node] = winner_at(node);
  }

  // A kept row's suppressor is the row itself. A dropped row's is the row that lowered its score to
  // the floor. The offset `first` is added to both.
  void run(Decay decay, std::int64_t first, double* scores, std::int64_t* suppressor) {
    for (Entry best; (best = winners_[1]).score > kEmpty.score;) {
      const auto decide = [&](std::size_t slot) {
        scores[entries_[slot].row] = entries_[slot].score;
        suppressor[entries_[slot].row] = first + best.row;
        entries_[slot] = kEmpty;
        undecided_.remove(slot);
      };
      decide(best.slot);
      stale_.assign(1, best.slot / kBlock);
      undecided_.search(undecided_.shapes(), best.slot, [&](std::size_t slot, T overlap) {
        if ((entries_[slot].score *= decay.factor(overlap)) <= decay.floor) decide(slot);
        if (slot / kBlock != stale_.back()) stale_.push_back(slot / kBlock);
        return true;
      });
      for (const std::size_t block : stale_) update_winners(block);
    }
  }

 private:
  struct Entry {
    double score;
    std::uint32_t row, slot;
    bool operator<(const Entry& other) const {
      return score < other.score || (score == other.score && row > other.row);
    }
  };
  static constexpr Entry kEmpty{-HUGE_VAL, 0, 0};

  // The nodes form a tournament tree. The second half are the blocks, and node 1 is the root.
  Entry winner_at(std::size_t node) const {
    const std::size_t blocks = winners_.size() / 2;
    if (node < blocks) return std::max(winners_[2 * node], winners_[2 * node + 1]);
    const Entry* block = &entries_[(node - blocks) * kBlock];
    return *std::max_element(block, block + kBlock);
  }

  void update_winners(std::size_t block) {
    for (std::size_t node = winners_.size() / 2 + block; node; node /= 2) {
      const Entry winner = winner_at(node);
      if (winner.slot == winners_[node].slot && winner.score == winners_[node].score) return;
      winners_[node] = winner;
    }
  }

  Index<T> undecided_;
  std::vector<Entry> entries_;  // One for each slot.
  std::vector<Entry> winners_;
  std::vector<std::size_t> stale_;
};

}  // namespace obb

// Greedy NMS within one group. Only kept boxes search the index, and each removes the boxes that it
// suppresses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "index.hpp"
#include "sparse.hpp"
#include "threads.hpp"

namespace obb {

template <class T>
class Contest {
 public:
  // suppressor[row] gets `first` plus a row of this group.
  Contest(Boxes<T> boxes, const Measure<T>& measure, Cutoffs<T> cutoffs, std::size_t threads,
          std::int64_t first, std::int64_t* suppressor)
      : undecided_(boxes, measure, threads),
        slots_(boxes.count),
        closest_(cutoffs.count > 1 ? boxes.count : 0),
        cutoffs_(cutoffs),
        threads_(threads),
        first_(first),
        suppressor_(suppressor) {
    for (std::uint32_t slot = 0; slot < boxes.count; ++slot) slots_[row_of(slot)] = slot;
  }

  // Rows are decided in rounds, which grow as long as few rows are suppressed within their round.
  void run() {
    const std::size_t count = slots_.size(), most = count / 32 + 1;
    if (most < kFewestAhead) {
      for (const std::uint32_t slot : slots_) take({slot});
      return;
    }
    std::vector<Turn> round;
    for (std::size_t row = 0, size = kFewestAhead / 2; row < count;) {
      for (round.clear(); row < count && round.size() < size; ++row) {
        if (undecided_.holds(slots_[row])) round.push_back({slots_[row]});
      }
      if (round.size() >= kFewestAhead) search_ahead(round);
      std::size_t wasted = 0;
      for (const Turn& turn : round) wasted += !take(turn);
      size = 5 * wasted > size ? size / 2 + 1 : std::min(2 * size, most);
    }
  }

 private:
  static constexpr std::size_t kFewestAhead = 256, kPiece = 64, kMostRivals = 256;

  struct Rival {
    std::uint32_t slot;
    T overlap;
  };

  struct Turn {
    std::uint32_t slot;
    const std::vector<Rival>* rivals = nullptr;  // If known, those from `begin` up to `end`.
    std::size_t begin = 0, end = 0;
  };

  std::size_t row_of(std::size_t slot) const { return undecided_.shapes().row(slot); }

  // Searches for a whole round in advance. In score order, searches would jump all over memory and
  // could not run in parallel. A search that hits a dense cluster is abandoned, since the cluster
  // has likely been suppressed by that row's turn.
  void search_ahead(std::vector<Turn>& round) {
    std::vector<std::uint64_t> by_slot(round.size());
    for (std::size_t i = 0; i < round.size(); ++i)
      by_slot[i] = std::uint64_t{round[i].slot} << 32 | i;
    std::sort(by_slot.begin(), by_slot.end());
    found_.resize(std::max(found_.size(), round.size() / kPiece + 1));
    parallel_for(round.size(), kPiece, threads_, [&](std::size_t begin, std::size_t end) {
      std::vector<Rival> rivals = std::move(found_[begin / kPiece]);
      rivals.clear();
      for (std::size_t i = begin; i < end; ++i) {
        Turn& turn = round[static_cast<std::uint32_t>(by_slot[i])];
        turn.begin = rivals.size();
        const bool whole =
            undecided_.search(undecided_.shapes(), turn.slot, [&](std::size_t slot, T overlap) {
              rivals.push_back({static_cast<std::uint32_t>(slot), overlap});
              return rivals.size() - turn.begin < kMostRivals;
            });
        turn.end = rivals.size();
        if (whole) turn.rivals = &found_[begin / kPiece];
      }
      found_[begin / kPiece] = std::move(rivals);
    });
  }

  // Whether the row was still undecided.
  bool take(const Turn& turn) {
    if (!undecided_.holds(turn.slot)) return false;
    undecided_.remove(turn.slot);
    const std::size_t row = row_of(turn.slot);
    if (kept_ && !closest_.empty() && closest_[row] > cutoffs_.after(kept_)) return true;
    suppressor_[row] = first_ + row;
    const T cutoff = cutoffs_.after(++kept_);
    const auto meet = [&](std::size_t slot, T overlap) {
      const std::size_t other = row_of(slot);
      if (closest_.empty() || overlap > cutoff) {
        undecided_.remove(slot);
      } else if (overlap > closest_[other]) {
        closest_[other] = overlap;
      } else {
        return true;
      }
      suppressor_[other] = first_ + row;
      return true;
    };
    if (!turn.rivals) return undecided_.search(undecided_.shapes(), turn.slot, meet);
    for (std::size_t k = turn.begin; k < turn.end; ++k) {
      const auto [slot, overlap] = (*turn.rivals)[k];
      if (undecided_.holds(slot)) meet(slot, overlap);
    }
    return true;
  }

  Index<T> undecided_;
  std::vector<std::uint32_t> slots_;  // By row.
  // Each row's highest overlap with a kept row, which may still suppress it if the cutoff drops.
  std::vector<T> closest_;
  std::vector<std::vector<Rival>> found_;  // For each piece of a round.
  const Cutoffs<T> cutoffs_;
  const std::size_t threads_;
  const std::int64_t first_;
  std::int64_t* const suppressor_;
  std::size_t kept_ = 0;
};

}  // namespace obb

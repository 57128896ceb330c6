// Greedy NMS within one group. Only kept boxes search the index, and each removes the boxes that it
// suppresses. In Fast NMS, every box searches.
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
class GreedyNms {
 public:
  // `suppressor` gets row numbers within this group, plus the offset `first`.
  GreedyNms(Boxes<T> boxes, const std::int64_t* ranking, const Measure<T>& measure,
            Cutoffs<T> cutoffs, std::size_t threads, std::int64_t first, std::int64_t* suppressor)
      : undecided_(boxes, measure, threads),
        slots_(undecided_.slots_of(ranking)),
        max_overlap_(cutoffs.count > 1 ? boxes.count : 0),
        cutoffs_(cutoffs),
        threads_(threads),
        first_(first),
        suppressor_(suppressor) {}

  // Rows are decided in rounds. The rounds grow while few rows are suppressed within their round.
  void run() {
    const std::size_t count = slots_.size(), max_round = count / 32 + 1;
    if (max_round < kMinSearchAhead) {
      for (const std::uint32_t slot : slots_) decide({slot});
      return;
    }
    std::vector<Candidate> round;
    for (std::size_t row = 0, size = kMinSearchAhead / 2; row < count;) {
      for (round.clear(); row < count && round.size() < size; ++row) {
        if (undecided_.contains(slots_[row])) round.push_back({slots_[row]});
      }
      if (round.size() >= kMinSearchAhead) search_ahead(round);
      std::size_t wasted = 0;
      for (const Candidate& candidate : round) wasted += !decide(candidate);
      size = 5 * wasted > size ? size / 2 + 1 : std::min(2 * size, max_round);
    }
  }

 private:
  static constexpr std::size_t kMinSearchAhead = 256, kPiece = 64, kMaxNeighbours = 256;

  struct Neighbour {
    std::uint32_t slot, row;  // The row is looked up during the search, while it is in cache.
    T overlap;
  };

  struct Candidate {
    std::uint32_t slot;
    const std::vector<Neighbour>* neighbours = nullptr;  // If known, at [begin, end).
    std::size_t begin = 0, end = 0;
  };

  std::size_t row_of(std::size_t slot) const { return undecided_.shapes().row(slot); }

  // Finds the neighbours of a whole round in advance. In score order, searches would jump all over
  // memory and could not run in parallel. A search that hits a dense cluster is abandoned, because
  // the cluster will probably be suppressed before that row is decided.
  void search_ahead(std::vector<Candidate>& round) {
    std::vector<std::uint64_t> by_slot(round.size());
    for (std::size_t i = 0; i < round.size(); ++i)
      by_slot[i] = std::uint64_t{round[i].slot} << 32 | i;
    std::sort(by_slot.begin(), by_slot.end());
    found_.resize(std::max(found_.size(), round.size() / kPiece + 1));
    parallel_for(round.size(), kPiece, threads_, [&](std::size_t begin, std::size_t end) {
      std::vector<Neighbour> neighbours = std::move(found_[begin / kPiece]);
      neighbours.clear();
      for (std::size_t i = begin; i < end; ++i) {
        Candidate& candidate = round[static_cast<std::uint32_t>(by_slot[i])];
        if (i + 1 < end) undecided_.shapes().prefetch_block((by_slot[i + 1] >> 32) / kBlock);
        candidate.begin = neighbours.size();
        const bool is_complete = undecided_.search(
            undecided_.shapes(), candidate.slot, [&](std::size_t slot, T overlap) {
              neighbours.push_back({std::uint32_t(slot), std::uint32_t(row_of(slot)), overlap});
              return neighbours.size() - candidate.begin < kMaxNeighbours;
            });
        candidate.end = neighbours.size();
        if (is_complete) candidate.neighbours = &found_[begin / kPiece];
      }
      found_[begin / kPiece] = std::move(neighbours);
    });
  }

  // Keeps or suppresses a row. Returns false if it was already decided.
  bool decide(const Candidate& candidate) {
    if (!undecided_.contains(candidate.slot)) return false;
    undecided_.remove(candidate.slot);
    const std::size_t row = row_of(candidate.slot);
    if (kept_ && !max_overlap_.empty() && max_overlap_[row] > cutoffs_.after(kept_)) return true;
    suppressor_[row] = first_ + row;
    const T cutoff = cutoffs_.after(++kept_);
    const auto on_overlap = [&](std::size_t slot, std::size_t other, T overlap) {
      if (max_overlap_.empty() || overlap > cutoff) {
        undecided_.remove(slot);
      } else if (overlap > max_overlap_[other]) {
        max_overlap_[other] = overlap;
      } else {
        return true;
      }
      suppressor_[other] = first_ + row;
      return true;
    };
    if (!candidate.neighbours) {
      return undecided_.search(
          undecided_.shapes(), candidate.slot,
          [&](std::size_t slot, T overlap) { return on_overlap(slot, row_of(slot), overlap); });
    }
    for (std::size_t k = candidate.begin; k < candidate.end; ++k) {
      const auto [slot, other, overlap] = (*candidate.neighbours)[k];
      if (undecided_.contains(slot)) on_overlap(slot, other, overlap);
    }
    return true;
  }

  Index<T> undecided_;
  std::vector<std::uint32_t> slots_;  // The slot of each row, best first.
  // Each row's highest overlap with a kept row, which may still suppress it if the cutoff drops.
  std::vector<T> max_overlap_;
  std::vector<std::vector<Neighbour>> found_;  // For each piece of a round.
  const Cutoffs<T> cutoffs_;
  const std::size_t threads_;
  const std::int64_t first_;
  std::int64_t* const suppressor_;
  std::size_t kept_ = 0;
};

// Gives each row the first better row that overlaps it, plus `first`. Other rows are not written.
template <class T>
void fast_nms(Boxes<T> boxes, const std::int64_t* ranking, const Measure<T>& measure,
              std::size_t threads, std::int64_t first, std::int64_t* suppressor) {
  Index<T> undecided(boxes, measure, threads);
  for (const std::uint32_t best : undecided.slots_of(ranking)) {
    if (undecided.contains(best)) undecided.remove(best);
    undecided.search(undecided.shapes(), best, [&](std::size_t slot, T) {
      undecided.remove(slot);
      suppressor[undecided.shapes().row(slot)] = first + undecided.shapes().row(best);
      return true;
    });
  }
}

}  // namespace obb

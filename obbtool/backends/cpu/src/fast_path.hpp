// The fast path of `iou` and `nms`: steps that would take several microseconds each in Python.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <vector>

#include "boxes.hpp"
#include "memory.hpp"
#include "ranking.hpp"
#include "sparse.hpp"
#include "threads.hpp"

namespace obb {

// Whether the boxes are valid, and no quad needs untangling.
template <class T>
bool are_valid_and_untangled(Boxes<T> boxes, double limit, std::size_t threads) {
  std::atomic<bool> all{true};
  parallel_for(boxes.count, 1 << 16, threads, [&](std::size_t begin, std::size_t end) {
    const Boxes<T> piece = boxes.slice(begin, end);
    if (!are_valid_boxes(piece, limit) || (piece.width == 8 && !have_inner_diagonals(piece)))
      all = false;
  });
  return all;
}

// Sorts all the rows stably by their labels, with a counting sort for each digit.
inline void sort_by_label(std::vector<std::int64_t>& rows, const std::int64_t* labels) {
  constexpr std::uint64_t kDigitBits = 11, kDigit = (1 << kDigitBits) - 1;
  const std::size_t count = rows.size();
  const auto [lowest, highest] = std::minmax_element(labels, labels + count);
  const std::uint64_t first = *lowest, range = std::uint64_t(*highest) - first;
  std::vector<std::int64_t> digits(count), order(count);
  for (std::uint64_t shift = 0; shift < 64 && range >> shift; shift += kDigitBits) {
    const std::uint64_t last = std::min(range >> shift, kDigit);
    for (std::size_t i = 0; i < count; ++i) {
      // The minimum matters only if another thread changes a label.
      digits[i] = std::min((std::uint64_t(labels[rows[i]]) - first) >> shift & kDigit, last);
    }
    counting_argsort(digits.data(), count, last + 1, order.data());
    for (std::int64_t& place : order) place = rows[place];
    rows.swap(order);
  }
}

// Runs NMS, moves the kept rows to the front of `ranking`, and returns their number. If there are
// labels, a box suppresses only boxes with the same label. There must be at least one box.
template <class T>
std::size_t keep_rows(Boxes<T> boxes, std::int64_t* ranking, const std::int64_t* labels,
                      const Measure<T>& measure, T cutoff, bool is_fast, std::size_t threads) {
  const std::size_t count = boxes.count;
  const auto suppressor = allocate<std::int64_t>(count);
  if (labels) {
    std::vector<std::int64_t> rows(ranking, ranking + count), starts{0}, by_place(count);
    sort_by_label(rows, labels);
    for (std::size_t i = 1; i < count; ++i) {
      if (labels[rows[i]] != labels[rows[i - 1]]) starts.push_back(i);
    }
    starts.push_back(count);
    const auto ranked = allocate<T>(count * boxes.width);
    gather(boxes.numbers, boxes.width, rows.data(), count, ranked.get());
    const Groups<T> groups{{ranked.get(), count, boxes.width}, starts.data(), starts.size() - 1};
    suppress(groups, measure, {&cutoff, 1}, is_fast, threads, by_place.data());
    for (std::size_t i = 0; i < count; ++i) suppressor[rows[i]] = rows[by_place[i]];
  } else {
    const std::int64_t starts[] = {0, std::int64_t(count)};
    suppress<T>({boxes, starts, 1, ranking}, measure, {&cutoff, 1}, is_fast, threads,
                suppressor.get());
  }
  std::size_t kept = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const std::int64_t row = ranking[kept] = ranking[i];
    kept += suppressor[row] == row;
  }
  return kept;
}

}  // namespace obb

// Stable argsorts. For scores, this file has the steps before and after the sort. NumPy does the
// sort itself with SIMD, on integer keys in which a value's lowest bits are replaced by its
// position.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>

namespace obb {

// A mask of the bits that a position below `count` may need.
inline std::uint64_t position_bits(std::size_t count) {
  std::uint64_t mask = 0;
  while (mask < count) mask = mask << 1 | 1;
  return mask;
}

// Writes integer keys whose ascending order is the values' descending order.
template <class T>
void write_sort_keys(const T* values, std::size_t count, std::uint64_t* keys) {
  const std::uint64_t position = position_bits(count);
  for (std::size_t i = 0; i < count; ++i) {
    const double value = values[i] + 0.0;  // Turns -0.0 into 0.0.
    std::uint64_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    const std::uint64_t key = bits >> 63 ? bits : bits ^ ~std::uint64_t{0} >> 1;
    keys[i] = (key & ~position) | i;
  }
}

// Turns the sorted keys into positions, and reorders the few values that differ only in the
// replaced bits. The keys come back from Python, so each position is clamped to the valid range.
template <class T>
void keys_to_positions(const T* values, std::size_t count, std::uint64_t* keys) {
  const std::uint64_t position = position_bits(count);
  const auto higher = [&](std::uint64_t a, std::uint64_t b) { return values[a] > values[b]; };
  for (std::uint64_t *run = keys, *end = keys; run < keys + count; run = end) {
    for (const std::uint64_t last = *run | position; end < keys + count && *end <= last; ++end) {
      *end = std::min<std::uint64_t>(*end & position, count - 1);
    }
    if (!std::is_sorted(run, end, higher)) std::stable_sort(run, end, higher);
  }
}

// A stable argsort of codes below `limit`, by counting.
inline void counting_argsort(const std::int64_t* codes, std::size_t count, std::size_t limit,
                             std::int64_t* order) {
  std::vector<std::size_t> next(limit + 1);
  for (std::size_t i = 0; i < count; ++i) ++next[codes[i] + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (std::size_t i = 0; i < count; ++i) order[next[codes[i]]++] = i;
}

// For each of these rows in turn, how many of the earlier ones have its code.
inline void count_earlier(const std::int64_t* codes, const std::int64_t* rows, std::size_t count,
                          std::size_t limit, std::int32_t* earlier) {
  std::vector<std::int32_t> seen(limit);
  for (std::size_t i = 0; i < count; ++i) earlier[i] = seen[codes[rows[i]]]++;
}

}  // namespace obb

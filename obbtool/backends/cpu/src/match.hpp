// Greedy one-to-one matching over sparse pairs from any backend.
#pragma once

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

}  // namespace obb

// Helpers for the scanners: splitting a text into pieces for threads, and numbering distinct texts.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "memory.hpp"

namespace obb {

// Splits a text into pieces of about equal size, one for each thread that is worth starting. Each
// split is at a `boundary`. A piece keeps the first `kept` characters of the boundary, and the next
// piece begins `skipped` characters after that.
inline std::vector<std::string_view> split_text(std::string_view text, std::string_view boundary,
                                                std::size_t kept, std::size_t skipped,
                                                std::size_t threads) {
  std::vector<std::string_view> pieces;
  for (std::size_t left = std::min(threads, text.size() >> 18); left > 1; --left) {
    const std::size_t at = text.find(boundary, text.size() / left);
    if (at == text.npos) break;
    pieces.push_back(text.substr(0, at + kept));
    text.remove_prefix(at + kept + skipped);
  }
  pieces.push_back(text);
  return pieces;
}

template <class Item>
void reserve(std::vector<Item>& items, std::size_t count) {
  items.reserve(count);
  prefer_huge_pages(items.data(), count);
}

// Gives each distinct text a code, in order of first appearance.
class TextCodes {
 public:
  explicit TextCodes(std::vector<std::string_view>& texts) : texts_(texts) {
    for (const std::string_view known : std::exchange(texts, {})) code_of(known);
  }

  std::int64_t code_of(std::string_view text) {
    const bool is_short = text.size() < 8;
    if (!is_short && last_ && texts_[last_ - 1] == text) return last_ - 1;  // Names often repeat.
    const std::uint64_t key = is_short ? pack(text) : std::hash<std::string_view>()(text) | kLong;
    // Open addressing is several times as fast here as std::unordered_map.
    for (std::size_t at = first_slot(key);; at = (at + 1) & (slots_.size() - 1)) {
      Slot& slot = slots_[at];
      if (!slot.number) return add(slot, key, text);
      if (slot.key == key && (is_short || texts_[slot.number - 1] == text))
        return (last_ = slot.number) - 1;
    }
  }

 private:
  struct Slot {
    std::uint64_t key;    // A short text itself, or the hash of a longer one.
    std::int64_t number;  // The code plus one, or 0 if the slot is free.
  };
  static constexpr std::uint64_t kLong = std::uint64_t{1} << 63;

  // Up to seven characters and their count, as one number.
  static std::uint64_t pack(std::string_view text) {
    const std::size_t size = text.size();
    if (!size) return 0;
    const auto at = [&](std::size_t k) { return std::uint64_t{std::uint8_t(text[k])}; };
    const std::uint64_t key = size << 24 | at(size - 1) << 16;
    if (size < 4) return (key | at(size / 2) << 8 | at(0)) << 32;
    std::uint32_t start;
    std::memcpy(&start, text.data(), 4);
    return (key | at(size - 2) << 8 | at(size - 3)) << 32 | start;
  }

  std::size_t first_slot(std::uint64_t key) const {
    return std::size_t((key ^ key >> 29) * 0x9e3779b97f4a7c15 >> 32) & (slots_.size() - 1);
  }

  std::int64_t add(Slot& free, std::uint64_t key, std::string_view text) {
    texts_.push_back(text);
    free = {key, last_ = std::int64_t(texts_.size())};
    if (2 * texts_.size() <= slots_.size()) return last_ - 1;
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(4 * slots_.size()))) {
      if (!slot.number) continue;
      std::size_t at = first_slot(slot.key);
      while (slots_[at].number) at = (at + 1) & (slots_.size() - 1);
      slots_[at] = slot;
    }
    return last_ - 1;
  }

  std::vector<std::string_view>& texts_;
  std::vector<Slot> slots_ = std::vector<Slot>(64);
  std::int64_t last_ = 0;
};

}  // namespace obb

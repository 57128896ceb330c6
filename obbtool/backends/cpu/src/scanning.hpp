// Helpers for the scanners: splitting a text into pieces for threads, and numbering distinct texts.
#pragma once

#include <algorithm>
#include <cstdint>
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
    if (last_ && texts_[last_ - 1] == text) return last_ - 1;  // Names often repeat.
    std::uint32_t& slot = slot_of(text);
    if (slot) return (last_ = slot) - 1;
    texts_.push_back(text);
    last_ = slot = static_cast<std::uint32_t>(texts_.size());
    if (2 * texts_.size() > slots_.size()) {
      slots_.assign(4 * slots_.size(), 0);
      for (std::uint32_t k = 0; k < texts_.size(); ++k) slot_of(texts_[k]) = k + 1;
    }
    return last_ - 1;
  }

 private:
  // Open addressing, which is several times as fast here as std::unordered_map.
  std::uint32_t& slot_of(std::string_view text) {
    for (std::size_t at = std::hash<std::string_view>()(text);; ++at) {
      std::uint32_t& slot = slots_[at & (slots_.size() - 1)];
      if (!slot || texts_[slot - 1] == text) return slot;
    }
  }

  std::vector<std::string_view>& texts_;
  std::vector<std::uint32_t> slots_ = std::vector<std::uint32_t>(64);  // A code plus one, or 0.
  std::uint32_t last_ = 0;
};

// Appends the `codes` of the other parts to those of the first, renumbered for its `texts`.
template <class Part>
void join_texts(std::vector<Part>& parts) {
  if (parts.size() < 2) return;
  TextCodes codes(parts[0].texts);
  for (std::size_t k = 1; k < parts.size(); ++k) {
    std::vector<std::int64_t> renumbered;
    for (const std::string_view text : parts[k].texts) renumbered.push_back(codes.code_of(text));
    for (const std::int64_t code : parts[k].codes) parts[0].codes.push_back(renumbered[code]);
  }
}

}  // namespace obb

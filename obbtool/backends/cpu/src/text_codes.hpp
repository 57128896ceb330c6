// Numbers texts in the order first seen.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace obb {

class TextCodes {
 public:
  explicit TextCodes(std::vector<std::string_view>& texts) : texts_(texts) {}

  std::int64_t of(std::string_view text) {
    if (last_ && texts_[last_ - 1] == text) return last_ - 1;  // Names come in runs.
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

}  // namespace obb

// JSON Lines in which every record has the same keys, in the same order.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace obb {

struct RecordField {
  std::string key;  // As JSON, in its quotes.
  int width;        // 0 for any value without parts; 1 for a number; else a list of so many.

  std::vector<double> numbers = {};
  // Of width 0: the distinct values, unchecked, with commas between; and which each record has.
  std::string values = {};
  std::vector<std::int64_t> codes = {};
};

// Fills in the fields. False if any line is otherwise, or blank. Needs the GIL.
bool scan_records(std::string_view text, std::vector<RecordField>& fields);

}  // namespace obb

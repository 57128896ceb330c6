// JSON Lines in which every record has the same keys, in the same order.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace obb {

struct RecordField {
  std::string key;  // As JSON, in its quotes.
  int width;        // 0 for any scalar; 1 for a number; else a list of so many.

  std::vector<double> numbers = {};
  // For width 0: the distinct values (unchecked, comma-separated), and each record's index.
  std::string values = {};
  std::vector<std::int64_t> codes = {};
};

// Fills in the fields. False if any line is blank or has another layout. Needs the GIL.
bool scan_records(std::string_view text, std::vector<RecordField>& fields);

}  // namespace obb

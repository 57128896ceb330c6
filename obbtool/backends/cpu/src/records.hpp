// Parses records that all follow one template: the same text, with a value in each placeholder.
// Most JSON and CSV files that a program wrote are like that.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "interrupt.hpp"

namespace obb {

enum class ValueType {
  number,  // A JSON number.
  json,    // Any JSON value. The scanner finds only its extent, and the caller decodes it.
  cell,    // A CSV cell, on one line.
};

struct Placeholder {
  std::string before;
  ValueType type;
  std::size_t column;  // Several placeholders may fill one column, as a box's numbers do.
};

struct Template {
  std::vector<Placeholder> placeholders;
  std::string closing, separator;
  char delimiter;  // Ends a cell.
};

// A column has either numbers, or the distinct texts in order of first appearance and each record's
// index into them.
struct ScannedColumn {
  std::vector<double> numbers;
  std::vector<std::string_view> texts;
  std::vector<std::int64_t> codes;
};

// Returns the columns, or nothing unless the whole text is records that fit the template, with
// separators between them. The character after the text must end a number, and a NUL must follow
// later.
std::optional<std::vector<ScannedColumn>> scan_records(std::string_view text,
                                                       const Template& layout, std::size_t threads,
                                                       const Interrupt& interrupt);

}  // namespace obb

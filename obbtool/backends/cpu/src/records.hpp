// Records that all follow one template: the same text, with a value in each of its holes. Most
// files that a program wrote are like that, whether they are JSON or CSV.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "interrupt.hpp"

namespace obb {

enum class Holds {
  number,  // As JSON spells one.
  json,    // Any value. Only its extent is found, and the caller decodes it.
  cell,    // CSV's, on one line.
};

struct Hole {
  std::string before;
  Holds holds;
  std::size_t column;  // Several holes may fill one, as a box's numbers do.
};

struct Template {
  std::vector<Hole> holes;
  std::string closing, separator;
  char delimiter;  // Ends a cell.
};

// Either numbers; or the distinct texts, in the order first seen, and each record's index there.
struct ScannedColumn {
  std::vector<double> numbers;
  std::vector<std::string_view> texts;
  std::vector<std::int64_t> codes;
};

// Nothing, unless the text is exactly such records with separators between. Its last character must
// be followed by one that ends a number, and later by a NUL.
std::optional<std::vector<ScannedColumn>> scan_records(std::string_view text,
                                                       const Template& layout, std::size_t threads,
                                                       const Interrupt& interrupt);

}  // namespace obb

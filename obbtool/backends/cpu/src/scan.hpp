// Parses text in which each line has some numbers and one piece of text, separated by blanks.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "interrupt.hpp"

namespace obb {

struct Scan {
  // For the lines that were parsed:
  std::vector<double> numbers;
  std::vector<std::int64_t> lines;  // Counted from 1.
  std::vector<std::int64_t> codes;  // Indices into `texts`.
  std::vector<std::string_view> texts;
  // For each other line that is not blank: its number, and where it begins and ends.
  std::vector<std::int64_t> unparsed;
};

// A line is one word and then `count` numbers or, without `word_first`, the numbers and then any
// text. It ends with LF, CRLF or CR.
Scan scan_lines(std::string_view text, int count, bool word_first, std::size_t threads,
                const Interrupt& interrupt);

}  // namespace obb

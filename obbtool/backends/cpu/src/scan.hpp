// Parses lines that each have some numbers and one piece of text, and takes values out of XML.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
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
// text, with blanks between them. It ends with LF, CRLF or CR.
Scan scan_lines(std::string_view text, int count, bool word_first, std::size_t threads,
                const Interrupt& interrupt);

struct LeadingNumbers {
  std::vector<double> numbers;
  // Five values for each line that is not blank: its number, where it begins and ends, how many
  // numbers it begins with, and the index in `texts` of the rest of the line.
  std::vector<std::int64_t> lines;
  std::vector<std::string_view> texts;
};

// Parses as many numbers as each line begins with. Only plain ones count, such as -12.5 but not 012
// or 1e3. Each may follow one space, and is followed by a comma or ends the line's text.
LeadingNumbers scan_leading_numbers(std::string_view text, const Interrupt& interrupt);

// Neighbouring XML elements that differ only in their values.
struct Repeat {
  std::string layout;  // One of them, with U+FDD0 and an index in place of each value.
  std::vector<std::int64_t> lines;
  std::vector<std::string_view> values;
};

struct SplitXml {
  std::string rest;  // It has <tag repeat="index"/> in place of each repeat, on the same line.
  std::vector<Repeat> repeats;
};

// Takes the elements at paths from the root, such as "a/b" or "a/*", out of a document. A value is
// an attribute's or a text. It stays in the layout if it is blank, has markup, or belongs to a
// tag or an attribute in `kept`. This does not check the XML: the caller parses the rest, each
// layout, and references such as &amp; in the values. Returns nothing if the document has markup
// that only a parser can follow.
std::optional<SplitXml> split_xml(std::string_view text, const std::vector<std::string>& paths,
                                  const std::vector<std::string>& kept, const Interrupt& interrupt);

}  // namespace obb

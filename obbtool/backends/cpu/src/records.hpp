// Parses JSON objects or rows of CSV straight into columns. Anything unusual is left to Python.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "scanning.hpp"

namespace obb {

// Distinct texts in order of first appearance. They are copies, which outlive the scanned text.
class KeptTexts {
 public:
  KeptTexts() = default;
  KeptTexts(const KeptTexts&) = delete;

  const std::vector<std::string_view>& all() const { return texts_; }

  std::int64_t code_of(std::string_view text) {
    const std::int64_t code = codes_.code_of(text);
    if (code < count_) return code;
    // A block never grows beyond its capacity, so its texts stay where they are.
    if (blocks_.empty() || blocks_.back().capacity() - blocks_.back().size() < text.size())
      blocks_.emplace_back().reserve(text.size() +
                                     std::min<std::size_t>(64 * texts_.size(), 1 << 16));
    std::string& block = blocks_.back();
    block.append(text);
    texts_.back() = std::string_view(block).substr(block.size() - text.size());
    ++count_;
    return code;
  }

 private:
  std::deque<std::string> blocks_;
  std::vector<std::string_view> texts_;
  TextCodes codes_{texts_};
  std::int64_t count_ = 0;
};

// Row i has the text with the code `codes[i]`, which is empty if the row lacks this column. In a
// column of numbers, a JSON value that has only numbers and lists leaves its shape as its text,
// with 0 in place of each number: [4.5, 6] becomes [0,0]. An object may leave its shape too, with
// empty strings, and then its numbers are dropped.
struct ScannedColumn {
  KeptTexts texts;
  std::vector<std::int64_t> codes;  // Empty for as long as every code is 0.
  std::vector<double> numbers;
  std::size_t rows = 0;

  void add(std::int64_t code) {
    if (code && codes.empty()) codes.resize(rows);
    if (code || !codes.empty()) codes.push_back(code);
    ++rows;
  }

  void pad(std::size_t wanted) {
    while (rows < wanted) add(texts.code_of(""));
  }
};

struct ScannedTable {
  KeptTexts names;
  std::deque<ScannedColumn> columns;
  std::size_t rows = 0;

  ScannedColumn& column(std::string_view name) {
    const std::size_t code = names.code_of(name);
    return code < columns.size() ? columns[code] : columns.emplace_back();
  }
};

// A column's name is its key as the text has it, in quotes. For a member of a flattened object, it
// is both keys with a comma between them.
struct ObjectLayout {
  std::vector<std::string> numbers, flattened;  // The names of such columns.
  char separator;                               // Between two objects: a comma or a line feed.
  std::string boundary;  // Text that probably joins two objects, from the closing brace on.
};

struct CellLayout {
  std::vector<bool> are_numbers;
  char delimiter;
  std::string line_end;
};

// Each of these appends the rows in `text` to the table, and returns false unless the whole text is
// such rows. Texts are not checked: the caller decodes them. `total_size` is the size of all the
// text that will end up in the table. The character after the text must end a number, and a NUL
// must follow later.
bool scan_objects(std::string_view text, std::size_t total_size, const ObjectLayout& layout,
                  std::size_t threads, ScannedTable& table);
bool scan_cells(std::string_view text, const CellLayout& layout, std::size_t threads,
                ScannedTable& table);

}  // namespace obb

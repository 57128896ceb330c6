// clang-format off: Python.h must come first.
#include "decimal.hpp"
// clang-format on

#include "records.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "memory.hpp"
#include "scanning.hpp"
#include "threads.hpp"

namespace obb {
namespace {

using Columns = std::vector<ScannedColumn>;

// Reads the parts of a record. The methods that return a bool say whether that part was there.
class Reader {
 public:
  explicit Reader(std::string_view text) : at_(text.data()), end_(at_ + text.size()) {}

  bool finished() const { return at_ == end_; }
  std::size_t remaining() const { return end_ - at_; }

  bool take(const std::string& wanted) {
    const std::size_t size = wanted.size();
    if (size > remaining()) return false;
    // Most strings are one comma, and calling memcmp would cost more than parsing the next number.
    const bool found = size <= 2
                           ? !size || (at_[0] == wanted[0] && at_[size - 1] == wanted[size - 1])
                           : std::equal(wanted.begin(), wanted.end(), at_);
    at_ += size;
    return found;
  }

  bool number(std::vector<double>& numbers) {
    const char* digits = at_ + (*at_ == '-');
    if (digits >= end_ || !is_digit(*digits) || (*digits == '0' && is_digit(digits[1])))
      return false;
    double value = 0;
    at_ = read_decimal(at_, end_, value);
    if (!at_ || at_ > end_ || !is_digit(at_[-1])) return false;
    while (is_digit(*digits)) ++digits;
    numbers.push_back(at_ == digits ? value + 0.0 : value);  // The integer -0 has no sign.
    return std::isfinite(value) && (*digits != '.' || is_digit(digits[1]));
  }

  std::string_view json() {
    const char* begin = at_;
    for (int depth = 0; !finished(); ++at_) {
      const char c = *at_;
      if (c == '"') {
        for (++at_; !finished() && *at_ != '"';) at_ += 1 + (*at_ == '\\' && remaining() > 1);
        if (finished()) break;
      } else if (c == '[' || c == '{') {
        ++depth;
      } else if (c == ']' || c == '}' ? !depth-- : !depth && (c == ',' || c == '\n' || c == '\r')) {
        break;
      }
    }
    return since(begin);
  }

  std::string_view cell(char delimiter) {
    const char* begin = at_;
    for (bool is_quoted = false; !finished() && *at_ != '\n' && *at_ != '\r'; ++at_) {
      if (*at_ == delimiter && !is_quoted) break;
      is_quoted ^= *at_ == '"';
    }
    return since(begin);
  }

 private:
  std::string_view since(const char* begin) const { return {begin, std::size_t(at_ - begin)}; }

  const char* at_;
  const char* end_;
};

// `total_size` is the size of all the text whose records will end up in these columns.
bool scan_piece(std::string_view text, std::size_t total_size, const Template& layout,
                Columns& columns, const Interrupt& interrupt) {
  std::vector<TextCodes> codes;
  for (ScannedColumn& column : columns) codes.emplace_back(column.texts);
  Reader reader(text);
  for (std::size_t count = 1;; ++count) {
    interrupt.check();
    for (const Placeholder& placeholder : layout.placeholders) {
      ScannedColumn& column = columns[placeholder.column];
      if (!reader.take(placeholder.before)) return false;
      if (placeholder.type == ValueType::number) {
        if (!reader.number(column.numbers)) return false;
        continue;
      }
      const auto value =
          placeholder.type == ValueType::json ? reader.json() : reader.cell(layout.delimiter);
      column.codes.push_back(codes[placeholder.column].code_of(value));
    }
    if (!reader.take(layout.closing)) return false;
    if (reader.finished()) return true;
    if (!reader.take(layout.separator)) return false;
    if (count != 256) continue;
    const double growth = 1.1 * double(total_size) / double(text.size() - reader.remaining());
    const auto grow = [&](auto& values) {
      reserve(values, std::size_t(double(values.size()) * growth));
    };
    for (ScannedColumn& column : columns) grow(column.numbers), grow(column.codes);
  }
}

}  // namespace

std::optional<Columns> scan_records(std::string_view text, const Template& layout,
                                    std::size_t threads, const Interrupt& interrupt) {
  // If the text was split at a false boundary, the piece before it will not fit the template.
  const std::string boundary = layout.closing + layout.separator + layout.placeholders[0].before;
  const auto pieces =
      split_text(text, boundary, layout.closing.size(), layout.separator.size(), threads);
  std::vector<Columns> parts(pieces.size(), Columns(layout.placeholders.back().column + 1));
  std::atomic<bool> fits{true};
  parallel_for(pieces.size(), 1, threads, [&](std::size_t k, std::size_t) {
    if (!scan_piece(pieces[k], (k ? pieces[k] : text).size(), layout, parts[k], interrupt))
      fits = false;
  });
  if (!fits) return std::nullopt;
  Columns all;
  for (std::size_t c = 0; c < parts[0].size(); ++c) {
    Columns pieces_of_column;
    for (Columns& part : parts) pieces_of_column.push_back(std::move(part[c]));
    for (std::size_t k = 1; k < pieces_of_column.size(); ++k) {
      pieces_of_column[0].numbers.insert(pieces_of_column[0].numbers.end(),
                                         pieces_of_column[k].numbers.begin(),
                                         pieces_of_column[k].numbers.end());
    }
    join_texts(pieces_of_column);
    all.push_back(std::move(pieces_of_column[0]));
  }
  return all;
}

}  // namespace obb

// clang-format off: Python.h must come first.
#include "decimal.hpp"
// clang-format on

#include "records.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "memory.hpp"
#include "text_codes.hpp"
#include "threads.hpp"

namespace obb {
namespace {

using Columns = std::vector<ScannedColumn>;
constexpr std::size_t kBytesPerThread = 1 << 18;

// Each step tells whether what it wants comes next.
class Reader {
 public:
  explicit Reader(std::string_view text) : at_(text.data()), end_(at_ + text.size()) {}

  bool finished() const { return at_ == end_; }
  std::size_t left() const { return end_ - at_; }

  bool take(const std::string& wanted) {
    const std::size_t size = wanted.size();
    if (size > left()) return false;
    // Most are a comma, for which a call to memcmp would cost more than the number after it.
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
    numbers.push_back(at_ == digits ? value + 0.0 : value);  // The whole number -0 has no sign.
    return std::isfinite(value) && (*digits != '.' || is_digit(digits[1]));
  }

  std::string_view json() {
    const char* begin = at_;
    for (int depth = 0; !finished(); ++at_) {
      const char c = *at_;
      if (c == '"') {
        for (++at_; !finished() && *at_ != '"';) at_ += 1 + (*at_ == '\\' && left() > 1);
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

// Makes room for the rest, on the guess that it is like the records so far.
void reserve(Columns& columns, double growth) {
  const auto grow = [&](auto& values) {
    values.reserve(std::size_t(double(values.size()) * growth));
    prefer_huge_pages(values.data(), values.capacity());
  };
  for (ScannedColumn& column : columns) grow(column.numbers), grow(column.codes);
}

// `whole` is the size of all the text whose records these columns are to hold.
bool scan_piece(std::string_view text, std::size_t whole, const Template& layout, Columns& columns,
                const Interrupt& interrupt) {
  std::vector<TextCodes> codes;
  for (ScannedColumn& column : columns) codes.emplace_back(column.texts);
  Reader reader(text);
  for (std::size_t count = 1;; ++count) {
    interrupt.check();
    for (const Hole& hole : layout.holes) {
      ScannedColumn& column = columns[hole.column];
      if (!reader.take(hole.before)) return false;
      if (hole.holds == Holds::number) {
        if (!reader.number(column.numbers)) return false;
        continue;
      }
      const auto value = hole.holds == Holds::json ? reader.json() : reader.cell(layout.delimiter);
      column.codes.push_back(codes[hole.column].of(value));
    }
    if (!reader.take(layout.closing)) return false;
    if (reader.finished()) return true;
    if (!reader.take(layout.separator)) return false;
    if (count == 256) reserve(columns, 1.1 * double(whole) / double(text.size() - reader.left()));
  }
}

// Cuts wherever the text looks like a boundary. If that was none, a piece will not fit the
// template.
std::vector<std::string_view> pieces_of(std::string_view text, const Template& layout,
                                        std::size_t count) {
  const std::string boundary = layout.closing + layout.separator + layout.holes[0].before;
  std::vector<std::string_view> pieces;
  for (std::size_t at; count > 1 && (at = text.find(boundary, text.size() / count)) != text.npos;
       --count) {
    pieces.push_back(text.substr(0, at += layout.closing.size()));
    text.remove_prefix(at + layout.separator.size());
  }
  pieces.push_back(text);
  return pieces;
}

void append(const ScannedColumn& more, ScannedColumn& column, TextCodes& codes) {
  column.numbers.insert(column.numbers.end(), more.numbers.begin(), more.numbers.end());
  std::vector<std::int64_t> renumbered;
  for (const std::string_view text : more.texts) renumbered.push_back(codes.of(text));
  for (const std::int64_t code : more.codes) column.codes.push_back(renumbered[code]);
}

}  // namespace

std::optional<Columns> scan_records(std::string_view text, const Template& layout,
                                    std::size_t threads, const Interrupt& interrupt) {
  const auto pieces = pieces_of(text, layout, std::min(threads, text.size() / kBytesPerThread));
  std::vector<Columns> parts(pieces.size(), Columns(layout.holes.back().column + 1));
  std::atomic<bool> fits{true};
  parallel_for(pieces.size(), 1, threads, [&](std::size_t k, std::size_t) {
    if (!scan_piece(pieces[k], (k ? pieces[k] : text).size(), layout, parts[k], interrupt))
      fits = false;
  });
  if (!fits) return std::nullopt;
  for (std::size_t c = 0; parts.size() > 1 && c < parts[0].size(); ++c) {
    ScannedColumn& column = parts[0][c];
    const auto known = std::exchange(column.texts, {});
    TextCodes codes(column.texts);
    for (const std::string_view own : known) codes.of(own);
    for (std::size_t k = 1; k < parts.size(); ++k) append(parts[k][c], column, codes);
  }
  return std::move(parts[0]);
}

}  // namespace obb

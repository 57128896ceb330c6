// clang-format off: Python.h must come first.
#include "decimal.hpp"
// clang-format on

#include "scan.hpp"

#include <algorithm>

#include "memory.hpp"
#include "text_codes.hpp"

namespace obb {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\t'; }
bool is_break(char c) { return c == '\n' || c == '\r'; }

class Cursor {
 public:
  explicit Cursor(std::string_view text) : at_(text.data()), end_(at_ + text.size()) {}

  const char* at() const { return at_; }
  bool finished() const { return at_ == end_; }

  // Skips blanks, and tells whether the line has more.
  bool more() {
    while (!finished() && is_blank(*at_)) ++at_;
    return !finished() && !is_break(*at_);
  }

  std::string_view word() {
    const char* begin = at_;
    while (!ends_word(at_)) ++at_;
    return {begin, static_cast<std::size_t>(at_ - begin)};
  }

  std::string_view rest() {
    const char* begin = at_;
    while (!finished() && !is_break(*at_)) ++at_;
    return {begin, static_cast<std::size_t>(at_ - begin)};
  }

  bool number(double& value) {
    const char* stop = read_decimal(at_, end_, value);
    if (!stop || !ends_word(stop)) return false;
    at_ = stop;
    return true;
  }

  void next_line() {
    if (!finished() && *at_ == '\r') ++at_;
    if (!finished() && *at_ == '\n') ++at_;
  }

 private:
  bool ends_word(const char* p) const { return p == end_ || is_blank(*p) || is_break(*p); }

  const char* at_;
  const char* end_;
};

// Only a guess at the room needed. `find` is memchr, which is faster than counting.
std::size_t count_lines(std::string_view text) {
  std::size_t lines = 1;
  for (std::size_t at = 0; (at = text.find('\n', at)) != text.npos; ++at) ++lines;
  return lines;
}

}  // namespace

Scan scan_lines(std::string_view text, int count, bool word_first, const Interrupt& interrupt) {
  Scan scan;
  TextCodes codes(scan.texts);
  std::vector<double> numbers(count);
  const std::size_t shortest_line = 2 * (count + 1);
  const std::size_t expected = std::min(count_lines(text), text.size() / shortest_line + 1);
  scan.lines.reserve(expected);
  scan.codes.reserve(expected);
  scan.numbers.reserve(expected * count);
  prefer_huge_pages(scan.numbers.data(), expected * count);
  Cursor cursor(text);
  for (std::int64_t line = 1; !cursor.finished(); ++line, cursor.next_line()) {
    interrupt.check();
    if (!cursor.more()) continue;
    const char* begin = cursor.at();
    const std::string_view word = word_first ? cursor.word() : std::string_view();
    bool fits = true;
    for (double& number : numbers) fits = fits && cursor.more() && cursor.number(number);
    fits = fits && cursor.more() != word_first;
    const std::string_view rest = cursor.rest();
    if (!fits) {
      scan.misfits.insert(scan.misfits.end(),
                          {line, begin - text.data(), cursor.at() - text.data()});
      continue;
    }
    scan.codes.push_back(codes.of(word_first ? word : rest));
    scan.lines.push_back(line);
    scan.numbers.insert(scan.numbers.end(), numbers.begin(), numbers.end());
  }
  return scan;
}

}  // namespace obb

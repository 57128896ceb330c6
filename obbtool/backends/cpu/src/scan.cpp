// clang-format off: Python.h must come first.
#include <Python.h>
// clang-format on

#include "scan.hpp"

#include <algorithm>
#include <charconv>
#include <string>
#include <unordered_map>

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
    if (short_decimal(value)) return true;
#ifdef __cpp_lib_to_chars
    const auto [stop, error] = std::from_chars(at_, end_, value);
    if (error == std::errc() && ends_word(stop)) {
      at_ = stop;
      return true;
    }
#endif
    // Python's parser is slower, but is everywhere, and takes "+1" and "1e-999".
    const std::string digits(word());
    char* stop_in_digits = nullptr;
    value = PyOS_string_to_double(digits.c_str(), &stop_in_digits, nullptr);
    PyErr_Clear();
    return stop_in_digits == digits.c_str() + digits.size();
  }

  void next_line() {
    if (!finished() && *at_ == '\r') ++at_;
    if (!finished() && *at_ == '\n') ++at_;
  }

 private:
  // Nearly every number is like "-123.45". Up to 15 digits and their power of ten are both exact
  // in a double, so one division rounds correctly.
  bool short_decimal(double& value) {
    static constexpr double kPowers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                         1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    const bool negative = *at_ == '-';
    const char* p = at_ + negative;
    std::uint64_t digits = 0;
    const auto take_digits = [&] {
      const char* begin = p;
      for (; p < end_ && *p >= '0' && *p <= '9'; ++p) digits = digits * 10 + (*p - '0');
      return p - begin;
    };
    const auto whole = take_digits();
    if (p < end_ && *p == '.') ++p;
    const auto decimals = take_digits();
    if (!whole || whole + decimals > 15 || !ends_word(p)) return false;
    const double size = static_cast<double>(static_cast<std::int64_t>(digits)) / kPowers[decimals];
    value = negative ? -size : size;
    at_ = p;
    return true;
  }

  bool ends_word(const char* p) const { return p == end_ || is_blank(*p) || is_break(*p); }

  const char* at_;
  const char* end_;
};

}  // namespace

Scan scan_lines(std::string_view text, int count, bool word_first) {
  Scan scan;
  std::unordered_map<std::string_view, std::int64_t> codes;
  std::vector<double> numbers(count);
  const std::size_t shortest_line = 2 * (count + 1);
  const std::size_t expected = std::min<std::size_t>(std::count(text.begin(), text.end(), '\n'),
                                                     text.size() / shortest_line);
  scan.numbers.reserve((expected + 1) * count);
  Cursor cursor(text);
  for (std::int64_t line = 1; !cursor.finished(); ++line, cursor.next_line()) {
    if (line % 65536 == 0 && PyErr_CheckSignals()) break;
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
    const auto [entry, is_new] = codes.try_emplace(word_first ? word : rest, scan.texts.size());
    if (is_new) scan.texts.push_back(entry->first);
    scan.codes.push_back(entry->second);
    scan.lines.push_back(line);
    scan.numbers.insert(scan.numbers.end(), numbers.begin(), numbers.end());
  }
  return scan;
}

}  // namespace obb

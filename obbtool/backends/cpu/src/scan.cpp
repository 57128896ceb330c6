// clang-format off: Python.h must come first.
#include "decimal.hpp"
// clang-format on

#include "scan.hpp"

#include <algorithm>

#include "memory.hpp"
#include "scanning.hpp"
#include "threads.hpp"

namespace obb {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\t'; }
bool is_break(char c) { return c == '\n' || c == '\r'; }

class Cursor {
 public:
  explicit Cursor(std::string_view text) : at_(text.data()), end_(at_ + text.size()) {}

  const char* at() const { return at_; }
  bool finished() const { return at_ == end_; }

  // Skips blanks, and returns whether the line has more text.
  bool has_more() {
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

  // Reads a plain number and its comma, as `scan_leading_numbers` defines them.
  bool plain_number(double& value) {
    const char* begin = at_ + (*at_ == ' ');
    const char* digits = begin + (*begin == '-');
    if (!is_digit(*digits) || (*digits == '0' && is_digit(digits[1]))) return false;
    const char* stop = digits;
    while (is_digit(*stop)) ++stop;
    if (*stop == '.' && is_digit(stop[1])) ++stop;
    while (is_digit(*stop)) ++stop;
    if (stop - digits > 40 || !(stop == end_ || *stop == ',' || is_break(*stop))) return false;
    read_decimal(begin, end_, value);
    at_ = stop + (*stop == ',');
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

// Returns the number of lines. `total_size` is the size of all the text that will end up in `scan`.
std::int64_t scan_piece(std::string_view text, std::size_t total_size, int count, bool word_first,
                        Scan& scan, const Interrupt& interrupt) {
  TextCodes codes(scan.texts);
  std::vector<double> numbers(count);
  Cursor cursor(text);
  std::int64_t line = 1;
  for (; !cursor.finished(); ++line, cursor.next_line()) {
    interrupt.check();
    if (!cursor.has_more()) continue;
    const char* begin = cursor.at();
    const std::string_view word = word_first ? cursor.word() : std::string_view();
    bool fits = true;
    for (double& number : numbers) fits = fits && cursor.has_more() && cursor.number(number);
    fits = fits && cursor.has_more() != word_first;
    const std::string_view rest = cursor.rest();
    if (!fits) {
      scan.unparsed.insert(scan.unparsed.end(),
                           {line, begin - text.data(), cursor.at() - text.data()});
      continue;
    }
    scan.codes.push_back(codes.code_of(word_first ? word : rest));
    scan.lines.push_back(line);
    scan.numbers.insert(scan.numbers.end(), numbers.begin(), numbers.end());
    if (scan.lines.size() == 256) {
      const auto expected =
          std::size_t(256 * 1.1 * double(total_size) / double(cursor.at() - text.data()));
      reserve(scan.lines, expected), reserve(scan.codes, expected),
          reserve(scan.numbers, expected * count);
    }
  }
  return line - 1;
}

}  // namespace

Scan scan_lines(std::string_view text, int count, bool word_first, std::size_t threads,
                const Interrupt& interrupt) {
  const auto pieces = split_text(text, "\n", 1, 0, threads);
  std::vector<Scan> parts(pieces.size());
  std::vector<std::int64_t> lengths(pieces.size());
  parallel_for(pieces.size(), 1, threads, [&](std::size_t k, std::size_t) {
    lengths[k] = scan_piece(pieces[k], (k ? pieces[k] : text).size(), count, word_first, parts[k],
                            interrupt);
  });
  Scan& all = parts[0];
  if (parts.size() == 1) return std::move(all);
  std::int64_t lines = 0;
  TextCodes codes(all.texts);
  for (std::size_t k = 1; k < parts.size(); ++k) {
    std::vector<std::int64_t> renumbered;
    for (const std::string_view word : parts[k].texts) renumbered.push_back(codes.code_of(word));
    for (const std::int64_t code : parts[k].codes) all.codes.push_back(renumbered[code]);
    lines += lengths[k - 1];
    all.numbers.insert(all.numbers.end(), parts[k].numbers.begin(), parts[k].numbers.end());
    for (const std::int64_t line : parts[k].lines) all.lines.push_back(lines + line);
    for (std::size_t i = 0; i < parts[k].unparsed.size(); ++i) {
      all.unparsed.push_back(parts[k].unparsed[i] +
                             (i % 3 ? pieces[k].data() - text.data() : lines));
    }
  }
  return std::move(all);
}

LeadingNumbers scan_leading_numbers(std::string_view text, const Interrupt& interrupt) {
  LeadingNumbers scan;
  TextCodes codes(scan.texts);
  Cursor cursor(text);
  for (std::int64_t line = 1; !cursor.finished(); ++line, cursor.next_line()) {
    interrupt.check();
    const std::int64_t begin = cursor.at() - text.data();
    std::int64_t count = 0;
    for (double value = 0; cursor.plain_number(value); ++count) scan.numbers.push_back(value);
    const std::string_view rest = cursor.rest();
    if (!count && std::all_of(rest.begin(), rest.end(), is_blank)) continue;
    scan.lines.insert(scan.lines.end(),
                      {line, begin, cursor.at() - text.data(), count, codes.code_of(rest)});
  }
  return scan;
}

}  // namespace obb

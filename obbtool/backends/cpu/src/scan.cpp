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
  std::int64_t lines = 0;
  for (std::size_t k = 1; k < parts.size(); ++k) {
    lines += lengths[k - 1];
    all.numbers.insert(all.numbers.end(), parts[k].numbers.begin(), parts[k].numbers.end());
    for (const std::int64_t line : parts[k].lines) all.lines.push_back(lines + line);
    for (std::size_t i = 0; i < parts[k].unparsed.size(); ++i) {
      all.unparsed.push_back(parts[k].unparsed[i] +
                             (i % 3 ? pieces[k].data() - text.data() : lines));
    }
  }
  join_texts(parts);
  return std::move(all);
}

}  // namespace obb

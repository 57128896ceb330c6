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
    const char* after = stop;
    while (is_blank(*after)) ++after;
    if (stop - digits > 40 || !(*stop == ',' || after == end_ || is_break(*after))) return false;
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

bool is_space(char c) { return is_blank(c) || is_break(c); }
bool is_all_space(std::string_view text) { return std::all_of(text.begin(), text.end(), is_space); }

bool is_listed(std::string_view name, const std::vector<std::string>& names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// Whether an element's path, such as "/root/a/b", is the wanted "a/b" or "a/*".
bool is_at(std::string_view path, std::string_view wanted) {
  const std::size_t root_end = path.find('/', 1);
  if (root_end == path.npos || wanted.empty()) return false;
  path.remove_prefix(root_end + 1);
  if (wanted.back() != '*') return path == wanted;
  return path.substr(0, path.rfind('/') + 1) == wanted.substr(0, wanted.size() - 1);
}

// The length of the comment, instruction or CDATA section that begins `text`, or else 0.
std::size_t skip_markup(std::string_view text) {
  using Ends = std::pair<std::string_view, std::string_view>;
  if (text.size() < 2 || (text[1] != '!' && text[1] != '?')) return 0;
  for (const auto& [open, close] : {Ends{"<!--", "-->"}, {"<?", "?>"}, {"<![CDATA[", "]]>"}}) {
    if (text.substr(0, open.size()) != open) continue;
    const std::size_t end = text.find(close, open.size());
    return end == text.npos ? 0 : end + close.size();
  }
  return 0;
}

// Where the next tag begins, or the end of the text.
std::size_t find_tag(std::string_view text, std::size_t at) {
  for (std::size_t skipped = 1; skipped; at += skipped) {
    if (text.substr(at, 1) != "<") at = std::min(text.find('<', at), text.size());
    skipped = skip_markup(text.substr(at));
  }
  return at;
}

// An XML tag, from its < to its >.
struct Tag {
  std::string_view text;
  bool has_values = false;

  // The tag that begins `text`, or an empty one if it has no end.
  static Tag first_in(std::string_view text) {
    bool has_quotes = false;
    for (std::size_t at = 1; at < text.size(); ++at) {
      if (text[at] > '>') continue;  // Letters.
      if (text[at] == '>') return {text.substr(0, at + 1), has_quotes};
      if (text[at] != '"' && text[at] != '\'') continue;
      if ((at = text.find(text[at], at + 1)) == text.npos) break;
      has_quotes = true;
    }
    return {};
  }

  bool is_element() const { return text.size() > 2 && text[1] != '!' && text[1] != '?'; }
  int depth_change() const { return text[1] == '/' ? -1 : text[text.size() - 2] != '/'; }
  std::string_view name() const { return text.substr(1, text.find_first_of(" \t\r\n/>") - 1); }
};

// Whether a value has markup, or a character that a parser would change or refuse.
bool needs_parser(std::string_view value, bool is_attribute) {
  for (std::size_t at = 0; at < value.size(); ++at) {
    const unsigned char c = value[at];
    if (c == '<' || c == '>' || (c < ' ' && (is_attribute || (c != '\n' && c != '\t'))))
      return true;
    if (c == 0xef && value.substr(at + 1, 1) == "\xbf") return true;  // Such as U+FFFF.
  }
  return false;
}

// Puts the element that begins `text` into `element`. Returns its length, or 0 if it is unusual.
std::size_t take_values(std::string_view text, const std::vector<std::string>& kept,
                        Repeat& element) {
  const auto add = [&](std::string_view value, bool is_attribute, bool is_kept) {
    if (is_kept || is_all_space(value) || needs_parser(value, is_attribute)) {
      element.layout += value;
    } else {
      element.layout.append("\xef\xb7\x90").append(std::to_string(element.values.size()));
      element.values.push_back(value);
    }
  };
  std::ptrdiff_t depth = 0;
  for (std::size_t at = 0, next = 0;; at = next) {
    const Tag tag = Tag::first_in(text.substr(at));
    if (!tag.is_element()) return 0;
    std::size_t done = 0;
    for (std::size_t open = 0; tag.has_values && open < tag.text.size(); ++open) {
      if (tag.text[open] != '"' && tag.text[open] != '\'') continue;
      const std::size_t close = tag.text.find(tag.text[open], open + 1);
      const std::size_t name_end = tag.text.find_last_not_of("= \t\r\n", open - 1) + 1;
      const std::size_t name = tag.text.find_last_of(" \t\r\n", name_end - 1) + 1;
      element.layout += tag.text.substr(done, open + 1 - done);
      add(tag.text.substr(open + 1, close - open - 1), true,
          is_listed(tag.text.substr(name, name_end - name), kept));
      done = open = close;
    }
    element.layout += tag.text.substr(done);
    at += tag.text.size();
    if (!(depth += tag.depth_change())) return at;
    if ((next = find_tag(text, at)) == at) continue;
    add(text.substr(at, next - at), false, !kept.empty() && is_listed(tag.name(), kept));
  }
}

}  // namespace

std::optional<SplitXml> split_xml(std::string_view text, const std::vector<std::string>& paths,
                                  const std::vector<std::string>& kept,
                                  const Interrupt& interrupt) {
  SplitXml split;
  std::string path;
  Repeat element;
  std::int64_t line = 1;
  bool follows_repeat = false;
  const auto skip = [&](std::size_t size) {
    const auto breaks = std::count(text.begin(), text.begin() + size, '\n');
    text.remove_prefix(size), line += breaks;
    return breaks;
  };
  const auto keep = [&](std::size_t size) {
    follows_repeat &= is_all_space(text.substr(0, size));
    split.rest += text.substr(0, size), skip(size);
  };
  while (keep(find_tag(text, 0)), !text.empty()) {
    interrupt.check();
    const Tag tag = Tag::first_in(text);
    if (tag.text.substr(0, 9) == "<!DOCTYPE" && tag.text.find('[') == text.npos) {
      keep(tag.text.size());  // It declares no entities and no default attributes.
      continue;
    }
    if (!tag.is_element() || path.size() > 4096) return std::nullopt;
    const int change = tag.depth_change();
    if (change >= 0) path.append("/").append(tag.name());
    const bool is_taken =
        change >= 0 && std::any_of(paths.begin(), paths.end(),
                                   [&](const std::string& wanted) { return is_at(path, wanted); });
    if (change <= 0 || is_taken) path.resize(std::min(path.rfind('/'), path.size()));
    if (!is_taken) {
      keep(tag.text.size());
      continue;
    }
    element.layout.clear(), element.values.clear();
    const std::size_t size = take_values(text, kept, element);
    if (!size) return std::nullopt;
    if (!follows_repeat || split.repeats.back().layout != element.layout) {
      split.rest.append("<").append(tag.name()).append(" repeat=\"");
      split.rest.append(std::to_string(split.repeats.size())).append("\"/>");
      split.repeats.push_back({element.layout, {}, {}});
    }
    Repeat& repeat = split.repeats.back();
    repeat.lines.push_back(line);
    repeat.values.insert(repeat.values.end(), element.values.begin(), element.values.end());
    split.rest.append(skip(size), '\n');
    follows_repeat = true;
  }
  return split;
}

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

// clang-format off: Python.h must come first.
#include "decimal.hpp"
// clang-format on

#include "records.hpp"

#include <algorithm>
#include <cmath>

#include "threads.hpp"

namespace obb {
namespace {

bool is_space(char c) { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t'); }

const char* read_unusual_number(const char* at, const char* end, double& value) {
  const char* digits = at + (*at == '-');
  if (digits >= end || !is_digit(*digits) || (*digits == '0' && is_digit(digits[1])))
    return nullptr;
  const char* stop = read_longer_decimal(at, end, value);
  if (!stop || stop > end || !is_digit(stop[-1])) return nullptr;
  while (is_digit(*digits)) ++digits;
  if (stop == digits) value += 0.0;  // The integer -0 has no sign.
  return std::isfinite(value) && (*digits != '.' || is_digit(digits[1])) ? stop : nullptr;
}

// Returns the end of the number, or null unless it is finite and written as JSON demands.
inline const char* read_json_number(const char* at, const char* end, double& value) {
  const char* stop = end - at >= 8 ? read_tiny_decimal(at, value) : nullptr;
  const bool is_valid = stop && stop[-1] != '.' && ((*at != '0') | (at[1] == '.'));
  return is_valid ? stop : read_unusual_number(at, end, value);
}

// The shape of a column's last value, and its code once that is known. No shape begins another,
// so a value that makes no change has the same shape.
struct Shape {
  std::string text;
  std::int64_t code = -1;

  void change(std::size_t at, char c) {
    text.resize(at), text.push_back(c);
    code = -1;
  }
};

// Reads the parts of a record. The methods that return a bool say whether that part was there.
class Reader {
 public:
  explicit Reader(std::string_view text) : at_(text.data()), end_(at_ + text.size()) {}

  const char* at() const { return at_; }
  bool finished() const { return at_ == end_; }
  std::string_view since(const char* begin) const { return {begin, std::size_t(at_ - begin)}; }

  bool take(char wanted) {
    if (finished() || *at_ != wanted) return false;
    ++at_;
    return true;
  }

  bool take(std::string_view wanted) {
    const std::size_t size = wanted.size();
    if (size > std::size_t(end_ - at_)) return false;
    // The compiler inlines comparisons of eight characters, which cover most keys.
    const auto same = [&](std::size_t k) { return !std::memcmp(at_ + k, wanted.data() + k, 8); };
    if (!(size >= 8 && size <= 16 ? same(0) && same(size - 8)
                                  : wanted == std::string_view(at_, size)))
      return false;
    at_ += size;
    return true;
  }

  std::string_view spaces() {
    const char* begin = at_;
    while (!finished() && is_space(*at_)) ++at_;
    return since(begin);
  }

  // A finite number, written as JSON demands.
  bool number(std::vector<double>& numbers) {
    double value = 0;
    const char* stop = read_json_number(at_, end_, value);
    if (!stop) return false;
    at_ = stop;
    numbers.push_back(value);
    return true;
  }

  // A number, nested lists of numbers, or an object, of which only the shape is kept. If the value
  // is anything else, nothing is read.
  bool shaped_value(std::vector<double>& numbers, Shape& shape) {
    Reader ahead = *this;
    const std::size_t count = numbers.size();
    const bool is_object = *at_ == '{';
    std::size_t size = 0;
    const auto note = [&](char c) {
      if (size == shape.text.size() || shape.text[size] != c) shape.change(size, c);
      ++size;
    };
    for (std::ptrdiff_t depth = 0; ahead.spaces(), !ahead.finished();) {
      if (const char c = *ahead.at_; c == '[' || (depth && (c == ']' || c == ','))) {
        depth += (c == '[') - (c == ']');
        note(*ahead.at_++);
      } else if (ahead.number(numbers)) {
        note('0');
        if (depth && ahead.take(',')) note(',');
      } else if (is_object && (c == '{' || c == '}' || c == ':')) {
        depth += (c == '{') - (c == '}');
        note(*ahead.at_++);
      } else if (is_object && ahead.plain_string()) {
        note('"'), note('"');
      } else {
        break;
      }
      if (depth) continue;
      if (is_object) numbers.resize(count);
      at_ = ahead.at_;
      return true;
    }
    numbers.resize(count);
    shape = {};
    return false;
  }

  // A string that is known to be valid without decoding it.
  bool plain_string() {
    if (!take('"')) return false;
    for (; !finished() && *at_ >= ' ' && *at_ <= '~' && *at_ != '"'; ++at_) {
      if (*at_ == '\\' && (end_ - at_ < 2 || (*++at_ != '\\' && *at_ != '/'))) return false;
    }
    return take('"');
  }

  bool string() {
    if (!take('"')) return false;
    while (const void* quote = std::memchr(at_, '"', end_ - at_)) {
      const char* before = at_ = static_cast<const char*>(quote);
      while (before[-1] == '\\') --before;
      if ((at_++ - before) % 2 == 0) return true;
    }
    at_ = end_;
    return false;
  }

  // The extent of any JSON value.
  std::string_view json() {
    const char* begin = at_;
    for (std::ptrdiff_t depth = 0; !finished();) {
      const char c = *at_;
      if (c == '"') {
        string();
        continue;
      }
      if (c == '[' || c == '{') {
        ++depth;
      } else if (c == ']' || c == '}' ? !depth-- : !depth && (c == ',' || is_space(c))) {
        break;
      }
      ++at_;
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
  const char* at_;
  const char* end_;
};

// Reads JSON objects into a table. Most objects have the same keys as the one before, so each
// member remembers the text that led to the next, and one comparison usually replaces parsing it.
class ObjectReader {
 public:
  ObjectReader(const ObjectLayout& layout, ScannedTable& table) : layout_(layout), table_(table) {}

  bool read(Reader& reader) { return reader.take('{') && read_members(reader, root_); }

 private:
  struct Member;
  struct Guess {
    std::string_view text;  // All that comes before the member's value.
    Member* member = nullptr;
  };
  struct Member {
    std::string name;
    ScannedColumn* column = nullptr;
    bool has_numbers = false, is_flattened = false;
    Shape shape;
    Guess next, first_inside;
  };

  bool read_members(Reader& reader, Member& parent) {
    for (Guess* guess = &parent.first_inside;; guess = &guess->member->next) {
      if (reader.take('}')) return true;
      if (!guess->member || !reader.take(guess->text)) {
        const char* begin = reader.at();
        if (reader.spaces(); reader.take('}')) return true;
        if (guess != &parent.first_inside && !reader.take(',')) return false;
        reader.spaces();
        const char* key = reader.at();
        if (!reader.string()) return false;
        Member& member = find_member(parent, reader.since(key));
        if (reader.spaces(); !reader.take(':')) return false;
        *guess = {reader.since(begin), &member};
      }
      if (!read_value(reader, *guess->member)) return false;
    }
  }

  bool read_value(Reader& reader, Member& member) {
    ScannedColumn& column = *member.column;
    if (column.rows > table_.rows) return false;  // The key is repeated.
    column.pad(table_.rows);
    reader.spaces();
    if (Shape& shape = member.shape;
        member.has_numbers && reader.shaped_value(column.numbers, shape)) {
      if (shape.code < 0) shape.code = column.texts.code_of(shape.text);
      column.add(shape.code);
      return true;
    }
    const bool is_object = member.is_flattened && reader.take('{');
    const std::string_view text = is_object ? "{}" : reader.json();
    column.add(column.texts.code_of(text));
    return is_object ? read_members(reader, member) : !text.empty();
  }

  Member& find_member(const Member& parent, std::string_view key) {
    name_.assign(parent.name).append(&parent == &root_ ? "" : ",").append(key);
    const std::size_t code = names_.code_of(name_);
    if (code < members_.size()) return members_[code];
    const auto is_in = [&](const std::vector<std::string>& names) {
      return std::find(names.begin(), names.end(), name_) != names.end();
    };
    return members_.emplace_back(Member{name_,
                                        &table_.column(name_),
                                        is_in(layout_.numbers),
                                        is_in(layout_.flattened),
                                        {},
                                        {},
                                        {}});
  }

  const ObjectLayout& layout_;
  ScannedTable& table_;
  Member root_;
  KeptTexts names_;
  std::deque<Member> members_;
  std::string name_;
};

// Counts a row that ends `size` characters into a text of `total_size`. The first rows show how
// much memory to reserve.
void count_row(ScannedTable& table, std::size_t size, std::size_t total_size) {
  if (++table.rows != 256 || size < 256) return;
  const double growth = 1.1 * double(total_size) / double(size);
  const auto grow = [&](auto& values) {
    reserve(values, std::size_t(double(values.size()) * growth));
  };
  for (ScannedColumn& column : table.columns) grow(column.numbers), grow(column.codes);
}

void append(ScannedTable& table, const ScannedTable& part) {
  for (std::size_t c = 0; c < part.columns.size(); ++c) {
    const ScannedColumn& from = part.columns[c];
    ScannedColumn& to = table.column(part.names.all()[c]);
    to.numbers.insert(to.numbers.end(), from.numbers.begin(), from.numbers.end());
    if (!from.rows) continue;
    to.pad(table.rows);
    std::vector<std::int64_t> codes;
    for (const std::string_view text : from.texts.all()) codes.push_back(to.texts.code_of(text));
    for (std::size_t row = 0; row < from.rows; ++row)
      to.add(codes[from.codes.empty() ? 0 : from.codes[row]]);
  }
  table.rows += part.rows;
}

// Calls scan(text, total_size, table) for each piece on a thread of its own, and joins the tables.
template <class Scan>
bool scan_pieces(const std::vector<std::string_view>& pieces, std::size_t total_size,
                 ScannedTable& table, const Scan& scan) {
  std::vector<ScannedTable> parts(pieces.size() - 1);
  std::atomic<bool> fits{true};
  parallel_for(pieces.size(), 1, pieces.size(), [&](std::size_t k, std::size_t) {
    if (!scan(pieces[k], k ? pieces[k].size() : total_size, k ? parts[k - 1] : table)) fits = false;
  });
  if (!fits) return false;
  for (const ScannedTable& part : parts) append(table, part);
  return true;
}

}  // namespace

bool scan_objects(std::string_view text, std::size_t total_size, const ObjectLayout& layout,
                  std::size_t threads, ScannedTable& table) {
  // If the text was split at a false boundary, the piece before it ends inside an object.
  const auto pieces = split_text(text, layout.boundary, 1, layout.boundary.find('{') - 1, threads);
  const auto scan = [&](std::string_view piece, std::size_t size, ScannedTable& part) {
    Reader reader(piece);
    ObjectReader objects(layout, part);
    const bool is_first = !part.rows;
    for (reader.spaces(); objects.read(reader); reader.spaces()) {
      count_row(part, is_first ? reader.at() - piece.data() : 0, size);
      const std::string_view gap = reader.spaces();
      if (reader.finished()) return true;
      if (gap.find(layout.separator) == gap.npos && !reader.take(layout.separator)) break;
    }
    return false;
  };
  return scan_pieces(pieces, total_size, table, scan);
}

bool scan_cells(std::string_view text, const CellLayout& layout, std::size_t threads,
                ScannedTable& table) {
  const auto pieces = split_text(text, layout.line_end, 0, layout.line_end.size(), threads);
  const auto scan = [&](std::string_view piece, std::size_t size, ScannedTable& part) {
    std::vector<std::pair<ScannedColumn*, bool>> columns;
    for (const bool is_number : layout.are_numbers)
      columns.emplace_back(&part.column(std::to_string(columns.size())), is_number);
    Reader reader(piece);
    do {
      for (const auto& [column, is_number] : columns) {
        if (column != columns[0].first && !reader.take(layout.delimiter)) return false;
        if (!is_number) {
          column->add(column->texts.code_of(reader.cell(layout.delimiter)));
        } else if (!reader.number(column->numbers)) {
          return false;
        }
      }
      count_row(part, reader.at() - piece.data(), size);
      if (reader.finished()) return true;
    } while (reader.take(layout.line_end));
    return false;
  };
  return scan_pieces(pieces, text.size(), table, scan);
}

}  // namespace obb

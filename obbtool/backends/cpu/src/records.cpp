// clang-format off: Python.h must come first.
#include "decimal.hpp"
// clang-format on

#include "records.hpp"

#include <cmath>
#include <unordered_map>

namespace obb {
namespace {

// Each step skips blanks, and tells whether what it wants comes next. The NUL after the text
// matches nothing.
class Reader {
 public:
  explicit Reader(std::string_view text) : at_(text.data()), end_(at_ + text.size()) {}

  bool finished() const { return at_ == end_; }

  bool take(char wanted) {
    skip_blanks();
    return *at_ == wanted && ++at_;
  }

  bool take(std::string_view wanted) {
    skip_blanks();
    const bool found = std::string_view(at_, end_ - at_).substr(0, wanted.size()) == wanted;
    if (found) at_ += wanted.size();
    return found;
  }

  bool number(std::vector<double>& numbers) {
    skip_blanks();
    const char* digits = at_ + (*at_ == '-');
    if (!is_digit(*digits) || (*digits == '0' && is_digit(digits[1]))) return false;
    double value = 0;
    at_ = read_decimal(at_, end_, value);
    while (is_digit(*digits)) ++digits;
    numbers.push_back(at_ == digits ? value + 0.0 : value);  // The whole number -0 has no sign.
    return at_ && std::isfinite(value) && (*digits != '.' || is_digit(digits[1]));
  }

  // Empty if there is none.
  std::string_view scalar() {
    skip_blanks();
    const char* begin = at_;
    if (*at_ == '"') {
      for (++at_; *at_ != '"'; ++at_) {
        at_ += *at_ == '\\';
        if (finished()) return {};
      }
      ++at_;
    } else {
      while (is_digit(*at_) || (*at_ >= 'a' && *at_ <= 'z') || *at_ == '.' || *at_ == '-' ||
             *at_ == '+' || *at_ == 'E')
        ++at_;
    }
    return {begin, static_cast<std::size_t>(at_ - begin)};
  }

 private:
  void skip_blanks() {
    while (*at_ == ' ') ++at_;
  }

  const char* at_;
  const char* end_;
};

using Codes = std::unordered_map<std::string_view, std::int64_t>;

bool read_value(Reader& reader, RecordField& field, Codes& codes) {
  if (field.width == 1) return reader.number(field.numbers);
  for (int i = 0; i < field.width; ++i) {
    if (!reader.take(i ? ',' : '[') || !reader.number(field.numbers)) return false;
  }
  if (field.width) return reader.take(']');
  const std::string_view value = reader.scalar();
  const auto [entry, is_new] = codes.try_emplace(value, codes.size());
  if (is_new) field.values.append(entry->second ? "," : "").append(value);
  field.codes.push_back(entry->second);
  return !value.empty();
}

}  // namespace

bool scan_records(std::string_view text, std::vector<RecordField>& fields) {
  std::vector<Codes> codes(fields.size());
  for (Reader reader(text); !reader.finished();) {
    for (std::size_t i = 0; i < fields.size(); ++i) {
      const bool named =
          reader.take(i ? ',' : '{') && reader.take(fields[i].key) && reader.take(':');
      if (!named || !read_value(reader, fields[i], codes[i])) return false;
    }
    if (!reader.take('}') || !(reader.take('\n') || reader.take("\r\n") || reader.finished()))
      return false;
  }
  return true;
}

}  // namespace obb

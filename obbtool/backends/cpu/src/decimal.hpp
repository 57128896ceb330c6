// Decimal text to doubles, correctly rounded.
#pragma once

// clang-format off: Python.h must come first.
#include <Python.h>
// clang-format on

#include <charconv>
#include <cstdint>

namespace obb {

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Reads the number that begins at `at`, which is before `end`, and gives where it stops. Null
// unless it is like "-123.45", as nearly all are. Up to 15 digits and their power of ten are both
// exact in a double, so one division rounds correctly.
inline const char* read_short_decimal(const char* at, const char* end, double& value) {
  static constexpr double kPowers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  const bool negative = *at == '-';
  at += negative;
  std::uint64_t digits = 0;
  const auto take_digits = [&] {
    const char* begin = at;
    for (; at < end && is_digit(*at); ++at) digits = digits * 10 + (*at - '0');
    return at - begin;
  };
  const auto whole = take_digits();
  if (at < end && *at == '.') ++at;
  const auto decimals = take_digits();
  if (!whole || whole + decimals > 15 || (at < end && (*at == 'e' || *at == 'E'))) return nullptr;
  const double size = static_cast<double>(static_cast<std::int64_t>(digits)) / kPowers[decimals];
  value = negative ? -size : size;
  return at;
}

// Reads any number, and returns its end. The text must be followed by a NUL, as Python's bytes are.
inline const char* read_decimal(const char* at, const char* end, double& value) {
  if (const char* stop = read_short_decimal(at, end, value)) return stop;
#ifdef __cpp_lib_to_chars
  if (const auto [stop, error] = std::from_chars(at, end, value); error == std::errc()) return stop;
#endif
  // Python's parser is slower, but is everywhere, and takes "+1" and "1e-999".
  char* stop = nullptr;
  const PyGILState_STATE held = PyGILState_Ensure();
  value = PyOS_string_to_double(at, &stop, nullptr);
  PyErr_Clear();
  PyGILState_Release(held);
  return stop == at ? nullptr : stop;
}

}  // namespace obb

// Parses decimal text into correctly rounded doubles.
#pragma once

// clang-format off: Python.h must come first.
#include <Python.h>
// clang-format on

#include <charconv>
#include <cstdint>
#include <cstring>

namespace obb {

inline constexpr double kPowers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                     1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Parses a number of the common form "-123.45" that begins at `at`, which is before `end`. Returns
// the end of the number, or null for any other form. Up to 15 digits and their power of ten are
// both exact in a double, so one division rounds correctly.
inline const char* read_short_decimal(const char* at, const char* end, double& value) {
  const bool negative = *at == '-';
  at += negative;
  std::uint64_t digits = 0;
  const auto take_digits = [&] {
    const char* begin = at;
    for (; at < end && is_digit(*at); ++at) digits = digits * 10 + (*at - '0');
    return at - begin;
  };
  const auto integer_digits = take_digits();
  if (at < end && *at == '.') ++at;
  const auto decimals = take_digits();
  if (!integer_digits || integer_digits + decimals > 15 || (at < end && (*at == 'e' || *at == 'E')))
    return nullptr;
  const double absolute_value =
      static_cast<double>(static_cast<std::int64_t>(digits)) / kPowers[decimals];
  value = negative ? -absolute_value : absolute_value;
  return at;
}

// Parses a decimal of up to seven characters, such as "1234.56", as one 64-bit word, because a loop
// would mispredict where each part ends. Returns the end of the number, or null for any other form.
// Eight characters must be readable.
inline const char* read_tiny_decimal([[maybe_unused]] const char* at,
                                     [[maybe_unused]] double& value) {
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  constexpr std::uint64_t kEachByte = 0x0101010101010101;
  std::uint64_t digits;
  std::memcpy(&digits, at, 8);
  digits ^= '0' * kEachByte;
  // Sets the top bit of each byte that is not a digit. A carry can only mark extra bytes after the
  // first such byte.
  const std::uint64_t non_digits = ((digits + 0x76 * kEachByte) | digits) & 0x80 * kEachByte;
  const std::uint64_t later_non_digits = non_digits & (non_digits - 1);
  if (!later_non_digits || non_digits & 0x80) return nullptr;
  const int point = __builtin_ctzll(non_digits) / 8, length = __builtin_ctzll(later_non_digits) / 8;
  if (at[point] != '.' || (at[length] | 0x20) == 'e') return nullptr;
  // Remove the point and move the digits to the end of the word. Then combine them in pairs.
  const std::uint64_t integer_mask = (std::uint64_t{1} << 8 * point) - 1;
  digits = ((digits & integer_mask) << 8 | (digits & ~integer_mask << 8)) << 8 * (8 - length);
  digits = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ff;
  digits = (digits * 100 + (digits >> 16)) & 0x0000ffff0000ffff;
  digits = (digits * 10000 + (digits >> 32)) & 0xffffffff;
  value = static_cast<double>(static_cast<std::int32_t>(digits)) / kPowers[length - point - 1];
  return at + length;
#else
  return nullptr;
#endif
}

inline const char* read_longer_decimal(const char* at, const char* end, double& value) {
  if (const char* stop = read_short_decimal(at, end, value)) return stop;
#ifdef __cpp_lib_to_chars
  if (const auto [stop, error] = std::from_chars(at, end, value); error == std::errc()) return stop;
#endif
  // Python's parser is slower, but it is always available, and it accepts "+1" and "1e-999".
  char* stop = nullptr;
  const PyGILState_STATE gil = PyGILState_Ensure();
  value = PyOS_string_to_double(at, &stop, nullptr);
  PyErr_Clear();
  PyGILState_Release(gil);
  return stop == at ? nullptr : stop;
}

// Reads any number, and returns its end. The text must be followed by a NUL, as Python's bytes are.
inline const char* read_decimal(const char* at, const char* end, double& value) {
  const char* stop = end - at >= 8 ? read_tiny_decimal(at, value) : nullptr;
  return stop ? stop : read_longer_decimal(at, end, value);
}

}  // namespace obb

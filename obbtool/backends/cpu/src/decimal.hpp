// Decimal text to doubles, correctly rounded.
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

// Reads the number that begins at `at`, which is before `end`, and gives where it stops. Null
// unless it is like "-123.45", as nearly all are. Up to 15 digits and their power of ten are both
// exact in a double, so one division rounds correctly.
inline const char* read_short_decimal(const char* at, const char* end, double& value) {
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

// The same for up to seven characters, such as "1234.56", all at once. A loop would mispredict
// where each part ends. Eight characters must be readable.
inline const char* read_tiny_decimal([[maybe_unused]] const char* at,
                                     [[maybe_unused]] double& value) {
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  constexpr std::uint64_t kEach = 0x0101010101010101;
  std::uint64_t digits;
  std::memcpy(&digits, at, 8);
  digits ^= '0' * kEach;
  // The top bit of each byte that is no digit. A carry can only mark more, from the first on.
  const std::uint64_t others = ((digits + 0x76 * kEach) | digits) & 0x80 * kEach;
  const std::uint64_t later = others & (others - 1);
  if (!later || others & 0x80) return nullptr;
  const int point = __builtin_ctzll(others) / 8, length = __builtin_ctzll(later) / 8;
  if (at[point] != '.' || (at[length] | 0x20) == 'e') return nullptr;
  // Closes up the point, and moves the digits to the end of the word. Then sums them in pairs.
  const std::uint64_t whole = (std::uint64_t{1} << 8 * point) - 1;
  digits = ((digits & whole) << 8 | (digits & ~whole << 8)) << 8 * (8 - length);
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
  // Python's parser is slower, but is everywhere, and takes "+1" and "1e-999".
  char* stop = nullptr;
  const PyGILState_STATE held = PyGILState_Ensure();
  value = PyOS_string_to_double(at, &stop, nullptr);
  PyErr_Clear();
  PyGILState_Release(held);
  return stop == at ? nullptr : stop;
}

// Reads any number, and returns its end. The text must be followed by a NUL, as Python's bytes are.
inline const char* read_decimal(const char* at, const char* end, double& value) {
  const char* stop = end - at >= 8 ? read_tiny_decimal(at, value) : nullptr;
  return stop ? stop : read_longer_decimal(at, end, value);
}

}  // namespace obb

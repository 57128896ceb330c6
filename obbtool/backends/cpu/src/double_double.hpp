// A number stored as the sum of two doubles: about 31 significant digits, on any processor.
#pragma once

#include <cmath>

namespace obb {

struct DoubleDouble {
  double high, low;

  constexpr DoubleDouble(double value = 0, double rest = 0) : high(value), low(rest) {}
  explicit operator double() const { return high; }

  static DoubleDouble exact_sum(double a, double b) {
    const double sum = a + b, b_part = sum - a;
    return {sum, (a - (sum - b_part)) + (b - b_part)};
  }

  friend DoubleDouble operator-(DoubleDouble a) { return {-a.high, -a.low}; }

  friend DoubleDouble operator+(DoubleDouble a, DoubleDouble b) {
    // The low parts are summed exactly too, because only they remain when the high parts cancel.
    const DoubleDouble highs = exact_sum(a.high, b.high), lows = exact_sum(a.low, b.low);
    const DoubleDouble sum = exact_sum(highs.high, highs.low + lows.high);
    return exact_sum(sum.high, sum.low + lows.low);
  }

  friend DoubleDouble operator-(DoubleDouble a, DoubleDouble b) { return a + -b; }

  friend DoubleDouble operator*(DoubleDouble a, DoubleDouble b) {
    const double product = a.high * b.high, error = std::fma(a.high, b.high, -product);
    return exact_sum(product, error + (a.high * b.low + a.low * b.high));
  }

  friend DoubleDouble operator/(DoubleDouble a, DoubleDouble b) {
    const double quotient = a.high / b.high;
    return exact_sum(quotient, (a - b * quotient).high / b.high);
  }

  friend bool operator<(DoubleDouble a, DoubleDouble b) {
    return a.high < b.high || (a.high == b.high && a.low < b.low);
  }

  friend bool operator>(DoubleDouble a, DoubleDouble b) { return b < a; }
};

}  // namespace obb

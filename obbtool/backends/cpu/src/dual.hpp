// Dual numbers: values that carry their derivatives with respect to the five numbers of an rbox.
//
// A formula that is written for any `Number` gives its value with `Doubles`, and its gradient too
// with `Dual`. Linkage is internal for the reason given in lanes.hpp.
#pragma once

#include <math.h>

#include "geometry.hpp"
#include "lanes.hpp"

namespace obb {
namespace {

using Doubles = Lanes<double>;

struct Dual {
  Doubles value, by[5];
};

// The result of a function of `a`, or of `a` and `b`, given its value and its derivatives.
OBB_INLINE Doubles chain(Doubles value, Doubles, Doubles) { return value; }
OBB_INLINE Dual chain(Doubles value, const Dual& a, Doubles by_a) {
  return {value, {a.by[0] * by_a, a.by[1] * by_a, a.by[2] * by_a, a.by[3] * by_a, a.by[4] * by_a}};
}
OBB_INLINE Doubles chain(Doubles value, Doubles, Doubles, Doubles, Doubles) { return value; }
OBB_INLINE Dual chain(Doubles value, const Dual& a, Doubles by_a, const Dual& b, Doubles by_b) {
  const auto by = [&](int k) { return a.by[k] * by_a + b.by[k] * by_b; };
  return {value, {by(0), by(1), by(2), by(3), by(4)}};
}

OBB_INLINE Doubles value_of(Doubles a) { return a; }
OBB_INLINE Doubles value_of(const Dual& a) { return a.value; }

OBB_INLINE Dual operator+(const Dual& a, const Dual& b) {
  return chain(a.value + b.value, a, broadcast(1.0), b, broadcast(1.0));
}
OBB_INLINE Dual operator-(const Dual& a, const Dual& b) {
  return chain(a.value - b.value, a, broadcast(1.0), b, broadcast(-1.0));
}
OBB_INLINE Dual operator*(const Dual& a, const Dual& b) {
  return chain(a.value * b.value, a, b.value, b, a.value);
}
OBB_INLINE Dual operator/(const Dual& a, const Dual& b) {
  const Doubles ratio = a.value / b.value, inverse = 1.0 / b.value;
  return chain(ratio, a, inverse, b, -ratio * inverse);
}

// A constant is a double or `Doubles`.
template <class Constant>
OBB_INLINE Dual operator+(const Dual& a, Constant b) {
  return chain(a.value + b, a, broadcast(1.0));
}
template <class Constant>
OBB_INLINE Dual operator*(const Dual& a, Constant b) {
  return chain(a.value * b, a, b - Doubles{});
}
OBB_INLINE Dual operator-(const Dual& a) { return a * -1.0; }

// 1 if a > b, 0 if a < b, and a half if they are equal. Used as a weight at a kink, it gives the
// mean of the one-sided derivatives.
OBB_INLINE Doubles step(Doubles a, Doubles b) {
  return a > b ? broadcast(1.0) : a < b ? Doubles{} : broadcast(0.5);
}

template <class Number>
OBB_INLINE Number larger(const Number& a, const Number& b) {
  const Doubles weight = step(value_of(a), value_of(b));
  return chain(maximum(value_of(a), value_of(b)), a, weight, b, 1.0 - weight);
}

template <class Number>
OBB_INLINE Number clip(const Number& a, Doubles low, double high = INFINITY) {
  const Doubles value = clamp(value_of(a), low, broadcast(high));
  return chain(value, a, value == value_of(a) ? broadcast(1.0) : Doubles{});
}

template <class Number>
OBB_INLINE Number magnitude(const Number& a) {
  return a * (2.0 * step(value_of(a), Doubles{}) - 1.0);
}

template <class Number>
OBB_INLINE Number square(const Number& a) {
  return chain(value_of(a) * value_of(a), a, 2.0 * value_of(a));
}

OBB_INLINE Doubles in_each_lane(double (*function)(double), Doubles a) {
  double lanes[kLanes<double>];
  store(lanes, a);
  for (double& lane : lanes) lane = function(lane);
  return load(lanes);
}

OBB_INLINE Dual square_root(const Dual& a) {
  const Doubles root = square_root(a.value);
  return chain(root, a, 0.5 / root);
}

template <class Number>
OBB_INLINE Number logarithm(const Number& a) {
  return chain(in_each_lane(log, value_of(a)), a, 1.0 / value_of(a));
}

template <class Number>
OBB_INLINE Number log_of_one_plus(const Number& a) {
  return chain(in_each_lane(log1p, value_of(a)), a, 1.0 / (1.0 + value_of(a)));
}

template <class Number>
OBB_INLINE Number exp_minus_one(const Number& a) {
  const Doubles value = in_each_lane(expm1, value_of(a));
  return chain(value, a, value + 1.0);
}

}  // namespace
}  // namespace obb

// The input boxes: rows of numbers. The length of a row says which kind of box it is.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "kernels.hpp"

namespace obb {

template <class T>
struct Box {
  const T* numbers;
  int width;

  double operator[](int i) const { return numbers[i]; }
  bool is_hbox() const { return width == 4; }
  // A 3D box is the rbox of its footprint, followed by its z and its height.
  bool is_rbox() const { return width == 5 || is_3d(); }
  bool is_3d() const { return width == 7; }
  int corners() const { return width < 8 ? 4 : width / 2; }

  // The coordinates of corner i. Not for an rbox.
  double x(int i) const { return numbers[is_hbox() ? (i == 1 || i == 2 ? 2 : 0) : 2 * i]; }
  double y(int i) const { return numbers[is_hbox() ? (i < 2 ? 1 : 3) : 2 * i + 1]; }
};

template <class T>
struct Boxes {
  const T* numbers;
  std::size_t count;
  int width;

  Box<T> operator[](std::size_t row) const { return {numbers + row * width, width}; }
  Boxes slice(std::size_t begin, std::size_t end) const {
    return {numbers + begin * width, end - begin, width};
  }
};

// Whether every number is within ±limit, and no side is negative. The loops have no early exit, so
// that they are vectorised.
template <class T>
bool are_valid_boxes(Boxes<T> boxes, double limit) {
  const T max_value = T(std::min<double>(limit, std::numeric_limits<T>::max()));
  const T *const begin = boxes.numbers, *const end = begin + boxes.count * boxes.width;
  // Magnitudes are ordered like their bits, with NaN last. GCC vectorises only this integer form.
  const auto magnitude = [](T number) {
    std::conditional_t<sizeof(T) == 8, std::int64_t, std::int32_t> bits;
    std::memcpy(&bits, &number, sizeof bits);
    return bits & std::numeric_limits<decltype(bits)>::max();
  };
  decltype(magnitude(0)) margins = 0;
  for (const T* number = begin; number != end; ++number)
    margins |= magnitude(max_value) - magnitude(*number);
  int is_invalid = margins < 0;
  if (boxes[0].is_hbox()) {
    for (const T* box = begin; box != end; box += 4)
      is_invalid |= (box[2] < box[0]) | (box[3] < box[1]);
  } else if (boxes[0].is_rbox()) {
    for (const T* box = begin; box != end; box += boxes.width)
      is_invalid |= (box[2] < 0) | (box[3] < 0) | (boxes[0].is_3d() && box[6] < 0);
  }
  return !is_invalid;
}

// Whether the first diagonal of every quad separates the other two corners. Such a quad cannot
// cross itself.
template <class T>
bool have_inner_diagonals(Boxes<T> quads) {
  for (std::size_t row = 0; row < quads.count; ++row) {
    const Box<T> q = quads[row];
    const auto side = [&](int i) {
      return (q.x(2) - q.x(0)) * (q.y(i) - q.y(0)) - (q.y(2) - q.y(0)) * (q.x(i) - q.x(0));
    };
    if (!(side(1) * side(3) < 0)) return false;
  }
  return true;
}

}  // namespace obb

// Boxes as the caller gives them: rows of numbers whose count tells the kind.
#pragma once

#include <cmath>
#include <cstddef>

namespace obb {

template <class T>
struct Box {
  const T* numbers;
  int width;

  double operator[](int i) const { return numbers[i]; }
  bool is_hbox() const { return width == 4; }
  bool is_rbox() const { return width == 5; }
  int corners() const { return width < 8 ? 4 : width / 2; }

  // Corner i of any kind but an rbox.
  double x(int i) const { return numbers[is_hbox() ? (i == 1 || i == 2 ? 2 : 0) : 2 * i]; }
  double y(int i) const { return numbers[is_hbox() ? (i < 2 ? 1 : 3) : 2 * i + 1]; }
};

// Corner i of an rbox lies kAlong[i] widths and kAcross[i] heights from its centre.
constexpr double kAlong[] = {-0.5, 0.5, 0.5, -0.5}, kAcross[] = {-0.5, -0.5, 0.5, 0.5};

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

// Whether every number is within ±limit, and no side is negative.
template <class T>
bool are_sound(Boxes<T> boxes, double limit) {
  for (std::size_t row = 0; row < boxes.count; ++row) {
    const Box<T> box = boxes[row];
    for (int i = 0; i < box.width; ++i) {
      if (!(std::abs(box[i]) <= limit)) return false;
    }
    if (box.is_hbox() && (box[2] < box[0] || box[3] < box[1])) return false;
    if (box.is_rbox() && (box[2] < 0 || box[3] < 0)) return false;
  }
  return true;
}

// Whether each quad's first diagonal separates its other two corners, which rules out
// self-crossing.
template <class T>
bool diagonals_divide(Boxes<T> quads) {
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

#include "spatial_order.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels.hpp"
#include "memory.hpp"

namespace obb {
namespace {

constexpr double kPi = 3.141592653589793;
constexpr int kCurveBits = 6, kCurveSide = 1 << kCurveBits;

// How far along a Hilbert curve each cell of a square grid lies.
const std::array<std::uint16_t, kCurveSide * kCurveSide> kCurve = [] {
  std::array<std::uint16_t, kCurveSide * kCurveSide> curve{};
  for (int cell = 0; cell < kCurveSide * kCurveSide; ++cell) {
    int x = cell % kCurveSide, y = cell / kCurveSide, distance = 0;
    for (int half = kCurveSide / 2; half; half /= 2) {
      const bool east = x & half, north = y & half;
      distance = 4 * distance + (north ? 1 + east : 3 * east);
      if (north) continue;
      if (east) x = ~x, y = ~y;
      std::swap(x, y);
    }
    curve[cell] = static_cast<std::uint16_t>(distance);
  }
  return curve;
}();

// Even a NaN, which another thread could write after the input was checked, stays in the grid.
int cell(double position) {
  return position > 0 && position < kCurveSide ? static_cast<int>(position) : 0;
}

struct Place {
  double x, y;
  std::uint32_t row;
  int key;
};

// The box's middle, keyed by the binary exponent of its size.
template <class T>
Place locate(Box<T> box, std::size_t row) {
  double x = box[0], y = box[1], size = box[2] + box[3];
  if (!box.is_rbox()) {
    double left = x, right = x, top = y, bottom = y;
    for (int i = 1; i < box.corners(); ++i) {
      left = std::min(left, box.x(i)), right = std::max(right, box.x(i));
      top = std::min(top, box.y(i)), bottom = std::max(bottom, box.y(i));
    }
    x = (left + right) / 2, y = (top + bottom) / 2, size = (right - left) + (bottom - top);
  }
  std::uint64_t bits;
  std::memcpy(&bits, &size, sizeof bits);
  return {x, y, static_cast<std::uint32_t>(row), static_cast<int>(bits >> 52 & 0x7ff)};
}

void follow_curve(Place* places, Place* spare, std::size_t count, std::uint32_t* order);

// Sorts by key, which must be below `keys`, and then along the curve within each key.
void distribute(Place* places, Place* spare, std::size_t count, int keys, std::uint32_t* order) {
  std::vector<std::uint32_t> cursor(keys + 1);
  for (std::size_t i = 0; i < count; ++i) ++cursor[places[i].key + 1];
  std::partial_sum(cursor.begin(), cursor.end(), cursor.begin());
  for (std::size_t i = 0; i < count; ++i) spare[cursor[places[i].key]++] = places[i];
  std::size_t begin = 0;
  for (int key = 0; key < keys; begin = cursor[key++]) {
    follow_curve(spare + begin, places + begin, cursor[key] - begin, order + begin);
  }
}

// Lays a grid over just these places, then a finer one over each crowded cell. A far outlier
// costs one more pass, where it would squeeze all the rest into one cell of a fixed grid.
void follow_curve(Place* places, Place* spare, std::size_t count, std::uint32_t* order) {
  if (count > kBlock) {
    double left = places->x, right = left, top = places->y, bottom = top;
    for (const Place* place = places; place < places + count; ++place) {
      left = std::min(left, place->x), right = std::max(right, place->x);
      top = std::min(top, place->y), bottom = std::max(bottom, place->y);
    }
    const double cells_per_unit = (kCurveSide - 0.5) / std::max(right - left, bottom - top);
    if (std::isnormal(cells_per_unit)) {
      int coarser = 0;  // Few places do not need the whole grid.
      while (kCurve.size() >> coarser > count) coarser += 2;
      for (Place* place = places; place < places + count; ++place) {
        const int column = cell((place->x - left) * cells_per_unit);
        const int row = cell((place->y - top) * cells_per_unit);
        place->key = kCurve[row * kCurveSide + column] >> coarser;
      }
      return distribute(places, spare, count, static_cast<int>(kCurve.size()) >> coarser, order);
    }
  }
  for (std::size_t i = 0; i < count; ++i) order[i] = places[i].row;
}

struct Elongation {
  double angle;     // Of the long side, from 0 to π.
  double thinness;  // The short side over the long.
};

template <class T>
Elongation elongation(Box<T> box) {
  double length = std::max(box[2], box[3]), area = box[2] * box[3], angle = 0;
  if (box.is_rbox()) {
    angle = box[4] + (box[2] < box[3] ? kPi / 2 : 0);
  } else {
    double dx = 0, dy = area = 0;
    for (int i = 0, before = box.corners() - 1; i < box.corners(); before = i++) {
      const double x = box.x(i) - box.x(before), y = box.y(i) - box.y(before);
      area += (x * (box.y(i) - box[1]) - y * (box.x(i) - box[0])) / 2;
      if (x * x + y * y > dx * dx + dy * dy) dx = x, dy = y;
    }
    length = std::hypot(dx, dy), angle = std::atan2(dy, dx);
  }
  const double thinness = std::abs(area) / (length * length);
  if (!std::isfinite(angle + thinness)) return {0, 1};
  return {angle - kPi * std::floor(angle / kPi), thinness};
}

// Thin boxes side by side, such as lines of text, are neighbours wherever along themselves their
// middles lie. So if most boxes are thin and parallel, distances in that direction are shrunk.
template <class T>
void squeeze_along_lines(Boxes<T> boxes, Place* places) {
  std::array<Elongation, 9> sample;
  for (std::size_t i = 0; i < sample.size(); ++i)
    sample[i] = elongation(boxes[i * boxes.count / sample.size()]);
  std::sort(sample.begin(), sample.end(), [](auto a, auto b) { return a.angle < b.angle; });
  double squeeze = sample[7].angle - sample[1].angle;
  for (std::size_t i = 3; i < 6; ++i) squeeze = std::max(squeeze, sample[i].thinness);
  if (!(squeeze < 1.0 / 16)) return;
  const double cos = std::cos(sample[4].angle), sin = std::sin(sample[4].angle);
  for (Place* place = places; place < places + boxes.count; ++place) {
    const double along = place->x * cos + place->y * sin;
    place->y = place->y * cos - place->x * sin, place->x = along * squeeze;
  }
}

// A huge box among small ones would draw every search into their block. So the keys become size
// classes: 0 up to about 16 times the usual size, and one more for each further factor of 8.
int classify_sizes(Place* places, std::size_t count) {
  std::array<int, 15> sample;
  for (std::size_t i = 0; i < sample.size(); ++i) sample[i] = places[i * count / sample.size()].key;
  std::sort(sample.begin(), sample.end());
  const int usual = sample[sample.size() / 2];
  int classes = 1;
  for (Place* place = places; place < places + count; ++place) {
    place->key = std::max(0, place->key - usual - 1) / 3;
    classes = std::max(classes, place->key + 1);
  }
  return classes;
}

}  // namespace

template <class T>
std::vector<std::uint32_t> spatial_order(Boxes<T> boxes) {
  const std::size_t count = boxes.count;
  std::vector<std::uint32_t> order(count);
  if (count <= kBlock) {
    std::iota(order.begin(), order.end(), 0);
    return order;
  }
  const auto memory = allocate<Place>(2 * count);
  Place *places = memory.get(), *spare = places + count;
  for (std::size_t row = 0; row < count; ++row) places[row] = locate(boxes[row], row);
  squeeze_along_lines(boxes, places);
  if (const int classes = classify_sizes(places, count); classes > 1) {
    distribute(places, spare, count, classes, order.data());
  } else {
    follow_curve(places, spare, count, order.data());
  }
  return order;
}

template std::vector<std::uint32_t> spatial_order(Boxes<float>);
template std::vector<std::uint32_t> spatial_order(Boxes<double>);

}  // namespace obb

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

// The cell of a position. Even NaN stays in the grid: another thread could write one after the
// input was checked.
int cell(double position) {
  return position > 0 && position < kCurveSide ? static_cast<int>(position) : 0;
}

struct Centre {
  double x, y;
  std::uint32_t row;
  int key;
};

// The centre of a box, with the binary exponent of its size as the key.
template <class T>
Centre locate(Box<T> box, std::size_t row) {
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

void sort_along_curve(Centre* centres, Centre* scratch, std::size_t count, std::uint32_t* order);

// Sorts by key, which must be below `keys`, and then along the curve within each key.
void distribute(Centre* centres, Centre* scratch, std::size_t count, int keys,
                std::uint32_t* order) {
  std::vector<std::uint32_t> cursor(keys + 1);
  for (std::size_t i = 0; i < count; ++i) ++cursor[centres[i].key + 1];
  std::partial_sum(cursor.begin(), cursor.end(), cursor.begin());
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint32_t place = cursor[centres[i].key]++;
    scratch[place] = centres[i], order[place] = centres[i].row;
  }
  std::size_t begin = 0;
  for (int key = 0; key < keys; begin = cursor[key++]) {
    if (cursor[key] - begin <= kBlock) continue;
    sort_along_curve(scratch + begin, centres + begin, cursor[key] - begin, order + begin);
  }
}

// Lays a grid over these centres only, then a finer grid over each crowded cell. A distant outlier
// costs one more pass. With a fixed grid, it would push all the other boxes into one cell.
// `order` already lists the centres' rows, and stays as it is if they are all at one point.
void sort_along_curve(Centre* centres, Centre* scratch, std::size_t count, std::uint32_t* order) {
  double left = centres->x, right = left, top = centres->y, bottom = top;
  for (const Centre* centre = centres; centre < centres + count; ++centre) {
    left = std::min(left, centre->x), right = std::max(right, centre->x);
    top = std::min(top, centre->y), bottom = std::max(bottom, centre->y);
  }
  const double cells_per_unit = (kCurveSide - 0.5) / std::max(right - left, bottom - top);
  if (!std::isnormal(cells_per_unit)) return;
  int coarser = 0;  // A few centres do not need the whole grid.
  while (kCurve.size() >> coarser > count) coarser += 2;
  for (Centre* centre = centres; centre < centres + count; ++centre) {
    const int column = cell((centre->x - left) * cells_per_unit);
    const int row = cell((centre->y - top) * cells_per_unit);
    centre->key = kCurve[row * kCurveSide + column] >> coarser;
  }
  distribute(centres, scratch, count, static_cast<int>(kCurve.size()) >> coarser, order);
}

struct Elongation {
  double angle;     // The angle of the long side, from 0 to π.
  double thinness;  // The short side divided by the long side.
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

// Thin boxes that lie side by side, such as lines of text, are neighbours even if their centres are
// far apart along their length. So if most boxes are thin and parallel, this shrinks distances in
// that direction.
template <class T>
void shrink_along_lines(Boxes<T> boxes, Centre* centres) {
  std::array<Elongation, 9> sample;
  for (std::size_t i = 0; i < sample.size(); ++i)
    sample[i] = elongation(boxes[i * boxes.count / sample.size()]);
  std::sort(sample.begin(), sample.end(), [](auto a, auto b) { return a.angle < b.angle; });
  double factor = sample[7].angle - sample[1].angle;
  for (std::size_t i = 3; i < 6; ++i) factor = std::max(factor, sample[i].thinness);
  if (!(factor < 1.0 / 16)) return;
  const double cos = std::cos(sample[4].angle), sin = std::sin(sample[4].angle);
  for (Centre* centre = centres; centre < centres + boxes.count; ++centre) {
    const double along = centre->x * cos + centre->y * sin;
    centre->y = centre->y * cos - centre->x * sin, centre->x = along * factor;
  }
}

// Replaces the keys with size classes, and returns the number of classes. Class 0 goes up to about
// 16 times the median size, and each further factor of 8 is one more class. Without classes, a huge
// box among small ones would make every search visit their block.
int classify_sizes(Centre* centres, std::size_t count) {
  std::array<int, 15> sample;
  for (std::size_t i = 0; i < sample.size(); ++i)
    sample[i] = centres[i * count / sample.size()].key;
  std::sort(sample.begin(), sample.end());
  const int median = sample[sample.size() / 2];
  int classes = 1;
  for (Centre* centre = centres; centre < centres + count; ++centre) {
    centre->key = std::max(0, centre->key - median - 1) / 3;
    classes = std::max(classes, centre->key + 1);
  }
  return classes;
}

}  // namespace

template <class T>
std::vector<std::uint32_t> spatial_order(Boxes<T> boxes) {
  const std::size_t count = boxes.count;
  std::vector<std::uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (count <= kBlock) return order;
  const auto memory = allocate<Centre>(2 * count);
  Centre *centres = memory.get(), *scratch = centres + count;
  for (std::size_t row = 0; row < count; ++row) centres[row] = locate(boxes[row], row);
  shrink_along_lines(boxes, centres);
  if (const int classes = classify_sizes(centres, count); classes > 1) {
    distribute(centres, scratch, count, classes, order.data());
  } else {
    sort_along_curve(centres, scratch, count, order.data());
  }
  return order;
}

template std::vector<std::uint32_t> spatial_order(Boxes<float>);
template std::vector<std::uint32_t> spatial_order(Boxes<double>);

}  // namespace obb

#include "shapes.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "high_precision.hpp"
#include "memory.hpp"
#include "precision.hpp"
#include "threads.hpp"

namespace obb {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::size_t kCacheLine = 64;

// Writes the fields of one shape, converting each to T as the last step.
template <class T>
class ShapeWriter {
 public:
  explicit ShapeWriter(T* shape) : shape_(shape) {}

  void write(Box<T> box, Form form) {
    if (!(form == Form::axis_aligned ? write_hbox(box) : write_polygon(box))) clear_bounds();
  }

  void clear_bounds() { set_bounds(kInfinity, kInfinity, -kInfinity, -kInfinity); }

 private:
  // write_hbox() and write_polygon() return whether the shape has a non-zero area.
  bool write_hbox(Box<T> box) {
    // Compute in T, as the kernel does for the intersection, so nested boxes give exactly 1.
    const T width = box.numbers[2] - box.numbers[0], height = box.numbers[3] - box.numbers[1];
    set_bounds(box[0], box[1], box[2], box[3]);
    set_size(width * height, width + height);
    return width > 0 && height > 0;
  }

  bool write_polygon(Box<T> box) {
    double left = box[0], top = box[1], right = left, bottom = top;
    const double origin_x = box.x(1), origin_y = box.y(1);
    double area = 0, span = 0, last_x = box[0] - origin_x, last_y = box[1] - origin_y;
    for (int i = box.corners() - 1; i >= 0; --i) {
      left = std::min(left, box.x(i)), right = std::max(right, box.x(i));
      top = std::min(top, box.y(i)), bottom = std::max(bottom, box.y(i));
      const double x = box.x(i) - origin_x, y = box.y(i) - origin_y;
      set_point(kOutline + 2 * i, x, y);
      area += (last_x * y - last_y * x) / 2;
      span += (std::abs(x - last_x) + std::abs(y - last_y)) / 2;
      last_x = x, last_y = y;
    }
    set_bounds(left, top, right, bottom);
    set_point(kOriginX, origin_x, origin_y);
    set_shear();
    set_size(std::abs(area), span);
    const bool beyond_rounding = std::abs(area) > 1e-12 * span * span;
    return beyond_rounding || has_area(box);
  }

  // Chooses a shear that makes an edge at the origin vertical. The edge must be steep, so that the
  // coordinates hardly grow.
  void set_shear() {
    const T* corner = shape_ + kOutline * kBlock;
    const auto is_steep = [&] { return std::abs(corner[0]) < std::abs(corner[kBlock]); };
    corner += is_steep() ? 0 : 4 * kBlock;
    shape_[kShear * kBlock] = is_steep() ? corner[0] / corner[kBlock] : 0;
  }

  void set_size(double area, double span) {
    constexpr double largest = Precision<T>::largest;
    const bool in_range = span < largest && area > 1 / (largest * largest);
    set_point(kArea, area, in_range ? span : kInfinity);
  }

  void set_bounds(double left, double top, double right, double bottom) {
    set_point(kLeft, left, top);
    set_point(kRight, right, bottom);
  }

  void set_point(int field, double first, double second) {
    shape_[field * kBlock] = static_cast<T>(first);
    shape_[(field + 1) * kBlock] = static_cast<T>(second);
  }

  T* shape_;
};

}  // namespace

template <class T>
Blocks<T>::Blocks(std::size_t slots, int fields)
    : count_((slots + kBlock - 1) / kBlock),
      fields_(fields),
      memory_(allocate<T>(count_ * stride() + kCacheLine / sizeof(T))) {
  first_ = memory_.get() +
           (0 - reinterpret_cast<std::uintptr_t>(memory_.get())) % kCacheLine / sizeof(T);
  if (slots % kBlock) std::fill_n(block(count_ - 1), stride(), T{0});
  for (std::size_t i = slots; i < count_ * kBlock; ++i) ShapeWriter<T>(slot(i)).clear_bounds();
}

template <class T>
Shapes<T>::Shapes(Boxes<T> boxes, Layout<T> layout, std::size_t threads, const std::uint32_t* order,
                  std::size_t count)
    : Blocks<T>(count,
                boxes[0].is_3d() ? kHeight + 1 : field_count(layout.form, boxes[0].corners())),
      boxes_(boxes),
      order_(order) {
  parallel_for(count, 8192, threads, [&](std::size_t begin, std::size_t end) {
    for (std::size_t first = begin; first < end; first += kBlock) {
      const std::size_t last = std::min(first + kBlock, end);
      for (std::size_t i = last; order && i < std::min(last + kBlock, end); ++i) {
        prefetch(box(i).numbers, boxes.width);
      }
      if (!boxes[0].is_rbox()) {
        for (std::size_t i = first; i < last; ++i)
          ShapeWriter<T>(this->slot(i)).write(box(i), layout.form);
        continue;
      }
      RboxBlock input;
      if (last - first < kBlock) std::memset(input, 0, sizeof input);
      for (std::size_t i = first; i < last; ++i) {
        const Box<T> rbox = box(i);
        for (int k = 0; k < 5; ++k) input[k][i - first] = rbox[k];
      }
      layout.kernels.prepare_rboxes(input, layout.form, layout.max_distance, this->slot(first));
      for (std::size_t i = first; boxes[0].is_3d() && i < last; ++i) {
        this->slot(i)[kZ * kBlock] = box(i).numbers[5];
        this->slot(i)[kHeight * kBlock] = box(i).numbers[6];
      }
    }
  });
}

template class Blocks<float>;
template class Blocks<double>;
template class Shapes<float>;
template class Shapes<double>;

}  // namespace obb

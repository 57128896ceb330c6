#include "shapes.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "high_precision.hpp"
#include "memory.hpp"
#include "precision.hpp"
#include "threads.hpp"

namespace obb {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Fills in one shape's fields, narrowing each to T as the last step.
template <class T>
class ShapeWriter {
 public:
  explicit ShapeWriter(T* shape) : shape_(shape) {}

  void write(Box<T> box, Form form) {
    const bool solid = box.is_rbox()           ? write_rbox(box, form)
                       : form == Form::upright ? write_hbox(box)
                                               : write_polygon(box);
    if (!solid) clear_envelope();
  }

  void clear_envelope() { set_envelope(kInfinity, kInfinity, -kInfinity, -kInfinity); }

 private:
  // Each of these returns whether the shape has area.
  bool write_hbox(Box<T> box) {
    // In T, as the kernel will measure the intersection: a box within another then gives 1.
    const T width = box.numbers[2] - box.numbers[0], height = box.numbers[3] - box.numbers[1];
    set_envelope(box[0], box[1], box[2], box[3]);
    set_size(width * height, width + height);
    return width > 0 && height > 0;
  }

  bool write_rbox(Box<T> box, Form form) {
    const double width = box[2], height = box[3], cos = std::cos(box[4]), sin = std::sin(box[4]);
    const double reach_x = (width * std::abs(cos) + height * std::abs(sin)) / 2;
    const double reach_y = (width * std::abs(sin) + height * std::abs(cos)) / 2;
    const auto padded = [](double centre, double reach) {
      return reach + (std::abs(centre) + reach) * (4 * Precision<T>::roundoff);
    };
    const double pad_x = padded(box[0], reach_x), pad_y = padded(box[1], reach_y);
    set_envelope(box[0] - pad_x, box[1] - pad_y, box[0] + pad_x, box[1] + pad_y);
    set_point(kOriginX, box[0], box[1]);
    // Padded bounding boxes can intersect across a gap, which then counts in the pair's size.
    const double slack = 2 * ((pad_x - reach_x) + (pad_y - reach_y));
    if (form == Form::rotated) {
      set_size(width * height, width + height + slack);
      set_point(kHalfWidth, width / 2, height / 2);
      set_point(kCos, cos, sin);
    } else {
      set_size(width * height, 2 * (reach_x + reach_y) + slack);
      shape_[kShear * kBlock] = 0;
      for (int i = 0; i < 4; ++i) {
        const double along = width * kAlong[i], across = height * kAcross[i];
        set_point(kOutline + 2 * i, along * cos - across * sin, along * sin + across * cos);
      }
    }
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
    set_envelope(left, top, right, bottom);
    set_point(kOriginX, origin_x, origin_y);
    set_shear();
    set_size(std::abs(area), span);
    const bool beyond_rounding = std::abs(area) > 1e-12 * span * span;
    return beyond_rounding || has_area(box);
  }

  // Shears to make an edge at the origin vertical, if it is steep enough that coordinates hardly
  // grow.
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

  void set_envelope(double left, double top, double right, double bottom) {
    set_point(kLeft, left, top);
    set_point(kRight, right, bottom);
  }

  void set_point(int field, double first, double second) {
    shape_[field * kBlock] = static_cast<T>(first);
    shape_[(field + 1) * kBlock] = static_cast<T>(second);
  }

  T* shape_;
};

int field_count(Form form, int corners) {
  return form == Form::upright   ? kSpan + 1
         : form == Form::rotated ? kSin + 1
                                 : kOutline + 2 * corners;
}

}  // namespace

template <class T>
Blocks<T>::Blocks(std::size_t slots, int fields)
    : count_((slots + kBlock - 1) / kBlock),
      fields_(fields),
      columns_(allocate<Column>(count_ * fields)) {
  if (slots % kBlock) std::fill_n(&columns_[(count_ - 1) * fields], fields, Column{});
  for (std::size_t i = slots; i < count_ * kBlock; ++i) ShapeWriter<T>(slot(i)).clear_envelope();
}

template <class T>
Shapes<T>::Shapes(Boxes<T> boxes, Form form, std::size_t threads, const std::uint32_t* order,
                  std::size_t count)
    : Blocks<T>(count, field_count(form, boxes[0].corners())), boxes_(boxes), order_(order) {
  parallel_for(count, 4096, threads, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      if (order && i + kBlock < end) prefetch(box(i + kBlock).numbers, boxes.width);
      ShapeWriter<T>(this->slot(i)).write(box(i), form);
    }
  });
}

template class Blocks<float>;
template class Blocks<double>;
template class Shapes<float>;
template class Shapes<double>;

}  // namespace obb

// Boxes prepared for the kernels: trigonometry, area and bounding box are computed once per box.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "boxes.hpp"
#include "kernels.hpp"
#include "memory.hpp"

namespace obb {

// Memory in the layout of kernels.hpp. Slots past the last one in use intersect nothing.
template <class T>
class Blocks {
 public:
  Blocks(std::size_t slots, int fields);

  std::size_t count() const { return count_; }
  std::size_t stride() const { return fields_ * kBlock; }
  T* block(std::size_t i) const { return first_ + i * stride(); }
  T* slot(std::size_t i) const { return block(i / kBlock) + i % kBlock; }

  void prefetch_block(std::size_t i) const {
    for (int field = 0; field < fields_; ++field) prefetch(block(i) + field * kBlock, kBlock);
  }

 private:
  std::size_t count_;
  int fields_;
  std::unique_ptr<T[]> memory_;
  T* first_;  // Aligned to a cache line. An aligned allocation would be slow for a few shapes.
};

// The form in which shapes are stored, and the kernels that prepare them.
template <class T>
struct Layout {
  const Kernels<T>& kernels;
  Form form;
  double max_distance;  // For ProbIoU, the largest Bhattacharyya distance that passes the cutoff.
};

template <class T>
class Shapes : public Blocks<T> {
 public:
  // Slot i, below `count`, holds box order[i]. `boxes` and `order` must outlive this object.
  Shapes(Boxes<T> boxes, Layout<T> layout, std::size_t threads, const std::uint32_t* order,
         std::size_t count);
  Shapes(Boxes<T> boxes, Layout<T> layout, std::size_t threads)
      : Shapes(boxes, layout, threads, nullptr, boxes.count) {}

  std::size_t row(std::size_t slot) const { return order_ ? order_[slot] : slot; }
  Box<T> box(std::size_t slot) const { return boxes_[row(slot)]; }

 private:
  Boxes<T> boxes_;
  const std::uint32_t* order_;
};

}  // namespace obb

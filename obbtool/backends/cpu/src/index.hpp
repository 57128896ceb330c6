// A packed R-tree from which shapes can be removed. Its leaves are the kernels' own blocks, so a
// search hands them whole vectors and gathers nothing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "measure.hpp"
#include "spatial_order.hpp"

namespace obb {

template <class T>
class Index {
 public:
  // There must be at least one box.
  Index(Boxes<T> boxes, const Measure<T>& measure, std::size_t threads)
      : measure_(measure),
        order_(spatial_order(boxes)),
        shapes_(boxes, measure.form, threads, order_.data(), boxes.count) {
    present_.push_back(first_slots(boxes.count));
    for (const Blocks<T>* below = &shapes_; below->count() > 1; below = &nodes_.back()) {
      present_.push_back(first_slots(below->count()));
      nodes_.push_back(enclose(*below));
    }
  }

  const Shapes<T>& shapes() const { return shapes_; }

  bool holds(std::size_t slot) const { return present_[0][slot / kBlock] >> slot % kBlock & 1; }

  // Empty branches are removed too, so a cluster of suppressed boxes is never searched again.
  void remove(std::size_t slot) {
    for (std::vector<Mask>& level : present_) {
      if (level[slot / kBlock] &= ~(Mask{1} << slot % kBlock)) return;
      slot /= kBlock;
    }
  }

  // Calls found(slot, overlap) for each shape here that overlaps the probe by more than the
  // cutoff, for as long as that returns true; and tells whether it always did. It may remove that
  // slot.
  template <class Found>
  bool search(const Shapes<T>& probes, std::size_t probe, const Found& found) const {
    return descend(nodes_.size(), 0, probes, probe, found);
  }

 private:
  template <class Found>
  bool descend(std::size_t level, std::size_t block, const Shapes<T>& probes, std::size_t probe,
               const Found& found) const {
    const Mask present = present_[level][block];
    const std::size_t first = block * kBlock;
    if (level == 0) {
      T overlaps[kBlock];
      const Mask above = measure_.one_to_block(probes, probe, shapes_, block, present, overlaps);
      return all_lanes(above, [&](int lane) { return found(first + lane, overlaps[lane]); });
    }
    const Mask near = measure_.kernels.meeting(probes.slot(probe), nodes_[level - 1].block(block));
    return all_lanes(near & present, [&](int lane) {
      return descend(level - 1, first + lane, probes, probe, found);
    });
  }

  static std::vector<Mask> first_slots(std::size_t count) {
    std::vector<Mask> masks(count / kBlock, kWholeBlock);
    if (count % kBlock) masks.push_back((Mask{1} << count % kBlock) - 1);
    return masks;
  }

  // Builds the parent level: a slot for each block, with the bounding box of all its shapes.
  static Blocks<T> enclose(const Blocks<T>& below) {
    Blocks<T> above(below.count(), kBottom + 1);
    for (std::size_t i = 0; i < below.count(); ++i) {
      for (int field = kLeft; field <= kBottom; ++field) {
        const T* sides = below.block(i) + field * kBlock;
        T outermost = sides[0];
        for (int lane = 1; lane < kBlock; ++lane) {
          outermost =
              field < kRight ? std::min(outermost, sides[lane]) : std::max(outermost, sides[lane]);
        }
        above.slot(i)[field * kBlock] = outermost;
      }
    }
    return above;
  }

  const Measure<T>& measure_;
  const std::vector<std::uint32_t> order_;
  const Shapes<T> shapes_;
  std::vector<Blocks<T>> nodes_;            // From the leaves' parents up to the root.
  std::vector<std::vector<Mask>> present_;  // By level, from the leaves up, and by block.
};

}  // namespace obb

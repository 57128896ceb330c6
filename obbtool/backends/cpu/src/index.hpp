// A packed R-tree from which shapes can be removed. Its leaves are the blocks that the kernels
// read, so a search passes whole vectors to them and does not have to gather shapes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "measure.hpp"
#include "spatial_order.hpp"
#include "strips.hpp"

namespace obb {

template <class T>
class Index {
 public:
  // There must be at least one box.
  Index(Boxes<T> boxes, const Measure<T>& measure, std::size_t threads)
      : measure_(measure),
        count_(boxes.count),
        order_(boxes.count > kFewShapes ? spatial_order(boxes) : std::vector<std::uint32_t>()),
        shapes_(boxes, measure, threads, order_.empty() ? nullptr : order_.data(), boxes.count),
        present_(make_masks(boxes.count)) {
    if (order_.empty()) return;
    for (const Blocks<T>* below = &shapes_; below->count() > 1; below = &levels_.back().bounds) {
      levels_.push_back({parent_bounds(*below), make_masks(below->count()), {}});
    }
    if (has_thin_diagonals(boxes.count)) add_strips(boxes.count);
  }

  const Shapes<T>& shapes() const { return shapes_; }

  // The slot of each row, in the order of `ranking` if there is one.
  std::vector<std::uint32_t> slots_of(const std::int64_t* ranking) const {
    std::vector<std::uint32_t> slots(count_);
    for (std::uint32_t slot = 0; slot < count_; ++slot) slots[shapes_.row(slot)] = slot;
    if (!ranking) return slots;
    std::vector<std::uint32_t> ranked(count_);
    for (std::size_t i = 0; i < count_; ++i) ranked[i] = slots[ranking[i]];
    return ranked;
  }

  bool contains(std::size_t slot) const { return present_[slot / kBlock] >> slot % kBlock & 1; }

  // Empty branches are removed too, so a cluster of suppressed boxes is never searched again.
  void remove(std::size_t slot) {
    const auto clear_and_test_empty = [&](std::vector<Mask>& present) {
      const Mask bit = Mask{1} << slot % kBlock;
      return !(present[slot /= kBlock] &= ~bit);
    };
    if (!clear_and_test_empty(present_)) return;
    for (Level& level : levels_) {
      if (!clear_and_test_empty(level.present)) return;
    }
  }

  // Calls on_overlap(slot, overlap) for each shape in the index that overlaps the probe by more
  // than the cutoff. The callback may remove that slot. If it returns false, the search stops and
  // returns false.
  template <class Callback>
  bool search(const Shapes<T>& probes, std::size_t probe, const Callback& on_overlap) const {
    if (!levels_.empty()) {
      T bounds[(kBottom + 1) * kBlock];
      measure_.write_inner_bounds(probes.slot(probe), bounds);
      return descend(levels_.size() - 1, 0, bounds, probes, probe, on_overlap);
    }
    for (std::size_t block = 0; block < present_.size(); ++block) {
      if (present_[block] && !search_leaf(block, probes, probe, on_overlap)) return false;
    }
    return true;
  }

 private:
  static constexpr std::size_t kFewShapes = 8 * kBlock;  // Up to this many need no tree.

  // One level of the tree, with a node for each block of the level below.
  struct Level {
    Blocks<T> bounds;
    std::vector<Mask> present;
    std::vector<Strip> strips;  // Empty unless there are thin diagonal shapes.
  };

  template <class Callback>
  bool search_leaf(std::size_t block, const Shapes<T>& probes, std::size_t probe,
                   const Callback& on_overlap) const {
    T overlaps[kBlock];
    const Mask above =
        measure_.one_to_block(probes, probe, shapes_, block, present_[block], overlaps);
    return all_lanes(above,
                     [&](int lane) { return on_overlap(block * kBlock + lane, overlaps[lane]); });
  }

  template <class Callback>
  bool descend(std::size_t height, std::size_t block, const T* bounds, const Shapes<T>& probes,
               std::size_t probe, const Callback& on_overlap) const {
    const Level& level = levels_[height];
    const Mask near = measure_.kernels.intersecting_bounds(bounds, level.bounds.block(block));
    return all_lanes(near & level.present[block], [&](int lane) {
      const std::size_t node = block * kBlock + lane;
      if (!level.strips.empty()) {
        const Strip& strip = level.strips[node];
        if (!strip.intersects(ShapeView<T>(probes, probe, measure_.form).project(strip)))
          return true;
      }
      return height ? descend(height - 1, node, bounds, probes, probe, on_overlap)
                    : search_leaf(node, probes, probe, on_overlap);
    });
  }

  ShapeView<T> view(std::size_t slot) const { return {shapes_, slot, measure_.form}; }

  // Samples the first shape of each block. If the sample misses them all, there are too few thin
  // diagonal shapes to cost much time.
  bool has_thin_diagonals(std::size_t count) const {
    if (measure_.form == Form::axis_aligned) return false;
    std::size_t thin_count = 0;
    for (std::size_t slot = 0; slot < count; slot += kBlock)
      thin_count += view(slot).is_thin_diagonal();
    return thin_count * thin_count > shapes_.count();
  }

  // Gives each node a strip that contains all its shapes, and is parallel to the longest of them.
  void add_strips(std::size_t count) {
    std::size_t node_size = 1;
    for (Level& level : levels_) {
      node_size *= kBlock;
      for (std::size_t begin = 0; begin < count; begin += node_size) {
        const std::size_t end = std::min(begin + node_size, count);
        std::size_t longest = begin;
        for (std::size_t slot = begin; slot < end; ++slot) {
          if (view(slot).length() > view(longest).length()) longest = slot;
        }
        Strip& strip = level.strips.emplace_back(view(longest).direction());
        for (std::size_t slot = begin; slot < end; ++slot) strip.widen(view(slot).project(strip));
      }
    }
  }

  static std::vector<Mask> make_masks(std::size_t count) {
    std::vector<Mask> masks((count + kBlock - 1) / kBlock, kWholeBlock);
    if (count % kBlock) masks.back() = (Mask{1} << count % kBlock) - 1;
    return masks;
  }

  // Builds the parent level: a slot for each block, with the bounding box of all its shapes.
  static Blocks<T> parent_bounds(const Blocks<T>& below) {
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
  const std::size_t count_;
  const std::vector<std::uint32_t> order_;
  const Shapes<T> shapes_;
  std::vector<Mask> present_;  // One mask for each block of shapes.
  std::vector<Level> levels_;  // From the leaves' parents up to the root.
};

}  // namespace obb

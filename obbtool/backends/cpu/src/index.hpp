// A packed R-tree from which shapes can be removed. Its leaves are the kernels' own blocks, so a
// search hands them whole vectors and gathers nothing.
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
        order_(boxes.count > kFewShapes ? spatial_order(boxes) : std::vector<std::uint32_t>()),
        shapes_(boxes, measure, threads, order_.empty() ? nullptr : order_.data(), boxes.count),
        present_(first_slots(boxes.count)) {
    if (order_.empty()) return;
    for (const Blocks<T>* below = &shapes_; below->count() > 1; below = &levels_.back().bounds) {
      levels_.push_back({enclose(*below), first_slots(below->count()), {}});
    }
    if (has_slivers(boxes.count)) add_strips(boxes.count);
  }

  const Shapes<T>& shapes() const { return shapes_; }

  bool holds(std::size_t slot) const { return present_[slot / kBlock] >> slot % kBlock & 1; }

  // Empty branches are removed too, so a cluster of suppressed boxes is never searched again.
  void remove(std::size_t slot) {
    const auto empties = [&](std::vector<Mask>& present) {
      const Mask own = Mask{1} << slot % kBlock;
      return !(present[slot /= kBlock] &= ~own);
    };
    if (!empties(present_)) return;
    for (Level& level : levels_) {
      if (!empties(level.present)) return;
    }
  }

  // Calls found(slot, overlap) for each shape here that overlaps the probe by more than the
  // cutoff, for as long as that returns true; and tells whether it always did. It may remove that
  // slot.
  template <class Found>
  bool search(const Shapes<T>& probes, std::size_t probe, const Found& found) const {
    if (!levels_.empty()) return descend(levels_.size() - 1, 0, probes, probe, found);
    for (std::size_t block = 0; block < present_.size(); ++block) {
      if (present_[block] && !search_leaf(block, probes, probe, found)) return false;
    }
    return true;
  }

 private:
  static constexpr std::size_t kFewShapes = 8 * kBlock;  // These are searched without a tree.

  // A node for each block of the level below.
  struct Level {
    Blocks<T> bounds;
    std::vector<Mask> present;
    std::vector<Strip> strips;  // Empty unless there are slivers.
  };

  template <class Found>
  bool search_leaf(std::size_t block, const Shapes<T>& probes, std::size_t probe,
                   const Found& found) const {
    T overlaps[kBlock];
    const Mask above =
        measure_.one_to_block(probes, probe, shapes_, block, present_[block], overlaps);
    return all_lanes(above, [&](int lane) { return found(block * kBlock + lane, overlaps[lane]); });
  }

  template <class Found>
  bool descend(std::size_t height, std::size_t block, const Shapes<T>& probes, std::size_t probe,
               const Found& found) const {
    const Level& level = levels_[height];
    const Mask near = measure_.kernels.meeting(probes.slot(probe), level.bounds.block(block));
    return all_lanes(near & level.present[block], [&](int lane) {
      const std::size_t node = block * kBlock + lane;
      if (!level.strips.empty()) {
        const Strip& strip = level.strips[node];
        if (!strip.meets(Outlined<T>(probes, probe, measure_.form).across(strip))) return true;
      }
      return height ? descend(height - 1, node, probes, probe, found)
                    : search_leaf(node, probes, probe, found);
    });
  }

  Outlined<T> outlined(std::size_t slot) const { return {shapes_, slot, measure_.form}; }

  // By the first shape of each block. So few that they are all missed cannot cost much.
  bool has_slivers(std::size_t count) const {
    if (measure_.form == Form::upright) return false;
    std::size_t slivers = 0;
    for (std::size_t slot = 0; slot < count; slot += kBlock) slivers += outlined(slot).is_sliver();
    return slivers * slivers > shapes_.count();
  }

  // Each node gets the strip along its longest shape that holds all of its shapes.
  void add_strips(std::size_t count) {
    std::size_t each = 1;
    for (Level& level : levels_) {
      each *= kBlock;
      for (std::size_t begin = 0; begin < count; begin += each) {
        const std::size_t end = std::min(begin + each, count);
        std::size_t longest = begin;
        for (std::size_t slot = begin; slot < end; ++slot) {
          if (outlined(slot).length() > outlined(longest).length()) longest = slot;
        }
        Strip& strip = level.strips.emplace_back(outlined(longest).direction());
        for (std::size_t slot = begin; slot < end; ++slot)
          strip.widen(outlined(slot).across(strip));
      }
    }
  }

  static std::vector<Mask> first_slots(std::size_t count) {
    std::vector<Mask> masks((count + kBlock - 1) / kBlock, kWholeBlock);
    if (count % kBlock) masks.back() = (Mask{1} << count % kBlock) - 1;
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
  std::vector<Mask> present_;  // By block of shapes.
  std::vector<Level> levels_;  // From the leaves' parents up to the root.
};

}  // namespace obb

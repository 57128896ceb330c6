// The slow path, for very thin or tiny boxes and extreme scales: one pair at a time, in as much
// precision as it needs.
#pragma once

#include "boxes.hpp"
#include "kernels.hpp"

namespace obb {

// Both boxes must have area.
template <class T>
T careful_overlap(Box<T> a, Box<T> b, Mode mode);

template <class T>
bool has_area(Box<T> box);

}  // namespace obb

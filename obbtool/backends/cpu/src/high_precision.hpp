// The slow path, for very thin or tiny boxes and extreme scales. It computes one pair at a time, in
// as much precision as that pair needs.
#pragma once

#include "boxes.hpp"
#include "kernels.hpp"

namespace obb {

// The overlap of one pair. Both boxes must have a non-zero area.
template <class T>
T precise_overlap(Box<T> a, Box<T> b, Mode mode);

template <class T>
bool has_area(Box<T> box);

}  // namespace obb

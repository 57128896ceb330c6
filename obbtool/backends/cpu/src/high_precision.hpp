// The slow path, for slivers, specks and extreme scales: one pair at a time, in as many digits as
// it takes.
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

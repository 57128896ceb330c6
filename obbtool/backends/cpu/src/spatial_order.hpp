// An order in which boxes that are close, and alike in size, come together.
#pragma once

#include <cstdint>
#include <vector>

#include "boxes.hpp"

namespace obb {

template <class T>
std::vector<std::uint32_t> spatial_order(Boxes<T> boxes);

}  // namespace obb

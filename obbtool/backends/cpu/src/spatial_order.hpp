// An order that puts boxes together if they are close and of similar size.
#pragma once

#include <cstdint>
#include <vector>

#include "boxes.hpp"

namespace obb {

template <class T>
std::vector<std::uint32_t> spatial_order(Boxes<T> boxes);

}  // namespace obb

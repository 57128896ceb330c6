// The derivatives of an overlap by a box's numbers. docs/training.md gives the method.
#pragma once

#include <cstddef>

#include "boxes.hpp"
#include "kernels.hpp"

namespace obb {

// For row i of `a` with row i of `b`, whose overlap is values[i]. Each output has the shape of its
// side, and must start as zeros. One that is null is not computed.
template <class T>
void overlap_slopes(Boxes<T> a, Boxes<T> b, const T* values, Mode mode, std::size_t threads,
                    T* by_a, T* by_b);

}  // namespace obb

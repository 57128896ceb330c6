// The gradients of an overlap with respect to a box's numbers. docs/training.md gives the method.
#pragma once

#include <cstddef>

#include "boxes.hpp"
#include "kernels.hpp"

namespace obb {

// The gradients for row i of `a` with row i of `b`, whose overlap is values[i]. Each output has the
// shape of its boxes, and must start as zeros. A null output is not computed.
template <class T>
void overlap_gradients(Boxes<T> a, Boxes<T> b, const T* values, Mode mode, std::size_t threads,
                       T* grad_a, T* grad_b);

}  // namespace obb

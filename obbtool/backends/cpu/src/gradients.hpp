// The gradients of overlaps and losses with respect to a box's numbers. docs/training.md gives the
// method.
#pragma once

#include <cstddef>

#include "boxes.hpp"
#include "loss_kernels.hpp"

namespace obb {

// The gradients for row i of `a` with row i of `b`, whose overlap is values[i]. Each output has the
// shape of its boxes, and must start as zeros. A null output is not computed.
template <class T>
void overlap_gradients(Boxes<T> a, Boxes<T> b, const T* values, Mode mode, std::size_t threads,
                       T* grad_a, T* grad_b);

// The losses of row i of `a` with row i of `b`, and their gradients. Both sides are hboxes or
// rboxes. The Gaussian losses do not use `overlaps`. A null output is not computed.
template <class T>
void rectangle_losses(Boxes<T> a, Boxes<T> b, const T* overlaps, Loss loss, Mode mode,
                      const InstructionSet& set, std::size_t threads, T* losses, T* grad_a,
                      T* grad_b);

}  // namespace obb

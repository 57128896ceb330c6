// Overlap matrices and aligned overlaps. `out` must be filled with zeros beforehand.
#pragma once

#include "measure.hpp"

namespace obb {

template <class T>
void overlap_matrix(Boxes<T> a, Boxes<T> b, const Measure<T>& measure, std::size_t threads, T* out);

template <class T>
void overlap_aligned(Boxes<T> a, Boxes<T> b, const Measure<T>& measure, std::size_t threads,
                     T* out);

}  // namespace obb

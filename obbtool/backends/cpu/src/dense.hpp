// Overlap matrices and aligned overlaps.
#pragma once

#include "measure.hpp"

namespace obb {

// If `out` is zeroed already, the parts where no boxes meet are never touched.
template <class T>
void overlap_matrix(Boxes<T> a, Boxes<T> b, const Measure<T>& measure, std::size_t threads,
                    bool is_zeroed, T* out);

template <class T>
void overlap_aligned(Boxes<T> a, Boxes<T> b, const Measure<T>& measure, std::size_t threads,
                     T* out);

}  // namespace obb

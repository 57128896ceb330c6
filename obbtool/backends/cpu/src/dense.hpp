// Overlap matrices and aligned overlaps.
#pragma once

#include "measure.hpp"

namespace obb {

// If `out` is already zeroed, the parts where no boxes intersect are never written.
template <class T>
void overlap_matrix(Boxes<T> a, Boxes<T> b, const Measure<T>& measure, std::size_t threads,
                    bool is_zeroed, T* out);

template <class T>
void overlap_aligned(Boxes<T> a, Boxes<T> b, const Measure<T>& measure, std::size_t threads,
                     T* out);

}  // namespace obb

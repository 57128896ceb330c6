#include "dense.hpp"

#include <algorithm>

#include "threads.hpp"

namespace obb {
namespace {

// Calls fill(block, target) along a row of `length` overlaps, whose last block may be short.
template <class T, class Fill>
void fill_row(T* row, std::size_t length, const Fill& fill) {
  const std::size_t whole = length / kBlock;
  for (std::size_t block = 0; block < whole; ++block) fill(block, row + block * kBlock);
  if (length % kBlock) {
    T last[kBlock] = {};
    if (fill(whole, last)) std::copy_n(last, length % kBlock, row + whole * kBlock);
  }
}

}  // namespace

template <class T>
void overlap_matrix(Boxes<T> a, Boxes<T> b, const Measure<T>& measure, std::size_t threads,
                    T* out) {
  if (!a.count || !b.count) return;
  // Use only as many threads as the work justifies. In a large matrix a piece spans whole huge
  // pages, so that two threads do not both clear the same one.
  threads = std::min(threads, a.count * b.count / 8192 + 1);
  const std::size_t pairs =
      std::clamp<std::size_t>(a.count * b.count / threads / 16, 1024, 1 << 21);
  const Shapes<T> columns(b, measure.form, threads);
  parallel_for(a.count, pairs / b.count + 1, threads, [&](std::size_t begin, std::size_t end) {
    const Shapes<T> rows(a.slice(begin, end), measure.form, 1);
    for (std::size_t i = 0; i < end - begin; ++i) {
      fill_row(out + (begin + i) * b.count, b.count, [&](std::size_t block, T* target) {
        return measure.one_to_block(rows, i, columns, block, kWholeBlock, target);
      });
    }
  });
}

template <class T>
void overlap_aligned(Boxes<T> a, Boxes<T> b, const Measure<T>& measure, std::size_t threads,
                     T* out) {
  parallel_for(a.count, 1024, threads, [&](std::size_t begin, std::size_t end) {
    const Shapes<T> left(a.slice(begin, end), measure.form, 1);
    const Shapes<T> right(b.slice(begin, end), measure.form, 1);
    fill_row(out + begin, end - begin, [&](std::size_t block, T* target) {
      return measure.block_to_block(left, right, block, target);
    });
  });
}

#define OBB_INSTANTIATE(T)                                                              \
  template void overlap_matrix(Boxes<T>, Boxes<T>, const Measure<T>&, std::size_t, T*); \
  template void overlap_aligned(Boxes<T>, Boxes<T>, const Measure<T>&, std::size_t, T*);
OBB_INSTANTIATE(float)
OBB_INSTANTIATE(double)

}  // namespace obb

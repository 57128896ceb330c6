#include "dense.hpp"

#include <algorithm>

#include "threads.hpp"

namespace obb {

template <class T>
void overlap_matrix(Boxes<T> a, Boxes<T> b, const Measure<T>& measure, std::size_t threads,
                    bool is_zeroed, T* out) {
  if (!a.count || !b.count) return;
  // Use only as many threads as the work needs. In a large matrix, each piece covers whole huge
  // pages, so that two threads do not both zero the same page.
  threads = std::min(threads, a.count * b.count / 8192 + 1);
  const std::size_t pairs =
      std::clamp<std::size_t>(a.count * b.count / threads / 16, 1024, 1 << 21);
  const Shapes<T> columns(b, measure, threads);
  const std::size_t full_blocks = b.count / kBlock, rest = b.count % kBlock;
  parallel_for(a.count, pairs / b.count + 1, threads, [&](std::size_t begin, std::size_t end) {
    const Shapes<T> rows(a.slice(begin, end), measure, 1);
    for (std::size_t i = 0; i < end - begin; ++i) {
      T *const row = out + (begin + i) * b.count, last[kBlock] = {};
      if (full_blocks) measure.one_to_row(rows, i, columns, full_blocks, is_zeroed, row);
      if (rest &&
          (measure.one_to_block(rows, i, columns, full_blocks, kWholeBlock, last) || !is_zeroed)) {
        std::copy_n(last, rest, row + full_blocks * kBlock);
      }
    }
  });
}

template <class T>
void overlap_aligned(Boxes<T> a, Boxes<T> b, const Measure<T>& measure, std::size_t threads,
                     T* out) {
  // Each piece covers whole pages of the output. It is processed in parts that fit in the L1 cache.
  constexpr std::size_t kPart = 8 * kBlock;
  const std::size_t piece = std::clamp<std::size_t>(a.count / threads / 4, 4096, 1 << 18);
  parallel_for(a.count, piece, threads, [&](std::size_t begin, std::size_t end) {
    for (; begin < end; begin += kPart) {
      const std::size_t count = std::min(kPart, end - begin);
      const Shapes<T> left(a.slice(begin, begin + count), measure, 1);
      const Shapes<T> right(b.slice(begin, begin + count), measure, 1);
      T overlaps[kPart] = {};
      for (std::size_t block = 0; block < left.count(); ++block) {
        measure.block_to_block(left, right, block, overlaps + block * kBlock);
      }
      std::copy_n(overlaps, count, out + begin);
    }
  });
}

#define OBB_INSTANTIATE(T)                                                                    \
  template void overlap_matrix(Boxes<T>, Boxes<T>, const Measure<T>&, std::size_t, bool, T*); \
  template void overlap_aligned(Boxes<T>, Boxes<T>, const Measure<T>&, std::size_t, T*);
OBB_INSTANTIATE(float)
OBB_INSTANTIATE(double)

}  // namespace obb

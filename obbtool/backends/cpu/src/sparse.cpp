#include "sparse.hpp"

#include <atomic>
#include <mutex>
#include <numeric>

#include "contest.hpp"
#include "index.hpp"
#include "threads.hpp"

namespace obb {
namespace {

constexpr std::size_t kRowsPerThread = 1024;  // Fewer would not repay starting one.

// Calls work(group, threads) for each group. A group that holds much of the input gets a like
// share of the threads for its own use.
template <class T, class Work>
void for_each_group(Groups<T> groups, std::size_t threads, const Work& work) {
  const std::size_t rows = groups.boxes.count;
  if (!rows) return;
  threads = std::min(threads, rows / kRowsPerThread + 1);
  const std::size_t grain = groups.count / threads / 64 + 1;
  parallel_for(groups.count, grain, threads, [&](std::size_t begin, std::size_t end) {
    for (std::size_t g = begin; g < end; ++g) {
      if (groups[g].count) work(g, (groups[g].count * threads + rows / 2) / rows);
    }
  });
}

template <class Item>
void append(std::vector<Item>& all, const std::vector<Item>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

}  // namespace

template <class T>
Pairs<T> overlap_pairs(Groups<T> a, Groups<T> b, const Measure<T>& measure, std::size_t limit,
                       std::size_t threads) {
  Pairs<T> all;
  std::mutex guard;
  std::atomic<std::size_t> total{0};
  for_each_group(a, threads, [&](std::size_t g, std::size_t share) {
    if (!b[g].count || total > limit) return;
    const Index<T> index(b[g], measure, share);
    parallel_for(a[g].count, kRowsPerThread, share, [&](std::size_t begin, std::size_t end) {
      const Shapes<T> probes(a[g].slice(begin, end), measure.form, 1);
      Pairs<T> found;
      for (std::size_t probe = 0; probe < end - begin && total + found.a.size() <= limit; ++probe) {
        index.search(probes, probe, [&](std::size_t slot, T overlap) {
          found.a.push_back(a.starts[g] + begin + probe);
          found.b.push_back(b.starts[g] + index.shapes().row(slot));
          found.overlap.push_back(overlap);
          return true;
        });
      }
      const std::lock_guard<std::mutex> lock(guard);
      total += found.a.size();
      append(all.a, found.a);
      append(all.b, found.b);
      append(all.overlap, found.overlap);
    });
  });
  return all;
}

template <class T>
void suppress(Groups<T> groups, const Measure<T>& measure, Cutoffs<T> cutoffs, std::size_t threads,
              std::int64_t* suppressor) {
  std::iota(suppressor, suppressor + groups.boxes.count, std::int64_t{0});
  for_each_group(groups, threads, [&](std::size_t g, std::size_t share) {
    const std::int64_t first = groups.starts[g];
    if (groups[g].count == 1) return;
    Contest<T>(groups[g], measure, cutoffs, share, first, suppressor + first).run();
  });
}

#define OBB_INSTANTIATE(T)                                                              \
  template Pairs<T> overlap_pairs(Groups<T>, Groups<T>, const Measure<T>&, std::size_t, \
                                  std::size_t);                                         \
  template void suppress(Groups<T>, const Measure<T>&, Cutoffs<T>, std::size_t, std::int64_t*);
OBB_INSTANTIATE(float)
OBB_INSTANTIATE(double)

}  // namespace obb

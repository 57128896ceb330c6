#include "sparse.hpp"

#include <atomic>
#include <deque>
#include <mutex>
#include <numeric>

#include "index.hpp"
#include "memory.hpp"
#include "nms_index.hpp"
#include "soft_nms_index.hpp"
#include "threads.hpp"

namespace obb {
namespace {

constexpr std::size_t kRowsPerThread = 1024;  // Fewer rows are not worth a thread.
constexpr std::size_t kCachedRows = 4096;

// Calls work(group, threads) for each group. A group that holds much of the input gets a
// proportional number of threads.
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

template <class T>
struct Pair {
  std::uint32_t a, b;
  T overlap;
};

// Sorts pairs by `a`, with a stable counting sort.
template <class T>
Pairs<T> sort_by_a(const std::deque<Pair<T>>& found, std::size_t rows) {
  std::vector<std::size_t> next(rows + 1);
  for (const Pair<T>& pair : found) ++next[pair.a + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  Pairs<T> all{found.size(), allocate<std::int64_t>(found.size()),
               allocate<std::int64_t>(found.size()), allocate<T>(found.size())};
  for (const Pair<T>& pair : found) {
    const std::size_t k = next[pair.a]++;
    all.a[k] = pair.a, all.b[k] = pair.b, all.overlap[k] = pair.overlap;
  }
  return all;
}

}  // namespace

template <class T>
Pairs<T> overlap_pairs(Groups<T> a, Groups<T> b, const Measure<T>& measure, std::size_t limit,
                       std::size_t threads) {
  std::deque<Pair<T>> all;
  std::mutex guard;
  std::atomic<std::size_t> total{0};
  for_each_group(a, threads, [&](std::size_t g, std::size_t group_threads) {
    if (!b[g].count || total > limit) return;
    const Index<T> index(b[g], measure, group_threads);
    // Nearby boxes are searched together, so that the nodes they need stay in cache.
    const auto order =
        b[g].count > kCachedRows ? spatial_order(a[g]) : std::vector<std::uint32_t>();
    parallel_for(
        a[g].count, kRowsPerThread, group_threads, [&](std::size_t begin, std::size_t end) {
          if (total > limit) return;
          const Shapes<T> probes = order.empty()
                                       ? Shapes<T>(a[g].slice(begin, end), measure, 1)
                                       : Shapes<T>(a[g], measure, 1, &order[begin], end - begin);
          const std::size_t first_a = a.starts[g] + (order.empty() ? begin : 0),
                            first_b = b.starts[g];
          std::vector<Pair<T>> found;
          for (std::size_t probe = 0; probe < end - begin && total + found.size() <= limit;
               ++probe) {
            const std::size_t before = found.size();
            index.search(probes, probe, [&](std::size_t slot, T overlap) {
              found.push_back({static_cast<std::uint32_t>(first_a + probes.row(probe)),
                               static_cast<std::uint32_t>(first_b + index.shapes().row(slot)),
                               overlap});
              return true;
            });
            std::sort(found.begin() + before, found.end(),
                      [](const auto& p, const auto& q) { return p.b < q.b; });
          }
          const std::lock_guard<std::mutex> lock(guard);
          total += found.size();
          all.insert(all.end(), found.begin(), found.end());
        });
  });
  return sort_by_a(all, a.boxes.count);
}

template <class T>
void suppress(Groups<T> groups, const Measure<T>& measure, Cutoffs<T> cutoffs, bool is_fast,
              std::size_t threads, std::int64_t* suppressor) {
  std::iota(suppressor, suppressor + groups.boxes.count, std::int64_t{0});
  for_each_group(groups, threads, [&](std::size_t g, std::size_t group_threads) {
    const std::int64_t first = groups.starts[g];
    if (groups[g].count == 1) return;
    if (is_fast)
      return fast_nms(groups[g], groups.ranking, measure, group_threads, first, suppressor + first);
    GreedyNms<T>(groups[g], groups.ranking, measure.with_cutoff_margin(), cutoffs, group_threads,
                 first, suppressor + first)
        .run();
  });
}

template <class T>
void soft_nms(Groups<T> groups, const Measure<T>& measure, Decay decay, const double* scores,
              std::size_t threads, double* decayed, std::int64_t* suppressor) {
  std::iota(suppressor, suppressor + groups.boxes.count, std::int64_t{0});
  std::copy_n(scores, groups.boxes.count, decayed);
  for_each_group(groups, threads, [&](std::size_t g, std::size_t group_threads) {
    const std::int64_t first = groups.starts[g];
    if (groups[g].count == 1) return;
    SoftNms<T>(groups[g], measure, scores + first, group_threads)
        .run(decay, first, decayed + first, suppressor + first);
  });
}

#define OBB_INSTANTIATE(T)                                                                         \
  template void soft_nms(Groups<T>, const Measure<T>&, Decay, const double*, std::size_t, double*, \
                         std::int64_t*);                                                           \
  template Pairs<T> overlap_pairs(Groups<T>, Groups<T>, const Measure<T>&, std::size_t,            \
                                  std::size_t);                                                    \
  template void suppress(Groups<T>, const Measure<T>&, Cutoffs<T>, bool, std::size_t,              \
                         std::int64_t*);
OBB_INSTANTIATE(float)
OBB_INSTANTIATE(double)

}  // namespace obb

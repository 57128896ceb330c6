// Threads that exist for one call only. A thread pool would make a forked child process hang.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace obb {

// Calls work(begin, end) on each piece of [0, count), `grain` long, from up to `threads` threads.
template <class Work>
void parallel_for(std::size_t count, std::size_t grain, std::size_t threads, const Work& work) {
  if (count <= grain) return count ? work(0, count) : void();
  std::atomic<std::size_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto take_pieces = [&] {
    try {
      for (std::size_t begin; !failed && (begin = next.fetch_add(grain)) < count;) {
        work(begin, std::min(begin + grain, count));
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };

  const std::size_t useful = std::min(threads, (count + grain - 1) / grain);
  std::vector<std::thread> helpers;
  if (useful > 1) helpers.reserve(useful - 1);
  try {
    while (helpers.size() + 1 < useful) helpers.emplace_back(take_pieces);
  } catch (const std::system_error&) {
    // The system cannot start more threads. Those that started do all the work.
  }
  take_pieces();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace obb

// Huge pages, heap tuning and prefetching, to reduce memory stalls.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#ifdef __GLIBC__
#include <malloc.h>
#endif
#ifdef __linux__
#include <sys/mman.h>
#endif

namespace obb {

// Requests huge pages, as NumPy does, on Linux systems that give them only on request. The page
// faults of small pages cost more than filling those pages.
template <class Item>
void prefer_huge_pages([[maybe_unused]] Item* items, [[maybe_unused]] std::size_t count) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kHugePage = 2 << 20;
  const auto address = reinterpret_cast<std::uintptr_t>(items);
  const std::uintptr_t begin = (address + kHugePage - 1) / kHugePage * kHugePage;
  const std::uintptr_t end = (address + count * sizeof(Item)) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Allocates an uninitialised array.
template <class Item>
std::unique_ptr<Item[]> allocate(std::size_t count) {
  std::unique_ptr<Item[]> items(new Item[count]);
  prefer_huge_pages(items.get(), count);
  return items;
}

// Makes glibc keep freed memory, in a heap that begins with huge pages. By default it returns large
// blocks to the system, so each temporary array would pay for its page faults again.
inline void reuse_freed_memory() {
#ifdef __GLIBC__
  constexpr int kMegabyte = 1 << 20;
  mallopt(M_MMAP_THRESHOLD, 32 * kMegabyte);
  mallopt(M_TRIM_THRESHOLD, 128 * kMegabyte);
  std::unique_ptr<char[]> heap[4];
  for (auto& block : heap) block = allocate<char>(24 * kMegabyte);
#endif
}

// Returns freed memory to the system. Otherwise glibc keeps a freed block for as long as anything
// above it in the heap is in use.
inline void release_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

// Starts loading a short array that will be needed soon.
template <class Item>
void prefetch([[maybe_unused]] const Item* items, [[maybe_unused]] std::size_t count) {
#if defined(__GNUC__) || defined(__clang__)
  __builtin_prefetch(items);
  __builtin_prefetch(items + count - 1);
#endif
}

// Copies the rows at `indices`, each `width` long, to `out`.
template <class Item>
void gather(const Item* rows, std::size_t width, const std::int64_t* indices, std::size_t count,
            Item* out) {
  constexpr std::size_t kAhead = 24;
  for (std::size_t i = 0; i < count; ++i) {
    if (i + kAhead < count) prefetch(rows + indices[i + kAhead] * width, width);
    std::copy_n(rows + indices[i] * width, width, out + i * width);
  }
}

}  // namespace obb

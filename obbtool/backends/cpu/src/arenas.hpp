// An allocator of Python's arenas and frame stacks that causes few page faults.
#pragma once

#include <Python.h>

#include <atomic>
#include <cstddef>

#include "memory.hpp"

namespace obb {

#if defined(MADV_HUGEPAGE) && !defined(Py_GIL_DISABLED)
namespace arenas {

constexpr std::size_t kRegionSize = 32 << 20, kMinArenaSize = 256 << 10, kStackChunkSize = 16 << 10;

inline PyObjectArenaAllocator original;
// The unused part of a region of huge pages. Imports alone fill about ten arenas.
inline char *next, *end;
// Python maps and unmaps a chunk of its frame stack whenever a call crosses the end of the last
// one, which happens hundreds of times during imports. A thread may free its chunk without the GIL.
inline std::atomic<void*> spare_chunk;

inline void* allocate(void* context, std::size_t size) {
  if (size == kStackChunkSize) {
    if (void* chunk = spare_chunk.exchange(nullptr)) return chunk;
  } else if (size % kMinArenaSize == 0 && size <= static_cast<std::size_t>(end - next)) {
    next += size;
    return next - size;
  }
  return original.alloc(context, size);
}

// The original allocator frees with munmap, which also works on whole pages of the region.
inline void release(void* context, void* block, std::size_t size) {
  if (size == kStackChunkSize) block = spare_chunk.exchange(block);
  if (block) original.free(context, block, size);
}

}  // namespace arenas

// Installs the allocator, once. The GIL must be held.
inline void tune_python_allocator() {
  using namespace arenas;
  if (end) return;
  void* region =
      mmap(nullptr, kRegionSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (region == MAP_FAILED) return;
  next = static_cast<char*>(region);
  end = next + kRegionSize;
  prefer_huge_pages(next, kRegionSize);
  PyObject_GetArenaAllocator(&original);
  PyObjectArenaAllocator allocator{original.ctx, arenas::allocate, release};
  PyObject_SetArenaAllocator(&allocator);
}
#else
inline void tune_python_allocator() {}
#endif

}  // namespace obb

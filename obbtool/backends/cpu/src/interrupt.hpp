// How Ctrl-C reaches a running loop.
#pragma once

#include <atomic>

namespace obb {

class Interrupt {
 public:
  struct Raised {};

  void raise() { raised_ = true; }

  // Cheap enough for an inner loop.
  void check() const {
    if (raised_.load(std::memory_order_relaxed)) throw Raised{};
  }

 private:
  std::atomic<bool> raised_{false};
};

}  // namespace obb

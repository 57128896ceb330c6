// A flag through which Ctrl-C stops a running loop.
#pragma once

#include <atomic>
#include <cstdint>

namespace obb {

class Interrupt {
 public:
  struct Raised {};

  // The interrupt also triggers by itself once `slow_steps` slow steps have been taken.
  explicit Interrupt(double slow_steps = 1e18) : slow_steps_(std::int64_t(slow_steps)) {}

  void raise() { raised_ = true; }

  // Cheap enough for an inner loop.
  void check() const {
    if (raised_.load(std::memory_order_relaxed)) throw Raised{};
  }

  // Call this before steps that take about a hundred times as long as a normal step.
  void check_slow(int steps) const {
    check();
    if (slow_steps_.fetch_sub(steps, std::memory_order_relaxed) < steps) throw Raised{};
  }

 private:
  std::atomic<bool> raised_{false};
  alignas(64) mutable std::atomic<std::int64_t> slow_steps_;
};

}  // namespace obb

// Helpers for the Python bindings. Python validates the values. The checks here only keep memory
// access in bounds.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <limits>
#include <memory>
#include <stdexcept>
#include <vector>

#include "boxes.hpp"
#include "interrupt.hpp"

namespace obb {

namespace nb = nanobind;
using namespace nb::literals;

void bind_engine(nb::module_& module);
void bind_geometry(nb::module_& module);
void bind_loops(nb::module_& module);
void bind_text(nb::module_& module);

template <class T, int dimensions>
using Array = nb::ndarray<T, nb::ndim<dimensions>, nb::c_contig, nb::device::cpu>;
template <class T>
using Rows = Array<const T, 2>;
using Indices = Array<const std::int64_t, 1>;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class T>
Boxes<T> boxes_of(const Rows<T>& rows) {
  const std::size_t width = rows.shape(1);
  require(width == 4 || width == 5 || (width >= 8 && width % 2 == 0),
          "a box must have 4 or 5 numbers, or an even number from 8 up");
  require(rows.shape(0) <= std::numeric_limits<std::uint32_t>::max(), "too many boxes");
  return {rows.data(), rows.shape(0), static_cast<int>(width)};
}

inline void require_below(const Indices& values, std::size_t limit) {
  require(std::all_of(values.data(), values.data() + values.size(),
                      [&](std::int64_t value) { return std::size_t(value) < limit; }),
          "an index is out of range");
}

inline void require_starts(const Indices& starts, std::size_t total) {
  const std::int64_t *begin = starts.data(), *end = begin + starts.size();
  require(
      begin != end && *begin == 0 && std::size_t(end[-1]) == total && std::is_sorted(begin, end),
      "starts must increase from 0 to the number of rows");
}

template <class T>
auto to_numpy(std::vector<T>&& values) {
  auto owned = std::make_unique<std::vector<T>>(std::move(values));
  nb::capsule owner(owned.get(), [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
  std::vector<T>& kept = *owned.release();
  return nb::ndarray<nb::numpy, T>(kept.data(), {kept.size()}, owner);
}

template <class T>
auto to_numpy(std::unique_ptr<T[]> values, std::size_t count) {
  nb::capsule owner(values.get(), [](void* p) noexcept { delete[] static_cast<T*>(p); });
  return nb::ndarray<nb::numpy, T>(values.release(), {count}, owner);
}

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

// Runs work(interrupt) so that Ctrl-C can stop it. Python handles signals only on its main thread,
// so long work (up to `steps` steps of a few nanoseconds each) runs on another thread while this
// one checks for signals. Work that looked short but takes too many slow steps is restarted on
// another thread too, so it must be safe to restart.
template <class Work>
auto run_interruptibly(double steps, const Work& work) {
  try {
    if (steps < 1e8) return without_gil([&] { return work(Interrupt(5e5)); });
  } catch (const Interrupt::Raised&) {
  }
  Interrupt interrupt;
  const auto run = [&] { return work(interrupt); };
  auto result = std::async(std::launch::async | std::launch::deferred, run);
  const auto wait = [&] { return result.wait_for(std::chrono::milliseconds(50)); };
  while (without_gil(wait) == std::future_status::timeout) {
    if (PyErr_CheckSignals() == 0) continue;
    interrupt.raise();
    without_gil([&] { result.wait(); });
    throw nb::python_error();
  }
  return without_gil([&] { return result.get(); });
}

}  // namespace obb

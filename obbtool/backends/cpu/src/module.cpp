// Python bindings. Values are checked in Python; here, only what keeps memory access in bounds.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>

#include "decay.hpp"
#include "dense.hpp"
#include "dispatch.hpp"
#include "greedy.hpp"
#include "match.hpp"
#include "memory.hpp"
#include "records.hpp"
#include "resample.hpp"
#include "scan.hpp"
#include "sparse.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace obb {
namespace {

template <class T, int dimensions>
using Array = nb::ndarray<T, nb::ndim<dimensions>, nb::c_contig, nb::device::cpu>;
template <class T>
using Rows = Array<const T, 2>;
using Indices = Array<const std::int64_t, 1>;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class T>
Boxes<T> boxes_of(const Rows<T>& rows) {
  const std::size_t width = rows.shape(1);
  require(width == 4 || width == 5 || (width >= 8 && width % 2 == 0), "not a kind of box");
  require(rows.shape(0) <= std::numeric_limits<std::uint32_t>::max(), "too many boxes");
  return {rows.data(), rows.shape(0), static_cast<int>(width)};
}

void require_starts(const Indices& starts, std::size_t total) {
  const std::int64_t *begin = starts.data(), *end = begin + starts.size();
  require(
      begin != end && *begin == 0 && std::size_t(end[-1]) == total && std::is_sorted(begin, end),
      "starts must rise from 0 to the number of rows");
}

template <class T>
Groups<T> groups_of(const Rows<T>& rows, const Indices& starts) {
  require_starts(starts, rows.shape(0));
  return {boxes_of(rows), starts.data(), starts.size() - 1};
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

// Python hears of a signal only on its own thread. So work that could take long, being up to
// `steps` of a few nanoseconds each, gets another thread while this one listens.
template <class Work>
auto interruptibly(double steps, const Work& work) {
  Interrupt interrupt;
  const auto run = [&] { return work(interrupt); };
  if (steps < 1e8) return without_gil(run);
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

class Engine {
 public:
  Engine(const std::string& instruction_set, std::size_t threads) : threads_(threads) {
    for (const InstructionSet* set : usable_instruction_sets()) {
      if (set->name == instruction_set) set_ = set;
    }
    require(set_, "this processor lacks that instruction set");
    require(threads > 0, "at least one thread is needed");
  }

  template <class T>
  void matrix(Rows<T> a, Rows<T> b, Mode mode, Array<T, 2> out) const {
    require(out.shape(0) == a.shape(0) && out.shape(1) == b.shape(0), "shapes differ");
    measuring(a, b, b.shape(0), mode, 0, [&](const Measure<T>& how) {
      overlap_matrix(boxes_of(a), boxes_of(b), how, threads_, out.data());
    });
  }

  template <class T>
  void aligned(Rows<T> a, Rows<T> b, Mode mode, Array<T, 1> out) const {
    require(out.size() == a.shape(0) && out.size() == b.shape(0), "shapes differ");
    measuring(a, b, 1, mode, 0, [&](const Measure<T>& how) {
      overlap_aligned(boxes_of(a), boxes_of(b), how, threads_, out.data());
    });
  }

  template <class T>
  nb::tuple pairs(Rows<T> a, Indices a_starts, Rows<T> b, Indices b_starts, Mode mode,
                  double cutoff, std::size_t limit) const {
    require(a_starts.size() == b_starts.size(), "the numbers of groups differ");
    Pairs<T> found = measuring(a, b, b.shape(0), mode, cutoff, [&](const Measure<T>& how) {
      return overlap_pairs(groups_of(a, a_starts), groups_of(b, b_starts), how, limit, threads_);
    });
    return nb::make_tuple(to_numpy(std::move(found.a), found.count),
                          to_numpy(std::move(found.b), found.count),
                          to_numpy(std::move(found.overlap), found.count));
  }

  template <class T>
  void suppress(Rows<T> boxes, Indices starts, Mode mode, Array<const T, 1> cutoffs,
                Array<std::int64_t, 1> out) const {
    require(out.size() == boxes.shape(0), "shapes differ");
    require(cutoffs.size() > 0, "a cutoff is needed");
    const Cutoffs<T> falling{cutoffs.data(), cutoffs.size()};
    const T last = falling.after(falling.count);
    measuring(boxes, boxes, out.size(), mode, last, [&](const Measure<T>& how) {
      obb::suppress(groups_of(boxes, starts), how, falling, threads_, out.data());
    });
  }

 private:
  // Runs work(measure), in which each row of `a` meets up to `each` of `b`.
  template <class T, class Work>
  auto measuring(const Rows<T>& a, const Rows<T>& b, std::size_t each, Mode mode, double cutoff,
                 const Work& work) const {
    const Box<T> first = boxes_of(a)[0], second = boxes_of(b)[0];
    const double edge_pairs =
        double(a.shape(0)) * double(each) * first.corners() * second.corners();
    return interruptibly(edge_pairs, [&](const Interrupt& interrupt) {
      return work(Measure<T>(*set_, first, second, mode, static_cast<T>(cutoff), interrupt));
    });
  }

  const InstructionSet* set_ = nullptr;
  std::size_t threads_;
};

using Doubles = Array<const double, 1>;

void require_below(const Indices& values, std::size_t limit) {
  require(std::all_of(values.data(), values.data() + values.size(),
                      [&](std::int64_t value) { return std::size_t(value) < limit; }),
          "an index is out of range");
}

Neighbours neighbours_of(const Indices& first, const Indices& target, const Doubles& value,
                         std::size_t rows) {
  require(first.size() == rows + 1 && value.size() == target.size(), "shapes differ");
  require_starts(first, target.size());
  require_below(target, rows);
  return {first.data(), target.data(), value.data()};
}

auto decay_groups(Indices starts, Indices first, Indices target, Doubles factor,
                  Array<const bool, 1> known, double floor, Array<double, 1> scores) {
  require(known.size() == scores.size(), "shapes differ");
  require_starts(starts, scores.size());
  const Neighbours neighbours = neighbours_of(first, target, factor, scores.size());
  const double steps = 100.0 * double(scores.size() + target.size());
  return to_numpy(interruptibly(steps, [&](const Interrupt& interrupt) {
    std::vector<std::int64_t> fates(scores.size(), kUndecided);
    Decay decay{neighbours, known.data(), floor, scores.data(), fates.data(), interrupt};
    for (std::size_t g = 0; g + 1 < starts.size(); ++g) decay.run(starts(g), starts(g + 1));
    return fates;
  }));
}

auto take_turns(Indices rows, Indices groups, Indices first, Indices target, Doubles overlap,
                Doubles cutoffs, Array<std::int64_t, 1> kept, Array<double, 1> closest) {
  require(rows.size() == groups.size() && cutoffs.size() > 0, "shapes differ");
  require_below(rows, closest.size());
  require_below(groups, kept.size());
  const Neighbours rivals = neighbours_of(first, target, overlap, closest.size());
  return to_numpy(without_gil([&] {
    std::vector<std::int64_t> fates(closest.size(), kUndecided);
    for (std::size_t k = 0; k < rows.size(); ++k) {
      take_turn(rows(k), rivals, {cutoffs.data(), cutoffs.size()}, kept(groups(k)), closest.data(),
                fates.data());
    }
    return fates;
  }));
}

void resample(Indices images, Array<const bool, 1> is_hit, Rows<std::int32_t> weights,
              Array<double, 2> out) {
  require(images.size() == is_hit.size() && weights.shape(1) == kResamplesAtOnce &&
              out.shape(0) == kResamplesAtOnce,
          "shapes differ");
  require_below(images, weights.shape(0));
  const auto* rows = reinterpret_cast<const std::int32_t (*)[kResamplesAtOnce]>(weights.data());
  without_gil([&] {
    precision_at_hits(images.data(), is_hit.data(), images.size(), rows, out.shape(1), out.data());
  });
}

nb::list read_records(nb::bytes text, const std::vector<std::pair<std::string, int>>& layout) {
  std::vector<RecordField> fields;
  for (const auto& [key, width] : layout) fields.push_back({key, width});
  nb::list columns;
  if (!scan_records({text.c_str(), text.size()}, fields)) return columns;
  for (RecordField& field : fields) {
    columns.append(nb::make_tuple(to_numpy(std::move(field.numbers)),
                                  nb::bytes(field.values.data(), field.values.size()),
                                  to_numpy(std::move(field.codes))));
  }
  return columns;
}

template <class T>
void gather_rows(Rows<T> rows, Indices places, Array<T, 2> out) {
  require(out.shape(0) == places.size() && out.shape(1) == rows.shape(1), "shapes differ");
  require_below(places, rows.shape(0));
  gather(rows.data(), rows.shape(1), places.data(), places.size(), out.data());
}

// Without noconvert, a strided float64 array would silently take the float32 overload.
template <class T>
void bind_precision(nb::module_& module, nb::class_<Engine>& engine) {
  const auto a = "a"_a.noconvert(), b = "b"_a.noconvert(), out = "out"_a.noconvert();
  module.def("gather_rows", &gather_rows<T>, "rows"_a.noconvert(), "places"_a, out);
  engine.def("matrix", &Engine::matrix<T>, a, b, "mode"_a, out)
      .def("aligned", &Engine::aligned<T>, a, b, "mode"_a, out)
      .def("pairs", &Engine::pairs<T>, a, "a_starts"_a, b, "b_starts"_a, "mode"_a, "cutoff"_a,
           "limit"_a)
      .def("suppress", &Engine::suppress<T>, "boxes"_a.noconvert(), "starts"_a, "mode"_a,
           "cutoffs"_a.noconvert(), out);
}

}  // namespace
}  // namespace obb

NB_MODULE(_core, module) {
  using namespace obb;

  // The command line exits without a last collection, which nanobind would report as leaks.
  nb::set_leak_warnings(false);

  nb::enum_<Mode>(module, "Mode")
      .value("iou", Mode::iou)
      .value("iof", Mode::iof)
      .value("ios", Mode::ios);

  nb::class_<Engine> engine(module, "Engine");
  engine.def(nb::init<const std::string&, std::size_t>(), "instruction_set"_a, "threads"_a);
  bind_precision<float>(module, engine);
  bind_precision<double>(module, engine);

  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet* set : usable_instruction_sets()) names.push_back(set->name);
    return names;
  });

  module.def("take_free_pairs", [](Indices a, Indices b, std::size_t a_count, std::size_t b_count) {
    require(a.size() == b.size(), "shapes differ");
    return to_numpy(without_gil(
        [&] { return take_free_pairs(a.data(), b.data(), a.size(), a_count, b_count); }));
  });

  module.def("decay_scores", &decay_groups, "starts"_a, "first"_a, "target"_a, "factor"_a,
             "known"_a, "floor"_a, "scores"_a.noconvert());
  module.def("take_turns", &take_turns, "rows"_a, "groups"_a, "first"_a, "target"_a, "overlap"_a,
             "cutoffs"_a, "kept"_a.noconvert(), "closest"_a.noconvert());

  module.attr("RESAMPLES_AT_ONCE") = kResamplesAtOnce;
  module.def("precision_at_hits", &resample, "images"_a, "is_hit"_a, "weights"_a,
             "out"_a.noconvert());

  module.def("scan_records", &read_records);
  module.def("scan_lines", [](nb::bytes text, int count, bool word_first) {
    Scan scan = scan_lines({text.c_str(), text.size()}, count, word_first);
    if (PyErr_Occurred()) throw nb::python_error();
    nb::list texts;
    for (const std::string_view piece : scan.texts) {
      texts.append(nb::bytes(piece.data(), piece.size()));
    }
    return nb::make_tuple(to_numpy(std::move(scan.numbers)), to_numpy(std::move(scan.lines)),
                          to_numpy(std::move(scan.codes)), texts,
                          to_numpy(std::move(scan.misfits)));
  });
}

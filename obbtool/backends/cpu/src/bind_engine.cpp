// Bindings for the three primitives, and for the gradients of overlaps.
#include "bindings.hpp"
#include "dense.hpp"
#include "dispatch.hpp"
#include "fast_path.hpp"
#include "gradients.hpp"
#include "sparse.hpp"

namespace obb {
namespace {

// Unlike boxes_of(), this also takes 3D boxes.
template <class T>
Boxes<T> shapes_of(const Rows<T>& rows) {
  if (rows.shape(1) != 7) return boxes_of(rows);
  require(rows.shape(0) <= std::numeric_limits<std::uint32_t>::max(), "too many boxes");
  return {rows.data(), rows.shape(0), 7};
}

template <class T>
Groups<T> groups_of(const Rows<T>& rows, const Indices& starts) {
  require_starts(starts, rows.shape(0));
  return {shapes_of(rows), starts.data(), starts.size() - 1};
}

class Engine {
 public:
  Engine(const std::string& instruction_set, std::size_t threads) : threads_(threads) {
    for (const InstructionSet* set : usable_instruction_sets()) {
      if (set->name == instruction_set) set_ = set;
    }
    require(set_, "this processor does not support that instruction set");
    require(threads > 0, "at least one thread is needed");
  }

  // With a `limit`, this and aligned() check the boxes first, and return whether they passed.
  template <class T>
  bool matrix(Rows<T> a, Rows<T> b, Mode mode, bool is_zeroed, Array<T, 2> out,
              std::optional<double> limit) const {
    require(out.shape(0) == a.shape(0) && out.shape(1) == b.shape(0), "shapes differ");
    if (limit && !are_valid_and_untangled(a, b, *limit)) return false;
    with_measure(a, b, b.shape(0), mode, 0, [&](const Measure<T>& measure) {
      overlap_matrix(shapes_of(a), shapes_of(b), measure, threads_, is_zeroed, out.data());
    });
    return true;
  }

  template <class T>
  bool aligned(Rows<T> a, Rows<T> b, Mode mode, Array<T, 1> out,
               std::optional<double> limit) const {
    require(out.size() == a.shape(0) && out.size() == b.shape(0), "shapes differ");
    if (limit && !are_valid_and_untangled(a, b, *limit)) return false;
    with_measure(a, b, 1, mode, 0, [&](const Measure<T>& measure) {
      overlap_aligned(shapes_of(a), shapes_of(b), measure, threads_, out.data());
    });
    return true;
  }

  // A gradient whose output array has no columns is not computed.
  template <class T>
  void gradients(Rows<T> a, Rows<T> b, Array<const T, 1> values, Mode mode, Array<T, 2> grad_a,
                 Array<T, 2> grad_b) const {
    const auto output = [&](const Rows<T>& side, const Array<T, 2>& out) {
      require(side.shape(0) == values.size() && out.shape(0) == values.size(), "shapes differ");
      require(out.shape(1) == 0 || out.shape(1) == side.shape(1), "shapes differ");
      return out.shape(1) ? out.data() : nullptr;
    };
    T *first = output(a, grad_a), *second = output(b, grad_b);
    const Boxes<T> boxes_a = boxes_of(a), boxes_b = boxes_of(b);
    without_gil(
        [&] { overlap_gradients(boxes_a, boxes_b, values.data(), mode, threads_, first, second); });
  }

  template <class T>
  nb::tuple pairs(Rows<T> a, Indices a_starts, Rows<T> b, Indices b_starts, Mode mode,
                  double cutoff, std::size_t limit) const {
    require(a_starts.size() == b_starts.size(), "the numbers of groups differ");
    Pairs<T> found = with_measure(a, b, b.shape(0), mode, cutoff, [&](const Measure<T>& measure) {
      return overlap_pairs(groups_of(a, a_starts), groups_of(b, b_starts), measure, limit,
                           threads_);
    });
    return nb::make_tuple(to_numpy(std::move(found.a), found.count),
                          to_numpy(std::move(found.b), found.count),
                          to_numpy(std::move(found.overlap), found.count));
  }

  template <class T>
  void suppress(Rows<T> boxes, Indices starts, Mode mode, Array<const T, 1> cutoffs, bool is_fast,
                Array<std::int64_t, 1> out) const {
    require(out.size() == boxes.shape(0), "shapes differ");
    require(cutoffs.size() > 0, "a cutoff is needed");
    const Cutoffs<T> schedule{cutoffs.data(), cutoffs.size()};
    const T last = schedule.after(schedule.count);
    with_measure(boxes, boxes, out.size(), mode, last, [&](const Measure<T>& measure) {
      obb::suppress(groups_of(boxes, starts), measure, schedule, is_fast, threads_, out.data());
    });
  }

  template <class T>
  void soft_nms(Rows<T> boxes, Indices starts, Mode mode, double cutoff, double sigma, double floor,
                Array<const double, 1> scores, Array<double, 1> decayed,
                Array<std::int64_t, 1> out) const {
    require(
        out.size() == boxes.shape(0) && scores.size() == out.size() && decayed.size() == out.size(),
        "shapes differ");
    // For iof, the overlap is the fraction of the other box that the kept box covers.
    mode = mode == Mode::iof ? Mode::of_b : mode;
    with_measure(boxes, boxes, out.size(), mode, cutoff, [&](const Measure<T>& measure) {
      obb::soft_nms(groups_of(boxes, starts), measure, {sigma, floor}, scores.data(), threads_,
                    decayed.data(), out.data());
    });
  }

  template <class T>
  bool are_valid_and_untangled(Rows<T> a, Rows<T> b, double limit) const {
    return obb::are_valid_and_untangled(shapes_of(a), limit, threads_) &&
           obb::are_valid_and_untangled(shapes_of(b), limit, threads_);
  }

  // Runs NMS, writes the kept rows to the start of `ranking`, and returns their number.
  // Returns -1 if a box is invalid or a quad may cross itself.
  template <class T>
  std::int64_t keep(Rows<T> boxes, Array<std::int64_t, 1> ranking, std::optional<Indices> labels,
                    Mode mode, double cutoff, bool is_fast, double limit) const {
    const std::size_t count = boxes.shape(0);
    require(ranking.size() == count && (!labels || labels->size() == count), "shapes differ");
    require(count > 0, "a box is needed");
    require_below(Indices(ranking), count);
    if (!obb::are_valid_and_untangled(shapes_of(boxes), limit, threads_)) return -1;
    return with_measure(boxes, boxes, count, mode, cutoff, [&](const Measure<T>& measure) {
      return keep_rows(shapes_of(boxes), ranking.data(), labels ? labels->data() : nullptr, measure,
                       T(cutoff), is_fast, threads_);
    });
  }

 private:
  // Runs work(measure). Each row of `a` is compared with up to `partners` rows of `b`.
  template <class T, class Work>
  auto with_measure(const Rows<T>& a, const Rows<T>& b, std::size_t partners, Mode mode,
                    double cutoff, const Work& work) const {
    const Box<T> first = shapes_of(a)[0], second = shapes_of(b)[0];
    require(first.is_3d() == second.is_3d(), "only one side is 3D");
    require(mode != Mode::probiou ||
                (std::is_same_v<T, double> && first.width == 5 && second.width == 5),
            "ProbIoU takes rboxes in float64");
    const double edge_pairs =
        double(a.shape(0)) * double(partners) * first.corners() * second.corners();
    return run_interruptibly(edge_pairs, [&](const Interrupt& interrupt) {
      return work(Measure<T>(*set_, first, second, mode, static_cast<T>(cutoff), interrupt));
    });
  }

  const InstructionSet* set_ = nullptr;
  std::size_t threads_;
};

// Without noconvert, a strided float64 array would silently take the float32 overload.
template <class T>
void bind_precision(nb::class_<Engine>& engine) {
  const auto a = "a"_a.noconvert(), b = "b"_a.noconvert(), out = "out"_a.noconvert();
  const auto limit = "limit"_a = nb::none();
  engine.def("matrix", &Engine::matrix<T>, a, b, "mode"_a, "is_zeroed"_a, out, limit)
      .def("are_valid_and_untangled", &Engine::are_valid_and_untangled<T>, a, b, "limit"_a)
      .def("keep", &Engine::keep<T>, "boxes"_a.noconvert(), "ranking"_a.noconvert(),
           "labels"_a.none(), "mode"_a, "cutoff"_a, "is_fast"_a, "limit"_a)
      .def("soft_nms", &Engine::soft_nms<T>, "boxes"_a.noconvert(), "starts"_a, "mode"_a,
           "cutoff"_a, "sigma"_a, "floor"_a, "scores"_a, "decayed"_a.noconvert(), out)
      .def("aligned", &Engine::aligned<T>, a, b, "mode"_a, out, limit)
      .def("gradients", &Engine::gradients<T>, a, b, "values"_a.noconvert(), "mode"_a,
           "grad_a"_a.noconvert(), "grad_b"_a.noconvert())
      .def("pairs", &Engine::pairs<T>, a, "a_starts"_a, b, "b_starts"_a, "mode"_a, "cutoff"_a,
           "limit"_a)
      .def("suppress", &Engine::suppress<T>, "boxes"_a.noconvert(), "starts"_a, "mode"_a,
           "cutoffs"_a.noconvert(), "is_fast"_a, out);
}

}  // namespace

void bind_engine(nb::module_& module) {
  nb::enum_<Mode>(module, "Mode")
      .value("iou", Mode::iou)
      .value("iof", Mode::iof)
      .value("ios", Mode::ios)
      .value("probiou", Mode::probiou);

  nb::class_<Engine> engine(module, "Engine");
  engine.def(nb::init<const std::string&, std::size_t>(), "instruction_set"_a, "threads"_a);
  bind_precision<double>(engine);
  bind_precision<float>(engine);

  module.def("has_environment_settings",
             [] { return std::getenv("OBBTOOL_BACKEND") || std::getenv("OBBTOOL_THREADS"); });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet* set : usable_instruction_sets()) names.push_back(set->name);
    return names;
  });
}

}  // namespace obb

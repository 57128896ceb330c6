// Bindings for the loops that run on the host, whichever backend is chosen.
#include "bindings.hpp"
#include "curves.hpp"
#include "match.hpp"
#include "memory.hpp"
#include "nms_pairs.hpp"
#include "ranking.hpp"
#include "resample.hpp"
#include "soft_nms.hpp"
#include "sparse.hpp"
#include "threads.hpp"

namespace obb {
namespace {

using Doubles = Array<const double, 1>;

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
  return to_numpy(run_interruptibly(steps, [&](const Interrupt& interrupt) {
    std::vector<std::int64_t> outcomes(scores.size(), kUndecided);
    DecayOverPairs decay{neighbours,    known.data(),    floor,
                         scores.data(), outcomes.data(), interrupt};
    for (std::size_t g = 0; g + 1 < starts.size(); ++g) decay.run(starts(g), starts(g + 1));
    return outcomes;
  }));
}

auto decay_factors(Doubles overlaps, double sigma) {
  std::vector<double> factors(overlaps.size());
  const Decay decay{sigma, 0};
  for (std::size_t k = 0; k < factors.size(); ++k) factors[k] = decay.factor(overlaps(k));
  return to_numpy(std::move(factors));
}

auto decide_rows(Indices rows, Indices groups, Indices first, Indices target, Doubles overlap,
                 Doubles cutoffs, Array<std::int64_t, 1> kept, Array<double, 1> max_overlap) {
  require(rows.size() == groups.size() && cutoffs.size() > 0, "shapes differ");
  require_below(rows, max_overlap.size());
  require_below(groups, kept.size());
  const Neighbours overlapping = neighbours_of(first, target, overlap, max_overlap.size());
  return to_numpy(without_gil([&] {
    std::vector<std::int64_t> outcomes(max_overlap.size(), kUndecided);
    for (std::size_t k = 0; k < rows.size(); ++k) {
      decide_row(rows(k), overlapping, {cutoffs.data(), cutoffs.size()}, kept(groups(k)),
                 max_overlap.data(), outcomes.data());
    }
    return outcomes;
  }));
}

void write_resampled_precisions(Indices images, Array<const bool, 1> is_true_positive,
                                Rows<std::int32_t> weights, Array<double, 2> out) {
  require(images.size() == is_true_positive.size() && weights.shape(1) == kResamplesAtOnce &&
              out.shape(0) == kResamplesAtOnce,
          "shapes differ");
  require_below(images, weights.shape(0));
  const auto* rows = reinterpret_cast<const std::int32_t (*)[kResamplesAtOnce]>(weights.data());
  without_gil([&] {
    resampled_precisions(images.data(), is_true_positive.data(), images.size(), rows, out.shape(1),
                         out.data());
  });
}

// `verdicts` and `starts` each have one row per IoU threshold.
void write_precisions(Rows<std::int8_t> verdicts, Indices labels, Rows<std::int64_t> starts,
                      std::size_t threads, Array<double, 1> out) {
  const std::size_t count = labels.size(), classes = starts.shape(1);
  require(verdicts.shape(1) == count && starts.shape(0) == verdicts.shape(0), "shapes differ");
  require_below(labels, classes);
  without_gil([&] {
    parallel_for(
        verdicts.shape(0), 1, count > 1 << 16 ? threads : 1, [&](std::size_t row, std::size_t) {
          precisions_by_class(verdicts.data() + row * count, labels.data(), count,
                              starts.data() + row * classes, classes, out.data(), out.size());
        });
  });
}

template <class T>
void gather_rows(Rows<T> rows, Indices indices, Array<T, 2> out) {
  require(out.shape(0) == indices.size() && out.shape(1) == rows.shape(1), "shapes differ");
  require_below(indices, rows.shape(0));
  gather(rows.data(), rows.shape(1), indices.data(), indices.size(), out.data());
}

template <class T, auto step>
void run_sort_step(Array<const T, 1> values, Array<std::uint64_t, 1> keys) {
  require(keys.size() == values.size(), "shapes differ");
  without_gil([&] { step(values.data(), values.size(), keys.data()); });
}

template <class T>
void bind_precision(nb::module_& module) {
  const auto rows = "rows"_a.noconvert();
  module.def("gather_rows", &gather_rows<T>, rows, "indices"_a, "out"_a.noconvert());
  const auto values = "values"_a.noconvert(), keys = "keys"_a.noconvert();
  module.def("write_sort_keys", &run_sort_step<T, write_sort_keys<T>>, values, keys);
  module.def("keys_to_positions", &run_sort_step<T, keys_to_positions<T>>, values, keys);
  module.def(
      "are_valid_boxes",
      [](Rows<T> boxes, double limit) { return are_valid_boxes(boxes_of(boxes), limit); }, rows,
      "limit"_a);
  module.def(
      "have_inner_diagonals",
      [](Rows<T> quads) { return quads.shape(1) == 8 && have_inner_diagonals(boxes_of(quads)); },
      rows);
}

}  // namespace

void bind_loops(nb::module_& module) {
  bind_precision<double>(module);
  bind_precision<float>(module);
  module.def("reuse_freed_memory", &reuse_freed_memory);
  module.def("release_freed_memory", &release_freed_memory);

  module.def(
      "counting_argsort",
      [](Indices codes, std::size_t limit, Array<std::int64_t, 1> order) {
        require(order.size() == codes.size(), "shapes differ");
        require_below(codes, limit);
        counting_argsort(codes.data(), codes.size(), limit, order.data());
      },
      "codes"_a, "limit"_a, "order"_a.noconvert());
  module.def("take_free_pairs", [](Indices a, Indices b, std::size_t a_count, std::size_t b_count) {
    require(a.size() == b.size(), "shapes differ");
    return to_numpy(without_gil(
        [&] { return take_free_pairs(a.data(), b.data(), a.size(), a_count, b_count); }));
  });

  module.def("decay_factors", &decay_factors, "overlaps"_a, "sigma"_a);
  module.def("decay_scores", &decay_groups, "starts"_a, "first"_a, "target"_a, "factor"_a,
             "known"_a, "floor"_a, "scores"_a.noconvert());
  module.def("decide_rows", &decide_rows, "rows"_a, "groups"_a, "first"_a, "target"_a, "overlap"_a,
             "cutoffs"_a, "kept"_a.noconvert(), "max_overlap"_a.noconvert());

  module.def("write_precisions", &write_precisions, "verdicts"_a, "labels"_a, "starts"_a,
             "threads"_a, "out"_a.noconvert());
  module.attr("RESAMPLES_AT_ONCE") = kResamplesAtOnce;
  module.def("resampled_precisions", &write_resampled_precisions, "images"_a, "is_true_positive"_a,
             "weights"_a, "out"_a.noconvert());
}

}  // namespace obb

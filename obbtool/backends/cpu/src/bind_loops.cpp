// Bindings for the loops that run on the host, whichever backend is chosen.
#include "arenas.hpp"
#include "bindings.hpp"
#include "curves.hpp"
#include "match.hpp"
#include "memory.hpp"
#include "nms_pairs.hpp"
#include "ranking.hpp"
#include "resample.hpp"
#include "soft_nms.hpp"
#include "sparse.hpp"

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

// `verdicts` has a row for each threshold, and `out` has one for each resample.
void sum_resampled_precisions(Indices images, Rows<std::int8_t> verdicts,
                              Array<const std::int32_t, 3> weights, bool interpolate,
                              Array<double, 2> out) {
  const std::size_t count = images.size(), blocks = weights.shape(0), width = out.shape(1);
  require(verdicts.shape(1) == count && weights.shape(2) == kResamplesAtOnce &&
              out.shape(0) == blocks * kResamplesAtOnce,
          "shapes differ");
  require_below(images, weights.shape(1));
  const auto* rows = reinterpret_cast<const std::int32_t (*)[kResamplesAtOnce]>(weights.data());
  without_gil([&] {
    std::vector<std::int32_t> scratch(kResamplesAtOnce * width);
    for (std::size_t block = 0; block < blocks; ++block) {
      for (std::size_t t = 0; t < verdicts.shape(0); ++t) {
        add_resampled_precisions(images.data(), verdicts.data() + t * count, count,
                                 rows + block * weights.shape(1), interpolate, width,
                                 scratch.data(), out.data() + block * scratch.size());
      }
    }
  });
}

// `columns` and `starts` each have one row per IoU threshold.
void write_precisions(Array<const std::int8_t, 1> common, Indices rows, Rows<std::int8_t> columns,
                      Indices labels, Rows<std::int64_t> starts, Array<double, 1> out) {
  const std::size_t thresholds = starts.shape(0), classes = starts.shape(1);
  require(common.size() == labels.size() && columns.shape(0) == thresholds &&
              columns.shape(1) == rows.size(),
          "shapes differ");
  require_below(labels, classes);
  require_below(rows, labels.size());
  const std::int64_t* end = rows.data() + rows.size();
  require(std::adjacent_find(rows.data(), end, std::greater_equal<>()) == end, "rows must ascend");
  const Verdicts verdicts{common.data(), rows.data(), columns.data(), rows.size(), thresholds};
  without_gil([&] {
    precisions_by_class(verdicts, labels.data(), starts.data(), classes, out.data(), out.size());
  });
}

void add_true_positives(Rows<std::int8_t> verdicts, Indices labels, Array<std::int64_t, 2> out) {
  require(verdicts.shape(0) == out.shape(0) && verdicts.shape(1) == labels.size(), "shapes differ");
  require_below(labels, out.shape(1));
  without_gil([&] {
    count_true_positives(verdicts.data(), out.shape(0), labels.data(), labels.size(), out.shape(1),
                         out.data());
  });
}

// `cutoffs` has a row for each class, and `out` has one for each threshold.
auto write_matches(Indices a, Indices b, Doubles overlaps, Array<const std::int8_t, 1> verdicts,
                   Indices classes, Array<const bool, 1> is_shared, Rows<double> cutoffs,
                   Array<std::int8_t, 2> out) {
  const std::size_t pairs = a.size(), thresholds = out.shape(0), detections = out.shape(1);
  require(b.size() == pairs && overlaps.size() == pairs && classes.size() == pairs &&
              verdicts.size() == pairs && cutoffs.shape(1) == thresholds,
          "shapes differ");
  require_below(a, detections);
  require_below(b, is_shared.size());
  require_below(classes, cutoffs.shape(0));
  return to_numpy(without_gil([&] {
    std::vector<std::int64_t> first_thresholds(pairs, -1);
    const auto candidate_at = [&](std::size_t k) {
      return Candidate{std::size_t(a(k)), std::size_t(b(k)), overlaps(k),
                       cutoffs.data() + classes(k) * thresholds, is_shared(b(k))};
    };
    match_at_thresholds(candidate_at, pairs, detections, is_shared.size(), thresholds,
                        [&](std::size_t k, std::size_t threshold) {
                          out(threshold, a(k)) = verdicts(k);
                          if (first_thresholds[k] < 0) first_thresholds[k] = threshold;
                        });
    return first_thresholds;
  }));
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
  module.def("tune_python_allocator", &tune_python_allocator);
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
  module.def(
      "count_earlier",
      [](Indices codes, Indices rows, std::size_t limit, Array<std::int32_t, 1> out) {
        require(out.size() == rows.size(), "shapes differ");
        require_below(codes, limit);
        require_below(rows, codes.size());
        count_earlier(codes.data(), rows.data(), rows.size(), limit, out.data());
      },
      "codes"_a, "rows"_a, "limit"_a, "out"_a.noconvert());
  module.def("write_matches", &write_matches, "a"_a, "b"_a, "overlaps"_a, "verdicts"_a, "classes"_a,
             "is_shared"_a, "cutoffs"_a, "out"_a.noconvert());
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

  module.def("write_precisions", &write_precisions, "common"_a, "rows"_a, "columns"_a, "labels"_a,
             "starts"_a, "out"_a.noconvert());
  module.def("add_true_positives", &add_true_positives, "verdicts"_a, "labels"_a,
             "out"_a.noconvert());
  module.attr("RESAMPLES_AT_ONCE") = kResamplesAtOnce;
  module.def("sum_resampled_precisions", &sum_resampled_precisions, "images"_a, "verdicts"_a,
             "weights"_a, "interpolate"_a, "out"_a.noconvert());
}

}  // namespace obb

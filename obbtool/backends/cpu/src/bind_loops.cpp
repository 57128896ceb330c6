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
  return to_numpy(interruptibly(steps, [&](const Interrupt& interrupt) {
    std::vector<std::int64_t> fates(scores.size(), kUndecided);
    DecayOverPairs decay{neighbours, known.data(), floor, scores.data(), fates.data(), interrupt};
    for (std::size_t g = 0; g + 1 < starts.size(); ++g) decay.run(starts(g), starts(g + 1));
    return fates;
  }));
}

auto decay_factors(Doubles overlaps, double sigma) {
  std::vector<double> factors(overlaps.size());
  const Decay decay{sigma, 0};
  for (std::size_t k = 0; k < factors.size(); ++k) factors[k] = decay.factor(overlaps(k));
  return to_numpy(std::move(factors));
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

// A row of verdicts, and of starts, for each threshold.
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
void gather_rows(Rows<T> rows, Indices places, Array<T, 2> out) {
  require(out.shape(0) == places.size() && out.shape(1) == rows.shape(1), "shapes differ");
  require_below(places, rows.shape(0));
  gather(rows.data(), rows.shape(1), places.data(), places.size(), out.data());
}

template <class T, auto step>
void rank(Array<const T, 1> values, Array<std::uint64_t, 1> keys) {
  require(keys.size() == values.size(), "shapes differ");
  without_gil([&] { step(values.data(), values.size(), keys.data()); });
}

template <class T>
void bind_precision(nb::module_& module) {
  const auto rows = "rows"_a.noconvert();
  module.def("gather_rows", &gather_rows<T>, rows, "places"_a, "out"_a.noconvert());
  const auto values = "values"_a.noconvert(), keys = "keys"_a.noconvert();
  module.def("write_keys", &rank<T, write_keys<T>>, values, keys);
  module.def("keep_positions", &rank<T, keep_positions<T>>, values, keys);
  module.def(
      "are_sound", [](Rows<T> boxes, double limit) { return are_sound(boxes_of(boxes), limit); },
      rows, "limit"_a);
  module.def(
      "diagonals_divide",
      [](Rows<T> quads) { return quads.shape(1) == 8 && diagonals_divide(boxes_of(quads)); }, rows);
}

}  // namespace

void bind_loops(nb::module_& module) {
  bind_precision<double>(module);
  bind_precision<float>(module);
  module.def("reuse_freed_memory", &reuse_freed_memory);
  module.def("release_freed_memory", &release_freed_memory);

  module.def(
      "order_codes",
      [](Indices codes, std::size_t limit, Array<std::int64_t, 1> order) {
        require(order.size() == codes.size(), "shapes differ");
        require_below(codes, limit);
        order_codes(codes.data(), codes.size(), limit, order.data());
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
  module.def("take_turns", &take_turns, "rows"_a, "groups"_a, "first"_a, "target"_a, "overlap"_a,
             "cutoffs"_a, "kept"_a.noconvert(), "closest"_a.noconvert());

  module.def("write_precisions", &write_precisions, "verdicts"_a, "labels"_a, "starts"_a,
             "threads"_a, "out"_a.noconvert());
  module.attr("RESAMPLES_AT_ONCE") = kResamplesAtOnce;
  module.def("precision_at_hits", &resample, "images"_a, "is_hit"_a, "weights"_a,
             "out"_a.noconvert());
}

}  // namespace obb

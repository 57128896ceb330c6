// The SIMD kernels, with one pair of boxes in each lane. This file is compiled once for each
// instruction set, so it must not instantiate anything from the standard library that another file
// could end up calling.
#include "kernels.hpp"

#include <math.h>

#include "geometry.hpp"
#include "lanes.hpp"
#include "precision.hpp"
#include "probiou.hpp"
#include "trigonometry.hpp"

namespace obb {
namespace {

// Prepares a block of rboxes. Computes in float64, and converts to T as the last step.
template <class T>
void prepare_rboxes(const RboxBlock& input, Form form, double max_distance, T* block) {
  using V = Lanes<double>;
  constexpr double largest = Precision<T>::largest;
  const V infinity = broadcast<double>(INFINITY);
  double fields[kOutline + 8][kBlock];
  for (int lane = 0; lane < kBlock; lane += kLanes<double>) {
    const V angle = load(input[4] + lane);
    const Point<V> axis = direction(angle);
    store(fields[kCos] + lane, axis.x), store(fields[kSin] + lane, axis.y);
    if (!bits(absolute(angle) > kLargestAngle)) continue;
    for (int k = lane; k < lane + kLanes<double>; ++k) {
      if (fabs(input[4][k]) <= kLargestAngle) continue;
      fields[kCos][k] = cos(input[4][k]), fields[kSin][k] = sin(input[4][k]);
    }
  }
  for (int lane = 0; lane < kBlock; lane += kLanes<double>) {
    const auto set = [&](int field, V first, V second) {
      store(fields[field] + lane, first), store(fields[field + 1] + lane, second);
    };
    const V x = load(input[0] + lane), y = load(input[1] + lane);
    V width = load(input[2] + lane), height = load(input[3] + lane);
    if (form == Form::gaussian) {
      const V along = width / kSigmasPerSide, across = height / kSigmasPerSide;
      const V scale = search_scale(along * across, max_distance);
      set(kSigmaAlong, along, across);
      width = width * scale, height = height * scale;
    }
    const V cos = load(fields[kCos] + lane), sin = load(fields[kSin] + lane);
    const V extent_x = (width * absolute(cos) + height * absolute(sin)) * 0.5;
    const V extent_y = (width * absolute(sin) + height * absolute(cos)) * 0.5;
    const auto pad = [](V centre, V extent) {
      return extent + (absolute(centre) + extent) * (4.0 * Precision<T>::roundoff);
    };
    const V pad_x = pad(x, extent_x), pad_y = pad(y, extent_y);
    const auto has_area = minimum(width, height) > V{};
    set(kLeft, has_area ? x - pad_x : infinity, has_area ? y - pad_y : infinity);
    set(kRight, has_area ? x + pad_x : -infinity, has_area ? y + pad_y : -infinity);
    set(kOriginX, x, y);
    // Padded bounding boxes can intersect across a gap, which then counts in the pair's size.
    const V slack = 2.0 * ((pad_x - extent_x) + (pad_y - extent_y)), area = width * height;
    const V span = (form != Form::polygon ? width + height : 2.0 * (extent_x + extent_y)) + slack;
    set(kArea, area, ((span < largest) & (area > 1 / (largest * largest))) ? span : infinity);
    if (form != Form::polygon) {
      set(kHalfWidth, width * 0.5, height * 0.5);
      continue;
    }
    store(fields[kShear] + lane, V{});
    for (int i = 0; i < 4; ++i) {
      const V along = width * kAlong[i], across = height * kAcross[i];
      set(kOutline + 2 * i, along * cos - across * sin, along * sin + across * cos);
    }
  }
  for (int field = 0; field < field_count(form, 4); ++field) {
    for (int lane = 0; lane < kBlock; ++lane) block[field * kBlock + lane] = T(fields[field][lane]);
  }
}

// Reads the fields of consecutive shapes, one shape in each lane.
template <class T>
struct ShapeVector {
  const T* first;
  ShapeVector(const T* block, int lane) : first(block + lane) {}
  Lanes<T> operator[](int field) const { return load(first + field * kBlock); }
};

// Reads the fields of one shape, and copies each to every lane.
template <class T>
struct SingleShape {
  const T* shape;
  SingleShape(const T* first_field, int /*lane*/) : shape(first_field) {}
  Lanes<T> operator[](int field) const { return broadcast(shape[field * kBlock]); }
};

template <class A, class B>
OBB_INLINE auto bounds_intersect(A a, B b) {
  return (a[kLeft] < b[kRight]) & (b[kLeft] < a[kRight]) & (a[kTop] < b[kBottom]) &
         (b[kTop] < a[kBottom]);
}

template <Form form, class T, class A, class B>
OBB_INLINE Lanes<T> intersection(const OverlapSpec<T>& spec, A a, B b) {
  using V = Lanes<T>;
  if constexpr (form == Form::axis_aligned) {
    return (minimum(a[kRight], b[kRight]) - maximum(a[kLeft], b[kLeft])) *
           (minimum(a[kBottom], b[kBottom]) - maximum(a[kTop], b[kTop]));
  } else {
    const V tiny = broadcast(Precision<T>::roundoff * Precision<T>::roundoff);
    // Origins are subtracted first, so UTM coordinates keep their precision in float32.
    const Point<V> offset{b[kOriginX] - a[kOriginX], b[kOriginY] - a[kOriginY]};
    if constexpr (form == Form::rotated) {
      // Work in the smaller box's frame: in a huge box's, a tiny box's corners would be rounded
      // away. Both are symmetric about their centres, so the offset's sign does not matter.
      const auto choose = [](auto first, auto p, auto q) {
        const auto field = [&](int f) { return first ? p[f] : q[f]; };
        return Rectangle<V>{field(kHalfWidth), field(kHalfHeight), field(kCos), field(kSin)};
      };
      const auto a_smaller = a[kSpan] <= b[kSpan];
      return rectangle_intersection(choose(a_smaller, a, b), choose(a_smaller, b, a), offset, tiny);
    } else {
      const auto sheared = [&](V x, V y) { return Point<V>{x - a[kShear] * y, y}; };
      const auto of_a = [&](int i) {
        return sheared(a[kOutline + 2 * i], a[kOutline + 2 * i + 1]);
      };
      const auto of_b = [&](int i) {
        return sheared(b[kOutline + 2 * i] + offset.x, b[kOutline + 2 * i + 1] + offset.y);
      };
      return polygon_intersection(of_a, spec.a_corners, of_b, spec.b_corners, tiny,
                                  [](auto condition) { return bits(condition) != 0; });
    }
  }
}

// Whether the overlap could exceed the cutoff, using the intersection of the bounding boxes as an
// upper bound.
template <class T, class A, class B>
OBB_INLINE auto may_exceed_cutoff(const OverlapSpec<T>& spec, A a, B b) {
  using V = Lanes<T>;
  const V error = area_error(a[kSpan], b[kSpan], broadcast(spec.rounding));
  const V max_inter_area =
      minimum(intersection<Form::axis_aligned>(spec, a, b), minimum(a[kArea], b[kArea]));
  const V denominator = divisor(max_inter_area, a[kArea], b[kArea], spec.mode);
  return !(max_inter_area * T(1.001) + 4 * error < denominator * spec.cutoff);
}

// Implements Kernel. It uses three short loops, because one long loop would stall on each result.
template <class T, Form form, template <class> class Side>
KernelResult compare(const OverlapSpec<T>& spec, const T* a_first, const T* block, Mask wanted,
                     T* out) {
  using V = Lanes<T>;
  const auto for_each_vector = [&](Mask mask, auto visit) {
    for (int lane = 0; lane < kBlock; lane += kLanes<T>) {
      if (!(mask >> lane & ((Mask{1} << kLanes<T>)-1))) continue;
      visit(lane, Side<T>(a_first, lane), ShapeVector<T>(block, lane));
    }
  };
  Mask near = 0;
  for_each_vector(kWholeBlock,
                  [&](int lane, auto a, auto b) { near |= bits(bounds_intersect(a, b)) << lane; });
  near &= wanted;
  if (form != Form::axis_aligned && spec.cutoff > 0) {
    for_each_vector(near, [&](int lane, auto a, auto b) {
      near &= ~(bits(!may_exceed_cutoff(spec, a, b)) << lane);
    });
  }
  if (!near) return {0, 0};

  T inter_area[kBlock];
  for_each_vector(near, [&](int lane, auto a, auto b) {
    store(inter_area + lane, intersection<form>(spec, a, b));
  });

  Mask trusted = 0, above = 0;
  for_each_vector(near, [&](int lane, auto a, auto b) {
    const V error = area_error(a[kSpan], b[kSpan], broadcast(spec.rounding));
    const auto [value, denominator] =
        ratio(load(inter_area + lane), error, a[kArea], b[kArea], spec.mode);
    store(out + lane, bounds_intersect(a, b) ? value : V{});
    const auto is_far_from_cutoff = absolute(value - spec.cutoff) >= spec.margin;
    trusted |= bits((error < denominator * Precision<T>::tolerance) & is_far_from_cutoff) << lane;
    above |= bits(value > spec.cutoff) << lane;
  });
  return {near & trusted & above, near & ~trusted};
}

// Implements Kernel for ProbIoU, whose results are never uncertain.
template <template <class> class Side>
KernelResult compare_gaussians(const OverlapSpec<double>& spec, const double* a_first,
                               const double* block, Mask wanted, double* out) {
  using V = Lanes<double>;
  Mask above = 0;
  for (int lane = 0; lane < kBlock; lane += kLanes<double>) {
    const Side<double> a(a_first, lane);
    const ShapeVector<double> b(block, lane);
    const auto intersects = bounds_intersect(a, b);
    if (!(bits(intersects) << lane & wanted)) continue;
    const V value = intersects ? maximum(probiou(a, b), V{}) : V{};
    store(out + lane, value);
    above |= bits(value > spec.cutoff) << lane;
  }
  return {above & wanted, 0};
}

template <class T, template <class> class Side>
constexpr Kernel<T> kCompareGaussians = nullptr;
template <template <class> class Side>
constexpr Kernel<double> kCompareGaussians<double, Side> = compare_gaussians<Side>;

// Calls compute(widen) for each part of a vector of T that fills a vector of doubles, and joins the
// results. widen(vector) converts that part of any vector of T.
template <class T, class Compute>
OBB_INLINE Lanes<T> in_float64(const Compute& compute) {
  T joined[kLanes<T>];
  for (int first = 0; first < kLanes<T>; first += kLanes<double>) {
    double result[kLanes<double>];
    store(result, compute([first](Lanes<T> vector) {
            T narrow[kLanes<T>];
            double wide[kLanes<double>];
            store(narrow, vector);
            for (int k = 0; k < kLanes<double>; ++k) wide[k] = narrow[first + k];
            return load(wide);
          }));
    for (int k = 0; k < kLanes<double>; ++k) joined[first + k] = T(result[k]);
  }
  return load(joined);
}

// Implements VolumeKernel, in float64 and with the same steps as ops/measures.py. The result is
// never above the footprints' overlap, so a search by footprint misses no pair.
template <class T, template <class> class Side>
Mask to_volume_ratios(const OverlapSpec<T>& shared_spec, const T* a_first, const T* blocks,
                      std::size_t count, Mask wanted, T* out) {
  using V = Lanes<T>;
  using Wide = Lanes<double>;
  const OverlapSpec<T> spec = shared_spec;
  Mask above = 0;
  for (; count; --count, blocks += (kHeight + 1) * kBlock, out += kBlock) {
    above = 0;
    for (int lane = 0; lane < kBlock; lane += kLanes<T>) {
      if (!(wanted >> lane & ((Mask{1} << kLanes<T>)-1))) continue;
      const V footprint = load(out + lane);
      if (!bits(footprint > V{})) continue;
      const Side<T> a(a_first, lane);
      const ShapeVector<T> b(blocks, lane);
      const V value = in_float64<T>([&](auto widen) {
        const auto area = [&](auto box) {
          return 4.0 * widen(box[kHalfWidth]) * widen(box[kHalfHeight]);
        };
        const Wide ratio = widen(footprint), a_area = area(a), b_area = area(b);
        const Wide a_height = widen(a[kHeight]), b_height = widen(b[kHeight]);
        const Wide height = (a_height + b_height) * 0.5 - absolute(widen(a[kZ]) - widen(b[kZ]));
        const Wide inter_area = spec.mode == Mode::iou   ? ratio * (a_area + b_area) / (1.0 + ratio)
                                : spec.mode == Mode::iof ? ratio * a_area
                                                         : ratio * minimum(a_area, b_area);
        const Wide volume = inter_area * clamp(height, Wide{}, minimum(a_height, b_height));
        const Wide whole = divisor(volume, a_area * a_height, b_area * b_height, spec.mode);
        return minimum(ratio, volume / (whole > Wide{} ? whole : Wide{} + 1.0));
      });
      store(out + lane, value);
      above |= bits(value > spec.cutoff) << lane;
    }
  }
  return above & wanted;
}

// Implements RowKernel. Each of its three loops covers several blocks, so it is long enough to keep
// the processor busy.
template <class T, Form form>
Mask compare_row(const OverlapSpec<T>& shared_spec, const T* shape, const T* blocks,
                 std::size_t stride, int count, T* out, Mask* uncertain) {
  using V = Lanes<T>;
  const OverlapSpec<T> spec = shared_spec;  // A local copy, which a store cannot alias.
  const SingleShape<T> a(shape, 0);
  const auto at = [&](unsigned offset) {
    return ShapeVector<T>(blocks + offset / kBlock * stride, offset % kBlock);
  };
  unsigned near[kMaxRowBlocks * kBlock / kLanes<T> + 1], found = 0;
  for (unsigned offset = 0; offset < unsigned(count * kBlock); offset += kLanes<T>) {
    near[found] = offset;
    found += bits(bounds_intersect(a, at(offset))) != 0;
  }
  for (unsigned k = 0; k < found; ++k) {
    store(out + near[k], intersection<form>(spec, a, at(near[k])));
  }

  Mask any = 0;
  for (unsigned k = 0; k < found; ++k) {
    const ShapeVector<T> b = at(near[k]);
    const V error = area_error(a[kSpan], b[kSpan], broadcast(spec.rounding));
    const auto [value, denominator] =
        ratio(load(out + near[k]), error, a[kArea], b[kArea], spec.mode);
    const auto intersects = bounds_intersect(a, b);
    store(out + near[k], intersects ? value : V{});
    if (const Mask lanes =
            bits(intersects) & ~bits(error < denominator * Precision<T>::tolerance)) {
      any |= uncertain[near[k] / kBlock] |= lanes << near[k] % kBlock;
    }
  }
  return any;
}

// Writes every overlap of a row, with the same bits as compare(). Axis-aligned boxes have no
// rounding error to allow for, and are so cheap that skipping pairs would not save time.
template <class T, Mode mode>
bool fill_axis_aligned_row(const T* shape, const T* blocks, std::size_t count, T* out) {
  using V = Lanes<T>;
  const SingleShape<T> a(shape, 0);
  const V left = a[kLeft], top = a[kTop], right = a[kRight], bottom = a[kBottom], area = a[kArea];
  V spans = a[kSpan];
  for (const T* end = out + count * kBlock; out < end;
       out += kBlock, blocks += field_count(Form::axis_aligned, 4) * kBlock) {
    for (int lane = 0; lane < kBlock; lane += kLanes<T>) {
      const ShapeVector<T> b(blocks, lane);
      const V width = minimum(right, b[kRight]) - maximum(left, b[kLeft]);
      const V height = minimum(bottom, b[kBottom]) - maximum(top, b[kTop]);
      const V inter_area = minimum(width * height, minimum(area, b[kArea]));
      const V value =
          minimum(inter_area / divisor(inter_area, area, b[kArea], mode), broadcast(T{1}));
      const auto intersects = minimum(width, height) > V{};
      store(out + lane, intersects ? value : V{});
      spans = spans + (intersects ? b[kSpan] : V{});
    }
  }
  return !bits(!(spans < T(INFINITY)));
}

template <class T>
Mask intersecting_bounds(const T* shape, const T* bounds) {
  Mask mask = 0;
  for (int lane = 0; lane < kBlock; lane += kLanes<T>) {
    mask |= bits(bounds_intersect(SingleShape<T>(shape, lane), ShapeVector<T>(bounds, lane)))
            << lane;
  }
  return mask;
}

template <class T>
constexpr Kernels<T> kKernels{
    prepare_rboxes<T>,
    {fill_axis_aligned_row<T, Mode::iou>, fill_axis_aligned_row<T, Mode::iof>,
     fill_axis_aligned_row<T, Mode::ios>},
    {compare_row<T, Form::axis_aligned>, compare_row<T, Form::rotated>,
     compare_row<T, Form::polygon>},
    {compare<T, Form::axis_aligned, SingleShape>, compare<T, Form::rotated, SingleShape>,
     compare<T, Form::polygon, SingleShape>, kCompareGaussians<T, SingleShape>},
    {compare<T, Form::axis_aligned, ShapeVector>, compare<T, Form::rotated, ShapeVector>,
     compare<T, Form::polygon, ShapeVector>, kCompareGaussians<T, ShapeVector>},
    to_volume_ratios<T, SingleShape>,
    to_volume_ratios<T, ShapeVector>,
    intersecting_bounds<T>,
};

}  // namespace

#define OBB_QUOTE(text) #text
#define OBB_NAME(set) OBB_QUOTE(set)
const InstructionSet OBB_INSTRUCTION_SET{OBB_NAME(OBB_INSTRUCTION_SET), kKernels<float>,
                                         kKernels<double>};

}  // namespace obb

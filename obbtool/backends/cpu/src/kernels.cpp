// SIMD across pairs. Compiled once for each instruction set, so it must instantiate nothing from
// the standard library that another file could end up calling.
#include "kernels.hpp"

#include <math.h>

#include "geometry.hpp"
#include "lanes.hpp"
#include "precision.hpp"
#include "trigonometry.hpp"

namespace obb {
namespace {

// Computes in float64, and narrows to T as the last step.
template <class T>
void prepare_rboxes(const RboxBlock& given, Form form, T* block) {
  using V = Lanes<double>;
  constexpr double largest = Precision<T>::largest;
  const V infinity = spread<double>(INFINITY);
  double fields[kOutline + 8][kBlock];
  for (int lane = 0; lane < kBlock; lane += kLanes<double>) {
    const V angle = load(given[4] + lane);
    const Point<V> axis = direction(angle);
    store(fields[kCos] + lane, axis.x), store(fields[kSin] + lane, axis.y);
    if (!bits(magnitude(angle) > kLargestAngle)) continue;
    for (int k = lane; k < lane + kLanes<double>; ++k) {
      if (fabs(given[4][k]) <= kLargestAngle) continue;
      fields[kCos][k] = cos(given[4][k]), fields[kSin][k] = sin(given[4][k]);
    }
  }
  for (int lane = 0; lane < kBlock; lane += kLanes<double>) {
    const auto set = [&](int field, V first, V second) {
      store(fields[field] + lane, first), store(fields[field + 1] + lane, second);
    };
    const V x = load(given[0] + lane), y = load(given[1] + lane);
    const V width = load(given[2] + lane), height = load(given[3] + lane);
    const V cos = load(fields[kCos] + lane), sin = load(fields[kSin] + lane);
    const V reach_x = (width * magnitude(cos) + height * magnitude(sin)) * 0.5;
    const V reach_y = (width * magnitude(sin) + height * magnitude(cos)) * 0.5;
    const auto padded = [](V centre, V reach) {
      return reach + (magnitude(centre) + reach) * (4.0 * Precision<T>::roundoff);
    };
    const V pad_x = padded(x, reach_x), pad_y = padded(y, reach_y);
    const auto has_area = least(width, height) > V{};
    set(kLeft, has_area ? x - pad_x : infinity, has_area ? y - pad_y : infinity);
    set(kRight, has_area ? x + pad_x : -infinity, has_area ? y + pad_y : -infinity);
    set(kOriginX, x, y);
    // Padded bounding boxes can intersect across a gap, which then counts in the pair's size.
    const V slack = 2.0 * ((pad_x - reach_x) + (pad_y - reach_y)), area = width * height;
    const V span = (form == Form::rotated ? width + height : 2.0 * (reach_x + reach_y)) + slack;
    set(kArea, area, (span < largest) & (area > 1 / (largest * largest)) ? span : infinity);
    if (form == Form::rotated) {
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

// The fields of a vector of neighbouring shapes.
template <class T>
struct Several {
  const T* first;
  Several(const T* block, int lane) : first(block + lane) {}
  Lanes<T> operator[](int field) const { return load(first + field * kBlock); }
};

// The fields of one shape, in every lane.
template <class T>
struct One {
  const T* shape;
  One(const T* only, int /*lane*/) : shape(only) {}
  Lanes<T> operator[](int field) const { return spread(shape[field * kBlock]); }
};

template <class A, class B>
OBB_INLINE auto envelopes_meet(A a, B b) {
  return (a[kLeft] < b[kRight]) & (b[kLeft] < a[kRight]) & (a[kTop] < b[kBottom]) &
         (b[kTop] < a[kBottom]);
}

template <Form form, class T, class A, class B>
OBB_INLINE Lanes<T> intersection(const Question<T>& question, A a, B b) {
  using V = Lanes<T>;
  if constexpr (form == Form::upright) {
    return (least(a[kRight], b[kRight]) - greatest(a[kLeft], b[kLeft])) *
           (least(a[kBottom], b[kBottom]) - greatest(a[kTop], b[kTop]));
  } else {
    const V tiny = spread(Precision<T>::roundoff * Precision<T>::roundoff);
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
      return polygon_intersection(of_a, question.a_corners, of_b, question.b_corners, tiny,
                                  [](auto truth) { return bits(truth) != 0; });
    }
  }
}

// Whether the pair could pass the cutoff if its intersection were that of its bounding boxes.
template <class T, class A, class B>
OBB_INLINE auto may_pass(const Question<T>& question, A a, B b) {
  using V = Lanes<T>;
  const V error = area_error(a[kSpan], b[kSpan], spread(question.rounding));
  const V most = least(intersection<Form::upright>(question, a, b), least(a[kArea], b[kArea]));
  const V whole = divisor(most, a[kArea], b[kArea], question.mode);
  return !(most * T(1.001) + 4 * error < whole * question.cutoff);
}

// Uses three short loops, since one long loop would stall on each result in turn.
template <class T, Form form, template <class> class Side>
Answer compare(const Question<T>& question, const T* a_first, const T* block, Mask wanted, T* out) {
  using V = Lanes<T>;
  const auto for_each_vector = [&](Mask mask, auto visit) {
    for (int lane = 0; lane < kBlock; lane += kLanes<T>) {
      if (!(mask >> lane & ((Mask{1} << kLanes<T>)-1))) continue;
      visit(lane, Side<T>(a_first, lane), Several<T>(block, lane));
    }
  };
  Mask near = 0;
  for_each_vector(kWholeBlock,
                  [&](int lane, auto a, auto b) { near |= bits(envelopes_meet(a, b)) << lane; });
  near &= wanted;
  if (form != Form::upright && question.cutoff > 0) {
    for_each_vector(near, [&](int lane, auto a, auto b) {
      near &= ~(bits(!may_pass(question, a, b)) << lane);
    });
  }
  if (!near) return {0, 0};

  T shared[kBlock];
  for_each_vector(near, [&](int lane, auto a, auto b) {
    store(shared + lane, intersection<form>(question, a, b));
  });

  Mask trusted = 0, above = 0;
  for_each_vector(near, [&](int lane, auto a, auto b) {
    const V error = area_error(a[kSpan], b[kSpan], spread(question.rounding));
    const auto [value, whole] =
        ratio(load(shared + lane), error, a[kArea], b[kArea], question.mode);
    store(out + lane, envelopes_meet(a, b) ? value : V{});
    const auto is_clear = magnitude(value - question.cutoff) >= question.margin;
    trusted |= bits((error < whole * Precision<T>::tolerance) & is_clear) << lane;
    above |= bits(value > question.cutoff) << lane;
  });
  return {near & trusted & above, near & ~trusted};
}

// The same loops over a stretch of blocks, each long enough to keep the processor busy.
template <class T, Form form>
Mask compare_row(const Question<T>& given, const T* shape, const T* blocks, std::size_t stride,
                 int count, T* out, Mask* doubtful) {
  using V = Lanes<T>;
  const Question<T> question = given;  // A copy, which no store can change.
  const One<T> a(shape, 0);
  const auto at = [&](unsigned place) {
    return Several<T>(blocks + place / kBlock * stride, place % kBlock);
  };
  unsigned near[kStretch * kBlock / kLanes<T> + 1], found = 0;
  for (unsigned place = 0; place < unsigned(count * kBlock); place += kLanes<T>) {
    near[found] = place;
    found += bits(envelopes_meet(a, at(place))) != 0;
  }
  for (unsigned k = 0; k < found; ++k) {
    store(out + near[k], intersection<form>(question, a, at(near[k])));
  }

  Mask any = 0;
  for (unsigned k = 0; k < found; ++k) {
    const Several<T> b = at(near[k]);
    const V error = area_error(a[kSpan], b[kSpan], spread(question.rounding));
    const auto [value, whole] =
        ratio(load(out + near[k]), error, a[kArea], b[kArea], question.mode);
    const auto meet = envelopes_meet(a, b);
    store(out + near[k], meet ? value : V{});
    if (const Mask lanes = bits(meet) & ~bits(error < whole * Precision<T>::tolerance)) {
      any |= doubtful[near[k] / kBlock] |= lanes << near[k] % kBlock;
    }
  }
  return any;
}

// Upright boxes have no rounding error to allow for, and cost too little to be worth skipping. This
// writes every overlap, with the bits that compare() gives.
template <class T, Mode mode>
bool fill_upright_row(const T* shape, const T* blocks, std::size_t count, T* out) {
  using V = Lanes<T>;
  const One<T> a(shape, 0);
  const V left = a[kLeft], top = a[kTop], right = a[kRight], bottom = a[kBottom], area = a[kArea];
  V spans = a[kSpan];
  for (const T* end = out + count * kBlock; out < end;
       out += kBlock, blocks += field_count(Form::upright, 4) * kBlock) {
    for (int lane = 0; lane < kBlock; lane += kLanes<T>) {
      const Several<T> b(blocks, lane);
      const V width = least(right, b[kRight]) - greatest(left, b[kLeft]);
      const V height = least(bottom, b[kBottom]) - greatest(top, b[kTop]);
      const V shared = least(width * height, least(area, b[kArea]));
      const V value = least(shared / divisor(shared, area, b[kArea], mode), spread(T{1}));
      const auto meet = least(width, height) > V{};
      store(out + lane, meet ? value : V{});
      spans = spans + (meet ? b[kSpan] : V{});
    }
  }
  return !bits(!(spans < T(INFINITY)));
}

template <class T>
Mask meeting(const T* shape, const T* envelopes) {
  Mask mask = 0;
  for (int lane = 0; lane < kBlock; lane += kLanes<T>) {
    mask |= bits(envelopes_meet(One<T>(shape, lane), Several<T>(envelopes, lane))) << lane;
  }
  return mask;
}

template <class T>
constexpr Kernels<T> kKernels{
    prepare_rboxes<T>,
    {fill_upright_row<T, Mode::iou>, fill_upright_row<T, Mode::iof>,
     fill_upright_row<T, Mode::ios>},
    {compare_row<T, Form::upright>, compare_row<T, Form::rotated>, compare_row<T, Form::polygon>},
    {compare<T, Form::upright, One>, compare<T, Form::rotated, One>,
     compare<T, Form::polygon, One>},
    {compare<T, Form::upright, Several>, compare<T, Form::rotated, Several>,
     compare<T, Form::polygon, Several>},
    meeting<T>,
};

}  // namespace

#define OBB_QUOTE(text) #text
#define OBB_NAME(set) OBB_QUOTE(set)
const InstructionSet OBB_INSTRUCTION_SET{OBB_NAME(OBB_INSTRUCTION_SET), kKernels<float>,
                                         kKernels<double>};

}  // namespace obb

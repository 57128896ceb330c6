// SIMD across pairs. Compiled once for each instruction set, so it must instantiate nothing from
// the standard library that another file could end up calling.
#include "kernels.hpp"

#include "geometry.hpp"
#include "lanes.hpp"
#include "precision.hpp"

namespace obb {
namespace {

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

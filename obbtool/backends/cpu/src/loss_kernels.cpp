// The losses of pairs of rectangles, and their gradients, with a pair in each SIMD lane. This file
// is compiled once for each instruction set. obbtool/ops/loss.py and gaussians.py have the same
// losses as array code, for other devices and other shapes.
#include "loss_kernels.hpp"

#include "area_gradients.hpp"
#include "dual.hpp"
#include "trigonometry.hpp"

namespace obb {
namespace {

template <class Number>
struct Rbox {
  Number x, y, width, height, cos, sin;
};

// Box B as seen from box A: A is centred on the origin, and its width lies along x.
template <class Number>
OBB_INLINE Rbox<Number> in_axes_of(const Rbox<Number>& a, const Rbox<Number>& b) {
  const Number dx = b.x - a.x, dy = b.y - a.y;
  return {a.cos * dx + a.sin * dy,       a.cos * dy - a.sin * dx,      b.width, b.height,
          a.cos * b.cos + a.sin * b.sin, a.cos * b.sin - a.sin * b.cos};
}

// The overlap, with its gradient for `shape`. In the other box's axes, a side only has to be
// clipped to a range along each axis.
Dual overlap_with_gradient(Doubles value, const Rbox<Doubles>& shape, const Rbox<Doubles>& other,
                           const PairScale<Doubles>& pair, Doubles grad_inter, Doubles grad_area) {
  const Rbox<Doubles> seen = in_axes_of(other, shape);
  const Doubles scale = pair.scale, x = seen.x * scale, y = seen.y * scale;
  const Doubles w = shape.width * scale * 0.5, other_w = other.width * scale * 0.5;
  const Doubles h = shape.height * scale * 0.5, other_h = other.height * scale * 0.5;
  const auto inverse = [](Doubles a) { return 1.0 / (absolute(a) < 1e-30 ? broadcast(1e-30) : a); };
  const Doubles inv_cos = inverse(seen.cos), inv_sin = inverse(seen.sin);

  // The length of a side's part that is inside the other box, and its moment about the side's
  // middle.
  struct Part {
    Doubles length, moment;
  };
  // Averaging a slightly larger and a slightly smaller box gives a coinciding side half weight.
  const auto may_coincide = minimum(absolute(seen.cos), absolute(seen.sin)) < 1e-3;
  const Doubles tolerance = may_coincide ? pair.tolerance : Doubles{};
  const auto part_inside = [&](Point<Doubles> middle, Point<Doubles> rate, Doubles half) {
    const auto with_margin = [&](Doubles margin) {
      const Doubles dx = (other_w + margin) * absolute(rate.x), at_x = -middle.x * rate.x;
      const Doubles dy = (other_h + margin) * absolute(rate.y), at_y = -middle.y * rate.y;
      const Doubles low = maximum(maximum(at_x - dx, at_y - dy), -half);
      const Doubles high = maximum(minimum(minimum(at_x + dx, at_y + dy), half), low);
      return Part{high - low, (high + low) * 0.5 * (high - low)};
    };
    const Part outer = with_margin(tolerance);
    const Part inner = bits(may_coincide) ? with_margin(-tolerance) : outer;
    return Part{(outer.length + inner.length) * 0.5, (outer.moment + inner.moment) * 0.5};
  };
  const Point<Doubles> u{seen.cos * w, seen.sin * w}, v{-seen.sin * h, seen.cos * h};
  const Part right = part_inside({x + u.x, y + u.y}, {-inv_sin, inv_cos}, h);
  const Part left = part_inside({x - u.x, y - u.y}, {-inv_sin, inv_cos}, h);
  const Part bottom = part_inside({x + v.x, y + v.y}, {inv_cos, inv_sin}, w);
  const Part top = part_inside({x - v.x, y - v.y}, {inv_cos, inv_sin}, w);

  const Doubles along = right.length - left.length, across = bottom.length - top.length;
  Dual overlap{value,
               {grad_inter * (shape.cos * along - shape.sin * across) * scale,
                grad_inter * (shape.sin * along + shape.cos * across) * scale,
                (grad_inter * (right.length + left.length) * 0.5 + grad_area * 2.0 * h) * scale,
                (grad_inter * (bottom.length + top.length) * 0.5 + grad_area * 2.0 * w) * scale,
                grad_inter * ((left.moment - right.moment) + (bottom.moment - top.moment))}};
  for (Doubles& by : overlap.by) by = value > 0.0 ? by : Doubles{};
  return overlap;
}

// The area of the convex hull of two rectangles.
//
// Going round, the sides of A and B take turns. A side is on the hull unless the other box's
// farthest corner lies beyond it. Between two sides, a bridge joins a corner of A to one of B if
// the hull changes from one box to the other. Each of these edges adds its term of the shoelace
// formula.
template <class Number>
Number hull_area(const Rbox<Number>& a, const Rbox<Number>& other) {
  const Rbox<Number> b = in_axes_of(a, other);
  // Take B's half sides u and v so that u points between A's x and y axes.
  const Doubles cos = value_of(b.cos), sin = value_of(b.sin), one = broadcast(1.0);
  const Doubles cos_sign = cos < 0.0 ? -one : one, sin_sign = sin < 0.0 ? -one : one;
  const Doubles keep = cos_sign == sin_sign ? one : Doubles{}, swap = 1.0 - keep;
  const Number c = b.cos * (keep * cos_sign) + b.sin * (swap * sin_sign);
  const Number s = b.sin * (keep * sin_sign) + b.cos * (swap * cos_sign);
  Number b_w = (b.width * keep + b.height * swap) * 0.5, a_w = a.width * 0.5;
  Number b_h = (b.height * keep + b.width * swap) * 0.5, a_h = a.height * 0.5;
  Number x = b.x, y = b.y;

  // Each step takes the sides that face along x and along u, and then makes a quarter turn.
  const auto is_outside = [&](const Number& side, Doubles centre, const Number& w,
                              const Number& h) {
    return step(value_of(side), centre + value_of(w) * value_of(c) + value_of(h) * value_of(s));
  };
  Number twice_area{};
  for (int side = 0; side < 4; ++side) {
    const Number distance = x * c + y * s;
    const Doubles on_a = is_outside(a_w, value_of(x), b_w, b_h);
    const Doubles on_b = is_outside(b_w, -value_of(distance), a_w, a_h);
    const Doubles on_next_a = is_outside(a_h, value_of(y), b_h, b_w);
    // The cross products of A's corner with the middle of B's side, and with half of that side.
    const Number to_middle = a_w * (y + b_w * s) - a_h * (x + b_w * c);
    const Number to_half = (a_w * c + a_h * s) * b_h;
    twice_area = twice_area + a_w * a_h * (2.0 * on_a) + (distance + b_w) * b_h * (2.0 * on_b) +
                 (to_middle - to_half) * (on_a + on_b - 1.0) +
                 (to_middle + to_half) * (1.0 - on_b - on_next_a);
    const Number old_x = x, old_a_w = a_w, old_b_w = b_w;
    x = y, y = -old_x, a_w = a_h, a_h = old_a_w, b_w = b_h, b_h = old_b_w;
  }
  return twice_area * 0.5;
}

template <class Number>
OBB_INLINE Number safe_divide(const Number& part, const Number& whole) {
  return part / (whole + (value_of(whole) > 0.0 ? Doubles{} : broadcast(1.0)));
}

template <class Number>
Number giou_penalty(const Rbox<Number>& a, const Rbox<Number>& b, const Number& iou,
                    double epsilon) {
  const Number hull = hull_area(a, b);
  const Number covered = (a.width * a.height + b.width * b.height) / (iou + 1.0);
  const Number penalty = safe_divide(hull - covered, hull);
  // Within rounding error of its minimum, 0, ties between corners must not give it a gradient.
  return penalty * (value_of(penalty) > 16 * epsilon ? broadcast(1.0) : Doubles{});
}

template <class Number>
Number diou_penalty(const Rbox<Number>& a, const Rbox<Number>& b) {
  const auto extent = [&](const Number& offset, auto along, auto across) {
    const auto half = [&](const Rbox<Number>& box) {
      return (magnitude(box.width * box.*along) + magnitude(box.height * box.*across)) * 0.5;
    };
    const Number a_half = half(a), b_half = half(b);
    return larger(a_half, b_half + offset) + larger(a_half, b_half - offset);
  };
  const Number dx = b.x - a.x, dy = b.y - a.y;
  const auto cos = &Rbox<Number>::cos, sin = &Rbox<Number>::sin;
  return safe_divide(square(dx) + square(dy),
                     square(extent(dx, cos, sin)) + square(extent(dy, sin, cos)));
}

// The Gaussian losses, in the predicted box's axes and relative to the size of the pair.
template <class Number>
Number gaussian_loss(Loss loss, const Rbox<Number>& predicted, const Rbox<Number>& target) {
  constexpr double kEpsilon = 1e-7, kMinSide = 1e-8;
  const Rbox<Number> b = in_axes_of(predicted, target);
  const Doubles total = value_of((predicted.width + predicted.height) + (b.width + b.height));
  const Doubles size = total > 1e-300 ? total : broadcast(1.0), scale = 1.0 / size;
  const auto sigma = [&](const Number& side) {
    return clip(side * scale, broadcast(kMinSide)) * (loss == Loss::probiou ? 1 / sqrt(12.0) : 0.5);
  };
  const Number x = b.x * scale, y = b.y * scale, &cos = b.cos, &sin = b.sin;
  const Number a_u = sigma(predicted.width), a_v = sigma(predicted.height), a_det = a_u * a_v;
  const Number b_u = sigma(b.width), b_v = sigma(b.height), b_det = b_u * b_v;

  if (loss == Loss::kld) {
    const Number along = (square(x) + square(b_u * cos) + square(b_v * sin)) / square(a_u);
    const Number across = (square(y) + square(b_u * sin) + square(b_v * cos)) / square(a_v);
    const Number divergence = (along + across) * 0.5 + logarithm(a_det / b_det) + -1.0;
    const Number damped = log_of_one_plus(clip(divergence, Doubles{}));
    return damped / (damped + 1.0);
  }
  const Number uu = a_u * b_u, uv = a_u * b_v, vu = a_v * b_u, vv = a_v * b_v;
  if (loss == Loss::gwd) {
    const Number traces = square(a_u) + square(a_v) + square(b_u) + square(b_v);
    const Number shared = square_root(square((uu + vv) * cos) + square((uv + vu) * sin));
    const Number squared = square(x) + square(y) + traces - shared * 2.0;
    const Number mean_area = square_root(a_det * b_det) * 4.0;
    const Doubles floor = kEpsilon / maximum(value_of(mean_area) * size * size, broadcast(100.0));
    return log_of_one_plus(square_root(clip(squared / mean_area, floor)));
  }
  const Number min_det = a_det * b_det * 4.0;
  const Number excess = square(a_det - b_det) + square((uv - vu) * cos) + square((uu - vv) * sin);
  const Number offset = square(a_u * y) + square(a_v * x) + square(b_u * (cos * y - sin * x)) +
                        square(b_v * (sin * y + cos * x));
  const Number bhattacharyya =
      offset / (min_det + excess) * 0.25 + log_of_one_plus(excess / min_det + kEpsilon) * 0.5;
  return square_root(-exp_minus_one(-clip(bhattacharyya, broadcast(kEpsilon), 100)) + kEpsilon);
}

template <class Number>
OBB_INLINE Number loss_of(const LossSpec& spec, const Rbox<Number>& a, const Rbox<Number>& b,
                          const Number& overlap) {
  switch (spec.loss) {
    case Loss::overlap:
      return overlap;
    case Loss::iou:
      return -overlap + 1.0;
    case Loss::giou:
      return -overlap + 1.0 + giou_penalty(a, b, overlap, spec.epsilon);
    case Loss::diou:
      return -overlap + 1.0 + diou_penalty(a, b);
    default:
      return gaussian_loss(spec.loss, a, b);
  }
}

OBB_INLINE Rbox<Doubles> load_rboxes(const RboxBlock& block, int lane) {
  const auto field = [&](int k) { return load(block[k] + lane); };
  Point<Doubles> axis = direction(field(4));
  if (const auto is_large = absolute(field(4)) > kLargestAngle; bits(is_large)) {
    axis = {is_large ? in_each_lane(cos, field(4)) : axis.x,
            is_large ? in_each_lane(sin, field(4)) : axis.y};
  }
  return {field(0), field(1), field(2), field(3), axis.x, axis.y};
}

OBB_INLINE Rbox<Dual> as_duals(const Rbox<Doubles>& box, bool is_variable) {
  const Doubles zero{}, one = broadcast(is_variable ? 1.0 : 0.0);
  return {{box.x, {one}},
          {box.y, {zero, one}},
          {box.width, {zero, zero, one}},
          {box.height, {zero, zero, zero, one}},
          {box.cos, {zero, zero, zero, zero, -box.sin * one}},
          {box.sin, {zero, zero, zero, zero, box.cos * one}}};
}

// The loss with its gradient for A (side 0) or B (side 1).
OBB_INLINE Dual differentiate(const LossSpec& spec, const Rbox<Doubles>& a, const Rbox<Doubles>& b,
                              Doubles value, int side) {
  Dual overlap{};
  if (spec.loss < Loss::probiou) {
    const Doubles size = maximum(maximum(a.width, a.height), maximum(b.width, b.height)) * 0.5;
    const PairScale<Doubles> pair(a.x, a.y, size, spec.epsilon);
    const auto area = [&](auto& box) {
      return (box.width * pair.scale) * (box.height * pair.scale);
    };
    const auto grads = area_gradients(value, area(a), area(b), spec.mode);
    overlap = overlap_with_gradient(value, side ? b : a, side ? a : b, pair, grads.inter_area,
                                    side ? grads.b : grads.a);
    if (spec.loss == Loss::overlap) return overlap;
  }
  return loss_of(spec, as_duals(a, side == 0), as_duals(b, side == 1), overlap);
}

void compute_block(const LossSpec& spec, PairBlock& block) {
  for (int lane = 0; lane < kBlock; lane += kLanes<double>) {
    const Rbox<Doubles> a = load_rboxes(block.boxes[0], lane),
                        b = load_rboxes(block.boxes[1], lane);
    const Doubles overlap = load(block.values + lane);
    if (!spec.needs_gradient[0] && !spec.needs_gradient[1])
      store(block.values + lane, loss_of(spec, a, b, overlap));
    for (int side = 0; side < 2; ++side) {
      if (!spec.needs_gradient[side]) continue;
      const Dual loss = differentiate(spec, a, b, overlap, side);
      store(block.values + lane, loss.value);
      for (int k = 0; k < 5; ++k) store(block.gradients[side][k] + lane, loss.by[k]);
    }
  }
}

}  // namespace

const LossKernel loss_kernels::OBB_INSTRUCTION_SET = compute_block;

}  // namespace obb

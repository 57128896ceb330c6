// The SIMD kernels' contract: how shapes lie in memory, and what a kernel answers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace obb {

// What the shared area is divided by: the union, A's area, the smaller area, or B's area. Only
// Soft-NMS asks for the last.
enum class Mode { iou, iof, ios, of_b };

// How both sides are stored. Two different kinds of box are compared as polygons.
enum class Form { upright, rotated, polygon };

// Shapes come in blocks: kBlock values of one field, then kBlock of the next. A pointer to a
// shape is a pointer to its first field, so field f is always at [f * kBlock].
constexpr int kBlock = 16;
using Mask = std::uint32_t;  // A bit for each shape of a block.
constexpr Mask kWholeBlock = (Mask{1} << kBlock) - 1;

enum Field {
  // The shape's bounding box. It is inverted (left > right) if the shape has no area.
  kLeft,
  kTop,
  kRight,
  kBottom,
  kArea,
  // Half the perimeter, which scales rounding errors. Infinite where products would overflow
  // or underflow, so that every result for that shape is doubtful.
  kSpan,
  // A point of the input, exactly. All that follows is relative to it.
  kOriginX,
  kOriginY,
  // Rotated boxes:
  kHalfWidth,
  kHalfHeight,
  kCos,
  kSin,
  // Polygons. Subtracting shear * y from every x preserves areas and makes one edge vertical, so
  // that edge can be skipped.
  kShear = kHalfWidth,
  kOutline,  // x and y of each corner.
};

static constexpr int field_count(Form form, int corners) {
  return form == Form::upright   ? kSpan + 1
         : form == Form::rotated ? kSin + 1
                                 : kOutline + 2 * corners;
}

// Corner i of an rbox lies kAlong[i] widths and kAcross[i] heights from its centre.
constexpr double kAlong[] = {-0.5, 0.5, 0.5, -0.5}, kAcross[] = {-0.5, -0.5, 0.5, 0.5};

template <class T>
struct Question {
  Mode mode;
  T cutoff;
  T rounding;  // See rounding_factor().
  T margin;    // An overlap nearer than this to the cutoff is doubtful.
  int a_corners, b_corners;
};

struct Answer {
  Mask above;     // The overlap is above the cutoff.
  Mask doubtful;  // This precision cannot tell: ask careful_overlap().
};

// Compares `a` with the `wanted` shapes of block `b`. Writes to out[0, kBlock), but leaves alone
// any vector of shapes whose bounding boxes all miss that of `a`.
template <class T>
using Kernel = Answer (*)(const Question<T>&, const T* a, const T* b, Mask wanted, T* out);

// Compares the shape `a` with `count` blocks, at most kStretch, each `stride` after the last. It
// writes `out` as a Kernel does, and adds each block's doubtful shapes to its mask. It has no
// cutoff.
constexpr int kStretch = 16;
template <class T>
using RowKernel = Mask (*)(const Question<T>&, const T* a, const T* blocks, std::size_t stride,
                           int count, T* out, Mask* doubtful);

// A block of rboxes: cx, cy, w, h and angle.
using RboxBlock = double[5][kBlock];

template <class T>
struct Kernels {
  void (*prepare_rboxes)(const RboxBlock&, Form, T* block);
  // By Mode. False if a shape is out of range, so that another kernel must redo the row.
  bool (*fill_upright_row[3])(const T* a, const T* blocks, std::size_t count, T* out);
  RowKernel<T> one_to_row[3];   // By Form. Returns whether any shape is doubtful.
  Kernel<T> one_to_block[3];    // By Form; `a` is a shape.
  Kernel<T> block_to_block[3];  // By Form; `a` is a block, compared lane by lane.
  Mask (*meeting)(const T* shape, const T* envelopes);
};

struct InstructionSet {
  const char* name;
  Kernels<float> float32;
  Kernels<double> float64;
};

extern const InstructionSet baseline, avx2, avx512;

}  // namespace obb

// The interface of the SIMD kernels: the memory layout of shapes, and what a kernel returns.
#pragma once

#include <cstddef>
#include <cstdint>

namespace obb {

// What the intersection area is divided by: the union, A's area, the smaller area, or B's area.
// Only Soft-NMS uses B's area. ProbIoU is not a ratio of areas, and takes only rboxes in float64.
enum class Mode { iou, iof, ios, of_b, probiou };
constexpr double kProbIouEpsilon = 1e-7;

// How both sides are stored. Two different kinds of box are compared as polygons. For ProbIoU, a
// box is stored as a Gaussian, with a rotated box that intersects those of all similar Gaussians.
enum class Form { axis_aligned, rotated, polygon, gaussian };

// Shapes are stored in blocks: kBlock values of one field, then kBlock values of the next. A
// pointer to a shape points to its first field, so field f is always at [f * kBlock].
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
  // Half the perimeter, which scales rounding errors. It is infinite if products would overflow or
  // underflow, so that every result for that shape is uncertain.
  kSpan,
  // An exact point of the input. All later fields are relative to it.
  kOriginX,
  kOriginY,
  // Rotated boxes:
  kHalfWidth,
  kHalfHeight,
  kCos,
  kSin,
  // Gaussians also have their standard deviations, and 3D boxes their z and height.
  kSigmaAlong,
  kSigmaAcross,
  kZ = kSigmaAlong,
  kHeight,
  // Polygons. Subtracting shear * y from every x preserves areas and makes one edge vertical, so
  // that edge can be skipped.
  kShear = kHalfWidth,
  kOutline,  // x and y of each corner.
};

static constexpr int field_count(Form form, int corners) {
  return form == Form::axis_aligned ? kSpan + 1
         : form == Form::rotated    ? kSin + 1
         : form == Form::gaussian   ? kSigmaAcross + 1
                                    : kOutline + 2 * corners;
}

// Corner i of an rbox lies kAlong[i] widths and kAcross[i] heights from its centre.
constexpr double kAlong[] = {-0.5, 0.5, 0.5, -0.5}, kAcross[] = {-0.5, -0.5, 0.5, 0.5};

template <class T>
struct OverlapSpec {
  Mode mode;
  T cutoff;
  T rounding;  // See rounding_factor().
  T margin;    // An overlap closer than this to the cutoff is uncertain.
  int a_corners, b_corners;
};

struct KernelResult {
  Mask above;      // The overlap is above the cutoff.
  Mask uncertain;  // This precision is not enough, so call precise_overlap().
};

// Compares `a` with the `wanted` shapes of block `b`. Writes to out[0, kBlock), but skips any
// vector of shapes whose bounding boxes do not intersect that of `a`.
template <class T>
using Kernel = KernelResult (*)(const OverlapSpec<T>&, const T* a, const T* b, Mask wanted, T* out);

// Compares the shape `a` with `count` blocks (at most kMaxRowBlocks) that are `stride` apart. It
// writes the overlaps to `out`, skipping vectors of shapes whose bounding boxes do not intersect
// that of `a`, and adds each block's uncertain shapes to its mask. It ignores the cutoff.
constexpr int kMaxRowBlocks = 16;
template <class T>
using RowKernel = Mask (*)(const OverlapSpec<T>&, const T* a, const T* blocks, std::size_t stride,
                           int count, T* out, Mask* uncertain);

// Turns the overlaps of footprints in `out` into overlaps by volume, for the `wanted` shapes in
// each of `count` blocks of 3D boxes. Returns the shapes of the last block that are above the
// cutoff.
template <class T>
using VolumeKernel = Mask (*)(const OverlapSpec<T>&, const T* a, const T* blocks, std::size_t count,
                              Mask wanted, T* out);

// A block of rboxes: cx, cy, w, h and angle.
using RboxBlock = double[5][kBlock];

template <class T>
struct Kernels {
  void (*prepare_rboxes)(const RboxBlock&, Form, double max_distance, T* block);
  // One for each Mode. Returns false if a shape is out of range. Another kernel redoes the row.
  bool (*fill_axis_aligned_row[3])(const T* a, const T* blocks, std::size_t count, T* out);
  RowKernel<T> one_to_row[3];   // One for each Form but the last. Non-zero if any is uncertain.
  Kernel<T> one_to_block[4];    // One for each Form. `a` is a shape.
  Kernel<T> block_to_block[4];  // One for each Form. `a` is a block, compared lane by lane.
  VolumeKernel<T> one_by_volume, block_by_volume;  // `a` is a shape, or a block.
  Mask (*intersecting_bounds)(const T* shape, const T* bounds);
};

struct InstructionSet {
  const char* name;
  Kernels<float> float32;
  Kernels<double> float64;
};

extern const InstructionSet baseline, avx2, avx512;

}  // namespace obb

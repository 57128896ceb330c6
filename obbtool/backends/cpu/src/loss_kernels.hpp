// The interface of the SIMD kernel for aligned pairs of rectangles: their losses and gradients.
#pragma once

#include "kernels.hpp"

namespace obb {

// `overlap` is the overlap itself. The others are the losses of obbtool/ops/loss.py. Those from
// `probiou` on are Gaussian, and do not use the overlap.
enum class Loss { overlap, iou, giou, diou, probiou, gwd, kld };

struct LossSpec {
  Loss loss;
  Mode mode;
  double epsilon;  // Of the input's precision.
  bool needs_gradient[2];
};

struct PairBlock {
  RboxBlock boxes[2], gradients[2];
  double values[kBlock];  // Each pair's overlap goes in, and its loss comes out.
};

using LossKernel = void (*)(const LossSpec&, PairBlock&);

namespace loss_kernels {
extern const LossKernel baseline, avx2, avx512;
}

}  // namespace obb

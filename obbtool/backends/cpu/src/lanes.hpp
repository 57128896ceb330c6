// Lanes<T>: the widest vector of T that this file is being compiled for.
//
// The names have internal linkage, so that the linker cannot give the AVX copy of a function to
// code that must run on any processor.
#pragma once

#include <math.h>

#include <cstring>

#include "kernels.hpp"

#if defined(OBB_SCALAR) || !(defined(__GNUC__) || defined(__clang__))
#define OBB_VECTOR_BYTES 0
#elif defined(__AVX512DQ__)
#define OBB_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define OBB_VECTOR_BYTES 32
#else
#define OBB_VECTOR_BYTES 16
#endif

#if OBB_VECTOR_BYTES && defined(__x86_64__)
#include <immintrin.h>
#endif

namespace obb {
namespace {

template <class T>
struct LanesOf {
#if OBB_VECTOR_BYTES
  typedef T type __attribute__((vector_size(OBB_VECTOR_BYTES)));
#else
  typedef T type;
#endif
};

template <class T>
using Lanes = typename LanesOf<T>::type;

template <class T>
constexpr int kLanes = sizeof(Lanes<T>) / sizeof(T);

template <class T>
Lanes<T> broadcast(T value) {
  return value - Lanes<T>{};
}

template <class T>
Lanes<T> load(const T* source) {
  Lanes<T> lanes;
  std::memcpy(&lanes, source, sizeof lanes);
  return lanes;
}

template <class T>
void store(T* target, Lanes<T> lanes) {
  std::memcpy(target, &lanes, sizeof lanes);
}

inline Lanes<double> square_root(Lanes<double> lanes) {
#if !OBB_VECTOR_BYTES
  return sqrt(lanes);
#elif OBB_VECTOR_BYTES == 64
  return _mm512_maskz_sqrt_pd(0xff, lanes);  // GCC 12 warns about the form without a mask.
#elif OBB_VECTOR_BYTES == 32
  return _mm256_sqrt_pd(lanes);
#elif defined(__x86_64__)
  return _mm_sqrt_pd(lanes);
#else
  return Lanes<double>{sqrt(lanes[0]), sqrt(lanes[1])};
#endif
}

// A mask with a bit for each lane in which a comparison is true.
template <class Condition>
Mask bits(Condition condition) {
#if !OBB_VECTOR_BYTES
  return condition ? 1 : 0;
#elif OBB_VECTOR_BYTES == 64
  return sizeof condition[0] == 4 ? _mm512_movepi32_mask((__m512i)condition)
                                  : _mm512_movepi64_mask((__m512i)condition);
#elif OBB_VECTOR_BYTES == 32
  return sizeof condition[0] == 4 ? _mm256_movemask_ps((__m256)condition)
                                  : _mm256_movemask_pd((__m256d)condition);
#elif defined(__x86_64__)
  return sizeof condition[0] == 4 ? _mm_movemask_ps((__m128)condition)
                                  : _mm_movemask_pd((__m128d)condition);
#else
  Mask mask = 0;
  for (unsigned lane = 0; lane < sizeof condition / sizeof condition[0]; ++lane) {
    mask |= Mask(condition[lane] & 1) << lane;
  }
  return mask;
#endif
}

}  // namespace
}  // namespace obb

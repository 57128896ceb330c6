// The interface between a translated kernel, which is C, and the scheduler in libcuda.cpp.
#pragma once

#include <stdint.h>

// PTX's names for its types.
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef float f32;
typedef double f64;

typedef union {
  uint8_t u8;
  uint16_t u16;
  uint32_t u32;
  uint64_t u64;
  int8_t s8;
  int16_t s16;
  int32_t s32;
  int64_t s64;
  float f32;
  double f64;
} Register;

// Why a thread has stopped.
typedef enum { READY, AT_BARRIER, AT_WARP_BARRIER, AT_COLLECTIVE, DONE } State;

typedef struct {
  int index, block, grid;
  State state;
  int resume_at, carry;
  u32 offered;       // What this thread gives to a collective of its warp.
  const u32* lanes;  // What each lane of the warp gave.
  Register* registers;
  void** parameters;
  void* owner;  // Its Block.
  u8 local[256] __attribute__((aligned(16)));
} Thread;

#ifdef __cplusplus
extern "C" {
#endif
void check_alignment(Thread*, u64 address, int size);
u64 load_global(Thread*, u64 address, int size);
u64 load_volatile(Thread*, u64 address, int size);
u64 load_shared(Thread*, u64 address, int size);
void store_global(Thread*, u64 address, int size, u64 value);
void store_shared(Thread*, u64 address, int size, u64 value);
u64 atomic_add(Thread*, u64 address, int size, u64 value);
u64 atomic_or(Thread*, u64 address, int size, u64 value);
f32 divide_approximately(f32, f32);
#ifdef __cplusplus
}
#endif

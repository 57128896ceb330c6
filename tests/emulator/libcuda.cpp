// A replacement for the CUDA driver, which Triton's launcher calls. It runs a translated kernel one
// thread at a time, in a worst-case order, and checks bounds, alignment, barriers and races.
#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <unordered_map>
#include <vector>

#include "thread.h"

// `Schedule` in driver.py explains the fields.
struct Schedule {
  int resident, start_order, favoured, stale_percent, seed;
};

namespace {

enum Order { kShuffled, kFirst, kLast };
constexpr int kWarp = 32;
constexpr u8 kPoison = 0xA5;
constexpr long kLongestStall = 2'000'000;  // This many turns without a store mean a hang.

// Which thread accessed some memory, and how many barriers its block and its warp had passed.
struct Access {
  int block = -1, thread = 0;
  u32 epoch = 0, warp_epoch = 0;

  bool races_with(const Access& later) const {
    if (block != later.block) return block >= 0;
    if (thread == later.thread || epoch != later.epoch) return false;
    return thread / kWarp != later.thread / kWarp || warp_epoch == later.warp_epoch;
  }
};

// The last write, and the last reads by two different threads.
struct Shadow {
  Access write, read, other_read;
};

struct Kernel {
  State (*run)(Thread*);
  int register_count;
};

struct Block {
  std::vector<Thread> threads;
  std::vector<Register> registers;
  std::vector<u8> shared;
  std::vector<Shadow> shadows;
  u32 offered[1024] = {}, epoch = 0, warp_epochs[1024 / kWarp] = {};
  int running;

  Block(int index, const CUlaunchConfig& config, const Kernel& kernel, void** parameters)
      : threads(config.blockDimX),
        registers(threads.size() * kernel.register_count),
        shared(config.sharedMemBytes, kPoison),
        shadows(config.sharedMemBytes),
        running(config.blockDimX) {
    std::memset(registers.data(), kPoison, registers.size() * sizeof(Register));
    for (int k = 0; k < running; ++k) {
      Thread& thread = threads[k];
      thread.index = k, thread.block = index, thread.grid = config.gridDimX;
      thread.lanes = &offered[k / kWarp * kWarp], thread.owner = this;
      thread.registers = &registers[k * kernel.register_count], thread.parameters = parameters;
    }
  }
};

// The state that is reset between launches.
struct Launch {
  std::unordered_map<u64, Shadow> shadows;
  std::unordered_map<u64, std::vector<u64>> old_values;  // For addresses changed by atomics.
  std::string failure;
  long stall = 0;
} launch;

Schedule schedule;
std::mt19937_64 random_number;
std::vector<u64> buffers;  // The start and the end of each tensor that the kernel was given.
std::string next_library;

Block& block_of(Thread* thread) { return *static_cast<Block*>(thread->owner); }

void fail(const Thread* thread, const std::string& what) {
  if (!launch.failure.empty()) return;
  launch.failure = what + " in block " + std::to_string(thread->block) + ", thread " +
                   std::to_string(thread->index);
}

u64 read_bytes(const void* source, int size) {
  u64 value = 0;
  std::memcpy(&value, source, size);
  return value;
}

// A store that leaves the value as it was cannot race.
enum Effect { kReads, kRewrites, kChanges };

Effect effect_of_store(const void* pointer, int size, u64 value) {
  return std::memcmp(pointer, &value, size) ? kChanges : kRewrites;
}

void record(Thread* thread, Shadow& shadow, Effect effect, const char* race) {
  const Block& block = block_of(thread);
  const Access now{thread->block, thread->index, block.epoch,
                   block.warp_epochs[thread->index / kWarp]};
  const bool was_read = shadow.read.races_with(now) || shadow.other_read.races_with(now);
  if ((effect != kRewrites && shadow.write.races_with(now)) || (effect == kChanges && was_read)) {
    fail(thread, race);
  }
  if (effect != kReads) {
    shadow.write = now;
  } else {
    if (shadow.read.block != now.block || shadow.read.thread != now.thread) {
      shadow.other_read = shadow.read;
    }
    shadow.read = now;
  }
}

// Returns a pointer to global memory, or null if the access is out of bounds.
void* global_memory(Thread* thread, u64 address, int size) {
  check_alignment(thread, address, size);
  for (std::size_t k = 0; k < buffers.size(); k += 2) {
    if (buffers[k] <= address && address + size <= buffers[k + 1]) {
      return reinterpret_cast<void*>(address);
    }
  }
  fail(thread, "out of bounds");
  return nullptr;
}

void* shared_memory(Thread* thread, u64 address, int size) {
  check_alignment(thread, address, size);
  std::vector<u8>& shared = block_of(thread).shared;
  if (address + size <= shared.size()) return &shared[address];
  fail(thread, "out of bounds in shared memory");
  return nullptr;
}

void record_shared(Thread* thread, u64 address, int size, Effect effect) {
  for (int k = 0; k < size; ++k) {
    record(thread, block_of(thread).shadows[address + k], effect, "race in shared memory");
  }
}

template <class Combine>
u64 atomic(Thread* thread, u64 address, int size, Combine combine) {
  void* pointer = global_memory(thread, address, size);
  if (!pointer) return 0;
  if (launch.shadows.count(address)) fail(thread, "race of an atomic with a plain access");
  const u64 before = read_bytes(pointer, size), after = combine(before);
  launch.old_values[address].push_back(before);
  launch.stall = 0;
  std::memcpy(pointer, &after, size);
  return before;
}

// Lets these threads continue if all of them are waiting at the same barrier or collective.
void release(Block& block, int first, int count, State state) {
  for (int k = first; k < first + count; ++k) {
    if (block.threads[k].state != state) return;
    if (block.threads[k].resume_at != block.threads[first].resume_at) {
      return fail(&block.threads[k], "threads wait at different barriers");
    }
  }
  if (state == AT_BARRIER) ++block.epoch;
  if (state == AT_WARP_BARRIER) ++block.warp_epochs[first / kWarp];
  for (int k = first; k < first + count; ++k) {
    block.offered[k] = block.threads[k].offered;
    block.threads[k].state = READY;
  }
}

// Runs a random range of the block's threads, in a random direction, each until it stops.
void take_turn(Block& block, const Kernel& kernel) {
  const int width = block.threads.size(), step = random_number() % 2 ? 1 : width - 1;
  const int first = random_number() % width, max_threads = 1 + random_number() % width;
  int started = 0;
  for (int k = 0; k < width && started < max_threads; ++k) {
    Thread& thread = block.threads[(first + k * step) % width];
    if (thread.state != READY) continue;
    ++started;
    thread.state = kernel.run(&thread);
    if (thread.state == DONE) {
      --block.running;
    } else if (thread.state == AT_BARRIER) {
      release(block, 0, width, AT_BARRIER);
    } else if (thread.state != READY) {
      release(block, thread.index / kWarp * kWarp, kWarp, thread.state);
    }
  }
  if (!started) fail(&block.threads[0], "deadlock");
  if (++launch.stall > kLongestStall) fail(&block.threads[0], "hang");
}

std::size_t choose_block(std::size_t resident) {
  if (schedule.favoured == kShuffled || random_number() % 10 == 0)
    return random_number() % resident;
  return schedule.favoured == kFirst ? 0 : resident - 1;
}

}  // namespace

extern "C" {

// For driver.py.

void set_schedule(const Schedule* chosen) { schedule = *chosen; }
void set_buffers(const u64* ends, int count) { buffers.assign(ends, ends + count); }
void set_next_library(const char* path) { next_library = path; }

// For the kernels.

void check_alignment(Thread* thread, u64 address, int size) {
  if (address % size) fail(thread, "misaligned access");
}

u64 load_global(Thread* thread, u64 address, int size) {
  const void* pointer = global_memory(thread, address, size);
  if (!pointer) return 0;
  record(thread, launch.shadows[address], kReads, "race in global memory");
  if (launch.old_values.count(address)) fail(thread, "race of an atomic with a plain access");
  return read_bytes(pointer, size);
}

// A volatile load may see any old value, which is worse than PTX allows.
u64 load_volatile(Thread* thread, u64 address, int size) {
  const void* pointer = global_memory(thread, address, size);
  const auto old = launch.old_values.find(address);
  if (old != launch.old_values.end() && int(random_number() % 100) < schedule.stale_percent) {
    return old->second[random_number() % old->second.size()];
  }
  return pointer ? read_bytes(pointer, size) : 0;
}

u64 load_shared(Thread* thread, u64 address, int size) {
  const void* pointer = shared_memory(thread, address, size);
  if (!pointer) return 0;
  record_shared(thread, address, size, kReads);
  return read_bytes(pointer, size);
}

void store_global(Thread* thread, u64 address, int size, u64 value) {
  if (void* pointer = global_memory(thread, address, size)) {
    record(thread, launch.shadows[address], effect_of_store(pointer, size, value),
           "race in global memory");
    launch.stall = 0;
    std::memcpy(pointer, &value, size);
  }
}

void store_shared(Thread* thread, u64 address, int size, u64 value) {
  if (void* pointer = shared_memory(thread, address, size)) {
    record_shared(thread, address, size, effect_of_store(pointer, size, value));
    std::memcpy(pointer, &value, size);
  }
}

u64 atomic_add(Thread* thread, u64 address, int size, u64 value) {
  return atomic(thread, address, size, [=](u64 before) { return before + value; });
}

u64 atomic_or(Thread* thread, u64 address, int size, u64 value) {
  return atomic(thread, address, size, [=](u64 before) { return before | value; });
}

// `div.full`, as a product with a reciprocal that is off by up to one unit in the last place.
f32 divide_approximately(f32 a, f32 b) {
  const u32 bits = read_bytes(&b, 4);
  const f32 scale = std::fabs(b) > 0x1p126f ? 0.25f : std::fabs(b) < 0x1p-126f ? 0x1p24f : 1;
  const bool is_power_of_two = !(bits << 9),
             is_high = (bits * 2654435761u >> 31) ^ (schedule.seed & 1);
  const double error = is_power_of_two ? 0 : is_high ? 0x1p-25 : -0x1p-25;
  return (a * scale) * f32((1 + error) / (b * scale));
}

// For Triton.

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void**) {
  const Kernel& kernel = *reinterpret_cast<Kernel*>(function);
  launch = {};
  random_number.seed(schedule.seed);
  std::vector<int> order(config->gridDimX);
  std::iota(order.begin(), order.end(), 0);
  if (schedule.start_order == kLast) std::reverse(order.begin(), order.end());
  if (schedule.start_order == kShuffled) std::shuffle(order.begin(), order.end(), random_number);

  std::vector<std::unique_ptr<Block>> resident;
  for (auto next = order.begin(); launch.failure.empty();) {
    while (next != order.end() && int(resident.size()) < schedule.resident) {
      resident.push_back(std::make_unique<Block>(*next++, *config, kernel, parameters));
    }
    if (resident.empty()) return CUDA_SUCCESS;
    const auto block = resident.begin() + choose_block(resident.size());
    take_turn(**block, kernel);
    if (!(*block)->running) resident.erase(block);
  }
  return CUDA_ERROR_LAUNCH_FAILED;
}

// The cubin is ignored. driver.py has built the same kernel's PTX into `next_library`.
CUresult cuModuleLoadData(CUmodule* module, const void*) {
  *module = static_cast<CUmodule>(dlopen(next_library.c_str(), RTLD_NOW));
  if (*module) return CUDA_SUCCESS;
  launch.failure = dlerror();
  return CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char*) {
  const auto run = reinterpret_cast<State (*)(Thread*)>(dlsym(module, "run"));
  const int register_count = *static_cast<int*>(dlsym(module, "register_count"));
  *function = reinterpret_cast<CUfunction>(new Kernel{run, register_count});
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = launch.failure.c_str();
  return CUDA_SUCCESS;
}

// Every address is reported as device memory.
CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) *static_cast<CUdeviceptr*>(out) = address;
  if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
    *static_cast<unsigned*>(out) = CU_MEMORYTYPE_DEVICE;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attribute, void** out,
                                CUdeviceptr address) {
  for (unsigned k = 0; k < count; ++k) cuPointerGetAttribute(out[k], attribute[k], address);
  return CUDA_SUCCESS;
}

#define RETURN_VALUE(out, value) \
  {                              \
    *out = value;                \
    return CUDA_SUCCESS;         \
  }
// clang-format off
CUresult cuCtxGetCurrent(CUcontext* out) RETURN_VALUE(out, reinterpret_cast<CUcontext>(1))
CUresult cuDeviceGet(CUdevice* out, int) RETURN_VALUE(out, 0)
CUresult cuDriverGetVersion(int* out) RETURN_VALUE(out, 13000)
// Triton checks only the device's shared memory, and the kernel's threads.
CUresult cuDeviceGetAttribute(int* out, CUdevice_attribute, CUdevice) RETURN_VALUE(out, 49152)
CUresult cuFuncGetAttribute(int* out, CUfunction_attribute, CUfunction) RETURN_VALUE(out, 1024)
// clang-format on
}

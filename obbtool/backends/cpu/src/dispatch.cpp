#include "dispatch.hpp"

#ifdef OBB_X86_VECTORS
#include <cpuid.h>
#endif

namespace obb {
namespace {

// Reads CPUID directly, because __builtin_cpu_supports does not link under clang-cl.
std::vector<const InstructionSet*> detect() {
  std::vector<const InstructionSet*> sets{&baseline};
#ifdef OBB_X86_VECTORS
  const auto has = [](unsigned flags, unsigned needed) { return (flags & needed) == needed; };
  unsigned eax, ebx, ecx, edx;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has(ecx, bit_OSXSAVE | bit_AVX)) return sets;
  if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return sets;

  // The operating system must also save the wider registers.
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe6;
  unsigned saved;
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  if (has(saved, kYmmState) && has(ebx, bit_AVX2)) sets.push_back(&avx2);
  if (has(saved, kZmmState) && has(ebx, bit_AVX512F | bit_AVX512DQ)) sets.push_back(&avx512);
#endif
  return sets;
}

}  // namespace

const std::vector<const InstructionSet*>& usable_instruction_sets() {
  static const auto sets = detect();
  return sets;
}

}  // namespace obb

#include "lib/core/support/simd.h"

namespace tenon {

InstructionSet BestInstructionSet() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2")) return InstructionSet::kBaseline;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return has_avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
#else
  return InstructionSet::kBaseline;
#endif
}

}  // namespace tenon

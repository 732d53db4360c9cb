#pragma once

// One loop, compiled for several instruction sets and chosen at run time:
//
//     RunOn(BestInstructionSet(), [&](auto /*vector_bytes*/) {
//       ForEachVectorized(count, [=](int64_t i) { to[i] = from[i] * factor; });
//     });
//
// The choice is a branch and no ifunc, whose resolver would run before a sanitizer is ready.

#include <cstdint>
#include <type_traits>

namespace tenon {

// Each includes those before it. The baseline is what the compiler's flags allow: SSE2, NEON...
enum class InstructionSet : uint8_t { kBaseline, kAvx2, kAvx512 };

// The best that the processor and the operating system support.
InstructionSet BestInstructionSet();

namespace detail {

#ifdef __x86_64__
template <class Body>
[[gnu::target("avx2"), gnu::flatten]] auto RunOnAvx2(const Body& body) {
  return body(std::integral_constant<int, 32>());
}

template <class Body>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] auto RunOnAvx512(
    const Body& body) {
  return body(std::integral_constant<int, 64>());
}
#endif

}  // namespace detail

// Returns `body(vector_bytes)`, whose argument is a constant of the type's. So that every set gives
// the same bits, `body` must not add to a product of floats, which only some sets fuse, nor keep
// what two NaNs give, which depends on the order of the operands.
template <class Body>
auto RunOn([[maybe_unused]] InstructionSet set, const Body& body) {
#ifdef __x86_64__
  if (set == InstructionSet::kAvx512) return detail::RunOnAvx512(body);
  if (set == InstructionSet::kAvx2) return detail::RunOnAvx2(body);
#endif
  return body(std::integral_constant<int, 16>());
}

// Calls `body(i)` for each i below `count`. The calls must be independent: they are made in groups
// of a fixed size, which compilers vectorize even at -O2.
template <class Body>
[[gnu::always_inline]] inline void ForEachVectorized(int64_t count, const Body& body) {
  constexpr int64_t kGroup = 16;
  int64_t i = 0;
  for (; i + kGroup <= count; i += kGroup) {
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC ivdep
#endif
    for (int64_t j = 0; j < kGroup; ++j) body(i + j);
  }
  for (; i < count; ++i) body(i);
}

}  // namespace tenon

#pragma once

// The programs that both sides build: arithmetic on 64-bit integers, with branches.

#include <cstdint>
#include <string_view>
#include <vector>

namespace tenon::bench {

// Values are numbered in order: the arguments, then one for each step up to kEndIf.
inline constexpr uint32_t kNumArguments = 2;

struct Step {
  enum Kind : uint8_t {
    kConstant,  // the number `a`
    kAdd,
    kMul,
    kSub,
    kXor,
    kLess,
    kEndIf,  // the second branch returns `a`; its value is the branch's result
    kIf,     // on `a`
    kElse,   // the first branch returns `a`
    kReturn,
  };
  Kind kind;
  uint32_t a = 0;
  uint32_t b = 0;
};

// `shape` is chain, fan-out, random or nested. For the rows dce, cse, peephole and fold, every
// eighth operation is preceded by work for that row; all else is live, distinct and not to be
// simplified.
std::vector<Step> MakeProgram(std::string_view shape, std::string_view row, uint32_t nodes);

// root(left(inner(a, b), c), right(d, neutral)) -> root(left(inner(a, b), c), d)
struct IdleRule {
  Step::Kind root, left, inner, right;
  int64_t neutral() const { return right == Step::kMul ? 1 : 0; }
};

// With the two of the row peephole, these make the 200 of the row peephole-200. They are over the
// programs' own operators, so that each node has 50 to try. No program has a neutral constant.
std::vector<IdleRule> MakeIdleRules();

}  // namespace tenon::bench

#include "bench/mlir/workload.h"

#include <random>
#include <stdexcept>
#include <string>
#include <utility>

namespace tenon::bench {
namespace {

constexpr uint32_t kX = 0;
constexpr uint32_t kY = 1;
constexpr uint32_t kMotifPeriod = 8;
constexpr uint32_t kConstantPeriod = 16;

class ProgramMaker {
 public:
  ProgramMaker(std::string_view row, uint32_t nodes) : row_(row), wanted_(nodes) {}

  std::vector<Step> Finish(uint32_t result) {
    steps_.push_back({Step::kReturn, result});
    return std::move(steps_);
  }

  // Each operation reads the two before it.
  uint32_t Chain() {
    uint32_t older = kX;
    uint32_t newer = kY;
    while (!IsFull()) older = std::exchange(newer, Combine(newer, older));
    return newer;
  }

  // Many independent lanes, all of whose operations read one value.
  uint32_t FanOut() {
    std::vector<uint32_t> lanes(1000);
    for (uint32_t& lane : lanes) lane = Emit(Step::kAdd, kY, Constant());
    const uint32_t hub = Emit(Step::kMul, kX, kY);
    for (size_t i = 0; !IsFull(); i = (i + 1) % lanes.size()) lanes[i] = Combine(lanes[i], hub);
    return Sum(lanes);
  }

  // Each operation reads a value that is still unused, and any earlier one.
  uint32_t Random() {
    std::vector<uint32_t> unused(1000);
    for (uint32_t& value : unused) value = Emit(Step::kAdd, kY, Constant());
    std::vector<uint32_t> all = {kX};
    while (!IsFull()) {
      uint32_t& slot = unused[random_() % unused.size()];
      const uint32_t other = all[random_() % all.size()];
      all.push_back(std::exchange(slot, Combine(slot, other)));
    }
    return Sum(unused);
  }

  // Trees of branches, four deep, with six operations in each block.
  uint32_t Nested() {
    uint32_t value = kY;
    while (!IsFull()) value = Branch(value, 4);
    return value;
  }

 private:
  bool IsFull() const { return next_ >= wanted_; }

  uint32_t Emit(Step::Kind kind, uint32_t a, uint32_t b = 0) {
    steps_.push_back({kind, a, b});
    return next_++;
  }
  uint32_t Constant() { return Emit(Step::kConstant, next_); }

  uint32_t Combine(uint32_t a, uint32_t b) {
    ++operations_;
    if (operations_ % kMotifPeriod == 0) a = Motif(a, b);
    if (operations_ % kConstantPeriod == 1) a = Emit(Step::kAdd, a, Constant());
    return Emit(random_() % 2 == 0 ? Step::kAdd : Step::kMul, a, b);
  }

  uint32_t Motif(uint32_t a, uint32_t b) {
    if (row_ == "dce") {
      Emit(Step::kSub, Emit(Step::kXor, Emit(Step::kSub, a, b), a), b);
    } else if (row_ == "cse") {
      const uint32_t first = Emit(Step::kXor, Emit(Step::kSub, a, b), a);
      return Emit(Step::kMul, first, Emit(Step::kXor, Emit(Step::kSub, a, b), a));
    } else if (row_.starts_with("peephole") && operations_ % (2 * kMotifPeriod) == 0) {
      return Emit(Step::kXor, Emit(Step::kXor, a, b), b);
    } else if (row_.starts_with("peephole")) {
      const uint32_t first = Emit(Step::kMul, a, kX);
      return Emit(Step::kSub, first, Emit(Step::kMul, b, kX));
    } else if (row_ == "fold") {
      const uint32_t first = Constant();
      const uint32_t sum = Emit(Step::kAdd, first, Constant());
      return Emit(Step::kXor, a, Emit(Step::kMul, sum, Constant()));
    }
    return a;
  }

  uint32_t Sum(const std::vector<uint32_t>& values) {
    uint32_t sum = values[0];
    for (size_t i = 1; i < values.size(); ++i) sum = Emit(Step::kAdd, sum, values[i]);
    return sum;
  }

  uint32_t Branch(uint32_t outer, int depth) {
    // With one condition for all, every branch would hash alike in MLIR's CSE.
    steps_.push_back({Step::kIf, Emit(Step::kLess, outer, kX)});
    const uint32_t first = Body(outer, kX, depth);
    steps_.push_back({Step::kElse, first});
    return Emit(Step::kEndIf, Body(outer, kY, depth));
  }

  uint32_t Body(uint32_t outer, uint32_t other, int depth) {
    uint32_t value = Combine(outer, other);
    for (int i = 1; i < 6; ++i) {
      if (i == 3 && depth > 1) value = Branch(value, depth - 1);
      value = Combine(value, outer);
    }
    return value;
  }

  std::string_view row_;
  uint32_t wanted_;
  uint32_t next_ = kNumArguments;
  uint32_t operations_ = 0;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): both sides need the same
  std::vector<Step> steps_;
};

}  // namespace

std::vector<Step> MakeProgram(std::string_view shape, std::string_view row, uint32_t nodes) {
  ProgramMaker maker(row, nodes);
  if (shape == "chain") return maker.Finish(maker.Chain());
  if (shape == "fan-out") return maker.Finish(maker.FanOut());
  if (shape == "random") return maker.Finish(maker.Random());
  if (shape == "nested") return maker.Finish(maker.Nested());
  throw std::invalid_argument("no shape is named " + std::string(shape));
}

std::vector<IdleRule> MakeIdleRules() {
  constexpr int kCount = 198;
  std::vector<IdleRule> rules(kCount);
  for (int i = 0; i < kCount; ++i) {
    const auto digit = [i](int place) {
      return static_cast<Step::Kind>(Step::kAdd + (i >> (2 * place) & 3));
    };
    rules[i] = {.root = digit(0), .left = digit(1), .inner = digit(3), .right = digit(2)};
  }
  return rules;
}

}  // namespace tenon::bench

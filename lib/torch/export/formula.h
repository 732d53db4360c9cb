#pragma once

// A program states its sizes in SymPy's notation, and its guards in Python's. Both are expressions
// of Python:
//
//     Add(Symbol('s0', integer=True), Integer(1))        L['x'].size()[0] % 2 == 0

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/builder.h"

namespace tenon::torch::exported {

struct Formula {
  // clang-format off
  enum class Op : uint8_t {
    kInt, kFloat, kSymbol,
    kToFloat, kFloor, kCeil, kTrunc, kRound, kAbs, kSqrt, kNot,
    kAdd, kSub, kMul, kDiv, kFloorDiv, kMod, kPow, kMin, kMax,
    kEqual, kUnequal, kLess, kLessEqual, kAnd, kOr,
  };
  // clang-format on

  static Formula Int(int64_t value) { return {.op = Op::kInt, .integer = value}; }
  static Formula Symbol(size_t index) {
    return {.op = Op::kSymbol, .integer = static_cast<int64_t>(index)};
  }
  static Formula Of(Op op, Formula operand);
  static Formula Of(Op op, Formula left, Formula right);

  // Unknown unless it is an integer that a Dim can express.
  Dim ToDim(absl::FunctionRef<Dim(size_t symbol)> dim_of) const;
  // Nodes that compute it as Python would.
  Value& Build(Builder& builder, absl::FunctionRef<Value&(size_t symbol)> value_of) const;

  Op op = Op::kInt;
  // The value of a kInt, and the index of a kSymbol.
  int64_t integer = 0;
  double real = 0;
  std::vector<Formula> operands;
};

// What a name stands for, if that is known. A symbol is {"s0"}, and `L['x'].size()[0]` is
// {"L", "x", "size", "0"}.
using NameResolver = absl::FunctionRef<std::optional<Formula>(std::span<const std::string> path)>;

// Nothing for a text with an unknown name or function, or with more than 1000 terms.
std::optional<Formula> ParseFormula(std::string_view text, NameResolver resolve);

}  // namespace tenon::torch::exported

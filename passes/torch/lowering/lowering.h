#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "passes/torch/findings.h"
#include "passes/torch/lowering/call.h"

namespace tenon::torch {

// How one operator becomes ONNX. One of the two functions is set.
struct Lowering {
  // As for FunctionalOperator.
  std::string_view operands;
  Expr (*one)(Call&) = nullptr;
  // An output that is not used may be absent.
  Exprs (*many)(Call&) = nullptr;
  Caller where;
  // See Call::ComputeInFloat32.
  bool in_float32 = false;
};

class Lowerings {
 public:
  // `names` are separated by spaces, and are in the domain aten unless they say otherwise.
  void Add(std::string_view names, std::string_view operands, Expr (*lower)(Call&),
           Caller at = Caller::current()) {
    Add(names, {operands, lower, nullptr, at});
  }
  void Add(std::string_view names, std::string_view operands, Exprs (*lower)(Call&),
           Caller at = Caller::current()) {
    Add(names, {operands, nullptr, lower, at});
  }
  // For a formula of several steps, which half floats would round or overflow at each.
  void AddInFloat32(std::string_view names, std::string_view operands, Expr (*lower)(Call&),
                    Caller at = Caller::current()) {
    Add(names, {operands, lower, nullptr, at, true});
  }
  void AddInFloat32(std::string_view names, std::string_view operands, Exprs (*lower)(Call&),
                    Caller at = Caller::current()) {
    Add(names, {operands, nullptr, lower, at, true});
  }

  const Lowering* Find(const OpName& op) const;
  const auto& all() const { return by_name_; }

 private:
  void Add(std::string_view names, const Lowering& lowering);

  std::map<std::string, Lowering, std::less<>> by_name_;
};

// One for each file of this folder.
void AddActivations(Lowerings& table);
void AddArithmetic(Lowerings& table);
void AddAttention(Lowerings& table);
void AddChecks(Lowerings& table);
void AddConvolutions(Lowerings& table);
void AddCreation(Lowerings& table);
void AddIndexing(Lowerings& table);
void AddInterpolation(Lowerings& table);
void AddLists(Lowerings& table);
void AddMatrixProducts(Lowerings& table);
void AddNormalizations(Lowerings& table);
void AddRealFunctions(Lowerings& table);
void AddRecurrent(Lowerings& table);
void AddReductions(Lowerings& table);
void AddResampling(Lowerings& table);
void AddShapes(Lowerings& table);
void AddSorting(Lowerings& table);
void AddSplitting(Lowerings& table);
void AddSymbolic(Lowerings& table);

const Lowerings& AllLowerings();

// Adds a finding if the node can be seen to have no translation, whatever its operands are.
bool AddIfUnsupported(const Node& node, Findings& findings);

// What several families build on.
Expr Gelu(const Expr& x, bool approximate);
Expr Softmax(const Expr& x, int64_t axis, const OpName& op = onnx::kSoftmax);
// `bias` may be absent, and for LayerNorm `weight` too.
Expr Linear(const Expr& x, const Expr& weight, const Expr& bias);
Expr LayerNorm(const Expr& x, int64_t axes, const Expr& weight, const Expr& bias, double epsilon);
Exprs SplitEvenly(const Expr& x, int64_t axis, int64_t count);
// Python's % and //.
Expr Remainder(const Expr& a, const Expr& b);
Expr FloorDivide(const Expr& a, const Expr& b);
// Both are accurate near 0.
Expr Expm1(const Expr& x);
Expr Log1p(const Expr& x);
// The largest or least element, or NaN if there is one. With no axes, over all.
Expr Extreme(const Expr& x, bool is_max, const Shape& axes, bool keep);

}  // namespace tenon::torch

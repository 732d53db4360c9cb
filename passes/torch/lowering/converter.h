#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>

#include "passes/torch/findings.h"
#include "passes/torch/lowering/python_operands.h"

namespace tenon::torch {

// (operands of a branch) -> a value that ONNX cannot choose at run time. Harmless while unused.
inline constexpr OpName kUndecided("torch::Undecided");

bool IsOnnx(const Node& node);
// The ONNX type of what stands for a tensor, a number or a list of those.
Type OnnxType(Type python_type);

// Lowers nodes one at a time, in program order: a lowering reads ranks and element types from its
// operands, and what it finds out lets folding decide later branches.
class Converter {
 public:
  explicit Converter(const Graph& graph) : folder_(graph) {}

  // Whether the node was replaced. If not, the graph is as it was.
  bool Lower(Node& node, const ShapeFacts& facts);
  // Why the node was not lowered; empty if that is down to an operand.
  std::string ReasonFor(const Node& node) const;
  const Findings& warnings() const { return warnings_; }
  // To the questions that the graph asks with kAskSizes.
  const Findings& answers() const { return answers_; }

 private:
  bool Dispatch(Node& node);
  void LowerOperator(Node& node);

  // These are in control_flow.cc.
  void LowerBlock(Block& block);
  void RequireLowered(Block& block) const;
  bool AssumeNoRaise(Node& branch);
  void LowerIf(Node& node);
  void LowerLoop(Node& node);
  Node& TryLoop(Node& node, const std::vector<size_t>& lanes, const std::vector<Type>& types,
                bool is_first_trip);

  PythonFolder folder_;
  const ShapeFacts* facts_ = nullptr;
  absl::flat_hash_map<uint32_t, std::string> reasons_;
  Findings warnings_{Severity::kWarning};
  Findings answers_;
  // Each loop's body is lowered until its types settle, and nested loops multiply.
  int trials_left_ = 10'000;
};

}  // namespace tenon::torch

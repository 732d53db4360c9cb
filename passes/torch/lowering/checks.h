#pragma once

// What makes a run fail where a trace does not hold. ONNX cannot raise, so a check is a Gather
// whose index goes out of range, and whose name the runtime then reports.

#include <string_view>

#include "passes/torch/findings.h"
#include "passes/torch/lowering/python_operands.h"

namespace tenon::torch {

// (tensor) -> the same. `from_torch` asks with it what follows for the sizes from the operators
// before it. A graph that asks gets the answers as diagnostics, and is not converted.
inline constexpr OpName kAskSizes("tenon::ask_sizes");
void AnswerSizes(Node& question, Findings& answers);

// Gives the checks of `from_torch` the name that inference knows them by.
void NameChecks(Graph& graph);

// Leaves out the checks of an exported program's conditions.
void AssumeConditions(Graph& graph);
// After the conversion: one for each such check that is left.
void WarnOfConditions(Graph& graph, Findings& warnings);

// `x`, in a run that fails unless all of `holds` is true. `trouble` says what is wrong then.
Expr Checked(const Call& call, const Expr& x, const Expr& holds, std::string_view trouble);

}  // namespace tenon::torch

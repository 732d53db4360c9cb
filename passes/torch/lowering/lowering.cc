#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

void AddStockLowerings(Lowerings& table) {
  for (const auto add :
       {AddActivations,    AddArithmetic,      AddAttention,     AddChecks,        AddConvolutions,
        AddCreation,       AddDecomposed,      AddIndexing,      AddInterpolation, AddLists,
        AddMatrixProducts, AddNormalizations,  AddRealFunctions, AddRecurrent,     AddReductions,
        AddResampling,     AddShapes,          AddSorting,       AddSplitting,     AddSymbolic,
        AddCumulative,     AddFactorizations,  AddGrouping,      AddLosses,        AddSampling,
        AddSingularValues, AddSpecialFunctions}) {
    add(table);
  }
  AddQuantization(table);
  AddSignalWindows(table);
}

bool AddIfUnsupported(const Node& node, Findings& findings) {
  const std::string name = ToString(node.name());
  if (node.Is(kOmittedConstant)) {
    const std::string_view value = node.StringOr("name", "");
    const bool is_tensor = node.output().type().is_tensor();
    findings.Add(
        node, "torch-omitted-constant",
        is_tensor ? absl::StrCat("the text leaves out the elements of the constant %", value,
                                 ", printed as ", node.StringOr("text", ""))
                  : absl::StrCat("the constant ", node.StringOr("text", ""), " is not supported"),
        is_tensor ? absl::StrCat("make it a buffer with register_buffer, or add it to the "
                                 "weights under the name '%",
                                 value, "'")
                  : "");
  } else if (node.Is(kPythonOp) && node.num_blocks() == 0) {
    findings.Add(
        node, "torch-unsupported",
        absl::StrCat("the Python function ", node.StringOr("name", ""), " is not in the text"),
        "save the graph with save_for_tenon.py, which writes the body too: see "
        "docs/use/pytorch.md");
  } else if (!node.op().is_known && !node.name().name().starts_with("Call") &&
             node.name().domain() != "prim") {
    findings.Add(node, "torch-unsupported",
                 absl::StrCat("the operator ", name, " is not supported"));
  } else {
    return false;
  }
  return true;
}

}  // namespace tenon::torch

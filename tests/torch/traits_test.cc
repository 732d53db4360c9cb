// The table of traits against the lowerings, which other tests compare with PyTorch.

#include "lib/torch/traits.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <map>

#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/onnx.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/torch/reader.h"
#include "tenon/torch/torch.h"
#include "tests/onnx/trait_laws.h"

namespace tenon::torch {
namespace {

// The operands after the data, as names of the constants in kSteeringConstants.
std::string_view SteeringOf(std::string_view op) {
  const std::map<std::string_view, std::string_view> all = {{"add", "%two"},
                                                            {"sub", "%two"},
                                                            {"rsub", "%two"},
                                                            {"elu", "%one, %one, %one"},
                                                            {"hardtanh", "%zero, %one"},
                                                            {"leaky_relu", "%two"},
                                                            {"softplus", "%one, %two"},
                                                            {"flatten", "%zero, %one"},
                                                            {"reshape", "%flat"},
                                                            {"unsqueeze", "%one"},
                                                            {"expand", "%wide, %no"},
                                                            {"flip", "%last"},
                                                            {"narrow", "%two, %one, %one"},
                                                            {"permute", "%order"},
                                                            {"repeat", "%wide"},
                                                            {"roll", "%last, %last"},
                                                            {"select", "%two, %one"},
                                                            {"slice", "%two, %zero, %two, %one"},
                                                            {"transpose", "%one, %two"},
                                                            {"amax", "%last, %no"},
                                                            {"amin", "%last, %no"},
                                                            {"argmax", "%two, %no"},
                                                            {"argmin", "%two, %no"},
                                                            {"logsumexp", "%last, %no"},
                                                            {"mean", "%last, %no, %none"},
                                                            {"prod", "%two, %no, %none"},
                                                            {"sum", "%last, %no, %none"}};
  const auto found = all.find(op);
  return found != all.end() ? found->second : "";
}

constexpr std::string_view kSteeringConstants = R"(
  %none : NoneType = prim::Constant()
  %no : bool = prim::Constant[value=0]()
  %zero : int = prim::Constant[value=0]()
  %one : int = prim::Constant[value=1]()
  %two : int = prim::Constant[value=2]()
  %flat : int[] = prim::Constant[value=[-1]]()
  %last : int[] = prim::Constant[value=[2]]()
  %order : int[] = prim::Constant[value=[2, 0, 1]]()
  %wide : int[] = prim::Constant[value=[2, 2, 3]]()
)";

// Lowers the operator for these inputs, and runs the result on the kernels.
Tensor LowerAndRun(Context& context, std::string_view op, const std::vector<Tensor>& inputs) {
  std::vector<std::string> arguments;
  std::vector<std::string> operands;
  for (const Tensor& input : inputs) {
    operands.push_back(absl::StrCat("%x", operands.size()));
    arguments.push_back(
        absl::StrCat(operands.back(), " : Float(", absl::StrJoin(input.shape(), ", "), ")"));
  }
  if (!SteeringOf(op).empty()) operands.emplace_back(SteeringOf(op));
  const auto module =
      Read(context, absl::StrCat("graph(", absl::StrJoin(arguments, ", "), "):", kSteeringConstants,
                                 "  %y : Tensor = aten::", op, "(", absl::StrJoin(operands, ", "),
                                 ")\n  return (%y)"))
          .value();
  const Graph& graph = module->main();
  REQUIRE(graph.last()->def().traits != Trait::kNone);
  REQUIRE(RunPasses(*module, "torch").status().ToString() == "OK");

  std::map<const Value*, Tensor> values;
  for (const Value& argument : graph.arguments()) values[&argument] = inputs[argument.index()];
  for (const Node& node : graph.nodes()) {
    std::vector<Tensor> known;
    for (const Value* operand : node.inputs()) known.push_back(values[operand]);
    const Tensor* constant = node.output().constant_tensor();
    values[&node.output()] =
        constant != nullptr
            ? *constant
            : onnx::Evaluate(node.name(), known, node.attributes(), graph.opset("")).value();
  }
  return values.at(&graph.result());
}

TEST_CASE("Each ATen operator computes as its traits say", "[traits]") {
  Context context;
  onnx::Register(context.registry());
  Register(context.registry());
  for (const TraitRow& row : TraitTable()) {
    for (const std::string_view op : row.names) {
      INFO(op);
      const auto compute = [&](const std::vector<Tensor>& x) {
        return LowerAndRun(context, op, x);
      };
      if (row.traits == Trait::kElementwise) {
        const std::vector<ElementType> types(row.data_inputs == 1 ? 1 : 2, ElementType::kFloat32);
        trait_laws::CheckPositions(compute, types, types.size() - 1);
      } else if (row.traits == Trait::kReduction) {
        trait_laws::CheckReduction(compute, /*keeps_dims=*/false);
      } else {
        trait_laws::CheckMovement(compute, {1, 2, 3}, row.traits == Trait::kReshapes);
      }
    }
  }
}

}  // namespace
}  // namespace tenon::torch

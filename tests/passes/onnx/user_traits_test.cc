// An operator of a user's gets the stock rewrites that are right for its traits.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <catch2/catch_test_macros.hpp>

#include "tenon/core.h"
#include "tenon/ir/traits.h"
#include "tenon/onnx/onnx.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/text/text.h"

namespace tenon::onnx {
namespace {

class OperatorWithTraits {
 protected:
  // What "simplify" leaves of the graph, where acme::Op has the shapes of `like` and these traits.
  std::string Simplified(const OpName& like, OpDef def, std::string_view graph) {
    Context context;
    Register(context.registry());
    def.infer = [like](const Node& node, Inference& inference) {
      std::vector<Dim> dims;
      const Type x = inference.input(0);
      if (!x.has_rank()) return;
      dims.assign(x.dims().begin(), x.dims().end());
      if (like == "Add") {
        const Type y = inference.input(1);
        for (size_t i = 0; i < dims.size() && y.has_rank(); ++i) {
          if (y.rank() == x.rank()) dims[i] = Broadcast(dims[i], y.dim(i));
        }
      } else if (like == "Flatten") {
        dims = {x.num_elements()};
      } else if (like == "ReduceSum") {
        dims.pop_back();
        if (node.IntOr("keepdims", 1) != 0) dims.emplace_back(1);
      }
      inference.SetOutput(0, x.WithDims(dims));
    };
    context.registry().AddOperator("acme::Op", std::move(def));
    const auto module =
        Parse(context,
              absl::StrCat(
                  "graph opsets {\"\" = 17, acme = 1} ",
                  absl::StrReplaceAll(graph, {{"; ", "\n"}, {"const ", "tenon::Initializer() "}})))
            .value();
    InferTypes(module->main());
    REQUIRE(RunPasses(*module, "simplify", {.verify = VerifyMode::kFull}).status().ToString() ==
            "OK");
    std::string names;
    for (const Node& node : module->main().Walk()) {
      if (node.def().role == Role::kConstant) continue;
      absl::StrAppend(&names, names.empty() ? "" : " ", node.name().name());
      if (!node.Is("acme::Op")) continue;
      for (const Value* operand : node.inputs())
        absl::StrAppend(&names, " ", ToString(operand->type()));
      if (node.FindAttribute("p") != nullptr) names += " p";
    }
    return names;
  }
};

TEST_CASE_METHOD(OperatorWithTraits, "Transposes cancel across a user's elementwise operator",
                 "[traits]") {
  constexpr std::string_view kGraph =
      "(%x: f32[2,3]) { %table = const {value = f32[2]{1, 2}}; %a = Transpose(%x); "
      "%b = acme::Op(%a, %table); %y = Transpose(%b); return %y }";
  constexpr std::string_view kUnmoved = "Transpose Op f32[3,2] f32[2] Transpose";
  CHECK(Simplified("Relu", {}, kGraph) == kUnmoved);
  CHECK(Simplified("Relu", {.traits = Trait::kElementwise}, kGraph) == "Op f32[2,3] f32[2,1]");
  CHECK(Simplified("Relu", {.traits = Trait::kElementwise, .data_inputs = 1}, kGraph) ==
        "Op f32[2,3] f32[2]");
  CHECK(Simplified("Relu", {.traits = Trait::kElementwise, .effects = Effects::kRandom}, kGraph) ==
        kUnmoved);
}

TEST_CASE_METHOD(OperatorWithTraits, "An operand that steers keeps its layout", "[traits]") {
  CHECK(Simplified("Relu", {.traits = Trait::kElementwise, .data_inputs = 1},
                   "(%x: f32[2,3]) { %a = Transpose(%x); %r = Relu(%a); %b = acme::Op(%r, %r); "
                   "%y = Transpose(%b); return %y }") == "Relu Transpose Op f32[2,3] f32[3,2]");
}

TEST_CASE_METHOD(OperatorWithTraits, "A user's elementwise operator broadcasts by itself",
                 "[traits]") {
  constexpr std::string_view kGraph =
      "(%x: f32[1,3], %z: f32[2,3]) { %s = const {value = i64[2]{2, 3}}; %e = Expand(%x, %s); "
      "%y = acme::Op(%e, %z); return %y }";
  CHECK(Simplified("Add", {.traits = Trait::kElementwise}, kGraph) == "Op f32[1,3] f32[2,3]");
  CHECK(Simplified("Add", {.traits = Trait::kKeepsPositions}, kGraph) ==
        "Expand Op f32[2,3] f32[2,3]");
  CHECK(Simplified("Relu", {.traits = Trait::kElementwise, .data_inputs = 1}, kGraph) ==
        "Op f32[1,3] f32[2,3] Expand");
  // It might fail on an element that an empty result never shows it.
  CHECK(Simplified("Relu", {.traits = Trait::kElementwise},
                   "(%x: f32[1], %s: i64[1]) { %e = Expand(%x, %s); %y = acme::Op(%e); return %y }")
            .starts_with("Expand Op"));
  CHECK(Simplified("Relu", {.traits = Trait::kElementwise},
                   "(%x: f16[3], %k: f32[]) { %s = const {value = i64[1]{3}}; %e = Expand(%k, %s); "
                   "%y = acme::Op(%x, %e); return %y }") == "Expand Op f16[3] f32[3]");
}

TEST_CASE_METHOD(OperatorWithTraits, "A user's reshaping and reduction merge with neighbours",
                 "[traits]") {
  constexpr std::string_view kThereAndBack =
      "(%x: f32[2,3]) { %s = const {value = i64[2]{2, 3}}; %a = acme::Op(%x); %b = Reshape(%a, "
      "%s); "
      "%y = Softmax(%b); return %y }";
  CHECK(Simplified("Flatten", {.traits = Trait::kReshapes}, kThereAndBack) == "Softmax");
  CHECK(Simplified("Flatten", {.traits = Trait::kMovesData}, kThereAndBack) ==
        "Op f32[2,3] Reshape Softmax");

  constexpr std::string_view kSqueezed =
      "(%x: f32[2,3]) { %s = const {value = i64[1]{1}}; %a = acme::Op(%x) {axes = [1], p = 3}; "
      "%y = Squeeze(%a, %s); return %y }";
  CHECK(Simplified("ReduceSum", {.traits = Trait::kReducesNamedAxes}, kSqueezed) ==
        "Op f32[2,3] p");
  CHECK(Simplified("ReduceSum", {.traits = Trait::kReduction}, kSqueezed) ==
        "Op f32[2,3] p Squeeze");
}

TEST_CASE_METHOD(OperatorWithTraits, "A user's operator that moves data is no step", "[traits]") {
  constexpr std::string_view kGraph =
      "(%x: f32[3]) { %c = const {value = f32[]{0.3}}; %a = Mul(%x, %c); %b = Mul(%a, %c); "
      "%y = acme::Op(%b); return %y }";
  CHECK(Simplified("Relu", {}, kGraph) == "Mul Mul Op f32[3]");
  CHECK(Simplified("Relu", {.traits = Trait::kMovesData}, kGraph) == "Mul Op f32[3]");
}

}  // namespace
}  // namespace tenon::onnx

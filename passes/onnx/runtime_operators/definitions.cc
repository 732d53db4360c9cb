// Makes an OpDef of each Form.

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "passes/onnx/runtime_operators/forms.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/runtime_operators.h"
#include "tenon/onnx/versions.h"
#include "tenon/pass/registry.h"
#include "tenon/pass/versions.h"

namespace tenon::onnx {
namespace runtime_operators {
namespace {

// The `data` of each of these definitions points here.
constexpr char kMark = 0;

bool IsListed(std::string_view name, std::string_view names) {
  const auto listed = absl::StrSplit(names, ' ', absl::SkipEmpty());
  return std::find(listed.begin(), listed.end(), name) != listed.end();
}

bool HasForm(const Node& node, const Form& form) {
  if (node.num_inputs() > form.inputs.max || node.num_outputs() > form.most_outputs) return false;
  for (size_t i = 0; i < form.inputs.min; ++i) {
    if (!HasInput(node, i)) return false;
  }
  // ONNX Runtime ignores a function of that name, and other runtimes call it.
  return node.module().FindFunction(node.name()) == nullptr &&
         std::ranges::all_of(node.attributes(), [&](const NamedAttribute& attribute) {
           return IsListed(attribute.name, form.attributes);
         });
}

// What one provider refuses, another or a later one may take. So a misfit is not reported.
bool OperandsFit(const Node& node, const Form& form) {
  Checker checker;
  checker.Begin(node, "operator");
  Inference trial(node, checker, nullptr);
  try {
    form.infer(node, trial);
  } catch (const Refusal&) {
    return false;
  } catch (const IrError&) {  // An attribute is of another kind.
    return false;
  }
  for (size_t i = 0; i < node.num_outputs(); ++i) {
    const Type type = trial.result(i);
    const auto is_negative = [](Dim size) { return size.upper_bound() < 0; };
    if (type.has_rank() && std::ranges::any_of(type.dims(), is_negative)) return false;
  }
  return !trial.failed();
}

// An operator's name tells its kind, as in FusedMatMul and NhwcConv. Unknown for the composite
// ones.
Dim MultiplyAddsOfKind(const Node& node) {
  const auto is = [&](const char* kind) { return absl::StrContains(node.name().name(), kind); };
  const auto operand = [&](size_t i) { return HasInput(node, i) ? node.input(i).type() : Type(); };
  const Dim results = node.num_outputs() > 0 ? node.output().type().num_elements() : Dim();
  if (is("MatMul") || (is("Gemm") && !is("Gemma"))) {
    const Type left = operand(0);
    const Attribute* turns = node.FindAttribute("transA");
    const int64_t from_end = turns != nullptr && *turns == Attribute(1) ? 2 : 1;
    return left.has_rank() && left.rank() >= from_end ? results * left.dim(left.rank() - from_end)
                                                      : Dim();
  }
  if (is("Conv")) {
    const Type weights = operand(is("QLinear") ? 3 : 1);
    if (!weights.has_rank() || weights.rank() == 0) return {};
    return results * FloorDiv(weights.num_elements(), weights.dim(0));
  }
  return is("Attention") || is("MoE") || is("LSTM") ? Dim() : Dim(0);
}

// With no `sensitivity`, each counts as a step. Many do quantize what they are given.
OpDef DefinitionOf(const Form& form) {
  OpDef def;
  def.ignores_encodings = true;
  def.multiply_adds = MultiplyAddsOfKind;
  def.stays_apart = Quantizes(form.name) || Dequantizes(form.name);
  def.data = std::shared_ptr<const void>(std::shared_ptr<const void>(), &kMark);
  def.effects_of = [&form](const Node& node) {
    const bool is_pure =
        HasForm(node, form) && (form.has_effect == nullptr || !form.has_effect(node));
    return is_pure ? Effects::kNone : Effects::kObservable;
  };
  def.infer = [&form](const Node& node, Inference& inference) {
    if (!HasForm(node, form)) return;
    if (OperandsFit(node, form)) return form.infer(node, inference);
    for (size_t i = 0; i < node.num_outputs(); ++i) SetUnranked(inference, i, kUnknown);
  };
  return def;
}

bool IsKnownVersion(const OpName& name, int64_t version) {
  if (!name.domain().empty()) return version <= 1;
  constexpr int64_t kOpsetWithLayerNormalization = 17;
  if (name == OpName("LayerNormalization")) {
    return version >= kOldestOpset && version < kOpsetWithLayerNormalization;
  }
  return version == 0 || version >= kOldestOpset;
}

std::vector<const Form*> FormsNotDefinedIn(const Registry& registry) {
  std::vector<const Form*> forms;
  for (const std::span<const Form> family :
       {AttentionForms(), ElementwiseForms(), ImageForms(), ProductForms()}) {
    for (const Form& form : family) {
      if (!registry.FindOperator(form.name, 1)) forms.push_back(&form);
    }
  }
  return forms;
}

}  // namespace
}  // namespace runtime_operators

void RegisterRuntimeOperators(Registry& registry) {
  using runtime_operators::Form;
  registry.shared<VersionRules>().is_unofficial = IsRuntimeOperator;
  registry.AddOperatorResolver([forms = runtime_operators::FormsNotDefinedIn(registry)](
                                   const OpName& name, int64_t version) -> std::optional<OpDef> {
    const auto found = std::ranges::find(forms, name, &Form::name);
    if (found == forms.end() || !runtime_operators::IsKnownVersion(name, version)) {
      return std::nullopt;
    }
    return runtime_operators::DefinitionOf(**found);
  });
}

bool IsRuntimeOperator(const Operator& op) {
  return op.def.data.get() == &runtime_operators::kMark;
}

bool IsOpaque(const Node& node) {
  if (IsRuntimeOperator(node.op())) return node.effects() == Effects::kObservable;
  const OpDef& def = node.def();
  return !def.infer && !def.block_signature && def.role == Role::kNone;
}

}  // namespace tenon::onnx

#include "lib/core/analysis/infer_node.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/analysis/node_checks.h"
#include "lib/core/ir/editor.h"
#include "lib/core/support/access.h"
#include "lib/core/support/limits.h"
#include "tenon/ir/control_flow.h"

namespace tenon {
namespace {

// Of every `stride`-th input from `first` on.
Type JoinInputs(const Node& node, size_t first, size_t stride) {
  Type joined = node.input(first).type();
  for (size_t i = first + stride; i < node.num_inputs(); i += stride) {
    joined = Join(joined, node.input(i).type());
  }
  return joined;
}

// Printing and joining recurse through a type, and a chain of nodes can nest or double one at each
// step.
constexpr size_t kMaxPartsOfType = size_t{1} << 20;

bool IsTooNested(Type type, size_t depth, size_t& parts) {
  parts += type.parts().size();
  if (depth >= kMaxNestingDepth || parts > kMaxPartsOfType) return true;
  return std::ranges::any_of(type.parts(),
                             [&](Type part) { return IsTooNested(part, depth + 1, parts); });
}

[[gnu::noinline]] void InferByRole(const Node& node, Inference& inference) {
  Context& context = inference.context();
  const std::span<const Type> fields = inference.input(0).parts();
  switch (node.def().role) {
    case Role::kNone:
      break;
    case Role::kConstant:
      if (const Attribute* value = node.FindAttribute("value")) {
        // A dialect may spell a bool constant as a number; the stored type then says more.
        const TypeKind stored = node.output().type().kind();
        const bool is_spelt_otherwise =
            value->kind() == AttributeKind::kInt && stored == TypeKind::kBool;
        if (!is_spelt_otherwise) inference.SetOutput(0, context.TypeOf(*value));
      }
      break;
    case Role::kTuplePack: {
      std::vector<Type> types(node.num_inputs());
      for (size_t i = 0; i < types.size(); ++i) types[i] = inference.input(i);
      inference.SetOutput(0, context.TupleType(types));
      break;
    }
    case Role::kTupleUnpack:
      for (size_t i = 0; i < fields.size(); ++i) inference.SetOutput(i, fields[i]);
      break;
    case Role::kTupleGet:
      if (const std::optional<int64_t> index = TupleIndex(node); index && !fields.empty()) {
        inference.SetOutput(0, fields[*index < 0 ? *index + std::ssize(fields) : *index]);
      }
      break;
    case Role::kListPack:
      inference.SetOutput(
          0, context.ListType(node.num_inputs() > 0 ? JoinInputs(node, 0, 1) : Type()));
      break;
    case Role::kDictPack:
      inference.SetOutput(0, node.num_inputs() > 0
                                 ? context.DictType(JoinInputs(node, 0, 2), JoinInputs(node, 1, 2))
                                 : context.DictType({}, {}));
      break;
  }
}

[[gnu::noinline]] void InferByFlow(const Node& node, Inference& inference) {
  const ControlFlow flow = *ControlFlow::Of(node);
  if (node.num_blocks() == 0) return;
  for (size_t i = 0; i < flow.num_lanes(); ++i) {
    const Lane lane = flow.lane(i);
    if (!lane.output || (flow.is_loop() && lane.kind != Lane::Kind::kCarried)) continue;
    const Type first_result = node.child(0).result(*lane.result).type();
    Type joined = lane.input ? inference.input(*lane.input) : first_result;
    for (const Block& block : node.children())
      joined = Join(joined, block.result(*lane.result).type());
    // ONNX lets a loop start from an optional, and gives the plain value that its body returns.
    if (lane.input && flow.signature().same_element_types && joined.kind() == TypeKind::kOptional &&
        first_result.kind() != TypeKind::kOptional) {
      joined = joined.part(0);
    }
    inference.SetOutput(*lane.output, joined);
  }
}

// For a type that is too large to keep, or that no value has.
[[gnu::noinline]] void LimitOutput(const Node& node, size_t index, Inference& inference) {
  const Type type = inference.result(index);
  if (detail::Access::storage(type).dims.size() > kMaxRank) {
    inference.SetOutput(index, type.WithoutShape());
  }
  if (size_t parts = 0; !type.parts().empty() && IsTooNested(type, 0, parts)) {
    inference.SetOutput(index, Type());
  }
  if (detail::Access::storage(type).has_negative_dim) {
    inference.Fail("negative-dimension", absl::StrCat(Subject(node), " would give ", ToString(type),
                                                      ", but no size can be negative"));
  }
}

[[gnu::cold]] void ReportMisuse(const Node& node, const IrError& error, Inference& inference) {
  inference.Fail("operator", absl::StrCat(Subject(node), " cannot be inferred: ", error.what()));
}

}  // namespace

void InferOutputs(const Node& node, Inference& inference) {
  const OpDef& def = node.def();
  if (node.has_attribute_reference()) return;
  try {
    if (def.role != Role::kNone) InferByRole(node, inference);
    if (def.block_signature) InferByFlow(node, inference);
    if (def.infer) def.infer(node, inference);
  } catch (const IrError& error) {
    ReportMisuse(node, error, inference);
  }
  for (size_t i = 0; i < node.num_outputs() && !inference.failed(); ++i) {
    const detail::TypeStorage& type = detail::Access::storage(inference.result(i));
    if (type.dims.size() > kMaxRank || type.num_parts != 0 || type.has_negative_dim) {
      LimitOutput(node, i, inference);
    }
  }
  if (def.hooks_read_only_types && !inference.failed() && !inference.depends_on_values()) {
    detail::Access::state(inference.context()).accepted_nodes.Add(node, inference.result(0));
  }
}

std::vector<Violation> CheckHooks(const Node& node) {
  const OpDef& def = node.def();
  Checker checker;
  checker.Begin(node, "operator");
  if (def.verify) def.verify(node, checker);
  if (def.infer && checker.violations().empty()) {
    Inference inference(node, checker, nullptr);
    def.infer(node, inference);
  }
  return checker.Take();
}

void InferNewNode(Node& node) {
  const OpDef& def = node.def();
  if (def.block_signature || (!def.infer && def.role == Role::kNone)) return;
  if (const Type known = RecallOutput(node); !known.is_unknown()) {
    return detail::Editor::SetTypeSilently(node.output(), known);
  }
  Checker checker;
  if (!CheckOperator(node, checker)) return;
  Inference inference(node, checker, nullptr);
  InferOutputs(node, inference);
  if (inference.failed()) return;
  for (Value& output : node.outputs()) {
    detail::Editor::SetTypeSilently(output, inference.result(output.index()));
  }
}

}  // namespace tenon

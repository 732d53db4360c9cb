#include "lib/core/analysis/node_checks.h"

#include <absl/strings/str_cat.h>

#include "lib/core/analysis/infer_node.h"
#include "lib/core/ir/editor.h"
#include "lib/core/support/access.h"
#include "lib/core/support/strings.h"
#include "tenon/ir/control_flow.h"
#include "tenon/text/text.h"
#include "tenon/verify/misfits.h"

namespace tenon {

using detail::Editor;

namespace {

// The isolated node that stands between a reader and a value of an enclosing block, or null.
const Node* IsolatingNode(const Node& reader, const Value& value) {
  if (!value.block().Contains(reader.block())) return nullptr;
  for (const Node* node = &reader; &node->block() != &value.block();) {
    node = node->block().owner();
    if (node->def().isolated) return node;
  }
  return nullptr;
}

[[gnu::cold]] void ReportUnseen(const Node& node, const Value& value, Checker& checker) {
  const std::string reads =
      absl::StrCat(Subject(node), node.is_boundary() ? " returns " : " reads ", ToString(value));
  if (value.is_erased()) {
    checker.Fail("erased-value", reads + ", which was erased").About(value);
  } else if (value.is_absent()) {
    checker.Fail("absent-value", reads + ", an output that its node leaves out").About(value);
  } else if (const Node* wall = IsolatingNode(node, value)) {
    checker
        .Fail("isolation", absl::StrCat(reads, ", which is defined outside ", Subject(*wall),
                                        ", whose blocks capture nothing"))
        .About(value);
  } else if (value.block().Contains(node.block())) {
    checker.Fail("dominance", reads + " before it is defined").About(value);
  } else {
    checker.Fail("scope", reads + ", which is defined in a block that does not enclose it")
        .About(value);
  }
}

[[gnu::cold, gnu::noinline]] void ReportStructure(const Node& node, Checker& checker) {
  checker.Begin(node, "dominance");
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Value* value = Editor::Input(node, i);
    if (value == nullptr && node.is_boundary()) {
      checker.Fail("absent-value", absl::StrCat("result ", i, " of ", Subject(node), " is absent"));
    } else if (value != nullptr && (!node.CanSee(*value) || value->is_absent())) {
      ReportUnseen(node, *value, checker);
    }
  }
}

[[gnu::cold]] void ReportCount(const Node& node, size_t count, Arity arity, const char* noun,
                               Checker& checker) {
  const std::string wanted = arity.min == arity.max ? absl::StrCat(arity.min)
                             : arity.max == Arity::kMany
                                 ? absl::StrCat("at least ", arity.min)
                                 : absl::StrCat(arity.min, " to ", arity.max);
  checker.Fail("arity",
               absl::StrCat(Subject(node), " has ", Plural(count, noun), ", but takes ", wanted));
}

[[gnu::always_inline]] inline void CheckCount(const Node& node, size_t count, Arity arity,
                                              const char* noun, Checker& checker) {
  if (count < arity.min || count > arity.max) ReportCount(node, count, arity, noun, checker);
}

// A call may leave out trailing inputs and outputs.
[[gnu::noinline]] void CheckCall(const Node& node, Checker& checker) {
  const auto& functions = Editor::State(node.module()).function_index;
  const auto found = functions.find(node.name());
  if (found == functions.end()) return;
  const Graph& function = *found->second;
  if (function.is_erased()) {
    checker.Fail("undefined-function",
                 "the function " + Subject(node) + " was erased, but is still called");
    return;
  }
  if (node.num_inputs() > function.num_arguments() || node.num_outputs() > function.num_results()) {
    checker.Fail(
        "call-signature",
        absl::StrCat("the call has ", Plural(node.num_inputs(), "input"), " and ",
                     Plural(node.num_outputs(), "output"), ", but the function ", Subject(node),
                     " has ", function.num_arguments(), " and ", function.num_results()));
  }
}

[[gnu::noinline]] void CheckReferences(const Node& node, Checker& checker) {
  if (!node.graph().is_main()) return;
  for (const auto& [name, value] : node.attributes()) {
    if (value.kind() != AttributeKind::kReference) continue;
    checker.Fail("attribute",
                 absl::StrCat("attribute '", name, "' of ", Subject(node), " refers to '",
                              value.reference_name(), "', but is in no function"));
  }
}

[[gnu::noinline]] void CheckCallTypes(const Node& node, const Graph& function, Checker& checker) {
  const auto check = [&](const Value* value, const Port& port) {
    // The function's sizes are its own, so only element types are compared.
    if (value == nullptr || value->is_absent() || Agree(value->type(), port.type.WithoutShape()))
      return;
    checker
        .Fail("call-signature",
              absl::StrCat(ToString(*value), " is ", ToString(value->type()), ", but the function ",
                           Subject(node), " declares '", port.name, "' as ", ToString(port.type)))
        .About(*value);
  };
  for (size_t i = 0; i < node.num_inputs(); ++i)
    check(node.input_slot(i), function.input_ports()[i]);
  for (size_t i = 0; i < node.num_outputs(); ++i)
    check(&node.output(i), function.output_ports()[i]);
}

[[gnu::noinline]] void CheckPorts(const Graph& graph, Checker& checker) {
  const auto check = [&](const char* side, const Port& port, const Value& value) {
    if (detail::Access::storage(port.type).has_negative_dim) {
      checker.Fail("negative-dimension",
                   absl::StrCat(side, " '", port.name, "' is declared as ", ToString(port.type)));
    } else if (!Agree(port.type, value.type())) {
      checker
          .Fail("declared-type",
                absl::StrCat(side, " '", port.name, "' is declared as ", ToString(port.type),
                             ", but is ", ToString(value.type())))
          .About(value);
    }
  };
  for (size_t i = 0; i < graph.num_arguments(); ++i) {
    const Port& port = graph.input_ports()[i];
    check("input", port, graph.argument(i));
    if (port.default_value.kind() != AttributeKind::kTensor || !port.type.is_tensor()) continue;
    const Type given = graph.module().context().TypeOf(port.default_value);
    if (detail::Access::storage(port.type).has_negative_dim || Agree(port.type, given)) continue;
    checker.Fail("declared-type",
                 absl::StrCat("input '", port.name, "' is declared as ", ToString(port.type),
                              ", but its default value is ", ToString(given)));
  }
  for (size_t i = 0; i < graph.num_results(); ++i) {
    check("output", graph.output_ports()[i], graph.result(i));
  }
}

[[gnu::cold]] void ReportType(const Value& value, Checker& checker) {
  const Type declared = value.declared_type();
  const Type negative =
      detail::Access::storage(declared).has_negative_dim ? declared : value.type();
  if (detail::Access::storage(negative).has_negative_dim) {
    checker
        .Fail("negative-dimension",
              absl::StrCat(ToString(value), " has the type ", ToString(negative),
                           ", but no size can be negative"))
        .About(value);
  } else {
    checker
        .Fail("declared-type", absl::StrCat(ToString(value), " is declared as ", ToString(declared),
                                            ", but is ", ToString(value.type())))
        .About(value);
  }
}

[[gnu::always_inline]] inline bool HasSoundType(const Value& value) {
  const Type declared = value.declared_type();
  return !detail::Access::storage(value.type()).has_negative_dim &&
         (declared.is_unknown() ||
          (!detail::Access::storage(declared).has_negative_dim && Agree(declared, value.type())));
}

[[gnu::cold]] void ReportInferredType(const Value& output, Type inferred, Checker& checker) {
  checker.Fail("inferred-type",
               absl::StrCat(ToString(output), " has the type ", ToString(output.type()), ", but ",
                            Subject(Editor::Owner(output)), " gives ", ToString(inferred)));
}

// Whether inference would give the arguments of the node's blocks the types that they have.
bool HasSettledArguments(const Node& node, const ControlFlow& flow) {
  const auto is_taken = [](const Value& argument, Type given) {
    return given == argument.type() && given.is_tensor() && given.has_rank() &&
           given.element_type() != ElementType::kUnknown && given.encoding() == nullptr &&
           !detail::Access::storage(given).has_unknown_dim &&
           argument.declared_type().kind() != TypeKind::kOptional;
  };
  Checker checker;
  checker.Begin(node, "operator");
  Inference given(node, checker, nullptr);
  if (node.def().infer_arguments)
    GuardHook(checker, [&] { node.def().infer_arguments(node, given); });
  if (!checker.violations().empty() || given.depends_on_facts()) return false;
  for (const Block* block : Editor::Blocks(node)) {
    for (size_t i = 0; i < flow.num_carried(); ++i) {
      const Lane lane = flow.carried(i);
      given.SetArgument(*lane.argument, given.input(*lane.input));
      if (block->result(*lane.result).type() != given.input(*lane.input)) return false;
    }
    for (const Value& argument : block->arguments()) {
      if (!is_taken(argument, given.result(argument.index()))) return false;
    }
  }
  return true;
}

// Returns whether the node is settled.
bool CheckAgainstInference(const Node& node, Checker& checker) {
  Inference inference(node, checker, nullptr);
  InferOutputs(node, inference);
  if (inference.failed()) return false;
  bool is_settled = !inference.depends_on_facts() &&
                    (node.num_blocks() == 0 ||
                     (OnlyJoins(node) && HasSettledArguments(node, *ControlFlow::Of(node))));
  for (size_t i = 0; i < node.num_outputs(); ++i) {
    const Value& output = Editor::Output(node, i);
    const Type inferred = inference.result(i);
    if (inferred == output.type()) {
      // The inferrer would complete it, or name its sizes.
      is_settled &= !inferred.is_unknown() && !detail::Access::storage(inferred).has_unknown_dim;
    } else if (!output.is_absent()) {
      is_settled = false;
      if (!Agree(inferred, output.type())) ReportInferredType(output, inferred, checker);
    }
  }
  return is_settled;
}

}  // namespace

std::string Subject(const Node& node) {
  if (!node.is_boundary()) return ToString(node.name());
  const Block& block = node.block();
  const Node* owner = block.owner();
  if (owner == nullptr) {
    return block.graph().is_main() ? "the graph" : "the function " + ToString(block.graph().name());
  }
  return absl::StrCat(
      block.label().empty() ? "a block" : absl::StrCat("block '", block.label(), "'"), " of ",
      ToString(owner->name()));
}

bool CheckStructure(const Node& node, Checker& checker) {
  const bool sees_all = Editor::AllInputs(node, [&](size_t, const Value* value) {
    return value == nullptr ? !node.is_boundary() : node.CanSee(*value) && !value->is_absent();
  });
  if (!sees_all) ReportStructure(node, checker);
  return sees_all;
}

bool OnlyJoins(const Node& node) {
  if (node.has_attribute_reference() || node.def().hooks_read_blocks) return false;
  const std::optional<ControlFlow> flow = ControlFlow::Of(node);
  return flow && (!flow->is_loop() || flow->num_yielded() == 0);
}

bool IsKnownToBeSettled(const Node& node) {
  const Type known = RecallOutput(node);
  if (known.is_unknown()) return false;
  const Value& output = Editor::Output(node, 0);
  return known == output.type() && !detail::Access::storage(known).has_unknown_dim &&
         HasSoundType(output);
}

bool CheckOperator(const Node& node, Checker& checker) {
  if (node.is_boundary()) return true;
  checker.Begin(node, "operator");
  const size_t before = checker.violations().size();
  const auto ok = [&] { return checker.violations().size() == before; };
  if (node.has_attribute_reference()) CheckReferences(node, checker);
  if (!node.op().is_known) {
    CheckCall(node, checker);
    return ok();
  }
  const OpDef& def = node.def();
  CheckCount(node, node.num_inputs(), def.inputs, "input", checker);
  CheckCount(node, node.num_outputs(), def.outputs, "output", checker);
  for (const Block* block : Editor::Blocks(node)) {
    // An absent result is reported at its block.
    const auto is_present = [](size_t, const Value* result) { return result != nullptr; };
    if (!Editor::AllInputs(block->boundary(), is_present)) return false;
  }
  if (def.block_signature && node.has_attribute_reference()) return ok();
  GuardHook(checker, [&] {
    if (def.block_signature || node.num_blocks() != 0) CheckBlockCounts(node, checker);
    if (ok() && def.role != Role::kNone) CheckRole(node, checker);
    if (ok() && def.verify) def.verify(node, checker);
  });
  return ok();
}

bool CheckTypes(const Node& node, Checker& checker, bool* is_settled) {
  checker.Begin(node, "operator");
  const size_t before = checker.violations().size();
  const auto ok = [&] { return checker.violations().size() == before; };
  for (size_t i = 0; i < node.num_outputs(); ++i) {
    if (!HasSoundType(Editor::Output(node, i))) ReportType(Editor::Output(node, i), checker);
  }
  if (!ok()) return false;
  if (node.is_boundary()) {
    if (node.block().owner() == nullptr) CheckPorts(node.graph(), checker);
  } else if (!node.op().is_known) {
    if (const Graph* function = node.callee()) CheckCallTypes(node, *function, checker);
  } else if (!node.has_attribute_reference()) {
    if (node.def().block_signature) CheckBlockTypes(node, checker);
    if (node.def().role >= Role::kListPack) CheckContainerType(node, checker);
    if (!ok() || (!node.annotations().empty() && IsToleratedMisfit(node))) return ok();
    if (CheckAgainstInference(node, checker) && is_settled != nullptr) *is_settled = true;
  }
  return ok();
}

}  // namespace tenon

#include "lib/debug/expansion.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "lib/debug/observe.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/operators.h"
#include "tenon/onnx/versions.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/shape/inference.h"
#include "tenon/verify/verifier.h"

namespace tenon::debug {
namespace {

using Choice = absl::FunctionRef<bool(const Node&)>;

// A definition that contains its own operator would never end.
constexpr int kDeepestDefinition = 64;
constexpr uint32_t kMostNodesOfDefinitions = 5'000'000;

std::vector<Node*> FindExpandable(const Graph& graph, Choice is_chosen) {
  std::vector<Node*> nodes;
  for (Node& node : graph.Walk()) {
    if (node.def().expand && is_chosen(node)) nodes.push_back(&node);
  }
  return nodes;
}

absl::Status FaultyDefinition(const std::string& name, std::string_view fault) {
  return absl::UnimplementedError(absl::StrCat("the definition of ", name, " ", fault));
}

// False if the node has no definition.
absl::StatusOr<bool> ReplaceByDefinition(Node& node) {
  if (node.is_erased() || node.has_attribute_reference()) return false;
  const std::string name = NameOf(node);
  Savepoint trial(node.module());
  try {
    Builder builder = Builder::Before(node);
    const std::optional<std::vector<Value*>> values = node.def().expand(node, builder);
    if (!values) {
      trial.Rollback();
      return false;
    }
    node.ReplaceWith(*values);
  } catch (const std::exception& error) {
    return FaultyDefinition(name, absl::StrCat("fails: ", error.what()));
  }
  const std::vector<Violation> violations = VerifyChanges(trial);
  if (violations.empty()) return true;
  return FaultyDefinition(name, "is invalid: " + violations.front().message);
}

absl::Status ExpandGraph(Graph& graph, Choice is_chosen) {
  const uint32_t first_id = graph.module().node_id_limit();
  for (int depth = 0;; ++depth) {
    bool has_changed = false;
    for (Node* node : FindExpandable(graph, is_chosen)) {
      if (depth == kDeepestDefinition ||
          graph.module().node_id_limit() - first_id > kMostNodesOfDefinitions) {
        return FaultyDefinition(Printable(ToString(node->name())), "does not end");
      }
      TENON_ASSIGN_OR_RETURN(const bool is_replaced, ReplaceByDefinition(*node));
      has_changed |= is_replaced;
    }
    if (!has_changed) return absl::OkStatus();
  }
}

}  // namespace

bool IsForeign(const Node& node) {
  const std::string_view domain = node.name().domain();
  return onnx::NewestVersion(domain) == 0 && !domain.starts_with("com.microsoft");
}

bool IsNonstandard(const Node& node) {
  return !onnx::OpSignature::Find(node.name(), onnx::VersionIn(node.graph(), node.name().domain()));
}

absl::StatusOr<std::unique_ptr<Module>> Expanded(const Module& module, Choice is_chosen) {
  const auto has_any = [&](const Graph* graph) {
    return !FindExpandable(*graph, is_chosen).empty();
  };
  const bool is_in_function = std::ranges::any_of(module.functions(), has_any);
  if (!is_in_function && !has_any(&module.main())) return nullptr;
  std::unique_ptr<Module> copy = Clone(module);
  // In a function, a hook would see neither types nor the caller's attributes.
  if (is_in_function && RunPasses(*copy, "inline-functions").ok()) InferTypes(copy->main());
  for (Graph* graph : copy->graphs()) TENON_RETURN_IF_ERROR(ExpandGraph(*graph, is_chosen));
  return copy;
}

}  // namespace tenon::debug

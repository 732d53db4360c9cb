#include <absl/strings/str_cat.h>

#include <algorithm>

#include "passes/generic/node_queries.h"
#include "tenon/core.h"
#include "tenon/passes/surgery.h"

namespace tenon {
namespace {

// Names of nested calls grow with the depth, so they stop growing here.
constexpr size_t kMaxNameLength = 200;

absl::Status Obstacle(std::string_view why) { return absl::FailedPreconditionError(why); }

// A dialect shares an operator's `data` between the versions at which it means the same.
bool MeansTheSameAt(const Node& node, int64_t version) {
  if (node.op().version == version || node.callee() != nullptr) return true;
  const Operator& other = node.module().context().GetOperator(node.name(), version);
  if (node.def().role == Role::kConstant && node.FindAttribute("value") != nullptr) {
    return other.def.role == Role::kConstant;
  }
  return node.def().data != nullptr && node.def().data == other.def.data;
}

absl::Status CheckOpsets(const Graph& callee, const Graph& caller) {
  const auto differs = [&](const Opset& opset) {
    const int64_t version = caller.opset(opset.domain);
    return version != 0 && version != opset.version;
  };
  if (std::ranges::none_of(callee.opsets(), differs)) return absl::OkStatus();
  for (const Node& node : callee.Walk()) {
    const std::string_view domain = node.name().domain();
    if (callee.opset(domain) == 0 || !differs({std::string(domain), callee.opset(domain)}) ||
        MeansTheSameAt(node, caller.opset(domain))) {
      continue;
    }
    return Obstacle(absl::StrCat("it uses ", ToString(node.name()), " at opset ",
                                 callee.opset(domain), ", which may mean something else at ",
                                 caller.opset(domain)));
  }
  return absl::OkStatus();
}

absl::Status CheckOperands(const Node& call, const Graph& callee) {
  if (call.num_blocks() != 0) return Obstacle("the call hands it a graph");
  if (call.num_inputs() > callee.num_arguments() || call.num_outputs() > callee.num_results()) {
    return Obstacle("the call has more inputs or outputs than the function");
  }
  for (const Value& argument : callee.arguments()) {
    if (call.optional_input(argument.index()) != nullptr) continue;
    for (const Use& use : argument.uses()) {
      if (!use.user().is_boundary()) continue;
      const bool is_ignored =
          &use.user() == &callee.boundary() &&
          (use.index() >= call.num_outputs() || !call.output(use.index()).has_uses());
      if (is_ignored) continue;
      return Obstacle(
          absl::StrCat("it returns its input ", argument.index(), ", which the call leaves out"));
    }
  }
  for (const auto& [name, value] : call.attributes()) {
    if (value.kind() != AttributeKind::kReference) continue;
    const Attribute* inner = callee.parameters().Find(name);
    const Attribute* outer = call.graph().parameters().Find(value.reference_name());
    if (inner != nullptr && !inner->is_null() && (outer == nullptr || outer->is_null())) {
      return Obstacle(absl::StrCat("whether its default for '", name,
                                   "' applies depends on the call around this one"));
    }
  }
  return absl::OkStatus();
}

void BindAttributes(Node& node, const Node& call, const Graph& callee, Caller at) {
  const Attributes current = node.attributes();
  for (const auto& [name, value] : std::vector<NamedAttribute>(current.begin(), current.end())) {
    if (value.kind() != AttributeKind::kReference) continue;
    const Attribute* bound = call.FindAttribute(value.reference_name());
    if (bound == nullptr) bound = callee.parameters().Find(value.reference_name());
    node.SetAttribute(name, bound != nullptr ? *bound : Attribute(), at);
  }
}

// A function's symbols are its own: two calls need not agree on them, nor with the caller. And what
// it declares may fit only the call that its exporter saw.
void ForgetSymbols(const Node& node, Caller at) {
  for (Value& value : node.outputs()) {
    const Type declared = value.declared_type().WithoutShape();
    if (declared != value.declared_type()) value.SetDeclaredType(declared, at);
    const Type type = WithoutSymbols(value.type());
    if (type != value.type()) value.SetType(type, at);
  }
}

void LocateInCall(Node& node, const Location& call, Caller at) {
  Location location = node.location();
  if (call.name.empty() && (call.file.empty() || !location.file.empty())) return;
  std::string name(location.name.empty() ? node.name().name() : location.name);
  if (!call.name.empty()) {
    if (call.name.size() < kMaxNameLength) name = absl::StrCat(call.name, "/", name);
    location.name = name;
  }
  if (location.file.empty()) location = {location.name, call.file, call.line, call.column};
  node.SetLocation(location, at);
}

}  // namespace

absl::StatusOr<std::vector<Node*>> InlineCall(Node& call, Caller at) {
  const Graph* callee = call.callee();
  Graph& caller = call.graph();
  if (callee == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(ToString(call.name()), " is no function"));
  }
  if (callee == &caller) return Obstacle("it calls itself");
  if (absl::Status status = CheckOperands(call, *callee); !status.ok()) return status;
  if (absl::Status status = CheckOpsets(*callee, caller); !status.ok()) return status;
  for (const Opset& opset : callee->opsets()) {
    if (caller.opset(opset.domain) == 0) caller.SetOpset(opset.domain, opset.version, at);
  }

  ValueMap map;
  for (const Value& argument : callee->arguments()) {
    map.Set(argument, call.optional_input(argument.index()));
  }
  const uint32_t first_new_value = call.module().value_id_limit();
  const Location location = call.location();
  Builder builder = Builder::Before(call, at);
  std::vector<Node*> body;
  for (const Node& original : callee->nodes()) {
    Node& copy = Clone(original, builder, map, at);
    ForEachNested(copy, [&](Node& node) {
      ForgetSymbols(node, at);
      if (node.is_boundary()) return;
      if (node.has_attribute_reference()) BindAttributes(node, call, *callee, at);
      LocateInCall(node, location, at);
    });
    InferTypes(copy, at);
    body.push_back(&copy);
  }

  std::vector<Value*> results;
  for (const Value& output : call.outputs()) {
    Value* result = map(&callee->result(output.index()));
    results.push_back(result);
    if (result == nullptr || result->id() < first_new_value || output.is_absent()) continue;
    if (!output.name().empty()) result->SetName(output.name(), at);
    if (const std::optional<Type> both = Meet(result->type(), output.type())) {
      if (*both != result->type()) result->SetType(*both, at);
      const Type declared = output.declared_type();
      if (!declared.is_unknown() && Agree(declared, *both)) result->SetDeclaredType(declared, at);
    }
  }
  call.ReplaceWith(results, at);
  return body;
}

}  // namespace tenon

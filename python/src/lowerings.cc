// Lowerings of PyTorch's operators that are written in Python.

#include "tenon/torch/lowerings.h"

#include <absl/strings/str_cat.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/src/attributes.h"
#include "python/src/builder.h"
#include "python/src/definitions.h"
#include "tenon/ir/journal.h"

namespace tenon::python {
namespace {

// A number that is known is Python's own, and so takes the type of the tensors that it meets.
nb::object NumberOrValue(ModuleHandle& module, const torch::Expr& item, bool is_number) {
  if (!is_number || !item.number()) return Wrap(module, item.value());
  if (item.is_bool()) return nb::bool_(item.integer() != 0);
  return item.is_float() ? nb::cast(*item.number()) : nb::cast(*item.integer());
}

nb::object ArgumentForPython(ModuleHandle& module, torch::Call& call, torch::Arg arg) {
  using Kind = torch::Argument::Kind;
  if (!call.Has(arg)) return nb::none();
  if (call.Is(arg, TypeKind::kString)) return ToStr(call.String(arg));
  const Kind kind = call.Declared(arg).kind;
  if (kind == Kind::kDtype) {
    return Bridge("ELEMENT_TYPES")[static_cast<size_t>(call.Dtype(arg, ElementType::kUnknown))];
  }
  if (!call.IsList(arg)) {
    const bool is_tensor = call.IsTensor(arg) && (kind == Kind::kTensor || kind == Kind::kAny);
    return NumberOrValue(module, call[arg], !is_tensor);
  }
  if (!call.HasKnownLength(arg)) return Wrap(module, call.WholeList(arg).value());
  nb::list items;
  for (const torch::Expr& item : call.Items(arg)) {
    items.append(NumberOrValue(module, item, kind != Kind::kTensor));
  }
  return items;
}

// Tensors are named `self`, `input` or `x` at whim, so the first may have any name.
torch::Arg ArgumentOfParameter(const torch::Call& call, const std::vector<Text>& names, size_t i) {
  const std::string_view name = names[i].bytes;
  const auto has_it = [&](const torch::Signature* each) {
    return each->Position(name).has_value();
  };
  const Node& node = call.node();
  if (i == 0 && std::ranges::none_of(torch::Signatures::Of(node).Overloads(node.name()), has_it)) {
    return 0;
  }
  return name;
}

// Otherwise a node that inference rejected would pass for a fault of the model.
void CheckBuiltNode(Node& node, const Savepoint& start) {
  const auto fail = [&](const std::string& message) {
    const auto made = std::ranges::find_if(start.edits(), [&](const Edit& edit) {
      return edit.kind() == EditKind::kCreate && &edit.node() == &node;
    });
    return IrError(message, made != start.edits().end() ? made->where() : Caller());
  };
  const std::string name = ToString(node.name());
  if (!node.op().is_known) {
    if (node.name().domain().empty()) {
      throw fail(absl::StrCat("opset ", node.op().version, " has no operator ", name));
    }
    if (node.op().version == 0) throw fail(name + " needs its domain's version in `opsets`");
  } else {
    const auto fits = [](Arity arity, size_t n) { return n >= arity.min && n <= arity.max; };
    if (!fits(node.def().inputs, node.num_inputs()) ||
        !fits(node.def().outputs, node.num_outputs())) {
      throw fail(name + " has a wrong number of inputs or outputs");
    }
    if (const std::vector<Violation> faults = CheckHooks(node); !faults.empty()) {
      throw fail(faults.front().message);
    }
  }
  for (Value& output : node.outputs()) {
    if (!output.type().is_unknown()) continue;
    output.SetType(node.module().context().TensorType(ElementType::kUnknown));
  }
}

struct PythonLowering {
  // The function takes a cursor and the arguments. It gives a tuple of values, or why it refuses.
  torch::Exprs operator()(torch::Call& call) const {
    Node& node = call.node();
    for (const auto& [domain, version] : opsets) call.Import(domain.bytes, version);
    const Savepoint start(node.module());
    const Node* before = node.previous();
    torch::Exprs results;
    std::optional<Text> refusal;
    bool is_list = false;
    CallBack(workspace, node.module(), Need::kEdit, where, [&](ModuleHandle& handle) {
      nb::list arguments;
      arguments.append(MakeObject<Cursor>(handle, call.builder()));
      for (size_t i = 0; i < parameters.size(); ++i) {
        arguments.append(ArgumentForPython(handle, call, ArgumentOfParameter(call, parameters, i)));
      }
      const nb::object result = Invoke(function, nb::tuple(arguments));
      if (node.is_erased() || (before != nullptr && before->is_erased())) {
        throw IrError("a lowering only adds nodes, and this one erased some");
      }
      if (nb::isinstance<nb::str>(result)) {
        refusal = nb::cast<Text>(result);
        return;
      }
      for (Value* value : OperandsIn(handle, ItemsOf(result))) {
        results.push_back(value != nullptr ? torch::Expr(call.builder(), *value) : torch::Expr());
      }
      is_list = node.num_outputs() == 1 && call.output_type().kind() == TypeKind::kList &&
                !nb::isinstance<nb::tuple>(result);
    });
    if (refusal) Refuse(refusal->bytes.empty() ? "its lowering refuses it" : refusal->bytes);
    for (Node* built = before != nullptr ? before->next() : node.block().first();
         built != nullptr && built != &node; built = built->next()) {
      CheckBuiltNode(*built, start);
    }
    if (is_list) return {call.List(results)};
    if (results.size() != node.num_outputs()) {
      throw IrError(absl::StrCat("it returned ", results.size(), " values for ", node.num_outputs(),
                                 " results"),
                    where);
    }
    return results;
  }

  Workspace& workspace;
  nb::handle function;
  Caller where;
  std::vector<Text> parameters;
  std::vector<std::pair<Text, int64_t>> opsets;
};

}  // namespace

void DefineLowering(Workspace& workspace, nb::handle definition) {
  Defining defining(workspace);
  defining.Commit(absl::StrCat("lowering ", workspace.callbacks.size()));
  const PythonLowering lower = {
      workspace, defining.Keep(nb::getattr(definition, "lower")), defining.LineOf(definition),
      FieldOf<std::vector<Text>>(definition, "parameters"),
      FieldOf<std::vector<std::pair<Text, int64_t>>>(definition, "opsets")};
  for (const Text& names : FieldOf<std::vector<Text>>(definition, "operators")) {
    torch::Lowering& lowering =
        torch::Lowerings::Of(defining.registry()).Add(names.bytes, lower, lower.where);
    if (FieldOf<bool>(definition, "random")) lowering.Random();
  }
}

}  // namespace tenon::python

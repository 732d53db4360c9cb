#include "lib/core/pass/contract.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/support/strings.h"
#include "tenon/pass/registry.h"
#include "tenon/verify/verifier.h"

namespace tenon {

Interface::Interface(const Graph& main) {
  const auto slot = [](const Port& port, const Value* value) {
    return Slot{port.name, port.type.is_unknown() && value != nullptr ? value->type() : port.type};
  };
  for (size_t i = 0; i < main.num_arguments(); ++i) {
    inputs_.push_back(slot(main.input_ports()[i], &main.argument(i)));
  }
  for (size_t i = 0; i < main.num_results(); ++i) {
    const Value* result = main.results()[i];
    outputs_.push_back(slot(main.output_ports()[i], result));
    if (result != nullptr) outputs_.back().proved = result->type();
  }
}

bool Interface::IsCorrection(const Slot& before, const Slot& after) {
  return before.proved && Agree(*before.proved, after.type) &&
         Agree(before.type.WithoutShape(), after.type);
}

void Interface::CompareSide(const char* side, const std::vector<Slot>& before,
                            const std::vector<Slot>& after, Checker& checker) {
  const auto fail = [&checker](std::string message) {
    checker.Fail(std::move(message))
        .Note("a pass that means to do this declares ChangesInterface()");
  };
  if (before.size() != after.size()) {
    fail(absl::StrCat("the model had ", Plural(before.size(), side), ", and now has ",
                      after.size()));
    return;
  }
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i].name != after[i].name) {
      fail(absl::StrCat(side, " ", i, " was named '", before[i].name, "', and now is '",
                        after[i].name, "'"));
    } else if (!Agree(before[i].type, after[i].type) && !IsCorrection(before[i], after[i])) {
      fail(absl::StrCat(side, " '", before[i].name, "' was ", ToString(before[i].type),
                        ", and now is ", ToString(after[i].type)));
    }
  }
}

std::vector<Violation> Interface::Compare(const Graph& main) const {
  const Interface now(main);
  Checker checker;
  checker.Begin(main.boundary(), "interface");
  CompareSide("input", inputs_, now.inputs_, checker);
  CompareSide("output", outputs_, now.outputs_, checker);
  return checker.Take();
}

std::vector<Violation> Interface::FindStaleInputs(const Graph& main,
                                                  std::span<const Edit> edits) const {
  const auto is_fixed = [](Type type, size_t axis) {
    return type.has_rank() && axis < type.dims().size() && type.dim(axis).is_number();
  };
  Checker checker;
  checker.Begin(main.boundary(), "declared-type");
  for (size_t i = 0; i < std::min(inputs_.size(), main.num_arguments()); ++i) {
    const Port& port = main.input_ports()[i];
    const Value& input = main.argument(i);
    const Type old = inputs_[i].type;
    if (port.type == old || port.name != inputs_[i].name || !port.type.is_tensor() ||
        !old.has_rank()) {
      continue;
    }
    bool is_stale = false;
    for (size_t axis = 0; axis < old.dims().size(); ++axis) {
      is_stale |= is_fixed(old, axis) && is_fixed(input.type(), axis) && !is_fixed(port.type, axis);
    }
    const auto retypes = [&](const Edit& edit) {
      return (edit.kind() == EditKind::kSetType || edit.kind() == EditKind::kInsertOutput) &&
             edit.value() == &input;
    };
    if (!is_stale || std::ranges::any_of(edits, retypes)) continue;
    checker
        .Fail(absl::StrCat("input '", port.name, "' is now declared as ", ToString(port.type),
                           ", but rewrites would still take it for ", ToString(input.type())))
        .Note("SetInputPort retypes no value; onnx::SetInputSizes also forgets the old shapes");
  }
  return checker.Take();
}

std::vector<Violation> CheckInvariants(const Module& module, const std::vector<std::string>& names,
                                       Caller at) {
  std::vector<Violation> all;
  for (const std::string& name : names) {
    const Invariant* invariant = module.context().registry().FindInvariant(name);
    if (invariant == nullptr) throw IrError("no invariant named '" + name + "' is registered", at);
    std::ranges::move(Verify(module, *invariant), std::back_inserter(all));
  }
  return all;
}

}  // namespace tenon

#include "lib/debug/observe.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "tenon/ir/clone.h"
#include "tenon/text/text.h"

namespace tenon::debug {

std::vector<Value*> ValuesRead(const Node& node) {
  std::vector<Value*> values = node.inputs().ToVector();
  for (const Block& block : node.children()) {
    for (Value* result : block.results()) values.push_back(result);
    for (const Node& inner : block.nodes()) {
      std::ranges::copy(ValuesRead(inner), std::back_inserter(values));
    }
  }
  std::erase_if(values, [&](const Value* value) {
    return value == nullptr || !value->block().Contains(node.block());
  });
  return values;
}

std::vector<Value*> OwnValues(const Block& block) {
  std::vector<Value*> values = block.arguments().ToVector();
  for (const Node& node : block.nodes()) {
    for (Value& output : node.outputs()) values.push_back(&output);
  }
  return values;
}

absl::StatusOr<std::vector<Attribute>> Observe(
    const Module& module, Executor& executor,
    const std::function<absl::StatusOr<Sample>(Program&)>& run,
    const std::function<bool(const Value&)>& wanted) {
  const std::unique_ptr<Module> copy = Clone(module);
  const std::vector<Value*> originals = OwnValues(module.main());
  const std::vector<Value*> copies = OwnValues(copy->main());
  const auto name_of = [](const Value& value) { return absl::StrCat("tenon.value.", value.id()); };
  std::vector<Attribute> values(module.value_id_limit());
  std::vector<const Value*> exposed;
  for (size_t i = 0; i < originals.size(); ++i) {
    const Value& value = *originals[i];
    if (value.is_absent() || !wanted(value)) continue;
    if (value.constant() != nullptr) {
      values[value.id()] = *value.constant();
    } else if (value.producer() != nullptr) {
      copy->main().AddOutput(name_of(value), *copies[i]);
      exposed.push_back(&value);
    }
  }
  TENON_ASSIGN_OR_RETURN(const auto program, executor.Load(*copy));
  TENON_ASSIGN_OR_RETURN(Sample sample, run(*program));
  for (const Value* value : exposed) values[value->id()] = sample.outputs[name_of(*value)];
  for (const Value& input : module.main().arguments()) {
    const Port& port = module.main().input_ports()[input.index()];
    values[input.id()] = sample.inputs.emplace(port.name, port.default_value).first->second;
  }
  return values;
}

std::string FirstLine(const Node& node) {
  std::string text = Print(node);
  if (const size_t end = text.find('\n'); end != std::string::npos) {
    text.replace(end, std::string::npos, "...}");
  }
  return text;
}

std::string NameOf(const Node& node) {
  const std::string location = ToString(node.location());
  return Printable(absl::StrCat(ToString(node.name()), location.empty() ? "" : " ", location));
}

}  // namespace tenon::debug

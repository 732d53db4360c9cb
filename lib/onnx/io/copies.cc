#include "lib/onnx/io/copies.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <string_view>

#include "tenon/onnx/op_names.h"

namespace tenon::onnx {
namespace {

int64_t CountOwnCopies(const Block& block) {
  // An output of the model under a name that an input or output has is that same value.
  const bool is_main = block.owner() == nullptr && block.graph().is_main();
  absl::flat_hash_set<std::string_view> names;
  if (is_main) {
    for (const Port& port : block.graph().input_ports()) names.insert(port.name);
  }
  absl::flat_hash_set<const Value*> returned;
  int64_t copies = 0;
  for (size_t i = 0; i < block.num_results(); ++i) {
    std::string_view name;
    if (is_main) name = block.graph().output_ports()[i].name;
    if (!name.empty() && !names.insert(name).second) continue;
    const Value& value = block.result(i);
    copies += !CanBeResult(block, value, i) || !returned.insert(&value).second;
  }
  return copies;
}

// A runtime takes an output's declaration for the value's, and folds a Shape of it or plans a
// buffer by its names. If a rewrite made the value that output, or gave the output more users, the
// value has another name, and its users never relied on the declaration before.
bool WouldMisleadOtherUsers(const Value& value, const Port& port) {
  if (value.name() == port.name || !port.type.has_rank() ||
      std::ranges::all_of(value.uses(), [](const Use& use) { return use.user().is_boundary(); })) {
    return false;
  }
  const Type known = Meet(value.type(), value.declared_type()).value_or(value.type());
  return !known.has_rank() ||
         !std::ranges::equal(port.type.dims(), known.dims(), [](Dim claimed, Dim size) {
           return claimed.is_unknown() || claimed == size;
         });
}

}  // namespace

bool CanBeResult(const Block& block, const Value& value, size_t index) {
  if (&value.block() != &block) return false;
  if (value.producer() != nullptr) {
    return &block != &block.graph().module().main() ||
           !WouldMisleadOtherUsers(value, block.graph().output_ports()[index]);
  }
  // Runtimes reuse the buffers of arguments, which is harmless only where a Loop's body hands a
  // value on to its next trip unchanged.
  const Node* owner = block.owner();
  return owner != nullptr && owner->Is(kLoop) && value.index() == index + 1;
}

int64_t CountCopies(const Module& module) {
  int64_t copies = 0;
  for (const Graph* graph : module.graphs()) {
    copies += CountOwnCopies(*graph);
    for (const Node& node : graph->Walk()) {
      for (const Block& block : node.children()) copies += CountOwnCopies(block);
    }
  }
  return copies;
}

}  // namespace tenon::onnx

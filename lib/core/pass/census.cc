#include "tenon/pass/census.h"

#include <absl/container/flat_hash_map.h>

#include "tenon/ir/weights.h"

namespace tenon {
namespace {

int64_t BytesOf(const Attribute* attribute) {
  if (attribute == nullptr || attribute->kind() != AttributeKind::kTensor) return 0;
  return NumBytes(attribute->AsTensor());
}

}  // namespace

Census TakeCensus(const Module& module) {
  Census census;
  absl::flat_hash_map<const Operator*, int64_t> counts;
  for (const Graph* graph : module.graphs()) {
    for (const Port& port : graph->input_ports())
      census.weight_bytes += BytesOf(&port.default_value);
    for (const Node& node : graph->Walk()) {
      if (node.def().role == Role::kConstant) {
        census.weight_bytes += BytesOf(node.FindAttribute("value"));
      } else {
        ++counts[&node.op()];
      }
    }
  }
  for (const auto& [op, count] : counts) {
    census.by_name[ToString(op->name)] += count;
    census.operators += count;
  }
  return census;
}

}  // namespace tenon

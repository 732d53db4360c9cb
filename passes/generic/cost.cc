#include "tenon/passes/cost.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "passes/generic/node_queries.h"
#include "tenon/core.h"
#include "tenon/ir/weights.h"
#include "tenon/passes/liveness.h"

namespace tenon {
namespace {

void AddParameters(const Attribute* value, Cost& cost) {
  if (value == nullptr || value->kind() != AttributeKind::kTensor) return;
  cost.parameters += value->AsTensor().size();
  cost.parameter_bytes += NumBytes(value->AsTensor());
}

// "1,234,567".
std::string Grouped(int64_t number) {
  std::string text = absl::StrCat(number);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string Bytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  auto size = static_cast<double>(bytes) / 1024;
  std::string_view units = "KMGTPE";
  while (size >= 1024) {
    size /= 1024;
    units.remove_prefix(1);
  }
  return absl::StrFormat("%.1f %ciB", size, units.front());
}

std::string LeftOut(int64_t count, std::string_view noun) {
  if (count == 0) return "";
  return absl::StrCat(", and ", Grouped(count), " ", noun, count == 1 ? "" : "s",
                      " of unknown size");
}

}  // namespace

Cost::Cost(const Graph& graph) {
  for (const Port& port : graph.input_ports()) AddParameters(&port.default_value, *this);

  absl::flat_hash_map<const Graph*, Dim> totals;
  for (const Graph* current : CalleesFirst(graph)) {
    Dim total = 0;
    for (const Node& node : current->Walk()) {
      if (node.def().role == Role::kConstant) {
        AddParameters(node.FindAttribute("value"), *this);
        continue;
      }
      ++operators;
      Dim count = 0;
      if (const Graph* callee = node.callee()) {
        count = totals[callee];
      } else if (node.def().multiply_adds) {
        count = node.has_attribute_reference() ? Dim() : node.def().multiply_adds(node);
      }
      const Dim sum = count.has_generated_symbol() ? Dim() : total + count;
      if (sum.is_unknown()) {
        ++num_uncounted;
      } else {
        total = sum;
      }
    }
    totals[current] = total;
  }
  multiply_adds = totals.at(&graph);
}

std::string SummarizeCost(const Graph& graph) {
  const std::shared_ptr<const Cost> cost = graph.Analysis<Cost>();
  const std::shared_ptr<const Liveness> liveness = graph.Analysis<Liveness>();
  const Dim work = cost->multiply_adds;
  return absl::StrFormat(
      "operators      %s\nparameters     %s (%s)\nmultiply-adds  %s%s\npeak memory    %s%s%s\n",
      Grouped(cost->operators), Grouped(cost->parameters), Bytes(cost->parameter_bytes),
      work.is_number() ? Grouped(work.number()) : ToString(work),
      LeftOut(cost->num_uncounted, "node"), Bytes(liveness->peak_bytes()),
      liveness->has_symbolic_sizes() ? " if each named size is 1" : "",
      LeftOut(static_cast<int64_t>(liveness->num_unsized()), "value"));
}

}  // namespace tenon

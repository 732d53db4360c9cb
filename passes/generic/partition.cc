// Each node goes to the earliest stage that its operands allow. Stages alternate:
//
//   stage 0    stage 1    stage 2    stage 3
//   others     a part     others     a part     ...
//
// No edge leads to an earlier stage, so the parts form no cycle. And a path reaches the last part
// by way of all the others, leaving each, so there cannot be fewer.

#include "tenon/passes/partition.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "passes/generic/generic_passes.h"
#include "passes/generic/node_queries.h"
#include "passes/generic/operator_list.h"
#include "tenon/core.h"

namespace tenon {
namespace {

using Stages = std::vector<std::vector<Node*>>;

class Stager {
 public:
  Stager(const Graph& graph, const PartitionPredicate& accept)
      : accept_(accept), ordered_(graph), stage_of_(graph.module().node_id_limit()) {
    Visit(graph);
  }

  // For each block with a part. Inner blocks come first.
  const std::vector<Stages>& blocks() const { return blocks_; }

 private:
  void Visit(const Block& block) {
    Stages stages;
    uint32_t ordered_stage = 0;
    for (Node& node : block.nodes()) {
      const bool is_constant = node.num_outputs() == 1 && node.output().constant() != nullptr;
      const bool is_accepted = !is_constant && accept_(node);
      const bool is_ordered = ordered_.Contains(node);
      uint32_t stage = is_ordered ? ordered_stage : 0;
      ForEachLocalProducer(
          node, [&](const Node& producer) { stage = std::max(stage, stage_of_[producer.id()]); });
      if ((stage % 2 == 1) != is_accepted) ++stage;
      if (is_ordered) ordered_stage = stage;
      stage_of_[node.id()] = stage;
      if (stages.size() <= stage) stages.resize(stage + 1);
      stages[stage].push_back(&node);
      if (is_accepted) continue;
      for (const Block& child : node.children()) Visit(child);
    }
    if (stages.size() > 1) blocks_.push_back(std::move(stages));
  }

  const PartitionPredicate& accept_;
  OrderedNodes ordered_;
  std::vector<uint32_t> stage_of_;
  std::vector<Stages> blocks_;
};

// Makes each part contiguous, so that outlining it costs no more than its size.
void SortByStage(const Stages& stages, Caller at) {
  Node* expected = stages.back().front()->block().first();
  for (const std::vector<Node*>& stage : stages) {
    for (Node* node : stage) {
      if (node == expected) {
        expected = node->next();
      } else {
        node->MoveBefore(*expected, at);
      }
    }
  }
}

absl::Status PartitionByList(Module& module, PassContext& context) {
  const absl::StatusOr<OperatorList> list = OperatorList::FromOptions(context, "accept", "reject");
  if (!list.ok()) return list.status();
  const auto accept = [&](const Node& outer) {
    bool all = true;
    ForEachNested(outer, [&](const Node& node) {
      all &= node.is_boundary() || node.def().role == Role::kConstant || list->Contains(node);
    });
    return all;
  };
  const PartitionOptions options{
      .domain = context.option("domain").AsString(),
      .min_nodes = static_cast<size_t>(std::max<int64_t>(1, context.option("min-nodes").AsInt()))};
  const absl::StatusOr<std::vector<Node*>> calls = Partition(module.main(), accept, options);
  if (calls.ok()) context.Count("parts", std::ssize(*calls));
  return calls.status();
}

}  // namespace

std::vector<std::vector<Node*>> FindParts(const Graph& graph, const PartitionPredicate& accept) {
  std::vector<std::vector<Node*>> parts;
  const Stager stager(graph, accept);
  for (const Stages& stages : stager.blocks()) {
    for (size_t i = 1; i < stages.size(); i += 2) parts.push_back(stages[i]);
  }
  return parts;
}

absl::StatusOr<std::vector<Node*>> Partition(Graph& graph, const PartitionPredicate& accept,
                                             const PartitionOptions& options, Caller at) {
  const Stager stager(graph, accept);
  Savepoint start(graph.module());
  std::vector<std::span<Node* const>> parts;
  for (const Stages& stages : stager.blocks()) {
    const size_t earlier_parts = parts.size();
    for (size_t i = 1; i < stages.size(); i += 2) {
      if (stages[i].size() >= options.min_nodes) parts.emplace_back(stages[i]);
    }
    if (parts.size() != earlier_parts) SortByStage(stages, at);
  }

  std::vector<Node*> calls;
  size_t number = 0;
  for (const std::span<Node* const> part : parts) {
    std::string name;
    do {
      name = absl::StrCat(options.prefix, "_", number++);
    } while (graph.module().FindFunction({options.domain, name}) != nullptr);
    const absl::StatusOr<Node*> call = Outline(part, {options.domain, name}, options.outline, at);
    if (!call.ok()) {
      start.Rollback();
      return call.status();
    }
    calls.push_back(*call);
  }
  return calls;
}

void RegisterPartition(Registry& registry) {
  const PartitionOptions defaults;
  registry.AddPass("partition", "Outlines the largest parts of some operators", PartitionByList)
      .Option("accept", std::vector<std::string>(), "The operators that go into parts")
      .Option("reject", std::vector<std::string>(), "Or: the operators that stay outside")
      .Option("min-nodes", defaults.min_nodes, "Smaller parts are not outlined")
      .Option("domain", defaults.domain, "The domain of the new functions");
}

}  // namespace tenon

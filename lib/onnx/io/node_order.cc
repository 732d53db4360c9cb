#include "lib/onnx/io/node_order.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <numeric>

#include "lib/core/support/limits.h"

namespace tenon::onnx {
namespace {

constexpr size_t kMaxNamesInCycle = 8;

void RequireDepth(size_t depth) {
  if (depth > kMaxNestingDepth) Refuse("graphs nest past the limit of ", kMaxNestingDepth);
}

void AddSubgraphReads(const pb::NodeProto& node, std::vector<std::string_view>& names,
                      size_t depth) {
  for (const pb::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) AddFreeNames(attribute.g(), names, depth + 1);
    for (const pb::GraphProto& graph : attribute.graphs()) AddFreeNames(graph, names, depth + 1);
  }
}

[[noreturn]] void RefuseCycle(const std::vector<std::string_view>& names) {
  std::string path = Named(names.back());
  for (size_t i = 0; i < names.size(); ++i) {
    if (i < kMaxNamesInCycle || i + 1 == names.size()) {
      absl::StrAppend(&path, i == 0 ? " needs " : ", which needs ", Named(names[i]));
    } else if (i == kMaxNamesInCycle) {
      absl::StrAppend(&path, ", and so on through ", names.size() - 1 - i, " more");
    }
  }
  Refuse("the nodes form a cycle: ", path);
}

class NodeSorter {
 public:
  NodeSorter(const Repeated<pb::NodeProto>& nodes, const Scope& scope);

  // Whether the node may read an output of the nodes from the `first` on.
  bool MayReadFrom(int first, const pb::NodeProto& node, size_t depth) const;
  std::vector<int> Sort() const;

 private:
  struct Output {
    std::string_view name;
    int node;
  };

  const Output* FindOutput(std::string_view name) const {
    const std::optional<uint32_t> number = names_.Find(name);
    return number ? &outputs_[*number] : nullptr;
  }
  void AddReads(const pb::NodeProto& node, std::vector<const Output*>& reads) const;

  const Repeated<pb::NodeProto>& nodes_;
  size_t depth_;
  NameTable names_;
  std::vector<Output> outputs_;
};

NodeSorter::NodeSorter(const Repeated<pb::NodeProto>& nodes, const Scope& scope)
    : nodes_(nodes), depth_(scope.depth()) {
  names_.Reserve(nodes.size());
  for (int node = 0; node < nodes.size(); ++node) {
    for (const std::string_view name : nodes[node].output()) {
      if (name.empty()) continue;
      const auto [number, is_new] = names_.Insert(name);
      if (!is_new || scope.HasOwn(name)) {
        Refuse(
            Named(name), " is defined twice: ",
            is_new ? "as an input or initializer" : "by " + Describe(nodes[outputs_[number].node]),
            ", and by ", Describe(nodes[node]));
      }
      outputs_.push_back({name, node});
    }
  }
}

// A subgraph's own names count too, since to tell them apart would take a table of them.
bool NodeSorter::MayReadFrom(int first, const pb::NodeProto& node, size_t depth) const {
  const auto is_late = [&](std::string_view name) {
    const Output* output = FindOutput(name);
    return output != nullptr && output->node >= first;
  };
  const auto reads_late = [&](const pb::GraphProto& graph) {
    RequireDepth(depth + 1);
    return std::ranges::any_of(graph.output(), is_late, &pb::ValueInfoProto::name) ||
           std::ranges::any_of(graph.node(), [&](const pb::NodeProto& inner) {
             return MayReadFrom(first, inner, depth + 1);
           });
  };
  return std::ranges::any_of(node.input(), is_late) ||
         std::ranges::any_of(node.attribute(), [&](const pb::AttributeProto& attribute) {
           return (attribute.has_g() && reads_late(attribute.g())) ||
                  std::ranges::any_of(attribute.graphs(), reads_late);
         });
}

void NodeSorter::AddReads(const pb::NodeProto& node, std::vector<const Output*>& reads) const {
  const auto add = [&](std::string_view name) {
    const Output* output = FindOutput(name);
    if (output != nullptr) reads.push_back(output);
  };
  std::vector<std::string_view> nested;
  AddSubgraphReads(node, nested, depth_);
  // Backwards, since the reads are taken from the end.
  std::for_each(nested.rbegin(), nested.rend(), add);
  std::for_each(node.input().rbegin(), node.input().rend(), add);
}

// A depth-first search on a stack of our own, since a chain may be a million nodes long.
std::vector<int> NodeSorter::Sort() const {
  enum class State : uint8_t { kNew, kOpen, kDone };
  struct Visit {
    int node;
    std::string_view read_as;
    size_t first_read;
  };
  std::vector<State> states(nodes_.size(), State::kNew);
  std::vector<Visit> path;
  std::vector<const Output*> reads;
  std::vector<int> order;
  order.reserve(nodes_.size());
  const auto open = [&](int node, std::string_view read_as) {
    states[node] = State::kOpen;
    path.push_back({node, read_as, reads.size()});
    AddReads(nodes_[node], reads);
  };
  for (int root = 0; root < nodes_.size(); ++root) {
    if (states[root] == State::kNew) open(root, "");
    while (!path.empty()) {
      if (reads.size() == path.back().first_read) {
        states[path.back().node] = State::kDone;
        order.push_back(path.back().node);
        path.pop_back();
        continue;
      }
      const Output& output = *reads.back();
      reads.pop_back();
      if (states[output.node] == State::kNew) {
        open(output.node, output.name);
      } else if (states[output.node] == State::kOpen) {
        std::vector<std::string_view> cycle;
        auto visit = std::ranges::find(path, output.node, &Visit::node);
        while (++visit != path.end()) cycle.push_back(visit->read_as);
        cycle.push_back(output.name);
        RefuseCycle(cycle);
      }
    }
  }
  return order;
}

}  // namespace

std::string Describe(const pb::NodeProto& node) {
  const std::string op = Printable(node.op_type());
  if (!node.name().empty()) return absl::StrCat("node ", Named(node.name()), " (", op, ")");
  if (node.output().empty()) return absl::StrCat("a node of ", op);
  return absl::StrCat("the ", op, " that makes ", Named(node.output(0)));
}

void AddFreeNames(const pb::GraphProto& graph, std::vector<std::string_view>& names, size_t depth) {
  RequireDepth(depth);
  absl::flat_hash_set<std::string_view> seen = {""};
  for (const pb::ValueInfoProto& input : graph.input()) seen.insert(input.name());
  for (const pb::TensorProto& tensor : graph.initializer()) seen.insert(tensor.name());
  for (const auto& sparse : graph.sparse_initializer()) seen.insert(sparse.values().name());
  std::vector<std::string_view> reads;
  for (const pb::NodeProto& node : graph.node()) {
    seen.insert(node.output().begin(), node.output().end());
    reads.insert(reads.end(), node.input().begin(), node.input().end());
    AddSubgraphReads(node, reads, depth);
  }
  for (const pb::ValueInfoProto& output : graph.output()) reads.emplace_back(output.name());
  for (const std::string_view name : reads) {
    if (seen.insert(name).second) names.push_back(name);
  }
}

std::vector<int> OrderOf(const Repeated<pb::NodeProto>& nodes, const Scope& scope) {
  const NodeSorter sorter(nodes, scope);
  for (int i = 0; i < nodes.size(); ++i) {
    if (sorter.MayReadFrom(i, nodes[i], scope.depth())) return sorter.Sort();
  }
  std::vector<int> order(nodes.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace tenon::onnx

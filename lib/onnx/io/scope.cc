#include "lib/onnx/io/scope.h"

#include <absl/container/flat_hash_set.h>

#include "lib/ir/limits.h"

namespace tenon::onnx {
namespace {

constexpr size_t kMaxNamesInCycle = 8;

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

}  // namespace

std::string Describe(const pb::NodeProto& node) {
  const std::string op = Printable(node.op_type());
  if (!node.name().empty()) return absl::StrCat("node ", Named(node.name()), " (", op, ")");
  if (node.output().empty()) return absl::StrCat("a node of ", op);
  return absl::StrCat("the ", op, " that makes ", Named(node.output(0)));
}

void AddFreeNames(const pb::GraphProto& graph, std::vector<std::string_view>& names, size_t depth) {
  if (depth > kMaxNestingDepth) Refuse("graphs nest past the limit of ", kMaxNestingDepth);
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

void Scope::Define(std::string_view name, Value* value) {
  if (name.empty()) Refuse("an input or initializer has no name");
  if (!names_.try_emplace(name, Binding{value}).second) {
    Refuse(Named(name), " is defined twice among the inputs and initializers");
  }
}

void Scope::AddReads(const pb::NodeProto& node, std::vector<Read>& reads) const {
  const auto add = [&](std::string_view name) {
    const auto found = names_.find(name);
    if (found != names_.end() && found->second.node != kNoNode) reads.push_back(&*found);
  };
  std::vector<std::string_view> nested;
  AddSubgraphReads(node, nested, depth_);
  // Backwards, since the reads are taken from the end.
  std::for_each(nested.rbegin(), nested.rend(), add);
  std::for_each(node.input().rbegin(), node.input().rend(), add);
}

std::vector<const pb::NodeProto*> Scope::Declare(const Repeated<pb::NodeProto>& nodes) {
  names_.reserve(names_.size() + nodes.size());
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].output()) {
      if (name.empty()) continue;
      const auto [found, is_new] = names_.try_emplace(name, Binding{nullptr, i});
      if (is_new) continue;
      const int first = found->second.node;
      Refuse(Named(name), " is defined twice: ",
             first == kNoNode ? "as an input or initializer" : "by " + Describe(nodes[first]),
             ", and by ", Describe(nodes[i]));
    }
  }

  // A depth-first search on a stack of our own, since a chain may be a million nodes long.
  enum class State : uint8_t { kNew, kOpen, kDone };
  struct Visit {
    int node;
    std::string_view read_as;
    size_t first_read;
  };
  std::vector<State> states(nodes.size(), State::kNew);
  std::vector<Visit> path;
  std::vector<Read> reads;
  std::vector<const pb::NodeProto*> order;
  order.reserve(nodes.size());
  const auto open = [&](int node, std::string_view read_as) {
    states[node] = State::kOpen;
    path.push_back({node, read_as, reads.size()});
    AddReads(nodes[node], reads);
  };
  for (int root = 0; root < nodes.size(); ++root) {
    if (states[root] == State::kNew) open(root, "");
    while (!path.empty()) {
      if (reads.size() == path.back().first_read) {
        states[path.back().node] = State::kDone;
        order.push_back(&nodes[path.back().node]);
        path.pop_back();
        continue;
      }
      const auto& [name, binding] = *reads.back();
      reads.pop_back();
      if (states[binding.node] == State::kNew) {
        open(binding.node, name);
      } else if (states[binding.node] == State::kOpen) {
        std::vector<std::string_view> cycle;
        auto visit = std::ranges::find(path, binding.node, &Visit::node);
        while (++visit != path.end()) cycle.push_back(visit->read_as);
        cycle.push_back(name);
        RefuseCycle(cycle);
      }
    }
  }
  return order;
}

Value* Scope::FindOwn(std::string_view name) const {
  const auto found = names_.find(name);
  return found != names_.end() ? found->second.value : nullptr;
}

std::optional<Value*> Scope::Find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->names_.find(name); found != scope->names_.end()) {
      return found->second.value;
    }
  }
  return std::nullopt;
}

}  // namespace tenon::onnx

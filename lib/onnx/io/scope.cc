#include "lib/onnx/io/scope.h"

#include <algorithm>

#include "lib/core/support/limits.h"

namespace tenon::onnx {
namespace {

constexpr size_t kMaxNamesInCycle = 8;

void RequireDepth(size_t depth) {
  if (depth > kMaxNestingDepth) Refuse("graphs nest past the limit of ", kMaxNestingDepth);
}

bool HasGraphs(const pb::AttributeProto& attribute) {
  return attribute.has_g() || !attribute.graphs().empty();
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

void Scope::Define(std::string_view name, Value* value) {
  if (name.empty()) Refuse("an input or initializer has no name");
  if (!names_.insert(&bindings_.emplace_back(Binding{name, value})).second) {
    Refuse(Named(name), " is defined twice among the inputs and initializers");
  }
}

Scope::Binding* Scope::DeclareOutput(std::string_view name, const Repeated<pb::NodeProto>& nodes,
                                     int node) {
  if (name.empty()) return nullptr;
  const auto [found, is_new] = names_.insert(&bindings_.emplace_back(Binding{name, nullptr, node}));
  if (is_new) return *found;
  const int first = (*found)->node;
  Refuse(Named(name), " is defined twice: ",
         first == kNoNode ? "as an input or initializer" : "by " + Describe(nodes[first]),
         ", and by ", Describe(nodes[node]));
}

void Scope::Declare(const Repeated<pb::NodeProto>& nodes,
                    absl::FunctionRef<void(const Resolved&)> build) {
  names_.reserve(names_.size() + nodes.size());
  // Each node's inputs, then its outputs.
  std::vector<Binding*> slots;
  std::vector<uint32_t> first_slots(nodes.size());
  // Those that have subgraphs, or read what this scope has not defined before them.
  std::vector<int> unsettled;
  for (int i = 0; i < nodes.size(); ++i) {
    first_slots[i] = slots.size();
    bool is_settled = std::ranges::none_of(nodes[i].attribute(), HasGraphs);
    for (const std::string& name : nodes[i].input()) {
      slots.push_back(OwnBinding(name));
      is_settled &= slots.back() != nullptr || name.empty();
    }
    for (const std::string& name : nodes[i].output())
      slots.push_back(DeclareOutput(name, nodes, i));
    if (!is_settled) unsettled.push_back(i);
  }
  bool is_sorted = true;
  for (const int i : unsettled) {
    is_sorted = is_sorted && !MayReadFrom(i, nodes[i], depth_);
    for (int input = 0; input < nodes[i].input_size(); ++input) {
      Binding*& slot = slots[first_slots[i] + input];
      if (slot == nullptr) slot = VisibleBinding(nodes[i].input(input));
    }
  }

  const std::vector<int> order = is_sorted ? std::vector<int>() : Sort(nodes);
  for (int turn = 0; turn < nodes.size(); ++turn) {
    const int i = is_sorted ? turn : order[turn];
    const std::span<Binding* const> own = std::span(slots).subspan(first_slots[i]);
    const size_t num_inputs = nodes[i].input_size();
    build({nodes[i], own.first(num_inputs), own.subspan(num_inputs, nodes[i].output_size())});
  }
}

// A subgraph's own names count too, since to tell them apart would take a table of them.
bool Scope::MayReadFrom(int first, const pb::NodeProto& node, size_t depth) const {
  const auto is_late = [&](std::string_view name) {
    const Binding* binding = OwnBinding(name);
    return binding != nullptr && binding->node >= first;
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

void Scope::AddReads(const pb::NodeProto& node, std::vector<const Binding*>& reads) const {
  const auto add = [&](std::string_view name) {
    const Binding* binding = OwnBinding(name);
    if (binding != nullptr && binding->node != kNoNode) reads.push_back(binding);
  };
  std::vector<std::string_view> nested;
  AddSubgraphReads(node, nested, depth_);
  // Backwards, since the reads are taken from the end.
  std::for_each(nested.rbegin(), nested.rend(), add);
  std::for_each(node.input().rbegin(), node.input().rend(), add);
}

// A depth-first search on a stack of our own, since a chain may be a million nodes long.
std::vector<int> Scope::Sort(const Repeated<pb::NodeProto>& nodes) const {
  enum class State : uint8_t { kNew, kOpen, kDone };
  struct Visit {
    int node;
    std::string_view read_as;
    size_t first_read;
  };
  std::vector<State> states(nodes.size(), State::kNew);
  std::vector<Visit> path;
  std::vector<const Binding*> reads;
  std::vector<int> order;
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
        order.push_back(path.back().node);
        path.pop_back();
        continue;
      }
      const Binding& binding = *reads.back();
      reads.pop_back();
      if (states[binding.node] == State::kNew) {
        open(binding.node, binding.name);
      } else if (states[binding.node] == State::kOpen) {
        std::vector<std::string_view> cycle;
        auto visit = std::ranges::find(path, binding.node, &Visit::node);
        while (++visit != path.end()) cycle.push_back(visit->read_as);
        cycle.push_back(binding.name);
        RefuseCycle(cycle);
      }
    }
  }
  return order;
}

Scope::Binding* Scope::OwnBinding(std::string_view name) const {
  const auto found = names_.find(name);
  return found != names_.end() ? *found : nullptr;
}

Scope::Binding* Scope::VisibleBinding(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (Binding* binding = scope->OwnBinding(name)) return binding;
  }
  return nullptr;
}

Value* Scope::FindOwn(std::string_view name) const {
  const Binding* binding = OwnBinding(name);
  return binding != nullptr ? binding->value : nullptr;
}

std::optional<Value*> Scope::Find(std::string_view name) const {
  const Binding* binding = VisibleBinding(name);
  return binding != nullptr ? std::optional(binding->value) : std::nullopt;
}

}  // namespace tenon::onnx

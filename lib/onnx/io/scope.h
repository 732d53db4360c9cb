#pragma once

// ONNX joins nodes by name. This resolves the names, and orders nodes by them.

#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include <deque>
#include <span>
#include <vector>

#include "lib/onnx/io/proto.h"
#include "tenon/ir/value.h"

namespace tenon::onnx {

// "node 'Concat_1' (Concat)", or "the Concat that makes 'y'".
std::string Describe(const pb::NodeProto& node);

// Adds the names that `graph` reads, at any depth, and does not define.
void AddFreeNames(const pb::GraphProto& graph, std::vector<std::string_view>& names,
                  size_t depth = 0);

// The names of one graph or function. It borrows them from the messages.
class Scope {
 public:
  static constexpr int kNoNode = -1;
  struct Binding {
    std::string_view name;
    // Null until its node is built, and for an absent value.
    Value* value = nullptr;
    int node = kNoNode;
  };
  // A node with its names looked up. A binding is null where the name is empty or undefined.
  struct Resolved {
    const pb::NodeProto& proto;
    std::span<Binding* const> inputs;
    std::span<Binding* const> outputs;
  };

  explicit Scope(const Scope* outer = nullptr)
      : outer_(outer), depth_(outer != nullptr ? outer->depth_ + 1 : 0) {}

  size_t depth() const { return depth_; }

  // Defines an input or an initializer. A null value is an absent one.
  void Define(std::string_view name, Value* value);
  // Declares the outputs of `nodes`, and hands each node to `build` after all that it and its
  // subgraphs read. Nodes that are in such an order stay in it.
  void Declare(const Repeated<pb::NodeProto>& nodes,
               absl::FunctionRef<void(const Resolved&)> build);

  // Null unless this very scope has the name.
  Value* FindOwn(std::string_view name) const;
  // Looks outward too. Nothing if the name is undefined.
  std::optional<Value*> Find(std::string_view name) const;

 private:
  // The table holds only pointers, so that it stays in the cache for a million names.
  struct ByName {
    using is_transparent = void;
    static std::string_view Name(std::string_view name) { return name; }
    static std::string_view Name(const Binding* binding) { return binding->name; }
    size_t operator()(const auto& key) const { return absl::HashOf(Name(key)); }
    bool operator()(const auto& a, const auto& b) const { return Name(a) == Name(b); }
  };

  Binding* OwnBinding(std::string_view name) const;
  Binding* VisibleBinding(std::string_view name) const;
  Binding* DeclareOutput(std::string_view name, const Repeated<pb::NodeProto>& nodes, int node);
  // Whether the node may read an output of this scope's nodes from the `first` on.
  bool MayReadFrom(int first, const pb::NodeProto& node, size_t depth) const;
  // Adds the outputs of this scope's nodes that `node` reads.
  void AddReads(const pb::NodeProto& node, std::vector<const Binding*>& reads) const;
  std::vector<int> Sort(const Repeated<pb::NodeProto>& nodes) const;

  const Scope* outer_;
  size_t depth_;
  std::deque<Binding> bindings_;
  absl::flat_hash_set<Binding*, ByName, ByName> names_;
};

}  // namespace tenon::onnx

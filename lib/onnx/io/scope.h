#pragma once

// ONNX joins nodes by name. This resolves the names, and orders nodes by them.

#include <absl/container/flat_hash_map.h>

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
  explicit Scope(const Scope* outer = nullptr)
      : outer_(outer), depth_(outer != nullptr ? outer->depth_ + 1 : 0) {}

  size_t depth() const { return depth_; }

  // Defines an input or an initializer. A null value is an absent one.
  void Define(std::string_view name, Value* value);
  // Declares the outputs of `nodes`, and orders the nodes so that each follows all that it and its
  // subgraphs read. Nodes that are in such an order stay in it.
  std::vector<const pb::NodeProto*> Declare(const Repeated<pb::NodeProto>& nodes);
  // Gives a declared name its value.
  void Bind(std::string_view name, Value* value) { names_[name].value = value; }

  // Null unless this very scope has the name.
  Value* FindOwn(std::string_view name) const;
  // Looks outward too. Nothing if the name is undefined.
  std::optional<Value*> Find(std::string_view name) const;

 private:
  static constexpr int kNoNode = -1;
  struct Binding {
    Value* value = nullptr;
    int node = kNoNode;
  };

  // The outputs of this scope's nodes that `node` reads.
  using Read = const std::pair<const std::string_view, Binding>*;
  void AddReads(const pb::NodeProto& node, std::vector<Read>& reads) const;

  const Scope* outer_;
  size_t depth_;
  absl::flat_hash_map<std::string_view, Binding> names_;
};

}  // namespace tenon::onnx

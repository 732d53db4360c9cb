#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "tenon/ir/block.h"

namespace tenon {

/// An input or output slot of a graph. The name belongs to the slot, whatever value fills it.
struct Port {
  /// Empty for a port that an edit of the block inserted.
  std::string name;
  /// As declared; untyped if it was not.
  Type type;
  /// What an input is when the caller leaves it out. Such an input is no constant.
  Attribute default_value;
  /// A record of what else the file said of the slot, or null.
  Attribute annotations;

  /// Field by field.
  bool operator==(const Port&) const = default;
};

/// The version of a domain's operators that a graph uses.
struct Opset {
  /// Empty for the default domain.
  std::string domain;
  /// The operators' definitions are those of this version.
  int64_t version = 0;

  /// Field by field.
  bool operator==(const Opset&) const = default;
};

/// An outermost block with named inputs and outputs: a module's main graph, or a function.
class Graph : public Block {
 public:
  /// False for a function.
  bool is_main() const;
  /// A function's name, which is the operator that calls it. Empty for the main graph.
  const OpName& name() const { return name_; }
  /// That of its module.
  Context& context() const;

  /// One for each argument, and one for each result.
  std::span<const Port> input_ports() const { return input_ports_; }
  std::span<const Port> output_ports() const { return output_ports_; }
  /// Appends an argument and its port, which declares `type`.
  Value& AddInput(std::string_view name, Type type, Caller at = Caller::current());
  /// The port has no declared type.
  void AddOutput(std::string_view name, Value& value, Caller at = Caller::current());
  /// Rename or redeclare a slot. The value in it keeps its type.
  void SetInputPort(Index index, Port port);
  void SetOutputPort(Index index, Port port);

  /// The domains that it imports.
  std::span<const Opset> opsets() const { return opsets_; }
  /// 0 if the domain is not imported.
  int64_t opset(std::string_view domain) const;
  /// Holds for nodes made from now on. Version 0 removes the import.
  void SetOpset(std::string_view domain, int64_t version, Caller at = Caller::current());

  /// The attributes that a function takes, each with its default or null.
  Attributes parameters() const;
  /// Replaces them all.
  void SetParameters(Attributes parameters, Caller at = Caller::current());

  /// The analysis `T`, made as `T(graph)` on demand and cached until the module is next edited or
  /// rolled back. The pointer keeps an outdated result alive.
  template <class T>
  std::shared_ptr<const T> Analysis() const {
    const auto compute = [](const Graph& graph) -> std::shared_ptr<const void> {
      return std::make_shared<const T>(graph);
    };
    return std::static_pointer_cast<const T>(CachedAnalysis(typeid(T), compute));
  }

 private:
  friend struct detail::Editor;
  Graph() = default;
  std::shared_ptr<const void> CachedAnalysis(
      const std::type_info& key, std::shared_ptr<const void> (*compute)(const Graph&)) const;

  OpName name_;
  std::vector<Port> input_ports_;
  std::vector<Port> output_ports_;
  std::vector<Opset> opsets_;
  Attribute parameters_;
};

}  // namespace tenon

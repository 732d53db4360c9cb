#pragma once

// Builds the nodes that TorchScript would have for a graph of a program.

#include <absl/container/flat_hash_map.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/torch/export/json.h"
#include "lib/torch/export/symbols.h"
#include "tenon/ir/builder.h"
#include "tenon/torch/signature.h"

namespace tenon::torch::exported {

using Values = std::vector<Value*>;

// What the graphs of one program share.
struct ProgramState {
  // Refuses a write to a weight whose memory another has too.
  void RequireOwnMemory(const Value& written) const;

  Symbols& symbols;
  // For such a weight and for each view of it, its name and the other's.
  absl::flat_hash_map<const Value*, std::pair<std::string, std::string>> overlaps;
  size_t nodes = 0;
};

// Appends to a block, and keeps the checks that its results must pass.
class BlockWriter {
 public:
  explicit BlockWriter(Block& block) : builder(Builder::AtEnd(block)) {}

  Type Simple(TypeKind kind) const { return builder.context().SimpleType(kind); }
  Value& Constant(const Attribute& value);
  Value& Make(const OpName& op, Operands inputs, Type type);
  // `item` is the type of the items if there are none.
  Value& List(const Values& items, Type item);
  // A number, or a tensor of one element, as Python's bool.
  Value& Truth(Value& value);

  void Require(Value& condition, std::string_view message);
  // The value, in a run that has passed all checks so far.
  Value& Checked(Value& value);

  Builder builder;

 private:
  Value* last_check_ = nullptr;
};

class GraphReader {
 public:
  GraphReader(ProgramState& state, Field graph, BlockWriter& out, size_t depth = 0)
      : state_(state), graph_(graph), out_(out), depth_(depth) {}

  // Returns the graph's outputs. An input that nothing may read is null.
  Values Read(const Values& inputs);

 private:
  struct Entry {
    Value* value;
    // Its TensorMeta, if it has one.
    std::optional<Field> meta;
  };

  const Entry& Find(std::string_view name) const;
  Value& ReadArgument(Field argument);
  // The items of a list, or any other argument alone.
  Values ReadItems(Field argument);
  Value& ReadItem(std::string_view kind, Field item);
  // What the program says of one output: a tensor, a number or None.
  Type TypeOf(std::string_view kind, Field output);
  void Define(std::string_view kind, Field output, Value& value);

  // These are in operators.cc.
  void ReadNode(Field node);
  void ReadOperator(Field node, std::string name, std::string_view overload);
  void ReadPythonOperator(Field node, std::string_view name);
  bool ReadAssertion(Field node, std::string_view name);
  Values ReadOperands(Field node, const std::string& name, const Signature* signature);
  Node& CreateWithOutputs(Field node, const OpName& op, const Values& operands, bool copies);
  void CastAsAutocastDid(Field node, std::string_view name, Values& operands);
  void RequireKeptAxes(Value& squeezed);
  void NoteWhetherView(Field node, Node& made);

  // These are in higher_order.cc.
  void ReadHigherOrder(Field node, std::string_view name);
  Values Call(Field graph, const Values& inputs, BlockWriter& out, bool autocasts);
  Values ReadCond(std::span<const Field> arguments);
  Values ReadWhileLoop(std::span<const Field> arguments);
  Values ReadScan(Field graph, const Values& initial, const Values& scanned, const Values& shared);

  ProgramState& state_;
  Field graph_;
  BlockWriter& out_;
  size_t depth_;
  bool autocasts_ = false;
  absl::flat_hash_map<std::string_view, Entry> values_;
};

// "as_tensor" for "as_tensors". Empty for a kind of argument that is no list.
std::string_view KindOfItems(std::string_view kind);
// The name of the value that an argument of that kind refers to, if it does.
std::optional<std::string_view> NameIn(std::string_view kind, Field argument);

}  // namespace tenon::torch::exported

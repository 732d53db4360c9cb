#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tenon/ir/context.h"
#include "tenon/ir/module.h"
#include "tenon/verify/checker.h"

namespace tenon {

namespace detail {
struct ShapeState;
}

/// The elements of a small integer or bool tensor, in row-major order. Some may be unknown.
using Contents = std::vector<Dim>;

/// What shape inference knows beyond types. It lasts for one run of the rewriter.
class ShapeFacts {
 public:
  /// Tensors with more elements carry no contents.
  static constexpr size_t kMaxContents = 64;

  /// It knows only constants until InferShapes fills it.
  ShapeFacts();
  ShapeFacts(const ShapeFacts&) = delete;
  ShapeFacts& operator=(const ShapeFacts&) = delete;
  ~ShapeFacts();

  /// From a constant, or as propagated. Bools are 0 and 1.
  std::optional<Contents> contents(const Value& value) const;
  /// Whether `size` is at least 1 in every run of the graph that does not fail.
  bool IsPositive(Dim size) const;

 private:
  friend struct detail::Access;
  std::unique_ptr<detail::ShapeState> state_;
};

/// What an OpDef's `infer` hook reads and writes. The verifier runs the same hook without facts, so
/// it must give less, never something else, when it knows less.
class Inference {
 public:
  /// `facts` may be null. Failures go to `checker`.
  Inference(const Node& node, Checker& checker, ShapeFacts* facts)
      : node_(&node), checker_(&checker), facts_(facts) {
    if (facts != nullptr) ForgetPendingContents();
  }

  /// For making types.
  Context& context() const { return node_->module().context(); }
  /// Untyped if the input is absent or past the end.
  [[gnu::always_inline]] Type input(size_t index) const {
    const Value* value = node_->optional_input(index);
    return value != nullptr ? value->type() : Type();
  }
  /// Null unless the input is there and is a constant tensor.
  const Tensor* constant(size_t index) const;
  /// The input's elements, if it is a small integer tensor of which something is known.
  std::optional<Contents> contents(size_t index) const;
  /// Whether SetContents will be heard; a hook can skip that work otherwise. Ask it last: a node
  /// whose hook never asks for facts is not inferred again while it stays as it is.
  bool wants_contents() const { return AskForFacts() != nullptr; }
  /// As ShapeFacts::IsPositive; without facts, only what the size itself proves.
  bool IsPositive(Dim size) const;

  /// An output left unset keeps what is known of it. An index past the end is ignored, so a hook
  /// need not count optional outputs.
  void SetOutput(size_t index, Type type) {
    if (index != 0 || node_->num_outputs() == 0 || type.encoding() != nullptr) {
      return SetAnyOutput(index, type);
    }
    first_ = type;
  }
  /// The elements of an output, where it is a small integer tensor.
  void SetContents(size_t index, Contents contents);
  /// In `infer_arguments`: the type of an argument of each of the node's blocks.
  void SetArgument(size_t index, Type type) { SetSlot(index, type); }
  /// Says that the node fails at run time if `size` is 0. Heard only outside nested blocks.
  void RequirePositive(Dim size);
  /// Says that the node cannot run with these operands, under the invariant "shape".
  Violation& Fail(std::string message) { return Fail("shape", std::move(message)); }
  /// The same under another invariant's name.
  Violation& Fail(std::string_view invariant, std::string message);

  /// Whether Fail was called.
  bool failed() const { return failed_; }
  /// What was set for an output or argument; untyped if nothing was.
  Type result(size_t index) const {
    return index == 0 ? first_ : index <= rest_.size() ? rest_[index - 1] : Type();
  }
  /// Whether the hook might have done otherwise with other facts.
  bool depends_on_facts() const { return depends_on_facts_; }
  /// Whether it might with other operands of the same types.
  bool depends_on_values() const { return depends_on_facts_ || has_read_constants_; }

 private:
  ShapeFacts* AskForFacts() const {
    depends_on_facts_ = true;
    return facts_;
  }
  void ForgetPendingContents();
  void SetAnyOutput(size_t index, Type type);
  void SetSlot(size_t index, Type type);

  const Node* node_;
  Checker* checker_;
  ShapeFacts* facts_;
  bool failed_ = false;
  mutable bool depends_on_facts_ = false;
  mutable bool has_read_constants_ = false;
  Type first_;
  std::vector<Type> rest_;
};

/// Gives every value of `graph` the type that follows from the inputs' types and from direct
/// constants, joining loop-carried types to a fixed point. Where nothing follows, a value keeps its
/// type or takes the declared one. Contradictions are left for the verifier. Readers call this.
void InferTypes(Graph& graph, Caller at = Caller::current());

/// The same for one node and its blocks: call it after changing a node's operands or attributes.
void InferTypes(Node& node, Caller at = Caller::current());

/// What the operator's `verify` and `infer` hooks have against the node: why a Builder left it
/// untyped, or whether a trial edit helped. It presumes the right number of inputs and outputs.
std::vector<Violation> CheckHooks(const Node& node);

/// Infers with symbolic contents too, and names each unknown size with a generated symbol. Returns
/// the contradictions that this exposes; the operands concerned keep their weaker types.
std::vector<Violation> InferShapes(Graph& graph, ShapeFacts& facts, Caller at = Caller::current());

}  // namespace tenon

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tenon/ir/deviation.h"
#include "tenon/ir/dim.h"
#include "tenon/ir/op_name.h"

namespace tenon {

class Builder;
class Checker;
class Folding;
class Inference;
class Node;
class Value;
struct LoopDef;
enum class Trait : uint32_t;

/// How many inputs or outputs an operator takes. Absent ones count.
struct Arity {
  /// No upper limit.
  static constexpr size_t kMany = std::numeric_limits<size_t>::max();
  /// Both ends are included.
  size_t min = 0;
  size_t max = kMany;
};

/// What running a node does besides computing its outputs, from least to most.
enum class Effects : uint8_t {
  kNone,
  kRandom,      ///< Removable when unused, but never merged or folded.
  kObservable,  ///< Writes, raises, prints, or is unknown. Always kept.
};

/// What generic passes and the verifier know about an operator without knowing its name.
enum class Role : uint8_t {
  kNone,
  kConstant,     ///< Its one output is its attribute `value`, if it has that.
  kTuplePack,    ///< (fields...) -> tuple
  kTupleUnpack,  ///< (tuple) -> fields...
  kTupleGet,     ///< (tuple, constant index) -> field; or (tuple), with the attribute `index`
  kListPack,     ///< (elements...) -> list
  kDictPack,     ///< (key, value, key, value...) -> dict
};

/// How values flow between a node and its blocks. Each of its blocks has this layout:
///
///     node inputs      [leading_inputs]     [carried] [passed]
///     block arguments  [leading_arguments]  [carried] [passed]
///     block results    [leading_results]    [carried] [yielded]
///     node outputs                          [carried] [yielded]
///
/// In a loop, the inputs that are neither leading nor passed are carried; a passed argument is a
/// slice of its input, and a yielded output is the stack of each trip's result. Elsewhere one of
/// the blocks runs once, nothing is carried, and passed and yielded values go through as they are.
/// Read it through ControlFlow.
struct BlockSignature {
  /// How many blocks the node owns.
  size_t blocks = 1;
  /// Whether a block can run more than once.
  bool is_loop = false;
  /// The lengths of the groups above. Those of `carried` and `yielded` follow from the node.
  size_t leading_inputs = 0;
  size_t leading_arguments = 0;
  size_t leading_results = 0;
  size_t passed = 0;
  /// Attributes refer to yielded outputs by position, so none may be added or removed.
  bool fixed_yields = false;
  /// Values that flow together must have the same element type, though their shapes may differ.
  bool same_element_types = false;
  /// A runtime refuses the node if it can see that its blocks give different shapes.
  bool same_shapes = false;
};

/// All that Tenon knows about an operator. Every hook is optional. A hook may read the node, its
/// operands' types, its blocks' argument and result types, and constants that are direct operands;
/// the verifier relies on that to recheck only what changed.
struct OpDef {
  /// Checked before any hook runs, so a hook can index freely within them.
  Arity inputs;
  Arity outputs;
  /// Lets generic passes work on the operator.
  Role role = Role::kNone;
  /// Its two operands can be swapped. Patterns then match in either order.
  bool commutative = false;
  /// Its hooks know nothing of tensor encodings: they infer none, and fold no encoded tensor.
  bool ignores_encodings = false;
  /// Back ends read each such node as a part of its neighbour, so equal ones are never merged.
  bool stays_apart = false;
  /// Its blocks capture nothing: they read only their arguments and their own nodes' outputs.
  bool isolated = false;
  /// Its hooks also read the nodes in its blocks, so it is rechecked whenever one of those changes.
  bool hooks_read_blocks = false;
  /// Besides what `infer` asks of its Inference, it and `verify` read only the attributes and the
  /// operands' types. They are then spared a node that is just like one that they have accepted.
  bool hooks_read_only_types = false;
  /// What kind of computation it is: see tenon/ir/traits.h.
  Trait traits{};
  /// Bit i: its traits speak of input i. The others steer it, as a shape or axes do. Bit 31 stands
  /// for all later inputs too.
  uint32_t data_inputs = ~uint32_t{0};

  /// Those of the node itself; what its blocks do is added.
  Effects effects = Effects::kNone;
  /// Overrides `effects` where they depend on the node.
  std::function<Effects(const Node&)> effects_of;
  /// Bit i: the node writes to input i in place. Bit 31 stands for all later inputs too.
  uint32_t written_inputs = 0;
  /// Bit i: an output, or a written input, may share memory with input i.
  uint32_t aliased_inputs = 0;

  /// Checks attributes and element types. Runs once arity and block signatures hold.
  std::function<void(const Node&, Checker&)> verify;
  /// Gives output types and reports shapes that do not fit. Runs only on nodes that `verify`
  /// accepts, and after the node's blocks were inferred.
  std::function<void(const Node&, Inference&)> infer;
  /// Computes the outputs from constant inputs.
  std::function<void(const Node&, Folding&)> fold;
  /// The kConstant operator that holds folded results; by default the registry's.
  OpName constant_op;

  /// Declares control flow. An operator without it has no blocks.
  std::function<BlockSignature(const Node&)> block_signature;
  /// Types a loop's leading and passed arguments, before its body is inferred.
  std::function<void(const Node&, Inference&)> infer_arguments;
  /// The one block that will run, if constant operands decide that.
  std::function<std::optional<size_t>(const Node&)> taken_block;
  /// What lets generic passes unroll a loop: see tenon/ir/loop_def.h.
  std::shared_ptr<const LoopDef> loop;

  /// Builds the node's definition out of simpler operators and returns a value for each output
  /// (null for an absent one). Returns nothing if it has no definition for this node.
  std::function<std::optional<std::vector<Value*>>(const Node&, Builder&)> expand;
  /// The multiply-adds of one run, for the cost summary.
  std::function<Dim(const Node&)> multiply_adds;
  /// For the dialect's own use.
  std::shared_ptr<const void> data;

  /// Which deviations of an input would change the model's answer, given those that would in an
  /// output. More given must never yield fewer. Without it, all would, as for a step.
  std::function<Deviation(const Node&, size_t input, Deviation in_outputs)> sensitivity;
  /// Without it, Noise::kNever.
  std::function<Noise(const Node&)> noise;
};

/// An operator as a Context interned it: a name at a version of its domain, and its definition.
struct Operator {
  /// Its text lives as long as the context.
  OpName name;
  /// The version of the domain that the node's graph imported when the node was made.
  int64_t version = 0;
  /// False if nobody defined it. It then takes any operands and blocks, and has effects.
  bool is_known = false;
  /// What the registry gave for that name and version.
  OpDef def;
};

}  // namespace tenon

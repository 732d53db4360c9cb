#include "lib/onnx/kernels/compound.h"

#include <algorithm>

#include "lib/core/rewrite/interpreter.h"
#include "lib/onnx/kernels/cells.h"
#include "tenon/ir/builder.h"
#include "tenon/ir/context.h"
#include "tenon/ir/weights.h"
#include "tenon/onnx/op_names.h"

namespace tenon::onnx::kernels {
namespace {

// Running a node costs about as much as this many elementary operations.
constexpr int64_t kWorkPerStep = 1000;
// Keeps one endless loop from using up the work that all folds share.
constexpr int64_t kMaxSteps = 100'000;

// An empty Tensor is an absent value.
using Tensors = std::vector<Tensor>;

int64_t Bytes(const Tensor& tensor) {
  if (!tensor) return 0;
  int64_t bytes = NumBytes(tensor);
  if (tensor.element_type() == ElementType::kString) {
    for (const std::string& text : tensor.strings()) bytes += std::ssize(text) + 2;
  }
  return bytes;
}

Tensor TensorOrAbsent(const Attribute& value) {
  return value.is_null() ? Tensor() : value.AsTensor();
}

[[noreturn]] void DeclineUnknownValue() { Decline("a block reads a value that is not constant"); }

Tensors KnownTensors(std::span<const Attribute> values) {
  Tensors tensors;
  for (const Attribute& value : values) {
    if (!value.is_null() && value.kind() != AttributeKind::kTensor) DeclineUnknownValue();
    tensors.push_back(TensorOrAbsent(value));
  }
  return tensors;
}

std::vector<Attribute> AttributesOf(const Tensors& tensors) {
  std::vector<Attribute> values(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i]) values[i] = tensors[i];
  }
  return values;
}

const Tensor& Present(const Tensors& tensors, size_t index) {
  Require(index < tensors.size() && tensors[index]);
  return tensors[index];
}

bool IsTrue(const Tensor& condition) {
  Require(condition.size() == 1 && condition.element_type() == ElementType::kBool);
  return condition.IntAt(0) != 0;
}

// Moves the first axis to `axis`, or `axis` to the front.
Tensor MoveAxis(const Tensor& tensor, size_t axis, bool to_front) {
  Shape order = Iota(tensor.rank());
  std::rotate(order.begin(), order.begin() + (to_front ? axis : 1), order.begin() + axis + 1);
  return Permuted(tensor, order);
}

Tensor Stack(const Tensors& slices) {
  if (slices.empty()) Decline("a loop makes no trips");
  const Tensor& first = slices.front();
  Sink sink(first.element_type(), Joined(Shape{std::ssize(slices)}, first.shape()));
  for (int64_t i = 0; i < std::ssize(slices); ++i) {
    Require(slices[i].shape() == first.shape() && slices[i].element_type() == first.element_type());
    sink.Copy(i * first.size(), Source(slices[i]), 0, first.size());
  }
  return sink.Finish();
}

void DeclineDisputedAttention(const Node& node, const Tensor& queries) {
  const bool is_causal = node.IntOr("is_causal", 0) != 0;
  if (node.optional_input(6) != nullptr) DeclineDisputed("the lengths of the keys");
  const bool is_masked = is_causal || node.optional_input(3) != nullptr;
  // ONNX 1.22 swapped this order within the same opsets.
  const int64_t stage = node.num_outputs() > 3 ? node.IntOr("qk_matmul_output_mode", 0) : 0;
  if ((is_masked && node.FloatOr("softcap", 0) != 0) || stage == 1 || stage == 2) {
    DeclineDisputed("the order of capping and masking");
  }
  Require(queries.rank() >= 3);
  if (is_causal && queries.shape()[queries.rank() - 2] == 1) {
    DeclineDisputed("where a causal mask starts in a cache");
  }
}

// Work comes out of the fold's allowance. Values on the way are temporaries.
class CompoundRun {
 public:
  explicit CompoundRun(Call& call) : call_(&call), scratch_(call.scratch_limit()) {}

  Tensors Evaluate(const Node& node, const Tensors& inputs) {
    if (node.has_attribute_reference()) Decline("an attribute is not known yet");
    if (node.Is(kIf)) {
      return Run(
          node.child(IsTrue(Present(inputs, 0)) == (node.child(0).label() == "then_branch") ? 0
                                                                                            : 1),
          {});
    }
    if (node.Is(kLoop)) return Loop(node, inputs);
    if (node.Is(kScan) && node.graph().opset("") >= 9) return Scan(node, inputs);
    if (!node.def().expand || node.num_blocks() > 0) Decline("no kernel");
    if (node.Is(kAttention)) DeclineDisputedAttention(node, Present(inputs, 0));
    return Expand(node, inputs);
  }

  bool is_exact() const { return is_exact_; }

 private:
  // The rewriter sees only the loop's results, and not a step that a rounding meets on the way.
  void RequireNoStep(const Node& node, const Tensors& inputs) const {
    if (is_exact_ || node.block().owner() == nullptr) return;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i] || !IsFloat(inputs[i].element_type()) || node.input(i).constant()) continue;
      if (!node.def().sensitivity ||
          node.def().sensitivity(node, i, Deviation::kNone) != Deviation::kNone) {
        DeclineDisputed("a rounding before a step");
      }
    }
  }

  void Step() {
    if (++steps_ > kMaxSteps) Decline("a loop runs too long");
    call_->SpendWork(kWorkPerStep);
  }

  void Hold(int64_t bytes) {
    scratch_ -= bytes;
    if (scratch_ < 0) call_->RequireScratch(kSaturated);
  }

  // The tensor is about to take the place of what the value had.
  void HoldFor(const Value& value, const Tensor& tensor) {
    Hold(Bytes(tensor) - Bytes(TensorOrAbsent(interpreter_.Bound(value))));
  }

  Tensors Read(Operands operands) const {
    const std::optional<Interpreter::Inputs> values = interpreter_.Read(operands);
    if (!values) DeclineUnknownValue();
    return KnownTensors(*values);
  }

  Tensors Fold(const Node& node, const Tensors& inputs, std::span<const Attribute> operands) {
    if (!node.def().fold || node.has_attribute_reference()) Decline("no kernel");
    RequireNoStep(node, inputs);
    const int64_t work = call_->work_left();
    Folding folding(operands, node.num_outputs(),
                    {.bytes = scratch_, .work = work, .threads = call_->processor().threads});
    node.def().fold(node, folding);
    call_->SpendWork(work - folding.allowance().work);
    switch (folding.outcome()) {
      case Folding::Outcome::kFolded:
        break;
      case Folding::Outcome::kDeclined:
        Decline(folding.reason());
      case Folding::Outcome::kUndefined:
        Undefined(folding.reason());
      case Folding::Outcome::kOverBudget:
        call_->RequireScratch(kSaturated);
    }
    is_exact_ = is_exact_ && folding.deviation() == Deviation::kNone;
    Tensors outputs;
    for (const Attribute& output : folding.outputs()) outputs.push_back(TensorOrAbsent(output));
    return outputs;
  }

  void RunNodes(const Block& block) {
    for (const Node& node : block.nodes()) {
      if (node.num_outputs() == 1 && node.output().constant_tensor() != nullptr) continue;
      if (node.effects() != Effects::kNone) Decline("a node is random or has effects");
      if (!node.has_uses()) continue;
      Step();
      const auto evaluate = [&](std::span<const Attribute> operands) {
        const Tensors inputs = KnownTensors(operands);
        const Tensors outputs =
            node.num_blocks() > 0 ? Evaluate(node, inputs) : Fold(node, inputs, operands);
        Require(outputs.size() == node.num_outputs());
        for (size_t i = 0; i < outputs.size(); ++i) HoldFor(node.output(i), outputs[i]);
        return std::optional(AttributesOf(outputs));
      };
      if (!interpreter_.Run(node, evaluate)) DeclineUnknownValue();
    }
  }

  Tensors Run(const Block& block, const Tensors& arguments) {
    Step();
    Require(arguments.size() == block.num_arguments());
    for (size_t i = 0; i < arguments.size(); ++i) {
      HoldFor(block.argument(i), arguments[i]);
      interpreter_.Bind(block.argument(i), arguments[i] ? Attribute(arguments[i]) : Attribute());
    }
    RunNodes(block);
    return Read(block.results());
  }

  // Puts a trip's results from `first` on into the carried values, and the rest on their stacks.
  void EndTrip(const Tensors& results, size_t first, Tensors& carried,
               std::vector<Tensors>& stacks) {
    Require(results.size() == first + carried.size() + stacks.size());
    for (Tensor& value : carried) value = Present(results, first++);
    for (Tensors& stack : stacks) {
      stack.push_back(Present(results, first++));
      Hold(Bytes(stack.back()));
    }
  }

  Tensors Loop(const Node& node, const Tensors& inputs) {
    Require(inputs.size() >= 2 && node.num_outputs() >= inputs.size() - 2);
    Require(!inputs[0] || inputs[0].size() == 1);
    const int64_t trips = inputs[0] ? inputs[0].IntAt(0) : kSaturated;
    Tensor condition = inputs[1] ? inputs[1] : Tensor::Scalar(true);
    Tensors carried(inputs.begin() + 2, inputs.end());
    std::vector<Tensors> stacks(node.num_outputs() - carried.size());
    // The runtime gives the counter the rank that the body declares for it.
    const Type counter = node.child().argument(0).declared_type();
    const Shape counter_shape(counter.has_rank() && counter.rank() > 0 ? 1 : 0, 1);
    for (int64_t trip = 0; trip < trips && IsTrue(condition); ++trip) {
      Tensors arguments = {Tensor::Scalar(trip).Reshaped(counter_shape), condition};
      arguments.insert(arguments.end(), carried.begin(), carried.end());
      const Tensors results = Run(node.child(), arguments);
      EndTrip(results, 1, carried, stacks);
      condition = Present(results, 0);
      if (!inputs[1] && !IsTrue(condition)) {
        DeclineDisputed("whether a counted loop can stop early");
      }
    }
    for (const Tensors& stack : stacks) carried.push_back(Stack(stack));
    return carried;
  }

  Tensors Scan(const Node& node, const Tensors& inputs) {
    const int64_t scanned = node.IntOr("num_scan_inputs", 0);
    Require(scanned > 0 && scanned <= std::ssize(inputs));
    Tensors carried(inputs.begin(), inputs.end() - scanned);
    Require(node.num_outputs() >= carried.size());
    std::vector<Tensors> stacks(node.num_outputs() - carried.size());
    const auto setting = [&](std::string_view name, size_t index) -> int64_t {
      const Attribute* list = node.FindAttribute(name);
      Require(list == nullptr || index < list->AsInts().size());
      return list != nullptr ? list->AsInts()[index] : 0;
    };
    Tensors sequences;
    std::vector<Source> sources;
    for (int64_t i = 0; i < scanned; ++i) {
      const Tensor& input = Present(inputs, carried.size() + i);
      call_->SpendWork(input.size());
      sequences.push_back(MoveAxis(input, Axis(setting("scan_input_axes", i), input.rank()), true));
      sources.emplace_back(sequences.back());
      Require(sequences.back().shape()[0] == sequences.front().shape()[0]);
    }
    const int64_t trips = sequences.front().shape()[0];
    for (int64_t trip = 0; trip < trips; ++trip) {
      Tensors arguments = carried;
      for (int64_t i = 0; i < scanned; ++i) {
        Sink slice(sequences[i].element_type(), Joined(From(sequences[i].shape(), 1), {}));
        const int64_t at = setting("scan_input_directions", i) != 0 ? trips - 1 - trip : trip;
        slice.Copy(0, sources[i], at * slice.size(), slice.size());
        arguments.push_back(slice.Finish());
      }
      EndTrip(Run(node.child(), arguments), 0, carried, stacks);
    }
    for (size_t i = 0; i < stacks.size(); ++i) {
      if (setting("scan_output_directions", i) != 0) std::ranges::reverse(stacks[i]);
      const Tensor stack = Stack(stacks[i]);
      carried.push_back(MoveAxis(stack, Axis(setting("scan_output_axes", i), stack.rank()), false));
    }
    return carried;
  }

  // A definition can depend on the operands' types and values, so it is built for a copy of the
  // node that has the inputs as constants, in a module of its own.
  Tensors Expand(const Node& node, const Tensors& inputs) {
    Module module(node.module().context());
    Graph& graph = module.main();
    for (const Opset& opset : node.graph().opsets()) graph.SetOpset(opset.domain, opset.version);
    Builder builder = Builder::AtEnd(graph);
    std::vector<Value*> operands(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]) operands[i] = builder.Constant(inputs[i]);
    }
    Node& copy = builder.Create(node.name(), operands, node.attributes(), node.num_outputs());
    for (size_t i = 0; i < node.num_outputs(); ++i) {
      if (node.output(i).is_absent()) copy.output(i).SetType(node.output(i).type());
    }
    Builder before = Builder::Before(copy);
    const std::optional<std::vector<Value*>> results = node.def().expand(copy, before);
    if (!results) Decline("no kernel");
    copy.Erase();
    for (Value* result : *results) {
      if (result != nullptr) graph.AppendResult(*result);
    }
    RunNodes(graph);
    return Read(*results);
  }

  Call* call_;
  int64_t scratch_;
  int64_t steps_ = 0;
  bool is_exact_ = true;
  Interpreter interpreter_;
};

}  // namespace

Deviation RunCompound(const Node& node, Call& call) {
  Tensors inputs(call.num_inputs());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const Tensor* input = call.optional_input(i)) inputs[i] = *input;
  }
  CompoundRun run(call);
  const Tensors outputs = run.Evaluate(node, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) continue;
    call.Spend(Bytes(outputs[i]), 0);
    call.SetOutput(i, outputs[i]);
  }
  const bool has_floats = std::ranges::any_of(
      outputs, [](const Tensor& output) { return output && IsFloat(output.element_type()); });
  return has_floats && !run.is_exact() ? Deviation::kAny : Deviation::kNone;
}

}  // namespace tenon::onnx::kernels

// Operators that ONNX defines as functions of simpler ones.

#include <algorithm>

#include "lib/onnx/io/graph_reader.h"
#include "lib/onnx/schemas/schema.h"
#include "tenon/ir/float_ranges.h"
#include "tenon/ir/journal.h"
#include "tenon/onnx/op_names.h"
#include "tenon/onnx/versions.h"

namespace tenon::onnx {
namespace {

// tests/python/test_function_bodies.py compares these with the runtime. ReduceLogSumExp's body
// overflows where the operator does not.
constexpr OpName kComparedBodies[] = {kAffineGrid,
                                      kAttention,
                                      kBernoulli,
                                      kBlackmanWindow,
                                      kCastLike,
                                      kCausalConvWithState,
                                      kCelu,
                                      kCenterCropPad,
                                      kClip,
                                      kDynamicQuantizeLinear,
                                      kElu,
                                      kGelu,
                                      kGreaterOrEqual,
                                      kGroupNormalization,
                                      kHammingWindow,
                                      kHannWindow,
                                      kHardSigmoid,
                                      kHardSwish,
                                      kLayerNormalization,
                                      kLeakyRelu,
                                      kLessOrEqual,
                                      kLinearAttention,
                                      kLogSoftmax,
                                      kMeanVarianceNormalization,
                                      kMish,
                                      kNegativeLogLikelihoodLoss,
                                      kPRelu,
                                      kRMSNormalization,
                                      kRange,
                                      kReduceL1,
                                      kReduceL2,
                                      kReduceLogSum,
                                      kReduceSumSquare,
                                      kRelu,
                                      kRotaryEmbedding,
                                      kSelu,
                                      kShrink,
                                      kSoftmax,
                                      kSoftmaxCrossEntropyLoss,
                                      kSoftplus,
                                      kSoftsign,
                                      kSwish,
                                      kThresholdedRelu};

// The body caps scores before it masks them, and gives NaN for a query that sees no key.
bool AttendsAsItsBody(const Node& node) {
  const Value* mask = node.optional_input(3);
  const bool is_causal = node.IntOr("is_causal", 0) != 0;
  const int64_t stage = node.IntOr("qk_matmul_output_mode", 0);
  if (node.optional_input(6) != nullptr || (node.num_outputs() > 3 && (stage == 1 || stage == 2)))
    return false;
  if (node.FloatOr("softcap", 0) != 0 && (mask != nullptr || is_causal)) return false;
  return mask == nullptr || (!is_causal && IsFloat(mask->type().element_type()));
}

bool RunsAsItsBody(const Node& node) {
  if (node.Is(kAttention)) return AttendsAsItsBody(node);
  if (node.Is(kCelu)) return node.FloatOr("alpha", 1) > 0;
  return std::ranges::count(kComparedBodies, node.name()) > 0;
}

// The body of Clip leaves out a bound that is absent, and so lets infinities through.
std::vector<Value*> OperandsOfBody(const Node& node, Builder& builder) {
  std::vector<Value*> operands = node.inputs().ToVector();
  if (!node.Is(kClip) || !IsFloat(node.input().type().element_type())) return operands;
  const ElementType type = node.input().type().element_type();
  operands.resize(3);
  for (const size_t i : {1, 2}) {
    const double end = i == 1 ? -LargestFloat(type) : LargestFloat(type);
    if (operands[i] == nullptr)
      operands[i] = builder.Constant(Tensor::FromDoubles(type, {}, std::vector{end}));
  }
  return operands;
}

// Relu(x) + Log(1 + Exp(-|x|)). The body of Softplus overflows for large x.
Value* SoftplusInRange(Value& x, Builder& builder) {
  const Operand one =
      builder.Constant(Tensor::FromDoubles(x.type().element_type(), {}, std::vector{1.0}));
  const Operand small = builder.Emit(kExp, {builder.Emit(kNeg, {builder.Emit(kAbs, {x})})});
  const Operand rest = builder.Emit(kLog, {builder.Emit(kAdd, {small, one})});
  return builder.Emit(kAdd, {builder.Emit(kRelu, {x}), rest});
}

// The node as a caller of its function: with no names that matter, and with default attributes.
pb::NodeProto CallOf(const Schema& schema, const Node& node, const std::vector<Value*>& operands) {
  pb::NodeProto call;
  for (const Value* input : operands) call.add_input(input != nullptr ? "input" : "");
  for (const Value& output : node.outputs()) call.add_output(output.is_absent() ? "" : "output");
  for (const NamedAttribute& attribute : node.attributes()) {
    WriteAttribute(attribute, *call.add_attribute());
  }
  for (const auto& [name, attribute] : schema.source->attributes()) {
    if (attribute.default_value.type() != pb::AttributeProto::UNDEFINED &&
        node.FindAttribute(name) == nullptr) {
      *call.add_attribute() = attribute.default_value;
    }
  }
  return call;
}

// The newest body that is no newer than `opset`, or else the oldest: Relu's is written for opset
// 18, and serves at 15 too.
[[maybe_unused]] int PickVersion(const std::vector<int>& versions, int64_t opset) {
  const auto after = std::ranges::upper_bound(versions, opset);
  return after == versions.begin() ? versions.front() : *std::prev(after);
}

// Before ONNX 1.13, an operator had one body for all opsets.
template <class OpSchema>
bool FindBody(const OpSchema& source, const std::vector<Value*>& operands,
              const pb::NodeProto& call, int64_t opset, pb::FunctionProto& body) {
  constexpr bool kHasVersions = requires { source.function_opset_versions(); };
  if (source.HasFunction()) {
    if constexpr (kHasVersions) {
      body = *source.GetFunction(PickVersion(source.function_opset_versions(), opset));
    } else {
      body = *source.GetFunction();
    }
    return true;
  }
  std::vector<pb::TypeProto> types(operands.size());
  for (size_t i = 0; i < types.size(); ++i) {
    const Value* input = operands[i];
    if (input == nullptr) continue;
    if (input->type().element_type() == ElementType::kUnknown) return false;
    WriteType(input->type(), types[i]);
  }
  const pb::FunctionBodyBuildContextImpl context(call, types);
  if constexpr (kHasVersions) {
    return source.BuildContextDependentFunction(
        context, body, PickVersion(source.context_dependent_function_opset_versions(), opset));
  } else {
    return source.BuildContextDependentFunction(context, body);
  }
}

void BindAttributes(const pb::NodeProto& call, Repeated<pb::NodeProto>& nodes) {
  for (pb::NodeProto& node : nodes) {
    Repeated<pb::AttributeProto> bound;
    for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) BindAttributes(call, *attribute.mutable_g()->mutable_node());
      if (attribute.ref_attr_name().empty()) {
        bound.Add(std::move(attribute));
        continue;
      }
      for (const pb::AttributeProto& given : call.attribute()) {
        if (given.name() != attribute.ref_attr_name()) continue;
        pb::AttributeProto& copy = *bound.Add();
        copy = given;
        copy.set_name(attribute.name());
      }
    }
    node.mutable_attribute()->Swap(&bound);
  }
}

// A body may be written for another opset or another element type than the one at hand.
bool IsValid(const Node& node) {
  const OpDef& def = node.def();
  if (!node.op().is_known || node.num_inputs() < def.inputs.min ||
      node.num_inputs() > def.inputs.max || node.num_outputs() < def.outputs.min ||
      node.num_outputs() > def.outputs.max) {
    return false;
  }
  return CheckHooks(node).empty();
}

bool FitsOutputs(const Node& node, std::vector<Value*>& results) {
  results.resize(node.num_outputs());
  for (const Value& output : node.outputs()) {
    Value*& result = results[output.index()];
    if (output.is_absent()) {
      result = nullptr;
    } else if (result == nullptr || !Agree(result->type(), output.type())) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::optional<std::vector<Value*>> ExpandNode(const Schema& schema, const Node& node,
                                              Builder& builder) {
  if (node.has_attribute_reference() || node.num_blocks() > 0 || !RunsAsItsBody(node))
    return std::nullopt;
  const int64_t opset = VersionIn(builder.graph(), node.name().domain());
  Savepoint attempt(builder.graph().module());
  std::vector<Value*> results;
  bool is_built = false;
  Guard("", [&] {
    if (node.Is(kSoftplus)) {
      results = {SoftplusInRange(node.input(), builder)};
      is_built = true;
      return;
    }
    const std::vector<Value*> operands = OperandsOfBody(node, builder);
    const pb::NodeProto call = CallOf(schema, node, operands);
    pb::FunctionProto body;
    if (!FindBody(*schema.source, operands, call, opset, body)) return;
    BindAttributes(call, *body.mutable_node());
    results = GraphReader(builder.context(), ReadInlineTensor, pb::IR_VERSION)
                  .Inline(body, operands, builder);
    is_built = true;
  }).IgnoreError();
  const auto made_invalid_node = [](const Edit& edit) {
    return edit.kind() == EditKind::kCreate && !edit.node().is_boundary() && !IsValid(edit.node());
  };
  if (is_built && FitsOutputs(node, results) &&
      std::ranges::none_of(attempt.edits(), made_invalid_node)) {
    return results;
  }
  attempt.Rollback();
  return std::nullopt;
}

}  // namespace tenon::onnx

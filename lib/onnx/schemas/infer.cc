// ONNX's inference, run on one node of the IR.

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <deque>

#include "lib/core/support/access.h"
#include "lib/onnx/schemas/compared.h"
#include "lib/onnx/schemas/preconditions.h"
#include "lib/onnx/schemas/schema.h"
#include "tenon/onnx/versions.h"

namespace tenon::onnx {
namespace {

// Inference reads sizes, axes and scales, never weights.
constexpr int64_t kMaxConstantElements = 4096;

// An older ONNX does not declare this method.
struct NamedInferenceContext : pb::InferenceContext {
  virtual std::string getDisplayName() const = 0;  // NOLINT(modernize-use-override)
};

// Shows a node to ONNX. Each symbolic size goes by its position in a table, and so comes back
// whole.
class NodeView final : public NamedInferenceContext {
 public:
  NodeView(const Schema& schema, const Node& node, const Inference& inference)
      : schema_(schema),
        node_(node),
        inference_(inference),
        inputs_(node.num_inputs()),
        outputs_(node.num_outputs()) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      WriteType(inference.input(i), inputs_[i],
                [&](Dim dim, DimProto& proto) { Write(dim, proto); });
    }
  }

  Type OutputType(size_t index) const {
    return ReadType(inference_.context(), outputs_[index], [&](const DimProto& proto) {
      size_t position = 0;
      if (proto.has_dim_value()) return Dim(proto.dim_value());
      const bool is_ours =
          absl::SimpleAtoi(proto.dim_param(), &position) && position < symbolic_.size();
      return is_ours ? symbolic_[position] : Dim();
    });
  }

  const pb::AttributeProto* getAttribute(const std::string& name) const override {
    if (const Attribute* value = node_.FindAttribute(name)) {
      pb::AttributeProto& proto = attributes_.emplace_back();
      WriteAttribute({name, *value}, proto);
      return &proto;
    }
    const auto found = schema_.source->attributes().find(name);
    const bool has_default = found != schema_.source->attributes().end() &&
                             found->second.default_value.type() != pb::AttributeProto::UNDEFINED;
    return has_default ? &found->second.default_value : nullptr;
  }

  size_t getNumInputs() const override { return inputs_.size(); }
  const pb::TypeProto* getInputType(size_t index) const override {
    return node_.optional_input(index) != nullptr ? &inputs_[index] : nullptr;
  }
  const pb::TensorProto* getInputData(size_t index) const override {
    const Tensor tensor = KnownValue(index);
    if (!tensor) return nullptr;
    pb::TensorProto& proto = constants_.emplace_back();
    WriteInlineTensor(tensor, proto);
    return &proto;
  }
  size_t getNumOutputs() const override { return outputs_.size(); }
  pb::TypeProto* getOutputType(size_t index) override {
    if (index >= outputs_.size())
      throw pb::InferenceError(absl::StrCat("it has no output ", index));
    return &outputs_[index];
  }
  pb::GraphInferencer* getGraphAttributeInferencer(const std::string&) override { return nullptr; }
  const pb::SparseTensorProto* getInputSparseData(size_t) const override { return nullptr; }
  const pb::TensorShapeProto* getSymbolicInput(size_t) const override { return nullptr; }
  std::string getDisplayName() const override { return schema_.source->Name(); }

 private:
  void Write(Dim dim, DimProto& proto) {
    if (dim.is_number()) return proto.set_dim_value(dim.number());
    if (dim.is_unknown()) return;
    const size_t position = std::ranges::find(symbolic_, dim) - symbolic_.begin();
    if (position == symbolic_.size()) symbolic_.push_back(dim);
    proto.set_dim_param(absl::StrCat(position));
  }

  Tensor KnownValue(size_t index) const {
    if (const Tensor* constant = inference_.constant(index)) {
      return constant->size() <= kMaxConstantElements ? *constant : Tensor();
    }
    const std::optional<Contents> contents = inference_.contents(index);
    const std::optional<Shape> shape = inference_.input(index).static_shape();
    if (!contents || !shape || CountElements(*shape) != std::ssize(*contents) ||
        !std::ranges::all_of(*contents, &Dim::is_number)) {
      return {};
    }
    Shape numbers;
    for (const Dim item : *contents) numbers.push_back(item.number());
    return Tensor::FromInts(inference_.input(index).element_type(), *shape, numbers);
  }

  const Schema& schema_;
  const Node& node_;
  const Inference& inference_;
  std::vector<Dim> symbolic_;
  std::vector<pb::TypeProto> inputs_;
  std::vector<pb::TypeProto> outputs_;
  mutable std::deque<pb::AttributeProto> attributes_;
  mutable std::deque<pb::TensorProto> constants_;
};

bool IsFullyTyped(Type type) {
  if (type.is_tensor()) return type.element_type() != ElementType::kUnknown;
  return !type.is_unknown() && std::ranges::all_of(type.parts(), IsFullyTyped);
}

bool HasRanks(Type type) {
  return type.is_tensor() ? type.has_rank() : std::ranges::all_of(type.parts(), HasRanks);
}

template <class Predicate>
bool AllOperands(const Node& node, const Predicate& holds) {
  return std::ranges::all_of(
      node.inputs(), [&](const Value* value) { return value == nullptr || holds(value->type()); });
}

// What the schema alone says of an output.
Type TypeFromConstraints(const Schema& schema, const Node& node, size_t index) {
  const Schema::Parameter& output = schema.output(index);
  if (const std::optional<ElementType> only = output.types.OnlyTensor()) {
    return node.module().context().TensorType(*only);
  }
  for (size_t i = 0; output.variable && i < node.num_inputs(); ++i) {
    const Value* input = node.input_slot(i);
    if (input != nullptr && schema.input(i).variable == output.variable &&
        IsFullyTyped(input->type())) {
      return input->type().is_tensor()
                 ? node.module().context().TensorType(input->type().element_type())
                 : input->type().WithoutShape();
    }
  }
  return {};
}

// ONNX's message, without its "[ShapeInferenceError]".
std::string Explain(const Schema& schema, std::string_view message) {
  if (message.starts_with('[')) message.remove_prefix(message.find(']') + 1);
  return absl::StrCat(schema.source->Name(), ": ", Printable(absl::StripAsciiWhitespace(message)));
}

// In ONNX 1.12, whose newest opset is 17, these crash on nodes that the preconditions let through.
bool IsFragile(const Schema& schema) {
  static constexpr std::string_view kFragile[] = {"STFT", "MaxRoiPool", "MaxUnpool"};
  return std::ranges::count(kFragile, schema.source->Name()) > 0 && NewestVersion("") <= 17;
}

// Runs ONNX's inference, and returns its complaint if it has one.
std::optional<std::string> RunOnnxInference(const Schema& schema, NodeView& view) {
  try {
    schema.source->GetTypeAndShapeInferenceFunction()(view);
    return std::nullopt;
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

// What may be taken from ONNX's inference, by output. Empty if it has nothing to say.
std::vector<Type> AskOnnx(const Schema& schema, const Node& node, Inference& inference) {
  if (node.has_attribute_reference() || !CheckPreconditions(node, inference) || IsFragile(schema) ||
      !schema.source->has_type_and_shape_inference_function() || !AllOperands(node, IsFullyTyped)) {
    return {};
  }
  NodeView view(schema, node, inference);
  std::optional<std::string> complaint = RunOnnxInference(schema, view);
  std::vector<Type> types;
  for (size_t i = 0; i < node.num_outputs(); ++i) {
    types.push_back(node.output(i).is_absent() ? Type() : view.OutputType(i));
    if (!complaint && detail::Access::storage(types[i]).has_negative_dim) {
      complaint = absl::StrCat("output ", i, " would be ", ToString(types[i]));
    }
  }
  const Trust trust = TrustIn(schema);
  // ONNX also complains where it merely knows too little.
  if (complaint && trust == Trust::kErrors && AllOperands(node, HasRanks)) {
    Violation& violation = inference.Fail(Explain(schema, *complaint));
    for (const Value* input : node.inputs()) {
      if (input != nullptr) violation.About(*input);
    }
  }
  if (complaint || trust == Trust::kElementTypes) {
    for (Type& type : types) type = type.WithoutShape();
  }
  return types;
}

}  // namespace

void InferNode(const Schema& schema, const Node& node, Inference& inference) {
  std::vector<Type> types;
  try {
    types = AskOnnx(schema, node, inference);
  } catch (const Refusal&) {
    // A rank or an element type that Tenon has no room for.
    types.clear();
  } catch (const std::logic_error&) {
    // An index or a length past what the inference's own containers hold.
    types.clear();
  }
  types.resize(node.num_outputs());
  // ONNX's checker takes a missing `onesided` for 0, and would refuse the runtime's number of bins.
  if (node.Is("STFT") && node.FindAttribute("onesided") == nullptr && types[0].has_rank() &&
      types[0].rank() == 4) {
    const std::span<const Dim> dims = types[0].dims();
    types[0] = types[0].WithDims(std::vector{dims[0], dims[1], Dim(), dims[3]});
  }
  for (size_t i = 0; i < types.size() && !inference.failed(); ++i) {
    if (node.output(i).is_absent()) continue;
    inference.SetOutput(i, types[i].is_unknown() ? TypeFromConstraints(schema, node, i) : types[i]);
  }
}

}  // namespace tenon::onnx

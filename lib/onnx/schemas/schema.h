#pragma once

// ONNX's schemas as the hooks of an OpDef.

#include <onnx/defs/schema.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "lib/onnx/io/proto.h"
#include "tenon/ir/builder.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {

// The types that a formal parameter takes.
class TypeSet {
 public:
  // `spelling` is ONNX's: "tensor(float)", "optional(seq(tensor(int64)))".
  void Add(std::string_view spelling);
  // Whether some value of `type` may be in the set.
  bool Admits(Type type) const;
  // Whether it is a tensor of a known element type, and in the set.
  bool AdmitsTensor(Type type) const {
    return type.is_tensor() && type.element_type() != ElementType::kUnknown &&
           (elements_[kTensor] >> static_cast<int>(type.element_type()) & 1) != 0;
  }
  // The element type, if the set is one type of tensor.
  std::optional<ElementType> OnlyTensor() const;
  // "f16, f32 or f64".
  std::string ToString() const;

 private:
  enum Form : uint8_t { kTensor, kList, kOptionalTensor, kOptionalList, kNumForms };
  bool Admits(Form form, Type tensor) const;

  // For each form, bit n stands for element type n.
  uint64_t elements_[kNumForms] = {};
  bool has_dict_ = false;
  bool has_list_of_dicts_ = false;
  bool has_sparse_tensor_ = false;
};

// An OpSchema, laid out so that checking a node allocates nothing and hashes no strings.
struct Schema {
  struct Parameter {
    std::string_view name;
    bool is_optional = false;
    TypeSet types;
    // Parameters with the same variable have the same type, shapes aside.
    std::optional<size_t> variable;
  };
  struct AttributeRule {
    std::string_view name;
    pb::AttributeProto::AttributeType type;
    bool is_required;
  };

  explicit Schema(std::shared_ptr<const pb::OpSchema> schema, bool is_stand_in = false);
  // A variadic last parameter stands for all later positions.
  const Parameter& input(size_t index) const { return inputs[std::min(index, inputs.size() - 1)]; }
  const Parameter& output(size_t index) const {
    return outputs[std::min(index, outputs.size() - 1)];
  }

  std::shared_ptr<const pb::OpSchema> source;
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  // Sorted by name. Graphs are blocks, and are not among them.
  std::vector<AttributeRule> attributes;
  bool takes_any_attribute = false;
  // It serves for a later version than the ONNX library has, which may allow more.
  bool is_stand_in = false;
};

void VerifyNode(const Schema& schema, const Node& node, Checker& checker);

// Runs ONNX's inference where that is safe, and takes from it what `TrustIn` allows. Otherwise it
// gives the element types that the schema's type variables decide.
void InferNode(const Schema& schema, const Node& node, Inference& inference);

// Builds the function that ONNX defines the operator by, at the builder's opset.
std::optional<std::vector<Value*>> ExpandNode(const Schema& schema, const Node& node,
                                              Builder& builder);

}  // namespace tenon::onnx

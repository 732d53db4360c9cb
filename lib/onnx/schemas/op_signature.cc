#include "lib/onnx/schemas/catalog.h"
#include "lib/onnx/schemas/schema.h"
#include "tenon/onnx/operators.h"

namespace tenon::onnx {

OpSignature::OpSignature(std::shared_ptr<const Schema> schema) : schema_(std::move(schema)) {}

std::optional<OpSignature> OpSignature::Find(const OpName& op, int64_t opset) {
  std::shared_ptr<const pb::OpSchema> source = FindSchema(op, opset);
  if (source == nullptr) return std::nullopt;
  return OpSignature(std::make_shared<const Schema>(std::move(source)));
}

int64_t OpSignature::since() const { return schema_->source->since_version(); }

bool OpSignature::Takes(size_t input, Type type) const {
  return !schema_->inputs.empty() && schema_->input(input).types.Admits(type);
}

bool OpSignature::Gives(size_t output, Type type) const {
  return !schema_->outputs.empty() && schema_->output(output).types.Admits(type);
}

std::optional<size_t> OpSignature::VariableOfInput(size_t input) const {
  return schema_->inputs.empty() ? std::nullopt : schema_->input(input).variable;
}

std::optional<size_t> OpSignature::VariableOfOutput(size_t output) const {
  return schema_->outputs.empty() ? std::nullopt : schema_->output(output).variable;
}

}  // namespace tenon::onnx

#include "tenon/onnx/attribute_schema.h"

#include <optional>

#include "lib/onnx/schemas/catalog.h"
#include "tenon/onnx/versions.h"

namespace tenon::onnx {
namespace {

std::optional<pb::AttributeProto::AttributeType> DeclaredKind(const OpName& op, int64_t opset,
                                                              const std::string& name) {
  const int64_t oldest = opset != 0 ? opset : 1;
  for (int64_t version = opset != 0 ? opset : NewestVersion(op.domain()); version >= oldest;
       --version) {
    const std::shared_ptr<const pb::OpSchema> schema = FindSchema(op, version);
    if (schema != nullptr && schema->attributes().contains(name)) {
      return schema->attributes().at(name).type;
    }
  }
  return std::nullopt;
}

}  // namespace

Attribute AsDeclared(const OpName& op, int64_t opset, std::string_view name, Attribute value) {
  const AttributeKind kind = value.kind();
  if (kind != AttributeKind::kBool && kind != AttributeKind::kInt && kind != AttributeKind::kInts) {
    return value;
  }
  const auto declared = DeclaredKind(op, opset, std::string(name));
  if (kind == AttributeKind::kBool && declared == pb::AttributeProto::INT) {
    return int64_t{value.AsBool()};
  }
  if (kind == AttributeKind::kInt && declared == pb::AttributeProto::FLOAT) {
    return static_cast<double>(value.AsInt());
  }
  if (kind == AttributeKind::kInts && declared == pb::AttributeProto::FLOATS) {
    return std::vector<double>(value.AsInts().begin(), value.AsInts().end());
  }
  return value;
}

Attribute DefaultOf(Context& context, const OpName& op, int64_t opset, std::string_view name) {
  const std::shared_ptr<const pb::OpSchema> schema =
      FindSchema(op, opset != 0 ? opset : DefaultVersion(op.domain()));
  if (schema == nullptr) return {};
  const auto found = schema->attributes().find(std::string(name));
  if (found == schema->attributes().end() || !found->second.default_value.has_type()) return {};
  return ReadAttribute(context, found->second.default_value, ReadInlineTensor);
}

bool IsInStandard(const OpName& op) {
  for (int64_t version = NewestVersion(op.domain()); version > 0; --version) {
    if (FindSchema(op, version) != nullptr) return true;
  }
  return false;
}

}  // namespace tenon::onnx

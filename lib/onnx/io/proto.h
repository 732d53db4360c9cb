#pragma once

// Types, tensors and attributes, to and from ONNX's messages. Each function may throw a Refusal.

#include <absl/functional/function_ref.h>
#include <onnx/onnx_pb.h>

#include <cstddef>
#include <span>
#include <string_view>

#include "lib/onnx/io/refusal.h"
#include "tenon/ir/context.h"

namespace tenon::onnx {

namespace pb = ::ONNX_NAMESPACE;
template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;
using DimProto = pb::TensorShapeProto::Dimension;

inline std::string_view AsChars(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline std::string_view CanonicalDomain(std::string_view domain) {
  return domain == "ai.onnx" ? std::string_view() : domain;
}

using DimReader = absl::FunctionRef<Dim(const DimProto&)>;
using DimWriter = absl::FunctionRef<void(Dim, DimProto&)>;
// These two know where a tensor's bytes are when they are not in its message.
using TensorReader = absl::FunctionRef<Tensor(const pb::TensorProto&)>;
using TensorWriter = absl::FunctionRef<void(const Tensor&, pb::TensorProto&)>;

// Whether it is a dim_param, such as "?", that exporters give to unrelated sizes.
bool NamesNoSize(std::string_view name);
// Such a name, like a negative size, is unknown.
Dim ReadDim(Context& context, const DimProto& proto);
// The name that ReadDim took a symbol from.
std::string_view DimParamOf(std::string_view symbol);
// Writes numbers and plain symbols, and leaves other sizes unknown.
void WritePlainDim(Dim dim, DimProto& proto);

Type ReadType(Context& context, const pb::TypeProto& proto, DimReader read_dim);
Type ReadType(Context& context, const pb::TypeProto& proto);
void WriteType(Type type, pb::TypeProto& proto, DimWriter write_dim = WritePlainDim);

// What a tensor's message says of it, checked against the limits.
struct TensorHeader {
  explicit TensorHeader(const pb::TensorProto& proto);
  // The tensor over `bytes`, which must be as many as it needs. With no owner they are copied.
  Tensor With(std::string_view bytes, std::shared_ptr<const TensorOwner> owner) const;

  ElementType type = ElementType::kUnknown;
  Shape shape;
  int64_t num_bytes = 0;
};

Tensor ReadInlineTensor(const pb::TensorProto& proto);
void WriteTensorHeader(const Tensor& tensor, pb::TensorProto& proto);
void WriteInlineTensor(const Tensor& tensor, pb::TensorProto& proto);

// A sparse tensor is the record {values, indices, dims}.
Attribute ReadSparseTensor(const pb::SparseTensorProto& proto, TensorReader read_tensor);
void WriteSparseTensor(const Attribute& record, pb::SparseTensorProto& proto);
bool IsSparseTensor(const Attribute& attribute);
Type DenseTypeOf(Context& context, const Attribute& sparse_tensor);

// What the message states, or in the oldest files, what it holds.
pb::AttributeProto::AttributeType TypeOf(const pb::AttributeProto& proto);
// What WriteAttribute would state; UNDEFINED if ONNX has no such kind or the value does not tell.
pb::AttributeProto::AttributeType TypeOf(const Attribute& attribute);
// For anything but graphs.
Attribute ReadAttribute(Context& context, const pb::AttributeProto& proto,
                        TensorReader read_tensor);
void WriteAttribute(const NamedAttribute& attribute, pb::AttributeProto& proto,
                    TensorWriter write_tensor = WriteInlineTensor);

// The tensor that Constant's attribute `value_int`, `value_floats` or the like stands for; no
// tensor for any other attribute.
Tensor SpelledConstant(const NamedAttribute& attribute);
// The reverse. Null if that attribute cannot hold the tensor.
Attribute SpellConstant(const Tensor& tensor, std::string_view spelling);

}  // namespace tenon::onnx

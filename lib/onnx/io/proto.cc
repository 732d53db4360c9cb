#include "lib/onnx/io/proto.h"

#include <absl/container/inlined_vector.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "lib/core/support/limits.h"

namespace tenon::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

using AttributeProto = pb::AttributeProto;

// Goes before a dim_param that would pass for a symbol that inference generated.
constexpr char kSymbolEscape = '\\';

ElementType ReadElementType(int32_t number) {
  const std::optional<ElementType> type = ElementTypeFromNumber(number);
  if (!type && number != 0) Refuse("element type ", number, " is not one that Tenon knows");
  return type.value_or(ElementType::kUnknown);
}

void CheckRank(size_t rank) {
  if (rank > kMaxRank) Refuse("rank ", rank, " is past the limit of ", kMaxRank);
}

template <class TensorTypeProto>
Type ReadTensorType(Context& context, const TensorTypeProto& proto, DimReader read_dim) {
  const ElementType element = ReadElementType(proto.elem_type());
  if (!proto.has_shape()) return context.TensorType(element);
  CheckRank(proto.shape().dim_size());
  absl::InlinedVector<Dim, 6> dims;
  for (const DimProto& dim : proto.shape().dim()) dims.push_back(read_dim(dim));
  return context.TensorType(element, std::span<const Dim>(dims));
}

Type ReadNestedType(Context& context, const pb::TypeProto& proto, DimReader read_dim,
                    size_t depth) {
  if (depth >= kMaxNestingDepth) Refuse("a type nests past the limit of ", kMaxNestingDepth);
  const auto part = [&](const pb::TypeProto& inner) {
    return ReadNestedType(context, inner, read_dim, depth + 1);
  };
  switch (proto.value_case()) {
    case pb::TypeProto::kTensorType:
      return ReadTensorType(context, proto.tensor_type(), read_dim);
    case pb::TypeProto::kSparseTensorType:
      return context.SparseTensorType(
          ReadTensorType(context, proto.sparse_tensor_type(), read_dim));
    case pb::TypeProto::kSequenceType:
      return context.ListType(part(proto.sequence_type().elem_type()));
    case pb::TypeProto::kOptionalType:
      return context.OptionalType(part(proto.optional_type().elem_type()));
    case pb::TypeProto::kMapType:
      return context.DictType(
          context.TensorType(ReadElementType(proto.map_type().key_type()), std::span<const Dim>()),
          part(proto.map_type().value_type()));
    case pb::TypeProto::kOpaqueType:
      return context.OpaqueType(proto.opaque_type().name(), proto.opaque_type().domain());
    default:
      return {};
  }
}

template <class TensorTypeProto>
void WriteTensorType(Type type, TensorTypeProto& proto, DimWriter write_dim) {
  proto.set_elem_type(static_cast<int32_t>(type.element_type()));
  if (!type.has_rank()) return;
  pb::TensorShapeProto& shape = *proto.mutable_shape();
  for (const Dim dim : type.dims()) write_dim(dim, *shape.add_dim());
}

// Each number of a typed field holds `width` bytes of the tensor, in its low end.
template <class Number>
Tensor ReadNumbers(const TensorHeader& header, const google::protobuf::RepeatedField<Number>& field,
                   int64_t width = sizeof(Number)) {
  if (field.size() * width != header.num_bytes) {
    Refuse("it holds ", Plural(field.size(), "number"), ", but its shape [",
           absl::StrJoin(header.shape, ","), "] needs ", header.num_bytes / width);
  }
  auto [tensor, bytes] = Tensor::Allocate(header.type, header.shape);
  for (int i = 0; i < field.size(); ++i) std::memcpy(&bytes[i * width], &field[i], width);
  return tensor;
}

template <class Message, class Read>
Attribute ReadList(const Repeated<Message>& messages, const Read& read) {
  std::vector<Attribute> items;
  for (const Message& message : messages) items.emplace_back(read(message));
  return Attribute::List(std::move(items));
}

const Attribute& SparseField(const Attribute& record, std::string_view name) {
  const Attribute* field = Attributes(record.AsRecord()).Find(name);
  if (field == nullptr) Refuse("a record that is no sparse tensor has no form in ONNX");
  return *field;
}

AttributeProto::AttributeType TypeOfList(const std::vector<Attribute>& items) {
  if (items.empty() || std::ranges::any_of(items, [&](const Attribute& item) {
        return item.kind() != items[0].kind();
      })) {
    return AttributeProto::UNDEFINED;
  }
  switch (items[0].kind()) {
    case AttributeKind::kTensor:
      return AttributeProto::TENSORS;
    case AttributeKind::kRecord:
      return AttributeProto::SPARSE_TENSORS;
    case AttributeKind::kType:
      return AttributeProto::TYPE_PROTOS;
    default:
      return AttributeProto::UNDEFINED;
  }
}

}  // namespace

bool NamesNoSize(std::string_view name) {
  return name.empty() || name == "?" || name == "*" || name == "-1" || name == "None";
}

Dim ReadDim(Context& context, const DimProto& proto) {
  if (proto.has_dim_value()) return proto.dim_value() >= 0 ? Dim(proto.dim_value()) : Dim();
  const std::string_view name = proto.dim_param();
  if (NamesNoSize(name)) return {};
  if (name[0] != '$' && name[0] != kSymbolEscape) return context.Symbol(name);
  return context.Symbol(kSymbolEscape + std::string(name));
}

std::string_view DimParamOf(std::string_view symbol) {
  return symbol.substr(symbol.starts_with(kSymbolEscape) ? 1 : 0);
}

void WritePlainDim(Dim dim, DimProto& proto) {
  if (dim.is_number()) {
    proto.set_dim_value(dim.number());
  } else if (!dim.symbol().empty() && !dim.has_generated_symbol()) {
    proto.set_dim_param(std::string(DimParamOf(dim.symbol())));
  }
}

Type ReadType(Context& context, const pb::TypeProto& proto, DimReader read_dim) {
  return ReadNestedType(context, proto, read_dim, 0);
}

Type ReadType(Context& context, const pb::TypeProto& proto) {
  return ReadType(context, proto, [&](const DimProto& dim) { return ReadDim(context, dim); });
}

void WriteType(Type type, pb::TypeProto& proto, DimWriter write_dim) {
  switch (type.kind()) {
    case TypeKind::kUnknown:
      return;
    case TypeKind::kTensor:
      return WriteTensorType(type, *proto.mutable_tensor_type(), write_dim);
    case TypeKind::kSparseTensor:
      return WriteTensorType(type, *proto.mutable_sparse_tensor_type(), write_dim);
    case TypeKind::kList:
      return WriteType(type.part(0), *proto.mutable_sequence_type()->mutable_elem_type(),
                       write_dim);
    case TypeKind::kOptional:
      return WriteType(type.part(0), *proto.mutable_optional_type()->mutable_elem_type(),
                       write_dim);
    case TypeKind::kDict:
      if (!type.part(0).is_tensor()) break;
      proto.mutable_map_type()->set_key_type(static_cast<int32_t>(type.part(0).element_type()));
      return WriteType(type.part(1), *proto.mutable_map_type()->mutable_value_type(), write_dim);
    case TypeKind::kOpaque:
      if (type.parameter() == nullptr || type.parameter()->kind() != AttributeKind::kString) break;
      proto.mutable_opaque_type()->set_domain(type.parameter()->AsString());
      proto.mutable_opaque_type()->set_name(std::string(type.name()));
      return;
    default:
      break;
  }
  Refuse("ONNX has no type ", ToString(type),
         type.has_tuple() ? "; the pass 'lower-tuples' removes tuples" : "");
}

TensorHeader::TensorHeader(const pb::TensorProto& proto)
    : type(ReadElementType(proto.data_type())) {
  if (type == ElementType::kUnknown) Refuse("it has no element type");
  if (proto.has_segment()) Refuse("it is stored in segments, which no runtime reads");
  CheckRank(proto.dims_size());
  shape.assign(proto.dims().begin(), proto.dims().end());
  const std::optional<int64_t> bytes = CountBytes(type, shape);
  if (!bytes) {
    Refuse("its shape [", absl::StrJoin(shape, ","),
           "] has a negative size, or is past the limit of 2^63 elements or bytes");
  }
  num_bytes = *bytes;
}

Tensor TensorHeader::With(std::string_view bytes, std::shared_ptr<const TensorOwner> owner) const {
  if (type == ElementType::kString) Refuse("strings cannot be stored as raw bytes");
  if (std::ssize(bytes) != num_bytes) {
    Refuse("it holds ", Plural(bytes.size(), "byte"), ", but ", ToString(type), "[",
           absl::StrJoin(shape, ","), "] needs ", num_bytes);
  }
  const std::span<const std::byte> source = std::as_bytes(std::span(bytes));
  if (owner != nullptr) return Tensor::View(type, shape, source, std::move(owner));
  auto [tensor, copy] = Tensor::Allocate(type, shape);
  std::ranges::copy(source, copy.begin());
  return tensor;
}

Tensor ReadInlineTensor(const pb::TensorProto& proto) {
  const TensorHeader header(proto);
  if (!proto.raw_data().empty()) return header.With(proto.raw_data(), nullptr);
  switch (header.type) {
    case ElementType::kString:
      if (CountElements(header.shape) != proto.string_data_size()) {
        Refuse("it holds ", Plural(proto.string_data_size(), "string"), ", but its shape is [",
               absl::StrJoin(header.shape, ","), "]");
      }
      return Tensor::Strings(header.shape,
                             {proto.string_data().begin(), proto.string_data().end()});
    case ElementType::kFloat32:
    case ElementType::kComplex64:
      return ReadNumbers(header, proto.float_data());
    case ElementType::kFloat64:
    case ElementType::kComplex128:
      return ReadNumbers(header, proto.double_data());
    case ElementType::kInt64:
      return ReadNumbers(header, proto.int64_data());
    case ElementType::kUInt32:
    case ElementType::kUInt64:
      return ReadNumbers(header, proto.uint64_data(), BitWidth(header.type) / 8);
    default:
      return ReadNumbers(header, proto.int32_data(), std::max(1, BitWidth(header.type) / 8));
  }
}

void WriteTensorHeader(const Tensor& tensor, pb::TensorProto& proto) {
  proto.set_data_type(static_cast<int32_t>(tensor.element_type()));
  proto.mutable_dims()->Add(tensor.shape().begin(), tensor.shape().end());
}

void WriteInlineTensor(const Tensor& tensor, pb::TensorProto& proto) {
  WriteTensorHeader(tensor, proto);
  if (tensor.element_type() == ElementType::kString) {
    for (const std::string& text : tensor.strings()) proto.add_string_data(text);
  } else {
    proto.set_raw_data(std::string(AsChars(tensor.bytes())));
  }
}

Attribute ReadSparseTensor(const pb::SparseTensorProto& proto, TensorReader read_tensor) {
  CheckRank(proto.dims_size());
  Shape dims(proto.dims().begin(), proto.dims().end());
  if (!CountElements(dims)) Refuse("its shape [", absl::StrJoin(dims, ","), "] is impossible");
  const NamedAttribute fields[] = {
      {"values", read_tensor(proto.values())},
      {"indices", proto.has_indices() ? read_tensor(proto.indices()) : Tensor::Vector(Shape{})},
      {"dims", std::move(dims)}};
  return Attribute::Record(fields);
}

void WriteSparseTensor(const Attribute& record, pb::SparseTensorProto& proto) {
  WriteInlineTensor(SparseField(record, "values").AsTensor(), *proto.mutable_values());
  WriteInlineTensor(SparseField(record, "indices").AsTensor(), *proto.mutable_indices());
  for (const int64_t size : SparseField(record, "dims").AsInts()) proto.add_dims(size);
}

bool IsSparseTensor(const Attribute& attribute) {
  const auto has = [&](std::string_view name, AttributeKind kind) {
    const Attribute* field = Attributes(attribute.AsRecord()).Find(name);
    return field != nullptr && field->kind() == kind;
  };
  return attribute.kind() == AttributeKind::kRecord && has("values", AttributeKind::kTensor) &&
         has("indices", AttributeKind::kTensor) && has("dims", AttributeKind::kInts);
}

Type DenseTypeOf(Context& context, const Attribute& sparse_tensor) {
  return context.TensorType(SparseField(sparse_tensor, "values").AsTensor().element_type(),
                            SparseField(sparse_tensor, "dims").AsInts());
}

AttributeProto::AttributeType TypeOf(const AttributeProto& proto) {
  if (proto.type() != AttributeProto::UNDEFINED) return proto.type();
  if (proto.has_f()) return AttributeProto::FLOAT;
  if (proto.has_i()) return AttributeProto::INT;
  if (proto.has_s()) return AttributeProto::STRING;
  if (proto.has_t()) return AttributeProto::TENSOR;
  if (proto.has_g()) return AttributeProto::GRAPH;
  if (proto.floats_size() > 0) return AttributeProto::FLOATS;
  if (proto.ints_size() > 0) return AttributeProto::INTS;
  if (proto.strings_size() > 0) return AttributeProto::STRINGS;
  return AttributeProto::UNDEFINED;
}

AttributeProto::AttributeType TypeOf(const Attribute& attribute) {
  switch (attribute.kind()) {
    case AttributeKind::kInt:
      return AttributeProto::INT;
    case AttributeKind::kFloat:
      return AttributeProto::FLOAT;
    case AttributeKind::kString:
      return AttributeProto::STRING;
    case AttributeKind::kTensor:
      return AttributeProto::TENSOR;
    case AttributeKind::kType:
      return AttributeProto::TYPE_PROTO;
    case AttributeKind::kInts:
      return AttributeProto::INTS;
    case AttributeKind::kFloats:
      return AttributeProto::FLOATS;
    case AttributeKind::kStrings:
      return AttributeProto::STRINGS;
    case AttributeKind::kRecord:
      return AttributeProto::SPARSE_TENSOR;
    case AttributeKind::kList:
      return TypeOfList(attribute.AsList());
    case AttributeKind::kReference: {
      const int64_t type = attribute.reference_detail();
      if (type < 0 || type > AttributeProto::AttributeType_MAX) return AttributeProto::UNDEFINED;
      return static_cast<AttributeProto::AttributeType>(type);
    }
    default:
      return AttributeProto::UNDEFINED;
  }
}

Attribute ReadAttribute(Context& context, const AttributeProto& proto, TensorReader read_tensor) {
  const AttributeProto::AttributeType type = TypeOf(proto);
  const auto read_sparse = [&](const pb::SparseTensorProto& sparse) {
    return ReadSparseTensor(sparse, read_tensor);
  };
  const auto read_type = [&](const pb::TypeProto& inner) { return ReadType(context, inner); };
  if (type == AttributeProto::GRAPH || type == AttributeProto::GRAPHS) {
    Refuse("a graph as a function's attribute is not supported");
  }
  if (!proto.ref_attr_name().empty()) return Attribute::Reference(proto.ref_attr_name(), type);
  switch (type) {
    case AttributeProto::INT:
      return proto.i();
    case AttributeProto::FLOAT:
      return static_cast<double>(proto.f());
    case AttributeProto::STRING:
      return proto.s();
    case AttributeProto::TENSOR:
      return read_tensor(proto.t());
    case AttributeProto::SPARSE_TENSOR:
      return read_sparse(proto.sparse_tensor());
    case AttributeProto::TYPE_PROTO:
      return read_type(proto.tp());
    case AttributeProto::INTS:
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOATS:
      return std::vector<double>(proto.floats().begin(), proto.floats().end());
    case AttributeProto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case AttributeProto::TENSORS:
      return ReadList(proto.tensors(), read_tensor);
    case AttributeProto::SPARSE_TENSORS:
      return ReadList(proto.sparse_tensors(), read_sparse);
    case AttributeProto::TYPE_PROTOS:
      return ReadList(proto.type_protos(), read_type);
    default:
      Refuse("it has no type");
  }
}

void WriteAttribute(const NamedAttribute& attribute, AttributeProto& proto,
                    TensorWriter write_tensor) {
  if (attribute.name.empty()) Refuse("an attribute has no name");
  const Attribute& value = attribute.value;
  proto.set_name(std::string(attribute.name));
  proto.set_type(TypeOf(value));
  if (value.kind() == AttributeKind::kReference) {
    proto.set_ref_attr_name(std::string(value.reference_name()));
    return;
  }
  switch (proto.type()) {
    case AttributeProto::INT:
      return proto.set_i(value.AsInt());
    case AttributeProto::FLOAT:
      return proto.set_f(static_cast<float>(value.AsFloat()));
    case AttributeProto::STRING:
      return proto.set_s(value.AsString());
    case AttributeProto::TENSOR:
      return write_tensor(value.AsTensor(), *proto.mutable_t());
    case AttributeProto::SPARSE_TENSOR:
      return WriteSparseTensor(value, *proto.mutable_sparse_tensor());
    case AttributeProto::TYPE_PROTO:
      return WriteType(value.AsType(), *proto.mutable_tp());
    case AttributeProto::INTS:
      return proto.mutable_ints()->Add(value.AsInts().begin(), value.AsInts().end());
    case AttributeProto::FLOATS:
      for (const double item : value.AsFloats()) proto.add_floats(static_cast<float>(item));
      return;
    case AttributeProto::STRINGS:
      for (const std::string& item : value.AsStrings()) proto.add_strings(item);
      return;
    case AttributeProto::TENSORS:
      for (const Attribute& item : value.AsList()) {
        write_tensor(item.AsTensor(), *proto.add_tensors());
      }
      return;
    case AttributeProto::SPARSE_TENSORS:
      for (const Attribute& item : value.AsList()) {
        WriteSparseTensor(item, *proto.add_sparse_tensors());
      }
      return;
    case AttributeProto::TYPE_PROTOS:
      for (const Attribute& item : value.AsList())
        WriteType(item.AsType(), *proto.add_type_protos());
      return;
    default:
      break;
  }
  if (value.kind() == AttributeKind::kBool) {
    proto.set_type(AttributeProto::INT);
    proto.set_i(value.AsBool() ? 1 : 0);
  } else if (value.kind() == AttributeKind::kList && value.AsList().empty()) {
    proto.set_type(AttributeProto::TENSORS);
  } else {
    Refuse("its attribute ", Named(attribute.name), " is of the kind ", ToString(value.kind()),
           ", which has no form in ONNX");
  }
}

Tensor SpelledConstant(const NamedAttribute& attribute) {
  const auto& [name, value] = attribute;
  const auto is = [&](std::string_view spelling, AttributeKind kind) {
    return attribute.value.kind() == kind && attribute.name == spelling;
  };
  if (is("value_int", AttributeKind::kInt)) return Tensor::Scalar(value.AsInt());
  if (is("value_ints", AttributeKind::kInts)) return Tensor::Vector(value.AsInts());
  if (is("value_float", AttributeKind::kFloat)) {
    return Tensor::Scalar(static_cast<float>(value.AsFloat()));
  }
  if (is("value_floats", AttributeKind::kFloats)) {
    return Tensor::FromDoubles(ElementType::kFloat32, {std::ssize(value.AsFloats())},
                               value.AsFloats());
  }
  if (is("value_string", AttributeKind::kString)) return Tensor::Strings({}, {value.AsString()});
  if (is("value_strings", AttributeKind::kStrings)) {
    return Tensor::Strings({std::ssize(value.AsStrings())}, value.AsStrings());
  }
  return {};
}

Attribute SpellConstant(const Tensor& tensor, std::string_view spelling) {
  const auto is = [&](std::string_view name, ElementType type, size_t rank) {
    return spelling == name && tensor.element_type() == type && tensor.rank() == rank;
  };
  if (is("value_int", ElementType::kInt64, 0)) return tensor.IntAt(0);
  if (is("value_ints", ElementType::kInt64, 1)) return tensor.ToInts();
  if (is("value_float", ElementType::kFloat32, 0)) return tensor.DoubleAt(0);
  if (is("value_floats", ElementType::kFloat32, 1)) return tensor.ToDoubles();
  if (is("value_string", ElementType::kString, 0)) return tensor.strings()[0];
  if (is("value_strings", ElementType::kString, 1)) {
    return std::vector<std::string>(tensor.strings().begin(), tensor.strings().end());
  }
  return {};
}

}  // namespace tenon::onnx

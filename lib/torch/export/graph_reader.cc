#include "lib/torch/export/graph_reader.h"

#include "lib/torch/export/tensors.h"
#include "tenon/support/limits.h"
#include "tenon/support/refusal.h"
#include "tenon/torch/dialect.h"
#include "tenon/torch/export.h"

namespace tenon::torch::exported {
namespace {

// The schema numbers layouts and memory formats in an order of its own.
int64_t LayoutNumber(int64_t code) {
  constexpr int64_t kStrided = 7;
  return code == kStrided ? 0 : std::max<int64_t>(code, 1);
}
int64_t MemoryFormatNumber(int64_t code) {
  constexpr int64_t kContiguous = 1;
  constexpr int64_t kPreserve = 4;
  return code == kContiguous ? 0 : code == kPreserve ? 1 : code;
}

Attribute ConstantIn(std::string_view kind, Field item) {
  if (kind == "as_int") return item.Int();
  if (kind == "as_float") return item.Float();
  if (kind == "as_bool") return item.Bool();
  if (kind == "as_none") return Attribute::None();
  if (kind == "as_string" || kind == "as_operator") return item.Text();
  if (kind == "as_scalar_type") return DtypeOf(item).number;
  if (kind == "as_layout") return LayoutNumber(item.Int());
  if (kind == "as_memory_format") return MemoryFormatNumber(item.Int());
  if (kind == "as_device") return item["type"].Text();
  if (kind == "as_complex") {
    const double parts[] = {item["real"].Float(), item["imag"].Float()};
    auto [number, bytes] = Tensor::Allocate(ElementType::kComplex128, {});
    std::ranges::copy(std::as_bytes(std::span(parts)), bytes.begin());
    return number;
  }
  Refuse("an argument of the kind ", Named(kind), " is not supported");
}

// Its value is a union again.
bool IsUnionKind(std::string_view kind) {
  return kind.starts_with("as_sym_") || kind == "as_optional_tensor";
}

TypeKind KindOfNumber(std::string_view kind) {
  if (kind.ends_with("_int")) return TypeKind::kInt;
  if (kind.ends_with("_float")) return TypeKind::kFloat;
  if (kind.ends_with("_bool")) return TypeKind::kBool;
  return kind == "as_string" ? TypeKind::kString : TypeKind::kNone;
}

}  // namespace

std::string_view KindOfItems(std::string_view kind) {
  if (kind == "as_int_lists") return "as_ints";
  return kind.ends_with('s') ? kind.substr(0, kind.size() - 1) : "";
}

std::optional<std::string_view> NameIn(std::string_view kind, Field argument) {
  if (kind == "as_tensor") return argument["name"].Text();
  if (kind == "as_name") return argument.Text();
  if (!IsUnionKind(kind) || !KindOfItems(kind).empty()) return std::nullopt;
  const Field choice = argument.Choice();
  return NameIn(choice.key(), choice);
}

void ProgramState::RequireOwnMemory(const Value& written) const {
  const auto found = overlaps.find(&written);
  if (found == overlaps.end()) return;
  Refuse("the tensors ", Named(found->second.first), " and ", Named(found->second.second),
         " overlap in memory, and the program may write to one: keep one tensor, and take the "
         "view in forward");
}

Value& BlockWriter::Constant(const Attribute& value) {
  return builder.Create(kConstant, {}, {{"value", value}}, builder.context().TypeOf(value))
      .output();
}

Value& BlockWriter::Make(const OpName& op, Operands inputs, Type type) {
  return builder.Create(op, inputs, {}, type).output();
}

Value& BlockWriter::List(const Values& items, Type item) {
  for (size_t i = 0; i < items.size(); ++i) {
    item = i == 0 ? items[i]->type() : Join(item, items[i]->type());
  }
  return Make(kListConstruct, items, builder.context().ListType(item));
}

Value& BlockWriter::Truth(Value& value) {
  if (value.type().kind() == TypeKind::kBool) return value;
  return Make("aten::Bool", {value}, Simple(TypeKind::kBool));
}

void BlockWriter::Require(Value& condition, std::string_view message) {
  Value& earlier = last_check_ != nullptr ? *last_check_ : Constant(0);
  last_check_ = &Make(kRequire, {condition, Constant(message), earlier}, Simple(TypeKind::kInt));
}

Value& BlockWriter::Checked(Value& value) {
  if (last_check_ == nullptr || value.type().kind() == TypeKind::kNone) return value;
  return Make(kAfter, {value, last_check_}, value.type());
}

Values GraphReader::Read(const Values& inputs) {
  if (depth_ >= kMaxNestingDepth) Refuse("graphs nest deeper than the limit of ", kMaxNestingDepth);
  const std::vector<Field> parameters = graph_["inputs"].Items();
  if (parameters.size() != inputs.size()) {
    Refuse("the program is damaged: a graph of ", parameters.size(), " inputs is given ",
           inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Field parameter = parameters[i].Choice();
    if (inputs[i] != nullptr) Define(parameter.key(), parameter, *inputs[i]);
  }
  for (const Field node : graph_["nodes"].Items()) ReadNode(node);
  out_.builder.set_location({});
  Values outputs;
  for (const Field output : graph_["outputs"].Items()) {
    std::ranges::copy(ReadItems(output), std::back_inserter(outputs));
  }
  return outputs;
}

const GraphReader::Entry& GraphReader::Find(std::string_view name) const {
  const auto found = values_.find(name);
  if (found != values_.end()) return found->second;
  Refuse("the program is damaged: ", Named(name), " is not defined before its use");
}

Value& GraphReader::ReadArgument(Field argument) {
  const Field choice = argument.Choice();
  return ReadItem(choice.key(), choice);
}

Values GraphReader::ReadItems(Field argument) {
  const Field choice = argument.Choice();
  const std::string_view kind = KindOfItems(choice.key());
  if (kind.empty()) return {&ReadArgument(argument)};
  Values items;
  for (const Field item : choice.Items()) items.push_back(&ReadItem(kind, item));
  return items;
}

Value& GraphReader::ReadItem(std::string_view kind, Field item) {
  if (const std::string_view inner = KindOfItems(kind); !inner.empty()) {
    Values items;
    for (const Field each : item.Items()) items.push_back(&ReadItem(inner, each));
    return out_.List(items, inner.ends_with("tensor")
                                ? out_.builder.context().TensorType(ElementType::kUnknown)
                                : out_.Simple(KindOfNumber(inner)));
  }
  if (IsUnionKind(kind)) return ReadArgument(item);
  if (const std::optional<std::string_view> name = NameIn(kind, item)) return *Find(*name).value;
  return out_.Constant(ConstantIn(kind, item));
}

Type GraphReader::TypeOf(std::string_view kind, Field output) {
  if (kind != "as_tensor") return out_.Simple(KindOfNumber(kind));
  const Field meta = graph_["tensor_values"][output["name"].Text()];
  std::vector<Dim> dims;
  for (const Field size : meta["sizes"].Items()) {
    dims.push_back(state_.symbols.SizeOf(size));
    if (dims.back().upper_bound() < 0) Refuse("the program is damaged: a size is negative");
  }
  if (dims.size() > kMaxRank) Refuse("a tensor has more axes than the limit of ", kMaxRank);
  return out_.builder.context().TensorType(DenseElementType(meta), dims);
}

void GraphReader::Define(std::string_view kind, Field output, Value& value) {
  const std::optional<std::string_view> name = NameIn(kind, output);
  if (!name) return;
  if (!values_.try_emplace(*name, Entry{&value, graph_["tensor_values"].Find(*name)}).second) {
    Refuse("the program is damaged: ", Named(*name), " is defined twice");
  }
  if (value.name().empty()) value.SetName(*name);
}

}  // namespace tenon::torch::exported

#include "lib/onnx/schemas/schema.h"

#include <absl/container/inlined_vector.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>
#include <onnx/defs/parser.h>

#include <algorithm>
#include <array>
#include <bit>

#include "tenon/onnx/op_names.h"

namespace tenon::onnx {
namespace {

constexpr std::string_view kAttributeInvariant = "attribute";
constexpr std::string_view kOperandType = "operand-type";
constexpr std::string_view kMissingOperand = "missing-operand";

std::vector<Schema::Parameter> ReadParameters(
    const pb::OpSchema& schema, const std::vector<pb::OpSchema::FormalParameter>& formals) {
  std::vector<Schema::Parameter> parameters;
  const auto& constraints = schema.typeConstraintParams();
  for (const pb::OpSchema::FormalParameter& formal : formals) {
    Schema::Parameter& parameter = parameters.emplace_back();
    parameter.name = formal.GetName();
    parameter.is_optional = formal.GetOption() == pb::OpSchema::Optional;
    for (const std::string* spelling : formal.GetTypes()) parameter.types.Add(*spelling);
    const auto found = std::ranges::find(constraints, formal.GetTypeStr(),
                                         &pb::OpSchema::TypeConstraintParam::type_param_str);
    if (found != constraints.end() && formal.GetIsHomogeneous()) {
      parameter.variable = found - constraints.begin();
    }
  }
  return parameters;
}

std::string KindName(pb::AttributeProto::AttributeType type) {
  return pb::AttributeTypeNameMap::ToString(type);
}

bool Fits(const Attribute& value, pb::AttributeProto::AttributeType type) {
  const auto stated = TypeOf(value);
  if (stated != pb::AttributeProto::UNDEFINED) return stated == type;
  return value.kind() == AttributeKind::kReference ||
         (value.kind() == AttributeKind::kList && value.AsList().empty() &&
          type == pb::AttributeProto::TENSORS);
}

// Whether the attribute should name an element type, and does not. All but `to` may be 0, for none.
bool NamesNoElementType(std::string_view name, const Attribute& value) {
  if (value.kind() != AttributeKind::kInt ||
      (name != "to" && name != "dtype" && name != "output_dtype" && name != "output_datatype")) {
    return false;
  }
  const int64_t number = value.AsInt();
  return number < (name == "to" ? 1 : 0) ||
         (number > pb::TensorProto::DataType_MAX && !ElementTypeFromNumber(number));
}

[[gnu::noinline]] void VerifyAttributes(const Schema& schema, const Node& node, Checker& checker) {
  const std::string& op = schema.source->Name();
  for (const auto& [name, value] : node.attributes()) {
    const bool is_reference = value.kind() == AttributeKind::kReference;
    const auto rule = std::ranges::find(schema.attributes, name, &Schema::AttributeRule::name);
    if (rule == schema.attributes.end()) {
      if (schema.takes_any_attribute || name.starts_with("__")) continue;
      std::vector<std::string> names;
      names.reserve(schema.attributes.size());
      for (const Schema::AttributeRule& known : schema.attributes) names.emplace_back(known.name);
      checker.Fail(kAttributeInvariant,
                   absl::StrCat(op, " has no attribute ", Named(name), " at opset ",
                                node.op().version, Suggest(name, names)));
    } else if (!Fits(value, rule->type)) {
      checker.Fail(kAttributeInvariant,
                   absl::StrCat(op, "'s attribute ", Named(name), " must be ", KindName(rule->type),
                                ", but is ",
                                is_reference ? KindName(TypeOf(value)) : ToString(value.kind())));
    } else if (NamesNoElementType(name, value)) {
      checker.Fail(kAttributeInvariant, absl::StrCat(op, "'s attribute ", Named(name), " is ",
                                                     value.AsInt(), ", which is no element type"));
    }
  }
  for (const Schema::AttributeRule& rule : schema.attributes) {
    if (rule.is_required && node.FindAttribute(rule.name) == nullptr) {
      checker.Fail(kAttributeInvariant,
                   absl::StrCat(op, " needs the attribute ", Named(rule.name)));
    }
  }
}

bool IsSameButForShape(Type a, Type b) {
  if (a.is_tensor() && b.is_tensor()) return a.element_type() == b.element_type();
  return a.kind() == b.kind() && Agree(a.WithoutShape(), b.WithoutShape());
}

// The quick proof for most nodes: all operands are tensors, and each is there and fits.
bool HasPlainOperands(const Schema& schema, const Node& node) {
  // For each type variable, its element type.
  std::array<ElementType, 8> decided = {};
  for (size_t i = 0, count = node.num_inputs(); i < count; ++i) {
    const Schema::Parameter& parameter = schema.input(i);
    const Value* value = node.input_slot(i);
    if (value == nullptr || !parameter.types.AdmitsTensor(value->type())) return false;
    if (!parameter.variable) continue;
    if (*parameter.variable >= decided.size()) return false;
    const ElementType element = value->type().element_type();
    const ElementType earlier = std::exchange(decided[*parameter.variable], element);
    if (earlier != ElementType::kUnknown && earlier != element) return false;
  }
  return node.num_outputs() == 1 && !node.output().is_absent();
}

[[gnu::noinline]] void VerifyOperands(const Schema& schema, const Node& node, Checker& checker) {
  const std::string& op = schema.source->Name();
  const auto describe = [&](size_t index) {
    return absl::StrCat("input ", index, " (", schema.input(index).name, ")");
  };
  // For each type variable, the first input that decides it.
  absl::InlinedVector<std::optional<size_t>, 4> deciders(
      schema.source->typeConstraintParams().size());
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Schema::Parameter& parameter = schema.input(i);
    const Value* value = node.input_slot(i);
    if (value == nullptr) {
      if (parameter.is_optional) continue;
      checker.Fail(kMissingOperand, absl::StrCat(op, " needs its ", describe(i)));
      continue;
    }
    const Type type = value->type();
    // A tuple goes through a loop's lanes until it is lowered.
    if (type.kind() == TypeKind::kTuple && (node.Is(kLoop) || node.Is(kScan)) &&
        i + 1 >= schema.inputs.size()) {
      continue;
    }
    if (!schema.is_stand_in && !parameter.types.Admits(type)) {
      checker
          .Fail(kOperandType, absl::StrCat(op, "'s ", describe(i), " is ", ToString(type),
                                           ", which it does not take at opset ", node.op().version))
          .About(*value)
          .Note("it takes " + parameter.types.ToString());
      continue;
    }
    if (!parameter.variable || type.is_unknown() ||
        (type.is_tensor() && type.element_type() == ElementType::kUnknown)) {
      continue;
    }
    std::optional<size_t>& decider = deciders[*parameter.variable];
    if (!decider) {
      decider = i;
    } else if (const Value& first = node.input(*decider); !IsSameButForShape(first.type(), type)) {
      checker
          .Fail(kOperandType,
                absl::StrCat(op, "'s ", describe(*decider), " is ", ToString(first.type()),
                             " and its ", describe(i), " is ", ToString(type),
                             ", but they must have the same element type"))
          .About(first)
          .About(*value);
    }
  }
  for (size_t i = 0; i < std::min(node.num_outputs(), schema.outputs.size()); ++i) {
    if (node.output(i).is_absent() &&
        schema.source->outputs()[i].GetOption() == pb::OpSchema::Single) {
      checker.Fail(kMissingOperand,
                   absl::StrCat(op, " needs its output ", i, " (", schema.output(i).name, ")"));
    }
  }
}

}  // namespace

void TypeSet::Add(std::string_view spelling) {
  const bool is_optional = absl::ConsumePrefix(&spelling, "optional(");
  const bool is_list = absl::ConsumePrefix(&spelling, "seq(");
  if (absl::ConsumePrefix(&spelling, "tensor(")) {
    const int32_t element =
        pb::PrimitiveTypeNameMap::Lookup(std::string(spelling.substr(0, spelling.find(')'))));
    const Form form =
        is_optional ? (is_list ? kOptionalList : kOptionalTensor) : (is_list ? kList : kTensor);
    elements_[form] |= uint64_t{1} << element;
  } else if (spelling.starts_with("map(")) {
    (is_list ? has_list_of_dicts_ : has_dict_) = true;
  } else if (spelling.starts_with("sparse_tensor(")) {
    has_sparse_tensor_ = true;
  }
}

bool TypeSet::Admits(Form form, Type tensor) const {
  if (!tensor.is_tensor() && !tensor.is_unknown()) return false;
  const ElementType element = tensor.element_type();
  if (element == ElementType::kUnknown) return elements_[form] != 0;
  return (elements_[form] >> static_cast<int>(element) & 1) != 0;
}

bool TypeSet::Admits(Type type) const {
  switch (type.kind()) {
    case TypeKind::kUnknown:
      return true;
    case TypeKind::kTensor:
      return Admits(kTensor, type);
    case TypeKind::kList:
      return Admits(kList, type.part(0)) ||
             (has_list_of_dicts_ && type.part(0).kind() == TypeKind::kDict);
    case TypeKind::kOptional:
      return type.part(0).kind() == TypeKind::kList ? Admits(kOptionalList, type.part(0).part(0))
                                                    : Admits(kOptionalTensor, type.part(0));
    case TypeKind::kDict:
      return has_dict_;
    case TypeKind::kSparseTensor:
      return has_sparse_tensor_;
    default:
      return false;
  }
}

std::optional<ElementType> TypeSet::OnlyTensor() const {
  if (!std::has_single_bit(elements_[kTensor]) || elements_[kList] != 0) return std::nullopt;
  return ElementTypeFromNumber(std::countr_zero(elements_[kTensor]));
}

std::string TypeSet::ToString() const {
  constexpr std::string_view kForms[] = {"tensors of ", "lists of ", "optional tensors of ",
                                         "optional lists of "};
  std::vector<std::string> forms;
  for (int form = 0; form < kNumForms; ++form) {
    std::vector<std::string_view> names;
    for (uint64_t rest = elements_[form]; rest != 0; rest &= rest - 1) {
      if (const auto element = ElementTypeFromNumber(std::countr_zero(rest))) {
        names.push_back(tenon::ToString(*element));
      }
    }
    if (!names.empty()) forms.push_back(absl::StrCat(kForms[form], absl::StrJoin(names, ", ")));
  }
  if (has_dict_) forms.emplace_back("dicts");
  if (has_list_of_dicts_) forms.emplace_back("lists of dicts");
  if (has_sparse_tensor_) forms.emplace_back("sparse tensors");
  return absl::StrJoin(forms, "; ");
}

Schema::Schema(std::shared_ptr<const pb::OpSchema> schema, bool is_stand_in)
    : source(std::move(schema)),
      inputs(ReadParameters(*source, source->inputs())),
      outputs(ReadParameters(*source, source->outputs())),
      // The one schema that says so has no accessor for that. Casts gained attributes for float8.
      takes_any_attribute(source->Name() == "LayerNormalization" ||
                          (is_stand_in && source->Name().starts_with("Cast"))),
      is_stand_in(is_stand_in) {
  for (const auto& [name, attribute] : source->attributes()) {
    if (attribute.type != pb::AttributeProto::GRAPH) {
      attributes.push_back({name, attribute.type, attribute.required});
    }
  }
  std::ranges::sort(attributes, {}, &AttributeRule::name);
}

void VerifyNode(const Schema& schema, const Node& node, Checker& checker) {
  if (!schema.attributes.empty() || !node.attributes().empty())
    VerifyAttributes(schema, node, checker);
  if (!HasPlainOperands(schema, node)) VerifyOperands(schema, node, checker);
}

}  // namespace tenon::onnx

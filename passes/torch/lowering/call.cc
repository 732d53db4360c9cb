#include "tenon/torch/call.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <utility>

#include "passes/torch/lowering/python_operands.h"
#include "tenon/onnx/runtime_operators.h"
#include "tenon/torch/lowerings.h"

namespace tenon::torch {

using enum ElementType;

namespace {

std::optional<size_t> PositionOfAny(const Signature& signature, std::string_view names) {
  for (const std::string_view name : absl::StrSplit(names, '|')) {
    if (const std::optional<size_t> position = signature.Position(name)) return position;
  }
  if (names == "self" && !signature.arguments.empty()) return 0;
  return names == "other" ? signature.Position("b") : std::nullopt;
}

}  // namespace

Call::Call(Node& node, const Signature& signature, Builder& builder, const ShapeFacts& facts)
    : node_(node),
      signature_(signature),
      builder_(builder),
      facts_(facts),
      operands_(node.inputs().ToVector()) {
  operands_.resize(std::max(operands_.size(), signature.arguments.size()));
  for (size_t i = 0; i < signature.arguments.size(); ++i) {
    const Argument& argument = signature.arguments[i];
    // Older versions of PyTorch let None stand for some defaults.
    if (operands_[i] != nullptr && (argument.is_optional || !IsNone(*operands_[i]))) continue;
    if (Value* value = BuildDefault(builder, argument)) operands_[i] = value;
  }
}

std::optional<size_t> Call::Position(Arg arg) const {
  if (arg.names_.empty()) {
    return arg.position_ < operands_.size() ? std::optional(arg.position_) : std::nullopt;
  }
  const std::optional<size_t> position = PositionOfAny(signature_, arg.names_);
  if (!position) CheckSpelling(arg);
  return position;
}

// Otherwise a misspelt name would be None, and the argument ignored.
void Call::CheckSpelling(Arg arg) const {
  const auto is_known_to = [&](const OpName& op) {
    return std::ranges::any_of(Signatures::Of(node_).Overloads(op), [&](const Signature* overload) {
      return PositionOfAny(*overload, arg.names_).has_value();
    });
  };
  if (lowering_ == nullptr || is_known_to(node_.name())) return;
  for (const std::string_view name : lowering_->names()) {
    if (is_known_to(name.substr(0, name.find('.')))) return;
  }
  throw IrError(absl::StrCat(signature_.name, " has no argument ", Named(arg.names_)),
                lowering_->where());
}

Value* Call::Find(Arg arg) const {
  const std::optional<size_t> position = Position(arg);
  return position ? operands_[*position] : nullptr;
}

std::string Call::Described(Arg arg) const {
  const size_t position = Position(arg).value_or(arg.position_);
  if (position >= signature_.arguments.size()) return absl::StrCat("operand ", position);
  return "its argument " + Named(signature_.arguments[position].name);
}

bool Call::Has(Arg arg) const {
  const Value* value = Find(arg);
  return value != nullptr && !IsNone(*value);
}

bool Call::Is(Arg arg, TypeKind kind) const {
  const Value* value = Find(arg);
  return value != nullptr && value->type().kind() == kind;
}

Value& Call::Raw(Arg arg) const {
  if (Value* value = Find(arg)) return *value;
  if (Takes(arg)) Refuse(Described(arg), " is missing");
  Refuse("the overload ", Named(signature_.overload.empty() ? "default" : signature_.overload),
         " is not supported");
}

bool Call::HasKnownLength(Arg arg) const { return Raw(arg).ProducedBy(kListConstruct) != nullptr; }

Expr Call::Own(Arg arg) const {
  if (IsList(arg)) Refuse("the overload with a list as ", Described(arg), " is not supported");
  const Expr operand = ToOnnx(builder_, Raw(arg));
  if (!operand.is_bool() && Category(operand.element()) == 0) {
    Refuse("tensors of type ", ToString(operand.element()), " are not supported");
  }
  return operand;
}

Expr Call::operator[](Arg arg) const {
  const Expr operand = Own(arg);
  return operand.Cast(Computed(operand.element()));
}

Expr Call::Narrowed(const Expr& result) const {
  if (!in_float32_ || !result.type().is_tensor() || result.element() != kFloat32) return result;
  ElementType type = dtype_.value_or(output_type().element_type());
  if (type == kUnknown) {
    std::vector<Arg> tensors;
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (IsTensor(i)) tensors.emplace_back(i);
    }
    if (!tensors.empty()) type = OwnPromoted(tensors);
  }
  return IsHalf(type) ? result.Cast(type) : result;
}

Expr Call::As(Arg arg, ElementType type, std::optional<double> if_none) const {
  if (Has(arg) || !if_none) return Own(arg).Cast(type);
  return Constant(Tensor::FromDoubles(type, {}, std::vector{*if_none}));
}

Expr Call::Rounded(Arg arg, std::initializer_list<Arg> args) const {
  const ElementType common = OwnPromoted(args);
  return IsHalf(common) ? Own(arg).Cast(common) : Own(arg);
}

int64_t Call::Int(Arg arg, std::optional<int64_t> if_none) const {
  if (!Has(arg) && if_none) return *if_none;
  if (const std::optional<int64_t> value = (*this)[arg].integer()) return *value;
  Refuse(Described(arg), " must be an integer that is known before run time");
}

double Call::Float(Arg arg, std::optional<double> if_none) const {
  if (!Has(arg) && if_none) return *if_none;
  if (const std::optional<double> value = (*this)[arg].number()) return *value;
  Refuse(Described(arg), " must be a number that is known before run time");
}

std::string_view Call::String(Arg arg, std::string_view if_none) const {
  if (!Has(arg)) return if_none;
  const Attribute* constant = Raw(arg).constant();
  if (constant != nullptr && constant->kind() == AttributeKind::kString)
    return constant->AsString();
  Refuse(Described(arg), " must be a string that is known before run time");
}

ElementType Call::Dtype(Arg arg, ElementType if_none) {
  Require(Has(arg) || if_none != kUnknown, "an operand that it needs is None");
  if (!Has(arg)) return if_none;
  const int64_t number = Int(arg);
  if (DtypeOfNumber(number) != kUnknown) return Computed(dtype_.emplace(DtypeOfNumber(number)));
  Refuse("the dtype with the number ", number, " is not supported");
}

Shape Call::Ints(Arg arg) const {
  if (!IsList(arg)) return Has(arg) ? Shape{Int(arg)} : Shape{};
  Shape numbers;
  for (const Expr& item : Items(arg)) {
    if (!item.integer()) Refuse(Described(arg), " must be known before run time");
    numbers.push_back(*item.integer());
  }
  return numbers;
}

Shape Call::Ints(Arg arg, int64_t count, const Shape& if_empty) const {
  Shape numbers = Ints(arg);
  if (numbers.empty()) numbers = if_empty;
  if (numbers.size() == 1) numbers.resize(count, numbers[0]);
  // These are axes and the sizes of windows, which lowerings add and multiply.
  if (std::ranges::any_of(numbers,
                          [](int64_t number) { return !std::in_range<int32_t>(number); })) {
    Refuse(Described(arg), " has a number past the limit of 2^31");
  }
  if (std::ssize(numbers) == count) return numbers;
  Refuse(Described(arg), " must have ", count, " numbers");
}

Exprs Call::Items(Arg arg) const {
  const Node* list = Raw(arg).ProducedBy(kListConstruct);
  if (list == nullptr) {
    WholeList(arg);
    Refuse("the length of ", Described(arg), " must be known before run time");
  }
  Exprs items;
  for (Value* item : list->inputs())
    items.push_back(IsNone(*item) ? Expr() : ToOnnx(builder_, *item));
  return items;
}

Expr Call::WholeList(Arg arg) const {
  if (IsList(arg)) return ToOnnx(builder_, Raw(arg));
  return (*this)[arg].Single();
}

Type Call::ItemType(Arg arg) const {
  const Type type = Raw(arg).type();
  if (!torch::IsList(type)) Refuse(Described(arg), " must be a list");
  return type.part(0);
}

Expr Call::List(const Exprs& items) const {
  Require(torch::IsList(output_type()), "the overload that gives no list is not supported");
  std::vector<Value*> values;
  for (const Expr& item : items) values.push_back(&FromOnnx(item, output_type().part(0)));
  return {builder_, MakeContainer(builder_, kListConstruct, values, output_type())};
}

void Call::Import(std::string_view domain, int64_t version) const {
  // A node tells by its domain whether it is still to be converted.
  if (domain.empty() || domain == node_.name().domain() || version < 1) {
    Refuse("a custom operator needs a version, and a domain that is neither ONNX's nor PyTorch's");
  }
  Graph& graph = builder_.graph();
  if (graph.opset(domain) == 0) graph.SetOpset(domain, version);
  if (graph.opset(domain) != version) {
    Refuse("it needs version ", version, " of ", Named(domain), ", but the model has ",
           graph.opset(domain));
  }
}

Exprs Call::Custom(const OpName& op, int64_t version, const Exprs& inputs, Attributes attributes,
                   size_t outputs) const {
  Import(op.domain(), version);
  std::vector<Value*> operands(inputs.size());
  std::ranges::transform(inputs, operands.begin(), &Expr::value);
  Node& node = builder_.Create(op, operands, attributes, outputs);
  Exprs results;
  for (Value& output : node.outputs()) {
    if (onnx::IsOpaque(node)) output.SetType(builder_.context().TensorType(kUnknown));
    results.emplace_back(builder_, output);
  }
  return results;
}

ElementType Call::Promoted(std::initializer_list<Arg> args) const {
  return Computed(OwnPromoted(args));
}

ElementType Call::OwnPromoted(std::span<const Arg> args) const {
  // Of tensors with axes, of those without, and of numbers. A later group counts only if it is of a
  // higher category.
  std::array<ElementType, 3> groups{};
  for (const Arg arg : args) {
    if (!Has(arg)) continue;
    const Expr operand = Own(arg);
    const bool is_number = !IsTensor(arg) || IsTracedNumber(Raw(arg));
    ElementType& group = groups[is_number ? 2 : operand.has_rank() && operand.rank() == 0 ? 1 : 0];
    group =
        PromoteTypes(group, is_number && operand.is_float() ? Floating(kInt64) : operand.element());
  }
  ElementType result = kUnknown;
  for (const ElementType group : groups) {
    if (result == kUnknown || Category(group) > Category(result)) result = group;
  }
  Require(result != kUnknown, "an operand that it needs is None");
  return result;
}

ElementType Call::ResultType(std::initializer_list<Arg> args) const {
  const ElementType computed = Promoted(args);
  const ElementType traced = output_type().element_type();
  const auto is_in_doubt = [&](Arg arg) { return Has(arg) && IsTracedNumber(Raw(arg)); };
  return traced != kUnknown && std::ranges::any_of(args, is_in_doubt) ? Computed(traced) : computed;
}

ElementType Call::Floating(ElementType type) const {
  if (IsFloat(type)) return type;
  const bool has_tensor = std::ranges::any_of(
      node_.inputs(), [](const Value* input) { return input->type().is_tensor(); });
  return IsNumber(output_type()) && !has_tensor ? kFloat64 : kFloat32;
}

bool Call::IsAtLeast(const Expr& value, int64_t bound) const {
  if (value.is_float()) return false;
  const std::optional<Contents> contents = facts_.contents(*value.value());
  return contents &&
         std::ranges::all_of(*contents, [&](Dim x) { return x.lower_bound() >= bound; });
}

}  // namespace tenon::torch

#include "passes/torch/lowering/call.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <utility>

namespace tenon::torch {

using enum ElementType;

namespace {

constexpr int64_t kMaxListLength = 64;
// Nodes after one, so that looking ahead stays linear in the graph.
constexpr size_t kMaxFollowed = 256;

// In the order of c10::ScalarType.
constexpr ElementType kDtypes[] = {kUInt8,   kInt8,    kInt16,   kInt32,     kInt64,      kFloat16,
                                   kFloat32, kFloat64, kUnknown, kComplex64, kComplex128, kBool,
                                   kUnknown, kUnknown, kUnknown, kBFloat16};

int Category(ElementType type) { return IsFloat(type) ? 2 : IsInteger(type) ? 1 : 0; }

Type TypeOfNumber(Context& context, ElementType element) {
  constexpr TypeKind kKinds[] = {TypeKind::kBool, TypeKind::kInt, TypeKind::kFloat};
  return context.SimpleType(kKinds[Category(element)]);
}

Tensor ToTensor(const Attribute& constant) {
  switch (constant.kind()) {
    case AttributeKind::kTensor:
      return constant.AsTensor();
    case AttributeKind::kBool:
      return Tensor::Scalar(constant.AsBool());
    case AttributeKind::kInt:
      return Tensor::Scalar(constant.AsInt());
    case AttributeKind::kFloat:
      return Tensor::Scalar(constant.AsFloat());
    default:
      Refuse(constant.kind() == AttributeKind::kNone ? "an operand that it needs is None"
                                                     : "ONNX cannot compute with strings");
  }
}

Expr BuildList(Builder& builder, const Node& list) {
  const Type item_type = list.output().type().part(0);
  Exprs items;
  for (Value* item : list.inputs()) items.push_back(ToOnnx(builder, *item));
  if (IsNumber(item_type)) {
    ElementType element = ElementTypeOfNumber(item_type);
    if (items.empty()) return {builder, *builder.Constant(Tensor::FromInts(element, {0}, {}))};
    for (const Expr& item : items) element = PromoteTypes(element, item.element());
    for (Expr& item : items) item = item.Cast(element).Single();
    return Concat(items);
  }
  Require(item_type.is_tensor(), "a list of unknown length must hold numbers or tensors");
  if (!items.empty()) return Emit(builder, onnx::kSequenceConstruct, items, {}, 1)[0];
  const ElementType element =
      item_type.element_type() == kUnknown ? kFloat32 : item_type.element_type();
  return Emit(builder, onnx::kSequenceEmpty, {}, {{"dtype", static_cast<int64_t>(element)}}, 1)[0];
}

bool IsNamed(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, node.name().name()) != names.end();
}

// The value becomes one term among others, or only its type or shape is read.
bool EndsInSum(const Use& use) {
  const Node& user = use.user();
  if (IsNamed(user, {"add", "sub"})) {
    return user.num_inputs() > 1 && user.input(0).constant() == nullptr &&
           user.input(1).constant() == nullptr;
  }
  return absl::StrContains(user.name().name(), "conv") ||
         IsNamed(user, {"linear", "matmul", "mm", "bmm", "addmm", "einsum", "lstm", "gru", "size",
                        "dim", "dtype"}) ||
         (use.index() == 1 && user.name().name().ends_with("_as"));
}

// The node moves or scales its operands, and so does not magnify a small absolute error.
bool PassesErrorOn(const Node& node) {
  const std::string_view name = node.name().name();
  return AliasingOf(node.name()) != Aliasing::kFresh || absl::StrContains(name, "pool") ||
         absl::StrContains(name, "upsample") || absl::StrContains(name, "pad") ||
         IsNamed(node, {"mul", "cat", "stack", "clone", "mean", "relu", "batch_norm",
                        "ListConstruct", "ListUnpack"});
}

// An activation or a normalization: its slope is bounded, and so is the error that it passes on.
bool IsGentleLayer(const Node& node) {
  return IsNamed(
      node, {"elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "mish", "prelu",
             "relu6", "sigmoid", "silu", "tanh", "group_norm", "instance_norm", "layer_norm"});
}

}  // namespace

ElementType ElementTypeOfNumber(Type number) {
  return number.kind() == TypeKind::kBool    ? kBool
         : number.kind() == TypeKind::kFloat ? kFloat64
                                             : kInt64;
}

ElementType PromoteTypes(ElementType a, ElementType b) {
  if (a == b || a == kUnknown || b == kUnknown) return a == kUnknown ? b : a;
  if (Category(a) != Category(b)) return Category(a) > Category(b) ? a : b;
  if (BitWidth(a) != BitWidth(b)) return BitWidth(a) > BitWidth(b) ? a : b;
  return IsFloat(a) ? kFloat32 : kInt16;
}

int64_t DtypeNumber(ElementType type) { return std::ranges::find(kDtypes, type) - kDtypes; }

Expr ToOnnx(Builder& builder, Value& value) {
  if (const Node* wrap = value.ProducedBy(kWrap)) return {builder, wrap->input()};
  if (const Node* list = value.ProducedBy(kListConstruct)) return BuildList(builder, *list);
  if (value.ProducedBy(kConstant) != nullptr) {
    Value& constant = *builder.Constant(ToTensor(*value.constant()));
    if (value.type().is_tensor()) constant.SetName(value.name());
    return {builder, constant};
  }
  Require(value.ProducedBy(kMaybe) == nullptr,
          "whether an operand is None is known only at run time");
  // The output of a node that was refused will do, if tracing typed it: more may be wrong after it.
  if (!value.type().is_tensor() || value.type().element_type() == kUnknown) Refuse("");
  return {builder, value};
}

Value& FromOnnx(const Expr& value, Type python_type) {
  Builder& builder = value.builder();
  Context& context = builder.context();
  if (IsNumber(python_type)) {
    if (python_type.kind() == TypeKind::kNumber)
      python_type = TypeOfNumber(context, value.element());
    const Expr scalar = value.Scalar().Cast(ElementTypeOfNumber(python_type));
    if (!scalar.number()) return Make(builder, kWrap, {scalar.value()}, python_type);
    if (scalar.is_float()) return MakeConstant(builder, *scalar.number());
    return MakeConstant(builder,
                        scalar.is_bool() ? Attribute(scalar.integer() != 0) : *scalar.integer());
  }
  if (!torch::IsList(python_type)) return *value.value();
  if (!value.type().is_tensor()) {
    return Make(builder, kWrap, {value.value()},
                Meet(value.type(), python_type).value_or(value.type()));
  }
  Require(IsNumber(python_type.part(0)), "a list of unknown length must hold numbers or tensors");
  const Expr numbers = value.Cast(ElementTypeOfNumber(python_type.part(0)));
  if (!ProvablyLessEqual(numbers.dim(0), kMaxListLength) || !numbers.dim(0).is_number()) {
    return Make(builder, kWrap, {numbers.value()}, python_type);
  }
  std::vector<Value*> items(numbers.static_size(0));
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    items[i] = &FromOnnx(numbers.Select(0, i), python_type.part(0));
  }
  return MakeContainer(builder, kListConstruct, items, python_type);
}

Value& Call::Raw(size_t i) const {
  if (i >= size()) Refuse(absl::StrCat("the overload with ", size(), " operands is not supported"));
  return node_.input(i);
}

bool Call::IsTracedNumber(size_t i) const {
  const Tensor* tensor =
      i < size() && Raw(i).ProducedBy(kConstant) != nullptr ? Raw(i).constant_tensor() : nullptr;
  if (tensor == nullptr || tensor->rank() != 0 || tensor->owner() != nullptr) return false;
  const ElementType type = tensor->element_type();
  return type == kFloat64 || type == kInt64 || type == kBool;
}

Expr Call::Own(size_t i) const {
  if (IsList(i))
    Refuse(absl::StrCat("the overload with a list as operand ", i, " is not supported"));
  const Expr operand = ToOnnx(builder_, Raw(i));
  if (!operand.is_bool() && Category(operand.element()) == 0) {
    Refuse(absl::StrCat("tensors of type ", ToString(operand.element()), " are not supported"));
  }
  return operand;
}

Expr Call::operator[](size_t i) const {
  const Expr operand = Own(i);
  return operand.Cast(Computed(operand.element()));
}

Expr Call::Narrowed(const Expr& result) const {
  if (!in_float32_ || !result.type().is_tensor() || result.element() != kFloat32) return result;
  ElementType type = dtype_.value_or(output_type().element_type());
  if (type == kUnknown) {
    std::vector<size_t> tensors;
    for (size_t i = 0; i < size(); ++i) {
      if (IsTensor(i)) tensors.push_back(i);
    }
    if (!tensors.empty()) type = OwnPromoted(tensors);
  }
  return IsHalf(type) ? result.Cast(type) : result;
}

Expr Call::As(size_t i, ElementType type, std::optional<double> fallback) const {
  if (Has(i) || !fallback) return Own(i).Cast(type);
  return Constant(Tensor::FromDoubles(type, {}, std::vector{*fallback}));
}

Expr Call::Rounded(size_t i, std::initializer_list<size_t> operands) const {
  const ElementType common = OwnPromoted(operands);
  return IsHalf(common) ? Own(i).Cast(common) : Own(i);
}

int64_t Call::Int(size_t i, std::optional<int64_t> fallback) const {
  if (!Has(i) && fallback) return *fallback;
  if (const std::optional<int64_t> value = (*this)[i].integer()) return *value;
  Refuse(absl::StrCat("operand ", i, " must be an integer that is known before run time"));
}

double Call::Float(size_t i, std::optional<double> fallback) const {
  if (!Has(i) && fallback) return *fallback;
  if (const std::optional<double> value = (*this)[i].number()) return *value;
  Refuse(absl::StrCat("operand ", i, " must be a number that is known before run time"));
}

std::string_view Call::String(size_t i, std::string_view fallback) const {
  if (!Has(i)) return fallback;
  const Attribute* constant = Raw(i).constant();
  if (constant != nullptr && constant->kind() == AttributeKind::kString)
    return constant->AsString();
  Refuse(absl::StrCat("operand ", i, " must be a string that is known before run time"));
}

ElementType Call::Dtype(size_t i, ElementType fallback) {
  Require(Has(i) || fallback != kUnknown, "an operand that it needs is None");
  if (!Has(i)) return fallback;
  const int64_t number = Int(i);
  if (number >= 0 && number < std::ssize(kDtypes) && kDtypes[number] != kUnknown)
    return Computed(dtype_.emplace(kDtypes[number]));
  Refuse(absl::StrCat("the dtype with the number ", number, " is not supported"));
}

Shape Call::Ints(size_t i) const {
  if (!IsList(i)) return Has(i) ? Shape{Int(i)} : Shape{};
  Shape numbers;
  for (const Expr& item : Items(i)) {
    if (!item.integer()) Refuse(absl::StrCat("operand ", i, " must be known before run time"));
    numbers.push_back(*item.integer());
  }
  return numbers;
}

Shape Call::Ints(size_t i, int64_t count, const Shape& fallback) const {
  Shape numbers = Ints(i);
  if (numbers.empty()) numbers = fallback;
  if (numbers.size() == 1) numbers.resize(count, numbers[0]);
  // These are axes and the sizes of windows, which lowerings add and multiply.
  if (std::ranges::any_of(numbers,
                          [](int64_t number) { return !std::in_range<int32_t>(number); })) {
    Refuse(absl::StrCat("operand ", i, " has a number past the limit of 2^31"));
  }
  if (std::ssize(numbers) == count) return numbers;
  Refuse(absl::StrCat("operand ", i, " must have ", count, " numbers"));
}

Exprs Call::Items(size_t i) const {
  const Node* list = Raw(i).ProducedBy(kListConstruct);
  if (list == nullptr) {
    WholeList(i);
    Refuse(absl::StrCat("the length of operand ", i, " must be known before run time"));
  }
  Exprs items;
  for (Value* item : list->inputs())
    items.push_back(IsNone(*item) ? Expr() : ToOnnx(builder_, *item));
  return items;
}

Expr Call::WholeList(size_t i) const {
  if (IsList(i)) return ToOnnx(builder_, Raw(i));
  return (*this)[i].Single();
}

Type Call::ItemType(size_t i) const {
  if (!IsList(i)) Refuse(absl::StrCat("operand ", i, " must be a list"));
  return Raw(i).type().part(0);
}

Expr Call::List(const Exprs& items) const {
  Require(torch::IsList(output_type()), "the overload that gives no list is not supported");
  std::vector<Value*> values;
  for (const Expr& item : items) values.push_back(&FromOnnx(item, output_type().part(0)));
  return {builder_, MakeContainer(builder_, kListConstruct, values, output_type())};
}

ElementType Call::Promoted(std::initializer_list<size_t> operands) const {
  return Computed(OwnPromoted(operands));
}

ElementType Call::OwnPromoted(std::span<const size_t> operands) const {
  // Of tensors with axes, of those without, and of numbers. A later group counts only if it is of a
  // higher category.
  std::array<ElementType, 3> groups{};
  for (const size_t i : operands) {
    if (!Has(i)) continue;
    const Expr operand = Own(i);
    const bool is_number = !IsTensor(i) || IsTracedNumber(i);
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

ElementType Call::ResultType(std::initializer_list<size_t> operands) const {
  const ElementType computed = Promoted(operands);
  const ElementType traced = output_type().element_type();
  const auto is_in_doubt = [&](size_t i) { return IsTracedNumber(i); };
  return traced != kUnknown && std::ranges::any_of(operands, is_in_doubt) ? Computed(traced)
                                                                          : computed;
}

ElementType Call::Floating(ElementType type) const {
  if (IsFloat(type)) return type;
  const bool has_tensor = std::ranges::any_of(
      node_.inputs(), [](const Value* input) { return input->type().is_tensor(); });
  return IsNumber(output_type()) && !has_tensor ? kFloat64 : kFloat32;
}

std::optional<int64_t> Call::UnpackedLength() const {
  for (const Use& use : node_.output().uses()) {
    const Node& user = use.user();
    if (user.Is(kListUnpack) && &user.block() == &node_.block()) return user.num_outputs();
  }
  return std::nullopt;
}

bool Call::FeedsOnlySums(bool or_outputs) const {
  std::vector<const Node*> pending = {&node_};
  absl::flat_hash_set<const Node*> seen;
  bool meets_output = false;
  bool meets_layer = false;
  while (!pending.empty()) {
    const Node& node = *pending.back();
    pending.pop_back();
    for (const Value& output : node.outputs()) {
      for (const Use& use : output.uses()) {
        const Node& user = use.user();
        const bool is_output = &user == &node_.module().main().boundary();
        meets_output |= is_output;
        if (is_output ? or_outputs : EndsInSum(use)) continue;
        if (user.is_boundary() || seen.size() == kMaxFollowed) return false;
        if (!PassesErrorOn(user) && !IsGentleLayer(user)) return false;
        meets_layer |= IsGentleLayer(user);
        if (seen.insert(&user).second) pending.push_back(&user);
      }
    }
  }
  return !meets_output || !meets_layer;
}

bool Call::IsAtLeast(const Expr& value, int64_t bound) const {
  if (value.is_float()) return false;
  const std::optional<Contents> contents = facts_.contents(*value.value());
  return contents &&
         std::ranges::all_of(*contents, [&](Dim x) { return x.lower_bound() >= bound; });
}

}  // namespace tenon::torch

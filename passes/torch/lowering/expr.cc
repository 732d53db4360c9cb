#include "tenon/torch/expr.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tenon/eval/folding.h"
#include "tenon/shape/inference.h"

namespace tenon::torch {

using namespace onnx;

namespace {

// Enough for shapes and scalars. The rest is for the folding pass and its budget.
constexpr int64_t kMaxFoldedElements = 64;

// Builder leaves a node untyped if its operator rejects it, and does not say why.
void RefuseIfRejected(const Node& node) {
  if (!node.output().type().is_unknown()) return;
  const std::vector<Violation> faults = CheckHooks(node);
  if (faults.empty()) Refuse(absl::StrCat("ONNX's ", ToString(node.name()), " rejects it"));
  Refuse(absl::StrCat("in ONNX, ", faults.front().message));
}

std::vector<Attribute> Fold(const Node& node) {
  if (!node.def().fold || node.effects() != Effects::kNone) return {};
  std::vector<Attribute> inputs;
  for (const Value* input : node.inputs()) {
    const Tensor* tensor = input != nullptr ? input->constant_tensor() : nullptr;
    if (input != nullptr && (tensor == nullptr || tensor->size() > kMaxFoldedElements)) return {};
    inputs.push_back(tensor != nullptr ? Attribute(*tensor) : Attribute());
  }
  Folding folding(inputs, node.num_outputs(), {.bytes = kMaxFoldedElements * 8, .work = 1 << 16});
  node.def().fold(node, folding);
  const bool is_whole = folding.outcome() == Folding::Outcome::kFolded &&
                        std::ranges::none_of(folding.outputs(), &Attribute::is_null);
  return is_whole ? folding.outputs() : std::vector<Attribute>();
}

// ONNX orders no bools.
Expr Ordered(const Expr& x) { return x.is_bool() ? x.Cast(ElementType::kInt32) : x; }

bool IsScalarOne(const Expr& x) { return x.number() == 1 && x.rank() == 0; }

bool IsNarrowInteger(const Expr& x) {
  return x && x.type().is_tensor() && IsInteger(x.element()) && BitWidth(x.element()) < 32;
}

// Whether ONNX or its runtime lacks the operator for some integers of under 32 bits.
bool NeedsWideIntegers(const OpName& op, int64_t opset) {
  const auto is_among = [&](std::initializer_list<OpName> ops) {
    return std::ranges::find(ops, op) != ops.end();
  };
  return is_among({kCumSum, kEinsum, kMatMul, kMax, kMin, kNeg, kPad, kReduceProd, kReduceSum,
                   kWhere}) ||
         (opset < 14 && is_among({kAdd, kSub, kMul, kDiv}));
}

// What the node gives, if that is known now. Runtimes stumble over many an empty result.
std::vector<Attribute> KnownResults(const Node& node) {
  std::vector<Attribute> empties;
  for (const Value& output : node.outputs()) {
    const Type type = output.type();
    const std::optional<Shape> shape = type.is_tensor() ? type.static_shape() : std::nullopt;
    if (!shape || std::ranges::count(*shape, 0) == 0) return Fold(node);
    empties.emplace_back(Tensor::FromInts(type.element_type(), *shape, {}));
  }
  return empties;
}

// ONNX Runtime's Max and Min misorder int64 vectors whose elements differ in bit 31.
bool HasSoundExtremes(const Expr& a, const Expr& b) {
  if (a.is_float()) return true;
  const bool is_single = a.type().num_elements() == 1 && b.type().num_elements() == 1;
  return a.opset() >= 12 && (is_single || a.element() != ElementType::kInt64);
}

}  // namespace

Exprs Emit(Builder& builder, const OpName& op, const Exprs& inputs, Attributes attributes,
           size_t outputs) {
  if (!HasOperator(builder.graph(), op)) {
    Refuse(absl::StrCat("it needs ONNX's ", ToString(op), ", which opset ",
                        builder.graph().opset(""), " lacks"));
  }
  if (const auto narrow = std::ranges::find_if(inputs, IsNarrowInteger);
      narrow != inputs.end() && NeedsWideIntegers(op, narrow->opset())) {
    Exprs wide = inputs;
    for (Expr& input : wide) {
      if (IsNarrowInteger(input)) input = input.Cast(ElementType::kInt32);
    }
    return {Emit(builder, op, wide, attributes, 1)[0].Cast(narrow->element())};
  }
  std::vector<Value*> operands(inputs.size());
  std::ranges::transform(inputs, operands.begin(), &Expr::value);
  while (!operands.empty() && operands.back() == nullptr) operands.pop_back();
  Node& node = Create(builder, op, operands, attributes, outputs);
  RefuseIfRejected(node);
  const std::vector<Attribute> folded = KnownResults(node);
  Exprs results;
  for (Value& output : node.outputs()) {
    results.emplace_back(builder,
                         folded.empty() ? output : *builder.Constant(folded[output.index()]));
  }
  if (!folded.empty()) node.Erase();
  return results;
}

bool Expr::is_empty() const {
  return has_rank() && std::ranges::any_of(type().dims(), [](Dim size) { return size == 0; });
}

bool Expr::may_be_empty() const {
  return !has_rank() ||
         std::ranges::any_of(type().dims(), [](Dim size) { return size.lower_bound() <= 0; });
}

int64_t Expr::rank() const {
  Require(has_rank(), "the rank of an operand is unknown; give the inputs shapes");
  return type().rank();
}

Dim Expr::dim(int64_t axis) const {
  if (!has_rank()) return {};
  Require(rank() > 0, "a tensor of rank 0 has no sizes");
  return type().dim(Axis(axis));
}

int64_t Expr::static_size(int64_t axis) const {
  if (dim(axis).is_number()) return dim(axis).number();
  Refuse(absl::StrCat("the size of axis ", axis, " must be known before run time"));
}

int64_t Expr::Axis(int64_t axis, int64_t added) const {
  if (axis >= 0 && !has_rank()) return axis;
  if (const auto normal = NormalizeAxis(axis, std::max<int64_t>(rank() + added, 1))) return *normal;
  Refuse(absl::StrCat("axis ", axis, " is out of range for rank ", rank()));
}

int64_t Expr::AnyAxis(int64_t axis, int64_t added) const {
  return has_rank() ? Axis(axis, added) : axis;
}

std::optional<double> Expr::number() const {
  const Tensor* tensor = value_ != nullptr ? value_->constant_tensor() : nullptr;
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  return tensor->DoubleAt(0);
}

std::optional<int64_t> Expr::integer() const {
  if (!number() || is_float()) return std::nullopt;
  return value_->constant_tensor()->IntAt(0);
}

Exprs Expr::MultiOp(const OpName& op, const Exprs& rest, Attributes attributes,
                    size_t outputs) const {
  Exprs inputs = {*this};
  inputs.insert(inputs.end(), rest.begin(), rest.end());
  return Emit(builder(), op, inputs, attributes, outputs);
}

Expr Expr::Op(const OpName& op, const Exprs& rest, Attributes attributes) const {
  return MultiOp(op, rest, attributes, 1)[0];
}

Expr Expr::Known(Type known) const {
  const std::optional<Type> both = Meet(type(), known);
  if (both && *both != type() && value_->producer() != nullptr) value_->SetType(*both);
  return *this;
}

Expr Expr::KnownRank(int64_t known) const {
  return Known(type().WithDims(std::vector<Dim>(known)));
}

Expr Expr::Constant(const Tensor& tensor) const { return {builder(), *builder().Constant(tensor)}; }
Expr Expr::Ints(const Shape& values) const { return Constant(Tensor::Vector(values)); }
Expr Expr::Like(double value) const {
  if (!is_float() && !(std::abs(value) < 0x1p63)) {
    Refuse(absl::StrCat(ToString(element()), " cannot hold ", value));
  }
  return Constant(Tensor::FromDoubles(element(), {}, std::vector{value}));
}

Expr Expr::Cast(ElementType to) const {
  // Folding declines to make a half float infinite, which here is what PyTorch does.
  if (IsHalf(to) && to != element() && number() && is_scalar()) {
    return Constant(Tensor::FromDoubles(to, {}, std::vector{*number()}));
  }
  return to == element() ? *this : Op(kCast, {}, {{"to", static_cast<int64_t>(to)}});
}

Expr Expr::ShapeOf() const {
  const std::optional<Shape> shape = type().static_shape();
  return shape ? Ints(*shape) : Op(kShape);
}

Expr Expr::Size(int64_t axis) const {
  const Dim size = dim(axis);
  return size.is_number() ? Ints({size.number()}) : ShapeOf().Gather(0, Ints({AnyAxis(axis)}));
}

Exprs Expr::Sizes() const {
  Exprs sizes;
  for (int64_t axis = 0; axis < rank(); ++axis) sizes.push_back(Size(axis));
  return sizes;
}

Expr Expr::Scalar() const {
  if (has_rank() && rank() == 0) return *this;
  return has_rank() ? Squeeze(Sequential(rank())) : Op(kReshape, {Ints({})});
}

Expr Expr::Single() const {
  if (!has_rank() || rank() > 1) return Op(kReshape, {Ints({1})});
  if (rank() == 1) return *this;
  const Node* squeeze = value_->ProducedBy(kSqueeze);
  if (squeeze != nullptr && squeeze->input().type().static_shape() == Shape{1}) {
    return {*builder_, squeeze->input()};
  }
  return Unsqueeze({0});
}

Expr Expr::Count(const Shape& axes) const {
  Expr count;
  for (const int64_t axis : is_scalar() ? Shape() : axes) {
    count = count ? count * Size(axis) : Size(axis);
  }
  return count ? count : Ints({1});
}

Expr Expr::Reshape(const Expr& shape) const {
  Require(shape.element() == ElementType::kInt64, "its sizes are no integers");
  const Tensor* constant = shape.value()->constant_tensor();
  const bool may_have_zero = constant == nullptr || std::ranges::count(constant->ToInts(), 0) != 0;
  if (constant != nullptr && is_empty() && may_have_zero &&
      std::ranges::min(constant->ToInts()) == 0) {
    return Constant(Tensor::FromInts(element(), constant->ToInts(), {}));
  }
  Require(opset() >= 14 || constant == nullptr || !may_have_zero, "a size of 0 needs opset 14");
  const Expr result =
      Op(kReshape, {shape}, {{"allowzero", may_have_zero && opset() >= 14 ? 1 : Attribute()}});
  const Node* concat = shape.value()->ProducedBy(kConcat);
  if (concat == nullptr || shape.dim(0) != concat->num_inputs()) return result;
  std::vector<Dim> dims;
  for (Value* size : concat->inputs()) {
    const int64_t number = Expr(*builder_, *size).integer().value_or(-1);
    if (size->type().num_elements() != 1) return result;
    dims.push_back(number > 0 ? Dim(number) : Dim());
  }
  return result.Known(result.type().WithDims(dims));
}

Expr Expr::Reshape(const Exprs& sizes) const {
  return Reshape(sizes.empty() ? Ints({}) : Concat(sizes));
}

Expr Expr::Unsqueeze(const Shape& axes) const {
  return axes.empty() ? *this : Op(kUnsqueeze, {}, {{"axes", axes}});
}

Expr Expr::Squeeze(const Shape& axes) const {
  return axes.empty() ? *this : Op(kSqueeze, {}, {{"axes", axes}});
}

Expr Expr::Trailing(int64_t count) const { return Unsqueeze(Sequential(count, rank())); }

Expr Expr::Transpose(const Shape& permutation) const {
  const bool is_identity = permutation == Sequential(std::ssize(permutation));
  return is_identity ? *this : Op(kTranspose, {}, {{"perm", permutation}});
}

Expr Expr::SwapAxes(int64_t a, int64_t b) const {
  Shape permutation = Sequential(std::max<int64_t>(rank(), 1));
  std::swap(permutation[Axis(a)], permutation[Axis(b)]);
  return Transpose(permutation);
}

// ONNX Runtime's optimizer drops an Expand that only takes a size from 1 to 0.
Expr Expr::Expand(const Expr& shape) const {
  const Tensor* sizes = shape.Present().value_->constant_tensor();
  Expr x = *this;
  if (sizes != nullptr && has_rank() && sizes->size() == rank()) {
    for (int64_t axis = 0; axis < rank(); ++axis) {
      if (sizes->IntAt(axis) == 0) x = x.Slice(axis, 0, 0);
    }
  }
  return x.Op(kExpand, {shape});
}

Expr Expr::Slice(int64_t axis, int64_t start, int64_t end, int64_t step) const {
  return Slice(axis, Ints({start}), Ints({end}), Ints({step}));
}

Expr Expr::Slice(int64_t axis, const Expr& start, const Expr& end, const Expr& step) const {
  const bool has_step = step && step.integer() != 1;
  if (start.integer() == 0 && end.integer() == kToTheEnd && !has_step) return *this;
  const Expr result = Op(kSlice, {start.Single(), end.Single(), Ints({AnyAxis(axis)}),
                                  has_step ? step.Single() : Expr()});
  return has_rank() ? result.KnownRank(rank()) : result;
}

Expr Expr::Gather(int64_t axis, const Expr& indices) const {
  return Op(kGather, {indices}, {{"axis", AnyAxis(axis)}});
}

Expr Expr::Select(int64_t axis, int64_t index) const {
  return Gather(axis, Constant(Tensor::Scalar(index)));
}

Expr Expr::Reduce(const OpName& op, const Shape& axes, bool keep) const {
  Shape normal;
  for (const int64_t axis : axes) normal.push_back(AnyAxis(axis));
  if (has_rank() && rank() == 0) normal.clear();
  return Op(op, {}, {{"axes", normal.empty() ? Attribute() : normal}, {"keepdims", keep ? 1 : 0}});
}

Expr Expr::Fill(const Expr& shape) const {
  if (!number()) return Scalar().Expand(shape);
  if (element() == ElementType::kBFloat16 && opset() < 20) {
    return Widened().Fill(shape).Cast(element());
  }
  return shape.Op(kConstantOfShape, {}, {{"value", value_->constant_tensor()->Reshaped({1})}});
}

Expr Expr::Iota() const { return Like(0).Op(kRange, {Scalar(), Like(1)}); }

Expr operator+(const Expr& a, const Expr& b) { return a.Op(kAdd, {b}); }
Expr operator-(const Expr& a, const Expr& b) { return a.Op(kSub, {b}); }
Expr operator*(const Expr& a, const Expr& b) { return IsScalarOne(b) ? a : a.Op(kMul, {b}); }
Expr operator/(const Expr& a, const Expr& b) { return IsScalarOne(b) ? a : a.Op(kDiv, {b}); }

Expr Equal(const Expr& a, const Expr& b) { return a.Op(kEqual, {b}); }
Expr Less(const Expr& a, const Expr& b) { return Ordered(a).Op(kLess, {Ordered(b)}); }

Expr LessOrEqual(const Expr& a, const Expr& b) {
  return a.opset() >= 12 ? Ordered(a).Op(kLessOrEqual, {Ordered(b)}) : Less(a, b) | Equal(a, b);
}

// ONNX Runtime has no Where for bools.
Expr Where(const Expr& condition, const Expr& a, const Expr& b) {
  return a.is_bool() ? (condition & a) | (Not(condition) & b) : condition.Op(kWhere, {a, b});
}

Expr Maximum(const Expr& a, const Expr& b) {
  if (a.is_bool()) return a | b;
  return HasSoundExtremes(a, b) ? a.Op(kMax, {b}) : Where(Less(a, b), b, a);
}

Expr Minimum(const Expr& a, const Expr& b) {
  if (a.is_bool()) return a & b;
  return HasSoundExtremes(a, b) ? a.Op(kMin, {b}) : Where(Less(a, b), a, b);
}

Expr Concat(const Exprs& parts, int64_t axis) {
  Require(!parts.empty(), "its list is empty");
  if (parts.size() == 1) return parts[0];
  return Emit(parts[0].builder(), kConcat, parts, {{"axis", axis}}, 1)[0];
}

Shape Sequential(int64_t count, int64_t first) {
  Shape numbers(std::max<int64_t>(count, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace tenon::torch

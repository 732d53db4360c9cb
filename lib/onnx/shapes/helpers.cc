#include "lib/onnx/shapes/helpers.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "lib/core/support/limits.h"
#include "tenon/onnx/ops.h"

namespace tenon::onnx::shapes {

std::span<const int64_t> IntsAttribute(const Node& node, std::string_view name) {
  const Attribute* attribute = node.FindAttribute(name);
  if (attribute == nullptr || attribute->kind() != AttributeKind::kInts) return {};
  return attribute->AsInts();
}

std::optional<bool> Flag(const Node& node, std::string_view name, bool fallback) {
  const int64_t value = node.IntOr(name, fallback ? 1 : 0);
  return value == 0 || value == 1 ? std::optional(value == 1) : std::nullopt;
}

std::optional<Ints> List::numbers() const {
  if (!is_given) return Ints();
  if (!entries) return std::nullopt;
  Ints all;
  for (const Dim entry : *entries) {
    if (!entry.is_number()) return std::nullopt;
    all.push_back(entry.number());
  }
  return all;
}

List OperandList(const Node& node, const Inference& inference, size_t operand) {
  if (node.optional_input(operand) == nullptr) return {};
  const Dim length = inference.input(operand).num_elements();
  const auto longest = static_cast<int64_t>(std::max(2 * kMaxRank, node.num_outputs()));
  if (!length.is_number() || length.number() < 0 || length.number() > longest) return {true};

  List list{true, Dims(length.number())};
  Dims& entries = *list.entries;
  if (const Tensor* tensor = inference.constant(operand)) {
    if (!IsInteger(tensor->element_type()) || tensor->size() != length.number()) return list;
    for (size_t i = 0; i < entries.size(); ++i) entries[i] = tensor->IntAt(i);
  } else if (const auto contents = inference.contents(operand)) {
    entries.assign(contents->begin(), contents->end());
  }
  return list;
}

List AttributeOrOperand(const Node& node, const Inference& inference, std::string_view name,
                        size_t operand) {
  if (node.FindAttribute(name) == nullptr) return OperandList(node, inference, operand);
  const std::span<const int64_t> values = IntsAttribute(node, name);
  return {true, Dims(values.begin(), values.end())};
}

Dim ScalarOperand(const Inference& inference, size_t operand) {
  const std::optional<Contents> contents = inference.contents(operand);
  return contents && contents->size() == 1 ? contents->front() : Dim();
}

ElementType TypeAttribute(const Node& node, std::string_view name, ElementType fallback) {
  const int64_t number = node.IntOr(name, 0);
  return number == 0 ? fallback : ElementTypeFromNumber(number).value_or(ElementType::kUnknown);
}

std::optional<int64_t> CheckAxis(const Node& node, Inference& inference, int64_t axis,
                                 int64_t rank) {
  const std::optional<int64_t> normalized = NormalizeAxis(axis, rank);
  if (!normalized) {
    inference
        .Fail(
            absl::StrCat(node.name().name(), "'s axis ", axis, " is out of range for rank ", rank))
        .About(node.input());
  }
  return normalized;
}

bool CheckAxes(const Node& node, Inference& inference, Ints& axes, int64_t rank) {
  absl::InlinedVector<bool, 16> seen(rank, false);
  for (int64_t& axis : axes) {
    const std::optional<int64_t> normalized = CheckAxis(node, inference, axis, rank);
    if (!normalized) return false;
    axis = *normalized;
    if (std::exchange(seen[axis], true)) {
      inference.Fail(absl::StrCat(node.name().name(), " names axis ", axis, " twice"));
      return false;
    }
  }
  return true;
}

bool CheckRank(const Node& node, Inference& inference, size_t operand, int64_t rank) {
  const Type type = inference.input(operand);
  if (!type.has_rank() || type.rank() == rank) return true;
  inference
      .Fail(absl::StrCat(node.name().name(), "'s input ", operand, " must have rank ", rank,
                         ", but has rank ", type.rank(), ": ", ToString(type)))
      .About(node.input(operand));
  return false;
}

void SetTensor(Inference& inference, size_t output, ElementType element,
               std::span<const Dim> dims) {
  if (dims.size() > kMaxRank) return SetUnranked(inference, output, element);
  inference.SetOutput(output, inference.context().TensorType(element, dims));
}

void SetUnranked(Inference& inference, size_t output, ElementType element) {
  inference.SetOutput(output, inference.context().TensorType(element));
}

void SetTensorOrUnranked(Inference& inference, size_t output, ElementType element,
                         const std::optional<Dims>& dims) {
  if (!dims) return SetUnranked(inference, output, element);
  SetTensor(inference, output, element, *dims);
}

bool PassUnranked(Inference& inference) {
  const Type data = inference.input(0);
  if (data.has_rank()) return false;
  SetUnranked(inference, 0, data.element_type());
  return true;
}

Dim DimOrUnknown(Type type, int64_t axis) {
  const std::optional<int64_t> found =
      type.has_rank() ? NormalizeAxis(axis, type.rank()) : std::nullopt;
  return found ? type.dim(*found) : Dim();
}

Dim Product(std::span<const Dim> dims) {
  if (std::ranges::count(dims, Dim(0)) > 0) return 0;
  Dim product = 1;
  for (const Dim dim : dims) product = product * dim;
  return product;
}

std::string Describe(std::span<const Dim> dims) {
  const auto append = [](std::string* out, Dim dim) { out->append(ToString(dim)); };
  return absl::StrCat("[", absl::StrJoin(dims, ",", append), "]");
}

Dim Unify(Dim a, Dim b) {
  if (a.is_number() || b.is_unknown() || a == b) return a;
  if (b.is_number() || a.is_unknown()) return b;
  return a.has_generated_symbol() && !b.has_generated_symbol() ? b : a;
}

void RequireEqual(Inference& inference, Dim a, Dim b) {
  if (!a.is_symbolic() || !b.is_symbolic() || a == b || !inference.wants_contents()) return;
  const Dim excess = a - b;
  if (excess.has_generated_symbol() || excess.Symbols().size() < 2) return;
  inference.RequirePositive(1 + excess);
  inference.RequirePositive(1 - excess);
}

std::optional<int64_t> BroadcastInto(Dims& dims, std::span<const Dim> other) {
  if (dims.size() < other.size()) dims.insert(dims.begin(), other.size() - dims.size(), Dim(1));
  for (size_t back = 1; back <= other.size(); ++back) {
    Dim& mine = dims[dims.size() - back];
    const Dim theirs = other[other.size() - back];
    if (theirs == 1 || mine == theirs) continue;
    if (mine != 1 && Conflict(mine, theirs)) return -static_cast<int64_t>(back);
    if (mine == 1 || theirs.is_number()) {
      mine = theirs;
    } else if (!mine.is_number()) {
      mine = Broadcast(mine, theirs);
    }
  }
  return std::nullopt;
}

bool IsAtMost(const Inference& inference, Dim a, Dim b) {
  if (a.is_number() && b.is_number()) return a.number() <= b.number();
  if (a.is_unknown() || b.is_unknown()) return false;
  return ProvablyLessEqual(a, b) || inference.IsPositive(b - a + 1);
}

Dim Smaller(const Inference& inference, Dim a, Dim b) {
  if (IsAtMost(inference, a, b)) return a;
  return IsAtMost(inference, b, a) ? b : Min(a, b);
}

Dim Larger(const Inference& inference, Dim a, Dim b) {
  if (IsAtMost(inference, b, a)) return a;
  return IsAtMost(inference, a, b) ? b : Max(a, b);
}

bool IsNeverEmpty(const Inference& inference, Type tensor) {
  return tensor.has_rank() &&
         std::ranges::all_of(tensor.dims(), [&](Dim size) { return inference.IsPositive(size); });
}

std::optional<Ints> SmallShape(std::span<const Dim> dims) {
  constexpr auto kLimit = static_cast<int64_t>(ShapeFacts::kMaxContents);
  Ints shape;
  int64_t count = 1;
  for (const Dim dim : dims) {
    if (!dim.is_number() || dim.number() < 0 || dim.number() > kLimit) return std::nullopt;
    shape.push_back(dim.number());
    count *= std::max<int64_t>(dim.number(), 1);
    if (count > kLimit) return std::nullopt;
  }
  return shape;
}

bool TracksContents(const Inference& inference) {
  const ElementType element = inference.input(0).element_type();
  return (element == ElementType::kBool || IsInteger(element)) && inference.wants_contents();
}

std::optional<Contents> ContentsOrUnknowns(const Inference& inference, size_t operand) {
  const Type type = inference.input(operand);
  const std::optional<Ints> shape = type.has_rank() ? SmallShape(type.dims()) : std::nullopt;
  if (!shape) return std::nullopt;
  const auto count = static_cast<size_t>(*CountElements(*shape));
  std::optional<Contents> contents = inference.contents(operand);
  return contents && contents->size() == count ? std::move(contents) : Contents(count);
}

Ints RowMajorStrides(std::span<const int64_t> shape) {
  Ints strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Contents ReadStrided(const Contents& source, std::span<const int64_t> shape,
                     std::span<const int64_t> strides, int64_t offset) {
  Contents result(*CountElements(shape));
  for (size_t i = 0; i < result.size(); ++i) {
    int64_t position = offset;
    auto rest = static_cast<int64_t>(i);
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      position += rest % shape[axis] * strides[axis];
    }
    result[i] = source.at(position);
  }
  return result;
}

std::optional<Contents> BroadcastContents(const Inference& inference, size_t operand,
                                          std::span<const int64_t> shape) {
  std::optional<Contents> source = ContentsOrUnknowns(inference, operand);
  if (!source || std::ssize(*source) == *CountElements(shape)) return source;
  Ints own = *SmallShape(inference.input(operand).dims());
  own.insert(own.begin(), shape.size() - own.size(), 1);
  Ints strides = RowMajorStrides(own);
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] == 1) strides[axis] = 0;
  }
  return ReadStrided(*source, shape, strides);
}

void ForwardContents(Inference& inference) {
  if (!TracksContents(inference)) return;
  if (auto contents = inference.contents(0)) inference.SetContents(0, *std::move(contents));
}

}  // namespace tenon::onnx::shapes

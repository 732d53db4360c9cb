// Operators that read a shape, make a tensor from one, or give the same elements another.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lib/onnx/shapes/helpers.h"

namespace tenon::onnx::shapes {
namespace {

using enum ElementType;

void ShapeOf(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  if (!data.has_rank()) return SetTensor(inference, 0, kInt64, Dims{Dim()});
  const int64_t rank = data.rank();
  const auto clamp = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = clamp(node.IntOr("start", 0));
  const int64_t end = std::max(start, clamp(node.IntOr("end", rank)));
  SetTensor(inference, 0, kInt64, Dims{end - start});
  if (!inference.wants_contents() || !SmallShape(Dims{end - start})) return;
  inference.SetContents(0, Contents(data.dims().begin() + start, data.dims().begin() + end));
}

void SizeOf(const Node&, Inference& inference) {
  SetTensor(inference, 0, kInt64, {});
  if (inference.wants_contents()) inference.SetContents(0, {inference.input(0).num_elements()});
}

// Reports an entry of a list of sizes that is a number below `lowest`.
bool CheckSizes(const Node& node, Inference& inference, size_t operand, const Dims& sizes,
                int64_t lowest) {
  for (const Dim size : sizes) {
    if (!size.is_number() || size.number() >= lowest) continue;
    inference
        .Fail(absl::StrCat(node.name().name(), " is given the negative size ", size.number(),
                           " in ", Describe(sizes)))
        .About(node.input(operand));
    return false;
  }
  return true;
}

// Reshape. An entry of the target that is 0 at run time copies the input's size, unless `allowzero`
// is set, and one that is -1 takes what is left. So a symbolic entry is the output's size only if
// it is never negative, and is either never 0 or is 0 only when the input's size is.
class Reshaping {
 public:
  Reshaping(const Node& node, Inference& inference, const Dims& target)
      : node_(node),
        inference_(inference),
        data_(inference.input(0)),
        target_(target),
        copies_zero_(node.IntOr("allowzero", 0) == 0) {}

  std::optional<Dims> Sizes() {
    if (!CheckTarget()) return std::nullopt;
    if (inference_.wants_contents()) RecordWhatSuccessImplies();
    Dims dims(target_.size());
    for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = Resolve(axis);
    if (!FillTheRest(dims)) return std::nullopt;
    return dims;
  }

 private:
  bool IsPastInput(size_t axis) const { return data_.has_rank() && axis >= data_.dims().size(); }
  Dim InputSize(size_t axis) const { return DimOrUnknown(data_, static_cast<int64_t>(axis)); }
  bool HasWildcard() const { return std::ranges::count(target_, Dim(-1)) > 0; }

  bool Fail(std::string_view why) {
    inference_
        .Fail(absl::StrCat("Reshape cannot turn ", ToString(data_), " into ", Describe(target_),
                           ": ", why))
        .About(node_.input(1))
        .About(node_.input());
    return false;
  }

  bool CheckTarget() {
    if (!CheckSizes(node_, inference_, 1, target_, -1)) return false;
    if (std::ranges::count(target_, Dim(-1)) > 1) return Fail("only one size may be -1");
    for (size_t axis = 0; axis < target_.size(); ++axis) {
      if (copies_zero_ && target_[axis] == 0 && IsPastInput(axis)) {
        return Fail(absl::StrCat("the 0 copies axis ", axis, ", which the input lacks"));
      }
    }
    return true;
  }

  Dim Resolve(size_t axis) const {
    const Dim entry = target_[axis];
    if (entry.is_number()) {
      if (entry == -1) return {};
      return entry == 0 && copies_zero_ ? InputSize(axis) : entry;
    }
    if (entry.is_unknown()) return {};
    const Dim own = InputSize(axis);
    if (entry == own || inference_.IsPositive(entry)) return entry;
    // With a -1 elsewhere, a negative entry fails.
    if (!HasWildcard() && !IsAtMost(inference_, 0, entry)) return {};
    const auto empties_input = [&](Dim factor) {
      return ExactDiv(own, factor) || inference_.IsPositive(factor);
    };
    const bool zero_is_harmless =
        !copies_zero_ || IsPastInput(axis) || std::ranges::all_of(Factors(entry), empties_input);
    return zero_is_harmless ? entry : Dim();
  }

  // Whether the output's size is at least 1, whichever way the entry is read.
  bool IsPositiveAt(size_t axis) const {
    const Dim entry = target_[axis];
    if (inference_.IsPositive(entry)) return true;
    return copies_zero_ && IsAtMost(inference_, 0, entry) &&
           (IsPastInput(axis) || inference_.IsPositive(InputSize(axis)));
  }

  void RecordWhatSuccessImplies() {
    const bool has_wildcard = HasWildcard();
    bool has_elements = data_.has_rank();
    for (size_t axis = 0; axis < target_.size(); ++axis) {
      // What is left for a -1 is undefined if another size is 0.
      if (has_wildcard || (copies_zero_ && IsPastInput(axis))) {
        const Dim size = Resolve(axis);
        if (size.is_symbolic()) inference_.RequirePositive(size);
      }
      has_elements = has_elements && IsPositiveAt(axis);
    }
    if (!has_elements) return;
    for (const Dim size : data_.dims()) {
      if (size.is_symbolic()) inference_.RequirePositive(size);
    }
  }

  // The number of elements stays, and so does what is left of it without sizes that are not 0.
  void RequireEqualCounts(const Dims& dims) {
    Dim before = data_.num_elements();
    Dim after = Product(dims);
    if (before == after || before.has_generated_symbol() || after.has_generated_symbol()) return;
    for (const Dim size : dims) {
      const std::optional<Dim> rest_before = ExactDiv(before, size);
      const std::optional<Dim> rest_after = ExactDiv(after, size);
      if (!rest_before || !rest_after || !inference_.IsPositive(size)) continue;
      before = *rest_before;
      after = *rest_after;
    }
    RequireEqual(inference_, before, after);
  }

  // One size that is still open follows from the number of elements.
  bool FillTheRest(Dims& dims) {
    const auto open = std::ranges::count_if(dims, &Dim::is_unknown);
    if (!data_.has_rank()) return true;
    if (open == 0) {
      if (inference_.wants_contents()) RequireEqualCounts(dims);
      if (!std::ranges::all_of(dims, &Dim::is_number)) return true;
      const Dim count = data_.num_elements();
      return !Conflict(count, Product(dims)) ||
             Fail(absl::StrCat(ToString(count), " elements are not ", ToString(Product(dims))));
    }
    const auto wildcard = std::ranges::find(target_, Dim(-1));
    const bool has_wildcard = wildcard != target_.end();
    const size_t axis = has_wildcard ? wildcard - target_.begin()
                                     : std::ranges::find_if(dims, &Dim::is_unknown) - dims.begin();
    if (!has_wildcard && open > 1) return true;

    // Sizes on both sides cancel, also those that are unknown but copied.
    Dims above = DimsOf(data_);
    Dims below;
    for (size_t i = 0; i < dims.size(); ++i) {
      if (i == axis) continue;
      if (!has_wildcard && !inference_.IsPositive(dims[i])) return true;
      if (copies_zero_ && target_[i] == 0) {
        above[i] = 1;
      } else {
        below.push_back(dims[i]);
      }
    }
    if (std::ranges::count(dims, Dim(0)) > 0) return true;
    const Dim count = Product(above);
    const Dim divisor = Product(below);
    if (count.is_unknown() || divisor.is_unknown()) return true;
    if (const std::optional<Dim> exact = ExactDiv(count, divisor)) {
      dims[axis] = *exact;
    } else if (!count.is_number() || !divisor.is_number()) {
      dims[axis] = FloorDiv(count, divisor);
    } else if (data_.num_elements().is_number()) {
      return Fail(absl::StrCat(ToString(count), " is not a multiple of ", ToString(divisor)));
    }
    return true;
  }

  const Node& node_;
  Inference& inference_;
  Type data_;
  const Dims& target_;
  bool copies_zero_;
};

// For an operator that keeps the elements and their order.
void SetView(Inference& inference, const Dims& dims) {
  SetTensor(inference, 0, inference.input(0).element_type(), dims);
  if (TracksContents(inference) && SmallShape(dims)) ForwardContents(inference);
}

void Reshape(const Node& node, Inference& inference) {
  if (!CheckRank(node, inference, 1, 1)) return;
  const List target = OperandList(node, inference, 1);
  if (!target.entries || !Flag(node, "allowzero", false)) {
    return SetUnranked(inference, 0, inference.input(0).element_type());
  }
  if (const auto dims = Reshaping(node, inference, *target.entries).Sizes()) {
    SetView(inference, *dims);
  }
}

void Flatten(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  std::optional<int64_t> axis = node.IntOr("axis", 1);
  if (axis < 0 && node.op().version < 11) {
    inference.Fail("Flatten takes a negative axis only from opset 11 on");
    return;
  }
  if (!data.has_rank()) return SetView(inference, {axis == 0 ? Dim(1) : Dim(), Dim()});
  if (axis != data.rank()) axis = CheckAxis(node, inference, *axis, data.rank());
  if (!axis) return;
  SetView(inference, {Product(data.dims().first(*axis)), Product(data.dims().subspan(*axis))});
}

void Squeeze(const Node& node, Inference& inference) {
  if (PassUnranked(inference)) return;
  const Type data = inference.input(0);
  const List list = AttributeOrOperand(node, inference, "axes", 1);
  std::optional<Ints> axes = list.numbers();
  if (!axes) return SetUnranked(inference, 0, data.element_type());
  if (axes->empty()) {
    for (int64_t axis = 0; axis < data.rank(); ++axis) {
      if (ProvablyDifferent(data.dim(axis), 1)) continue;
      // Runtimes disagree on whether an empty list means every axis or none.
      if (data.dim(axis) != 1 || list.is_given) {
        return SetUnranked(inference, 0, data.element_type());
      }
      axes->push_back(axis);
    }
  }
  absl::InlinedVector<bool, 16> dropped(data.rank(), false);
  for (const int64_t given : *axes) {
    const std::optional<int64_t> axis = CheckAxis(node, inference, given, data.rank());
    if (!axis) return;
    dropped[*axis] = true;
    // Exporters guard a Squeeze with an If on the size, so one in a branch may never run.
    if (Conflict(data.dim(*axis), 1) && node.block().owner() == nullptr) {
      inference
          .Fail(absl::StrCat("Squeeze cannot remove axis ", *axis, " of ", ToString(data),
                             ": its size is ", ToString(data.dim(*axis)), ", not 1"))
          .About(node.input());
      return;
    }
    if (Conflict(data.dim(*axis), 1)) return SetUnranked(inference, 0, data.element_type());
  }
  Dims dims;
  for (int64_t axis = 0; axis < data.rank(); ++axis) {
    if (!dropped[axis]) dims.push_back(data.dim(axis));
  }
  SetView(inference, dims);
}

void Unsqueeze(const Node& node, Inference& inference) {
  if (PassUnranked(inference)) return;
  const Type data = inference.input(0);
  const List list = AttributeOrOperand(node, inference, "axes", 1);
  if (!list.entries) return SetUnranked(inference, 0, data.element_type());
  const int64_t rank = data.rank() + std::ssize(*list.entries);
  std::optional<Ints> axes = list.numbers();
  if (!axes) return SetView(inference, Dims(rank));
  if (!CheckAxes(node, inference, *axes, rank)) return;
  std::ranges::sort(*axes);
  Dims dims = DimsOf(data);
  for (const int64_t axis : *axes) dims.insert(dims.begin() + axis, Dim(1));
  SetView(inference, dims);
}

void Transpose(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  const std::span<const int64_t> given = IntsAttribute(node, "perm");
  if (!data.has_rank() && !given.empty()) return SetView(inference, Dims(given.size()));
  if (PassUnranked(inference)) return;
  Ints perm(given.begin(), given.end());
  if (perm.empty()) {
    perm.resize(data.rank());
    std::iota(perm.rbegin(), perm.rend(), 0);
  }
  if (std::ssize(perm) != data.rank() || std::ranges::any_of(perm, [](auto a) { return a < 0; })) {
    inference
        .Fail(absl::StrCat("Transpose's perm [", absl::StrJoin(perm, ","),
                           "] does not list the axes of an input of rank ", data.rank()))
        .About(node.input());
    return;
  }
  if (!CheckAxes(node, inference, perm, data.rank())) return;
  Dims dims;
  for (const int64_t axis : perm) dims.push_back(data.dim(axis));
  SetTensor(inference, 0, data.element_type(), dims);

  const auto contents = TracksContents(inference) ? ContentsOrUnknowns(inference, 0) : std::nullopt;
  if (!contents) return;
  const Ints own = RowMajorStrides(*SmallShape(data.dims()));
  Ints strides;
  for (const int64_t axis : perm) strides.push_back(own[axis]);
  inference.SetContents(0, ReadStrided(*contents, *SmallShape(dims), strides));
}

void Expand(const Node& node, Inference& inference) {
  if (PassUnranked(inference)) return;
  const Type data = inference.input(0);
  const List target = OperandList(node, inference, 1);
  if (!target.entries) return SetUnranked(inference, 0, data.element_type());
  Dims sizes = *target.entries;
  // ONNX Runtime lets a negative size through where the input's is 1 or 0.
  for (int64_t axis = -std::ssize(sizes); axis < 0; ++axis) {
    Dim& size = sizes[sizes.size() + axis];
    const Dim own = DimOrUnknown(data, axis);
    if (size.is_number() && size.number() < 0 && !(own.is_number() && own.number() > 1)) {
      size = Dim();
    }
  }
  Dims dims = DimsOf(data);
  if (const std::optional<int64_t> axis = BroadcastInto(dims, sizes)) {
    inference
        .Fail(absl::StrCat("Expand cannot broadcast ", ToString(data), " to ", Describe(sizes),
                           ": sizes ", ToString(DimOrUnknown(data, *axis)), " and ",
                           ToString(sizes[sizes.size() + *axis]), " differ"))
        .About(node.input(1))
        .About(node.input());
    return;
  }
  SetTensor(inference, 0, data.element_type(), dims);
  const std::optional<Ints> shape = TracksContents(inference) ? SmallShape(dims) : std::nullopt;
  if (auto contents = shape ? BroadcastContents(inference, 0, *shape) : std::nullopt) {
    inference.SetContents(0, *std::move(contents));
  }
}

void Tile(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  const List repeats = OperandList(node, inference, 1);
  if (!data.has_rank() && repeats.entries) return SetView(inference, Dims(repeats.entries->size()));
  if (PassUnranked(inference)) return;
  Dims dims = repeats.entries.value_or(Dims(data.rank()));
  if (std::ssize(dims) != data.rank()) {
    inference
        .Fail(absl::StrCat("Tile has ", dims.size(), " repeats for an input of rank ", data.rank()))
        .About(node.input(1))
        .About(node.input());
    return;
  }
  if (!CheckSizes(node, inference, 1, dims, 0)) return;
  for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = dims[axis] * data.dim(axis);
  SetTensor(inference, 0, data.element_type(), dims);
}

void ConstantOfShape(const Node& node, Inference& inference) {
  const Attribute* value = node.FindAttribute("value");
  const ElementType element = value != nullptr ? value->AsTensor().element_type() : kFloat32;
  const List sizes = OperandList(node, inference, 0);
  if (!sizes.entries) return SetUnranked(inference, 0, element);
  if (!CheckSizes(node, inference, 0, *sizes.entries, 0)) return;
  SetTensor(inference, 0, element, *sizes.entries);

  if (!inference.wants_contents() || !(IsSignedInteger(element) || element == kBool)) return;
  const std::optional<Ints> shape = SmallShape(*sizes.entries);
  if (!shape || value->AsTensor().size() != 1) return;
  inference.SetContents(0, Contents(*CountElements(*shape), value->AsTensor().IntAt(0)));
}

// A bound of a Range. For floats, only small whole numbers: with others, runtimes round
// differently.
Dim RangeBound(const Inference& inference, size_t operand) {
  const Tensor* tensor = inference.constant(operand);
  if (tensor == nullptr || !IsFloat(tensor->element_type())) {
    return ScalarOperand(inference, operand);
  }
  if (tensor->size() != 1) return {};
  const double value = tensor->DoubleAt(0);
  if (std::abs(value) > 0x1p22 || value != std::trunc(value)) return {};
  return static_cast<int64_t>(value);
}

void Range(const Node&, Inference& inference) {
  const Dim start = RangeBound(inference, 0);
  const Dim limit = RangeBound(inference, 1);
  const Dim step = RangeBound(inference, 2);
  Dim length;
  if (inference.IsPositive(step)) {
    length = CeilDiv(Larger(inference, limit - start, 0), step);
  } else if (inference.IsPositive(-step)) {
    length = CeilDiv(Larger(inference, start - limit, 0), -step);
  }
  SetTensor(inference, 0, inference.input(0).element_type(), Dims{length});
  if (!TracksContents(inference) || !SmallShape(Dims{length})) return;
  Contents contents;
  for (int64_t i = 0; i < length.number(); ++i) contents.push_back(start + step * i);
  inference.SetContents(0, std::move(contents));
}

constexpr ShapeRule kReshapingRules[] = {
    {"Shape", ShapeOf},       {"Size", SizeOf},
    {"Reshape", Reshape},     {"Flatten", Flatten},
    {"Squeeze", Squeeze},     {"Unsqueeze", Unsqueeze},
    {"Transpose", Transpose}, {"Expand", Expand},
    {"Tile", Tile},           {"ConstantOfShape", ConstantOfShape},
    {"Range", Range},
};

}  // namespace

std::span<const ShapeRule> ReshapingRules() { return kReshapingRules; }

}  // namespace tenon::onnx::shapes

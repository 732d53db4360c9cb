// Operators that join tensors or pick parts of them.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "lib/onnx/shapes/helpers.h"

namespace tenon::onnx::shapes {
namespace {

// The axes that a Slice or Pad names, or the first `count` if it names none.
std::optional<Ints> AxesOrFirst(const List& list, size_t count) {
  if (list.is_given) return list.numbers();
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// Concat.

// Of two operands that disagree, the one that fewer of the others side with. On a tie, the first
// one if it has the higher rank: exporters add axes by mistake more often than they drop them.
std::pair<size_t, size_t> OddRankFirst(const Node& node, const Inference& inference, size_t a,
                                       size_t b) {
  const auto support = [&](size_t operand) {
    int64_t count = 0;
    const int64_t rank = inference.input(operand).rank();
    for (size_t i = 0; i < node.num_inputs(); ++i) {
      count += inference.input(i).has_rank() && inference.input(i).rank() == rank ? 1 : 0;
    }
    return std::pair(count, -rank);
  };
  return support(a) < support(b) ? std::pair(a, b) : std::pair(b, a);
}

void ConcatContents(const Node& node, Inference& inference, const Dims& dims, int64_t axis) {
  const std::optional<Ints> shape = TracksContents(inference) ? SmallShape(dims) : std::nullopt;
  if (!shape) return;
  std::vector<Contents> parts;
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    std::optional<Contents> part = ContentsOrUnknowns(inference, i);
    if (!part) return;
    parts.push_back(*std::move(part));
  }
  const int64_t rows = *CountElements(std::span(*shape).first(axis));
  Contents joined;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Contents& part : parts) {
      const int64_t width = std::ssize(part) / rows;
      joined.insert(joined.end(), part.begin() + row * width, part.begin() + (row + 1) * width);
    }
  }
  inference.SetContents(0, std::move(joined));
}

// Whether `tensor` has elements in every run in which `other` has.
bool IsNoEmptier(const Inference& inference, Type tensor, Type other) {
  return IsAlwaysEmpty(other) || std::ranges::all_of(tensor.dims(), [&](Dim size) {
           return std::ranges::count(other.dims(), size) > 0 || inference.IsPositive(size);
         });
}

// ONNX Runtime looks at no size of an empty operand but that along the axis. The others, and the
// rank, are those of the first operand with elements, or else of the first.
std::optional<Dims> SizesOfLeadingOperand(const Node& node, Inference& inference, int64_t axis,
                                          size_t start, size_t step) {
  std::optional<Dims> dims;
  for (size_t i = start; i < node.num_inputs(); i += step) {
    const Type type = inference.input(i);
    if (!IsNeverEmpty(inference, type)) continue;
    if (!dims) dims = DimsOf(type);
    for (int64_t a = 0; a < type.rank(); ++a) {
      if (a != axis) RequireEqual(inference, (*dims)[a], type.dim(a));
      (*dims)[a] = Unify((*dims)[a], type.dim(a));
    }
  }
  const Type first = inference.input(start);
  if (dims || !first.has_rank()) return dims;
  dims = DimsOf(first);
  for (size_t i = start + step; i < node.num_inputs(); i += step) {
    const Type type = inference.input(i);
    if (!type.has_rank()) return std::nullopt;
    if (IsNoEmptier(inference, first, type)) continue;
    std::ranges::transform(*dims, type.dims(), dims->begin(),
                           [](Dim a, Dim b) { return a == b ? a : Dim(); });
  }
  return dims;
}

// Beside one with elements, an empty operand that has a length along the axis would leave its part
// of the result unwritten.
bool CheckNoGap(const Node& node, Inference& inference, int64_t axis, size_t first, size_t step) {
  std::optional<size_t> gap;
  bool has_elements = false;
  for (size_t i = first; i < node.num_inputs(); i += step) {
    const Type type = inference.input(i);
    if (IsAlwaysEmpty(type) && Conflict(type.dim(axis), 0)) gap = i;
    has_elements |= Conflict(type.num_elements(), 0);
  }
  if (!gap || !has_elements) return true;
  inference
      .Fail(absl::StrCat("Concat along axis ", axis,
                         " needs equal sizes on the other axes, but input ", *gap, " is the empty ",
                         ToString(inference.input(*gap))))
      .About(node.input(*gap));
  return false;
}

void Concat(const Node& node, Inference& inference) {
  ElementType element = ElementType::kUnknown;
  for (size_t i = 0; i < node.num_inputs() && element == ElementType::kUnknown; ++i) {
    element = inference.input(i).element_type();
  }
  const int64_t axis = node.IntOr("axis", 0);
  const std::optional<Dims> dims = JoinedSizes(node, inference, axis);
  SetTensorOrUnranked(inference, 0, element, dims);
  if (dims) ConcatContents(node, inference, *dims, axis < 0 ? axis + std::ssize(*dims) : axis);
}

// Split.

std::optional<Dims> SplitSizes(const Node& node, Inference& inference, Dim length) {
  const auto parts = static_cast<int64_t>(node.num_outputs());
  const List given = AttributeOrOperand(node, inference, "split", 1);
  if (given.is_given && !given.entries) return Dims(parts);
  if (given.is_given && !given.entries->empty()) {
    const Dims& sizes = *given.entries;
    // A sum that overflows would be unknown, and so in no conflict.
    const auto is_outside = [&](Dim size) {
      return size.is_number() &&
             (size.number() < 0 || (length.is_number() && size.number() > length.number()));
    };
    if (std::ssize(sizes) == parts && std::ranges::none_of(sizes, is_outside) &&
        !Conflict(length, std::accumulate(sizes.begin(), sizes.end(), Dim(0)))) {
      return sizes;
    }
    inference
        .Fail(absl::StrCat("Split cannot cut a size of ", ToString(length), " into ", parts,
                           " outputs of sizes ", Describe(sizes)))
        .About(node.input());
    return std::nullopt;
  }
  const bool may_be_uneven = node.FindAttribute("num_outputs") != nullptr;
  Dims sizes(parts, may_be_uneven ? CeilDiv(length, parts) : FloorDiv(length, parts));
  if (may_be_uneven) sizes.back() = length - sizes.front() * (parts - 1);
  if (!length.is_number() ||
      (may_be_uneven ? IsAtMost(inference, 0, sizes.back()) : Mod(length, parts) == 0)) {
    return sizes;
  }
  // ONNX's own definition of AffineGrid has such a Split in a branch that is never taken.
  if (may_be_uneven && node.block().owner() != nullptr) return Dims(parts);
  inference
      .Fail(absl::StrCat("Split cannot cut a size of ", ToString(length), " into ", parts,
                         " equal parts"))
      .About(node.input());
  return std::nullopt;
}

void Split(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  if (!data.has_rank()) {
    for (size_t i = 0; i < node.num_outputs(); ++i) SetUnranked(inference, i, data.element_type());
    return;
  }
  const std::optional<int64_t> axis =
      CheckAxis(node, inference, node.IntOr("axis", 0), data.rank());
  const auto sizes = axis ? SplitSizes(node, inference, data.dim(*axis)) : std::nullopt;
  if (!sizes) return;
  const auto contents = TracksContents(inference) && std::ranges::all_of(*sizes, &Dim::is_number)
                            ? ContentsOrUnknowns(inference, 0)
                            : std::nullopt;
  Dims dims = DimsOf(data);
  int64_t start = 0;
  for (size_t i = 0; i < sizes->size(); ++i) {
    dims[*axis] = (*sizes)[i];
    SetTensor(inference, i, data.element_type(), dims);
    if (!contents) continue;
    const Ints strides = RowMajorStrides(*SmallShape(data.dims()));
    inference.SetContents(
        i, ReadStrided(*contents, *SmallShape(dims), strides, start * strides[*axis]));
    start += dims[*axis].number();
  }
}

// Slice.

// Exporters write "to the end" as the largest 64-bit or 32-bit integer. No axis is that long.
constexpr int64_t kFar = std::numeric_limits<int32_t>::max();
bool IsFarAhead(Dim bound) { return bound.is_number() && bound.number() >= kFar; }
bool IsFarBack(Dim bound) { return bound.is_number() && bound.number() <= -kFar; }

struct Interval {
  Dim first;
  Dim length;
};

Interval SliceNumbers(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (size <= 0) return {0, 0};
  if (start < 0) start += size;
  if (end < 0) end += size;
  const int64_t last = step > 0 ? size : size - 1;
  start = std::clamp<int64_t>(start, 0, last);
  end = std::clamp<int64_t>(end, step > 0 ? 0 : -1, last);
  const int64_t distance = step > 0 ? end - start : start - end;
  return {start, distance <= 0 ? 0 : 1 + std::abs((distance - 1) / step)};
}

Dim SliceForward(const Inference& inference, Dim size, Dim start, Dim end) {
  const auto is_from_front = [&](Dim bound) { return IsAtMost(inference, 0, bound); };
  const auto is_from_back = [&](Dim bound) { return IsAtMost(inference, bound, -1); };
  if (IsFarAhead(start) || IsFarBack(end)) return 0;
  if (IsFarBack(start)) start = 0;

  Dim stop;
  if (IsFarAhead(end) || end == size) {
    stop = size;
  } else if (is_from_front(end)) {
    stop = Smaller(inference, end, size);
  } else if (is_from_back(end)) {
    stop = size + end;
  }
  if (start == 0 && stop == size) return size;
  if (is_from_front(start)) return Larger(inference, stop - start, 0);
  if (!is_from_back(start)) return {};
  if (stop == size) return Smaller(inference, -start, size);
  return Larger(inference, stop - Larger(inference, size + start, 0), 0);
}

Interval SliceAxis(const Inference& inference, Dim size, Dim start, Dim end, Dim step) {
  if (!step.is_number()) return {};
  // Going backward to the largest integer is empty by the standard, and all for ONNX Runtime.
  if (step.number() < 0 && IsFarAhead(end)) return {};
  if (size.is_number() && start.is_number() && end.is_number()) {
    return SliceNumbers(size.number(), start.number(), end.number(), step.number());
  }
  if (step.number() > 0) return {{}, CeilDiv(SliceForward(inference, size, start, end), step)};
  if ((start == -1 || IsFarAhead(start)) && IsFarBack(end)) return {{}, CeilDiv(size, -step)};
  return {};
}

void Slice(const Node& node, Inference& inference) {
  if (PassUnranked(inference)) return;
  const Type data = inference.input(0);
  const List starts = AttributeOrOperand(node, inference, "starts", 1);
  const List ends = AttributeOrOperand(node, inference, "ends", 2);
  const List named = AttributeOrOperand(node, inference, "axes", 3);
  const List steps = OperandList(node, inference, 4);
  std::optional<Ints> axes = named.is_given || starts.entries
                                 ? AxesOrFirst(named, starts.entries ? starts.entries->size() : 0)
                                 : std::nullopt;
  if (!axes) return SetTensor(inference, 0, data.element_type(), Dims(data.rank()));
  if (!CheckAxes(node, inference, *axes, data.rank())) return;
  for (const List* list : {&starts, &ends, &steps}) {
    if (!list->entries || list->entries->size() == axes->size()) continue;
    inference.Fail(absl::StrCat("Slice's lists differ in length: ", list->entries->size(), " and ",
                                axes->size()));
    return;
  }

  const auto contents = TracksContents(inference) ? ContentsOrUnknowns(inference, 0) : std::nullopt;
  Ints strides = contents ? RowMajorStrides(*SmallShape(data.dims())) : Ints(data.rank());
  Dim offset = 0;
  Dims dims = DimsOf(data);
  for (size_t i = 0; i < axes->size(); ++i) {
    const auto entry = [&](const List& list) { return list.entries ? (*list.entries)[i] : Dim(); };
    const int64_t axis = (*axes)[i];
    const Dim step = steps.is_given ? entry(steps) : 1;
    if (step == 0) {
      inference.Fail(absl::StrCat("Slice's step on axis ", axis, " is 0")).About(node.input(4));
      return;
    }
    const Interval taken = SliceAxis(inference, dims[axis], entry(starts), entry(ends), step);
    dims[axis] = taken.length;
    offset = taken.first.is_number() ? offset + taken.first * strides[axis] : Dim();
    if (offset.is_number() && taken.length.number() > 1) strides[axis] *= step.number();
  }
  SetTensor(inference, 0, data.element_type(), dims);
  if (!contents || !offset.is_number()) return;
  inference.SetContents(0, ReadStrided(*contents, *SmallShape(dims), strides, offset.number()));
}

// Gathers. An index that is out of range is no contradiction here: the folder warns of it.

void GatherContents(Inference& inference, const Dims& dims, int64_t axis) {
  if (!TracksContents(inference) || !SmallShape(dims)) return;
  const std::optional<Contents> data = ContentsOrUnknowns(inference, 0);
  const std::optional<Contents> indices = data ? ContentsOrUnknowns(inference, 1) : std::nullopt;
  if (!indices) return;
  const Ints shape = *SmallShape(inference.input(0).dims());
  const int64_t size = shape[axis];
  const int64_t inner = RowMajorStrides(shape)[axis];
  const int64_t rows = *CountElements(std::span(shape).first(axis));
  Contents picked;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Dim index : *indices) {
      if (!index.is_number() || index.number() < -size || index.number() >= size) return;
      const auto first = data->begin() + (row * size + (index.number() + size) % size) * inner;
      picked.insert(picked.end(), first, first + inner);
    }
  }
  inference.SetContents(0, std::move(picked));
}

void Gather(const Node& node, Inference& inference) {
  if (PassUnranked(inference)) return;
  const Type data = inference.input(0);
  const Type indices = inference.input(1);
  const std::optional<int64_t> axis =
      CheckAxis(node, inference, node.IntOr("axis", 0), data.rank());
  if (!axis) return;
  if (!indices.has_rank()) return SetUnranked(inference, 0, data.element_type());
  Dims dims = DimsOf(data);
  dims.insert(dims.erase(dims.begin() + *axis), indices.dims().begin(), indices.dims().end());
  SetTensor(inference, 0, data.element_type(), dims);
  if (inference.wants_contents() && data.dim(*axis).is_symbolic() &&
      inference.IsPositive(indices.num_elements())) {
    inference.RequirePositive(data.dim(*axis));
  }
  GatherContents(inference, dims, *axis);
}

void GatherElements(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  const Type indices = inference.input(1);
  if (data.has_rank() && !(CheckRank(node, inference, 1, data.rank()) &&
                           CheckAxis(node, inference, node.IntOr("axis", 0), data.rank()))) {
    return;
  }
  if (!indices.has_rank()) return SetUnranked(inference, 0, data.element_type());
  SetTensor(inference, 0, data.element_type(), indices.dims());
}

void GatherND(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  const Type indices = inference.input(1);
  const Dim depth = DimOrUnknown(indices, -1) + node.IntOr("batch_dims", 0);
  if (!data.has_rank() || !depth.is_number()) return SetUnranked(inference, 0, data.element_type());
  if (depth.number() < 0 || depth.number() > data.rank()) {
    inference
        .Fail(absl::StrCat("GatherND indexes ", depth.number(), " axes of an input of rank ",
                           data.rank()))
        .About(node.input(1))
        .About(node.input());
    return;
  }
  Dims dims(indices.dims().begin(), indices.dims().end() - 1);
  dims.insert(dims.end(), data.dims().begin() + depth.number(), data.dims().end());
  SetTensor(inference, 0, data.element_type(), dims);
}

void Pad(const Node& node, Inference& inference) {
  if (PassUnranked(inference)) return;
  const Type data = inference.input(0);
  std::optional<Ints> axes = AxesOrFirst(OperandList(node, inference, 3), data.rank());
  if (!axes) return SetTensor(inference, 0, data.element_type(), Dims(data.rank()));
  if (!CheckAxes(node, inference, *axes, data.rank())) return;
  const size_t count = axes->size();
  const Dims pads =
      AttributeOrOperand(node, inference, "pads", 1).entries.value_or(Dims(2 * count));
  if (pads.size() != 2 * count) {
    inference
        .Fail(absl::StrCat("Pad needs ", 2 * count, " pads for ", count, " axes, but has ",
                           pads.size()))
        .About(node.input());
    return;
  }
  Dims dims = DimsOf(data);
  for (size_t i = 0; i < count; ++i) {
    Dim& size = dims[(*axes)[i]];
    size = size + pads[i] + pads[count + i];
    if (size.is_number() && size.number() < 0) {
      inference
          .Fail(absl::StrCat("Pad by ", Describe(pads), " removes more than all of axis ",
                             (*axes)[i], " of ", ToString(data)))
          .About(node.input());
      return;
    }
  }
  SetTensor(inference, 0, data.element_type(), dims);
}

void OneHot(const Node& node, Inference& inference) {
  const Type indices = inference.input(0);
  const ElementType element = inference.input(2).element_type();
  if (!indices.has_rank()) return SetUnranked(inference, 0, element);
  const auto axis = CheckAxis(node, inference, node.IntOr("axis", -1), indices.rank() + 1);
  if (!axis) return;
  Dim depth = ScalarOperand(inference, 1);
  const Tensor* constant = inference.constant(1);
  if (constant != nullptr && IsFloat(constant->element_type()) && constant->size() == 1) {
    const double value = constant->DoubleAt(0);
    if (value >= 0 && value < kFar) depth = static_cast<int64_t>(value);
  }
  Dims dims = DimsOf(indices);
  dims.insert(dims.begin() + *axis, IsAtMost(inference, 0, depth) ? depth : Dim());
  SetTensor(inference, 0, element, dims);
}

void Compress(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  if (node.FindAttribute("axis") == nullptr) {
    return SetTensor(inference, 0, data.element_type(), Dims(1));
  }
  if (PassUnranked(inference)) return;
  const std::optional<int64_t> axis =
      CheckAxis(node, inference, node.IntOr("axis", 0), data.rank());
  if (!axis) return;
  Dims dims = DimsOf(data);
  dims[*axis] = Dim();
  SetTensor(inference, 0, data.element_type(), dims);
}

void NonZero(const Node&, Inference& inference) {
  const Type data = inference.input(0);
  // For a scalar, the standard has no rows and ONNX Runtime has one.
  const Dim rows = data.has_rank() && data.rank() > 0 ? Dim(data.rank()) : Dim();
  SetTensor(inference, 0, ElementType::kInt64, Dims{rows, Dim()});
}

constexpr ShapeRule kIndexingRules[] = {
    {"Concat", Concat},
    {"Split", Split},
    {"Slice", Slice},
    {"Gather", Gather},
    {"GatherElements", GatherElements},
    {"GatherND", GatherND},
    {"Pad", Pad},
    {"OneHot", OneHot},
    {"Compress", Compress},
    {"NonZero", NonZero},
};

}  // namespace

std::optional<Dims> JoinedSizes(const Node& node, Inference& inference, int64_t axis, size_t first,
                                size_t step) {
  std::optional<size_t> ranked;
  for (size_t i = first; i < node.num_inputs(); i += step) {
    const Type type = inference.input(i);
    if (!type.has_rank()) continue;
    if (!ranked) ranked = i;
    if (type.rank() == inference.input(*ranked).rank()) continue;
    const auto [odd, other] = OddRankFirst(node, inference, *ranked, i);
    inference
        .Fail(absl::StrCat("Concat's inputs differ in rank: input ", odd, " has rank ",
                           inference.input(odd).rank(), " and input ", other, " has rank ",
                           inference.input(other).rank()))
        .About(node.input(odd));
    return std::nullopt;
  }
  if (!ranked) return std::nullopt;
  const int64_t rank = inference.input(*ranked).rank();
  const std::optional<int64_t> along = CheckAxis(node, inference, axis, rank);
  if (!along || !CheckNoGap(node, inference, *along, first, step)) return std::nullopt;

  Dims dims(rank);
  bool sizes_differ = false;
  Dim length = 0;
  for (size_t i = first; i < node.num_inputs(); i += step) {
    length = length + DimOrUnknown(inference.input(i), *along);
  }
  for (size_t i = first; i < node.num_inputs(); i += step) {
    const Type type = inference.input(i);
    sizes_differ |= !type.has_rank();
    for (int64_t a = 0; type.has_rank() && a < rank; ++a) {
      sizes_differ |= a != *along && type.dim(a) != inference.input(*ranked).dim(a);
      if (IsAlwaysEmpty(type)) continue;
      if (a != *along && Conflict(dims[a], type.dim(a))) {
        inference
            .Fail(absl::StrCat("Concat along axis ", *along, " needs equal sizes on axis ", a,
                               ", but input ", i, " has ", ToString(type.dim(a)),
                               " and an earlier one has ", ToString(dims[a])))
            .About(node.input(i));
        return std::nullopt;
      }
      dims[a] = Unify(dims[a], type.dim(a));
    }
  }
  std::optional<Dims> joined = sizes_differ
                                   ? SizesOfLeadingOperand(node, inference, *along, first, step)
                                   : DimsOf(inference.input(first));
  if (joined) (*joined)[*along] = length;
  return joined;
}

std::span<const ShapeRule> IndexingRules() { return kIndexingRules; }

}  // namespace tenon::onnx::shapes

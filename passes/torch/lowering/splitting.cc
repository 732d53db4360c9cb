// Operators that take a list of tensors, or give one.

#include <algorithm>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// More pieces than this make a sequence.
constexpr int64_t kMaxPieces = 1024;

Exprs PromotedItems(Call& c) {
  Exprs items = c.Items("tensors");
  ElementType type = kUnknown;
  for (const Expr& item : items) type = PromoteTypes(type, item.element());
  for (Expr& item : items) item = item.Cast(type);
  return items;
}

Expr JoinSequence(Call& c, bool is_stack) {
  const Expr joined = c.WholeList("tensors").Op(
      kConcatFromSequence, {}, {{"axis", c.Int("dim")}, {"new_axis", is_stack ? 1 : 0}});
  const Type item = c.ItemType("tensors");
  if (!item.has_rank()) return joined;
  std::vector<Dim> dims(item.dims().begin(), item.dims().end());
  const auto axis = NormalizeAxis(c.Int("dim"), item.rank() + (is_stack ? 1 : 0));
  Require(axis.has_value(), "its axis is out of range");
  if (is_stack) dims.emplace(dims.begin() + *axis);
  dims[*axis] = Dim();
  return joined.Known(item.WithDims(dims));
}

Expr Cat(Call& c) {
  if (!c.HasKnownLength("tensors")) return JoinSequence(c, false);
  Exprs items = PromotedItems(c);
  // PyTorch lets a tensor of shape [0] go with any other, and no other vector with a matrix.
  const bool has_matrix = std::ranges::any_of(
      items, [](const Expr& item) { return item.has_rank() && item.rank() > 1; });
  const auto is_nothing = [&](const Expr& item) {
    return item.has_rank() && item.rank() == 1 &&
           (item.dim(0) == 0 || (has_matrix && item.may_be_empty()));
  };
  if (!items.empty() && std::ranges::all_of(items, is_nothing)) return items[0];
  std::erase_if(items, is_nothing);
  return Concat(items, c.Int("dim"));
}

Expr Stack(Call& c) {
  if (!c.HasKnownLength("tensors")) return JoinSequence(c, true);
  Exprs items = PromotedItems(c);
  for (Expr& item : items) item = item.Unsqueeze({item.AnyAxis(c.Int("dim"), 1)});
  return Concat(items, c.Int("dim"));
}

// The first two axes are added in front, and the third at the end.
Expr WithRank(const Expr& x, int64_t least) {
  const Expr front = x.Unsqueeze(Sequential(std::min<int64_t>(least, 2) - x.rank()));
  return front.Trailing(least - front.rank());
}

Expr StackAlong(Call& c) {
  const std::string_view name = c.name();
  Exprs items = PromotedItems(c);
  for (Expr& item : items) {
    item = name == "column_stack" ? item.Trailing(2 - item.rank())
                                  : WithRank(item, name == "hstack"   ? 1
                                                   : name == "vstack" ? 2
                                                                      : 3);
  }
  if (name == "dstack") return Concat(items, 2);
  return Concat(items, name == "vstack" || items.empty() || items[0].rank() == 1 ? 0 : 1);
}

Exprs SplitInto(const Expr& x, int64_t axis, const Exprs& sizes) {
  if (sizes.size() <= 1) return Exprs(sizes.size(), x);
  const Expr all = Concat(sizes);
  const Tensor* constant = all.value()->constant_tensor();
  if (constant != nullptr) {
    return x.MultiOp(kSplit, {}, {{"axis", x.AnyAxis(axis)}, {"split", constant->ToInts()}},
                     sizes.size());
  }
  Exprs pieces;
  Expr start = x.Ints({0});
  for (const Expr& size : sizes) {
    const Expr end = start + size;
    pieces.push_back(x.Slice(axis, std::exchange(start, end), end));
  }
  return pieces;
}

// What is known of a piece.
Expr AsSequenceOf(const Expr& sequence, const Expr& x, int64_t axis, bool keeps_axis) {
  if (!x.has_rank()) return sequence;
  std::vector<Dim> dims(x.type().dims().begin(), x.type().dims().end());
  dims[x.Axis(axis)] = Dim();
  if (!keeps_axis) dims.erase(dims.begin() + x.Axis(axis));
  return sequence.Known(x.builder().context().ListType(x.type().WithDims(dims)));
}

// Of an empty axis PyTorch makes one piece, where SplitToSequence by a single size makes none.
Expr PieceSizes(const Expr& x, int64_t axis, const Expr& size) {
  if (x.dim(axis).lower_bound() > 0) return size.Scalar();
  const Expr length = x.Size(axis);
  const Expr end = Maximum(length, length.Like(1)).Scalar();
  return Minimum(length - end.Like(0).Op(kRange, {end, size.Scalar()}), size);
}

// Pieces of `size`, and a last one with the rest.
Expr SplitBySize(Call& c, const Expr& size) {
  const Expr x = c["self"];
  const int64_t axis = x.AnyAxis(c.Int("dim"));
  std::optional<int64_t> count = UnpackedLength(c);
  if (size.integer() > 0 && x.dim(axis).is_number()) {
    count = Max(CeilDiv(x.dim(axis), *size.integer()), 1).number();
  }
  if (!count || *count > kMaxPieces || *count == 0) {
    return AsSequenceOf(x.Op(kSplitToSequence, {PieceSizes(x, axis, size)}, {{"axis", axis}}), x,
                        axis, true);
  }
  Exprs sizes(*count - 1, size);
  const Expr rest = x.Size(axis) - size * static_cast<double>(*count - 1);
  if (x.dim(axis).is_number() || !size.integer()) {
    sizes.push_back(rest);
    return c.List(SplitInto(x, axis, sizes));
  }
  // With another number of pieces PyTorch fails to unpack them. An index of 1 fails here too.
  const Expr is_other = Less(size, rest) | Less(rest, rest.Like(*count > 1 ? 1 : 0));
  sizes.push_back(rest.Gather(0, is_other.Cast(kInt64)));
  return c.List(*count > 1 ? SplitInto(x, axis, sizes)
                           : Exprs{x.Slice(axis, x.Ints({0}), sizes[0])});
}

Expr Split(Call& c) {
  if (!c.IsList("split_size|split_sizes"))
    return SplitBySize(c, c["split_size|split_sizes"].Single());
  const int64_t axis = c["self"].AnyAxis(c.Int("dim"));
  if (!c.HasKnownLength("split_size|split_sizes")) {
    return AsSequenceOf(
        c["self"].Op(kSplitToSequence, {c.WholeList("split_size|split_sizes")}, {{"axis", axis}}),
        c["self"], axis, true);
  }
  Exprs sizes = c.Items("split_size|split_sizes");
  for (Expr& size : sizes) size = size.Single();
  return c.List(SplitInto(c["self"], axis, sizes));
}

Expr Unbind(Call& c) {
  const Expr x = c["self"];
  const int64_t axis = x.AnyAxis(c.Int("dim"));
  const std::optional<int64_t> count =
      x.dim(axis).is_number() ? x.static_size(axis) : UnpackedLength(c);
  if (!count || *count > kMaxPieces) {
    return AsSequenceOf(x.Op(kSplitToSequence, {}, {{"axis", axis}, {"keepdims", 0}}), x, axis,
                        false);
  }
  // Split fails if the size is another than the trace has built in; Gather would not.
  Exprs pieces = SplitInto(x, axis, Exprs(*count, x.Ints({1})));
  for (Expr& piece : pieces) piece = piece.Squeeze({axis});
  return c.List(pieces);
}

Expr TensorSplit(Call& c, int64_t axis) {
  constexpr Arg kSections("sections|tensor_indices_or_sections");
  Require(!c.IsTensor(kSections) || c[kSections].is_scalar(),
          "a tensor of indices is not supported");
  const Expr x = c["self"];
  Exprs cuts = {x.Ints({0})};
  if (c.IsList("indices")) {
    for (const Expr& cut : c.Items("indices")) cuts.push_back(cut);
  } else {
    Require(c.Int(kSections) > 0 && c.Int(kSections) <= kMaxPieces,
            "the number of sections is out of range");
    const Expr size = x.Size(axis);
    for (int64_t i = 1; i < c.Int(kSections); ++i) {
      cuts.push_back(size / c[kSections] * x.Ints({i}) +
                     Minimum(Remainder(size, c[kSections]), x.Ints({i})));
    }
  }
  cuts.push_back(x.Ints({kToTheEnd}));
  Exprs pieces;
  for (size_t i = 1; i < cuts.size(); ++i) pieces.push_back(x.Slice(axis, cuts[i - 1], cuts[i]));
  return c.List(pieces);
}

Expr Broadcast(Call& c, Exprs items) {
  Require(!items.empty(), "its list is empty");
  Expr widest = items[0];
  for (size_t i = 1; i < items.size(); ++i) widest = widest.Expand(items[i].ShapeOf());
  for (Expr& item : items) item = item.Expand(widest.ShapeOf());
  return c.List(items);
}

Exprs Meshgrid(Exprs items, bool is_cartesian) {
  const int64_t count = std::ssize(items);
  Shape axis_of = Sequential(count);
  if (is_cartesian && count > 1) std::swap(axis_of[0], axis_of[1]);
  Exprs sizes(count);
  for (int64_t i = 0; i < count; ++i) {
    const Expr line = items[i].rank() == 0 ? items[i].Single() : items[i];
    sizes[axis_of[i]] = line.Size(0);
    Shape others = Sequential(count);
    std::erase(others, axis_of[i]);
    items[i] = line.Unsqueeze(others);
  }
  for (Expr& item : items) item = item.Expand(Concat(sizes));
  return items;
}

Expr BlockDiagonal(Call& c) {
  Exprs blocks = PromotedItems(c);
  Expr before = c.Constant(Tensor::Vector(Shape{0}));
  Expr after = before;
  for (Expr& block : blocks) {
    block = WithRank(block, 2);
    after = after + block.Size(1);
  }
  for (Expr& block : blocks) {
    const Expr width = block.Size(1);
    const auto zeros = [&](const Expr& n) {
      return block.Like(0).Fill(Concat({block.Size(0), n}));
    };
    after = after - width;
    block = Concat({zeros(before), block, zeros(after)}, 1);
    before = before + width;
  }
  return Concat(blocks);
}

}  // namespace

Exprs SplitEvenly(const Expr& x, int64_t axis, int64_t count) {
  return SplitInto(x, axis, Exprs(count, x.Size(axis) / static_cast<double>(count)));
}

void AddSplitting(Lowerings& table) {
  table.Add("cat", Cat);
  table.Add("stack", Stack);
  table.Add("hstack vstack dstack column_stack", StackAlong);
  table.Add("split split_with_sizes unsafe_split", Split);
  table.Add("chunk unsafe_chunk", [](Call& c) {
    return SplitBySize(c, (c["self"].Size(c.Int("dim")) + (c["chunks"] - 1)) / c["chunks"]);
  });
  table.Add("unbind", Unbind);
  table.Add("tensor_split hsplit vsplit dsplit", [](Call& c) {
    if (c.name() == "hsplit") return TensorSplit(c, c["self"].rank() == 1 ? 0 : 1);
    return TensorSplit(c, c.Int("dim", c.name() == "vsplit" ? 0 : 2));
  });
  table.Add("atleast_1d atleast_2d atleast_3d", [](Call& c) {
    const int64_t least = c.name()[c.name().size() - 2] - '0';
    if (!c.IsList("self")) return WithRank(c["self"], least);
    Exprs items = c.Items("tensors");
    for (Expr& item : items) item = WithRank(item, least);
    return c.List(items);
  });
  table.Add("block_diag", BlockDiagonal);
  table.Add("broadcast_tensors", [](Call& c) { return Broadcast(c, c.Items("tensors")); });
  table.Add("meshgrid", [](Call& c) {
    return c.List(Meshgrid(c.Items("tensors"), c.String("indexing") == "xy"));
  });
  table.Add("cartesian_prod", [](Call& c) {
    Exprs columns = Meshgrid(c.Items("tensors"), false);
    if (columns.size() == 1) return columns[0];
    for (Expr& column : columns) column = column.Flat().Trailing(1);
    return Concat(columns, 1);
  });
}

}  // namespace tenon::torch

// Convolution, pooling and padding.

#include <algorithm>

#include "passes/torch/lowering/lowering.h"

namespace tenon::torch {

using namespace onnx;
using enum ElementType;

namespace {

// The 2 of "max_pool2d".
int64_t SpatialAxes(const Call& c) { return c.name()[c.name().find_first_of("123")] - '0'; }

Shape Joined(Shape begins, const Shape& ends) {
  begins.insert(begins.end(), ends.begin(), ends.end());
  return begins;
}

// PyTorch lets the batch axis be left out.
class Batched {
 public:
  Batched(const Expr& x, int64_t spatial)
      : added_(x.has_rank() && x.rank() == spatial + 1 ? Shape{0} : Shape{}),
        x_(x.Unsqueeze(added_)),
        rank_(spatial + 2) {}
  const Expr& operator*() const { return x_; }
  const Expr* operator->() const { return &x_; }
  Expr Restore(const Expr& result) const { return result.KnownRank(rank_).Squeeze(added_); }

 private:
  Shape added_;
  Expr x_;
  int64_t rank_;
};

// `begins` and `ends` are for the last axes.
Expr PadLast(const Expr& x, const Shape& begins, const Shape& ends, double value) {
  Require(x.rank() >= std::ssize(begins), "its operand has too few axes");
  const Shape lead(x.rank() - begins.size(), 0);
  return x.Op(kPad, {x.Ints(Joined(Joined(lead, begins), Joined(lead, ends))), x.Like(value)});
}

Expr Convolution(Call& c) {
  const bool is_transposed = c.name().starts_with("conv_transpose") || c.Bool("transposed");
  const Expr weight = c["weight"];
  const int64_t spatial = weight.rank() - 2;
  Require(spatial > 0, "its weight has too few axes");
  const Batched x(c["input"], spatial);
  const Shape dilations = c.Ints("dilation", spatial, {1});
  Shape pads(2 * spatial, 0);
  if (!c.Is("padding", TypeKind::kString)) {
    pads = Joined(c.Ints("padding", spatial, {0}), c.Ints("padding", spatial, {0}));
  } else if (c.String("padding") == "same") {
    for (int64_t i = 0; i < spatial; ++i) {
      const int64_t total = dilations[i] * (weight.static_size(i + 2) - 1);
      pads[i] = total / 2;
      pads[spatial + i] = total - total / 2;
    }
  }
  const Shape strides = c.Ints("stride", spatial, {1});
  Shape extra = is_transposed ? c.Ints("output_padding", spatial, {0}) : Shape();
  const std::optional<Shape> sizes = weight.type().static_shape();
  const auto convolve = [&](const Expr& bias, const Attribute& output_padding) {
    return x->Op(is_transposed ? kConvTranspose : kConv, {weight, bias},
                 {{"dilations", dilations},
                  {"group", c.Int("groups")},
                  {"kernel_shape", sizes ? Shape(sizes->begin() + 2, sizes->end()) : Attribute()},
                  {"output_padding", output_padding},
                  {"pads", pads},
                  {"strides", strides}});
  };
  if (!is_transposed) return x.Restore(convolve(c.Optional("bias"), {}));
  if (std::ranges::equal(extra, strides, std::less()))
    return x.Restore(convolve(c.Optional("bias"), extra));
  // With a dilation, the output padding may reach the stride, which ONNX Runtime gets wrong.
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t restored = std::min(extra[i], pads[spatial + i]);
    pads[spatial + i] -= restored;
    extra[i] -= restored;
  }
  const Expr padded = PadLast(convolve({}, {}).KnownRank(spatial + 2), Shape(spatial, 0), extra, 0);
  return x.Restore(c.Has("bias") ? padded + c["bias"].Trailing(spatial) : padded);
}

struct Window {
  Window(Call& c, int64_t spatial)
      : kernel(c.Ints("kernel_size", spatial)),
        strides(c.Ints("stride", spatial, kernel)),
        pads(c.Ints("padding", spatial, {0})) {}

  // The padding at the end that gives PyTorch's ceil mode, in which no window starts in the
  // padding. ONNX's ceil mode has that rule only from opset 22 on.
  Shape CeilPads(const Shape& dilations) const {
    Shape ends;
    for (size_t i = 0; i < kernel.size(); ++i) {
      ends.push_back(std::min(pads[i] + strides[i] - 1, dilations[i] * (kernel[i] - 1)));
    }
    return ends;
  }

  Shape kernel;
  Shape strides;
  Shape pads;
};

// Then it has no NaN and no infinity.
bool ComesOfLevels(const Expr& x) {
  const Node* relu = x.value()->ProducedBy(kRelu);
  const Node* source = (relu != nullptr ? relu->input() : *x.value()).ProducedBy(kDequantizeLinear);
  return source != nullptr && source->input(1).constant() != nullptr;
}

// 0, 1, ... through the spatial axes.
Expr PlacesInChannel(const Expr& x) {
  const Exprs sizes = x.Sizes();
  Require(sizes.size() > 2, "its operand has too few axes");
  return x.Count(Sequential(x.rank() - 2, 2)).Iota().Reshape(Exprs(sizes.begin() + 2, sizes.end()));
}

Exprs MaxPool(Call& c) {
  const int64_t spatial = SpatialAxes(c);
  const Batched x(c["self"], spatial);
  const Window window(c, spatial);
  const Shape dilations = c.Ints("dilation", spatial, {1});
  Shape begins = window.pads;
  Shape ends = c.Bool("ceil_mode") ? window.CeilPads(dilations) : begins;
  Expr padded = *x;
  // ONNX Runtime wants less padding than the kernel has elements.
  if (!std::ranges::equal(ends, window.kernel, std::less())) {
    padded = PadLast(padded, begins, ends, -kInfinity);
    begins = ends = Shape(spatial, 0);
  }
  const bool has_indices = c.IsUsed(1) && padded.value() == x->value();
  const auto pool = [&](const Expr& from, size_t outputs) {
    return from.MultiOp(kMaxPool, {},
                        {{"dilations", dilations},
                         {"kernel_shape", window.kernel},
                         {"pads", Joined(begins, ends)},
                         {"strides", window.strides}},
                        outputs);
  };
  Exprs results = pool(padded, has_indices ? 2 : 1);
  // ONNX Runtime passes over NaN, and gives a finite number for minus infinity. A second pool finds
  // those. Between the layers of a network that would double the time, for values that it never
  // has.
  if (padded.is_float() && !ComesOfLevels(padded) && !FeedsOnlySums(c)) {
    const Expr is_above = Less(padded.Like(-kInfinity), padded).Cast(padded.element());
    const Expr kind = pool(Where(IsNaN(padded), padded.Like(2), is_above), 1)[0];
    results[0] =
        Where(Less(kind.Like(1), kind), kind.Like(std::numeric_limits<double>::quiet_NaN()),
              Where(Less(kind, kind.Like(1)), kind.Like(-kInfinity), results[0]));
  }
  if (!has_indices) return {x.Restore(results[0])};
  // ONNX counts through the whole tensor, and PyTorch through one channel.
  const Expr channel = x->Count(Sequential(spatial, 2));
  if (padded.is_float() && !FeedsOnlySums(c)) {
    // The last NaN of a window wins, and so does the first element if all are minus infinity.
    const Expr ranks = PlacesInChannel(padded).Cast(kFloat64) + 2;
    const Expr is_above = Less(padded.Like(-kInfinity), padded).Cast(kFloat64);
    const Exprs marks = pool(Where(IsNaN(padded), ranks, is_above), 2);
    results[1] = Where(Equal(marks[0], ranks.Like(1)), results[1], marks[1]);
  }
  return {x.Restore(results[0]), x.Restore(Remainder(results[1], channel))};
}

Expr MaxUnpool(Call& c) {
  const int64_t spatial = SpatialAxes(c);
  Exprs shape = c["self"].Sizes();
  shape.resize(c["self"].Axis(-spatial));
  Exprs flat = shape;
  flat.push_back(c["self"].Count(Sequential(spatial, -spatial)));
  Exprs flat_result = shape;
  flat_result.push_back(c["self"].Ints({1}));
  for (const Expr& size : c.Items("output_size")) {
    shape.push_back(size.Single());
    flat_result.back() = flat_result.back() * size;
  }
  const Expr zeros = c["self"].Like(0).Fill(Concat(flat_result));
  return zeros
      .Op(kScatterElements, {c["indices"].Reshape(flat), c["self"].Reshape(flat)}, {{"axis", -1}})
      .Reshape(shape);
}

Expr AveragePool(Call& c) {
  const bool has_divisor = c.Has("divisor_override");
  const int64_t spatial = SpatialAxes(c);
  const Batched x(c["self"], spatial);
  const Window window(c, spatial);
  Shape begins = window.pads;
  Shape ends = c.Bool("ceil_mode") ? window.CeilPads(Shape(spatial, 1)) : begins;
  bool counts_padding = !has_divisor && c.Bool("count_include_pad");
  Expr padded = *x;
  // The padding that was asked for counts, and what the ceil mode adds does not.
  if (counts_padding && ends != begins) {
    if (begins != Shape(spatial, 0)) padded = PadLast(padded, begins, begins, 0);
    for (int64_t i = 0; i < spatial; ++i) ends[i] -= std::exchange(begins[i], 0);
    counts_padding = false;
  }
  const Expr means = padded.Op(kAveragePool, {},
                               {{"count_include_pad", counts_padding ? 1 : 0},
                                {"kernel_shape", window.kernel},
                                {"pads", Joined(begins, ends)},
                                {"strides", window.strides}});
  if (!has_divisor) return x.Restore(means);
  Expr counts = means.Ints({1});
  for (int64_t i = 0; i < spatial; ++i) {
    const Expr starts =
        means.Size(i + 2).Iota() * means.Ints({window.strides[i]}) - means.Ints({begins[i]});
    const Expr inside = Minimum(starts + means.Ints({window.kernel[i]}), x->Size(i + 2)) -
                        Maximum(starts, starts.Like(0));
    counts = counts * inside.Trailing(spatial - 1 - i);
  }
  return x.Restore(means * (counts.Cast(means.element()) / c.Float("divisor_override")));
}

// Window i is [floor(i * in / out), ceil((i + 1) * in / out)). There is a row for each.
struct AdaptiveWindows {
  AdaptiveWindows(const Expr& in, const Expr& out)
      : starts(out.Iota().Unsqueeze({1}) * in / out),
        ends(((out.Iota().Unsqueeze({1}) + 1) * in + out - 1) / out),
        places(starts + (in / out + 2).Iota()) {}

  // A short window repeats its last element.
  Expr Of(const Expr& x, int64_t axis) const { return x.Gather(axis, Minimum(places, ends - 1)); }

  Expr starts;
  Expr ends;
  Expr places;
};

// The place of the first of the largest, or of the last NaN. So the last axis goes first.
Expr AdaptiveMaxPlaces(Expr x, const Exprs& sizes) {
  Expr places = PlacesInChannel(x).Expand(x.ShapeOf());
  for (int64_t axis = std::ssize(sizes) + 1; axis >= 2; --axis) {
    Require(sizes[axis - 2].integer() != 0, "a size of its result is 0");
    const AdaptiveWindows all(x.Size(axis).Scalar(), sizes[axis - 2]);
    const Expr windows = all.Of(x, axis);
    const Expr last_nan =
        windows.Size(axis + 1) - 1 -
        ArgExtreme(IsNaN(windows).Slice(axis + 1, -1, -kToTheEnd, -1), true, axis + 1, true);
    x = Extreme(windows, true, {axis + 1}, true);
    const Expr best = Where(IsNaN(x), last_nan, ArgExtreme(windows, true, axis + 1, true));
    places =
        all.Of(places, axis).Op(kGatherElements, {best}, {{"axis", axis + 1}}).Squeeze({axis + 1});
    x = x.Squeeze({axis + 1});
  }
  return places;
}

Expr AdaptAxis(const Expr& x, int64_t axis, const Expr& out, bool is_max) {
  if (out.integer() == 0) return x.Slice(axis, 0, 0);
  const AdaptiveWindows all(x.Size(axis).Scalar(), out);
  const auto& [starts, ends, places] = all;
  const Expr windows = all.Of(x, axis);
  if (is_max) return Extreme(windows, true, {axis + 1}, false);
  const int64_t after = x.rank() - 1 - axis;
  const Expr inside = Where(Less(places, ends).Trailing(after), windows, x.Like(0));
  return inside.Reduce(kReduceSum, {axis + 1}, false) /
         (ends - starts).Squeeze({1}).Trailing(after).Cast(x.element());
}

Exprs AdaptivePool(Call& c) {
  const bool is_max = c.name().find("max") != std::string_view::npos;
  const int64_t spatial = SpatialAxes(c);
  const Batched x(c["self"], spatial);
  Exprs sizes = c.IsList("output_size") ? c.Items("output_size") : Exprs{c["output_size"]};
  if (sizes.size() == 1) sizes.resize(spatial, sizes[0]);
  Require(std::ssize(sizes) == spatial, "it needs one size for each axis");
  const Expr places = c.IsUsed(1) ? x.Restore(AdaptiveMaxPlaces(x->Widened(), sizes)) : Expr();
  if (std::ranges::all_of(sizes, [](const Expr& size) { return size.integer() == 1; })) {
    return {x.Restore(is_max ? Extreme(*x, true, Sequential(spatial, 2), true)
                             : x->Op(kGlobalAveragePool)),
            places};
  }
  Shape kernel;
  for (int64_t i = 0; i < spatial; ++i) {
    const Dim in = x->dim(i + 2);
    const int64_t out = sizes[i].integer().value_or(0);
    if (in.is_number() && out > 0 && in.number() % out == 0) kernel.push_back(in.number() / out);
  }
  if (std::ssize(kernel) == spatial && (!is_max || FeedsOnlySums(c))) {
    return {x.Restore(x->Op(is_max ? kMaxPool : kAveragePool, {},
                            {{"kernel_shape", kernel}, {"strides", kernel}})),
            places};
  }
  Expr result = x->Widened();
  for (int64_t i = 0; i < spatial; ++i) result = AdaptAxis(result, i + 2, sizes[i], is_max);
  return {x.Restore(result.Cast(x->element())), places};
}

// PyTorch lists the pairs from the last axis backwards.
Expr Pad(Call& c, std::string_view mode) {
  Expr x = c["self"];
  const Exprs amounts = c.Items("pad|padding");
  const int64_t padded = std::ssize(amounts) / 2;
  Require(amounts.size() % 2 == 0 && padded <= x.rank(), "its list does not fit the tensor");
  if (mode == "circular") {
    for (int64_t i = 0; i < padded; ++i) {
      const int64_t axis = x.rank() - 1 - i;
      Require(c.IsAtLeast(amounts[2 * i], 0) && c.IsAtLeast(amounts[2 * i + 1], 0),
              "circular padding must not be negative");
      x = Concat({x.Slice(axis, x.Size(axis) - amounts[2 * i], x.Ints({kToTheEnd})), x,
                  x.Slice(axis, x.Ints({0}), amounts[2 * i + 1])},
                 axis);
    }
    return x;
  }
  Exprs pads(2 * x.rank(), x.Ints({0}));
  for (int64_t i = 0; i < 2 * padded; ++i)
    pads[(i % 2 + 1) * x.rank() - 1 - i / 2] = amounts[i].Single();
  if (pads.empty()) return x;
  const Expr fill = mode == "constant" ? c.As("value", x.element(), 0) : Expr();
  const Expr data = x.is_bool() ? x.Cast(kInt32) : x;
  const auto pad = [&](const Expr& from, const Expr& by) {
    return from
        .Op(kPad, {by, fill ? fill.Cast(data.element()) : fill},
            {{"mode", mode == "replicate" ? "edge" : mode}})
        .KnownRank(x.rank());
  };
  const Expr all = Concat(pads);
  const auto adds = [&](const Expr& amount) { return c.IsAtLeast(amount, 0); };
  if (fill || std::ranges::all_of(amounts, adds)) return pad(data, all).Cast(x.element());
  // PyTorch reflects or repeats what it then cuts off, and ONNX Runtime cuts first.
  return pad(data, Maximum(all, all.Like(0)))
      .Op(kPad, {Minimum(all, all.Like(0))})
      .KnownRank(x.rank())
      .Cast(x.element());
}

Expr ImageToColumns(Call& c) {
  const Batched image(c["self"], 2);
  const Shape kernel = c.Ints("kernel_size", 2);
  const Shape dilations = c.Ints("dilation", 2);
  const Shape strides = c.Ints("stride", 2);
  Expr x = PadLast(*image, c.Ints("padding", 2), c.Ints("padding", 2), 0);
  for (const int64_t i : {1, 0}) {
    const Expr last = (x.Size(i + 2) - x.Ints({dilations[i] * (kernel[i] - 1)})).Scalar();
    const Expr starts = last.Like(0).Op(kRange, {last, x.Ints({strides[i]}).Scalar()});
    x = x.Gather(i + 2,
                 (x.Ints({kernel[i]}).Iota() * x.Ints({dilations[i]})).Unsqueeze({1}) + starts);
  }
  const Exprs shape = {x.Size(0), x.Count({1, 2, 4}), x.Count({3, 5})};
  const Expr columns = x.Transpose({0, 1, 2, 4, 3, 5}).Reshape(shape);
  return c["self"].rank() == 3 ? columns.Squeeze({0}) : columns;
}

Expr ColumnsToImage(Call& c) {
  const Shape added = c["self"].rank() == 2 ? Shape{0} : Shape{};
  return c["self"]
      .Unsqueeze(added)
      .Op(kCol2Im, {c.WholeList("output_size"), c["self"].Ints(c.Ints("kernel_size", 2))},
          {{"dilations", c.Ints("dilation", 2)},
           {"pads", Joined(c.Ints("padding", 2), c.Ints("padding", 2))},
           {"strides", c.Ints("stride", 2)}})
      .KnownRank(4)
      .Squeeze(added);
}

}  // namespace

void AddConvolutions(Lowerings& table) {
  table.Add(
      "_convolution _convolution_mode convolution conv1d conv2d conv3d conv_transpose1d "
      "conv_transpose2d conv_transpose3d",
      Convolution);
  table.Add(
      "max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices "
      "max_pool3d_with_indices",
      MaxPool);
  table.Add("max_unpool2d max_unpool3d", MaxUnpool);
  table.Add("avg_pool1d avg_pool2d avg_pool3d", AveragePool);
  table.Add(
      "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d "
      "adaptive_max_pool2d adaptive_max_pool3d",
      AdaptivePool);
  table.Add("pad", [](Call& c) { return Pad(c, c.String("mode")); });
  table.Add("constant_pad_nd", [](Call& c) { return Pad(c, "constant"); });
  table.Add("reflection_pad1d reflection_pad2d reflection_pad3d",
            [](Call& c) { return Pad(c, "reflect"); });
  table.Add("replication_pad1d replication_pad2d replication_pad3d",
            [](Call& c) { return Pad(c, "replicate"); });
  table.Add("im2col", ImageToColumns);
  table.Add("col2im", ColumnsToImage);
}

}  // namespace tenon::torch

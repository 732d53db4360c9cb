// Operators on tensors laid out as [batch, channels, spatial axes...].

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lib/onnx/shapes/helpers.h"
#include "tenon/onnx/op_names.h"

namespace tenon::onnx::shapes {
namespace {

using enum ElementType;

// ONNX Runtime computes some sizes as floats, which count exactly up to here. That a symbolic size
// is no larger is one of the limits in docs/reference/shapes.md.
constexpr int64_t kLongestCountedAsFloat = 1 << 24;

// A sliding window's attributes along one spatial axis.
struct WindowAxis {
  Dim extent;  // from its first element to its last
  Dim stride;
  Dim pad_begin;
  Dim pad_end;
  bool is_dilated = false;
};

struct Window {
  absl::InlinedVector<WindowAxis, 3> axes;
  bool pads_to_same = false;
  bool is_valid_mode = false;
};

// `weights` gives the kernel's sizes where the attribute does not.
std::optional<Window> ReadWindow(const Node& node, Inference& inference, int64_t rank,
                                 Type weights) {
  if (rank < 3) {
    inference
        .Fail(absl::StrCat(node.name().name(), " needs an input of rank 3 or more, but has rank ",
                           rank))
        .About(node.input());
    return std::nullopt;
  }
  const auto count = static_cast<size_t>(rank - 2);
  const auto read = [&](std::string_view name, size_t length, int64_t lowest) {
    const std::span<const int64_t> values = IntsAttribute(node, name);
    if (values.empty() || inference.failed()) return values;
    if (values.size() != length) {
      inference
          .Fail(absl::StrCat(node.name().name(), "'s ", name, " has ", values.size(),
                             " entries, but an input of rank ", rank, " needs ", length))
          .About(node.input());
    } else if (std::ranges::min(values) < lowest) {
      inference.Fail(absl::StrCat(node.name().name(), "'s ", name, " must be at least ", lowest,
                                  ", but one is ", std::ranges::min(values)));
    }
    return values;
  };
  const std::span<const int64_t> kernel = read("kernel_shape", count, 1);
  const std::span<const int64_t> strides = read("strides", count, 1);
  const std::span<const int64_t> dilations = read("dilations", count, 1);
  const std::span<const int64_t> pads = read("pads", 2 * count, INT64_MIN);
  read("output_padding", count, INT64_MIN);
  if (inference.failed()) return std::nullopt;

  const std::string_view mode = node.StringOr("auto_pad", "NOTSET");
  Window window{.pads_to_same = mode.starts_with("SAME"), .is_valid_mode = mode == "VALID"};
  for (size_t i = 0; i < count; ++i) {
    const Dim size =
        kernel.empty() ? DimOrUnknown(weights, static_cast<int64_t>(i) + 2) : kernel[i];
    const int64_t dilation = dilations.empty() ? 1 : dilations[i];
    WindowAxis axis{.extent = (size - 1) * dilation + 1,
                    .stride = strides.empty() ? 1 : strides[i],
                    .pad_begin = pads.empty() ? 0 : pads[i],
                    .pad_end = pads.empty() ? 0 : pads[count + i],
                    .is_dilated = dilation != 1};
    // The standard forbids both kinds of padding at once, and runtimes differ on which wins.
    if (window.is_valid_mode && (axis.pad_begin != 0 || axis.pad_end != 0)) axis.pad_begin = Dim();
    window.axes.push_back(axis);
  }
  return window;
}

// How far the window can move. Unknown if it provably does not fit, where runtimes differ.
Dim Slack(const WindowAxis& axis, Dim size) {
  const Dim slack = size + axis.pad_begin + axis.pad_end - axis.extent;
  return slack.is_number() && slack.number() < 0 ? Dim() : slack;
}

// Convolutions.

bool CheckChannels(const Node& node, Inference& inference, Type data, size_t weights_at,
                   Dim expected) {
  const Dim channels = DimOrUnknown(data, 1);
  if (!Conflict(channels, expected)) return true;
  inference
      .Fail(absl::StrCat(node.name().name(), "'s input has ", ToString(channels),
                         " channels, but its weights ", ToString(inference.input(weights_at)),
                         " with group = ", node.IntOr("group", 1), " take ", ToString(expected)))
      .About(node.input())
      .About(node.input(weights_at));
  return false;
}

// ONNX Runtime reads past the end of a short one, and ignores the rest of a long one.
bool CheckBias(const Node& node, Inference& inference, Dim filters) {
  const size_t at = node.Is(kQLinearConv) ? 8 : 2;
  if (node.Is(kConvInteger) || node.optional_input(at) == nullptr) return true;
  const Dim length = inference.input(at).num_elements();
  if (!Conflict(length, filters) || length.number() > filters.number()) return true;
  inference
      .Fail(absl::StrCat(node.name().name(), " has ", ToString(filters),
                         " output channels, but its bias is ", ToString(inference.input(at))))
      .About(node.input(at));
  return false;
}

// Nothing if neither the data nor the weights have a rank.
std::optional<Window> ConvolutionWindow(const Node& node, Inference& inference, Type data,
                                        Type weights) {
  if (!data.has_rank() && !weights.has_rank()) return std::nullopt;
  const int64_t rank = weights.has_rank() ? weights.rank() : data.rank();
  if (!CheckRank(node, inference, 0, rank)) return std::nullopt;
  return ReadWindow(node, inference, rank, weights);
}

void Convolve(const Node& node, Inference& inference, size_t weights_at, ElementType element) {
  const std::optional<Dims> dims =
      ConvolvedSizes(node, inference, inference.input(0), inference.input(weights_at), weights_at);
  if (dims && !CheckBias(node, inference, (*dims)[1])) return;
  SetTensorOrUnranked(inference, 0, element, dims);
}

void Conv(const Node& node, Inference& inference) {
  const ElementType element = inference.input(0).element_type();
  Convolve(node, inference, 1, element != kUnknown ? element : inference.input(1).element_type());
}
void ConvInteger(const Node& node, Inference& inference) { Convolve(node, inference, 1, kInt32); }
void QLinearConv(const Node& node, Inference& inference) {
  Convolve(node, inference, 3, inference.input(7).element_type());
}

void DeformConv(const Node&, Inference& inference) {
  // Its offsets have the result's spatial sizes.
  const Type offsets = inference.input(2);
  const ElementType element = inference.input(0).element_type();
  if (!offsets.has_rank() || offsets.rank() < 3) return SetUnranked(inference, 0, element);
  Dims dims = DimsOf(offsets);
  dims[1] = DimOrUnknown(inference.input(1), 0);
  SetTensor(inference, 0, element, dims);
}

void CausalConvWithState(const Node&, Inference& inference) {
  const Type data = inference.input(0);
  Dims dims{DimOrUnknown(data, 0), DimOrUnknown(data, 1), DimOrUnknown(data, 2)};
  SetTensor(inference, 0, data.element_type(), dims);
  dims.back() = DimOrUnknown(inference.input(1), 2) - 1;
  SetTensor(inference, 1, data.element_type(), dims);
}

void ConvTranspose(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  const Type weights = inference.input(1);
  const std::optional<Window> window = ConvolutionWindow(node, inference, data, weights);
  if (!window) return SetUnranked(inference, 0, data.element_type());
  if (!CheckChannels(node, inference, data, 1, DimOrUnknown(weights, 0))) return;
  const std::span<const int64_t> given = IntsAttribute(node, "output_shape");
  const std::span<const int64_t> extras = IntsAttribute(node, "output_padding");
  const size_t count = window->axes.size();
  Dims dims{DimOrUnknown(data, 0), DimOrUnknown(weights, 1) * node.IntOr("group", 1)};
  if (!CheckBias(node, inference, dims[1])) return;
  for (size_t i = 0; i < count; ++i) {
    const WindowAxis& axis = window->axes[i];
    const Dim input = DimOrUnknown(data, std::ssize(dims));
    const int64_t extra = i < extras.size() ? extras[i] : 0;
    Dim size;
    if (!given.empty()) {
      if (given.size() >= count) size = given[given.size() - count + i];
    } else if (!window->pads_to_same) {
      size = (input - 1) * axis.stride + axis.extent + extra - axis.pad_begin - axis.pad_end;
    } else if (extra == 0 && ProvablyLessEqual(axis.stride, axis.extent)) {
      size = input * axis.stride;
    }
    dims.push_back(size.is_number() && size.number() < 0 ? Dim() : size);
  }
  SetTensor(inference, 0, data.element_type(), dims);
}

// Each element of `image` meets every weight of one filter.
Dim FilterWork(const Value& image, const Value& weights) {
  const Type type = weights.type();
  if (!type.has_rank() || type.rank() == 0) return {};
  return image.type().num_elements() * Product(type.dims().subspan(1));
}
Dim ConvWork(const Node& node) { return FilterWork(node.output(), node.input(1)); }
Dim QLinearConvWork(const Node& node) { return FilterWork(node.output(), node.input(3)); }
Dim ConvTransposeWork(const Node& node) { return FilterWork(node.input(), node.input(1)); }

// Pooling.

Dim PooledSize(const Node& node, const Inference& inference, const Window& window,
               const WindowAxis& axis, Dim size) {
  const std::optional<bool> ceil_mode = Flag(node, "ceil_mode", false);
  if (!ceil_mode) return {};
  const bool rounds_up = *ceil_mode;
  if (rounds_up && Slack(axis, size).lower_bound() > kLongestCountedAsFloat) return {};
  // With automatic padding, runtimes differ on dilation and on rounding up.
  if (window.pads_to_same) {
    const bool is_agreed =
        !axis.is_dilated && (!rounds_up || ProvablyLessEqual(axis.stride, axis.extent));
    return is_agreed ? CeilDiv(size, axis.stride) : Dim();
  }
  const Dim slack = Slack(axis, size);
  const Dim down = FloorDiv(slack, axis.stride) + 1;
  // Where the window does not fit, the standard rounds down and ONNX Runtime toward zero.
  if (!rounds_up) return axis.stride == 1 || IsAtMost(inference, 0, slack) ? down : Dim();
  const Dim up = CeilDiv(slack, axis.stride) + 1;
  if (window.is_valid_mode) return up == down ? up : Dim();
  // A last window that starts in the padding is dropped; the standard says so only since opset 22.
  const Dim starts = CeilDiv(size + axis.pad_begin, axis.stride);
  if (ProvablyLessEqual(axis.stride + axis.pad_end, axis.extent)) return up;
  if (!up.is_number() || !starts.is_number()) return {};
  if (up.number() <= starts.number()) return up;
  return Since(node, 22) ? up - 1 : Dim();
}

void Pool(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  const std::optional<Dims> dims = PooledSizes(node, inference, data);
  if (!dims) return;
  SetTensor(inference, 0, data.element_type(), *dims);
  if (node.num_outputs() > 1) SetTensor(inference, 1, kInt64, *dims);
}

void GlobalPool(const Node&, Inference& inference) {
  if (PassUnranked(inference)) return;
  Dims dims = DimsOf(inference.input(0));
  for (size_t axis = 2; axis < dims.size(); ++axis) dims[axis] = 1;
  SetTensor(inference, 0, inference.input(0).element_type(), dims);
}

// Resampling.

Dim Scaled(Dim size, double scale) {
  if (!std::isfinite(scale) || scale <= 0 || scale > 0x1p20) return {};
  if (size.is_number()) {
    // Runtimes multiply in single or in double precision.
    const double exact = std::floor(static_cast<double>(size.number()) * scale);
    const float rounded = std::floor(static_cast<float>(size.number()) * static_cast<float>(scale));
    return exact == rounded && std::abs(exact) < 0x1p62 ? Dim(static_cast<int64_t>(exact)) : Dim();
  }
  // Only a power of two multiplies every size without rounding.
  int exponent = 0;
  if (std::frexp(scale, &exponent) != 0.5 || scale < 0x1p-20) return {};
  return scale >= 1 ? size * static_cast<int64_t>(scale)
                    : FloorDiv(size, static_cast<int64_t>(1 / scale));
}

std::optional<std::vector<double>> ConstantScales(const Node& node, const Inference& inference) {
  if (const Attribute* scales = node.FindAttribute("scales")) return scales->AsFloats();
  const Tensor* tensor = inference.constant(node.num_inputs() > 2 ? 2 : 1);
  if (tensor == nullptr || !IsFloat(tensor->element_type()) || tensor->size() == 0) {
    return std::nullopt;
  }
  return tensor->ToDoubles();
}

void Resize(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  const List sizes = OperandList(node, inference, 3);
  const bool has_sizes = sizes.entries && !sizes.entries->empty();
  const std::span<const int64_t> named = IntsAttribute(node, "axes");
  if (!data.has_rank() && (!has_sizes || !named.empty())) {
    return SetUnranked(inference, 0, data.element_type());
  }
  Dims dims = data.has_rank() ? DimsOf(data) : Dims(sizes.entries->size());
  Ints axes(named.begin(), named.end());
  if (axes.empty()) {
    axes.resize(dims.size());
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (!CheckAxes(node, inference, axes, std::ssize(dims))) return;

  const auto scales = has_sizes ? std::nullopt : ConstantScales(node, inference);
  const size_t given = has_sizes ? sizes.entries->size() : scales ? scales->size() : axes.size();
  if (given != axes.size()) {
    inference
        .Fail(absl::StrCat(node.name().name(), " has ", given, has_sizes ? " sizes" : " scales",
                           " for ", axes.size(), " axes"))
        .About(node.input(node.num_inputs() - 1));
    return;
  }
  const bool stretches = node.StringOr("keep_aspect_ratio_policy", "stretch") == "stretch";
  const bool crops = node.StringOr("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  for (size_t i = 0; i < axes.size(); ++i) {
    Dim& size = dims[axes[i]];
    if (has_sizes) {
      size = stretches ? (*sizes.entries)[i] : Dim();
    } else {
      size = scales && !crops ? Scaled(size, (*scales)[i]) : Dim();
    }
    if (size.is_number() && size.number() < 0) {
      inference.Fail(absl::StrCat("Resize is given the negative size ", size.number()))
          .About(node.input(node.num_inputs() - 1));
      return;
    }
  }
  SetTensor(inference, 0, data.element_type(), dims);
}

template <bool kToSpace>
void MoveBlocks(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  const int64_t block = node.IntOr("blocksize", 1);
  if (!CheckRank(node, inference, 0, 4)) return;
  Dims dims = data.has_rank() ? DimsOf(data) : Dims(4);
  for (size_t axis = 1; axis < 4; ++axis) {
    const Dim factor = axis == 1 ? Dim(block) * block : block;
    const bool divides = (axis == 1) == kToSpace;
    if (block < 1 || (divides && Conflict(Mod(dims[axis], factor), 0))) {
      inference
          .Fail(absl::StrCat(node.name().name(), "'s block size ", block, " does not fit axis ",
                             axis, " of ", ToString(data)))
          .About(node.input());
      return;
    }
    dims[axis] = divides ? FloorDiv(dims[axis], factor) : dims[axis] * factor;
  }
  SetTensor(inference, 0, data.element_type(), dims);
}

void GridSample(const Node& node, Inference& inference) {
  const Type data = inference.input(0);
  const Type grid = inference.input(1);
  if (!grid.has_rank() || grid.rank() < 3) return SetUnranked(inference, 0, data.element_type());
  if (!CheckRank(node, inference, 0, grid.rank())) return;
  Dims dims{Unify(DimOrUnknown(data, 0), grid.dim(0)), DimOrUnknown(data, 1)};
  dims.insert(dims.end(), grid.dims().begin() + 1, grid.dims().end() - 1);
  SetTensor(inference, 0, data.element_type(), dims);
}

void RoiAlign(const Node& node, Inference& inference) {
  if (!CheckRank(node, inference, 0, 4) || !CheckRank(node, inference, 1, 2) ||
      !CheckRank(node, inference, 2, 1)) {
    return;
  }
  const auto size = [&](std::string_view name) {
    const int64_t value = node.IntOr(name, 1);
    return value < 0 ? Dim() : value;
  };
  const Type data = inference.input(0);
  const Dim boxes = Unify(DimOrUnknown(inference.input(1), 0), DimOrUnknown(inference.input(2), 0));
  SetTensor(inference, 0, data.element_type(),
            Dims{boxes, DimOrUnknown(data, 1), size("output_height"), size("output_width")});
}

void NonMaxSuppression(const Node& node, Inference& inference) {
  if (!CheckRank(node, inference, 0, 3) || !CheckRank(node, inference, 1, 3)) return;
  SetTensor(inference, 0, kInt64, Dims{Dim(), 3});
}

constexpr ShapeRule kImageRules[] = {
    {"Conv", Conv, ConvWork},
    {"ConvInteger", ConvInteger, ConvWork},
    {"QLinearConv", QLinearConv, QLinearConvWork},
    {"DeformConv", DeformConv},
    {"CausalConvWithState", CausalConvWithState},
    {"ConvTranspose", ConvTranspose, ConvTransposeWork},
    {"AveragePool", Pool},
    {"LpPool", Pool},
    {"MaxPool", Pool},
    {"GlobalAveragePool", GlobalPool},
    {"GlobalLpPool", GlobalPool},
    {"GlobalMaxPool", GlobalPool},
    {"Resize", Resize},
    {"Upsample", Resize},
    {"DepthToSpace", MoveBlocks<true>},
    {"SpaceToDepth", MoveBlocks<false>},
    {"GridSample", GridSample},
    {"RoiAlign", RoiAlign},
    {"NonMaxSuppression", NonMaxSuppression},
};

}  // namespace

std::optional<Dims> ConvolvedSizes(const Node& node, Inference& inference, Type data, Type weights,
                                   size_t weights_at) {
  const std::optional<Window> window = ConvolutionWindow(node, inference, data, weights);
  if (!window || !CheckChannels(node, inference, data, weights_at,
                                DimOrUnknown(weights, 1) * node.IntOr("group", 1))) {
    return std::nullopt;
  }
  Dims dims{DimOrUnknown(data, 0), DimOrUnknown(weights, 0)};
  for (const WindowAxis& axis : window->axes) {
    const Dim size = DimOrUnknown(data, std::ssize(dims));
    dims.push_back(window->pads_to_same ? CeilDiv(size, axis.stride)
                                        : FloorDiv(Slack(axis, size), axis.stride) + 1);
    // A kernel that does not fit into the padded input is an error.
    if (dims.back().is_symbolic()) inference.RequirePositive(dims.back());
  }
  return dims;
}

std::optional<Dims> PooledSizes(const Node& node, Inference& inference, Type data) {
  const int64_t rank =
      data.has_rank() ? data.rank() : std::ssize(IntsAttribute(node, "kernel_shape")) + 2;
  const std::optional<Window> window = ReadWindow(node, inference, rank, Type());
  if (!window) return std::nullopt;
  Dims dims{DimOrUnknown(data, 0), DimOrUnknown(data, 1)};
  for (const WindowAxis& axis : window->axes) {
    dims.push_back(
        PooledSize(node, inference, *window, axis, DimOrUnknown(data, std::ssize(dims))));
  }
  return dims;
}

std::span<const ShapeRule> ImageRules() { return kImageRules; }

}  // namespace tenon::onnx::shapes

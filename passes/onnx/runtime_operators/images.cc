// Convolutions and pools: fused, quantized, with the channels last, and with the channels in
// blocks.

#include <algorithm>
#include <optional>

#include "passes/onnx/runtime_operators/forms.h"

namespace tenon::onnx::runtime_operators {
namespace {

enum class Channels : uint8_t { kFirst, kLast };

Channels StatedLayout(const Node& node) {
  return IsOn(node, "channels_last") ? Channels::kLast : Channels::kFirst;
}

Type WithChannelsFirst(Type image, Channels layout) {
  if (!image.has_rank()) return image;
  if (image.rank() < 3) Refuse("an image has no spatial axis");
  if (layout == Channels::kFirst) return image;
  Dims dims = DimsOf(image);
  std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  return image.WithDims(dims);
}

// `dims` has the channels first.
void SetImage(Inference& inference, ElementType element, std::optional<Dims> dims,
              Channels layout) {
  if (dims && layout == Channels::kLast) {
    std::rotate(dims->begin() + 1, dims->begin() + 2, dims->end());
  }
  SetTensorOrUnranked(inference, 0, element, dims);
}

void RequireKnownPadding(const Node& node) {
  constexpr std::string_view kModes[] = {"", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
  if (std::ranges::count(kModes, node.StringOr("auto_pad", "")) == 0) {
    Refuse("the padding is unknown");
  }
}

template <Channels kOfData, Channels kOfWeights = Channels::kFirst>
void Convolution(const Node& node, Inference& inference) {
  RequireKnownPadding(node);
  RequireElementwiseActivation(node);
  SetImage(inference, ElementOfInput(inference, 0),
           ConvolvedSizes(node, inference, WithChannelsFirst(inference.input(0), kOfData),
                          WithChannelsFirst(inference.input(1), kOfWeights)),
           kOfData);
}

void QLinearConv(const Node& node, Inference& inference) {
  constexpr size_t kWeights = 3;
  constexpr size_t kZeroPointOfResult = 7;
  RequireKnownPadding(node);
  const Channels layout = StatedLayout(node);
  SetImage(inference, ElementOfInput(inference, kZeroPointOfResult),
           ConvolvedSizes(node, inference, WithChannelsFirst(inference.input(0), layout),
                          inference.input(kWeights), kWeights),
           layout);
}

void SetPooled(const Node& node, Inference& inference, Channels layout) {
  RequireKnownPadding(node);
  const Type x = WithChannelsFirst(inference.input(0), layout);
  SetImage(inference, x.element_type(), PooledSizes(node, inference, x), layout);
}
void Pool(const Node& node, Inference& inference) {
  SetPooled(node, inference, StatedLayout(node));
}
void NhwcMaxPool(const Node& node, Inference& inference) {
  SetPooled(node, inference, Channels::kLast);
}

void GlobalPool(const Node& node, Inference& inference) {
  const Channels layout = StatedLayout(node);
  const Type x = WithChannelsFirst(inference.input(0), layout);
  if (!x.has_rank()) return SetUnranked(inference, 0, x.element_type());
  Dims dims{x.dim(0), x.dim(1)};
  dims.resize(x.rank(), 1);
  SetImage(inference, x.element_type(), dims, layout);
}

// It pads the channels to a block whose size depends on the processor.
void ReorderInput(const Node& node, Inference& inference) {
  if (!CheckRank(node, inference, 0, 4)) return;
  const Type x = WithChannelsFirst(inference.input(0), StatedLayout(node));
  SetTensor(inference, 0, x.element_type(),
            Dims{DimOrUnknown(x, 0), Dim(), DimOrUnknown(x, 2), DimOrUnknown(x, 3)});
}

void ReorderOutput(const Node& node, Inference& inference) {
  if (!CheckRank(node, inference, 0, 4)) return;
  const Type x = inference.input(0);
  SetImage(
      inference, x.element_type(),
      Dims{DimOrUnknown(x, 0), Count(node, "channels"), DimOrUnknown(x, 2), DimOrUnknown(x, 3)},
      StatedLayout(node));
}

void Upsample(const Node& node, Inference& inference) {
  const std::span<const int64_t> scales = IntsAttribute(node, "scales");
  if (!CheckRank(node, inference, 0, 4)) return;
  if (scales.size() != 4 || scales[0] != 1 || scales[1] != 1 || std::ranges::min(scales) < 1) {
    Refuse("it can only stretch the height and the width");
  }
  const Type x = inference.input(0);
  SetTensor(inference, 0, x.element_type(),
            Dims{DimOrUnknown(x, 0), DimOrUnknown(x, 1), DimOrUnknown(x, 2) * scales[2],
                 DimOrUnknown(x, 3) * scales[3]});
}

constexpr OpName Blocked(std::string_view name) { return {"com.microsoft.nchwc", name}; }

constexpr std::string_view kOfFusedConv =
    "activation activation_params auto_pad dilations group kernel_shape pads strides";

// clang-format off
constexpr Form kImageForms[] = {
    {Microsoft("FusedConv"), {2, 4}, 1, kOfFusedConv, Convolution<Channels::kFirst>},
    {Microsoft("NhwcFusedConv"), {2, 4}, 1, kOfFusedConv, Convolution<Channels::kLast>},
    {Microsoft("NhwcConv"), {2, 3}, 1,
     "auto_pad dilations group kernel_shape pads strides",
     Convolution<Channels::kLast, Channels::kLast>},
    {Microsoft("QLinearConv"), {8, 9}, 1,
     "auto_pad channels_last dilations group kernel_shape pads strides", QLinearConv},
    {Microsoft("NhwcMaxPool"), {1, 1}, 1,
     "auto_pad ceil_mode dilations kernel_shape pads strides", NhwcMaxPool},
    {Microsoft("QLinearAveragePool"), {2, 5}, 1,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", Pool},
    {Microsoft("QLinearGlobalAveragePool"), {5, 5}, 1, "channels_last", GlobalPool},

    {Blocked("ReorderInput"), {1, 1}, 1, "channels_last", ReorderInput},
    {Blocked("ReorderOutput"), {1, 1}, 1, "channels channels_last", ReorderOutput},
    {Blocked("Conv"), {2, 4}, 1, kOfFusedConv, Convolution<Channels::kFirst>},
    {Blocked("MaxPool"), {1, 1}, 1,
     "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", Pool},
    {Blocked("AveragePool"), {1, 1}, 1,
     "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", Pool},
    {Blocked("GlobalMaxPool"), {1, 1}, 1, "", GlobalPool},
    {Blocked("GlobalAveragePool"), {1, 1}, 1, "", GlobalPool},
    {Blocked("Upsample"), {1, 1}, 1, "coordinate_transformation_mode mode scales", Upsample},
};
// clang-format on

}  // namespace

std::span<const Form> ImageForms() { return kImageForms; }

}  // namespace tenon::onnx::runtime_operators

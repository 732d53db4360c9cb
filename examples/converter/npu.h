#pragma once

// A made-up accelerator. It computes in float32, on images in NHWC, and each of its instructions
// can apply an activation to its result.

#include <cstdint>
#include <string>
#include <vector>

#include "tenon/core.h"

namespace npu {

// (image, weights in OHWI, bias or absent) {strides, pads, dilations, group}
inline constexpr tenon::OpName kConv("npu::Conv");
// (image) {window, strides, pads}
inline constexpr tenon::OpName kMaxPool("npu::MaxPool");
// (image) -> the mean of each channel, as an image of one pixel
inline constexpr tenon::OpName kMean("npu::Mean");
// (rows, weights as [outputs, inputs], bias)
inline constexpr tenon::OpName kDense("npu::Dense");
// (a, b), of one rank; sizes of 1 broadcast
inline constexpr tenon::OpName kAdd("npu::Add");
inline constexpr tenon::OpName kMul("npu::Mul");
// (x), for an activation that no other instruction can take
inline constexpr tenon::OpName kCopy("npu::Copy");
// (weights in OIHW) -> OHWI. No instruction: it is folded away.
inline constexpr tenon::OpName kPackWeights("npu::PackWeights");

// The domain of the functions that run on the accelerator.
inline constexpr const char* kKernelDomain = "npu.kernels";

inline const tenon::Shape kToNhwc = {0, 2, 3, 1};
inline const tenon::Shape kToNchw = {0, 3, 1, 2};

inline bool IsInstruction(const tenon::Node& node) {
  return node.name().domain() == "npu" && !node.Is(kPackWeights);
}

// The attribute "activation" of an instruction.
struct Activation {
  enum class Kind : uint8_t { kRelu, kSigmoid, kHardSigmoid };
  Kind kind = Kind::kRelu;
  // Of a hard sigmoid: clamp(slope * x + offset, 0, 1).
  double slope = 0;
  double offset = 0;
};
extern const tenon::CustomKind<Activation> kActivationKind;

// Where a value is in its kernel's scratch memory, and the bytes it has there.
inline constexpr tenon::Annotation<int64_t> kOffset{"npu.offset"};
inline constexpr tenon::Annotation<int64_t> kBytes{"npu.bytes"};
// On a kernel: the scratch memory that it needs.
inline constexpr tenon::Annotation<int64_t> kScratchBytes{"npu.scratch"};

// Each is defined in the file of its name.
void RegisterDialect(tenon::Registry& registry);
void RegisterLayout(tenon::Registry& registry);
void RegisterLowering(tenon::Registry& registry);
void RegisterBuffers(tenon::Registry& registry);
void RegisterToOnnx(tenon::Registry& registry);

// OpDef::expand for all the operators above.
std::optional<std::vector<tenon::Value*>> ExpandToOnnx(const tenon::Node& node,
                                                       tenon::Builder& builder);

struct Program {
  std::string listing;
  // What the listing's `weights@OFFSET` refers to.
  std::string weights;
};
Program WriteProgram(const tenon::Module& module);

}  // namespace npu

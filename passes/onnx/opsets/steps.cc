#include "passes/onnx/opsets/steps.h"

#include <absl/strings/str_split.h>

namespace tenon::onnx::opsets {
namespace {

constexpr std::string_view kSame;
constexpr std::string_view kReductionsButSum =
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSumSquare";

constexpr Step kSteps[] = {
    // All that came before opset 7 is one step, which is taken only upward.
    {7, "Add And Div Equal Greater Less Mul Or Pow PRelu Sub Xor", "early-broadcast"},
    {7,
     "Abs AveragePool BatchNormalization Cast Ceil Clip Concat Dropout Elu Exp Floor GRU Gemm "
     "GlobalLpPool HardSigmoid InstanceNormalization LSTM LeakyRelu Log LpPool Max Mean Min Neg "
     "Pad RNN Reciprocal Relu Reshape Selu Sigmoid Split Sqrt Sum Tanh Tile Upsample",
     "early-attributes"},

    {8, "Max Mean Min Sum", kSame, "variadic-broadcast"},
    {8, "MaxPool", kSame, "pool-window"},
    {8, "Expand", kSame, "expand-as-product"},

    {9, "Cast Gemm Greater Less MatMul PRelu"},
    {9, "BatchNormalization", "batch-norm-per-element"},
    {9, "Constant", kSame, "constant-as-weight"},
    {9, "Flatten", kSame, "flatten-as-reshape"},
    {9, "Scan", "scan-over-batch", "scan-with-batch"},
    {9, "Upsample", "argument-to-operand", "upsample-scales"},
    {9, "ConstantOfShape", kSame, "fill-as-expand"},
    {9, "IsNaN", kSame, "test-as-comparison"},
    {9, "MeanVarianceNormalization", kSame, "mean-variance-parts"},

    {10, "AveragePool MaxPool", kSame, "pool-window"},
    {10, "Dropout", "dropout-mask", "dropout-mask"},
    {10, "Slice", "argument-to-operand", "slice-bounds"},
    {10, "TopK", "argument-to-operand", "top-k-arguments"},
    {10, "Upsample", "upsample-as-resize"},
    {10, "Resize", kSame, "resize-as-upsample"},
    {10, "DequantizeLinear", kSame, "dequantize-forms"},
    {10, "QuantizeLinear", kSame, "quantize-forms"},
    {10, "IsInf", kSame, "test-as-comparison"},
    {10, "Mod", kSame, "mod-parts"},
    {10, "ThresholdedRelu", kSame, "activation-parts"},
    // Experiments that ONNX has dropped, and that ONNX Runtime runs only before this opset.
    {10, "Affine Crop DynamicSlice ImageScaler ParametricSoftplus Scale ScaledTanh",
     "withdrawn-operator"},

    {11, "AveragePool Conv ConvTranspose LpPool MaxPool MaxUnpool NonMaxSuppression"},
    {11,
     "ArgMax ArgMin Compress Concat Flatten Hardmax LogSoftmax ReduceSum Scan Slice Softmax Split "
     "Squeeze Unsqueeze",
     kSame, "axes-from-front"},
    {11, kReductionsButSum, kSame, "axes-from-front"},
    {11, "Gather OneHot", kSame, "indices-from-front"},
    {11, "Clip", "clip-bounds", "clip-bounds"},
    {11, "Constant", kSame, "constant-as-weight"},
    {11, "DepthToSpace", kSame, "depth-to-space-order"},
    {11, "Equal", kSame, "equal-by-order"},
    {11, "Gemm", kSame, "gemm-zero-bias"},
    {11, "If", kSame, "if-same-shapes"},
    {11, "Loop", kSame, "loop-carries-one"},
    {11, "Pad", "argument-to-operand", "pad-attributes"},
    {11, "Resize", "resize-name-coordinates", "resize-fixed-coordinates"},
    {11, "Scatter", "scatter-as-elements"},
    {11, "TopK", kSame, "top-k-arguments"},
    {11, "CumSum", kSame, "cumulate-by-scan"},
    {11, "DynamicQuantizeLinear", kSame, "function-body"},
    {11, "GatherElements GatherND", kSame, "gather-flat"},
    {11, "Range", kSame, "range-parts"},
    {11, "Round", kSame, "round-parts"},
    {11, "ScatterElements", kSame, "elements-as-scatter"},

    {12, "MaxPool"},
    {12, "ArgMax ArgMin", kSame, "last-index"},
    {12, "Clip", "clip-bounds", "clip-bounds"},
    {12, "Constant", kSame, "constant-as-weight"},
    {12, "Dropout", "dropout-mask", "dropout-training"},
    {12, "GatherND", kSame, "gather-batch-axes"},
    {12, "Max Min", kSame, "integer-extremes"},
    {12, "Pow", kSame, "pow-one-type"},
    {12, "ReduceMax ReduceMin", kSame, "reduce-narrow-types"},
    {12, "Celu", kSame, "activation-parts"},
    {12, "Einsum", kSame, "einsum-parts"},
    {12, "GreaterOrEqual LessOrEqual", kSame, "or-equal-parts"},
    {12, "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", kSame, "loss-parts"},

    {13,
     "Abs Add ArgMax ArgMin Cast Ceil Clip Concat Constant DepthToSpace Div Dropout Equal Erf Exp "
     "Expand Flatten Floor Gather GatherElements GatherND Gemm Greater Identity If IsNaN LRN Less "
     "Log Loop MatMul Max Mean Min Mod Mul Neg "
     "NegativeLogLikelihoodLoss NonZero Pad Pow Reciprocal Relu Reshape ScatterElements ScatterND "
     "Shape Sigmoid Sign Size Slice SoftmaxCrossEntropyLoss SpaceToDepth Sqrt Sub Sum Tanh Tile "
     "Transpose"},
    {13, kReductionsButSum},
    {13, "DequantizeLinear", kSame, "dequantize-forms"},
    {13, "QuantizeLinear", kSame, "quantize-forms"},
    {13, "Hardmax LogSoftmax Softmax", "softmax-one-axis", "softmax-last-axis"},
    {13, "MeanVarianceNormalization", "mean-variance-axes"},
    {13, "ReduceSum", "argument-to-operand", "reduce-axes"},
    {13, "Resize", "resize-optional-operands", "resize-empty-operands"},
    {13, "Split", "argument-to-operand", "split-sizes"},
    {13, "Squeeze Unsqueeze", "argument-to-operand", "squeeze-axes"},

    {14, "Add CumSum Div Mul Sub"},
    {14, "BatchNormalization", "batch-norm-mode", "batch-norm-training"},
    {14, "GRU LSTM RNN", kSame, "recurrent-layout"},
    {14, "Identity", kSame, "identity-of-container"},
    {14, "Relu", kSame, "integer-extremes"},
    {14, "Reshape", kSame, "reshape-allow-zero"},
    {14, "HardSwish", kSame, "activation-parts"},
    {14, "Trilu", kSame, "trilu-parts"},

    {15, "Pow"},
    {15, "BatchNormalization", kSame, "batch-norm-one-type"},
    {15, "Shape", kSame, "shape-bounds"},
    {15, "Bernoulli", kSame, "bernoulli-parts"},
    {15, "CastLike", kSame, "cast-like-as-cast"},
    {15, "OptionalGetElement OptionalHasElement", kSame, "optional-known"},

    {16, "GreaterOrEqual If LeakyRelu LessOrEqual Loop PRelu Scan Where"},
    {16, "Identity", kSame, "identity-of-container"},
    {16, "RoiAlign", "roi-align-coordinates", "roi-align-coordinates"},
    {16, "ScatterElements ScatterND", kSame, "scatter-reduction"},
    {16, "GridSample", kSame, "grid-sample-parts"},

    {17, "BlackmanWindow HammingWindow HannWindow", kSame, "window-parts"},
    {17, "DFT", kSame, "dft-parts"},
    {17, "LayerNormalization", kSame, "layer-norm-parts"},
    {17, "MelWeightMatrix", kSame, "mel-matrix-parts"},
    {17, "STFT", kSame, "stft-parts"},
    {17, "SequenceMap", kSame, "sequence-map-as-loop"},

    {18, kReductionsButSum, "argument-to-operand", "reduce-axes"},
    {18, "LpPool", kSame, "pool-window"},
    {18, "OptionalGetElement OptionalHasElement", kSame, "optional-known"},
    {18, "Pad", kSame, "pad-axes"},
    {18, "Resize", kSame, "resize-axes"},
    {18, "ScatterElements ScatterND", kSame, "scatter-reduction"},
    {18, "Split", "split-count", "split-count"},
    {18, "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor", kSame, "bitwise-parts"},
    {18, "CenterCropPad", kSame, "center-crop-parts"},
    {18, "Col2Im", kSame, "col2im-parts"},
    {18, "GroupNormalization", kSame, "group-norm-parts"},
    {18, "Mish", kSame, "activation-parts"},

    {19, "Constant Equal Identity If Loop Reshape Scan Shape Size"},
    {19, "AveragePool", "pool-window", "pool-window"},
    {19, "Cast CastLike", kSame, "cast-modes"},
    {19, "DequantizeLinear", kSame, "dequantize-forms"},
    {19, "QuantizeLinear", "quantize-one-type", "quantize-forms"},
    {19, "Pad", kSame, "pad-wrap"},
    {19, "Resize", kSame, "resize-symmetric"},
    {19, "DeformConv", kSame, "deform-conv-parts"},

    {20, "IsInf IsNaN"},
    {20, "ConstantOfShape", kSame, "fill-as-expand"},
    {20, "DFT", "dft-axis", "dft-axis"},
    {20, "GridSample", "grid-sample-modes", "grid-sample-modes"},
    {20, "ReduceMax ReduceMin", kSame, "reduce-narrow-types"},
    {20, "AffineGrid", kSame, "affine-grid-parts"},
    {20, "Gelu", kSame, "gelu-parts"},

    {21,
     "Cast CastLike Constant ConstantOfShape Flatten Identity If Loop Pad QLinearMatMul Reshape "
     "Scan Shape Size Squeeze Transpose Unsqueeze"},
    {21, "DequantizeLinear", kSame, "dequantize-forms"},
    {21, "QuantizeLinear", kSame, "quantize-forms"},
    {21, "GroupNormalization", "group-norm-weights", "group-norm-parts"},

    {22,
     "Acos Acosh Asin Asinh Atan Atanh Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det "
     "Dropout Elu EyeLike GRU GlobalAveragePool GlobalMaxPool GridSample HardSigmoid HardSwish "
     "InstanceNormalization LSTM MaxRoiPool MaxUnpool Mish Multinomial NegativeLogLikelihoodLoss "
     "RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike RoiAlign Round Selu Sin "
     "Sinh Softplus Softsign Tan ThresholdedRelu"},
    {22, "AveragePool LpPool MaxPool", kSame, "pool-window"},
    {22, "GlobalLpPool LpNormalization", "lp-norm-parts"},

    {23,
     "Cast CastLike Constant ConstantOfShape Flatten Identity If Loop Pad Reshape Scan Shape Size "
     "Squeeze Transpose Unsqueeze"},
    {23, "DequantizeLinear", kSame, "dequantize-forms"},
    {23, "QuantizeLinear", kSame, "quantize-one-type"},
    {23, "Attention", kSame, "attention-parts"},
    {23, "RMSNormalization", kSame, "rms-norm-parts"},
    {23, "RotaryEmbedding", kSame, "rotary-parts"},

    {24,
     "Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear "
     "Reshape Scan Shape Size SplitToSequence Squeeze TopK Transpose Unsqueeze"},
    {24, "Attention", "attention-mask-length", "attention-mask-length"},
    {24, "Cast CastLike", kSame, "cast-modes"},
    {24, "Swish", kSame, "activation-parts"},
    {24, "TensorScatter", kSame, "tensor-scatter-parts"},

    {25,
     "Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad "
     "QuantizeLinear Reshape Scan Shape Size Squeeze Transpose Unsqueeze"},

    {26, "BitCast", kSame, "bit-cast-as-cast"},
    {26, "CumProd", kSame, "cumulate-by-scan"},

    {27, "Range", kSame, "range-stash"},
    {27, "CausalConvWithState LinearAttention", kSame, "function-body"},
};

}  // namespace

std::span<const Step> AllSteps() { return kSteps; }

const Step* FindStep(const OpName& op, int64_t opset) {
  for (const Step& step : kSteps) {
    if (step.opset != opset) continue;
    for (const std::string_view name : absl::StrSplit(step.operators, ' ')) {
      if (name == op.name()) return &step;
    }
  }
  return nullptr;
}

}  // namespace tenon::onnx::opsets

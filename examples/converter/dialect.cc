// The accelerator's operators: what they accept, their shapes, and their cost.

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "npu.h"

namespace npu {
namespace {

using namespace tenon;

std::string PrintActivation(const Activation& activation) {
  if (activation.kind == Activation::Kind::kRelu) return "relu";
  if (activation.kind == Activation::Kind::kSigmoid) return "sigmoid";
  return absl::StrFormat("hard_sigmoid:%.17g:%.17g", activation.slope, activation.offset);
}

std::optional<Activation> ParseActivation(std::string_view text) {
  if (text == "relu") return Activation{Activation::Kind::kRelu};
  if (text == "sigmoid") return Activation{Activation::Kind::kSigmoid};
  const std::vector<std::string> words = absl::StrSplit(std::string(text), ':');
  Activation activation{Activation::Kind::kHardSigmoid};
  if (words.size() != 3 || words[0] != "hard_sigmoid" ||
      !absl::SimpleAtod(words[1], &activation.slope) ||
      !absl::SimpleAtod(words[2], &activation.offset)) {
    return std::nullopt;
  }
  return activation;
}

// A list attribute that an operator needs.
struct ListAttribute {
  const char* name;
  size_t size;
  int64_t min;
};
constexpr ListAttribute kStrides{"strides", 2, 1};
constexpr ListAttribute kPads{"pads", 4, 0};

// `ranks` has one entry for each input, and -1 for any rank.
OpDef Define(Arity inputs, std::vector<int64_t> ranks, std::vector<ListAttribute> lists = {}) {
  OpDef def{.inputs = inputs, .outputs = {1, 1}};
  def.verify = [inputs, ranks = std::move(ranks), lists = std::move(lists)](const Node& node,
                                                                            Checker& checker) {
    for (size_t i = 0; i < node.num_inputs(); ++i) {
      const Value* input = node.input_slot(i);
      if (input == nullptr && i >= inputs.min) continue;
      const Type type = input != nullptr ? input->type() : Type();
      if (type.element_type() != ElementType::kFloat32 || !type.has_rank() ||
          (ranks[i] >= 0 && type.rank() != ranks[i])) {
        checker.Fail(absl::StrCat("input ", i, " cannot be a ", ToString(type)));
      }
    }
    for (const auto& [name, size, min] : lists) {
      const Attribute* list = node.FindAttribute(name);
      if (list == nullptr || list->kind() != AttributeKind::kInts ||
          list->AsInts().size() != size || std::ranges::min(list->AsInts()) < min) {
        checker.Fail(
            absl::StrCat("'", std::string(name), "' needs ", size, " integers of at least ", min));
      }
    }
    const Attribute* activation = node.FindAttribute("activation");
    if (activation != nullptr && !kActivationKind.Get(activation)) {
      checker.Fail("'activation' must be an npu.activation");
    }
  };
  def.expand = ExpandToOnnx;
  return def;
}

void SetShape(Inference& inference, std::initializer_list<Dim> dims) {
  inference.SetOutput(0, inference.context().TensorType(ElementType::kFloat32, dims));
}

// The positions of a window along the image's height (axis 0) or width (axis 1).
Dim Positions(const Node& node, size_t axis, Dim window) {
  const Shape& pads = node.attribute("pads").AsInts();
  const Dim padded = node.input().type().dim(axis + 1) + pads[axis] + pads[axis + 2];
  return FloorDiv(padded - window, node.attribute("strides").AsInts()[axis]) + 1;
}

void InferConv(const Node& node, Inference& inference) {
  const Type image = inference.input(0);
  const Type weights = inference.input(1);
  const Dim channels = weights.dim(3) * node.IntOr("group", 1);
  if (ProvablyDifferent(image.dim(3), channels)) {
    inference.Fail(absl::StrCat("the image has ", ToString(image.dim(3)),
                                " channels, and the weights take ", ToString(channels)));
    return;
  }
  const auto positions = [&](size_t axis) {
    const int64_t dilation = node.attribute("dilations").AsInts()[axis];
    return Positions(node, axis, (weights.dim(axis + 1) - 1) * dilation + 1);
  };
  SetShape(inference, {image.dim(0), positions(0), positions(1), weights.dim(0)});
}

void InferMaxPool(const Node& node, Inference& inference) {
  const Type image = inference.input(0);
  const Shape& window = node.attribute("window").AsInts();
  SetShape(inference, {image.dim(0), Positions(node, 0, window[0]), Positions(node, 1, window[1]),
                       image.dim(3)});
}

void InferBroadcast(const Node&, Inference& inference) {
  const Type a = inference.input(0);
  const Type b = inference.input(1);
  if (a.rank() != b.rank()) {
    inference.Fail("the inputs differ in rank");
    return;
  }
  std::vector<Dim> dims(a.dims().size());
  for (size_t i = 0; i < dims.size(); ++i) {
    dims[i] = Broadcast(a.dim(i), b.dim(i));
    if (dims[i].is_unknown() && a.dim(i).is_number() && b.dim(i).is_number()) {
      inference.Fail(absl::StrCat("the inputs do not broadcast on axis ", i));
    }
  }
  inference.SetOutput(0, a.WithDims(dims));
}

// Each element of the result takes one row of the weights.
Dim CountMultiplyAdds(const Node& node) {
  const Type weights = node.input(1).type();
  return node.output().type().num_elements() * FloorDiv(weights.num_elements(), weights.dim(0));
}

void FoldPackWeights(const Node&, Folding& folding) {
  const Tensor& weights = folding.input(0).AsTensor();
  if (!folding.Spend(std::ssize(weights.bytes()), weights.size())) return;
  const Shape& shape = weights.shape();
  const int64_t channels = shape[1];
  const int64_t pixels = shape[2] * shape[3];
  const std::span<const float> from = weights.data<float>();
  const auto fill = [&](std::span<float> to) {
    for (int64_t filter = 0; filter < weights.size(); filter += channels * pixels) {
      for (int64_t c = 0; c < channels; ++c) {
        for (int64_t p = 0; p < pixels; ++p) {
          to[filter + p * channels + c] = from[filter + c * pixels + p];
        }
      }
    }
  };
  folding.SetOutput(0, Tensor::Build<float>({shape[0], shape[2], shape[3], shape[1]}, fill));
}

}  // namespace

const CustomKind<Activation> kActivationKind{"npu.activation", PrintActivation, ParseActivation};

void RegisterDialect(Registry& registry) {
  registry.AddCustomKind(kActivationKind);

  OpDef conv = Define({2, 3}, {4, 4, 1}, {kStrides, kPads, {"dilations", 2, 1}});
  conv.infer = InferConv;
  conv.multiply_adds = CountMultiplyAdds;
  registry.AddOperator(kConv, conv);

  OpDef max_pool = Define({1, 1}, {4}, {kStrides, kPads, {"window", 2, 1}});
  max_pool.infer = InferMaxPool;
  registry.AddOperator(kMaxPool, max_pool);

  OpDef mean = Define({1, 1}, {4});
  mean.infer = [](const Node&, Inference& inference) {
    SetShape(inference, {inference.input(0).dim(0), 1, 1, inference.input(0).dim(3)});
  };
  registry.AddOperator(kMean, mean);

  OpDef dense = Define({3, 3}, {2, 2, 1});
  dense.infer = [](const Node&, Inference& inference) {
    SetShape(inference, {inference.input(0).dim(0), inference.input(1).dim(0)});
  };
  dense.multiply_adds = CountMultiplyAdds;
  registry.AddOperator(kDense, dense);

  OpDef binary = Define({2, 2}, {-1, -1});
  binary.commutative = true;
  binary.infer = InferBroadcast;
  registry.AddOperator(kAdd, binary);
  registry.AddOperator(kMul, binary);

  OpDef copy = Define({1, 1}, {-1});
  copy.infer = [](const Node&, Inference& inference) {
    inference.SetOutput(0, inference.input(0));
  };
  registry.AddOperator(kCopy, copy);

  OpDef pack = Define({1, 1}, {4});
  pack.infer = [](const Node&, Inference& inference) {
    const Type weights = inference.input(0);
    SetShape(inference, {weights.dim(0), weights.dim(2), weights.dim(3), weights.dim(1)});
  };
  pack.fold = FoldPackWeights;
  registry.AddOperator(kPackWeights, pack);
}

}  // namespace npu

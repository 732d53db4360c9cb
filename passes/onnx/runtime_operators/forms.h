#pragma once

// What Tenon knows of one of ONNX Runtime's operators, and what their shape rules share.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "tenon/onnx/shape_rules.h"
#include "tenon/support/refusal.h"

namespace tenon::onnx::runtime_operators {

using namespace shapes;  // NOLINT(google-build-using-namespace): every rule is made of them
using enum ElementType;

// The runtime extends its operators without a new version. So a node that is beyond this form is no
// fault, and is treated like one of an unknown operator.
struct Form {
  OpName name;
  // The first `min` are never absent.
  Arity inputs;
  size_t most_outputs;
  // Their names, between spaces.
  std::string_view attributes;
  // It may fail or throw a Refusal. Nothing is then known of the outputs, and nothing is reported.
  void (*infer)(const Node&, Inference&);
  // Whether the node has an effect, as by writing to a cache that it is given.
  bool (*has_effect)(const Node&) = nullptr;
};

std::span<const Form> AttentionForms();
std::span<const Form> ElementwiseForms();
std::span<const Form> ImageForms();
std::span<const Form> ProductForms();

constexpr OpName Microsoft(std::string_view name) { return {"com.microsoft", name}; }

inline bool Always(const Node& /*node*/) { return true; }

inline bool HasInput(const Node& node, size_t index) {
  return node.optional_input(index) != nullptr;
}
inline bool HasRank(Type type, int64_t rank) { return type.has_rank() && type.rank() == rank; }
inline ElementType ElementOfInput(const Inference& inference, size_t index) {
  return inference.input(index).element_type();
}

// Each refuses a value that the runtime does not define.
bool IsOn(const Node& node, std::string_view flag, bool fallback = false);
int64_t Count(const Node& node, std::string_view attribute);
void RequireElementwiseActivation(const Node& node);

// Gives an output the shape of `like`.
void SetShapedLike(Inference& inference, size_t output, ElementType element, Type like);
// Every output has the type of the first input.
void LikeInput(const Node& node, Inference& inference);

}  // namespace tenon::onnx::runtime_operators

#include "lib/onnx/schemas/preconditions.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "lib/core/support/limits.h"
#include "tenon/onnx/op_names.h"

namespace tenon::onnx {
namespace {

// Whatever operator has one of these divides by it.
constexpr std::string_view kPositiveAttributes[] = {"blocksize",    "dilations",   "group",
                                                    "kernel_shape", "num_outputs", "strides"};

bool HasPositiveAttributes(const Node& node, Inference& inference) {
  for (const auto& [name, value] : node.attributes()) {
    if (std::ranges::count(kPositiveAttributes, name) == 0) continue;
    const bool is_positive =
        value.kind() == AttributeKind::kInts
            ? std::ranges::all_of(value.AsInts(), [](int64_t item) { return item > 0; })
            : value.kind() != AttributeKind::kInt || value.AsInt() > 0;
    if (!is_positive) {
      inference.Fail(absl::StrCat(node.name().name(), "'s ", name, " must be positive"));
      return false;
    }
  }
  return true;
}

// ONNX makes a dimension for each element of such an operand, however many it claims to have.
bool IsTooLongForShape(Type operand) {
  const Dim length = operand.num_elements();
  return length.is_number() && std::cmp_greater(length.number(), kMaxRank);
}

}  // namespace

bool CheckPreconditions(const Node& node, Inference& inference) {
  if ((node.Is(kAffineGrid) || node.Is(kCol2Im)) && IsTooLongForShape(inference.input(1))) {
    return false;
  }
  return HasPositiveAttributes(node, inference);
}

}  // namespace tenon::onnx

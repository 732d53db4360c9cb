#include "lib/debug/explore/difference.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "lib/debug/explore/variant.h"
#include "tenon/onnx/op_names.h"

namespace tenon::debug::explore {
namespace {

// Of values that are equal as numbers.
std::string DescribeZeroSigns(const Attribute& expected, const Attribute& actual) {
  if (expected.kind() == AttributeKind::kList) {
    for (size_t i = 0; i < expected.AsList().size(); ++i) {
      std::string text = DescribeZeroSigns(expected.AsList()[i], actual.AsList()[i]);
      if (!text.empty()) return text;
    }
  } else if (expected.kind() == AttributeKind::kFloat) {
    return DescribeZeroSigns(Tensor::Scalar(expected.AsFloat()), Tensor::Scalar(actual.AsFloat()));
  } else if (expected.kind() == AttributeKind::kTensor &&
             IsFloat(expected.AsTensor().element_type())) {
    for (int64_t i = 0; i < expected.AsTensor().size(); ++i) {
      const double wanted = expected.AsTensor().DoubleAt(i);
      if (wanted == 0 && std::signbit(wanted) != std::signbit(actual.AsTensor().DoubleAt(i))) {
        return absl::StrCat("in element ", i,
                            std::signbit(wanted) ? ", -0 became 0" : ", 0 became -0");
      }
    }
  }
  return "";
}

// The default tolerance follows the output's largest magnitude, which is no scale where all of a
// small output cancelled. Inputs are of the order of 1, so that is set beside it.
Attribute WithUnitScale(const Attribute& value) {
  if (value.kind() != AttributeKind::kTensor || !IsFloat(value.AsTensor().element_type())) {
    return value;
  }
  std::vector<double> elements = value.AsTensor().ToDoubles();
  elements.push_back(1);
  return Tensor::FromDoubles(value.AsTensor().element_type(), {std::ssize(elements)}, elements);
}

// Whether a factor underflows decides between the two, so rounding to 16 bits does.
Values WithInfinitiesAsNaN(Values values) {
  for (auto& [name, value] : values) {
    if (value.kind() != AttributeKind::kTensor || !IsFloat(value.AsTensor().element_type()))
      continue;
    std::vector<double> numbers = value.AsTensor().ToDoubles();
    std::ranges::replace_if(numbers, [](double number) { return std::isinf(number); }, NAN);
    value = Tensor::FromDoubles(value.AsTensor().element_type(), value.AsTensor().shape(), numbers);
  }
  return values;
}

std::string DescribeOutputs(const Values& expected, const Values& actual,
                            const std::optional<Tolerance>& tolerance) {
  for (const auto& [name, value] : expected) {
    const auto found = actual.find(name);
    const std::string text =
        found == actual.end() ? "it is gone" : DescribeOutput(value, found->second, tolerance);
    if (!text.empty()) return absl::StrCat("the output ", Quote(name), " differs: ", text);
  }
  return "";
}

// A sum in the runtime's order, its Where, or a block that may hold any of its ways.
bool MayHaveOwnLastBits(const Node* node) {
  const OpDef& def = node->def();
  return node->Is(onnx::kWhere) || node->num_blocks() > 0 ||
         (def.noise && def.noise(*node) == Noise::kAlways) ||
         (def.multiply_adds && def.multiply_adds(*node) != 0);
}

}  // namespace

ElementType StatedPrecision(const Node& node) {
  for (const std::string_view name : {"stash_type", "softmax_precision"}) {
    const Attribute* stated = node.FindAttribute(name);
    if (stated == nullptr || stated->kind() != AttributeKind::kInt) continue;
    return ElementTypeFromNumber(stated->AsInt()).value_or(ElementType::kUnknown);
  }
  // Runtimes run these by their definitions, which compute the statistics or the scale so.
  const bool narrows =
      (node.Is(onnx::kGroupNormalization) && node.op().version >= 21) || node.Is(onnx::kAttention);
  return narrows ? ElementType::kFloat32 : ElementType::kUnknown;
}

ElementType NarrowestFloat(const Graph& graph) {
  ElementType narrowest = ElementType::kFloat64;
  const auto see = [&](ElementType type) {
    if (!IsFloat(type)) return;
    if (BitWidth(type) < BitWidth(narrowest) ||
        (type == ElementType::kBFloat16 && narrowest == ElementType::kFloat16)) {
      narrowest = type;
    }
  };
  for (const Node* node : Operations(graph)) {
    for (const Value* input : node->inputs()) {
      if (input != nullptr) see(input->type().element_type());
    }
    for (const Value& output : node->outputs()) see(output.type().element_type());
    see(StatedPrecision(*node));
  }
  return narrowest;
}

std::string DescribeOutput(const Attribute& expected, const Attribute& actual,
                           const std::optional<Tolerance>& tolerance) {
  const Comparison comparison =
      Compare(expected, actual, tolerance.value_or(Tolerance{.relative = 0, .absolute = 0}));
  if (!comparison.differs()) return tolerance ? "" : DescribeZeroSigns(expected, actual);
  if (tolerance && std::isfinite(comparison.excess) &&
      !Compare(WithUnitScale(expected), WithUnitScale(actual), *tolerance).differs()) {
    return "";
  }
  return comparison.description;
}

absl::StatusOr<Values> LoadAndRun(Executor& executor, const Module& module, const Values& inputs) {
  TENON_ASSIGN_OR_RETURN(const auto program, executor.Load(module));
  return program->Run(inputs);
}

std::optional<bool> KernelsAgree(const Rewritten& graphs, const Values& inputs,
                                 const std::optional<Tolerance>& tolerance) {
  const std::unique_ptr<Executor> kernels = MakeFoldingExecutor(kKernelAllowance);
  const absl::StatusOr<Values> expected = LoadAndRun(*kernels, graphs.before, inputs);
  const absl::StatusOr<Values> actual = LoadAndRun(*kernels, graphs.after, inputs);
  if (!expected.ok() || !actual.ok()) return std::nullopt;
  return DescribeOutputs(*expected, *actual, tolerance).empty();
}

std::string ProveDifference(const Rewritten& graphs, Executor& executor, const Values& inputs,
                            const Values& expected, const Values& actual) {
  if (expected == actual) return "";
  if (graphs.tolerance && graphs.tolerance->loss) {
    return DescribeOutputs(expected, actual, graphs.tolerance);
  }
  const ElementType narrowest = NarrowestFloat(graphs.before.main());
  std::optional<Tolerance> tolerance = graphs.tolerance;
  if (tolerance) tolerance->computed_in = narrowest;
  const auto prove = [&](const Values& before, const Values& after) {
    std::string text = DescribeOutputs(before, after, tolerance);
    if (text.empty()) return text;
    const std::optional<bool> kernels_agree = KernelsAgree(graphs, inputs, {});
    if (tolerance || !DescribeOutputs(before, after, Tolerance{.computed_in = narrowest}).empty()) {
      // They excuse no more than last bits, since folding shares their faults.
      if (kernels_agree == true)
        text += "\nTenon's kernels see no change: they or the executor err";
      return text;
    }
    // A runtime's last bits may depend on where an element lies, and its Where loses a -0.
    const bool is_excused = kernels_agree.value_or(
        std::ranges::any_of(Operations(graphs.before.main()), MayHaveOwnLastBits));
    return is_excused ? std::string()
                      : text + "\nonly a rule that is declared Inexact() may change a bit";
  };
  std::string text = prove(expected, actual);
  if (text.empty() || BitWidth(narrowest) > 16) return text;
  if (tolerance && prove(WithInfinitiesAsNaN(expected), WithInfinitiesAsNaN(actual)).empty())
    return "";
  // ONNX Runtime keeps 32 bits between nodes of 16, unless each node is a model of its own.
  const std::unique_ptr<Executor> stepwise = MakeKernelExecutor({}, &executor);
  const absl::StatusOr<Values> before = LoadAndRun(*stepwise, graphs.before, inputs);
  const absl::StatusOr<Values> after = LoadAndRun(*stepwise, graphs.after, inputs);
  return before.ok() && after.ok() ? prove(*before, *after) : text;
}

}  // namespace tenon::debug::explore

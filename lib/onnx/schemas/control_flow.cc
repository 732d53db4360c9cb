#include "lib/onnx/schemas/control_flow.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/support/limits.h"
#include "lib/core/support/strings.h"
#include "lib/onnx/shapes/empty_stacks.h"
#include "tenon/ir/control_flow.h"
#include "tenon/onnx/ops.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

// Scan had a batch axis and sequence lengths before this.
constexpr int64_t kOpsetWithPlainScan = 9;

// Export names each graph attribute by its block's label.
void RequireLabels(OpDef& def, std::vector<std::string_view> labels) {
  def.verify = [labels = std::move(labels), verify = std::move(def.verify)](const Node& node,
                                                                            Checker& checker) {
    verify(node, checker);
    for (size_t i = 0; i < std::min(labels.size(), node.num_blocks()); ++i) {
      if (node.child(i).label() == labels[i]) continue;
      checker.Fail("attribute",
                   absl::StrCat(node.name().name(), "'s block ", i, " must be labelled '",
                                labels[i], "', not '", Printable(node.child(i).label()), "'"));
    }
  };
}

// Entry `index` of an optional list attribute; nothing if it is a reference or too short.
std::optional<int64_t> AxisAt(const Node& node, std::string_view name, size_t index) {
  const Attribute* axes = node.FindAttribute(name);
  if (axes == nullptr) return 0;
  if (axes->kind() != AttributeKind::kInts || index >= axes->AsInts().size()) return std::nullopt;
  return axes->AsInts()[index];
}

// The type of one slice of `type` along `axis`.
Type Sliced(Type type, std::optional<int64_t> axis) {
  if (!type.is_tensor() || !type.has_rank()) return type;
  if (axis) axis = NormalizeAxis(*axis, type.rank());
  if (!axis) return type.WithoutShape();
  std::vector<Dim> dims(type.dims().begin(), type.dims().end());
  dims.erase(dims.begin() + *axis);
  return type.WithDims(dims);
}

// The type of `count` values of `type` stacked along `axis`. A symbol may stand for another size on
// each trip, so only numbers carry over.
Type Stacked(Type type, std::optional<int64_t> axis, Dim count) {
  if (!type.is_tensor()) return {};
  if (!type.has_rank()) return type;
  if (axis) axis = NormalizeAxis(*axis, type.rank() + 1);
  if (!axis || type.dims().size() >= kMaxRank) return type.WithoutShape();
  std::vector<Dim> dims;
  for (const Dim dim : type.dims()) dims.push_back(dim.is_number() ? dim : Dim());
  dims.insert(dims.begin() + *axis, count);
  return type.WithDims(dims);
}

// With no trip to show it, ONNX Runtime takes the shape of a stacked value from the body's
// declaration or from its own inference. It has 0 for a size that it lacks, and else a scalar.
Type ShapeWithoutTrip(Type type, Type declared) {
  if (!type.has_rank() || type.rank() == 0) return type;
  return declared.has_rank() ? Join(type, declared.WithElementType(type.element_type()))
                             : type.WithoutShape();
}

Dim SizeAlong(Type type, std::optional<int64_t> axis) {
  if (axis && type.has_rank()) axis = NormalizeAxis(*axis, type.rank());
  return axis && type.has_rank() ? type.dim(*axis) : Dim();
}

void DefineIf(OpDef& def) {
  RequireLabels(def, {"then_branch", "else_branch"});
  def.block_signature = [](const Node&) {
    return BlockSignature{.blocks = 2, .leading_inputs = 1, .same_element_types = true};
  };
  def.taken_block = [](const Node& node) -> std::optional<size_t> {
    const Tensor* condition = node.input().constant_tensor();
    if (condition == nullptr || condition->size() != 1 ||
        condition->element_type() != ElementType::kBool) {
      return std::nullopt;
    }
    return condition->IntAt(0) != 0 ? 0 : 1;
  };
  def.infer = nullptr;
}

void DefineLoop(OpDef& def) {
  RequireLabels(def, {"body"});
  def.verify = [verify = std::move(def.verify)](const Node& node, Checker& checker) {
    verify(node, checker);
    const Value& condition = node.child().result(0);
    if (!Agree(condition.type(), node.module().context().TensorType(ElementType::kBool))) {
      checker
          .Fail("operand-type", absl::StrCat("Loop's body must return a bool condition first, not ",
                                             ToString(condition.type())))
          .About(condition);
    }
  };
  def.block_signature = [](const Node&) {
    return BlockSignature{.is_loop = true,
                          .leading_inputs = 2,
                          .leading_arguments = 2,
                          .leading_results = 1,
                          .same_element_types = true};
  };
  // Runtimes pass the counter and the condition as scalars, unless the body declares rank 1.
  def.infer_arguments = [](const Node& node, Inference& inference) {
    for (const size_t i : {0, 1}) {
      const Type declared = node.child().argument(i).declared_type();
      const Shape shape(declared.has_rank() && declared.rank() == 1 ? 1 : 0, 1);
      inference.SetArgument(i, inference.context().TensorType(
                                   i == 0 ? ElementType::kInt64 : ElementType::kBool, shape));
    }
  };
  def.infer = [](const Node& node, Inference& inference) {
    const ControlFlow flow = *ControlFlow::Of(node);
    for (size_t i = 0; i < flow.num_yielded(); ++i) {
      const Lane lane = flow.yielded(i);
      Type item = node.child().result(*lane.result).type();
      if (MayStackNothing(node)) {
        item = ShapeWithoutTrip(item, DeclaredResultType(node.child(), *lane.result));
      }
      inference.SetOutput(*lane.output, Stacked(item, 0, Dim()));
    }
  };
}

// Nothing in a function that takes the count from its caller.
std::optional<size_t> CountScanInputs(const Node& node, size_t available) {
  const Attribute* count = node.FindAttribute("num_scan_inputs");
  if (count == nullptr || count->kind() != AttributeKind::kInt || count->AsInt() < 1 ||
      std::cmp_greater(count->AsInt(), available)) {
    return std::nullopt;
  }
  return count->AsInt();
}

void RequireScanInputs(OpDef& def, size_t leading) {
  RequireLabels(def, {"body"});
  def.verify = [leading, verify = std::move(def.verify)](const Node& node, Checker& checker) {
    verify(node, checker);
    const Attribute* count = node.FindAttribute("num_scan_inputs");
    if (count != nullptr && count->kind() == AttributeKind::kInt &&
        !CountScanInputs(node, node.num_inputs() - leading)) {
      checker.Fail("attribute",
                   absl::StrCat("Scan's num_scan_inputs is ", count->AsInt(), ", but it has ",
                                Plural(node.num_inputs() - leading, "input")));
    }
  };
}

// An optional list with an entry for each scanned input, or each stacked output.
void VerifyScanList(const Node& node, std::string_view name, size_t count, std::string_view noun,
                    Checker& checker) {
  const Attribute* list = node.FindAttribute(name);
  if (list == nullptr || list->kind() != AttributeKind::kInts) return;
  if (list->AsInts().size() != count) {
    checker.Fail("attribute", absl::StrCat("Scan has ", Plural(count, noun), ", but its ", name,
                                           " has ", Plural(list->AsInts().size(), "value")));
  } else if (name.ends_with("directions") &&
             std::ranges::any_of(list->AsInts(), [](int64_t way) { return way < 0 || way > 1; })) {
    checker.Fail("attribute", absl::StrCat("Scan's ", name, " must each be 0 or 1"));
  }
}

// The length that the scanned inputs share. Reports an axis that one lacks, or lengths that differ.
Dim CountTrips(const Node& node, const ControlFlow& flow, Inference& inference) {
  Dim trips;
  for (size_t i = 0; i < flow.num_passed(); ++i) {
    const Value& input = node.input(*flow.passed(i).input);
    const Type type = input.type();
    const std::optional<int64_t> axis = AxisAt(node, "scan_input_axes", i);
    if (axis && type.has_rank() && !NormalizeAxis(*axis, type.rank())) {
      inference
          .Fail(absl::StrCat("Scan's input axis ", *axis, " is out of range for ", ToString(type)))
          .About(input);
      return {};
    }
    const Dim length = SizeAlong(type, axis);
    if (length.is_number() && trips.is_number() && length.number() != trips.number()) {
      inference
          .Fail(absl::StrCat("Scan's inputs differ in length: ", trips.number(), " and ",
                             length.number()))
          .About(input);
      return {};
    }
    if (i == 0 || length.is_number()) trips = length;
  }
  return trips;
}

void DefineScan(OpDef& def) {
  RequireScanInputs(def, 0);
  def.verify = [verify = std::move(def.verify)](const Node& node, Checker& checker) {
    verify(node, checker);
    if (!CountScanInputs(node, node.num_inputs())) return;
    const ControlFlow flow = *ControlFlow::Of(node);
    for (const std::string_view name : {"scan_input_axes", "scan_input_directions"}) {
      VerifyScanList(node, name, flow.num_passed(), "scanned input", checker);
    }
    for (const std::string_view name : {"scan_output_axes", "scan_output_directions"}) {
      VerifyScanList(node, name, flow.num_yielded(), "stacked output", checker);
    }
  };
  def.block_signature = [](const Node& node) {
    const std::optional<size_t> count = CountScanInputs(node, node.num_inputs());
    return BlockSignature{.is_loop = true,
                          .passed = count.value_or(node.num_inputs()),
                          .fixed_yields = !count ||
                                          node.FindAttribute("scan_output_axes") != nullptr ||
                                          node.FindAttribute("scan_output_directions") != nullptr,
                          .same_element_types = true};
  };
  def.infer_arguments = [](const Node& node, Inference& inference) {
    const ControlFlow flow = *ControlFlow::Of(node);
    const bool is_known = CountScanInputs(node, node.num_inputs()).has_value();
    for (size_t i = 0; i < flow.num_passed(); ++i) {
      const Lane lane = flow.passed(i);
      inference.SetArgument(*lane.argument,
                            Sliced(inference.input(*lane.input),
                                   is_known ? AxisAt(node, "scan_input_axes", i) : std::nullopt));
    }
  };
  def.infer = [](const Node& node, Inference& inference) {
    if (!CountScanInputs(node, node.num_inputs())) return;
    const ControlFlow flow = *ControlFlow::Of(node);
    const Dim trips = CountTrips(node, flow, inference);
    for (size_t i = 0; i < flow.num_yielded() && !inference.failed(); ++i) {
      const Lane lane = flow.yielded(i);
      const Type item = node.child().result(*lane.result).type();
      const std::optional<int64_t> axis = AxisAt(node, "scan_output_axes", i);
      if (axis && item.has_rank() && !NormalizeAxis(*axis, item.rank() + 1)) {
        inference.Fail(absl::StrCat("Scan's output axis ", *axis, " is out of range for rank ",
                                    item.rank() + 1));
        return;
      }
      inference.SetOutput(*lane.output, Stacked(item, axis, trips));
    }
  };
}

// Even its states lose the batch axis on their way in, so to the core all are passed and yielded.
void DefineBatchedScan(OpDef& def) {
  RequireScanInputs(def, 1);
  def.block_signature = [](const Node& node) {
    return BlockSignature{.is_loop = true,
                          .leading_inputs = 1,
                          .passed = std::max<size_t>(node.num_inputs(), 1) - 1,
                          .fixed_yields = true};
  };
  def.infer_arguments = [](const Node& node, Inference& inference) {
    const size_t count = node.num_inputs() - 1;
    const std::optional<size_t> scanned = CountScanInputs(node, count);
    for (size_t i = 0; i < count; ++i) {
      const Type item = Sliced(inference.input(i + 1), scanned ? std::optional(0) : std::nullopt);
      inference.SetArgument(i, i + scanned.value_or(0) >= count ? Sliced(item, 0) : item);
    }
  };
  def.infer = [](const Node& node, Inference& inference) {
    const size_t count = node.num_inputs() - 1;
    const std::optional<size_t> scanned = CountScanInputs(node, count);
    const Type last = inference.input(count);
    for (size_t i = 0; scanned && i < node.num_outputs(); ++i) {
      const Type item = node.child().result(i).type();
      inference.SetOutput(
          i, Stacked(i + *scanned >= count ? Stacked(item, 0, SizeAlong(last, 1)) : item, 0,
                     SizeAlong(last, 0)));
    }
  };
}

void DefineSequenceMap(OpDef& def) {
  RequireLabels(def, {"body"});
  def.block_signature = [](const Node& node) {
    return BlockSignature{.is_loop = true, .passed = node.num_inputs()};
  };
  def.infer_arguments = [](const Node& node, Inference& inference) {
    for (size_t i = 0; i < node.num_inputs(); ++i) {
      const Type type = inference.input(i);
      inference.SetArgument(i, type.kind() == TypeKind::kList ? type.part(0) : type);
    }
  };
  // A size that inference named inside the body may differ from one element to the next.
  def.infer = [](const Node& node, Inference& inference) {
    for (size_t i = 0; i < node.num_outputs(); ++i) {
      Type type = node.child().result(i).type();
      if (type.is_tensor() && type.has_rank()) {
        std::vector<Dim> dims;
        for (const Dim dim : type.dims()) dims.push_back(dim.has_generated_symbol() ? Dim() : dim);
        type = type.WithDims(dims);
      }
      inference.SetOutput(i, inference.context().ListType(type));
    }
  };
}

}  // namespace

bool AddControlFlow(const OpName& op, int64_t opset, OpDef& def) {
  if (op == kIf) {
    DefineIf(def);
  } else if (op == kLoop) {
    DefineLoop(def);
  } else if (op == kScan) {
    opset < kOpsetWithPlainScan ? DefineBatchedScan(def) : DefineScan(def);
  } else if (op == kSequenceMap) {
    DefineSequenceMap(def);
  } else {
    return false;
  }
  return true;
}

}  // namespace tenon::onnx

#include "lib/onnx/schemas/control_flow.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/analysis/map_sizes.h"
#include "lib/core/support/limits.h"
#include "lib/core/support/strings.h"
#include "lib/onnx/schemas/loop_defs.h"
#include "lib/onnx/shapes/empty_stacks.h"
#include "tenon/ir/control_flow.h"
#include "tenon/onnx/ops.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

// Scan had a batch axis and sequence lengths before this.
constexpr int64_t kOpsetWithPlainScan = 9;
constexpr int64_t kOpsetWithUnequalBranches = 11;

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

template <class Change>
Type MapFields(Type tuple, const Change& change) {
  std::vector<Type> fields;
  for (const Type field : tuple.parts()) fields.push_back(change(field));
  return tuple.context().TupleType(fields);
}

// The type of one slice of `type` along `axis`.
Type Sliced(Type type, std::optional<int64_t> axis) {
  if (type.kind() == TypeKind::kTuple) {
    return MapFields(type, [&](Type field) { return Sliced(field, axis); });
  }
  if (!type.is_tensor() || !type.has_rank()) return type;
  if (axis) axis = NormalizeAxis(*axis, type.rank());
  if (!axis) return type.WithoutShape();
  std::vector<Dim> dims(type.dims().begin(), type.dims().end());
  dims.erase(dims.begin() + *axis);
  return type.WithDims(dims);
}

// Tells the sizes that are the same on every trip of a loop. A symbol may stand for another size on
// each trip, unless a value from outside the loop has it.
class FixedSizes {
 public:
  explicit FixedSizes(const Node& loop) : loop_(loop) {}

  Type Keep(Type type) {
    return MapSizes(type, [&](Dim size) {
      const auto is_fixed = [&](Dim symbol) { return outer().contains(symbol.symbol()); };
      return !size.is_symbolic() || std::ranges::all_of(size.Symbols(), is_fixed) ? size : Dim();
    });
  }

 private:
  const absl::flat_hash_set<std::string_view>& outer() {
    if (outer_) return *outer_;
    outer_.emplace();
    AddOperands(loop_);
    AddOperands(loop_.child().boundary());
    for (const Node& inner : loop_.child().Walk()) {
      AddOperands(inner);
      for (const Block& block : inner.children()) AddOperands(block.boundary());
    }
    return *outer_;
  }

  void AddOperands(const Node& node) {
    for (const Value* input : node.inputs()) {
      if (input == nullptr || !input->block().Contains(loop_.block())) continue;
      ForEachSize(input->type(), [&](Dim size) {
        for (const Dim symbol : size.Symbols()) outer_->insert(symbol.symbol());
      });
    }
  }

  const Node& loop_;
  std::optional<absl::flat_hash_set<std::string_view>> outer_;
};

// The type of `count` values of `type` stacked along `axis`.
Type Stacked(Type type, std::optional<int64_t> axis, Dim count) {
  if (type.kind() == TypeKind::kTuple) {
    return MapFields(type, [&](Type field) { return Stacked(field, axis, count); });
  }
  if (!type.is_tensor()) return {};
  if (!type.has_rank()) return type;
  if (axis) axis = NormalizeAxis(*axis, type.rank() + 1);
  if (!axis || type.dims().size() >= kMaxRank) return type.WithoutShape();
  std::vector<Dim> dims(type.dims().begin(), type.dims().end());
  dims.insert(dims.begin() + *axis, count);
  return type.WithDims(dims);
}

// With no trip to show it, ONNX Runtime takes the shape of a stacked value from the body's
// declaration or from its own inference. It has 0 for a size that it lacks, and else a scalar.
Type ShapeWithoutTrip(Type type, Type declared) {
  if (type.kind() == TypeKind::kTuple) {
    return MapFields(type, [](Type field) { return ShapeWithoutTrip(field, {}); });
  }
  if (!type.has_rank() || type.rank() == 0) return type;
  if (!declared.has_rank()) return type.WithoutShape();
  return MapSizes(Join(type, declared.WithElementType(type.element_type())),
                  [](Dim size) { return size.is_number() ? size : Dim(); });
}

// Whether the Loop's condition stays true once it is.
bool RunsToItsLimit(const Node& loop) {
  const Value* next = &loop.child().result(0);
  while (const Node* copy = next->ProducedBy(kIdentity)) {
    if (copy->optional_input(0) == nullptr || !copy->CanSee(copy->input())) return false;
    next = &copy->input();
  }
  return next == &loop.child().argument(1) || TruthOf(next->constant()) == true;
}

Dim CountLoopTrips(const Node& loop, const Inference& inference) {
  const std::optional<Contents> given = inference.contents(0);
  const Dim limit = given && given->size() == 1 ? Max(given->front(), 0) : Dim();
  const Value* condition = loop.optional_input(1);
  const std::optional<bool> starts = condition != nullptr ? TruthOf(condition->constant()) : true;
  if (limit == 0 || starts == false) return 0;
  return starts == true && (limit == 1 || RunsToItsLimit(loop)) ? limit : Dim();
}

void InferLoopStacks(const Node& loop, Inference& inference) {
  const ControlFlow flow = *ControlFlow::Of(loop);
  if (flow.num_yielded() == 0) return;
  const Dim trips = CountLoopTrips(loop, inference);
  const bool may_be_empty = MayStackNothing(loop) && !inference.IsPositive(trips);
  FixedSizes fixed(loop);
  for (size_t i = 0; i < flow.num_yielded(); ++i) {
    const Lane lane = flow.yielded(i);
    const Type item = loop.child().result(*lane.result).type();
    const Type kept = may_be_empty
                          ? ShapeWithoutTrip(item, DeclaredResultType(loop.child(), *lane.result))
                          : fixed.Keep(item);
    // A stack with fewer numbers than its item marks the nodes that hide shapes.
    const bool hides = may_be_empty && trips.is_number() && kept != item;
    inference.SetOutput(*lane.output, Stacked(kept, 0, hides ? Dim() : trips));
  }
}

void DefineIf(int64_t opset, OpDef& def) {
  RequireLabels(def, {"then_branch", "else_branch"});
  def.block_signature = [opset](const Node&) {
    return BlockSignature{.blocks = 2,
                          .leading_inputs = 1,
                          .same_element_types = true,
                          .same_shapes = opset < kOpsetWithUnequalBranches};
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
    const bool is_bool =
        condition.type().is_tensor() && condition.type().element_type() == ElementType::kBool;
    if (!is_bool &&
        !Agree(condition.type(), node.module().context().TensorType(ElementType::kBool))) {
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
  def.infer_arguments = [](const Node& node, Inference& inference) {
    for (const size_t i : {0, 1}) {
      inference.SetArgument(
          i, inference.context().TensorType(i == 0 ? ElementType::kInt64 : ElementType::kBool,
                                            ShapeOfLeadingArgument(node, i)));
    }
  };
  def.infer = InferLoopStacks;
  def.loop = LoopDefOfLoop();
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
    FixedSizes fixed(node);
    for (size_t i = 0; i < flow.num_yielded() && !inference.failed(); ++i) {
      const Lane lane = flow.yielded(i);
      const Type item = node.child().result(*lane.result).type();
      const std::optional<int64_t> axis = AxisAt(node, "scan_output_axes", i);
      if (axis && item.has_rank() && !NormalizeAxis(*axis, item.rank() + 1)) {
        inference.Fail(absl::StrCat("Scan's output axis ", *axis, " is out of range for rank ",
                                    item.rank() + 1));
        return;
      }
      inference.SetOutput(*lane.output, Stacked(fixed.Keep(item), axis, trips));
    }
  };
  def.loop = LoopDefOfScan();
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
    FixedSizes fixed(node);
    for (size_t i = 0; scanned && i < node.num_outputs(); ++i) {
      const Type item = fixed.Keep(node.child().result(i).type());
      inference.SetOutput(
          i, Stacked(i + *scanned >= count ? Stacked(item, 0, SizeAlong(last, 1)) : item, 0,
                     SizeAlong(last, 0)));
    }
  };
  def.loop = LoopDefOfBatchedScan();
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
  def.loop = LoopDefOfSequenceMap();
}

}  // namespace

bool AddControlFlow(const OpName& op, int64_t opset, OpDef& def) {
  if (op == kIf) {
    DefineIf(opset, def);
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

#include "lib/onnx/schemas/loop_defs.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <utility>

#include "lib/onnx/schemas/cannot_fail.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/ops.h"

namespace tenon::onnx {
namespace {

using TripItems = std::span<Value* const>;

// Each node with a seed has a generator of its own, so its copies would all draw the same numbers.
bool DrawsFromSeed(const Block& block, absl::flat_hash_set<const Graph*>& seen) {
  for (const Node& node : block.Walk()) {
    const Graph* callee = node.callee();
    if (callee != nullptr) {
      if (seen.insert(callee).second && DrawsFromSeed(*callee, seen)) return true;
    } else if (node.FindAttribute("seed") != nullptr && node.effects() != Effects::kNone) {
      return true;
    }
  }
  return false;
}

std::string ObstacleToCopies(const Node& loop) {
  if (absl::flat_hash_set<const Graph*> seen; DrawsFromSeed(loop.child(), seen)) {
    return "its body draws random numbers from a seed";
  }
  for (const Node& node : loop.child().Walk()) {
    if (node.annotations().Find(key::kSharded) != nullptr ||
        std::ranges::any_of(node.outputs(), key::IsDescribed)) {
      return "the file describes a value of its body by name";
    }
  }
  const auto is_optional = [](const Value& value) {
    return value.type().kind() == TypeKind::kOptional;
  };
  const ControlFlow flow = *ControlFlow::Of(loop);
  for (size_t i = 0; i < flow.num_carried(); ++i) {
    const Lane lane = flow.carried(i);
    const bool takes_optional = is_optional(loop.child().argument(*lane.argument));
    if (is_optional(loop.input(*lane.input)) != takes_optional ||
        is_optional(loop.child().result(*lane.result)) != takes_optional) {
      return "it wraps a carried value in an optional";
    }
  }
  return "";
}

std::shared_ptr<const LoopDef> WithCommonHooks(LoopDef def) {
  def.obstacle = ObstacleToCopies;
  def.cannot_fail = CannotFail;
  return std::make_shared<const LoopDef>(std::move(def));
}

Value* SliceAt(Builder& builder, Value& whole, int64_t axis, int64_t position) {
  return builder.Emit(kGather, {whole, builder.Constant(Tensor::Scalar(position))},
                      {{"axis", axis}});
}

// `items` is not empty.
Value* StackAlong(Builder& builder, TripItems items, int64_t axis) {
  if (items.front()->type().has_tuple()) return nullptr;
  // One constant serves them all.
  const Node& first = Create(builder, kUnsqueeze, {items.front()}, {{"axes", Shape{axis}}});
  std::vector<Value*> operands = first.inputs().ToVector();
  std::vector<Value*> raised = {&first.output()};
  for (Value* item : items.subspan(1)) {
    operands[0] = item;
    raised.push_back(builder.Emit(kUnsqueeze, operands, first.attributes()));
  }
  return raised.size() == 1 ? raised[0] : builder.Emit(kConcat, raised, {{"axis", axis}}).get();
}

// Inference gives it sizes only where the runtime agrees.
Value* EmptyStack(Builder& builder, const Value& output) {
  const std::optional<Shape> shape = output.type().static_shape();
  const ElementType element = output.type().element_type();
  if (!shape || CountElements(*shape) != 0 || element == ElementType::kUnknown) return nullptr;
  return builder.Constant(element == ElementType::kString
                              ? Tensor::Strings(*shape, {})
                              : Tensor::Allocate(element, *shape).first);
}

// Repeats entry `index` of a list attribute, if the node has that.
void RepeatEntry(Node& node, std::string_view name, size_t index, size_t width) {
  const Attribute* list = node.FindAttribute(name);
  if (list == nullptr) return;
  Shape entries = list->AsInts();
  const int64_t entry = entries.at(index);
  entries.insert(entries.erase(entries.begin() + static_cast<ptrdiff_t>(index)), width, entry);
  node.SetAttribute(name, entries.empty() ? Attribute() : Attribute(entries));
}

void WidenScanInputs(Node& scan, size_t width) {
  scan.SetAttribute("num_scan_inputs",
                    scan.IntOr("num_scan_inputs", 0) + static_cast<int64_t>(width) - 1);
}

// The size that the inputs from `first` on share along their axes, if it is a number.
template <class AxisOf>
std::optional<int64_t> SharedLength(const Node& scan, size_t first, const AxisOf& axis_of) {
  std::optional<int64_t> shared;
  for (size_t i = first; i < scan.num_inputs(); ++i) {
    const Dim length = SizeAlong(scan.input(i).type(), axis_of(i - first));
    if (!length.is_number()) continue;
    if (shared && *shared != length.number()) return std::nullopt;
    shared = length.number();
  }
  return shared;
}

std::optional<int64_t> ScanLength(const Node& scan) {
  const std::optional<size_t> scanned = CountScanInputs(scan, scan.num_inputs());
  if (!scanned || scan.has_attribute_reference()) return std::nullopt;
  return SharedLength(scan, scan.num_inputs() - *scanned,
                      [&](size_t i) { return AxisAt(scan, "scan_input_axes", i); });
}

// A Scan of opset 8 as one loop, which goes through the batch's sequences one after the other.
struct BatchedTrips {
  static std::optional<BatchedTrips> Of(const Node& scan) {
    const std::optional<size_t> scanned = CountScanInputs(scan, scan.num_inputs() - 1);
    if (!scanned || scan.has_attribute_reference()) return std::nullopt;
    const size_t states = scan.num_inputs() - 1 - *scanned;
    const auto batch = SharedLength(scan, 1, [](size_t) { return 0; });
    const auto length = SharedLength(scan, 1 + states, [](size_t) { return 1; });
    if (!batch || !length || !CountElements(Shape{*batch, *length})) return std::nullopt;
    // What a stack holds past the end of a shorter sequence is undefined.
    if (const Value* lengths = scan.optional_input(0)) {
      const Tensor* given = lengths->constant_tensor();
      if (given == nullptr || given->size() != *batch ||
          std::ranges::count(given->ToInts(), *length) != *batch) {
        return std::nullopt;
      }
    }
    return BatchedTrips{states, *batch, *length};
  }

  size_t states = 0;
  int64_t batch = 0;
  int64_t length = 0;
};

// Nothing unless it is a constant, or made of its elements on the spot.
std::optional<size_t> SequenceSize(const Value& sequence) {
  const Attribute* list = sequence.constant();
  if (list != nullptr && list->kind() == AttributeKind::kList) return list->AsList().size();
  const Node* pack = sequence.ProducedBy(kSequenceConstruct);
  return pack != nullptr ? std::optional(pack->num_inputs()) : std::nullopt;
}

}  // namespace

std::optional<int64_t> AxisAt(const Node& node, std::string_view name, size_t index) {
  const Attribute* axes = node.FindAttribute(name);
  if (axes == nullptr) return 0;
  if (axes->kind() != AttributeKind::kInts || index >= axes->AsInts().size()) return std::nullopt;
  return axes->AsInts()[index];
}

Dim SizeAlong(Type type, std::optional<int64_t> axis) {
  if (type.kind() == TypeKind::kTuple && !type.parts().empty()) {
    return SizeAlong(type.part(0), axis);
  }
  if (axis && type.has_rank()) axis = NormalizeAxis(*axis, type.rank());
  return axis && type.has_rank() ? type.dim(*axis) : Dim();
}

std::optional<size_t> CountScanInputs(const Node& node, size_t available) {
  const Attribute* count = node.FindAttribute("num_scan_inputs");
  if (count == nullptr || count->kind() != AttributeKind::kInt || count->AsInt() < 1 ||
      std::cmp_greater(count->AsInt(), available)) {
    return std::nullopt;
  }
  return count->AsInt();
}

Shape ShapeOfLeadingArgument(const Node& loop, size_t argument) {
  const Type declared = loop.child().argument(argument).declared_type();
  return Shape(declared.has_rank() && declared.rank() == 1 ? 1 : 0, 1);
}

std::shared_ptr<const LoopDef> LoopDefOfLoop() {
  LoopDef def{.condition = LoopDef::Condition{.input = 1, .result = 0}};
  def.max_trips = [](const Node& loop) -> std::optional<int64_t> {
    if (loop.optional_input(0) == nullptr) return LoopDef::kNoLimit;
    const Tensor* count = loop.input(0).constant_tensor();
    if (count == nullptr || count->size() != 1) return std::nullopt;
    return std::max<int64_t>(count->IntAt(0), 0);
  };
  def.argument = [](const Node& loop, Builder& builder, size_t index, const Trip& trip) -> Value* {
    if (index == 1 && trip.index > 0) return trip.previous[0];
    const Tensor scalar = index == 0 ? Tensor::Scalar(trip.index) : Tensor::Scalar(true);
    return builder.Constant(scalar.Reshaped(ShapeOfLeadingArgument(loop, index)));
  };
  def.stack = [](const Node& loop, Builder& builder, size_t output, TripItems items) {
    return items.empty() ? EmptyStack(builder, loop.output(output)) : StackAlong(builder, items, 0);
  };
  return WithCommonHooks(std::move(def));
}

std::shared_ptr<const LoopDef> LoopDefOfScan() {
  LoopDef def{.max_trips = ScanLength};
  def.argument = [](const Node& scan, Builder& builder, size_t index, const Trip& trip) -> Value* {
    if (scan.input(index).type().has_tuple()) return nullptr;
    const size_t i = index - ControlFlow::Of(scan)->num_carried();
    const bool is_reversed = AxisAt(scan, "scan_input_directions", i) == 1;
    return SliceAt(builder, scan.input(index), AxisAt(scan, "scan_input_axes", i).value(),
                   is_reversed ? ScanLength(scan).value() - 1 - trip.index : trip.index);
  };
  def.stack = [](const Node& scan, Builder& builder, size_t output, TripItems items) {
    if (items.empty()) return EmptyStack(builder, scan.output(output));
    const size_t i = output - ControlFlow::Of(scan)->num_carried();
    std::vector<Value*> ordered(items.begin(), items.end());
    if (AxisAt(scan, "scan_output_directions", i) == 1) std::ranges::reverse(ordered);
    return StackAlong(builder, ordered, AxisAt(scan, "scan_output_axes", i).value());
  };
  def.split_lane = [](Node& scan, const Lane& lane, size_t width) {
    const size_t carried = ControlFlow::Of(scan)->num_carried();
    if (lane.kind == Lane::Kind::kPassed) {
      RepeatEntry(scan, "scan_input_axes", *lane.input - carried, width);
      RepeatEntry(scan, "scan_input_directions", *lane.input - carried, width);
      WidenScanInputs(scan, width);
    } else if (lane.kind == Lane::Kind::kYielded) {
      RepeatEntry(scan, "scan_output_axes", *lane.output - carried, width);
      RepeatEntry(scan, "scan_output_directions", *lane.output - carried, width);
    }
  };
  return WithCommonHooks(std::move(def));
}

std::shared_ptr<const LoopDef> LoopDefOfBatchedScan() {
  LoopDef def;
  def.max_trips = [](const Node& scan) -> std::optional<int64_t> {
    const std::optional<BatchedTrips> trips = BatchedTrips::Of(scan);
    return trips ? std::optional(trips->batch * trips->length) : std::nullopt;
  };
  def.argument = [](const Node& scan, Builder& builder, size_t index, const Trip& trip) -> Value* {
    const auto [states, batch, length] = BatchedTrips::Of(scan).value();
    const int64_t step = trip.index % length;
    if (index < states && step > 0) return trip.previous[index];
    if (scan.input(index + 1).type().has_tuple()) return nullptr;
    Value* row = SliceAt(builder, scan.input(index + 1), 0, trip.index / length);
    if (index < states) return row;
    const bool is_reversed = AxisAt(scan, "directions", index - states) == 1;
    return SliceAt(builder, *row, 0, is_reversed ? length - 1 - step : step);
  };
  def.stack = [](const Node& scan, Builder& builder, size_t output, TripItems items) -> Value* {
    if (items.empty()) return EmptyStack(builder, scan.output(output));
    const auto [states, batch, length] = BatchedTrips::Of(scan).value();
    std::vector<Value*> rows;
    for (int64_t row = 0; row < batch; ++row) {
      const TripItems sequence = items.subspan(row * length, length);
      rows.push_back(output < states ? sequence.back() : StackAlong(builder, sequence, 0));
      if (rows.back() == nullptr) return nullptr;
    }
    return StackAlong(builder, rows, 0);
  };
  def.split_lane = [](Node& scan, const Lane& lane, size_t width) {
    const size_t first = scan.num_inputs() - scan.IntOr("num_scan_inputs", 0);
    if (!lane.input || *lane.input < first) return;
    RepeatEntry(scan, "directions", *lane.input - first, width);
    WidenScanInputs(scan, width);
  };
  return WithCommonHooks(std::move(def));
}

std::shared_ptr<const LoopDef> LoopDefOfSequenceMap() {
  LoopDef def;
  def.max_trips = [](const Node& map) -> std::optional<int64_t> {
    const std::optional<size_t> size = SequenceSize(map.input(0));
    for (const Value* input : map.inputs()) {
      if (!input->type().is_tensor() && SequenceSize(*input) != size) return std::nullopt;
    }
    return size;
  };
  def.argument = [](const Node& map, Builder& builder, size_t index, const Trip& trip) -> Value* {
    Value& input = map.input(index);
    if (input.type().is_tensor()) return &input;
    if (const Attribute* list = input.constant()) {
      return builder.Constant(list->AsList()[trip.index]);
    }
    return &input.producer()->input(trip.index);
  };
  def.stack = [](const Node&, Builder& builder, size_t, TripItems items) -> Value* {
    return items.empty() ? nullptr : builder.Emit(kSequenceConstruct, items).get();
  };
  return WithCommonHooks(std::move(def));
}

}  // namespace tenon::onnx

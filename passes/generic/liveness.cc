#include "tenon/passes/liveness.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <limits>
#include <ranges>

#include "passes/generic/node_queries.h"
#include "tenon/core.h"

namespace tenon {
namespace {

// Sums of sizes that each fit 64 bits.
__extension__ using WideBytes = __int128;

bool TakesMemory(const Value& value) {
  const TypeKind kind = value.type().kind();
  const bool is_scalar = kind >= TypeKind::kBool && kind <= TypeKind::kNone;
  return !is_scalar && !value.is_absent() && value.constant() == nullptr;
}

bool MayShareMemory(const Node& node, size_t input) {
  const uint32_t aliased = node.def().aliased_inputs >> std::min<size_t>(input, 31);
  return (aliased & 1) != 0 || node.def().role > Role::kConstant;
}

}  // namespace

struct Liveness::Survey {
  // The values that one block reads from outside are kept until its owner ends.
  struct OpenBlock {
    const Block* block;
    std::vector<const Value*> read_inside;
  };

  LiveRange& Range(const Value& value) { return *result.ranges_[value.id() - result.first_id_]; }
  size_t Now() const { return std::max<size_t>(result.steps_.size(), 1) - 1; }

  void CollectValues(const Graph& graph) {
    const auto add = [&](const Node& node) {
      for (const Value& output : node.outputs()) values.push_back(&output);
    };
    add(graph.boundary());
    for (const Node& node : graph.Walk()) {
      add(node);
      for (const Block& block : node.children()) add(block.boundary());
    }
    if (values.empty()) return;
    const auto [lowest, highest] = std::ranges::minmax(values, {}, &Value::id);
    result.first_id_ = lowest->id();
    result.ranges_.resize(highest->id() - lowest->id() + 1);
  }

  void Define(const Node& node) {
    for (const Value& output : node.outputs()) {
      result.ranges_[output.id() - result.first_id_] = {Now(), Now()};
    }
  }

  void Read(const Node& node) {
    for (const Value* input : node.inputs()) {
      if (input == nullptr) continue;
      const auto defining = std::ranges::find(open, &input->block(), &OpenBlock::block);
      const bool is_defined = defining != open.end() && !input->is_erased() &&
                              result.ranges_[input->id() - result.first_id_].has_value();
      if (!is_defined) throw IrError("liveness needs a graph that verifies");
      Range(*input).last = Now();
      if (defining + 1 != open.end()) defining->read_inside.push_back(input);
    }
  }

  void Visit(const Block& block) {
    open.push_back({&block, {}});
    Define(block.boundary());
    for (const Node& node : block.nodes()) {
      result.steps_.push_back(&node);
      Define(node);
      for (const Block& child : node.children()) Visit(child);
      Read(node);
      for (const Value& output : node.outputs()) Range(output).last = Now();
      for (const Value* value : open.back().read_inside) Range(*value).last = Now();
      open.back().read_inside.clear();
    }
    Read(block.boundary());
    open.pop_back();
  }

  void KeepViewedValues() {
    for (const Node* node : std::views::reverse(result.steps_)) {
      size_t last = 0;
      for (const Value& output : node->outputs()) last = std::max(last, Range(output).last);
      for (size_t i = 0; i < node->num_inputs(); ++i) {
        const Value* input = node->input_slot(i);
        if (input == nullptr || !MayShareMemory(*node, i)) continue;
        Range(*input).last = std::max(Range(*input).last, last);
      }
    }
  }

  // A function's inputs and outputs are counted where it is called.
  void LeaveOutPorts(const Graph& function) {
    const absl::flat_hash_set<const Value*> outputs(function.results().begin(),
                                                    function.results().end());
    std::erase_if(values, [&](const Value* value) {
      return outputs.contains(value) ||
             (value->producer() == nullptr && &value->block() == &function);
    });
  }

  void FindPeak() {
    std::vector<WideBytes> growth(Now() + 2);
    for (const Value* value : values) {
      if (!TakesMemory(*value)) continue;
      std::optional<int64_t> bytes = SizeInBytes(value->type());
      if (!bytes) {
        bytes = SizeInBytes(value->type(), 1);
        result.has_symbolic_sizes_ |= bytes.has_value();
        result.num_unsized_ += bytes ? 0 : 1;
      }
      growth[Range(*value).first] += bytes.value_or(0);
      growth[Range(*value).last + 1] -= bytes.value_or(0);
    }
    WideBytes alive = 0;
    WideBytes peak = -1;
    for (size_t step = 0; step <= Now(); ++step) {
      alive += growth[step];
      const Node* node = step < result.steps_.size() ? result.steps_[step] : nullptr;
      const auto called = function_peaks.find(node != nullptr ? node->callee() : nullptr);
      const WideBytes needed = alive + (called != function_peaks.end() ? called->second : 0);
      if (needed <= peak) continue;
      peak = needed;
      result.peak_node_ = node;
    }
    result.peak_bytes_ =
        static_cast<int64_t>(std::min<WideBytes>(peak, std::numeric_limits<int64_t>::max()));
  }

  Liveness& result;
  const absl::flat_hash_map<const Graph*, int64_t>& function_peaks;
  std::vector<const Value*> values;
  std::vector<OpenBlock> open;
};

Liveness::Liveness(const Graph& graph) {
  absl::flat_hash_map<const Graph*, int64_t> function_peaks;
  for (const Graph* current : CalleesFirst(graph)) {
    Liveness of_function;
    Survey survey{current == &graph ? *this : of_function, function_peaks};
    survey.CollectValues(*current);
    survey.Visit(*current);
    survey.KeepViewedValues();
    if (current != &graph) survey.LeaveOutPorts(*current);
    survey.FindPeak();
    function_peaks[current] = of_function.peak_bytes_;
    num_unsized_ += of_function.num_unsized_;
    has_symbolic_sizes_ |= of_function.has_symbolic_sizes_;
  }
}

LiveRange Liveness::range(const Value& value, Caller at) const {
  const size_t index = value.id() - first_id_;
  if (value.id() < first_id_ || index >= ranges_.size() || !ranges_[index]) {
    throw IrError("the value was not in the graph when its liveness was computed", at);
  }
  return *ranges_[index];
}

std::optional<int64_t> SizeInBytes(Type type, std::optional<int64_t> named_size) {
  if (!type.is_tensor() || !type.has_rank() || BitWidth(type.element_type()) == 0) {
    return std::nullopt;
  }
  Shape shape;
  for (Dim dim : type.dims()) {
    if (named_size && dim.is_symbolic() && !dim.has_generated_symbol()) {
      dim = Substitute(dim, [&](std::string_view) { return Dim(*named_size); });
    }
    if (!dim.is_number()) return std::nullopt;
    shape.push_back(dim.number());
  }
  return CountBytes(type.element_type(), shape);
}

}  // namespace tenon

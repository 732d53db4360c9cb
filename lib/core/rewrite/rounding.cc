#include "lib/core/rewrite/rounding.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <utility>

namespace tenon::detail {
namespace {

bool MayHoldFloats(const Value* value) {
  if (value == nullptr) return false;
  const ElementType element = value->type().element_type();
  return !value->type().is_tensor() || !(IsInteger(element) || element == ElementType::kBool);
}

std::optional<ControlFlow> UnderstoodFlow(const Node& node) {
  return node.has_attribute_reference() ? std::nullopt : ControlFlow::Of(node);
}

// The lane of an input or an argument, of which the first `leading` have none.
std::optional<Lane> LaneIn(const ControlFlow& flow, size_t index, size_t leading) {
  if (index < leading || index - leading >= flow.num_carried() + flow.num_passed()) return {};
  index -= leading;
  return index < flow.num_carried() ? flow.carried(index) : flow.passed(index - flow.num_carried());
}

// The same for a result or an output.
std::optional<Lane> LaneOut(const ControlFlow& flow, size_t index, size_t leading) {
  if (index < leading || index - leading >= flow.num_carried() + flow.num_yielded()) return {};
  index -= leading;
  return index < flow.num_carried() ? flow.carried(index)
                                    : flow.yielded(index - flow.num_carried());
}

// The node with blocks that has `value` as an output or as a block's argument, and the lane.
std::optional<std::pair<const Node*, Lane>> LaneOf(const Value& value) {
  const Node* producer = value.producer();
  const Node* owner = producer != nullptr ? producer : value.block().owner();
  const std::optional<ControlFlow> flow = owner != nullptr ? UnderstoodFlow(*owner) : std::nullopt;
  if (!flow) return std::nullopt;
  const std::optional<Lane> lane =
      producer != nullptr ? LaneOut(*flow, value.index(), 0)
                          : LaneIn(*flow, value.index(), flow->signature().leading_arguments);
  return lane ? std::optional(std::pair(owner, *lane)) : std::nullopt;
}

}  // namespace

Rounding::Rounding(const Module& module) : module_(module) {
  Grow();
  for (const Graph* graph : module.graphs()) {
    for (const Node& node : graph->Walk()) Add(node);
  }
  Settle();
}

void Rounding::Grow() {
  values_.resize(module_.value_id_limit());
  nodes_.resize(module_.node_id_limit());
}

void Rounding::Add(const Node& node) {
  if (const Graph* callee = node.callee()) functions_[callee].calls.push_back(&node);
  const auto is_fixed = [&](const Value* value) {
    return value == nullptr || (value->producer() && nodes_[value->producer()->id()].is_fixed);
  };
  nodes_[node.id()].is_fixed = std::ranges::all_of(node.inputs(), is_fixed) &&
                               node.num_blocks() == 0 && node.effects() == Effects::kNone;
  Reconsider(node);
}

void Rounding::Update(std::span<const Edit> edits) {
  Grow();
  absl::flat_hash_set<const Node*> reshaped;
  for (const Edit& edit : edits) {
    const Node& node = edit.node();
    if (edit.kind() > EditKind::kSetAttributes || node.is_erased()) continue;
    if (edit.kind() == EditKind::kCreate) {
      Add(node);
    } else if (edit.kind() == EditKind::kSetInput) {
      Reconsider(node, edit.index());
    } else if (edit.kind() != EditKind::kMove && reshaped.insert(&node).second) {
      Reconsider(node);
    }
  }
  Settle();
}

void Rounding::Reconsider(const Node& node) {
  for (size_t i = 0; i < node.num_inputs(); ++i) Reconsider(node, i);
  for (const Block& block : node.children()) Reconsider(block.boundary());
}

void Rounding::Reconsider(const Node& node, size_t input) {
  const Value* value = node.optional_input(input);
  if (!MayHoldFloats(value) || values_[value->id()].sensitivity == Deviation::kAny) return;
  const Deviation before = values_[value->id()].sensitivity;
  values_[value->id()].sensitivity = before | Required(node, input);
  if (values_[value->id()].sensitivity != before) pending_.push_back(value);
}

void Rounding::Reconsider(const Node& owner, const Lane& lane) {
  if (lane.input) Reconsider(owner, *lane.input);
  if (!lane.result) return;
  for (const Block& block : owner.children()) Reconsider(block.boundary(), *lane.result);
}

Deviation Rounding::Required(const Node& node, size_t input) {
  if (node.is_boundary()) return RequiredOfResult(node.block(), input);
  if (const Graph* callee = node.callee()) {
    return input < callee->num_arguments() ? values_[callee->argument(input).id()].sensitivity
                                           : Deviation::kAny;
  }
  if (const std::optional<ControlFlow> flow = UnderstoodFlow(node)) {
    return RequiredOfLane(node, LaneIn(*flow, input, flow->signature().leading_inputs));
  }
  if (!node.def().sensitivity || node.has_attribute_reference()) return Deviation::kAny;
  const NodeFacts& facts = nodes_[node.id()];
  const auto given = [&](Deviation part) {
    return node.def().sensitivity(node, input, facts.in_outputs & part);
  };
  Deviation required = given(Deviation::kAny);
  // If constants cancelled to their last bits before a divisor, no run of the model would have a
  // digit that is right.
  if (facts.is_fixed) required = (required & Deviation::kNearZero) | given(Deviation::kLastBits);
  return required != Deviation::kNone && NoiseOf(node) == Noise::kAlways ? Deviation::kNone
                                                                         : required;
}

Deviation Rounding::RequiredOfResult(const Block& block, size_t result) {
  if (const Node* owner = block.owner()) {
    const std::optional<ControlFlow> flow = UnderstoodFlow(*owner);
    if (!flow) return Deviation::kAny;
    return RequiredOfLane(*owner, LaneOut(*flow, result, flow->signature().leading_results));
  }
  // Results that are equal up to rounding are what the model's user gets.
  const std::vector<Deviation>& in_results = functions_[&block.boundary().graph()].in_results;
  return result < in_results.size() ? in_results[result] : Deviation::kNone;
}

Deviation Rounding::RequiredOfLane(const Node& owner, const std::optional<Lane>& lane) {
  if (!lane) return Deviation::kAny;
  Deviation required = Deviation::kNone;
  if (lane->output) required = values_[owner.output(*lane->output).id()].sensitivity;
  if (!lane->argument) return required;
  for (const Block& block : owner.children()) {
    required = required | values_[block.argument(*lane->argument).id()].sensitivity;
  }
  return required;
}

void Rounding::Spread(const Value& value) {
  const Deviation sensitivity = values_[value.id()].sensitivity;
  const Node* producer = value.producer();
  if (const auto lane = LaneOf(value)) return Reconsider(*lane->first, lane->second);
  if (producer == nullptr) {
    if (value.block().owner() != nullptr) return;
    for (const Node* call : functions_[&value.block().boundary().graph()].calls) {
      if (!call->is_erased()) Reconsider(*call, value.index());
    }
  } else if (const Graph* callee = producer->callee()) {
    std::vector<Deviation>& in_results = functions_[callee].in_results;
    in_results.resize(std::max<size_t>(in_results.size(), value.index() + 1));
    in_results[value.index()] = in_results[value.index()] | sensitivity;
    Reconsider(callee->boundary(), value.index());
  } else if (Deviation& known = nodes_[producer->id()].in_outputs; (known | sensitivity) != known) {
    known = known | sensitivity;
    Reconsider(*producer);
  }
}

void Rounding::Settle() {
  while (!pending_.empty()) {
    const Value& value = *pending_.back();
    pending_.pop_back();
    Spread(value);
  }
}

// The hook may read a weight, so it is asked late, and once.
Noise Rounding::NoiseOf(const Node& node) {
  std::optional<Noise>& noise = nodes_[node.id()].noise;
  if (!noise) {
    noise = node.def().noise && !node.has_attribute_reference() ? node.def().noise(node)
                                                                : Noise::kNever;
  }
  return *noise;
}

Rounding::Sources Rounding::SourcesOf(const Value& value) {
  Sources sources;
  if (const auto found = LaneOf(value)) {
    const auto& [owner, lane] = *found;
    sources.needs_all = true;
    if (lane.input) sources.values.push_back(owner->input_slot(*lane.input));
    for (const Block& block : owner->children()) {
      if (lane.result) sources.values.push_back(block.boundary().input_slot(*lane.result));
    }
    return sources;
  }
  const Node* producer = value.producer();
  if (producer == nullptr) return sources;
  if (const Graph* callee = producer->callee()) {
    return {.values = {callee->boundary().optional_input(value.index())}};
  }
  const Noise noise = NoiseOf(*producer);
  if (noise == Noise::kAlways) return {.needs_all = true};
  if (noise == Noise::kIfFirst) return {.values = {producer->optional_input(0)}};
  if (noise == Noise::kNever) return sources;
  for (const Value* input : producer->inputs()) {
    if (MayHoldFloats(input)) sources.values.push_back(input);
  }
  sources.needs_all = noise == Noise::kIfAll && !sources.values.empty();
  return sources;
}

// A depth-first search of the sources. A value that a loop leads back to counts as not noisy.
bool Rounding::IsNoisy(const Value& value) {
  std::vector<std::pair<const Value*, Sources>> path;
  const auto ask = [&](const Value* asked) {
    if (!MayHoldFloats(asked)) return Answer::kNo;
    const Answer answer = values_[asked->id()].is_noisy;
    if (answer == Answer::kUnasked) {
      values_[asked->id()].is_noisy = Answer::kNo;
      path.emplace_back(asked, SourcesOf(*asked));
    }
    return answer;
  };
  ask(&value);
  while (!path.empty()) {
    const bool needs_all = path.back().second.needs_all;
    bool is_noisy = needs_all;
    if (!path.back().second.values.empty()) {
      const Answer answer = ask(path.back().second.values.back());
      if (answer == Answer::kUnasked) continue;
      is_noisy = answer == Answer::kYes;
      path.back().second.values.pop_back();
      if (is_noisy == needs_all) continue;
    }
    if (is_noisy) values_[path.back().first->id()].is_noisy = Answer::kYes;
    path.pop_back();
  }
  return values_[value.id()].is_noisy == Answer::kYes;
}

bool Rounding::Tolerates(const Node& node, Deviation deviation) {
  return std::ranges::all_of(node.outputs(), [&](const Value& output) {
    if (!output.has_uses()) return true;
    // Whole numbers that come of floats are a step themselves.
    if (!MayHoldFloats(&output)) return false;
    return (values_[output.id()].sensitivity & deviation) == Deviation::kNone || IsNoisy(output);
  });
}

RoundingGate::RoundingGate(PassRun& run, const Savepoint& start) : run_(run), start_(start) {
  if (run.rounding && run.rounding->revision != start.module().revision()) run.rounding.reset();
}

void RoundingGate::CatchUp() {
  const std::span<const Edit> edits = start_.edits();
  run_.rounding->Update(edits.subspan(std::min(edits_read_, edits.size())));
  edits_read_ = edits.size();
}

bool RoundingGate::Allows(const Node& node, Deviation deviation) {
  if (deviation == Deviation::kNone) return true;
  const bool has_floats =
      std::ranges::any_of(node.outputs(), [](const Value& v) { return MayHoldFloats(&v); }) ||
      std::ranges::any_of(node.inputs(), MayHoldFloats);
  if (!has_floats) return true;
  if (run_.pipeline.options.exact) return false;
  if (run_.rounding == nullptr) {
    run_.rounding = std::make_shared<Rounding>(start_.module());
    edits_read_ = start_.edits().size();
  }
  CatchUp();
  return run_.rounding->Tolerates(node, deviation);
}

void RoundingGate::Finish(bool was_undone) {
  if (was_undone) run_.rounding.reset();
  if (run_.rounding == nullptr) return;
  CatchUp();
  run_.rounding->revision = start_.module().revision();
}

}  // namespace tenon::detail

// Replaces a loop by a copy of its body for each trip.
//
//   %y = Loop(2, %x) (%i, %a) { yield F(%a, %i) }   ->   %y = F(F(%x, 0), 1)

#include "passes/generic/unroll_loops.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "passes/generic/generic_passes.h"
#include "passes/generic/node_queries.h"
#include "tenon/core.h"
#include "tenon/ir/loop_def.h"
#include "tenon/ir/traits.h"
#include "tenon/shape/hidden_shapes.h"
#include "tenon/verify/misfits.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

constexpr std::string_view kUnrollRule = "unroll-loop";
// Enough for the arithmetic of counters and conditions.
constexpr FoldAllowance kCounterAllowance{.bytes = 1024, .work = 1024};

absl::Status LoopStays(std::string_view why) { return absl::FailedPreconditionError(why); }

// ONNX Runtime refuses to load such a division, even in a branch that never runs.
absl::Status ZeroDivisor() { return LoopStays("unrolled, an integer is divided by a constant 0"); }

// Whether a node on integers has no result if this operand is 0 and the others are 1.
bool IsDivisorOf(const Node& node, size_t operand) {
  std::vector<Attribute> inputs;
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Value* input = node.input_slot(i);
    if (input == nullptr || !IsInteger(input->type().element_type())) return false;
    const int64_t number = i == operand ? 0 : 1;
    inputs.emplace_back(Tensor::FromInts(input->type().element_type(), {}, {&number, 1}));
  }
  Folding folding(inputs, node.num_outputs(), kCounterAllowance);
  node.def().fold(node, folding);
  return folding.outcome() == Folding::Outcome::kUndefined;
}

// Whether a condition that was true for one trip stays so: it comes from a constant, or from the
// last condition alone.
bool IsConditionSettled(const Node& loop, const ControlFlow& flow) {
  const std::optional<LoopDef::Condition>& condition = loop.def().loop->condition;
  if (!condition) return true;
  const Value* source = &loop.child().result(condition->result);
  while (const Node* node = source->producer()) {
    if (node->num_inputs() != 1 || node->num_blocks() != 0 || node->input_slot(0) == nullptr) {
      return source->constant() != nullptr;
    }
    source = &node->input();
  }
  return source->index() < flow.signature().leading_arguments &&
         source->type().element_type() == ElementType::kBool;
}

// So that the trips share them: a weight is then stored once.
void MoveConstantsOut(const Block& block, Node& loop) {
  for (Node& node : block.nodes()) {
    if (node.def().role == Role::kConstant) {
      node.MoveBefore(loop);
    } else if (!node.def().isolated) {
      for (const Block& child : node.children()) MoveConstantsOut(child, loop);
    }
  }
}

// A symbol of the body may stand for another size on each trip, and a declared size may be that of
// the first. What a block declares of its arguments can decide their rank.
void ForgetSizesOfOneTrip(const Node& node) {
  for (Value& value : node.outputs()) {
    const Type declared = node.is_boundary() ? WithoutSymbols(value.declared_type())
                                             : value.declared_type().WithoutShape();
    if (declared != value.declared_type()) value.SetDeclaredType(declared);
    if (const Type type = WithoutSymbols(value.type()); type != value.type()) value.SetType(type);
  }
}

// Counters and conditions, mostly.
void EraseUnusedBetween(const Node* before, const Node& end) {
  for (Node* next = end.previous(); next != before;) {
    Node& node = *std::exchange(next, next->previous());
    if (node.op().is_known && !node.has_uses() && node.effects() == Effects::kNone) node.Erase();
  }
}

void UnrollLoopsIn(const Block& block, LoopUnroller& unroller, PassContext& context) {
  for (Node& node : block.nodes()) {
    for (const Block& child : node.children()) UnrollLoopsIn(child, unroller, context);
    if (node.def().loop == nullptr || !context.MayRewrite(kUnrollRule)) continue;
    const RuleScope scope(node.module(), kUnrollRule);
    if (unroller.Unroll(node, context.option("max-nodes").AsInt()).ok()) {
      context.DidRewrite(kUnrollRule);
    }
  }
}

void UnrollLoops(Graph& graph, PassContext& context) {
  LoopUnroller unroller(graph, [](const Node&) { return true; });
  UnrollLoopsIn(graph, unroller, context);
  for (const Node& node : graph.Walk()) {
    if (node.def().loop == nullptr) continue;
    if (const std::string why = unroller.WhyItStays(node); !why.empty()) {
      context.Remark(node, "not-unrolled", absl::StrCat("a loop stays: ", why));
    }
  }
}

}  // namespace

absl::StatusOr<std::vector<Node*>> LoopUnroller::Unroll(Node& loop, int64_t max_nodes) {
  if (!survey_) {
    survey_ = {.hide_shapes = FindNodesThatHideShapes(graph_)};
    const auto mutable_values = graph_.Analysis<MutableValues>();
    for (const Node& node : graph_.nodes()) survey_->has_writes |= mutable_values->Touches(node);
  }
  max_nodes_ = max_nodes;
  first_id_ = loop.module().node_id_limit();
  const Block& block = loop.block();
  const Node* before = loop.previous();
  const Node* after = loop.next();
  if (const auto outputs = Replace(loop, loop); !outputs.ok()) {
    return refusals_[&loop] = outputs.status();
  }
  EraseUnusedBetween(before, after != nullptr ? *after : block.boundary());
  std::vector<Node*> made;
  for (Node* node = before != nullptr ? before->next() : block.first(); node != after;
       node = node->next()) {
    made.push_back(node);
  }
  return made;
}

std::string LoopUnroller::WhyItStays(const Node& loop) const {
  const auto found = refusals_.find(&loop);
  return found != refusals_.end() ? std::string(found->second.message()) : "";
}

int64_t LoopUnroller::NodesLeft() const {
  return max_nodes_ - int64_t{graph_.module().node_id_limit() - first_id_};
}

absl::Status LoopUnroller::TooLarge() const {
  return LoopStays(absl::StrCat("its trips take more than ", max_nodes_, " nodes"));
}

// The most that it makes. It gives the loop constants for the operands that follow from constants.
absl::StatusOr<int64_t> LoopUnroller::CountTrips(Node& loop) {
  const LoopDef& def = *loop.def().loop;
  for (size_t i = 0; i < ControlFlow::Of(loop)->signature().leading_inputs; ++i) {
    const Value* input = loop.input_slot(i);
    if (input == nullptr || input->constant() != nullptr) continue;
    if (const Attribute* known = Known(*input)) {
      loop.SetInput(i, Builder::Before(loop).Constant(*known));
    }
  }
  const std::optional<int64_t> limit = def.max_trips ? def.max_trips(loop) : std::nullopt;
  const Value* condition = def.condition ? loop.optional_input(def.condition->input) : nullptr;
  const std::optional<bool> starts = condition != nullptr ? TruthOf(condition->constant()) : true;
  if (limit == 0 || starts == false) return 0;
  if (!limit) return LoopStays("the number of its trips is not known");
  if (!starts) return LoopStays("whether it starts is not known");
  return *limit;
}

// Returns what stands for each output that is used. A fresh copy has no users yet, so those of the
// `original` count.
absl::StatusOr<std::vector<Value*>> LoopUnroller::Replace(Node& loop, const Node& original) {
  const LoopDef& def = *loop.def().loop;
  const std::optional<ControlFlow> flow = ControlFlow::Of(loop);
  if (!flow || loop.num_blocks() != 1 || loop.has_attribute_reference()) {
    return LoopStays("what it does is not known here");
  }
  const uint32_t first_value_id = loop.module().value_id_limit();
  Savepoint trial(loop.module());
  const auto stay = [&](absl::Status why) {
    trial.Rollback();
    return why;
  };
  const absl::StatusOr<int64_t> limit = CountTrips(loop);
  if (!limit.ok()) return stay(limit.status());
  if (const std::string why = def.obstacle ? def.obstacle(loop) : ""; !why.empty()) {
    return stay(LoopStays(why));
  }
  bool hides_shapes = survey_->hide_shapes.contains(&original);
  int64_t body_size = 0;
  for (const Node& inner : loop.child().Walk()) {
    hides_shapes |= *limit > 0 && IsToleratedMisfit(inner);
    body_size += inner.def().role != Role::kConstant ? 1 : 0;
  }
  if (hides_shapes) return stay(LoopStays("the model needs it to hide a shape from the runtime"));
  const bool is_settled = IsConditionSettled(loop, *flow);
  if (!survey_->has_writes) MoveConstantsOut(loop.child(), loop);

  std::vector<Value*> results;
  std::vector<std::vector<Value*>> stacks(flow->num_yielded());
  int64_t trips = 0;
  for (bool goes_on = *limit > 0; goes_on;) {
    // A trip need not make any node.
    const int64_t certain_trips = trips > 0 && is_settled ? *limit - trips : 1;
    if (body_size > NodesLeft() / certain_trips || certain_trips > max_nodes_ - trips) {
      return stay(TooLarge());
    }
    absl::StatusOr<std::vector<Value*>> next = CopyTrip(loop, trips, results);
    if (!next.ok()) return stay(next.status());
    results = *std::move(next);
    for (size_t i = 0; i < stacks.size(); ++i) {
      stacks[i].push_back(results[*flow->yielded(i).result]);
    }
    goes_on = ++trips < *limit;
    if (!goes_on || !def.condition) continue;
    const std::optional<bool> truth = TruthOf(Known(*results[def.condition->result]));
    if (!truth) return stay(LoopStays("when it stops is not known"));
    goes_on = *truth;
    // ONNX's text ignores the result then, and ONNX Runtime heeds it.
    if (!goes_on && loop.optional_input(def.condition->input) == nullptr) {
      return stay(LoopStays("it has no condition, yet its body asks to stop"));
    }
  }

  Builder builder = Builder::Before(loop);
  std::vector<Value*> outputs(loop.num_outputs());
  for (const Lane& lane : flow->lanes()) {
    if (!lane.output || !original.output(*lane.output).has_uses()) continue;
    Value& output = loop.output(*lane.output);
    Value* value = nullptr;
    if (lane.kind == Lane::Kind::kCarried) {
      value = trips == 0 ? loop.input_slot(*lane.input) : results[*lane.result];
    } else if (def.stack) {
      value = def.stack(loop, builder, *lane.output, stacks[*lane.output - flow->num_carried()]);
    }
    if (value == nullptr) {
      return stay(LoopStays(absl::StrCat("its output ", ToString(output), " cannot be built")));
    }
    if (value->id() >= first_value_id && !output.name().empty()) value->SetName(output.name());
    outputs[*lane.output] = value;
  }
  if (NodesLeft() < 0) return stay(TooLarge());
  loop.ReplaceWith(outputs);
  // A trip knows its own sizes, and so may show a misfit, say in a branch that it does not take.
  if (const std::vector<Violation> violations = VerifyChanges(trial); !violations.empty()) {
    return stay(LoopStays(absl::StrCat("unrolled, ", violations.front().message)));
  }
  if (LeadToDivisionByZero(outputs)) return stay(ZeroDivisor());
  return outputs;
}

// Returns the results of the copy.
absl::StatusOr<std::vector<Value*>> LoopUnroller::CopyTrip(Node& loop, int64_t trip,
                                                           const std::vector<Value*>& previous) {
  const Block& body = loop.child();
  Builder builder = Builder::Before(loop);
  const auto arguments = BuildArguments(loop, builder, {trip, previous});
  if (!arguments) return LoopStays("the arguments of its body cannot be built");
  ValueMap map;
  for (const Value& argument : body.arguments()) map.Set(argument, (*arguments)[argument.index()]);
  for (const Node& original : body.nodes()) {
    Node& copy = Clone(original, builder, map);
    ForEachNested(copy, ForgetSizesOfOneTrip);
    InferTypes(copy);
    if (const std::optional<std::vector<Value*>> outputs = UnrollInner(copy, original)) {
      for (const Value& output : original.outputs()) map.Set(output, (*outputs)[output.index()]);
      continue;
    }
    bool divides_by_zero = false;
    ForEachNested(copy, [&](const Node& node) { divides_by_zero |= DividesByKnownZero(node); });
    if (divides_by_zero) return ZeroDivisor();
  }
  std::vector<Value*> results;
  for (Value* result : body.results()) results.push_back(map(result));
  return results;
}

// Unrolls the loops in a copy. If it is one itself, returns what stands for its outputs.
std::optional<std::vector<Value*>> LoopUnroller::UnrollInner(Node& copy, const Node& original) {
  if (copy.def().loop != nullptr && takes_inner_(copy)) {
    absl::StatusOr<std::vector<Value*>> outputs = Replace(copy, original);
    if (outputs.ok()) return *std::move(outputs);
    refusals_[&copy] = outputs.status();
  }
  for (const Block& block : copy.children()) {
    for (Node& inner : block.nodes()) UnrollInner(inner, inner);
  }
  return std::nullopt;
}

bool LoopUnroller::DividesByKnownZero(const Node& node) {
  if (node.num_inputs() != 2 || !HasTrait(node, Trait::kElementwise) || !node.def().fold ||
      node.has_attribute_reference()) {
    return false;
  }
  for (const size_t i : {0, 1}) {
    const Attribute* divisor = IsDivisorOf(node, i) ? Known(node.input(i)) : nullptr;
    if (divisor != nullptr && divisor->kind() == AttributeKind::kTensor &&
        std::ranges::count(divisor->AsTensor().ToDoubles(), 0.0) > 0) {
      return true;
    }
  }
  return false;
}

// Follows what a loop gave to the nodes after it, as far as that is known now.
bool LoopUnroller::LeadToDivisionByZero(const std::vector<Value*>& values) {
  std::vector<const Value*> pending;
  absl::flat_hash_set<const Value*> seen;
  const auto reach = [&](const Value* value) {
    if (value != nullptr && Known(*value) != nullptr && seen.insert(value).second) {
      pending.push_back(value);
    }
  };
  std::ranges::for_each(values, reach);
  while (!pending.empty()) {
    const Value& value = *pending.back();
    pending.pop_back();
    for (const auto& use : value.uses()) {
      if (DividesByKnownZero(use.user())) return true;
      if (use.user().is_boundary()) continue;
      for (const Value& output : use.user().outputs()) {
        // It may have been asked for while a loop hid one of the operands.
        if (!seen.contains(&output)) known_.erase(&output);
        reach(&output);
      }
    }
  }
  return false;
}

const Attribute* LoopUnroller::Known(const Value& value) {
  const auto is_open = [&](const Value* operand) {
    return operand != nullptr && operand->constant() == nullptr && !known_.contains(operand);
  };
  for (std::vector<const Value*> pending = {&value}; !pending.empty();) {
    const Value* next = pending.back();
    const Node* node = next->producer();
    if (!is_open(next)) {
      pending.pop_back();
    } else if (node == nullptr || !node->def().fold || node->num_blocks() != 0 ||
               node->has_attribute_reference() || node->effects() != Effects::kNone ||
               survey_->has_writes) {
      known_[next] = {};
    } else {
      const size_t waiting = pending.size();
      std::ranges::copy_if(node->inputs(), std::back_inserter(pending), is_open);
      if (pending.size() == waiting) Fold(*node);
    }
  }
  if (value.constant() != nullptr) return value.constant();
  const Attribute& known = known_[&value];
  return known.is_null() ? nullptr : &known;
}

void LoopUnroller::Fold(const Node& node) {
  for (const Value& output : node.outputs()) known_[&output] = {};
  std::vector<Attribute> inputs(node.num_inputs());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value* input = node.input_slot(i);
    if (input == nullptr) continue;
    inputs[i] = input->constant() != nullptr ? *input->constant() : known_[input];
    if (inputs[i].is_null()) return;
  }
  Folding folding(inputs, node.num_outputs(), kCounterAllowance);
  node.def().fold(node, folding);
  if (folding.outcome() != Folding::Outcome::kFolded || folding.deviation() != Deviation::kNone) {
    return;
  }
  for (const Value& output : node.outputs()) known_[&output] = folding.outputs()[output.index()];
}

void RegisterUnrollLoops(Registry& registry) {
  registry
      .AddPass("unroll-loops", "Replaces loops whose trips are known by copies of their bodies",
               UnrollLoops)
      .Option("max-nodes", 10'000, "The most nodes that one loop may become");
}

}  // namespace tenon

// A runtime shows only a model's outputs. So each branch, loop and call with a wanted value inside
// is steered from here, and the executor runs the stretches of nodes between those.

#include "tenon/debug/values.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "lib/debug/observe.h"
#include "lib/debug/stretch.h"
#include "tenon/eval/folding.h"
#include "tenon/ir/context.h"
#include "tenon/ir/loop_def.h"

namespace tenon::debug {
namespace {

using HeldValues = std::vector<Attribute>;

// A copy of a node with empty blocks, whose operands are the constants that it has in one run. Its
// hooks can then say what it does next.
class StandIn {
 public:
  StandIn(const Node& node, const CallAttributes& call, const HeldValues& operands)
      : module_(EmptyModuleFor(node.graph())), builder_(Builder::AtEnd(module_->main())) {
    const std::vector<Value*> constants = Constants(operands);
    node_ = &builder_.Create(node.name(), constants, BoundAttributes(node, call),
                             std::vector<Type>(node.num_outputs()));
    for (const Block& block : node.children()) {
      Block& copy = node_->AppendBlock(block.label());
      for (const Value& argument : block.arguments()) {
        copy.AppendArgument(argument.type()).SetDeclaredType(argument.declared_type());
      }
    }
  }

  const Node& node() const { return *node_; }
  Builder& builder() { return builder_; }

  std::vector<Value*> Constants(const HeldValues& held) {
    std::vector<Value*> constants(held.size());
    for (size_t i = 0; i < held.size(); ++i) {
      if (!held[i].is_null()) constants[i] = builder_.Constant(held[i]);
    }
    return constants;
  }

  // What the values are that a hook has built.
  absl::StatusOr<HeldValues> Compute(std::span<Value* const> values, Executor& executor) {
    for (const Node* built = node_->next(); built != nullptr; built = built->next()) {
      if (built->num_outputs() == 1 && built->output().constant() != nullptr) continue;
      TENON_ASSIGN_OR_RETURN(const HeldValues outputs, Evaluate(*built, executor));
      for (const Value& output : built->outputs()) computed_[&output] = outputs[output.index()];
    }
    HeldValues held;
    for (const Value* value : values) held.push_back(Read(value));
    return held;
  }

 private:
  Attribute Read(const Value* value) {
    if (value == nullptr) return {};
    return value->constant() != nullptr ? *value->constant() : computed_[value];
  }

  // These only move data, which is not worth loading a model for.
  absl::StatusOr<HeldValues> Evaluate(const Node& built, Executor& executor) {
    HeldValues inputs;
    for (const Value* input : built.inputs()) inputs.push_back(Read(input));
    if (built.def().fold) {
      Folding folding(inputs, built.num_outputs(), {INT64_MAX, INT64_MAX});
      built.def().fold(built, folding);
      if (folding.outcome() == Folding::Outcome::kFolded) return folding.outputs();
    }
    Stretch stretch{.nodes = {&built}};
    for (const Value* input : built.inputs()) stretch.inputs.push_back(input);
    for (const Value& output : built.outputs()) stretch.outputs.push_back(&output);
    std::erase(stretch.inputs, nullptr);
    std::erase(inputs, Attribute());
    return StretchRunner(executor).Run(stretch, {}, inputs);
  }

  std::unique_ptr<Module> module_;
  Builder builder_;
  Node* node_ = nullptr;
  absl::flat_hash_map<const Value*, Attribute> computed_;
};

// How one block is run, for one chain of calls.
struct BlockPlan {
  struct Step {
    Stretch stretch;
    // Whether the stretch is one node with a wanted value inside.
    bool is_entered = false;
    // For each of its blocks, or for its callee, from when that first runs.
    std::map<const Block*, std::unique_ptr<BlockPlan>> inner;
    // What nothing reads afterwards.
    std::vector<const Value*> spent;
  };

  const Block* block = nullptr;
  CallAttributes call;
  std::vector<Step> steps;
};

absl::Status CannotLookInside(const Node& node, std::string_view why) {
  return absl::UnimplementedError(
      absl::StrCat("the values inside ", NameOf(node), " cannot be observed: ", why));
}

class ValueObserver {
 public:
  ValueObserver(const Module& module, Executor& executor,
                const std::function<bool(const Value&)>& wanted,
                const std::function<void(const Observation&)>& show, const ObserveOptions& options)
      : module_(module), executor_(executor), show_(show), options_(options) {
    for (const Graph* graph : module.graphs()) AskAbout(*graph, wanted);
  }

  absl::Status Run(std::span<const Values> runs) {
    RequireUnedited();
    const std::unique_ptr<BlockPlan> plan = MakePlan(module_.main(), {});
    for (run_ = 0; run_ < runs.size(); ++run_) {
      TENON_ASSIGN_OR_RETURN(const HeldValues inputs, InputsInOrder(runs[run_]));
      TENON_RETURN_IF_ERROR(RunBlock(*plan, inputs).status());
    }
    return absl::OkStatus();
  }

 private:
  using Step = BlockPlan::Step;

  void AskAbout(const Block& block, const std::function<bool(const Value&)>& wanted) {
    for (const Value* value : OwnValues(block)) {
      if (!value->is_absent() && wanted(*value)) wanted_.insert(value);
    }
    for (const Node& node : block.nodes()) {
      for (const Block& child : node.children()) AskAbout(child, wanted);
    }
  }

  void RequireUnedited() const {
    if (module_.revision() != revision_) {
      throw IrError("the module was edited while its values were observed");
    }
  }

  bool HasWanted(const Block& block) {
    if (const auto [entry, is_new] = has_wanted_.try_emplace(&block, false); !is_new) {
      return entry->second;
    }
    bool found = std::ranges::any_of(OwnValues(block),
                                     [&](const Value* value) { return wanted_.contains(value); });
    for (const Node& node : block.nodes()) found = found || HasWantedInside(node);
    return has_wanted_[&block] = found;
  }

  bool HasWantedInside(const Node& node) {
    for (const Block& block : node.children()) {
      if (HasWanted(block)) return true;
    }
    return node.callee() != nullptr && HasWanted(*node.callee());
  }

  std::unique_ptr<BlockPlan> MakePlan(const Block& block, CallAttributes call) {
    auto plan = std::make_unique<BlockPlan>(BlockPlan{.block = &block, .call = std::move(call)});
    std::vector<Step>& steps = plan->steps;
    // The last step that makes or reads a value. One past the end stands for the block's results.
    absl::flat_hash_map<const Value*, size_t> last_step;
    for (const Node& node : block.nodes()) {
      const bool is_entered = HasWantedInside(node);
      if (is_entered || steps.empty() || steps.back().is_entered) {
        steps.emplace_back().is_entered = is_entered;
      }
      const size_t now = steps.size() - 1;
      steps.back().stretch.nodes.push_back(&node);
      for (const Value* read : ValuesRead(node)) {
        const auto [entry, is_new] = last_step.try_emplace(read, now);
        if ((is_new || std::exchange(entry->second, now) != now) && read->constant() == nullptr) {
          steps.back().stretch.inputs.push_back(read);
        }
      }
      for (const Value& output : node.outputs()) last_step[&output] = now;
    }
    for (const Value* result : block.results()) last_step[result] = steps.size();
    for (size_t i = 0; i < steps.size(); ++i) {
      for (const Node* node : steps[i].stretch.nodes) {
        for (const Value& output : node->outputs()) {
          const size_t last = last_step[&output];
          if (output.constant() != nullptr || (last == i && !wanted_.contains(&output))) continue;
          steps[i].stretch.outputs.push_back(&output);
          if (last < steps.size()) steps[last].spent.push_back(&output);
        }
      }
    }
    return plan;
  }

  absl::StatusOr<HeldValues> InputsInOrder(const Values& given) const {
    HeldValues inputs;
    for (const Value& input : module_.main().arguments()) {
      const Port& port = module_.main().input_ports()[input.index()];
      const auto found = given.find(port.name);
      Attribute& value =
          inputs.emplace_back(found != given.end() ? found->second : port.default_value);
      if (value.is_null() && input.type().kind() == TypeKind::kOptional) value = Attribute::None();
      const std::string name = absl::StrCat("the input '", Printable(port.name), "' of run ", run_);
      if (value.is_null()) return absl::InvalidArgumentError(name + " is missing");
      if (value.kind() != AttributeKind::kTensor) continue;
      if (const Type type = module_.context().TypeOf(value); !Agree(type, input.type())) {
        return absl::InvalidArgumentError(absl::StrCat(
            name, " is ", ToString(type), ", but the model takes ", ToString(input.type())));
      }
    }
    return inputs;
  }

  Attribute Read(const Value* value) const {
    if (value != nullptr && value->constant() != nullptr) return *value->constant();
    const auto found = held_.find(value);
    return found != held_.end() ? found->second : Attribute();
  }

  template <class Range>
  HeldValues ReadAll(const Range& values) const {
    HeldValues held;
    for (const Value* value : values) held.push_back(Read(value));
    return held;
  }

  void Show(const Value& value) const {
    if (!wanted_.contains(&value)) return;
    const Attribute contents = Read(&value);
    if (!contents.is_null()) show_({value, contents, run_, trips_, calls_});
    RequireUnedited();
  }

  absl::StatusOr<HeldValues> RunBlock(BlockPlan& plan, const HeldValues& arguments) {
    const Block& block = *plan.block;
    for (const Value& argument : block.arguments()) {
      if (argument.index() < arguments.size()) held_[&argument] = arguments[argument.index()];
      Show(argument);
    }
    for (Step& step : plan.steps) {
      TENON_RETURN_IF_ERROR(step.is_entered ? Enter(step, plan.call) : RunWhole(step, plan.call));
      for (const Node* node : step.stretch.nodes) {
        for (const Value& output : node->outputs()) Show(output);
      }
      for (const Value* value : step.spent) held_.erase(value);
    }
    HeldValues results = ReadAll(block.results());
    for (const Value& argument : block.arguments()) held_.erase(&argument);
    for (const Value* result : block.results()) {
      if (&result->block() == &block) held_.erase(result);
    }
    return results;
  }

  absl::Status RunWhole(const Step& step, const CallAttributes& call) {
    const Stretch& stretch = step.stretch;
    if (stretch.outputs.empty()) return absl::OkStatus();
    TENON_ASSIGN_OR_RETURN(HeldValues outputs, runner_.Run(stretch, call, ReadAll(stretch.inputs)));
    for (size_t i = 0; i < outputs.size(); ++i) held_[stretch.outputs[i]] = std::move(outputs[i]);
    return absl::OkStatus();
  }

  BlockPlan& PlanInside(Step& step, const Block& block, const CallAttributes& call) {
    std::unique_ptr<BlockPlan>& plan = step.inner[&block];
    if (plan == nullptr) plan = MakePlan(block, call);
    return *plan;
  }

  void SetOutputs(const Step& step, std::span<const Attribute> outputs) {
    for (const Value* output : step.stretch.outputs) held_[output] = outputs[output->index()];
  }

  absl::Status Enter(Step& step, const CallAttributes& call) {
    const Node& node = *step.stretch.nodes.front();
    const HeldValues operands = ReadAll(node.inputs());
    if (node.num_blocks() == 0) return EnterCall(step, call, operands);
    const StandIn stand_in(node, call, operands);
    const std::optional<ControlFlow> flow = ControlFlow::Of(stand_in.node());
    if (!flow) return CannotLookInside(node, "its operator does not say how its blocks run");
    return flow->is_loop() ? EnterLoop(step, call, operands, stand_in.node())
                           : EnterBranch(step, call, operands, stand_in.node());
  }

  absl::Status EnterCall(Step& step, const CallAttributes& call, const HeldValues& operands) {
    const Node& node = *step.stretch.nodes.front();
    CallAttributes inner = BoundAttributes(node, call);
    std::erase_if(inner, [](const NamedAttribute& attribute) { return attribute.value.is_null(); });
    // The first of a name counts, so the defaults come last.
    const Attributes defaults = node.callee()->parameters();
    inner.insert(inner.end(), defaults.begin(), defaults.end());
    calls_.push_back(&node);
    TENON_ASSIGN_OR_RETURN(const HeldValues results,
                           RunBlock(PlanInside(step, *node.callee(), inner), operands));
    calls_.pop_back();
    SetOutputs(step, results);
    return absl::OkStatus();
  }

  absl::Status EnterBranch(Step& step, const CallAttributes& call, const HeldValues& operands,
                           const Node& stand_in) {
    const Node& node = *step.stretch.nodes.front();
    const BlockSignature signature = ControlFlow::Of(stand_in)->signature();
    std::optional<size_t> taken;
    if (node.num_blocks() == 1) taken = 0;
    if (node.def().taken_block) taken = node.def().taken_block(stand_in);
    if (!taken || signature.leading_arguments != 0) {
      return CannotLookInside(node, "its operands do not say which block runs, and on what");
    }
    const HeldValues passed(operands.begin() + static_cast<ptrdiff_t>(signature.leading_inputs),
                            operands.end());
    TENON_ASSIGN_OR_RETURN(const HeldValues results,
                           RunBlock(PlanInside(step, node.child(*taken), call), passed));
    SetOutputs(step, std::span(results).subspan(signature.leading_results));
    return absl::OkStatus();
  }

  absl::Status EnterLoop(Step& step, const CallAttributes& call, const HeldValues& operands,
                         const Node& stand_in) {
    const Node& node = *step.stretch.nodes.front();
    const LoopDef* def = node.def().loop.get();
    const std::optional<int64_t> limit =
        def != nullptr && def->max_trips ? def->max_trips(stand_in) : std::nullopt;
    if (!limit) return CannotLookInside(node, "its operands do not say how many trips it makes");
    const ControlFlow flow = *ControlFlow::Of(stand_in);
    HeldValues results;
    std::vector<HeldValues> stacks(flow.num_yielded());
    Attribute goes_on = def->condition ? operands[def->condition->input] : Attribute();
    int64_t trip = 0;
    for (; trip < *limit && (goes_on.is_null() || TruthOf(&goes_on) != false); ++trip) {
      if (!goes_on.is_null() && !TruthOf(&goes_on)) {
        return absl::InvalidArgumentError(
            absl::StrCat("the condition of ", NameOf(node), " is not one bool"));
      }
      if (trip == options_.max_trips) {
        return absl::ResourceExhaustedError(
            absl::StrCat(NameOf(node), " makes more than ", Plural(trip, "trip")));
      }
      TENON_ASSIGN_OR_RETURN(const HeldValues arguments,
                             ArgumentsOfTrip(node, call, operands, trip, results));
      trips_.push_back(trip);
      TENON_ASSIGN_OR_RETURN(results, RunBlock(PlanInside(step, node.child(), call), arguments));
      trips_.pop_back();
      for (size_t i = 0; i < stacks.size(); ++i) {
        const Lane lane = flow.yielded(i);
        const Value& stack = node.output(*lane.output);
        if (stack.has_uses() || wanted_.contains(&stack)) {
          stacks[i].push_back(results[*lane.result]);
        }
      }
      if (def->condition) goes_on = results[def->condition->result];
    }
    // The shape of an empty stack is the executor's to choose.
    if (trip == 0) return RunWhole(step, call);
    HeldValues outputs(node.num_outputs());
    for (const Lane& lane : flow.lanes()) {
      if (lane.kind == Lane::Kind::kCarried) outputs[*lane.output] = results[*lane.result];
    }
    for (size_t i = 0; i < stacks.size(); ++i) {
      if (stacks[i].empty()) continue;
      const size_t output = *flow.yielded(i).output;
      TENON_ASSIGN_OR_RETURN(outputs[output], Stack(node, call, operands, output, stacks[i]));
    }
    SetOutputs(step, outputs);
    return absl::OkStatus();
  }

  absl::StatusOr<HeldValues> ArgumentsOfTrip(const Node& loop, const CallAttributes& call,
                                             const HeldValues& operands, int64_t trip,
                                             const HeldValues& previous) {
    StandIn stand_in(loop, call, operands);
    const std::vector<Value*> results = stand_in.Constants(previous);
    const auto arguments = BuildArguments(stand_in.node(), stand_in.builder(), {trip, results});
    if (!arguments) return CannotLookInside(loop, "its operator does not say what a trip is given");
    return stand_in.Compute(*arguments, executor_);
  }

  absl::StatusOr<Attribute> Stack(const Node& loop, const CallAttributes& call,
                                  const HeldValues& operands, size_t output,
                                  const HeldValues& items) {
    StandIn stand_in(loop, call, operands);
    const std::vector<Value*> constants = stand_in.Constants(items);
    const auto& build = loop.def().loop->stack;
    Value* stack = build ? build(stand_in.node(), stand_in.builder(), output, constants) : nullptr;
    if (stack == nullptr) return CannotLookInside(loop, "its operator does not say how it stacks");
    TENON_ASSIGN_OR_RETURN(const HeldValues held, stand_in.Compute({&stack, 1}, executor_));
    return held.front();
  }

  const Module& module_;
  Executor& executor_;
  const std::function<void(const Observation&)>& show_;
  ObserveOptions options_;
  uint64_t revision_ = module_.revision();
  StretchRunner runner_{executor_};
  absl::flat_hash_set<const Value*> wanted_;
  absl::flat_hash_map<const Block*, bool> has_wanted_;

  // Of the run that is under way.
  size_t run_ = 0;
  std::vector<int64_t> trips_;
  std::vector<const Node*> calls_;
  absl::flat_hash_map<const Value*, Attribute> held_;
};

}  // namespace

absl::Status ObserveValues(const Module& module, Executor& executor, std::span<const Values> runs,
                           const std::function<bool(const Value&)>& wanted,
                           const std::function<void(const Observation&)>& show,
                           const ObserveOptions& options) {
  return ValueObserver(module, executor, wanted, show, options).Run(runs);
}

}  // namespace tenon::debug

#include "lib/core/analysis/inferrer.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <ranges>

#include "lib/core/analysis/infer_node.h"
#include "lib/core/analysis/map_sizes.h"
#include "lib/core/analysis/node_checks.h"
#include "lib/core/analysis/settled_nodes.h"
#include "lib/core/analysis/shape_facts.h"
#include "lib/core/ir/editor.h"
#include "lib/core/support/access.h"
#include "tenon/shape/checks.h"
#include "tenon/verify/misfits.h"

namespace tenon {

using detail::Editor;

namespace {

// Each level of loops multiplies the rounds, so a deeper one gets one try at keeping its shapes.
constexpr int kMaxExactLoopDepth = 3;
// A tuple that nests itself on each trip has no finite type.
constexpr int kMaxLoopRounds = 32;

bool IsComplete(Type type) {
  return type.is_tensor() && type.has_rank() && type.element_type() != ElementType::kUnknown;
}

// Fills in what inference could not tell. Sizes from elsewhere may be stale, so they are taken only
// where inference knows nothing at all.
Type Complete(Type inferred, Type known) {
  if (inferred.is_unknown()) return WithoutGeneratedSymbols(known);
  if (inferred.kind() != known.kind() || inferred.parts().size() != known.parts().size()) {
    return inferred;
  }
  if (inferred.is_tensor()) {
    if (inferred.element_type() == ElementType::kUnknown) {
      inferred = inferred.WithElementType(known.element_type());
    }
    if (!inferred.has_rank() && known.has_rank()) {
      inferred = inferred.WithDims(absl::InlinedVector<Dim, 6>(known.rank()));
    }
    const bool lacks_encoding = known.encoding() != nullptr && inferred.encoding() == nullptr;
    return lacks_encoding ? inferred.WithEncoding(*known.encoding()) : inferred;
  }
  if (inferred.parts().empty()) return inferred;
  absl::InlinedVector<Type, 2> parts;
  for (size_t i = 0; i < inferred.parts().size(); ++i) {
    // A container's elements may differ in rank from what a file declares of the first.
    parts.push_back(Complete(inferred.part(i), known.part(i).WithoutShape()));
  }
  detail::TypeStorage key = detail::Access::storage(inferred);
  key.parts = parts.data();
  return InternType(*key.context, key);
}

// By its place in the graph, not by where inference began: a loop that got other types alone than
// inside its owner would send the rewriter from one to the other for ever.
bool IsDeepLoop(const Node& loop) {
  int depth = 1;
  for (const Node* outer = loop.block().owner(); outer != nullptr; outer = outer->block().owner()) {
    const std::optional<ControlFlow> flow = ControlFlow::Of(*outer);
    if (flow && flow->is_loop()) ++depth;
  }
  return depth > kMaxExactLoopDepth;
}

bool HasCheck(const Graph& graph) {
  static_assert(kCheckPrefix.starts_with(detail::kOwnNamePrefix));
  if (!Editor::State(graph.module()).has_had_own_names) return false;
  for (const Node& node : graph.nodes()) {
    if (node.location().name.starts_with(kCheckPrefix)) return true;
  }
  return false;
}

bool SameContents(const Contents& a, const Contents& b) {
  return std::ranges::equal(a, b, [](Dim x, Dim y) { return x.IsSameAs(y); });
}

}  // namespace

Type Inferrer::Original(const Value& value) const {
  const Retyped* found = originals_.Find(value.id());
  return found != nullptr && found->value != nullptr ? found->before : value.type();
}

void Inferrer::KeepOriginal(Value& value) {
  Retyped& entry = originals_[value.id()];
  if (entry.value == nullptr) entry = {&value, value.type()};
}

Type Inferrer::NameUnknownSizes(const Value& value, Type type) const {
  absl::InlinedVector<Dim, 6> dims(type.dims().begin(), type.dims().end());
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (!dims[axis].is_unknown()) continue;
    dims[axis] = value.module().context().Symbol(absl::StrCat("$", value.id(), "_", axis));
  }
  return type.WithDims(dims);
}

void Inferrer::Assign(Value& value, Type inferred) {
  if (value.is_absent()) return;
  Type type = inferred;
  if (!IsComplete(inferred) || value.type().encoding() != nullptr) {
    const Type original = Original(value);
    // Exporters leave stale sizes, and declare the one rank that they happened to see.
    type =
        Complete(inferred, original.is_unknown() ? value.declared_type().WithoutShape() : original);
  }
  if (facts_ != nullptr) type = detail::Access::state(*facts_).equal_sizes.Simplest(type);
  if (facts_ != nullptr && detail::Access::storage(type).has_unknown_dim && type.is_tensor()) {
    type = NameUnknownSizes(value, type);
  }
  if (type != value.type()) Retype(value, type);
}

void Inferrer::Retype(Value& value, Type type) {
  // Only loops and facts ever go back to an original.
  if (facts_ != nullptr || loop_depth_ > 0) KeepOriginal(value);
  unjournaled_.push_back({&value, value.type()});
  Editor::SetTypeSilently(value, type);
  if (!is_settled_.empty()) Unsettle(value);
}

void Inferrer::Unsettle(const Value& value) {
  const auto unsettle = [this](const Node& node) {
    const Node* owner = node.is_boundary() ? node.block().owner() : &node;
    if (owner != nullptr) is_settled_[owner->id()] = false;
  };
  are_all_settled_ = false;
  unsettle(Editor::Owner(value));
  for (const Use& use : value.uses()) unsettle(use.user());
}

[[gnu::always_inline]] inline bool Inferrer::CanPassOver(const Node& node) const {
  return IsSettled(node) && node.num_blocks() == 0 &&
         detail::Access::state(*facts_).equal_sizes.empty();
}

void Inferrer::JournalNetChanges() {
  // Taking the changes back, newest first, leaves in each value's last entry its final type.
  for (Retyped& change : std::views::reverse(unjournaled_)) {
    const Type after = change.value->type();
    Editor::SetTypeSilently(*change.value, std::exchange(change.before, after));
  }
  IdMap<bool> done;
  for (const auto& [value, after] : std::views::reverse(unjournaled_)) {
    if (unjournaled_.size() > 1 && std::exchange(done[value->id()], true)) continue;
    if (facts_ != nullptr) {
      value->SetType(after, at_);  // drops a declared type that has turned out stale
    } else {
      Editor::SetType(*value, after, at_);
    }
  }
  unjournaled_.clear();
}

void Inferrer::StoreContents(Node& node, bool inferred) {
  detail::ShapeState& state = detail::Access::state(*facts_);
  for (Value& output : node.outputs()) {
    const size_t i = output.index();
    const bool has_contents = inferred && i < state.pending.size() && state.pending[i] &&
                              output.type().num_elements() == state.pending[i]->size();
    const auto entry = state.contents.find(output.id());
    const bool had_contents = entry != state.contents.end();
    if (!has_contents && !had_contents) continue;
    if (has_contents && had_contents && SameContents(entry->second, *state.pending[i])) continue;
    contents_before_.emplace_back(&output, facts_->contents(output));
    if (has_contents) {
      state.contents.insert_or_assign(output.id(), *std::move(state.pending[i]));
    } else {
      state.contents.erase(entry);
    }
  }
}

// A loop's rounds pass through contents that do not last, and those are no change.
std::vector<Value*> Inferrer::TakeChangedContents() {
  std::vector<Value*> changed;
  absl::flat_hash_set<const Value*> seen;
  for (const auto& [value, before] : std::exchange(contents_before_, {})) {
    if (value->is_erased() || !seen.insert(value).second) continue;
    const std::optional<Contents> now = facts_->contents(*value);
    if (before.has_value() != now.has_value() || (now && !SameContents(*before, *now))) {
      changed.push_back(value);
    }
  }
  return changed;
}

void Inferrer::SimplifySizes(Node& node) {
  for (Value& output : node.outputs()) Assign(output, output.type());
}

void Inferrer::InferNode(Node& node) {
  if (node.num_blocks() == 0 && IsSettled(node)) return SimplifySizes(node);
  const Type known = RecallOutput(node);
  if (known.is_unknown()) return RunHooks(node);
  Assign(node.output(), known);
  if (facts_ == nullptr) return;
  if (!detail::Access::state(*facts_).contents.empty()) StoreContents(node, /*inferred=*/false);
  if (!contradictions_.empty()) contradictions_.erase(node.id());
}

void Inferrer::RunHooks(Node& node) {
  Checker checker;
  const bool is_sound = IsSettled(node) || CheckOperator(node, checker);
  if (node.num_blocks() != 0) {
    const size_t retyped_before = unjournaled_.size();
    if (is_sound && node.def().block_signature && !node.has_attribute_reference()) {
      InferBlocks(node, *ControlFlow::Of(node));
    } else {
      for (Block& block : node.children()) {
        for (Value& argument : block.arguments()) Assign(argument, {});
        InferBlock(block);
      }
    }
    if (IsSettled(node)) return SimplifySizes(node);
    // What the blocks return may be better known now.
    if (is_sound && unjournaled_.size() != retyped_before) CheckOperator(node, checker);
  }
  checker.Begin(node, "operator");
  Inference inference(node, checker, facts_);
  if (is_sound && checker.violations().empty()) InferOutputs(node, inference);
  const bool inferred = is_sound && checker.violations().empty();
  for (Value& output : node.outputs()) {
    Assign(output, inferred ? inference.result(output.index()) : Type());
  }
  if (facts_ == nullptr) return;
  const detail::ShapeState& state = detail::Access::state(*facts_);
  if (!state.pending.empty() || !state.contents.empty()) StoreContents(node, inferred);
  if (!checker.violations().empty()) {
    contradictions_.insert_or_assign(node.id(), checker.violations().front());
  } else if (!contradictions_.empty()) {
    contradictions_.erase(node.id());
  }
}

void Inferrer::InferBlock(Block& block) {
  for (Node* node = block.first(); node != nullptr; node = node->next()) {
    if (!CanPassOver(*node)) InferNode(*node);
  }
}

void Inferrer::InferBlocks(Node& node, const ControlFlow& flow) {
  Checker checker;
  checker.Begin(node, "operator");
  Inference arguments(node, checker, facts_);
  for (size_t i = 0; !flow.is_loop() && i < flow.num_passed(); ++i) {
    arguments.SetArgument(*flow.passed(i).argument, arguments.input(*flow.passed(i).input));
  }
  if (node.def().infer_arguments) {
    GuardHook(checker, [&] { node.def().infer_arguments(node, arguments); });
  }
  const size_t first_carried = flow.signature().leading_arguments;
  for (Block& block : node.children()) {
    for (Value& argument : block.arguments()) {
      const size_t i = argument.index();
      if (i >= first_carried && i < first_carried + flow.num_carried()) continue;
      Assign(argument, checker.violations().empty() ? arguments.result(i) : Type());
    }
  }
  if (flow.is_loop()) {
    InferLoop(node, flow);
  } else {
    for (Block& block : node.children()) InferBlock(block);
  }
}

void Inferrer::InferLoop(Node& node, const ControlFlow& flow) {
  ++loop_depth_;
  const bool is_shapeless = shapeless_loops_.contains(&node);
  absl::InlinedVector<Type, 4> carried(flow.num_carried());
  for (size_t i = 0; i < carried.size(); ++i) {
    const Value* initial = node.input_slot(*flow.carried(i).input);
    carried[i] = initial != nullptr ? initial->type() : Type();
    if (is_shapeless) carried[i] = carried[i].WithoutShape();
    const Value& argument = node.child(0).argument(*flow.carried(i).argument);
    if (argument.declared_type().kind() == TypeKind::kOptional) {
      carried[i] = Join(carried[i], node.module().context().SimpleType(TypeKind::kNone));
    }
  }
  for (int round = 0, changed = 1; changed != 0; ++round) {
    changed = 0;
    for (Block& block : node.children()) {
      for (size_t i = 0; i < carried.size(); ++i) {
        Value& argument = block.argument(*flow.carried(i).argument);
        Assign(argument, carried[i]);
        // A rank that the join gave up must not come back from what was declared.
        if ((round > 0 || is_shapeless) && carried[i].is_tensor() && !carried[i].has_rank()) {
          Retype(argument, argument.type().WithoutShape());
        }
      }
      InferBlock(block);
      for (size_t i = 0; i < carried.size(); ++i) {
        const Type next = block.result(*flow.carried(i).result).type();
        // An untyped result leaves the element type as it came in.
        const Type joined = round > kMaxLoopRounds ? Type()
                            : next.is_unknown() && flow.signature().same_element_types
                                ? carried[i].WithoutShape()
                                : Join(carried[i], next);
        changed += std::exchange(carried[i], joined) != joined ? 1 : 0;
      }
    }
    if (changed != 0 && IsDeepLoop(node)) {
      shapeless_loops_.insert(&node);
      for (Type& type : carried) type = type.WithoutShape();
    }
  }
  --loop_depth_;
}

void Inferrer::Infer(Node& node) {
  if (node.is_boundary()) {
    if (node.block().owner() == nullptr) CheckPorts(node.graph());
    return;
  }
  try {
    InferNode(node);
  } catch (...) {
    JournalNetChanges();
    throw;
  }
  if (!unjournaled_.empty()) JournalNetChanges();
}

void Inferrer::InferSettled(Node& node) {
  if (facts_ == nullptr || detail::Access::state(*facts_).equal_sizes.empty()) return;
  SimplifySizes(node);
  if (!unjournaled_.empty()) JournalNetChanges();
}

void Inferrer::CheckPorts(Graph& graph) {
  if (facts_ == nullptr) return;
  Checker checker;
  contradictions_.erase(graph.boundary().id());
  if (CheckStructure(graph.boundary(), checker) && !CheckTypes(graph.boundary(), checker)) {
    contradictions_.emplace(graph.boundary().id(), checker.violations().front());
  }
}

void Inferrer::Sweep(Graph& graph, bool is_repeat) {
  for (Value& input : graph.arguments()) {
    const Type type =
        input.type().is_unknown() ? graph.input_ports()[input.index()].type : input.type();
    Assign(input, WithoutGeneratedSymbols(type));
  }
  JournalNetChanges();
  if (are_all_settled_ && detail::Access::state(*facts_).equal_sizes.empty()) return;
  for (Node* node = graph.first(); node != nullptr; node = node->next()) {
    // Half of an export's nodes may be constants, of which a sweep learns nothing new.
    if (!CanPassOver(*node) && (!is_repeat || node->def().role != Role::kConstant)) Infer(*node);
  }
}

void Inferrer::InferGraph(Graph& graph) {
  if (facts_ == nullptr) return Sweep(graph, /*is_repeat=*/false);
  detail::ShapeState& state = detail::Access::state(*facts_);
  const detail::ModuleState& module = Editor::State(graph.module());
  if (module.settled != nullptr && module.settled->revision == module.revision &&
      state.contents.empty()) {
    is_settled_ = module.settled->is_settled;
    is_settled_.resize(module.num_nodes);
    are_all_settled_ = module.settled->AreAll();
  }
  if (HasCheck(graph)) state.learns_from_failures = false;
  state.equal_sizes.Recall(graph);
  // What one sweep learns of a size may let the next learn more.
  constexpr int kMaxSweeps = 4;
  for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
    Sweep(graph, /*is_repeat=*/sweep > 0);
    if (!std::exchange(state.is_worth_another_sweep, false)) break;
    state.was_asked_in_vain = false;
  }
  is_settled_.clear();
  are_all_settled_ = false;
  state.equal_sizes.Remember(graph, at_);
  CheckPorts(graph);
}

// First the operands go back to the types that they came with; for a new value that may not do, and
// it loses its shape.
void Inferrer::Weaken(const Node& node) {
  std::vector<Value*> read = node.inputs().ToVector();
  for (const Block& block : node.children()) {
    for (Value* result : block.results()) read.push_back(result);
  }
  std::erase(read, nullptr);
  for (const bool drop_shapes : {false, true}) {
    if (Checker checker; CheckNode(node, checker)) return;
    for (Value* value : read) {
      KeepOriginal(*value);
      const Type original = Original(*value);
      value->SetType(drop_shapes ? original.WithoutShape() : original, at_);
    }
  }
}

std::vector<Violation> Inferrer::Finish() {
  std::vector<Violation> found;
  for (auto& [id, violation] : std::exchange(contradictions_, {})) {
    const Node& node = *violation.node;
    if (node.is_erased() || IsToleratedMisfit(node)) continue;
    if (node.is_boundary()) {
      std::vector<Violation> corrected = CorrectOutputShapes(node.graph(), at_);
      std::ranges::move(corrected, std::back_inserter(found));
      // Another element type remains, if that is what was wrong.
      Checker checker;
      if (CheckNode(node, checker)) continue;
      violation = checker.violations().front();
    }
    Weaken(node);
    found.push_back(std::move(violation));
  }
  return found;
}

bool Inferrer::ChangedNoType() const {
  return originals_.All([](const Retyped& entry) {
    return entry.value == nullptr || entry.value->type() == entry.before;
  });
}

void InferTypes(Graph& graph, Caller at) { Inferrer(nullptr, at).InferGraph(graph); }
void InferTypes(Node& node, Caller at) { Inferrer(nullptr, at).Infer(node); }

std::vector<Violation> InferShapes(Graph& graph, ShapeFacts& facts, Caller at) {
  Savepoint start(graph.module());
  Inferrer inferrer(&facts, at);
  inferrer.InferGraph(graph);
  std::vector<Violation> contradictions = inferrer.Finish();
  if (inferrer.ChangedNoType()) start.Rollback();
  return contradictions;
}

}  // namespace tenon

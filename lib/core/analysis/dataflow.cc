// The equations of an analysis on a module, and which of them an edit concerns.

#include "tenon/analysis/dataflow.h"

#include <absl/cleanup/cleanup.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>
#include <absl/strings/str_cat.h>

#include <map>
#include <optional>

#include "lib/core/analysis/equations.h"
#include "lib/core/analysis/lanes.h"
#include "lib/core/ir/change_feed.h"
#include "lib/core/ir/editor.h"

namespace tenon::detail {
namespace {

const Value* OutputOrNull(const Node& node, size_t index) {
  return index < node.num_outputs() ? &node.output(index) : nullptr;
}

template <class Table>
auto& GrownTo(Table& table, size_t index) {
  if (index >= table.size()) table.resize(index + 1);
  return table[index];
}

}  // namespace

class FlowGraph final : public Equations {
 public:
  FlowGraph(const Module& module, AnyAnalysis& analysis)
      : Equations(analysis, Editor::State(module).cancellation),
        module_(module),
        rules_(analysis),
        feed_(module),
        cell_of_value_(module.value_id_limit()),
        watchers_(module.node_id_limit()) {}

  void CatchUp(const Value& asked) {
    if (!feed_.empty()) {
      feed_.Take(changes_);
      for (const ChangeFeed::Change& change : changes_) TakeIn(change);
    }
    Repair(CellOf(&asked));
  }

  // Call CatchUp first. Null if it must be called once more.
  const std::any* FactOf(const Value& value, Caller at) {
    asked_ = &value;
    asked_at_ = at;
    return Solve(CellOf(&value));
  }

 private:
  // Many facts are joined in a tree, so that a change to one does not read them all.
  static constexpr size_t kTreeWidth = 8;
  // Up to here, looking at all of a node's operands again costs no more than a constant.
  static constexpr size_t kNarrowNode = 16;

  enum class Kind : uint8_t {
    kValue,    // forward, any value; backward, one with at most one use
    kUse,      // backward: what input `index` of `node` asks of a value with several uses
    kCall,     // what the call `node` gives to port `index` of its function
    kControl,  // forward: what steers `node`
    kJoin,     // of its members; `index` is its height, if it is inside a tree
    kGone,     // a use or a call that is no more
  };
  // What a cell stands for, and how Plan found that it is computed.
  struct Subject {
    Kind kind = Kind::kGone;
    bool transfers = false;
    bool is_unknown = false;
    bool is_port = false;
    bool regroups = false;
    // Its last source is a kControl.
    bool is_steered = false;
    uint32_t index = 0;
    const Value* value = nullptr;
    const Node* node = nullptr;
  };
  // The nodes of an undefined operator, which a function of that name would make calls.
  struct Callers {
    // By node id, each with its cells of kind kCall.
    std::map<uint32_t, std::pair<const Node*, std::vector<CellId>>> calls;
    // By argument going forward, and by result going backward: the join of all calls.
    std::vector<CellId> ports;
    // What the name stood for when a function of that name last changed.
    std::optional<const Graph*> function;
    // The cells whose plans depend on whether there is no call, one, or more.
    Interests counting;
  };

  CellId Add(const Subject& subject, uint32_t level) {
    subjects_.push_back(subject);
    return NewCell(level);
  }

  // Facts flow along the graph's order, or against it. A loop goes back only within its node, and
  // calls go anywhere. For a boundary, `at_start` tells its arguments from its results.
  uint32_t LevelAt(const Node& node, bool at_start) const {
    if (Editor::State(module_).all_graphs.size() > 1) return 0;
    const Node* outermost = &node;
    while (const Node* owner = outermost->block().owner()) outermost = owner;
    const uint32_t place =
        outermost->is_boundary() && at_start ? 0 : Editor::RoughPlace(*outermost);
    return rules_.is_forward ? place : ~place;
  }

  CellId CellOf(const Value* value) {
    if (value == nullptr) return kNoCell;
    CellId& cell = GrownTo(cell_of_value_, value->id());
    if (cell == kNoCell)
      cell = Add({.kind = Kind::kValue, .value = value}, LevelAt(Editor::Owner(*value), true));
    return cell;
  }

  CellId& SlotOf(const Node& node, size_t index) {
    return GrownTo(GrownTo(slots_, node.id()), index);
  }

  void Watch(CellId cell, const Node& node) { Register(cell, GrownTo(watchers_, node.id())); }
  void WakeWatchers(const Node& node) {
    if (node.id() < watchers_.size()) Wake(watchers_[node.id()]);
  }

  void AddMember(CellId join, CellId member) {
    const auto height = [&](CellId cell) {
      return subjects_[cell].kind == Kind::kJoin ? subjects_[cell].index : 0;
    };
    auto& members = sources(join).cells;
    members.push_back(member);
    while (members.size() >= kTreeWidth &&
           height(*(members.end() - kTreeWidth)) == height(members.back())) {
      const CellId group =
          Add({.kind = Kind::kJoin, .index = height(members.back()) + 1}, level(join));
      sources(group).cells.assign(members.end() - kTreeWidth, members.end());
      members.resize(members.size() - kTreeWidth);
      members.push_back(group);
    }
    Touch(join);
  }

  void AddUse(CellId join, const Node& user, size_t input) {
    const CellId use = Add({.kind = Kind::kUse,
                            .index = static_cast<uint32_t>(input),
                            .value = subjects_[join].value,
                            .node = &user},
                           LevelAt(user, false));
    SlotOf(user, input) = use;
    AddMember(join, use);
  }

  // Calls.

  Callers& CallersOf(const Graph& function) {
    if (!std::exchange(knows_calls_, true)) {
      for (const Graph* graph : module_.graphs()) {
        for (const Node& node : graph->Walk()) FileCall(node);
      }
    }
    return callers_[function.name()];
  }

  CellId AddCall(CellId join, const Node& call, size_t port) {
    const CellId cell =
        Add({.kind = Kind::kCall, .index = static_cast<uint32_t>(port), .node = &call}, 0);
    AddMember(join, cell);
    return cell;
  }

  void FileCall(const Node& node) {
    const bool may_call = !node.is_erased() && !node.is_boundary() && !node.op().is_known;
    Callers* const now = may_call ? &callers_[node.name()] : nullptr;
    const auto filed = filed_calls_.find(&node);
    Callers* const before = filed != filed_calls_.end() ? filed->second : nullptr;
    if (now == before) return;
    filed_calls_[&node] = now;
    if (before != nullptr) {
      for (const CellId cell : before->calls[node.id()].second) {
        subjects_[cell].kind = Kind::kGone;
        Touch(cell);
      }
      before->calls.erase(node.id());
      Recount(*before);
    }
    if (now == nullptr) return;
    auto& [call, cells] = now->calls[node.id()];
    call = &node;
    for (size_t i = 0; i < now->ports.size(); ++i) {
      if (now->ports[i] != kNoCell) cells.push_back(AddCall(now->ports[i], node, i));
    }
    Recount(*now);
  }

  void Recount(Callers& callers) {
    if (callers.calls.size() <= 2) Wake(callers.counting);
  }

  void PlanPort(CellId cell, const Graph& graph, size_t index) {
    Callers* callers = graph.is_main() ? nullptr : &CallersOf(graph);
    if (callers != nullptr) Register(cell, callers->counting);
    if (callers == nullptr || callers->calls.empty()) {
      subjects_[cell].is_port = true;
      return;
    }
    CellId& port = GrownTo(callers->ports, index);
    if (port == kNoCell) {
      port = Add({.kind = Kind::kJoin}, 0);
      for (auto& [id, call] : callers->calls)
        call.second.push_back(AddCall(port, *call.first, index));
    }
    // One call may read what another returned.
    if (callers->calls.size() > 1) sources(cell).first_late = 0;
    sources(cell).cells.push_back(port);
  }

  // Edits.

  void TakeIn(const ChangeFeed::Change& change) {
    const Node& node = *change.node;
    const Node* owner = node.is_boundary() ? node.block().owner() : nullptr;
    const bool is_graph = node.is_boundary() && owner == nullptr;
    if (change.input != ChangeFeed::Change::kWholeNode) {
      if (!rules_.is_forward) RenewUse(node, change.input);
      if (!ConcernsWatchers(change, is_graph)) return;
    } else {
      if (knows_calls_) FileCall(node);
      if (is_graph && !node.graph().is_main()) RenewCalls(node.graph());
      if (!rules_.is_forward) {
        const size_t slots = node.id() < slots_.size() ? slots_[node.id()].size() : 0;
        for (size_t i = 0; i < std::max(slots, node.num_inputs()); ++i) RenewUse(node, i);
      }
    }
    WakeWatchers(node);
    if (owner != nullptr) WakeWatchers(*owner);
  }

  // For a change of one operand.
  bool ConcernsWatchers(const ChangeFeed::Change& change, bool is_graph) const {
    const Node& node = *change.node;
    if (rules_.is_forward) return !is_graph || !node.graph().is_main();
    if (node.is_boundary() || node.num_blocks() != 0) return false;
    return !change.looks_alike || node.num_inputs() <= kNarrowNode;
  }

  void RenewCalls(const Graph& function) {
    Callers& callers = CallersOf(function);
    const Graph* now = module_.FindFunction(function.name());
    if (std::exchange(callers.function, now) == now) return;
    for (const auto& [id, call] : callers.calls) WakeWatchers(*call.first);
  }

  void RenewUse(const Node& node, size_t input) {
    const Value* operand = node.is_erased() ? nullptr : node.optional_input(input);
    if (node.id() < slots_.size() && input < slots_[node.id()].size()) {
      if (CellId& slot = slots_[node.id()][input]; slot != kNoCell) {
        Touch(slot);
        if (subjects_[slot].value == operand) return;
        if (subjects_[slot].kind == Kind::kUse) subjects_[slot].kind = Kind::kGone;
        slot = kNoCell;
      }
    }
    if (operand == nullptr || operand->id() >= cell_of_value_.size()) return;
    const CellId cell = cell_of_value_[operand->id()];
    if (cell == kNoCell) return;
    subjects_[cell].kind == Kind::kJoin ? AddUse(cell, node, input) : Touch(cell);
  }

  // The equations.

  void Plan(CellId cell) override {
    const Subject was = subjects_[cell];
    Sources& from = sources(cell);
    if (was.kind == Kind::kJoin) {
      const auto is_gone = [&](CellId member) { return subjects_[member].kind == Kind::kGone; };
      from.cells.erase(std::remove_if(from.cells.begin(), from.cells.end(), is_gone),
                       from.cells.end());
      return;
    }
    subjects_[cell] = {.kind = was.kind, .index = was.index, .value = was.value, .node = was.node};
    from.cells.clear();
    from.first_late = kNever;
    if (was.kind == Kind::kValue) {
      rules_.is_forward ? PlanDefinition(cell, *was.value) : PlanUses(cell, *was.value);
    } else if (was.kind == Kind::kUse) {
      PlanUse(cell, *was.node, was.index);
    } else if (was.kind == Kind::kCall) {
      PlanCall(cell, *was.node, was.index);
    } else if (was.kind == Kind::kControl) {
      PlanControl(cell, *was.node);
    }
  }

  // An empty slot may stand for anything.
  void Read(CellId cell, const Value* value) {
    if (value == nullptr) {
      subjects_[cell].is_unknown = true;
    } else {
      sources(cell).cells.push_back(CellOf(value));
    }
  }

  void MakeLateFromHere(CellId cell) {
    sources(cell).first_late = static_cast<uint32_t>(sources(cell).cells.size());
  }

  // Returns whether it needs sources.
  bool PlanTransfer(CellId cell, const Node& node, size_t index) {
    Subject& subject = subjects_[cell];
    subject.transfers = true;
    subject.node = &node;
    subject.index = static_cast<uint32_t>(index);
    return rules_.Reads(node, index);
  }

  void PlanDefinition(CellId cell, const Value& value) {
    const Node& node = Editor::Owner(value);
    Watch(cell, node);
    if (value.is_erased()) return;
    const size_t index = value.index();
    if (node.is_boundary()) {
      const Node* owner = node.block().owner();
      return owner != nullptr ? PlanLane(cell, *owner, &Lane::argument, index)
                              : PlanPort(cell, node.graph(), index);
    }
    if (node.num_blocks() != 0) return PlanLane(cell, node, &Lane::output, index);
    if (const Graph* callee = node.callee()) {
      Watch(cell, callee->boundary());
      return Read(cell, callee->boundary().optional_input(index));
    }
    if (!PlanTransfer(cell, node, index)) return;
    for (const Value* input : node.inputs()) sources(cell).cells.push_back(CellOf(input));
  }

  void PlanUses(CellId cell, const Value& value) {
    if (value.has_one_use()) {
      const Use& use = *value.uses().begin();
      SlotOf(use.user(), use.index()) = cell;
      PlanUse(cell, use.user(), use.index());
    } else if (value.has_uses()) {
      subjects_[cell].kind = Kind::kJoin;
      for (const Use& use : value.uses()) AddUse(cell, use.user(), use.index());
    }
  }

  void PlanUse(CellId cell, const Node& node, size_t input) {
    if (node.is_boundary()) {
      const Node* owner = node.block().owner();
      return owner != nullptr ? PlanLane(cell, *owner, &Lane::result, input)
                              : PlanPort(cell, node.graph(), input);
    }
    if (node.num_blocks() != 0) return PlanLane(cell, node, &Lane::input, input);
    Watch(cell, node);
    if (const Graph* callee = node.callee()) {
      Watch(cell, callee->boundary());
      return Read(cell, OutputOrNull(callee->boundary(), input));
    }
    if (!PlanTransfer(cell, node, input)) return;
    for (const Value& output : node.outputs()) sources(cell).cells.push_back(CellOf(&output));
  }

  // For the slot `index` of the kind `slot`. It reads the lane's slots on the other side.
  void PlanLane(CellId cell, const Node& owner, std::optional<size_t> Lane::* slot, size_t index) {
    Watch(cell, owner);
    const std::optional<ControlFlow> flow = UnderstoodFlow(owner);
    if (!flow) return Read(cell, nullptr);
    const BlockSignature& signature = flow->signature();
    const std::optional<Lane> lane =
        slot == &Lane::input      ? LaneIn(*flow, index, signature.leading_inputs)
        : slot == &Lane::argument ? LaneIn(*flow, index, signature.leading_arguments)
        : slot == &Lane::result   ? LaneOut(*flow, index, signature.leading_results)
                                  : LaneOut(*flow, index, 0);
    if (!lane) return Read(cell, nullptr);
    subjects_[cell].regroups = flow->is_loop() && lane->kind != Lane::Kind::kCarried;

    const bool is_forward = rules_.is_forward;
    if (is_forward && lane->input) Read(cell, owner.optional_input(*lane->input));
    if (!is_forward && lane->output) Read(cell, OutputOrNull(owner, *lane->output));
    if (const std::optional<size_t> inner = is_forward ? lane->result : lane->argument) {
      if (slot == &Lane::argument || slot == &Lane::result) MakeLateFromHere(cell);
      for (const Block& block : owner.children()) {
        const Node& boundary = block.boundary();
        Read(cell, is_forward ? boundary.optional_input(*inner) : OutputOrNull(boundary, *inner));
      }
    }
    if (slot != &Lane::output || !rules_.steers) return;
    CellId& control = SlotOf(owner, 0);
    if (control == kNoCell) control = Add({.kind = Kind::kControl, .node = &owner}, level(cell));
    sources(cell).cells.push_back(control);
    subjects_[cell].is_steered = true;
  }

  void PlanControl(CellId cell, const Node& owner) {
    Watch(cell, owner);
    const std::optional<ControlFlow> flow =
        owner.is_erased() ? std::nullopt : UnderstoodFlow(owner);
    if (!flow) return;
    const auto read = [&](const Node& node, size_t input) {
      sources(cell).cells.push_back(CellOf(node.optional_input(input)));
    };
    for (size_t i = 0; i < flow->signature().leading_inputs; ++i) read(owner, i);
    for (size_t i = 0; flow->is_loop() && i < flow->num_passed(); ++i) {
      read(owner, flow->passed(i).input.value_or(0));
    }
    for (const Block& block : owner.children()) {
      for (size_t i = 0; i < flow->signature().leading_results; ++i) read(block.boundary(), i);
    }
  }

  void PlanCall(CellId cell, const Node& call, size_t port) {
    Watch(cell, call);
    if (!rules_.is_forward) return sources(cell).cells.push_back(CellOf(OutputOrNull(call, port)));
    const Graph* callee = call.callee();
    if (callee == nullptr) return;
    Watch(cell, callee->boundary());
    subjects_[cell].value = OutputOrNull(callee->boundary(), port);
    if (subjects_[cell].value != nullptr) Read(cell, call.optional_input(port));
  }

  std::any Compute(CellId cell, std::span<const std::any* const> facts) override {
    const Subject& subject = subjects_[cell];
    if (subject.transfers) return rules_.Transfer(*subject.node, subject.index, facts);
    if (subject.is_port) return rules_.AtPort(*subject.value);
    const size_t joined = facts.size() - (subject.is_steered ? 1 : 0);
    std::any fact = joined == 0 ? least() : *facts[0];
    for (size_t i = 1; i < joined; ++i) fact = rules_.Join(fact, *facts[i]);
    if (subject.kind == Kind::kControl) return rules_.Steer(fact);
    if (subject.regroups) fact = rules_.Regroup(*subject.value, fact);
    if (subject.is_unknown) fact = rules_.Join(fact, rules_.Unknown(*subject.value));
    if (subject.is_steered) fact = rules_.Join(fact, *facts.back());
    return fact;
  }

  void Fail(CellId cell, Failure failure) override {
    const Value* value = subjects_[cell].value != nullptr ? subjects_[cell].value : asked_;
    const std::string name = value != nullptr ? ToString(*value) : "a value";
    if (failure == Failure::kDependsOnItself) {
      throw IrError(
          absl::StrCat("a dataflow analysis needs a valid graph, but ", name, " depends on itself"),
          asked_at_);
    }
    throw IrError(absl::StrCat("a dataflow analysis does not settle: the fact of ", name,
                               " changed more than ", rules_.height,
                               " times in a loop or between calls of one function; ",
                               "let it reach a greatest fact, or raise kHeight"),
                  asked_at_);
  }

  const Module& module_;
  AnyAnalysis& rules_;
  ChangeFeed feed_;
  std::vector<ChangeFeed::Change> changes_;
  const Value* asked_ = nullptr;
  Caller asked_at_;

  // By cell.
  std::vector<Subject> subjects_{1};
  std::vector<CellId> cell_of_value_;
  // By node id: the cells whose plans depend on the node, or on the boundaries of its blocks.
  std::vector<Interests> watchers_;
  // By node id. Backward, the cell that stands for each input; forward, the node's kControl.
  std::vector<absl::InlinedVector<CellId, 4>> slots_;

  bool knows_calls_ = false;
  absl::node_hash_map<OpName, Callers, OpNameHash> callers_;
  absl::flat_hash_map<const Node*, Callers*> filed_calls_;
};

Solver::Solver(const Module& module, std::unique_ptr<AnyAnalysis> analysis)
    : module_(&module), analysis_(std::move(analysis)) {}
Solver::Solver(Solver&&) noexcept = default;
Solver& Solver::operator=(Solver&&) noexcept = default;
Solver::~Solver() = default;

const std::any& Solver::FactOf(const Value& value, Caller at) {
  if (&value.module() != module_) throw IrError(ToString(value) + " belongs to another module", at);
  if (value.is_erased()) throw IrError(ToString(value) + " was used after it was erased", at);
  if (std::exchange(is_solving_, true)) {
    throw IrError("a dataflow analysis asks for its own facts, instead of using those given", at);
  }
  const absl::Cleanup done = [this] { is_solving_ = false; };
  // An exception leaves none behind, so the next call starts afresh.
  std::unique_ptr<FlowGraph> graph = std::move(graph_);
  const std::any* fact = nullptr;
  while (fact == nullptr) {
    try {
      if (graph != nullptr) graph->CatchUp(value);
    } catch (const IrError&) {
      // A half-edited node is no fault unless this value depends on it, which a fresh start shows.
      graph.reset();
    }
    if (graph == nullptr) {
      graph = std::make_unique<FlowGraph>(*module_, *analysis_);
      graph->CatchUp(value);
    }
    fact = graph->FactOf(value, at);
  }
  graph_ = std::move(graph);
  return *fact;
}

std::shared_ptr<void>& SolverSlot(const Module& module, const void* key) {
  return Editor::State(module).solvers[key];
}

}  // namespace tenon::detail

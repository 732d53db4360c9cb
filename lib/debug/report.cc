// Records a run. report_page.cc writes it up.

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "lib/debug/drawing.h"
#include "lib/debug/observe.h"
#include "lib/debug/report_state.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::debug {
namespace {

using State = detail::ReportState;

// Keeps the page quick for any model.
constexpr size_t kMaxLinesOfARule = 4000;

// Empty for a node that is gone.
std::string LineOf(const Node& node) {
  if (node.is_erased()) return "";
  if (!node.is_boundary()) {
    const std::string_view name = node.location().name;
    return absl::StrCat(FirstLine(node), name.empty() ? "" : "  // ", name);
  }
  std::vector<std::string> results;
  for (const Value* result : node.inputs()) results.push_back(result ? ToString(*result) : "_");
  return (node.block().owner() == nullptr ? "return " : "yield ") + absl::StrJoin(results, ", ");
}

void RememberLines(State& state, const Block& block) {
  state.lines[block.boundary().id()] = LineOf(block.boundary());
  for (const Node& node : block.nodes()) {
    state.lines[node.id()] = LineOf(node);
    for (const Block& child : node.children()) RememberLines(state, child);
  }
}

void RememberLines(State& state) {
  state.lines.assign(state.module.node_id_limit(), "");
  for (const Graph* graph : state.module.graphs()) RememberLines(state, *graph);
}

// Each node that an edit touched, in order, with the rule that has the best claim to it: the one
// that erased it, else the one that made it, else the first that edited it.
struct Touch {
  const Node* node;
  std::string_view rule;
  int claim;
  // Counts up after each run of erasures, which is how a rewrite ends.
  size_t rewrite;
};

std::vector<Touch> FindTouched(std::span<const Edit> edits) {
  std::vector<Touch> touched;
  absl::flat_hash_map<const Node*, size_t> places;
  size_t rewrite = 0;
  bool was_erasing = false;
  for (const Edit& edit : edits) {
    const bool is_erasing = edit.kind() == EditKind::kErase;
    if (std::exchange(was_erasing, is_erasing) && !is_erasing) ++rewrite;
    const int claim = edit.kind() == EditKind::kErase           ? 3
                      : edit.kind() == EditKind::kCreate        ? 2
                      : edit.kind() <= EditKind::kSetAttributes ? 1
                                                                : 0;
    const Touch touch = {&edit.node(), edit.rule() != nullptr ? edit.rule()->name : "", claim,
                         rewrite};
    const auto [place, is_new] = places.emplace(touch.node, touched.size());
    if (!is_new) {
      if (claim <= touched[place->second].claim) continue;
      touched[std::exchange(place->second, touched.size())].node = nullptr;
    }
    touched.push_back(touch);
  }
  std::erase_if(touched, [](const Touch& touch) { return touch.node == nullptr; });
  // As in any diff, what goes comes before what replaces it.
  std::ranges::stable_sort(
      touched, {}, [](const Touch& touch) { return std::pair(touch.rewrite, -touch.claim); });
  return touched;
}

void RecordPass(State& state, const PassEvent& event, bool failed) {
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - state.pass_start;
  PassRecord record = {event.step.pass->name, failed, taken.count(), state.last.operators,
                       state.last.operators};
  state.lines.resize(state.module.node_id_limit());
  absl::flat_hash_set<const Node*> moved;
  for (const Edit& edit : event.edits) {
    if (edit.kind() == EditKind::kMove) moved.insert(&edit.node());
  }
  for (const auto& [node, rule, claim, rewrite] : FindTouched(event.edits)) {
    const std::string& before = state.lines[node->id()];
    const std::string after = LineOf(*node);
    // A node that was moved reads the same, and is shown as leaving and coming back.
    if (before == after && (before.empty() || !moved.contains(node))) continue;
    if (claim == 0 && !failed) {
      ++record.relabelled;
      continue;
    }
    auto changes = std::ranges::find(record.changes, rule, &RuleChanges::rule);
    if (changes == record.changes.end())
      changes = record.changes.insert(changes, {std::string(rule)});
    changes->removed += before.empty() ? 0 : 1;
    changes->added += after.empty() ? 0 : 1;
    if (changes->lines.size() >= kMaxLinesOfARule) continue;
    if (!before.empty()) changes->lines.push_back("- " + before);
    if (!after.empty()) changes->lines.push_back("+ " + after);
  }
  if (!event.edits.empty() && !failed) {
    state.last = TakeCensus(state.module);
    record.operators_after = state.last.operators;
    RememberLines(state);
  }
  state.passes.push_back(std::move(record));
}

void DrawViolation(State& state, std::span<const Edit> edits) {
  const std::vector<Violation> violations = Verify(state.module);
  if (violations.empty() || violations[0].node == nullptr) {
    // The pass threw, or broke a contract. Its last edit is the nearest that there is to a place.
    if (!edits.empty()) state.drawing = DrawNeighbourhood(edits.back().node(), nullptr);
    return;
  }
  const Violation& violation = violations[0];
  const Edit* blamed = Blame(violation, edits);
  const Node* culprit = blamed != nullptr ? &blamed->node() : nullptr;
  // A new node that feeds the fault tells more than the edit that connected it.
  for (const Edit& edit : edits) {
    const auto makes = [&](const Value* value) { return value->producer() == &edit.node(); };
    if (edit.kind() == EditKind::kCreate && std::ranges::any_of(violation.values, makes)) {
      culprit = &edit.node();
    }
  }
  state.drawing = DrawNeighbourhood(*violation.node, culprit);
}

template <class Hook, class Extra>
void Extend(Hook& hook, Extra extra) {
  hook = [earlier = std::move(hook), extra](const auto&... arguments) {
    if (earlier) earlier(arguments...);
    extra(arguments...);
  };
}

}  // namespace

Report::Report(const Module& module, std::string title)
    : state_(std::make_unique<State>(State{module, std::move(title)})) {
  Restart();
}

Report::~Report() = default;

void Report::Restart() {
  state_->first = state_->last = TakeCensus(state_->module);
  state_->passes.clear();
  state_->drawing.clear();
  RememberLines(*state_);
  DrawViolation(*state_, {});
}

void Report::Attach(RunOptions& options) {
  State* state = state_.get();
  Extend(options.before_pass,
         [state](const PassEvent&) { state->pass_start = std::chrono::steady_clock::now(); });
  Extend(options.after_pass, [state](const PassEvent& event) { RecordPass(*state, event, false); });
  Extend(options.on_broken_graph, [state](const PassEvent& event, std::span<const Diagnostic>) {
    RecordPass(*state, event, true);
    DrawViolation(*state, event.edits);
  });
}

void Report::DrawFault(const Node& culprit) {
  state_->drawing = DrawNeighbourhood(culprit, nullptr);
}

}  // namespace tenon::debug

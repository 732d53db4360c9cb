// Narrows a mismatch in three steps: to one run of a pass, to one of its rewrites if it counts
// them, and otherwise to one of its edits. Each step is a binary search between a graph that is
// right and one that is wrong.

#include "lib/debug/bisect.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>

#include "lib/debug/observe.h"
#include "tenon/debug/diff.h"
#include "tenon/ir/clone.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::debug {
namespace {

constexpr int kMaxUndecided = 64;

// The first of `points` is right and the last is wrong. Returns a right one and the next wrong one.
// `is_wrong` gives nothing where it cannot tell.
std::pair<size_t, size_t> Search(std::vector<size_t> points,
                                 const std::function<std::optional<bool>(size_t)>& is_wrong) {
  for (int undecided = 0; points.size() > 2 && undecided < kMaxUndecided;) {
    const auto middle = points.begin() + std::ssize(points) / 2;
    const std::optional<bool> wrong = is_wrong(*middle);
    if (!wrong) {
      ++undecided;
      points.erase(middle);
    } else if (*wrong) {
      points.erase(middle + 1, points.end());
    } else {
      points.erase(points.begin(), middle);
    }
  }
  return {points.front(), points.back()};
}

std::vector<size_t> Range(size_t first, size_t last) {
  std::vector<size_t> points(last - first + 1);
  std::iota(points.begin(), points.end(), first);
  return points;
}

// The host's hooks saw the real run, and replays are none of their business.
RunOptions Quiet(const RunOptions& options) {
  return {.verify = options.verify,
          .on_failure = options.on_failure,
          .skip = options.skip,
          .exact = options.exact,
          .rewrite_limit = options.rewrite_limit,
          .activity = options.activity,
          .is_cancelled = options.is_cancelled,
          .pass_timeout = options.pass_timeout,
          .host_objects = options.host_objects};
}

// One pass, run on a copy of a module, with its edits still in the journal.
class Replay {
 public:
  Replay(const Module& before, const PipelineStep& step, RunOptions options,
         std::optional<int64_t> rewrite_limit)
      : module_(Clone(before)), journal_(std::in_place, *module_) {
    options.rewrite_limit = rewrite_limit;
    result_ = RunPasses(*module_, Pipeline{step}, options);
  }

  const Module& module() const { return *module_; }
  bool ok() const { return result_.ok(); }
  std::span<const Edit> edits() const { return journal_->edits(); }
  void Keep(size_t edits) { journal_->Rollback(edits); }
  std::unique_ptr<Module> TakeModule() {
    journal_.reset();
    return std::move(module_);
  }

  const auto& rules() const { return result_.statistics.at(0).rules; }
  size_t num_rewrites() const {
    size_t count = 0;
    for (const auto& [name, rule] : rules()) count += rule.rewrites;
    return count;
  }

 private:
  std::unique_ptr<Module> module_;
  std::optional<Savepoint> journal_;
  RunResult result_;
};

bool ChangesWhatIsComputed(const Edit& edit) {
  return edit.kind() > EditKind::kErase && edit.kind() <= EditKind::kSetAttributes;
}

// The nodes that the edits may be about, the likeliest first: those replaced, then those edited.
std::vector<const Node*> Subjects(std::span<const Edit> edits) {
  std::vector<const Node*> nodes;
  for (const Edit& edit : edits) {
    if (edit.kind() == EditKind::kErase) nodes.push_back(&edit.node());
  }
  for (const Edit& edit : edits) {
    if (ChangesWhatIsComputed(edit)) nodes.push_back(&edit.node());
  }
  return nodes;
}

class Bisector {
 public:
  Bisector(const RunOptions& run_options, const Referee& referee, const CheckOptions& options)
      : run_options_(Quiet(run_options)), referee_(referee), options_(options) {}

  bool FindPass(const Module& original, const WrongRun& real) {
    const RunRange suspects = real.suspects;
    struct Snapshot {
      std::unique_ptr<Module> after;
      const PipelineStep* step = nullptr;
      std::string name;
      size_t num_edits = 0;
    };
    std::vector<Snapshot> snapshots;
    snapshots.push_back({Clone(original)});
    RunOptions options = run_options_;
    size_t runs = 0;
    options.after_pass = [&](const PassEvent& event) {
      if (event.edits.empty()) return;
      const size_t run = runs++;
      if (run + 1 == suspects.begin) snapshots[0].after = Clone(event.module);
      if (run < suspects.begin || run >= suspects.end) return;
      snapshots.push_back({Clone(event.module), &event.step,
                           absl::StrCat("pass '", event.step.pass->name, "' (", event.position,
                                        " of ", event.total, ")"),
                           event.edits.size()});
    };
    // A pass that cannot be replayed may be harmless, and need not hide a later one's fault.
    if (!real.has_other_legs && options.verify != VerifyMode::kEnd) {
      options.on_failure = OnFailure::kSkip;
    }
    RunPasses(*Clone(original), real.pipeline, replayed_.Attach(options));
    const bool has_departed = real.digest.FirstDeparture(replayed_) != nullptr;
    // The suspects are known by their count, which may now take in a loss.
    if (snapshots.size() == 1 || (has_departed && real.has_other_legs)) return false;
    const auto [right, wrong] = Search(Range(0, snapshots.size() - 1), [&](size_t i) {
      return IsWrong(*snapshots[i].after, snapshots[i].name);
    });
    // The search took that for granted.
    if (wrong + 1 == snapshots.size() &&
        !IsWrong(*snapshots[wrong].after, snapshots[wrong].name).value_or(!has_departed)) {
      return false;
    }
    const Pass& pass = *snapshots[wrong].step->pass;
    diagnostic_ = {.title = snapshots[wrong].name + " changed the results",
                   .code = "numeric-mismatch",
                   .pass = pass.name};
    if (wrong > right + 1) {
      diagnostic_.notes.push_back(
          absl::StrCat("the graphs before it cannot be run, so any pass from ",
                       snapshots[right + 1].name, " on may be at fault"));
    }
    culprit_ = {*snapshots[wrong].step, std::move(snapshots[wrong - 1].after)};
    after_ = std::move(snapshots[wrong].after);
    num_edits_ = snapshots[wrong].num_edits;
    is_first_pass_ = right == 0;
    return true;
  }

  Blamed BlameDeparture(const RunDigest& real, const CheckResult& mismatch) {
    diagnostic_ = {.title = "the passes changed the results, but do not when they are run again",
                   .code = "numeric-mismatch",
                   .message = mismatch.summary};
    if (const RunDigest::Entry* entry = real.FirstDeparture(replayed_)) {
      diagnostic_.title = absl::StrCat("the results changed, and ", entry->name,
                                       entry->failure ? " fails" : " makes other edits",
                                       " when it is run again on a copy");
      diagnostic_.pass = entry->pass->name;
      if (entry->failure) diagnostic_.notes.push_back("on the copy: " + *entry->failure);
      Accuse("it or a later pass is at fault; it is registered at", entry->pass->where);
    }
    diagnostic_.notes.emplace_back(
        "to have the faulty edit found, let a pass keep no state, and reach the model only through "
        "the graph that it is given");
    return {.diagnostic = std::move(diagnostic_), .is_first_pass = true};
  }

  void FindRewrite() {
    Replay whole = Run(std::nullopt);
    // A pass may depend on what an earlier one left for it.
    if (!whole.ok() || whole.edits().empty() ||
        (whole.edits().size() != num_edits_ && IsWrong(whole.module(), "the pass alone") != true)) {
      return Accuse("the pass is registered at", culprit_.step.pass->where);
    }
    const size_t count = whole.num_rewrites();
    const auto is_wrong = [&](size_t limit) {
      const Replay replay = Run(limit);
      return replay.ok() ? IsWrong(replay.module(), absl::StrCat("rewrite ", limit, " of ", count))
                         : std::nullopt;
    };
    if (count == 0) return FindEdit(whole);
    const auto [right, wrong] = Search(Range(0, count), is_wrong);
    if (wrong > right + 1 || (right == 0 && is_wrong(0) != false)) return FindEdit(whole);
    Replay with = Run(wrong);
    BlameRewrite(Run(right), with, absl::StrCat("rewrite ", wrong, " of ", count, " in this pass"));
  }

  Blamed Finish(const CheckResult& mismatch, Executor& executor) {
    diagnostic_.message = mismatch.summary;
    if (const Node* node = culprit_.node) {
      const Diagnostic place = Describe({.node = node});
      diagnostic_.location = place.location;
      diagnostic_.snippet = place.snippet;
    }
    if (mismatch.needs_optimizer) {
      // Looking at a value keeps the optimizer from fusing it away, and so hides the fault.
      diagnostic_.notes.emplace_back(
          "the results agree with that optimizer off, but users of the runtime have it on");
    } else if (options_.find_first_value && referee_.found_wrong_output()) {
      if (options_.progress) options_.progress("looking for the first value that differs");
      const Module& before =
          culprit_.before_rewrite ? *culprit_.before_rewrite : *culprit_.before_pass;
      const auto first =
          FindFirstDifference(before, *after_, executor, mismatch.inputs, options_.tolerance);
      if (first.ok() && *first) {
        const auto& [value, replacement, comparison] = **first;
        absl::StrAppend(&diagnostic_.message, "\nthe first value that differs is ",
                        ToString(*value), ": ", comparison.description);
        if (replacement->producer() != nullptr) {
          diagnostic_.notes.insert(diagnostic_.notes.begin(),
                                   "it now comes from " + FirstLine(*replacement->producer()));
        }
      }
    }
    return {std::move(diagnostic_), std::move(culprit_), is_first_pass_};
  }

 private:
  std::optional<bool> IsWrong(const Module& module, std::string_view what) const {
    if (options_.progress) options_.progress(absl::StrCat("bisecting: ", what));
    return referee_.StillDiffers(module);
  }

  Replay Run(std::optional<int64_t> rewrite_limit) const {
    return {*culprit_.before_pass, culprit_.step, run_options_, rewrite_limit};
  }

  void Accuse(std::string_view words, Caller where) {
    diagnostic_.cpp_file = where.file_name();
    diagnostic_.cpp_line = static_cast<int>(where.line());
    diagnostic_.notes.push_back(absl::StrCat(words, " ", where.file_name(), ":", where.line()));
  }

  // Turns `replay` into the graph before its edit `start`, and finds the node concerned in it.
  void Rewind(Replay& replay, size_t start, const std::vector<const Node*>& subjects) {
    replay.Keep(start);
    const auto found = std::ranges::find_if(subjects, [](const Node* node) {
      return !node->is_erased() && node->def().role != Role::kConstant;
    });
    if (found != subjects.end()) culprit_.node = *found;
    culprit_.before_rewrite = replay.TakeModule();
  }

  // `with` made one rewrite more than `without`.
  void BlameRewrite(const Replay& without, Replay& with, const std::string& which) {
    for (const auto& [name, rule] : with.rules()) {
      const auto fewer = without.rules().find(name);
      if (rule.rewrites > (fewer != without.rules().end() ? fewer->second.rewrites : 0)) {
        diagnostic_.rule = name;
      }
    }
    const std::span<const Edit> all = with.edits();
    const auto alike = [](const Edit& a, const Edit& b) {
      return a.kind() == b.kind() && a.node().id() == b.node().id() && a.index() == b.index();
    };
    auto first = std::ranges::mismatch(all, without.edits(), alike).in1;
    const auto is_by_rule = [&](const Edit& edit) {
      return edit.rule() != nullptr && edit.rule()->name == diagnostic_.rule;
    };
    // A hand-written pass may count its rewrites without naming them in the journal.
    const auto tagged = std::find_if(first, all.end(), is_by_rule);
    if (tagged != all.end()) first = tagged;
    const std::span<const Edit> edits(
        first, tagged != all.end() ? std::find_if_not(first, all.end(), is_by_rule) : all.end());
    Accuse(absl::StrCat(which, " is at fault: the rule '", diagnostic_.rule, "' of"),
           tagged != all.end() ? tagged->rule()->where
           : edits.empty()     ? culprit_.step.pass->where
                               : edits[0].where());
    after_ = Clone(with.module());
    Rewind(with, first - all.begin(), Subjects(edits));
  }

  // Between its edits a graph can be valid and wrong though the pass is right, so the search first
  // stops only where a rewrite seems complete: after erasures, and where the rule changes.
  void FindEdit(Replay& whole) {
    const std::span<const Edit> all = whole.edits();
    std::vector<size_t> ends = {0};
    for (size_t i = 1; i < all.size(); ++i) {
      const bool ends_erasures =
          all[i - 1].kind() == EditKind::kErase && all[i].kind() != EditKind::kErase;
      if (ends_erasures || all[i - 1].rule() != all[i].rule()) ends.push_back(i);
    }
    ends.push_back(all.size());
    const auto is_wrong = [&](size_t edits) -> std::optional<bool> {
      Replay replay = Run(std::nullopt);
      replay.Keep(edits);
      if (!Verify(replay.module()).empty()) return std::nullopt;
      return IsWrong(replay.module(), absl::StrCat("edit ", edits, " of ", all.size()));
    };
    const auto [start, end] = Search(std::move(ends), is_wrong);
    const auto [right, wrong] = Search(Range(start, end), is_wrong);

    const std::span<const Edit> edits = all.subspan(right, wrong - right);
    const auto telling = std::ranges::find_if(edits, ChangesWhatIsComputed);
    const Edit& edit = telling != edits.end() ? *telling : edits.back();
    if (edit.rule() != nullptr) diagnostic_.rule = edit.rule()->name;
    Accuse(absl::StrCat("edit ", &edit - all.data() + 1, " of ", all.size(),
                        " in this pass is at fault: made",
                        edit.rule() != nullptr ? " by the rule '" + diagnostic_.rule + "'" : "",
                        " at"),
           edit.where());
    // Redirecting a use is about the node that loses it, if that is about to go.
    std::vector<const Node*> subjects = Subjects(edits);
    if (edit.kind() == EditKind::kSetInput && edit.value() != nullptr &&
        edit.value()->is_erased() && edit.value()->producer() != nullptr) {
      subjects.insert(subjects.begin(), edit.value()->producer());
    }
    whole.Keep(wrong);
    if (Verify(whole.module()).empty()) after_ = Clone(whole.module());
    Rewind(whole, right, subjects);
  }

  RunOptions run_options_;
  const Referee& referee_;
  const CheckOptions& options_;
  RunDigest replayed_;
  Diagnostic diagnostic_;
  Culprit culprit_;
  // The first graph that is wrong, as far as the search has come.
  std::unique_ptr<Module> after_;
  size_t num_edits_ = 0;
  bool is_first_pass_ = false;
};

}  // namespace

Blamed Bisect(const Module& original, const WrongRun& run, const Referee& referee,
              const CheckResult& mismatch, Executor& executor, const CheckOptions& options) {
  Bisector bisector(run.options, referee, options);
  if (!bisector.FindPass(original, run)) return bisector.BlameDeparture(run.digest, mismatch);
  bisector.FindRewrite();
  return bisector.Finish(mismatch, executor);
}

}  // namespace tenon::debug

#include "tenon/debug/explore.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <unordered_set>
#include <utility>

#include "lib/core/support/status_macros.h"
#include "lib/debug/explore/mutations.h"
#include "lib/debug/explore/shrink.h"
#include "lib/debug/explore/variant.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/support/wording.h"
#include "tenon/verify/verifier.h"

namespace tenon::debug {
namespace explore {
namespace {

// A variant is one of many, so it gets few inputs. A case, and a failure that is shrunk, get more.
constexpr int kRunsOfVariant = 6;
constexpr int kRunsOfCase = 48;
// A case that does not run as it stands gets so many variants to find one that does.
constexpr int64_t kVariantsToStart = 100;
// Bounds on what is kept of one case, and on how far a variant outgrows it, in characters.
constexpr size_t kMostParents = 256;
constexpr size_t kMostGrowth = 1000;

// A case in which something fires, and its descendants on which that still does.
struct Family {
  const PassTestInput* origin;
  Names wanted;
  Dice dice;
  // By the rule that fires on them.
  std::map<std::string, std::vector<std::string>> parents;
  // Variants on which it no longer does. One more step may lead to another of the rule's ways.
  std::vector<std::string> near_misses;
  std::unordered_set<size_t> seen;
  bool has_failed = false;
  bool was_compared = false;
};

void KeepVariant(std::vector<std::string>& kept, const std::string& text, Dice& dice) {
  if (kept.size() < kMostParents) {
    kept.push_back(text);
  } else {
    kept[dice.Below(kMostParents)] = text;
  }
}

std::string PlaceOf(const PassTestInput& input) {
  return absl::StrCat(input.file, ":", input.line);
}

std::string_view FirstLineOf(std::string_view text) { return text.substr(0, text.find('\n')); }

bool ChangesInterface(const Pipeline& pipeline) {
  return std::ranges::any_of(pipeline, [](const PipelineStep& step) {
    return step.pass != nullptr ? step.pass->changes_interface : ChangesInterface(step.repeated);
  });
}

std::string Headline(const Finding& finding) {
  constexpr std::string_view kKinds[] = {"a wrong result", "an invalid result",
                                         "a result that does not run", "a crash"};
  const std::string_view what = kKinds[static_cast<size_t>(finding.kind)];
  return absl::StrCat(absl::StrJoin(finding.rules, ", "), ": ", what);
}

std::string WriteCase(const Finding& finding, const PassTestInput& origin, std::string_view graph) {
  std::string text = absl::StrCat("=== ", Printable(Headline(finding)), "\n");
  const auto comment = [&](std::string_view lines) {
    for (const std::string_view line : absl::StrSplit(lines, '\n', absl::SkipWhitespace())) {
      absl::StrAppend(&text, "// ", Printable(absl::StripAsciiWhitespace(line)), "\n");
    }
  };
  comment(finding.description);
  for (const auto& [name, value] : finding.inputs) {
    comment(absl::StrCat("with ", name, " = ", ToString(value)));
  }
  absl::StrAppend(&text, "passes: ", origin.passes, "\n");
  if (!origin.skip.empty())
    absl::StrAppend(&text, "skip: ", absl::StrJoin(origin.skip, ", "), "\n");
  return absl::StrCat(text, absl::StripTrailingAsciiWhitespace(graph), "\n---\nunchanged\n");
}

class Explorer {
 public:
  Explorer(Context& context, Executor& executor, const ExploreOptions& options)
      : context_(context), options_(options), judge_(context, executor, options.tolerance) {}

  absl::StatusOr<Exploration> Run(std::span<const PassTestInput> cases) && {
    for (const PassTestInput& input : cases) {
      if (const absl::Status status = AddCase(input); !status.ok()) {
        return absl::InvalidArgumentError(absl::StrCat(PlaceOf(input), ": ", status.message()));
      }
    }
    if (families_.empty()) {
      result_.left_out.insert(result_.left_out.begin(),
                              "no case was found in which a rule or pass fires, and that runs");
      return absl::NotFoundError(absl::StrJoin(result_.left_out, "\n"));
    }
    result_.cases = std::ssize(families_);
    if (options_.variants) {
      VaryEachCase(*options_.variants);
    } else {
      VaryEachRule();
    }
    result_.disagreements = judge_.disagreements();
    return std::move(result_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void VaryEachCase(int64_t rounds) {
    for (int64_t round = 0; round < rounds; ++round) {
      std::erase_if(families_, [](const Family& family) { return family.has_failed; });
      if (families_.empty()) return;
      for (Family& family : families_) {
        if (IsOutOfTime()) return;
        TryVariant(family);
      }
    }
  }

  // The rules take turns, so that one with a hundred cases gets no more than one with a single
  // case.
  void VaryEachRule() {
    std::map<std::string, std::vector<Family*>> cases_of;
    for (Family& family : families_) {
      for (const std::string& rule : family.wanted) cases_of[rule].push_back(&family);
    }
    Dice dice(options_.seed);
    for (bool is_any_left = true; std::exchange(is_any_left, false);) {
      for (auto& [rule, cases] : cases_of) {
        if (IsOutOfTime()) return;
        std::erase_if(cases, [](const Family* family) { return family->has_failed; });
        if (cases.empty()) continue;
        is_any_left = true;
        TryVariant(*dice.Pick(cases), rule);
      }
    }
  }

  bool IsOutOfTime() const {
    return options_.seconds &&
           std::chrono::duration<double>(Clock::now() - start_).count() >= *options_.seconds;
  }

  absl::Status AddCase(const PassTestInput& input) {
    if (input.passes.empty()) return absl::InvalidArgumentError("the case has no 'passes:' line");
    TENON_ASSIGN_OR_RETURN(const Pipeline pipeline,
                           ParsePipeline(input.passes, context_.registry()));
    TENON_ASSIGN_OR_RETURN(const auto module,
                           ReadVariant(context_, input.text, input.file, input.text_line));
    if (!Verify(*module).empty()) return absl::OkStatus();
    for (const Node* node : Operations(module->main())) {
      for (const auto& [name, value] : node->attributes()) {
        attributes_[ToString(node->name())].emplace_back(name, value);
      }
    }
    const auto leave_out = [&](std::string_view why) {
      result_.left_out.push_back(Printable(
          absl::StrCat(PlaceOf(input), ": not explored: ", input.name, ": ", FirstLineOf(why))));
      return absl::OkStatus();
    };
    if (ChangesInterface(pipeline)) return leave_out("a pass changes its inputs or outputs");
    Judgement judgement =
        judge_.Try(input.text, {.origin = input, .seed = options_.seed, .runs = kRunsOfCase});
    if (judgement.culprits().empty()) return absl::OkStatus();
    // By its name, so that a case is varied alike wherever it stands.
    const Dice dice(options_.seed ^ OpName("", input.name).hash());
    Family family = {&input, judgement.culprits(), dice};
    const std::string obstacle = judgement.obstacle;
    if (judgement.was_compared) Record(family, input.text, std::move(judgement));
    int64_t left = std::min(kVariantsToStart, options_.variants.value_or(INT64_MAX));
    for (; left > 0 && !family.was_compared && !IsOutOfTime(); --left) TryVariant(family);
    if (!family.was_compared) return leave_out(obstacle);
    families_.push_back(std::move(family));
    return absl::OkStatus();
  }

  // Empty if a mutation did not suit the graph.
  std::string MakeVariant(Family& family, const std::string& rule) {
    Dice& dice = family.dice;
    const std::vector<std::string>& parents = family.parents[rule];
    const std::string text = !family.near_misses.empty() && dice.OneIn(5)
                                 ? dice.Pick(family.near_misses)
                             : parents.empty() || dice.OneIn(3) ? family.origin->text
                                                                : dice.Pick(parents);
    const std::unique_ptr<Module> module = ReadVariant(context_, text).value();
    try {
      for (int left = dice.Pick({1, 1, 1, 2, 2, 3}); left > 0; --left) {
        Mutate({module->main(), dice, attributes_});
      }
      return WriteVariant(*module);
    } catch (const IrError&) {
      // One mutation may leave a node that the next cannot make sense of.
      return "";
    }
  }

  void TryVariant(Family& family) {
    const Names& rules = family.wanted;
    TryVariant(family, *std::next(rules.begin(), family.dice.Between(0, std::ssize(rules) - 1)));
  }

  // It descends from a graph on which `rule` fires.
  void TryVariant(Family& family, const std::string& rule) {
    ++result_.variants;
    const std::string text = MakeVariant(family, rule);
    if (text.empty() || !family.seen.insert(std::hash<std::string>()(text)).second) return;
    Judgement judgement = judge_.Try(text, {.origin = *family.origin,
                                            .wanted = family.wanted,
                                            .seed = family.dice.Next(),
                                            .runs = kRunsOfVariant});
    if (text.size() <= 2 * family.origin->text.size() + kMostGrowth) {
      if (judgement.is_near_miss) KeepVariant(family.near_misses, text, family.dice);
      for (const std::string& name : family.wanted) {
        if (judgement.was_compared &&
            (judgement.rules.contains(name) || judgement.passes.contains(name))) {
          KeepVariant(family.parents[name], text, family.dice);
        }
      }
    }
    if (judgement.was_compared) Record(family, text, std::move(judgement));
  }

  void Record(Family& family, const std::string& text, Judgement judgement) {
    ++result_.compared;
    family.was_compared = true;
    for (const std::string& name : judgement.rules) ++result_.fired[name];
    for (const std::string& name : judgement.passes) ++result_.fired[name];
    if (!judgement.finding) return;
    family.has_failed = true;
    if (IsKnown(judgement)) return;
    const Failure shrunk =
        Shrink(context_, {text, std::move(judgement)}, judge_,
               {.origin = *family.origin, .seed = options_.seed, .runs = kRunsOfCase});
    if (IsKnown(shrunk.judgement)) return;
    Finding& finding = result_.findings.emplace_back(*shrunk.judgement.finding);
    finding.origin = PlaceOf(*family.origin);
    finding.rules.assign(shrunk.judgement.culprits().begin(), shrunk.judgement.culprits().end());
    finding.test_case = WriteCase(finding, *family.origin, shrunk.text);
    if (options_.on_finding) options_.on_finding(finding);
  }

  bool IsKnown(const Judgement& judgement) const {
    return std::ranges::any_of(result_.findings, [&](const Finding& known) {
      return known.kind == judgement.finding->kind &&
             std::ranges::equal(known.rules, judgement.culprits());
    });
  }

  Context& context_;
  const ExploreOptions& options_;
  Judge judge_;
  Clock::time_point start_ = Clock::now();
  SeenAttributes attributes_;
  std::deque<Family> families_;
  Exploration result_;
};

}  // namespace
}  // namespace explore

absl::StatusOr<Exploration> Explore(Context& context, std::span<const PassTestInput> cases,
                                    Executor& executor, const ExploreOptions& options) {
  if (!options.seconds && !options.variants) {
    return absl::OutOfRangeError("exploring needs a limit of seconds or of variants");
  }
  const Tolerance tolerance = options.tolerance.value_or(Tolerance());
  if (!(options.seconds.value_or(0) >= 0 && options.variants.value_or(0) >= 0 &&
        tolerance.relative.value_or(0) >= 0 && tolerance.absolute.value_or(0) >= 0)) {
    return absl::OutOfRangeError("seconds, variants and tolerances cannot be negative");
  }
  return explore::Explorer(context, executor, options).Run(cases);
}

std::string ToString(const Finding& finding) {
  return absl::StrCat(
      Printable(absl::StrCat(finding.origin, ": FAILED: ", explore::Headline(finding))), "\n\n",
      Printable(finding.test_case, true), "\n");
}

std::string Summarize(const Exploration& exploration) {
  std::string text;
  for (const std::string& line : exploration.left_out) absl::StrAppend(&text, line, "\n");
  for (const auto& [what, example] : exploration.disagreements) {
    constexpr size_t kLongestExample = 300;
    absl::StrAppend(&text, "no rule's fault: ", Printable(what), ", ",
                    Printable(example.substr(0, kLongestExample)), "\n");
  }
  for (const auto& [name, count] : exploration.fired) {
    absl::StrAppendFormat(&text, "%s fired on %s\n", Printable(name), Plural(count, "graph"));
  }
  return absl::StrCat(text, Plural(exploration.cases, "case"), ", ",
                      Plural(exploration.variants, "variant"), ", ", exploration.compared,
                      " compared, ", Plural(exploration.findings.size(), "fault"), "\n");
}

}  // namespace tenon::debug

#pragma once

// Rules that test themselves: varies the test cases in which a rule or pass fires, and compares the
// results before and after.

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tenon/debug/compare.h"
#include "tenon/debug/executor.h"
#include "tenon/testing/pass_test.h"

namespace tenon::debug {

/// A graph that runs, and that the passes get wrong.
struct Finding {
  /// What became of it.
  enum class Kind : uint8_t {
    kWrongResult,
    kInvalidResult,  ///< A pass failed, or its result does not verify.
    kDoesNotRun,
    kCrash,  ///< A pass crashed or never ended.
  };
  /// One of those.
  Kind kind = Kind::kWrongResult;
  /// The case that it came from, as "FILE:LINE".
  std::string origin;
  /// The rules that fire on it, or else the passes that change it.
  std::vector<std::string> rules;
  /// What is wrong, and the inputs that show it.
  std::string description;
  Values inputs;
  /// The shrunk graph as a case for the test file. It expects `unchanged`, so it fails until the
  /// rule declines.
  std::string test_case;
};

/// How far Explore goes.
struct ExploreOptions {
  /// The same seed gives the same variants and inputs.
  uint64_t seed = 0;
  /// It stops at whichever limit comes first: of time in all, or of variants of each case. Set only
  /// the second for a result that does not depend on the machine. Each case itself is always run.
  /// With only a time limit, each rule gets as many variants, however many cases it has.
  std::optional<double> seconds = 20;
  std::optional<int64_t> variants;
  /// By default only rules that are declared inexact may change a bit. With this, all may: for a
  /// pass that rounds otherwise and edits by hand.
  std::optional<Tolerance> tolerance;
  /// Gets each finding as soon as it is shrunk.
  std::function<void(const Finding&)> on_finding;
};

/// What Explore did and found.
struct Exploration {
  /// At most one for a case, and one of each kind for the same rules.
  std::vector<Finding> findings;
  /// Differences that are no rule's fault, each with an example. Either the executor contradicts
  /// Tenon's kernel on one node, and by the kernels the rewrite changes nothing. Or an operator was
  /// converted or expanded, and has no one right result on those inputs.
  std::map<std::string, std::string> disagreements;
  /// For each rule, or pass without rules: on how many of the compared graphs it fired.
  std::map<std::string, int64_t> fired;
  /// The cases that were varied, and a line for each in which something fires but that cannot be.
  int64_t cases = 0;
  std::vector<std::string> left_out;
  /// The variants that were made, and the graphs that were valid, fired, ran and were compared.
  int64_t variants = 0;
  int64_t compared = 0;
};

/// Varies element types, ranks, sizes, attributes, opsets, constants, operands, users and nesting,
/// and runs each variant on ordinary and special inputs. Fails if no case both fires and runs, and
/// with kOutOfRange for bad options. Give the executor a short timeout, since a variant may never
/// end, and `reuse_after_refusal` for speed.
/// The passes run in a forked process, so what else they change does not reach the caller.
///
///     const auto cases = ReadPassTestFiles({"tests/rules"});
///     const auto result = Explore(context, *cases, executor, {.seconds = {}, .variants = 500});
absl::StatusOr<Exploration> Explore(Context& context, std::span<const PassTestInput> cases,
                                    Executor& executor, const ExploreOptions& options = {});

/// A heading, and the case to paste.
std::string ToString(const Finding& finding);
/// The cases left out, the executor's disagreements, how often each rule fired, and the counts.
std::string Summarize(const Exploration& exploration);

}  // namespace tenon::debug

#include "tools/pipeline_flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>

#include "tools/embedding.h"

namespace tenon::cli {
namespace {

// "4096", "64K", "1.5MiB", "2GB". Each step is 1024.
std::optional<int64_t> ParseSize(const std::string& given) {
  const std::string lower = absl::AsciiStrToLower(given);
  if (lower == "unlimited") return INT64_MAX / 2;
  std::string_view text = lower;
  if (!absl::ConsumeSuffix(&text, "ib")) absl::ConsumeSuffix(&text, "b");
  const size_t unit =
      text.empty() ? std::string_view::npos : std::string_view("kmg").find(text.back());
  if (unit != std::string_view::npos) text.remove_suffix(1);
  double size = 0;
  if (!absl::SimpleAtod(text, &size)) return std::nullopt;
  if (unit != std::string_view::npos) size = std::ldexp(size, 10 * static_cast<int>(unit + 1));
  if (size >= 0 && size < 0x1p62) return static_cast<int64_t>(size);
  return std::nullopt;
}

// A pass that takes a list of operators under exactly one of two options.
struct ListOptions {
  std::string_view pass;
  std::string_view only;
  std::string_view all_but;
};
constexpr ListOptions kListOptions[] = {{"legalize", "legal", "illegal"},
                                        {"partition", "accept", "reject"}};

// The passes would refuse these themselves, but as if the model were at fault.
void RequireLists(const Session& session, const Pipeline& pipeline) {
  for (const PipelineStep& step : pipeline) {
    RequireLists(session, step.repeated);
    const auto has = [&](std::string_view name) {
      return std::ranges::any_of(step.options, [&](const auto& option) {
        return option.first == name && !option.second.AsStrings().empty();
      });
    };
    for (const auto& [pass, only, all_but] : kListOptions) {
      if (step.pass == nullptr || step.pass->name != pass || has(only) != has(all_but)) continue;
      session.Fail(Exit::kUsage, absl::StrCat(pass, ": give one list of operators, as {", only,
                                              "=[Add,Mul]} or as {", all_but, "=[Softmax]}"));
    }
  }
}

// A pass says by an option's name that it reads a file, as in `torch-bind-weights{file=...}`.
void AddFilesOfOptions(Session& session, const Pipeline& pipeline) {
  for (const PipelineStep& step : pipeline) {
    AddFilesOfOptions(session, step.repeated);
    for (const auto& [name, value] : step.options) {
      if (value.kind() != AttributeKind::kString ||
          !(name.ends_with("file") || name.ends_with("path"))) {
        continue;
      }
      session.Require(session.files().Add(
          FileRole::kInput, absl::StrCat("the ", name, " of ", step.pass->name), value.AsString()));
    }
  }
}

}  // namespace

void PipelineFlags::Declare(Flags& flags) {
  flags.Add("--passes PIPELINE", passes,
            "Such as 'dce,repeat(fold,cse)', or 'none'. `tenon passes` lists the names");
  flags.Add("--skip NAME", skip, "Leave out a pass or a rule");
  flags.Add("--exact", exact, "Make no rewrite that could change the last bits of a float");
  flags.Add("--verify changed|full|end", verify,
            "Verify what each pass changed (the default), everything after each pass, or "
            "everything once at the end",
            {"changed", "full", "end"});
  flags.Add("--fold-budget SIZE", fold_budget,
            "How much folding may add to the constants, such as 64K, 10M or 'unlimited'");
  flags.Add("--fold-work N", fold_work, "How many elementary operations folding may take");
}

Pipeline PipelineFlags::MakePipeline(Session& session, std::string_view fallback) const {
  Pipeline pipeline = session.Require(
      ParsePipeline(passes.empty() ? fallback : passes, session.context().registry()),
      Exit::kUsage);
  RequireLists(session, pipeline);
  AddFilesOfOptions(session, pipeline);
  return pipeline;
}

Pipeline PipelineFlags::LeadingRepair(Session& session) const {
  const Pipeline pipeline = MakePipeline(session, "none");
  const Pass* first = pipeline.empty() ? nullptr : pipeline[0].pass;
  if (first == nullptr || first->repairs.empty() ||
      std::ranges::count(SplitNames(skip), first->name) > 0) {
    return {};
  }
  return {pipeline[0]};
}

RunOptions PipelineFlags::MakeOptions(const Session& session) {
  RunOptions options;
  if (verify == "full") options.verify = VerifyMode::kFull;
  if (verify == "end") options.verify = VerifyMode::kEnd;
  options.skip = SplitNames(skip);
  options.exact = exact;
  if (!fold_budget.empty()) {
    budget.bytes = ParseSize(fold_budget);
    if (!budget.bytes) {
      session.Fail(Exit::kUsage, absl::StrCat("--fold-budget takes a size such as 4096, 64K, 10M "
                                              "or 'unlimited', not '",
                                              fold_budget, "'"));
    }
  }
  if (fold_work) {
    if (*fold_work < 0) session.Fail(Exit::kUsage, "--fold-work cannot be negative");
    budget.work = *fold_work;
  }
  options.Lend(budget);
  if (Embedding* embedding = session.embedding()) options.Lend(embedding->weights);
  return options;
}

std::vector<std::string> SplitNames(const std::vector<std::string>& values) {
  std::vector<std::string> names;
  for (const std::string& value : values) {
    for (const std::string_view name : absl::StrSplit(value, ',', absl::SkipEmpty())) {
      names.emplace_back(name);
    }
  }
  return names;
}

Exit ExitFor(RunOutcome outcome) {
  switch (outcome) {
    case RunOutcome::kDone:
      return Exit::kDone;
    case RunOutcome::kBadPipeline:
      return Exit::kUsage;
    case RunOutcome::kInvalidInput:
      return Exit::kBadInput;
    case RunOutcome::kPassFailed:
      break;
  }
  return Exit::kPassFailed;
}

}  // namespace tenon::cli

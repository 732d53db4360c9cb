#include "tenon/debug/diff.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "tenon/support/wording.h"
#include "tools/assume_flag.h"
#include "tools/check_flags.h"
#include "tools/model_files.h"

namespace tenon::cli {
namespace {

void Section(const Session& session, std::string_view heading,
             const std::vector<std::string>& lines) {
  std::string text = absl::StrCat(heading, lines.empty() ? ": the same\n" : ":\n");
  for (const std::string& line : lines) {
    absl::StrAppend(&text, "  ", absl::StrReplaceAll(Printable(line, true), {{"\n", "\n  "}}),
                    "\n");
  }
  session.Out(text);
}

class Diff final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.AddFile(FileRole::kInputModel, "A", first_,
                  "The first model, whose results count as expected");
    flags.AddFile(FileRole::kInputModel, "B", second_, "The second model");
    flags.Add("--results-only", results_only_,
              "Exit 0 if the results agree, whatever the interfaces and operators");
    read_.Declare(flags);
    assume_.Declare(flags);
    check_.Declare(flags);
  }

  Exit Run(Session& session) override {
    Model& a = ReadModel(session, first_, read_);
    Model& b = ReadModel(session, second_, read_);
    for (Model* model : {&a, &b}) session.Require(Verify(*model, {.strict = false}));
    onnx::Assume(*a.module, assume_.Parse(session));
    const debug::CheckOptions options =
        RequireCheckOptions(session, a.module->main(), check_.MakeSettings(session));

    const std::vector<std::string> interface = debug::DiffInterfaces(*a.module, *b.module);
    const std::vector<std::string> operators = debug::DiffOperators(*a.module, *b.module);
    Section(session, "interface", interface);
    Section(session, "operators", operators);
    const debug::Verdict verdict =
        DiffResults(session, *a.module, *b.module, options, !operators.empty());
    const bool is_same = results_only_ ? verdict == debug::Verdict::kSame
                                       : verdict != debug::Verdict::kDifferent &&
                                             interface.empty() && operators.empty();
    return is_same ? Exit::kDone : Exit::kBadInput;
  }

 private:
  debug::Verdict DiffResults(const Session& session, const Module& a, const Module& b,
                             const debug::CheckOptions& options, bool operators_differ) const {
    const auto executor = debug::LoadOnnxRuntime(check_.MakeSettings(session).runtime);
    const debug::CheckResult result =
        executor.ok() ? debug::CompareModels(a, b, **executor, options)
                      : debug::CheckResult{.summary = std::string(executor.status().message())};
    session.Report(result.warnings);
    if (result.verdict == debug::Verdict::kNotChecked) {
      Section(session, "results", {"not checked: " + result.summary});
      return result.verdict;
    }
    std::vector<std::string> lines = {result.summary};
    // A change deep inside can fade to less than the tolerance by the outputs.
    if ((result.verdict == debug::Verdict::kDifferent && !result.needs_optimizer) ||
        (operators_differ && !results_only_)) {
      options.progress("looking for the first value that differs");
      const auto first =
          debug::FindFirstDifference(a, b, **executor, result.inputs, options.tolerance);
      if (first.ok() && *first) lines.push_back(debug::DescribeDifference(**first));
    }
    Section(session, "results", lines);
    return result.verdict;
  }

  std::string first_;
  std::string second_;
  bool results_only_ = false;
  ReadFlags read_{.tolerates_misfits = true};
  AssumeFlag assume_;
  CheckFlags check_;
};

}  // namespace

std::unique_ptr<Command> MakeDiff() { return std::make_unique<Diff>(); }

}  // namespace tenon::cli

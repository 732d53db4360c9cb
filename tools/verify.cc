#include <absl/strings/str_cat.h>

#include "lib/core/support/strings.h"
#include "tenon/pass/census.h"
#include "tenon/verify/misfits.h"
#include "tools/command.h"
#include "tools/model_files.h"

namespace tenon::cli {
namespace {

// A function's body meets its operands only once it is inlined, which this does to the module.
bool VerifyCalls(Session& session, Module& module) {
  if (module.functions().empty()) return true;
  bool is_valid = true;
  for (const Diagnostic& diagnostic : RunPasses(module, "inline-functions").diagnostics) {
    // A model that is too large to inline may still be valid.
    if (diagnostic.severity != Severity::kError || diagnostic.code == "unsupported") continue;
    session.Report(diagnostic);
    is_valid = false;
  }
  return is_valid;
}

class VerifyCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.AddFile(FileRole::kInputModel, "IN", input_, "The model");
    read_.Declare(flags);
  }

  Exit Run(Session& session) override {
    const Model model = ReadModel(session, input_, read_);
    ForgetToleratedMisfits(*model.module);
    if (!VerifyModel(session, model)) return Exit::kBadInput;
    const Census census = TakeCensus(*model.module);
    if (!VerifyCalls(session, *model.module)) return Exit::kBadInput;
    session.Out(absl::StrCat(Printable(model.file->name()), ": valid, ",
                             Plural(census.operators, "operator"), "\n"));
    return Exit::kDone;
  }

 private:
  std::string input_;
  ReadFlags read_;
};

}  // namespace

std::unique_ptr<Command> MakeVerify() { return std::make_unique<VerifyCommand>(); }

}  // namespace tenon::cli

#include <absl/strings/str_cat.h>

#include "lib/support/strings.h"
#include "tenon/pass/census.h"
#include "tools/command.h"
#include "tools/model_files.h"

namespace tenon::cli {
namespace {

class VerifyCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Add("IN", input_, "The model");
    read_.Declare(flags);
  }

  Exit Run(Session& session) override {
    const Model model = ReadModel(session, input_, read_);
    if (!VerifyModel(session, model)) return Exit::kBadInput;
    session.Out(absl::StrCat(Printable(model.file->name()), ": valid, ",
                             Plural(TakeCensus(*model.module).operators, "operator"), "\n"));
    return Exit::kDone;
  }

 private:
  std::string input_;
  ReadFlags read_;
};

}  // namespace

std::unique_ptr<Command> MakeVerify() { return std::make_unique<VerifyCommand>(); }

}  // namespace tenon::cli

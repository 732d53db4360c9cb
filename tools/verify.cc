#include <absl/strings/str_cat.h>

#include "tenon/pass/census.h"
#include "tenon/support/wording.h"
#include "tools/command.h"
#include "tools/model_files.h"

namespace tenon::cli {
namespace {

class VerifyCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.AddFile(FileRole::kInputModel, "IN", input_, "The model");
    read_.Declare(flags);
  }

  Exit Run(Session& session) override {
    Model& model = ReadModel(session, input_, read_);
    session.Require(Verify(model));
    const Census census = TakeCensus(*model.module);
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

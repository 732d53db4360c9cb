#include "tenon/testing/pass_test.h"
#include "tools/command.h"

namespace tenon::cli {
namespace {

class Test final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.AddFile(FileRole::kInput, "PATH", paths_, "Test files, or folders to search for them");
    flags.Add("--update", options_.update,
              "Write each actual result into the file as its expectation");
    flags.Add("--case TEXT", options_.only, "Run only the cases whose names contain the text");
  }

  Exit Run(Session& session) override {
    options_.log = [&session](std::string_view text) { session.Out(text); };
    const absl::Status status = RunPassTestFiles(session.context(), paths_, options_);
    if (absl::IsAborted(status)) return Exit::kBadInput;
    session.Require(status);
    return Exit::kDone;
  }

 private:
  std::vector<std::string> paths_;
  PassTestOptions options_;
};

}  // namespace

std::unique_ptr<Command> MakeTest() { return std::make_unique<Test>(); }

}  // namespace tenon::cli

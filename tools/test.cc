#include <absl/strings/str_cat.h>

#include <algorithm>
#include <filesystem>

#include "lib/support/strings.h"
#include "tenon/support/file.h"
#include "tenon/text/pass_test.h"
#include "tools/command.h"

namespace tenon::cli {
namespace {

std::vector<std::string> FindTestFiles(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code error;
    if (!std::filesystem::is_directory(path, error)) {
      files.push_back(path);
      continue;
    }
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path, error)) {
      if (entry.path().extension() == ".tir") files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

std::string DescribeFailure(const std::string& file, const PassTestCase& test) {
  const std::string detail = test.error.empty() ? absl::StrCat("--- expected\n", test.expected,
                                                               "--- actual\n", test.actual)
                                                : test.error + "\n";
  return Printable(absl::StrCat(file, ":", test.line, ": FAILED: ", test.name, "\n", detail, "\n"),
                   true);
}

class Test final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Add("PATH", paths_, "Test files, or folders to search for them");
    flags.Add("--update", update_, "Write each actual result into the file as its expectation");
    flags.Add("--case TEXT", only_, "Run only the cases whose names contain the text");
  }

  Exit Run(Session& session) override {
    for (const std::string& path : FindTestFiles(paths_)) RunFile(session, path);
    if (passed_ + updated_ + failed_ == 0) session.Fail(Exit::kBadInput, "no test case was found");
    session.Out(absl::StrCat(Plural(passed_, "case"), " passed, ", failed_, " failed",
                             update_ ? absl::StrCat(", ", updated_, " updated") : "", "\n"));
    return failed_ == 0 ? Exit::kDone : Exit::kBadInput;
  }

 private:
  void RunFile(Session& session, const std::string& path) {
    const std::string text = session.Require(DecodeText(*session.Require(InputFile::Open(path))));
    const PassTestResult result =
        session.Require(RunPassTests(session.context(), text, path, only_));
    const size_t updated_before = updated_;
    for (const PassTestCase& test : result.cases) {
      if (test.passed()) {
        ++passed_;
      } else if (update_ && test.error.empty()) {
        ++updated_;
        session.Out(Printable(absl::StrCat(path, ":", test.line, ": updated: ", test.name)) + "\n");
      } else {
        ++failed_;
        session.Out(DescribeFailure(path, test));
      }
    }
    if (updated_ > updated_before) session.Require(WriteFile(path, result.updated_text));
  }

  std::vector<std::string> paths_;
  bool update_ = false;
  std::string only_;
  size_t passed_ = 0;
  size_t updated_ = 0;
  size_t failed_ = 0;
};

}  // namespace

std::unique_ptr<Command> MakeTest() { return std::make_unique<Test>(); }

}  // namespace tenon::cli

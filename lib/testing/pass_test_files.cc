#include <absl/strings/str_cat.h>

#include <algorithm>
#include <filesystem>

#include "lib/core/support/status_macros.h"
#include "lib/core/support/strings.h"
#include "tenon/support/file.h"
#include "tenon/testing/pass_test.h"

namespace tenon {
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

}  // namespace

absl::StatusOr<std::vector<PassTestInput>> ReadPassTestFiles(const std::vector<std::string>& paths,
                                                             std::string_view only) {
  std::vector<PassTestInput> all;
  for (const std::string& path : FindTestFiles(paths)) {
    TENON_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
    TENON_ASSIGN_OR_RETURN(const std::string text, DecodeText(*file));
    TENON_ASSIGN_OR_RETURN(const auto inputs, ReadPassTests(text, path, only));
    all.insert(all.end(), inputs.begin(), inputs.end());
  }
  return all;
}

absl::Status RunPassTestFiles(Context& context, const std::vector<std::string>& paths,
                              const PassTestOptions& options) {
  std::string said;
  const auto say = [&](std::string_view text) {
    said += text;
    if (options.log) options.log(text);
  };
  size_t passed = 0;
  size_t updated = 0;
  size_t failed = 0;
  for (const std::string& path : FindTestFiles(paths)) {
    TENON_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
    TENON_ASSIGN_OR_RETURN(const std::string text, DecodeText(*file));
    TENON_ASSIGN_OR_RETURN(const PassTestResult result,
                           RunPassTests(context, text, path, options.only, options.explain));
    const size_t updated_before = updated;
    for (const PassTestCase& test : result.cases) {
      if (!test.explanation.empty()) {
        say(Printable(absl::StrCat(path, ":", test.line, ": ", test.name)) + "\n" +
            test.explanation);
      }
      if (test.passed()) {
        ++passed;
      } else if (options.update && test.error.empty()) {
        ++updated;
        say(Printable(absl::StrCat(path, ":", test.line, ": updated: ", test.name)) + "\n");
      } else {
        ++failed;
        say(DescribeFailure(path, test));
      }
    }
    if (updated > updated_before) TENON_RETURN_IF_ERROR(WriteFile(path, result.updated_text));
  }
  if (passed + updated + failed == 0) return absl::NotFoundError("no test case was found");
  say(absl::StrCat(Plural(passed, "case"), " passed, ", failed, " failed",
                   options.update ? absl::StrCat(", ", updated, " updated") : "", "\n"));
  return failed == 0 ? absl::OkStatus() : absl::AbortedError(said);
}

}  // namespace tenon

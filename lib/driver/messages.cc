#include "tenon/driver/messages.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "lib/driver/support.h"

namespace tenon {

Diagnostic ToDiagnostic(const absl::Status& status) {
  // A reader's error has the source line indented below its first. Any other line end is
  // part of a name.
  const std::string message(status.message());
  const size_t end = message.find("\n  ");
  Diagnostic diagnostic{.title = message.substr(0, end)};
  if (end != std::string::npos) diagnostic.snippet = message.substr(end + 1);
  return diagnostic;
}

Diagnostic OptionError(Hint title) {
  Diagnostic error{.title = ToString(title)};
  error.hints.push_back(std::move(title));
  return error;
}

std::vector<Diagnostic> Abridge(std::span<const Diagnostic> diagnostics) {
  constexpr int kMostOfAKind = 20;
  std::vector<Diagnostic> shown;
  std::map<std::string_view, int> counts;
  for (const Diagnostic& diagnostic : diagnostics) {
    // Errors are lists of what to mend, and the verifier bounds them itself.
    if (diagnostic.severity == Severity::kError || ++counts[diagnostic.code] <= kMostOfAKind) {
      shown.push_back(diagnostic);
    }
  }
  for (const auto& [code, count] : counts) {
    if (count <= kMostOfAKind) continue;
    shown.push_back({.severity = Severity::kNote,
                     .title = absl::StrCat(count - kMostOfAKind, " more like those above"),
                     .code = std::string(code)});
  }
  return shown;
}

void driver::RejectOption(Hint title) {
  throw Rejection{RunOutcome::kBadPipeline, OptionError(std::move(title))};
}

void driver::Accept(const absl::Status& status, RunOutcome otherwise) {
  if (!status.ok()) throw Rejection{otherwise, ToDiagnostic(status)};
}

void driver::AppendAll(std::vector<Diagnostic>& all, std::vector<Diagnostic> more) {
  std::ranges::move(more, std::back_inserter(all));
}

}  // namespace tenon

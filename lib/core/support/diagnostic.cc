#include "tenon/support/diagnostic.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "lib/core/support/strings.h"

namespace tenon {
namespace {

void AppendIndented(std::string& out, std::string_view indent, std::string_view text) {
  if (text.empty()) return;
  const std::string safe = Printable(text, /*keep_newlines=*/true);
  for (const std::string_view line : absl::StrSplit(safe, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&out, indent, line, "\n");
  }
}

}  // namespace

std::string ToString(const Hint& hint) {
  return absl::StrCat(hint.before, "--", hint.option, hint.value.empty() ? "" : " ", hint.value,
                      hint.after);
}

std::string Format(const Diagnostic& diagnostic, bool colour) {
  const auto paint = [colour](std::string_view style, std::string_view text) {
    return colour ? absl::StrCat("\x1b[", style, "m", text, "\x1b[0m") : std::string(text);
  };
  const std::string note = paint("1;36", "note:");
  std::string out = diagnostic.severity == Severity::kError     ? paint("1;31", "error:")
                    : diagnostic.severity == Severity::kWarning ? paint("1;33", "warning:")
                                                                : note;
  absl::StrAppend(&out, " ", paint("1", Printable(diagnostic.title)));
  if (!diagnostic.code.empty()) absl::StrAppend(&out, " [", Printable(diagnostic.code), "]");
  out += '\n';
  AppendIndented(out, "  ", diagnostic.message);
  if (!diagnostic.location.empty()) {
    absl::StrAppend(&out, "  ", paint("1;34", "-->"), " ", Printable(diagnostic.location), "\n");
  }
  AppendIndented(out, "    ", diagnostic.snippet);
  for (const std::string& text : diagnostic.notes) {
    absl::StrAppend(&out, "  ", note, " ", Printable(text), "\n");
  }
  for (const Hint& hint : diagnostic.hints) {
    // A title that names an option has itself as a hint.
    const std::string text = ToString(hint);
    if (text != diagnostic.title) absl::StrAppend(&out, "  ", note, " ", Printable(text), "\n");
  }
  return out;
}

}  // namespace tenon

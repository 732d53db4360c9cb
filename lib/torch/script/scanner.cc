#include "lib/torch/script/scanner.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "lib/core/support/strings.h"

namespace tenon::torch {

void ScriptScanner::Expect(std::string_view token) {
  if (!Consume(token)) Expected(absl::StrCat("'", token, "'"));
}

std::string_view ScriptScanner::Word(std::string_view also) {
  return TakeWhile([&](char c) {
    return absl::ascii_isalnum(c) || c == '_' || !absl::ascii_isascii(c) ||
           also.find(c) != std::string_view::npos;
  });
}

std::string_view ScriptScanner::Balanced(std::string_view stops) {
  const std::string_view left = rest();
  size_t depth = 0;
  while (!at_end() && Peek() != '\n') {
    const char c = Peek();
    if (depth == 0 && stops.find(c) != std::string_view::npos) break;
    if (c == '"') {
      Quoted();
      continue;
    }
    if (c == '(' || c == '[' || c == '{') ++depth;
    if ((c == ')' || c == ']' || c == '}') && depth > 0) --depth;
    Advance(1);
  }
  return absl::StripTrailingAsciiWhitespace(left.substr(0, left.size() - rest().size()));
}

std::string ScriptScanner::Quoted() {
  const std::string_view left = rest();
  std::string value;
  for (size_t i = 1; i < left.size() && left[i] != '\n'; ++i) {
    if (left[i] == left[0]) {
      Advance(i + 1);
      return value;
    }
    if (left[i] != '\\' || i + 1 == left.size()) {
      value += left[i];
      continue;
    }
    const char escape = left[++i];
    if (const size_t k = std::string_view("abfnrtv").find(escape); k != std::string_view::npos) {
      value += "\a\b\f\n\r\t\v"[k];
    } else if (escape >= '.' && escape <= '3' && i + 2 < left.size()) {
      // Octal. PyTorch divides a signed char, so bytes outside ASCII get digits below '0'.
      value += static_cast<char>((escape - '0') * 64 + (left[i + 1] - '0') * 8 + left[i + 2] - '0');
      i += 2;
    } else {
      value += escape;
    }
  }
  Fail("this string has no closing quote");
}

std::string_view ScriptScanner::Line() { return Take(rest().find('\n')); }

void ScriptScanner::SkipLines() {
  do {
    if (Peek() == '#') Line();
  } while (Consume("\n"));
}

void ScriptScanner::FailPast(std::string_view what, size_t limit) const {
  Fail(absl::StrCat(what, " past the limit of ", limit));
}

void ScriptScanner::Expected(std::string_view what) const {
  const std::string_view line = rest().substr(0, rest().find('\n'));
  std::string found = absl::StrCat("'", Printable(line.substr(0, 30)), "'");
  if (line.empty()) found = rest().size() <= 1 ? "the end of the text" : "the end of the line";
  Fail(absl::StrCat("expected ", what, ", but found ", found));
}

}  // namespace tenon::torch

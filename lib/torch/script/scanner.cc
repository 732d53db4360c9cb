#include "lib/torch/script/scanner.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "lib/core/support/strings.h"

namespace tenon::torch {

std::string_view Scanner::rest() {
  rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t")));
  return rest_;
}

bool Scanner::Consume(std::string_view token) {
  if (!rest().starts_with(token)) return false;
  rest_.remove_prefix(token.size());
  return true;
}

void Scanner::Expect(std::string_view token) {
  if (!Consume(token)) Expected(absl::StrCat("'", token, "'"));
}

std::string_view Scanner::Take(size_t count) {
  const std::string_view taken = rest().substr(0, count);
  rest_.remove_prefix(taken.size());
  return taken;
}

std::string_view Scanner::Word(std::string_view also) {
  const auto belongs = [&](char c) {
    return absl::ascii_isalnum(c) || c == '_' || !absl::ascii_isascii(c) ||
           also.find(c) != std::string_view::npos;
  };
  const std::string_view text = rest();
  return Take(std::ranges::find_if_not(text, belongs) - text.begin());
}

std::string_view Scanner::Balanced(std::string_view stops) {
  const std::string_view text = rest();
  size_t depth = 0;
  while (!rest_.empty() && rest_.front() != '\n') {
    const char c = rest_.front();
    if (depth == 0 && stops.find(c) != std::string_view::npos) break;
    if (c == '"') {
      Quoted();
      continue;
    }
    if (c == '(' || c == '[' || c == '{') ++depth;
    if ((c == ')' || c == ']' || c == '}') && depth > 0) --depth;
    rest_.remove_prefix(1);
  }
  return absl::StripTrailingAsciiWhitespace(text.substr(0, text.size() - rest_.size()));
}

std::string Scanner::Quoted() {
  const std::string_view text = rest();
  std::string value;
  for (size_t i = 1; i < text.size() && text[i] != '\n'; ++i) {
    if (text[i] == text[0]) {
      rest_.remove_prefix(i + 1);
      return value;
    }
    if (text[i] != '\\' || i + 1 == text.size()) {
      value += text[i];
      continue;
    }
    const char escape = text[++i];
    if (const size_t k = std::string_view("abfnrtv").find(escape); k != std::string_view::npos) {
      value += "\a\b\f\n\r\t\v"[k];
    } else if (escape >= '.' && escape <= '3' && i + 2 < text.size()) {
      // Octal. PyTorch divides a signed char, so bytes outside ASCII get digits below '0'.
      value += static_cast<char>((escape - '0') * 64 + (text[i + 1] - '0') * 8 + text[i + 2] - '0');
      i += 2;
    } else {
      value += escape;
    }
  }
  Fail("this string has no closing quote");
}

std::string_view Scanner::Line() { return Take(rest().find('\n')); }

void Scanner::SkipLines() {
  do {
    if (Peek() == '#') Line();
  } while (Consume("\n"));
}

void Scanner::Fail(const std::string& message) { throw SyntaxError(message, rest()); }

void Scanner::FailPast(std::string_view what, size_t limit) {
  Fail(absl::StrCat(what, " past the limit of ", limit));
}

void Scanner::Expected(std::string_view what) {
  const std::string_view line = rest().substr(0, rest().find('\n'));
  std::string found = absl::StrCat("'", Printable(line.substr(0, 30)), "'");
  if (line.empty()) found = rest_.size() <= 1 ? "the end of the text" : "the end of the line";
  Fail(absl::StrCat("expected ", what, ", but found ", found));
}

}  // namespace tenon::torch

#include "lib/core/text/tir_scanner.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <optional>

#include "lib/core/support/strings.h"
#include "lib/core/support/text_encoding.h"

namespace tenon::text {

TirScanner::TirScanner(std::string_view text)
    : Scanner(absl::StripPrefix(text, "\xEF\xBB\xBF"), Spacing::kLinesAndComments),
      lines_(this->text()) {}

std::string_view TirScanner::PeekString(size_t skip, size_t& length) {
  const std::string_view all = rest().substr(skip);
  if (!all.starts_with('"')) FailExpecting("a string");
  size_t end = 1;
  while (end < all.size() && all[end] != '"' && all[end] != '\\' && all[end] != '\n') ++end;
  if (end == all.size() || all[end] == '\n') Fail("the string does not end on its line");
  std::string_view value = all.substr(1, end - 1);
  std::string_view after = all.substr(end + 1);
  if (all[end] != '"') {
    after = all;
    std::optional<std::string> decoded = ConsumeQuoted(after);
    if (!decoded) Fail("the string has a malformed escape, or does not end");
    value = unescaped_.emplace_back(*std::move(decoded));
  }
  const std::string_view written = all.substr(0, all.size() - after.size());
  // Print escapes such bytes, so an editor has changed the name.
  if (!IsUtf8(written)) Fail("the string is not UTF-8; save the file as UTF-8");
  length = skip + written.size();
  return value;
}

std::string_view TirScanner::ReadString() {
  size_t length = 0;
  const std::string_view decoded = PeekString(0, length);
  Advance(length);
  return decoded;
}

std::string_view TirScanner::ReadName(std::string_view what) {
  if (Peek() == '"') return ReadString();
  const std::string_view word = PeekWord();
  if (word.empty()) FailExpecting(what);
  Advance(word.size());
  return word;
}

std::string_view TirScanner::PeekNumber() const {
  const std::string_view left = rest();
  size_t end = Peek() == '-' ? 1 : 0;
  while (end < left.size()) {
    const char c = left[end];
    const bool is_exponent_sign =
        (c == '+' || c == '-') && end > 0 && (left[end - 1] == 'e' || left[end - 1] == 'E');
    if (!Is(c, kWordPart) && !is_exponent_sign) break;
    ++end;
  }
  return left.substr(0, end);
}

int64_t TirScanner::ReadInt(int64_t min, int64_t max) {
  const std::string_view token = PeekNumber();
  int64_t value = 0;
  const std::errc error = ParseWhole(token, value);
  if (error == std::errc::invalid_argument) FailExpecting("an integer");
  if (error != std::errc() || value < min || value > max) {
    Fail(absl::StrCat("the integer is not between ", min, " and ", max));
  }
  Advance(token.size());
  return value;
}

void TirScanner::FailExpecting(std::string_view what) const {
  if (at_end()) Fail(absl::StrCat("expected ", what, ", but the text ends"));
  constexpr size_t kMaxShown = 40;
  std::string_view found = PeekNumber().substr(0, kMaxShown);
  if (found.empty()) found = rest().substr(0, 1);
  Fail(absl::StrCat("expected ", what, ", found '", Printable(found), "'"));
}

std::string TirScanner::Describe(const SyntaxError& error, std::string_view file_name,
                                 int first_line) {
  const auto [line, column] = lines_.Locate(error.where());
  const size_t at = error.where() - text().data();
  const size_t indent = column - 1;
  // A line can hold megabytes of weights.
  constexpr size_t kMaxEachSide = 80;
  const size_t start = at - std::min(indent, kMaxEachSide);
  const auto shown = [](std::string_view part) {
    std::string spaced(part);
    std::ranges::replace(spaced, '\t', ' ');
    return Printable(spaced);
  };
  const std::string before =
      absl::StrCat(indent > kMaxEachSide ? "..." : "", shown(text().substr(start, at - start)));
  std::string_view after = text().substr(at, kMaxEachSide);
  after = after.substr(0, after.find_first_of("\r\n"));
  const auto width = std::ranges::count_if(before, [](char c) { return (c & 0xC0) != 0x80; });
  return absl::StrCat(file_name, ":", line + first_line - 1, ":", column, ": ", error.what(),
                      "\n  ", before, shown(after), after.size() == kMaxEachSide ? "..." : "",
                      "\n  ", std::string(width, ' '), "^");
}

}  // namespace tenon::text

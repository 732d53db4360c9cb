#include "lib/core/text/scanner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>

#include "lib/core/support/strings.h"

namespace tenon::text {

Scanner::Scanner(std::string_view text) : text_(text) {
  if (text_.starts_with("\xEF\xBB\xBF")) text_.remove_prefix(3);
  SkipSpace();
}

void Scanner::SkipSpace() {
  while (at_ < text_.size()) {
    const char c = text_[at_];
    if (c == ' ' || c == '\t' || c == '\r') {
      ++at_;
    } else if (c == '\n') {
      ++at_;
      starts_line_ = true;
    } else if (c == '/' && rest().starts_with("//")) {
      at_ = std::min(text_.find('\n', at_), text_.size());
    } else {
      return;
    }
  }
}

std::string_view Scanner::PeekString(size_t skip, size_t& length) {
  const std::string_view all = text_.substr(at_ + skip);
  if (!all.starts_with('"')) FailExpecting("a string");
  size_t end = 1;
  while (end < all.size() && all[end] != '"' && all[end] != '\\' && all[end] != '\n') ++end;
  if (end == all.size() || all[end] == '\n') Fail("the string does not end on its line");
  if (all[end] == '"') {
    length = skip + end + 1;
    return all.substr(1, end - 1);
  }
  std::string_view after = all;
  std::optional<std::string> decoded = ConsumeQuoted(after);
  if (!decoded) Fail("the string has a malformed escape, or does not end");
  length = skip + all.size() - after.size();
  return unescaped_.emplace_back(*std::move(decoded));
}

std::string_view Scanner::ReadString() {
  size_t length = 0;
  const std::string_view text = PeekString(0, length);
  Advance(length);
  return text;
}

std::string_view Scanner::ReadName(std::string_view what) {
  if (Peek() == '"') return ReadString();
  const std::string_view word = PeekWord();
  if (word.empty()) FailExpecting(what);
  Advance(word.size());
  return word;
}

std::string_view Scanner::PeekNumber() const {
  size_t end = at_ + (Peek() == '-' ? 1 : 0);
  while (end < text_.size()) {
    const char c = text_[end];
    const bool is_exponent_sign =
        (c == '+' || c == '-') && end > at_ && (text_[end - 1] == 'e' || text_[end - 1] == 'E');
    if (!Is(c, kWordPart) && !is_exponent_sign) break;
    ++end;
  }
  return text_.substr(at_, end - at_);
}

int64_t Scanner::ReadInt(int64_t min, int64_t max) {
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

void Scanner::FailExpecting(std::string_view what) const {
  if (at_end()) Fail(absl::StrCat("expected ", what, ", but the text ends"));
  constexpr size_t kMaxShown = 40;
  std::string_view found = PeekNumber().substr(0, kMaxShown);
  if (found.empty()) found = text_.substr(at_, 1);
  Fail(absl::StrCat("expected ", what, ", found '", Printable(found), "'"));
}

std::pair<int, int> Scanner::LineAndColumn(size_t offset) {
  if (offset < counted_to_) {
    counted_to_ = line_start_ = 0;
    line_ = 1;
  }
  for (; counted_to_ < offset; ++counted_to_) {
    if (text_[counted_to_] != '\n') continue;
    ++line_;
    line_start_ = counted_to_ + 1;
  }
  return {line_, static_cast<int>(std::min<size_t>(offset - line_start_ + 1, INT32_MAX))};
}

std::string Scanner::Describe(const SyntaxError& error, std::string_view file_name,
                              int first_line) {
  const auto [line, column] = LineAndColumn(error.offset);
  // A line can hold megabytes of weights.
  constexpr size_t kMaxEachSide = 80;
  const size_t start = error.offset - std::min(error.offset - line_start_, kMaxEachSide);
  const auto shown = [](std::string_view part) {
    std::string text(part);
    std::ranges::replace(text, '\t', ' ');
    return Printable(text);
  };
  const std::string before = absl::StrCat(start > line_start_ ? "..." : "",
                                          shown(text_.substr(start, error.offset - start)));
  std::string_view after = text_.substr(error.offset, kMaxEachSide);
  after = after.substr(0, after.find_first_of("\r\n"));
  const auto width = std::ranges::count_if(before, [](char c) { return (c & 0xC0) != 0x80; });
  return absl::StrCat(file_name, ":", line + first_line - 1, ":", column, ": ", error.what(),
                      "\n  ", before, shown(after), after.size() == kMaxEachSide ? "..." : "",
                      "\n  ", std::string(width, ' '), "^");
}

}  // namespace tenon::text

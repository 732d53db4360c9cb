#include "lib/core/support/scanner.h"

#include "lib/core/support/strings.h"

namespace tenon {

std::optional<std::string> Scanner::TakeQuoted() {
  std::string_view after = rest();
  std::optional<std::string> decoded = ConsumeQuoted(after);
  if (decoded) Advance(rest().size() - after.size());
  return decoded;
}

void Scanner::SkipSpace() {
  while (at_ < text_.size()) {
    const char c = text_[at_];
    if (c == ' ' || c == '\t' ||
        ((c == '\f' || c == '\v') && spacing_ == Spacing::kAnyWhitespace)) {
      ++at_;
    } else if ((c == '\n' || c == '\r') && spacing_ != Spacing::kWithinLine) {
      ++at_;
      if (c == '\n') starts_line_ = true;
    } else if (c == '/' && spacing_ == Spacing::kLinesAndComments && rest().starts_with("//")) {
      at_ = std::min(text_.find('\n', at_), text_.size());
    } else {
      return;
    }
  }
}

LineCounter::Place LineCounter::Locate(const char* where) {
  const std::string_view before = text_.substr(0, where - text_.data());
  if (before.size() < counted_to_) *this = LineCounter(text_);
  for (size_t end = before.find('\n', counted_to_); end != std::string_view::npos;
       end = before.find('\n', end + 1)) {
    ++line_;
    line_start_ = end + 1;
  }
  counted_to_ = before.size();
  return {line_, static_cast<int>(std::min<size_t>(counted_to_ - line_start_ + 1, INT32_MAX))};
}

}  // namespace tenon

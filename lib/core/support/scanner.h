#pragma once

// What the readers of `.tir`, TorchScript, pipelines and sizes share. Each adds its own tokens.

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tenon {

// Never leaves a reader: its entry points turn it into a status.
class SyntaxError : public std::runtime_error {
 public:
  // `where` is a part of the text that was scanned.
  SyntaxError(const std::string& message, std::string_view where)
      : std::runtime_error(message), where_(where) {}
  const char* where() const { return where_.data(); }

 private:
  std::string_view where_;
};

// What a language allows between tokens, besides spaces and tabs.
enum class Spacing : uint8_t {
  kWithinLine,
  kAnyWhitespace,
  kLinesAndComments,  // A comment runs from "//" to the end of its line.
};

// A position in a text. It always rests on the start of a token: each read skips the spacing that
// follows.
class Scanner {
 public:
  Scanner(std::string_view text, Spacing spacing) : text_(text), spacing_(spacing) {
    Advance(0);
    starts_line_ = true;
  }

  std::string_view text() const { return text_; }
  size_t offset() const { return at_; }
  std::string_view rest() const { return {text_.data() + at_, text_.size() - at_}; }
  bool at_end() const { return at_ == text_.size(); }
  // Whether a line ended since the last token.
  bool starts_line() const { return starts_line_; }
  // The offset just past the last token, in a language without comments.
  size_t EndOfLastToken() const {
    return absl::StripTrailingAsciiWhitespace(text_.substr(0, at_)).size();
  }
  // '\0' at the end.
  char Peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  // There must be that many characters left.
  void Advance(size_t length) {
    at_ += length;
    starts_line_ = false;
    if (Peek() == ' ') ++at_;
    if (static_cast<uint8_t>(Peek()) <= ' ' || Peek() == '/') SkipSpace();
  }
  bool Consume(char c) {
    if (Peek() != c) return false;
    Advance(1);
    return true;
  }
  bool Consume(std::string_view token) {
    if (!rest().starts_with(token)) return false;
    Advance(token.size());
    return true;
  }
  // At most `count` characters.
  std::string_view Take(size_t count) {
    const std::string_view taken = rest().substr(0, count);
    Advance(taken.size());
    return taken;
  }
  template <class Belongs>
  std::string_view TakeWhile(const Belongs& belongs) {
    const std::string_view left = rest();
    return Take(std::ranges::find_if_not(left, belongs) - left.begin());
  }
  // A string as Quote writes it. Nothing unless a well-formed one is next.
  std::optional<std::string> TakeQuoted();

  [[noreturn]] void Fail(const std::string& message) const { throw SyntaxError(message, rest()); }

 private:
  void SkipSpace();

  std::string_view text_;
  size_t at_ = 0;
  Spacing spacing_;
  bool starts_line_ = true;
};

// Finds the lines of places in a text. Quick when asked in ascending order.
class LineCounter {
 public:
  // Both count from 1.
  struct Place {
    int line;
    int column;
  };

  explicit LineCounter(std::string_view text) : text_(text) {}

  // `where` points into the text, or to its end.
  Place Locate(const char* where);

 private:
  std::string_view text_;
  size_t counted_to_ = 0;
  size_t line_start_ = 0;
  int line_ = 1;
};

}  // namespace tenon

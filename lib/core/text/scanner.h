#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <stdexcept>
#include <string>
#include <string_view>

#include "lib/core/ir/spelling.h"

namespace tenon::text {

// Never leaves the parser: its entry points turn it into a status.
struct SyntaxError : std::runtime_error {
  SyntaxError(size_t at, const std::string& message) : std::runtime_error(message), offset(at) {}
  size_t offset;
};

// Reads tokens on demand. It always rests on the start of one: each read skips the spaces and
// comments that follow. The text that it returns lives as long as the scanner.
class Scanner {
 public:
  explicit Scanner(std::string_view text);

  size_t offset() const { return at_; }
  std::string_view rest() const { return text_.substr(at_); }
  bool at_end() const { return at_ == text_.size(); }
  // Whether a line ended since the last token.
  bool starts_line() const { return starts_line_; }
  char Peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }
  // Empty unless a word is next.
  std::string_view PeekWord() const {
    if (!Is(Peek(), kWordStart)) return {};
    size_t end = at_ + 1;
    while (end < text_.size() && Is(text_[end], kWordPart)) ++end;
    return text_.substr(at_, end - at_);
  }

  void Advance(size_t length) {
    at_ += length;
    starts_line_ = false;
    if (Peek() == ' ') ++at_;
    if (static_cast<uint8_t>(Peek()) <= ' ' || Peek() == '/') SkipSpace();
  }
  bool Accept(char c) {
    if (Peek() != c) return false;
    Advance(1);
    return true;
  }
  bool AcceptSymbol(std::string_view symbol) {
    if (!rest().starts_with(symbol)) return false;
    Advance(symbol.size());
    return true;
  }
  bool AcceptWord(std::string_view word) {
    if (Peek() != word[0] || PeekWord() != word) return false;
    Advance(word.size());
    return true;
  }
  void Expect(char c) {
    if (!Accept(c)) FailExpecting(std::string{'\'', c, '\''});
  }
  // Reads `item, item, ...` up to and including `close`.
  template <class ReadItem>
  void ReadList(char close, const ReadItem& read_item) {
    if (Accept(close)) return;
    do {
      read_item();
    } while (Accept(','));
    if (!Accept(close)) FailExpecting(std::string("',' or '") + close + '\'');
  }

  std::string_view ReadString();
  // Decodes the string that starts `skip` bytes ahead without advancing; `length` gets its extent.
  std::string_view PeekString(size_t skip, size_t& length);
  // A word or a string.
  std::string_view ReadName(std::string_view what);
  // The characters of a number, whether or not they are well formed.
  std::string_view PeekNumber() const;
  int64_t ReadInt(int64_t min = INT64_MIN, int64_t max = INT64_MAX);

  [[noreturn]] void Fail(const std::string& message) const { throw SyntaxError(at_, message); }
  [[noreturn]] void FailExpecting(std::string_view what) const;

  // The line and column of an offset, from 1. Quick when asked in ascending order.
  std::pair<int, int> LineAndColumn(size_t offset);
  // "file:line:column: message", then the line with a caret under the place.
  std::string Describe(const SyntaxError& error, std::string_view file_name, int first_line);

 private:
  void SkipSpace();

  std::string_view text_;
  size_t at_ = 0;
  bool starts_line_ = true;
  std::deque<std::string> unescaped_;
  size_t counted_to_ = 0;
  size_t line_start_ = 0;
  int line_ = 1;
};

}  // namespace tenon::text

#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "lib/core/ir/spelling.h"
#include "lib/core/support/scanner.h"

namespace tenon::text {

// The tokens of `.tir`. The text that it returns lives as long as the scanner.
class TirScanner : public Scanner {
 public:
  explicit TirScanner(std::string_view text);

  // Empty unless a word is next.
  std::string_view PeekWord() const {
    if (!Is(Peek(), kWordStart)) return {};
    const std::string_view left = rest();
    size_t end = 1;
    while (end < left.size() && Is(left[end], kWordPart)) ++end;
    return left.substr(0, end);
  }

  bool ConsumeWord(std::string_view word) {
    if (Peek() != word[0] || PeekWord() != word) return false;
    Advance(word.size());
    return true;
  }
  void Expect(char c) {
    if (!Consume(c)) FailExpecting(std::string{'\'', c, '\''});
  }
  // Reads `item, item, ...` up to and including `close`.
  template <class ReadItem>
  void ReadList(char close, const ReadItem& read_item) {
    if (Consume(close)) return;
    do {
      read_item();
    } while (Consume(','));
    if (!Consume(close)) FailExpecting(std::string("',' or '") + close + '\'');
  }

  std::string_view ReadString();
  // Decodes the string that starts `skip` bytes ahead without advancing; `length` gets its extent.
  std::string_view PeekString(size_t skip, size_t& length);
  // A word or a string.
  std::string_view ReadName(std::string_view what);
  // The characters of a number, whether or not they are well formed.
  std::string_view PeekNumber() const;
  int64_t ReadInt(int64_t min = INT64_MIN, int64_t max = INT64_MAX);

  [[noreturn]] void FailExpecting(std::string_view what) const;

  LineCounter& lines() { return lines_; }
  // "file:line:column: message", then the line with a caret under the place.
  std::string Describe(const SyntaxError& error, std::string_view file_name, int first_line);

 private:
  std::deque<std::string> unescaped_;
  LineCounter lines_;
};

}  // namespace tenon::text

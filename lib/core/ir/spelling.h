#pragma once

// What the printer and the parser must agree on. docs/reference/tir.md has the grammar.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace tenon::text {

inline constexpr int64_t kVersion = 1;

// `{0, ...}` makes many bytes out of few, so one text may ask for no more than this in all.
inline constexpr int64_t kMaxRepeatedBytes = int64_t{1} << 28;

// The NaNs that are spelt `nan`. Any other is spelt with its bits.
inline constexpr uint32_t kPlainNan32 = 0x7fc00000;
inline constexpr uint64_t kPlainNan64 = 0x7ff8000000000000;

enum CharClass : uint8_t { kDigit = 1, kWordStart = 2, kWordPart = 4, kValueNamePart = 8 };

inline constexpr std::array<uint8_t, 256> kCharClasses = [] {
  std::array<uint8_t, 256> classes = {};
  for (size_t c = 'a'; c <= 'z'; ++c) {
    classes[c] = classes[c - 'a' + 'A'] = kWordStart | kWordPart | kValueNamePart;
  }
  for (size_t c = '0'; c <= '9'; ++c) classes[c] = kDigit | kWordPart | kValueNamePart;
  classes['_'] = classes['a'];
  classes['.'] = kWordPart | kValueNamePart;
  classes['/'] = classes['-'] = kValueNamePart;
  return classes;
}();

inline bool Is(char c, CharClass wanted) {
  return (kCharClasses[static_cast<uint8_t>(c)] & wanted) != 0;
}

inline bool AllAre(std::string_view text, CharClass wanted) {
  return std::ranges::all_of(text, [=](char c) { return Is(c, wanted); });
}

inline bool IsWord(std::string_view text) {
  return !text.empty() && Is(text[0], kWordStart) && AllAre(text, kWordPart);
}

// std::from_chars, which must take all of `token`.
template <class T, class... Base>
std::errc ParseWhole(std::string_view token, T& value, Base... base) {
  const auto [end, error] =
      std::from_chars(token.data(), token.data() + token.size(), value, base...);
  return end == token.data() + token.size() ? error : std::errc::invalid_argument;
}

// Words that need quotes as an operator's name or a block's label.
inline bool IsReserved(std::string_view word) {
  return word == "return" || word == "yield" || word == "loc" || word == "_";
}

// How much of the front of `text` is a value's name without quotes.
inline size_t BareValueNameLength(std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    if (Is(text[length], kValueNamePart)) {
      ++length;
    } else if (text[length] == ':' && text.substr(length).starts_with("::")) {
      length += 2;
    } else {
      break;
    }
  }
  return length;
}

}  // namespace tenon::text

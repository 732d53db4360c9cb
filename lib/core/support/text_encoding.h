#pragma once

// Text in the encodings that editors and shells leave behind.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace tenon {

struct Decoded {
  std::string text;
  // False if `text` stops where UTF-16 was cut off or damaged.
  bool is_whole = true;
};

// From UTF-8 or UTF-16, with or without a byte order mark.
Decoded ToUtf8(std::string_view bytes);

struct Character {
  char32_t code;
  // In bytes.
  size_t length;
};

// Nothing if `text` is empty, or starts with malformed UTF-8.
std::optional<Character> FirstCharacter(std::string_view text);
bool IsUtf8(std::string_view text);

}  // namespace tenon

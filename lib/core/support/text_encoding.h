#pragma once

// Text in the encodings that editors and shells leave behind.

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

}  // namespace tenon

#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <concepts>
#include <string_view>

#include "tenon/support/error.h"

namespace tenon::cli {

// Text that a handler of signals may build, since it uses no heap. What does not fit is dropped.
class SafeText {
 public:
  // Goes in without its control characters.
  struct Name {
    std::string_view text;
  };

  template <class... Parts>
  void Append(const Parts&... parts) {
    (AppendOne(parts), ...);
  }
  std::string_view view() const { return {text_.data(), size_}; }

 private:
  void AppendOne(std::string_view part) { size_ += part.copy(text_.data() + size_, room()); }
  void AppendOne(Name name) {
    char* const begin = text_.data() + size_;
    AppendOne(name.text);
    std::replace_if(
        begin, text_.data() + size_, [](unsigned char c) { return c < ' ' || c == '\x7f'; }, '?');
  }
  void AppendOne(Caller line) { Append(Name{line.file_name()}, ":", line.line()); }
  template <std::integral Integer>
  void AppendOne(Integer number) {
    char* const begin = text_.data() + size_;
    const auto [end, error] = std::to_chars(begin, begin + room(), number);
    if (error == std::errc()) size_ += end - begin;
  }
  size_t room() const { return text_.size() - size_; }

  std::array<char, 8192> text_ = {};
  size_t size_ = 0;
};

}  // namespace tenon::cli

#include "lib/core/support/text_encoding.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "tenon/support/file.h"

namespace tenon {
namespace {

void AppendUtf8(char32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int tail = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>((0xff80 >> tail) | (code >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

Decoded FromUtf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<uint8_t>(bytes[at + !big_endian]) << 8 |
           static_cast<uint8_t>(bytes[at + big_endian]);
  };
  Decoded decoded;
  size_t at = 0;
  for (; at + 2 <= bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (code >= 0xd800 && code < 0xe000) {
      if (code >= 0xdc00 || at + 4 > bytes.size() || (unit(at + 2) & 0xfc00) != 0xdc00) break;
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10) + (unit(at) & 0x3ff);
    }
    AppendUtf8(code, decoded.text);
  }
  decoded.is_whole = at == bytes.size();
  return decoded;
}

}  // namespace

Decoded ToUtf8(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) return {std::string(bytes.substr(3))};
  if (bytes.starts_with("\xff\xfe")) return FromUtf16(bytes.substr(2), false);
  if (bytes.starts_with("\xfe\xff")) return FromUtf16(bytes.substr(2), true);
  // Every text format starts with ASCII, which in UTF-16 has a zero in every other byte.
  if (bytes.size() >= 4 && (bytes[0] == 0) != (bytes[1] == 0)) {
    const bool big_endian = bytes[0] == 0;
    if (bytes[2 + !big_endian] == 0) return FromUtf16(bytes, big_endian);
  }
  return {std::string(bytes)};
}

absl::StatusOr<std::string> DecodeText(const InputFile& file) {
  Decoded decoded = ToUtf8(file.bytes());
  if (!decoded.is_whole) {
    return absl::InvalidArgumentError(absl::StrCat(file.name(), ":",
                                                   std::ranges::count(decoded.text, '\n') + 1,
                                                   ": the UTF-16 text is cut off or damaged"));
  }
  if (absl::StrContains(decoded.text, '\r')) {
    // Beside LF, a lone CR is no line end, and may be part of a string.
    const bool has_lf = absl::StrContains(decoded.text, '\n');
    absl::StrReplaceAll({{has_lf ? "\r\n" : "\r", "\n"}}, &decoded.text);
  }
  return std::move(decoded.text);
}

}  // namespace tenon

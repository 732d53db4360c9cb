#include "lib/core/support/text_encoding.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

// A host may have another version of it.
#define RAPIDJSON_NAMESPACE tenon_rapidjson
#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>

#include <algorithm>

#include "tenon/support/file.h"

namespace tenon {
namespace {

namespace utf = tenon_rapidjson;

struct StringStream {
  using Ch = char;
  void Put(char c) { text += c; }
  std::string text;
};

}  // namespace

Decoded ToUtf8(std::string_view bytes) {
  // The stream looks for a byte order mark only where there are four bytes.
  if (bytes == "\xef\xbb\xbf" || bytes == "\xff\xfe" || bytes == "\xfe\xff") return {};
  utf::MemoryStream memory(bytes.data(), bytes.size());
  utf::AutoUTFInputStream<unsigned, utf::MemoryStream> in(memory);
  // Not validated, since ONNX's printer writes the bytes of a string as they are.
  if (in.GetType() == utf::kUTF8) return {std::string(bytes.substr(in.HasBOM() ? 3 : 0))};
  StringStream out;
  while (in.Peek() != 0) {
    if (!utf::Transcoder<utf::AutoUTF<unsigned>, utf::UTF8<>>::Transcode(in, out)) {
      return {std::move(out.text), false};
    }
  }
  // The stream gives zeros past its end, also within a character.
  return {std::move(out.text), in.Tell() == bytes.size() && bytes.size() % 2 == 0};
}

std::optional<Character> FirstCharacter(std::string_view text) {
  utf::MemoryStream in(text.data(), text.size());
  unsigned code = 0;
  if (text.empty() || !utf::UTF8<>::Decode(in, &code)) return std::nullopt;
  return Character{code, in.Tell()};
}

bool IsUtf8(std::string_view text) {
  utf::MemoryStream in(text.data(), text.size());
  for (unsigned code = 0; in.Tell() < text.size();) {
    if (!utf::UTF8<>::Decode(in, &code)) return false;
  }
  return true;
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

// What a file is, and text in the encodings that editors and shells leave behind.

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <optional>

#include "lib/support/strings.h"
#include "tenon/support/file.h"

namespace tenon {
namespace {

using namespace std::string_view_literals;

// Enough to get past a licence in comments.
constexpr size_t kHeadBytes = size_t{16} << 10;
// The tag of ModelProto's first field.
constexpr char kOnnxFirstByte = '\x08';

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view what;
};

constexpr std::string_view kCheckpoint =
    "a PyTorch checkpoint or another Python pickle; export the model with torch.onnx.export";

constexpr Signature kBinarySignatures[] = {
    {0, "PK\3\4",
     "a zip archive, such as a PyTorch checkpoint; unpack it, or export the model with "
     "torch.onnx.export"},
    {0, "\x80\2", kCheckpoint},
    {0, "\x80\3", kCheckpoint},
    {0, "\x80\4", kCheckpoint},
    {0, "\x80\5", kCheckpoint},
    {4, "\0\0\0\0{"sv, "a safetensors file, which holds weights and no graph"},
    {0, "\x1f\x8b", "a gzip archive; unpack it first"},
    {257, "ustar\0"sv, "a tar archive; unpack it first"},
    {257, "ustar  \0"sv, "a tar archive; unpack it first"},
    {0, "GGUF", "a GGUF file; Tenon reads ONNX"},
    {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX first"},
    {4, "ORTM", "in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model; convert it to ONNX first"},
    {0, "\x93NUMPY", "a NumPy array, not a model"},
};

constexpr std::string_view kWebPage = "an HTML page, not a model; download the raw file instead";

constexpr Signature kTextSignatures[] = {
    {0, "version https://git-lfs", "a Git LFS pointer, not the file itself; run `git lfs pull`"},
    {0, "/annex/objects/", "a git-annex pointer, not the file itself; run `git annex get`"},
    {0, "<!doctype", kWebPage},
    {0, "<html", kWebPage},
    {0, "<head", kWebPage},
    {0, "<!--", kWebPage},
    {0, "<?xml", "an XML document, not a model"},
    {0, "{", "JSON, not a model in a format that Tenon reads"},
    {0, "ir_version:", "in protobuf's text format; save it as .onnx, or in ONNX's own text syntax"},
};

void AppendUtf8(char32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int tail = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>((0xff80 >> tail) | (code >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

struct Decoded {
  std::string text;
  bool is_whole = true;
};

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

bool StartsLikeText(std::string_view text) {
  return std::ranges::none_of(text.substr(0, 16), [](char c) {
    return absl::ascii_iscntrl(static_cast<uint8_t>(c)) && !absl::ascii_isspace(c);
  });
}

std::string_view SkipComments(std::string_view text) {
  for (text = absl::StripLeadingAsciiWhitespace(text);
       text.starts_with('#') || text.starts_with("//");
       text = absl::StripLeadingAsciiWhitespace(text)) {
    text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
  }
  return text;
}

FileFormat FormatOfText(std::string_view text) {
  if (text.starts_with("tir ") || text.starts_with("tir\t")) return FileFormat::kTir;
  if (text.starts_with("graph(")) return FileFormat::kTorchScript;
  return text.starts_with('<') ? FileFormat::kOnnxText : FileFormat::kUnknown;
}

}  // namespace

FileFormat FormatOfPath(std::string_view path) {
  if (absl::EndsWithIgnoreCase(path, ".onnx")) return FileFormat::kOnnx;
  if (absl::EndsWithIgnoreCase(path, ".onnxtxt") || absl::EndsWithIgnoreCase(path, ".onnxtext")) {
    return FileFormat::kOnnxText;
  }
  if (absl::EndsWithIgnoreCase(path, ".tir")) return FileFormat::kTir;
  if (absl::EndsWithIgnoreCase(path, ".ir")) return FileFormat::kTorchScript;
  return FileFormat::kUnknown;
}

absl::StatusOr<FileFormat> DetectFormat(const InputFile& file) {
  const auto is = [&](std::string_view what) {
    return absl::InvalidArgumentError(absl::StrCat(file.name(), ": the file is ", what));
  };
  const std::string_view head = file.bytes().substr(0, kHeadBytes);
  for (const Signature& signature : kBinarySignatures) {
    if (head.substr(std::min(signature.offset, head.size())).starts_with(signature.magic)) {
      return is(signature.what);
    }
  }
  if (head.starts_with(kOnnxFirstByte)) return FileFormat::kOnnx;
  if (!head.empty() && head.find_first_not_of('\0') == std::string_view::npos) {
    return is("filled with zeros, as after an unfinished download or copy");
  }

  const std::string decoded = ToUtf8(head).text;
  const FileFormat by_name = FormatOfPath(file.name());
  if (decoded.starts_with(kOnnxFirstByte)) {
    return is("a binary model that was re-encoded as text, as by PowerShell's `>`; copy it again");
  }
  if (!StartsLikeText(decoded)) {
    if (by_name == FileFormat::kOnnx) return by_name;
    return is("binary, and not an ONNX model");
  }
  if (absl::StripAsciiWhitespace(decoded).empty() && head.size() < kHeadBytes) return is("empty");
  const std::string_view text = SkipComments(decoded);
  for (const Signature& signature : kTextSignatures) {
    if (absl::StartsWithIgnoreCase(text, signature.magic)) return is(signature.what);
  }
  if (const FileFormat format = FormatOfText(text); format != FileFormat::kUnknown) return format;
  if (by_name != FileFormat::kUnknown && by_name != FileFormat::kOnnx) return by_name;
  return is(absl::StrCat("text that starts with ",
                         Quote(text.substr(0, std::min<size_t>(text.find_first_of("\r\n"), 40))),
                         ", not a model in a format that Tenon reads"));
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

// What a file is.

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/support/strings.h"
#include "lib/core/support/text_encoding.h"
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

// ModelProto's first field, then the tag of another. The strings in those can spell any signature.
bool StartsLikeOnnx(std::string_view bytes) {
  constexpr int kLengthDelimited = 2;
  constexpr char kModelVersionTag = '\x28';
  return bytes.size() > 2 && bytes[0] == kOnnxFirstByte &&
         ((bytes[2] & 7) == kLengthDelimited || bytes[2] == kModelVersionTag);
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
  if (absl::EndsWithIgnoreCase(path, ".ir") || absl::EndsWithIgnoreCase(path, ".pt2")) {
    return FileFormat::kTorchScript;
  }
  return FileFormat::kUnknown;
}

absl::StatusOr<FileFormat> DetectFormat(const InputFile& file) {
  const auto is = [&](std::string_view what) {
    return absl::InvalidArgumentError(absl::StrCat(file.name(), ": the file is ", what));
  };
  const std::string_view head = file.bytes().substr(0, kHeadBytes);
  if (StartsLikeOnnx(head)) return FileFormat::kOnnx;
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

}  // namespace tenon

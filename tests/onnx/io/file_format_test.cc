#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/support/file.h"

namespace tenon {
namespace {

using namespace std::string_literals;
using Catch::Matchers::ContainsSubstring;

absl::StatusOr<FileFormat> Detect(std::string bytes, std::string name = "model.onnx") {
  return DetectFormat(*InputFile::FromBytes(std::move(bytes), std::move(name)));
}

std::string Complaint(std::string bytes, std::string name = "model.onnx") {
  return std::string(Detect(std::move(bytes), std::move(name)).status().message());
}

TEST_CASE("Content decides the format before the extension does", "[file]") {
  CHECK(*Detect("\x08\x08", "model.tir") == FileFormat::kOnnx);
  CHECK(*Detect("# note\n <ir_version: 8>", "model") == FileFormat::kOnnxText);
  CHECK(*Detect("\xef\xbb\xbf// note\r\ntir 1", "model") == FileFormat::kTir);
  CHECK(*Detect("\xff\xfeg\0r\0a\0p\0h\0(\0"s) == FileFormat::kTorchScript);
  CHECK(*Detect("something else", "MODEL.TIR") == FileFormat::kTir);
  CHECK(FormatOfPath("a.ONNX") == FileFormat::kOnnx);
  CHECK(FormatOfPath("a.onnx.data") == FileFormat::kUnknown);
}

TEST_CASE("A file that is no model is called what it is", "[file]") {
  CHECK(Complaint("") == "model.onnx: the file is empty");
  for (const char* mark : {"\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"}) {
    CHECK(Complaint(mark, "a.tir") == "a.tir: the file is empty");
  }
  CHECK_THAT(Complaint(" \r\n", "a.tir"), ContainsSubstring("empty"));
  CHECK_THAT(Complaint("version https://git-lfs.github.com/spec/v1\n"), ContainsSubstring("LFS"));
  CHECK_THAT(Complaint("\n<!DOCTYPE html>", "a.onnxtxt"), ContainsSubstring("HTML page"));
  CHECK_THAT(Complaint("PK\3\4...."), ContainsSubstring("PyTorch checkpoint"));
  CHECK_THAT(Complaint("\x80\2\x8a"), ContainsSubstring("PyTorch checkpoint"));
  CHECK_THAT(Complaint("\x08\1\0\0\0\0\0\0{}"s), ContainsSubstring("safetensors"));
  CHECK_THAT(Complaint(std::string(100, '\0')), ContainsSubstring("zeros"));
  CHECK_THAT(Complaint("\xff\xfe\x08\0\x08\0"s), ContainsSubstring("PowerShell"));
  CHECK_THAT(Complaint("ir_version: 8\n"), ContainsSubstring("protobuf's text format"));
  CHECK_THAT(Complaint("Entry not found\n"), ContainsSubstring("\"Entry not found\""));
  CHECK_THAT(Complaint("\1\2\3", "a.bin"), ContainsSubstring("binary, and not an ONNX model"));
}

}  // namespace
}  // namespace tenon

#include "lib/debug/numpy.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <cstring>

#include "lib/core/support/limits.h"
#include "lib/core/support/status_macros.h"
#include "lib/unzip/zip_archive.h"

namespace tenon::debug {
namespace {

absl::Status Malformed(std::string_view message) { return absl::InvalidArgumentError(message); }

// A little-endian field; 0 past the end.
uint64_t Field(std::string_view bytes, size_t offset, size_t width) {
  if (offset > bytes.size() || width > bytes.size() - offset) return 0;
  uint64_t value = 0;
  while (width-- > 0) value = value << 8 | static_cast<uint8_t>(bytes[offset + width]);
  return value;
}

// In a header such as {'descr': '<f4', 'shape': (2, 3)}: what `key` has between two characters.
std::optional<std::string_view> HeaderValue(std::string_view header, std::string_view key,
                                            char open, char close) {
  const size_t at = header.find(key);
  const size_t start = at == header.npos ? at : header.find(open, at + key.size());
  const size_t end = start == header.npos ? start : header.find(close, start + 1);
  if (end == header.npos) return std::nullopt;
  return header.substr(start + 1, end - start - 1);
}

absl::StatusOr<ElementType> NpyElementType(std::string_view code) {
  using enum ElementType;
  constexpr std::pair<std::string_view, ElementType> kCodes[] = {
      {"|b1", kBool},      {"|i1", kInt8},       {"|u1", kUInt8},   {"<i2", kInt16},
      {"<u2", kUInt16},    {"<i4", kInt32},      {"<u4", kUInt32},  {"<i8", kInt64},
      {"<u8", kUInt64},    {"<f2", kFloat16},    {"<f4", kFloat32}, {"<f8", kFloat64},
      {"<c8", kComplex64}, {"<c16", kComplex128}};
  for (const auto& [known, type] : kCodes) {
    if (code == known) return type;
  }
  return Malformed(
      absl::StrCat("the array's type '", code, "' is no little-endian number or bool"));
}

// NumPy saves a transposed array with its first axis varying fastest.
Tensor FromColumnMajor(ElementType type, const Shape& shape, std::string_view data) {
  auto [tensor, out] = Tensor::Allocate(type, shape);
  const size_t width = BitWidth(type) / 8;
  for (int64_t index = 0; index < tensor.size(); ++index) {
    int64_t source = 0;
    int64_t rest = index;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      source = source * shape[axis] + rest % shape[axis];
    }
    std::memcpy(out.data() + index * width, data.data() + source * width, width);
  }
  return tensor;
}

}  // namespace

absl::StatusOr<Tensor> ReadNpy(const std::shared_ptr<const InputFile>& file) {
  const std::string_view bytes = file->bytes();
  if (!bytes.starts_with("\x93NUMPY")) return Malformed("this is no NumPy array");
  const size_t start = Field(bytes, 6, 1) == 1 ? 10 : 12;
  const size_t length = Field(bytes, 8, start - 8);
  if (start + length > bytes.size()) return Malformed("the array is cut short");
  const std::string_view header = bytes.substr(start, length);
  const auto code = HeaderValue(header, "'descr'", '\'', '\'');
  const auto sizes = HeaderValue(header, "'shape'", '(', ')');
  if (!code || !sizes) return Malformed("the array's header is malformed");
  TENON_ASSIGN_OR_RETURN(const ElementType type, NpyElementType(*code));
  Shape shape;
  for (const std::string_view size : absl::StrSplit(*sizes, ',', absl::SkipWhitespace())) {
    if (shape.size() == kMaxRank || !absl::SimpleAtoi(size, &shape.emplace_back())) {
      return Malformed("the array's shape is malformed");
    }
  }
  const std::string_view data = bytes.substr(start + length);
  if (CountBytes(type, shape) != std::ssize(data)) {
    return Malformed("the array's data does not fill its shape");
  }
  if (absl::StrContains(header, "'fortran_order': True")) return FromColumnMajor(type, shape, data);
  return Tensor::View(type, std::move(shape), std::as_bytes(std::span(data)), file);
}

absl::StatusOr<NamedTensors> ReadNpz(std::string_view bytes) {
  TENON_ASSIGN_OR_RETURN(std::vector<ZipEntry> entries, Unzip(bytes));
  NamedTensors tensors;
  for (ZipEntry& entry : entries) {
    const std::string_view name = absl::StripSuffix(entry.name, ".npy");
    const auto tensor = ReadNpy(InputFile::FromBytes(std::move(entry.bytes), entry.name));
    if (!tensor.ok()) return Malformed(absl::StrCat("'", name, "': ", tensor.status().message()));
    tensors.emplace_back(name, *tensor);
  }
  return tensors;
}

}  // namespace tenon::debug

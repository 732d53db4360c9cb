// The format: the header's length in 8 bytes, the header as JSON, then the tensors' bytes.

#include "tenon/torch/safetensors.h"

#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "lib/core/support/limits.h"
#include "lib/core/support/strings.h"

namespace tenon::torch {
namespace {

using Json = nlohmann::json;

std::optional<ElementType> ElementTypeOfDtype(std::string_view name) {
  using enum ElementType;
  constexpr std::pair<std::string_view, ElementType> kNames[] = {{"F32", kFloat32},
                                                                 {"F64", kFloat64},
                                                                 {"F16", kFloat16},
                                                                 {"BF16", kBFloat16},
                                                                 {"I64", kInt64},
                                                                 {"I32", kInt32},
                                                                 {"I16", kInt16},
                                                                 {"I8", kInt8},
                                                                 {"U64", kUInt64},
                                                                 {"U32", kUInt32},
                                                                 {"U16", kUInt16},
                                                                 {"U8", kUInt8},
                                                                 {"BOOL", kBool},
                                                                 {"C64", kComplex64},
                                                                 {"F8_E4M3", kFloat8E4M3FN},
                                                                 {"F8_E5M2", kFloat8E5M2},
                                                                 {"F8_E4M3FNUZ", kFloat8E4M3FNUZ},
                                                                 {"F8_E5M2FNUZ", kFloat8E5M2FNUZ}};
  for (const auto& [spelling, type] : kNames) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

std::optional<Shape> Sizes(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > kMaxRank) return std::nullopt;
  Shape sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

// Null for a dtype that Tenon lacks.
absl::StatusOr<Tensor> ReadEntry(const Json& entry, std::string_view data,
                                 const std::shared_ptr<const InputFile>& file) {
  const std::optional<Shape> shape = Sizes(entry, "shape");
  const std::optional<Shape> offsets = Sizes(entry, "data_offsets");
  const auto dtype = entry.find("dtype");
  if (!shape || !offsets || offsets->size() != 2 || dtype == entry.end() || !dtype->is_string()) {
    return absl::InvalidArgumentError("lacks a valid dtype, shape or data_offsets");
  }
  const std::optional<ElementType> type = ElementTypeOfDtype(dtype->get_ref<const std::string&>());
  const int64_t size = offsets->back() - offsets->front();
  if (type && CountBytes(*type, *shape) != size) {
    return absl::InvalidArgumentError(
        absl::StrCat("has ", size, " bytes, which does not fit its dtype and shape"));
  }
  if (offsets->back() > std::ssize(data)) {
    return absl::InvalidArgumentError("ends after the file does; is the file cut short?");
  }
  if (!type) return Tensor();
  return Tensor::View(*type, *shape, std::as_bytes(std::span(data.substr(offsets->front(), size))),
                      file);
}

}  // namespace

absl::StatusOr<Weights> ReadSafetensors(const std::shared_ptr<const InputFile>& file) {
  const auto fail = [&](const auto&... message) {
    return absl::InvalidArgumentError(absl::StrCat(file->name(), ": ", message...));
  };
  const std::string_view bytes = file->bytes();
  constexpr size_t kLengthBytes = 8;
  if (bytes.size() <= kLengthBytes || bytes[kLengthBytes] != '{') {
    if (bytes.starts_with("PK") || bytes.starts_with("\x80")) {
      return fail("this is a PyTorch checkpoint; save it with safetensors.torch.save_file");
    }
    if (bytes.starts_with("version https://git-lfs")) {
      return fail("this is a Git LFS pointer; fetch the weights with `git lfs pull`");
    }
    return fail(bytes.empty() ? "the file is empty" : "this is no safetensors file");
  }
  uint64_t length = 0;
  for (size_t i = kLengthBytes; i-- > 0;) length = length << 8 | static_cast<uint8_t>(bytes[i]);
  if (length > bytes.size() - kLengthBytes) {
    return fail("the header ends after the file does; is the file cut short?");
  }
  const Json header = Json::parse(bytes.substr(kLengthBytes, length), nullptr, false);
  if (!header.is_object()) return fail("the header is no valid JSON");

  Weights weights;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : entry.items()) {
        if (value.is_string()) weights.metadata[key] = value.get<std::string>();
      }
      continue;
    }
    absl::StatusOr<Tensor> tensor = ReadEntry(entry, bytes.substr(kLengthBytes + length), file);
    if (!tensor.ok()) return fail("the tensor ", Quote(name), " ", tensor.status().message());
    if (*tensor) {
      weights.tensors[name] = *std::move(tensor);
    } else {
      weights.unreadable[name] = entry.at("dtype").get<std::string>();
    }
  }
  return weights;
}

}  // namespace tenon::torch

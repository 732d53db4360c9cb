#pragma once

// Protobuf's encoding, field by field. The generated code takes longer to build a message for each
// node than the passes take to optimize it.

#include <google/protobuf/message_lite.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

#include "lib/core/support/growing_bytes.h"

namespace tenon::onnx {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// Of a field that holds text or a message.
constexpr uint32_t DelimitedTag(int number) { return number << 3 | kDelimited; }

// Fields that an older ONNX has no constant for.
inline constexpr int kInfoMetadataField = 4;
inline constexpr int kNodeOverloadField = 8;
inline constexpr int kNodeMetadataField = 9;
inline constexpr int kFunctionDefaultsField = 11;
inline constexpr int kFunctionInfoField = 12;
inline constexpr int kFunctionMetadataField = 14;
inline constexpr int kGraphMetadataField = 16;

struct WireField {
  uint32_t tag = 0;
  std::string_view whole;
  std::string_view payload;  // empty unless it is length-delimited

  int number() const { return static_cast<int>(tag >> 3); }
};

// Steps over the fields of one message in `file`. It throws a Refusal where that is damaged.
class WireFields {
 public:
  WireFields(std::string_view message, std::string_view file)
      : rest_(message), file_(file), is_whole_file_(message.size() == file.size()) {}

  // Returned through memory, a field would take longer than finding it does.
  [[gnu::always_inline]] std::optional<WireField> Next() {
    if (rest_.empty()) return std::nullopt;
    const Extent extent = PeekField();
    const char* const start = rest_.data();
    const size_t size = size_t{extent.header} + extent.payload;
    rest_.remove_prefix(size);
    return WireField{extent.tag, {start, size}, {start + extent.header, extent.payload}};
  }

 private:
  struct Extent {
    uint32_t tag;
    uint32_t header;
    uint64_t payload;
  };

  // Most have a tag of one byte, and a length or number of at most two.
  [[gnu::always_inline]] Extent PeekField() const {
    const auto* bytes = reinterpret_cast<const uint8_t*>(rest_.data());
    const uint32_t tag = bytes[0];
    if (rest_.size() >= 3 && tag >= 8 && tag < 0x80 && (bytes[1] < 0x80 || bytes[2] < 0x80)) {
      const uint32_t header = bytes[1] < 0x80 ? 2 : 3;
      const uint32_t size = header == 2 ? bytes[1] : (bytes[1] & 0x7fU) | uint32_t{bytes[2]} << 7;
      if ((tag & 7) == kDelimited && size <= rest_.size() - header) return {tag, header, size};
      if ((tag & 7) == kVarint) return {tag, header, 0};
    }
    return PeekAnyField(rest_, file_, is_whole_file_);
  }
  static Extent PeekAnyField(std::string_view rest, std::string_view file, bool is_whole_file);

  std::string_view rest_;
  std::string_view file_;
  bool is_whole_file_;
};

// Builds a message. Fields that come in the order of their numbers give protobuf's own bytes.
class WireWriter {
 public:
  WireWriter() = default;
  WireWriter(WireWriter&& other) noexcept { *this = std::move(other); }
  WireWriter& operator=(WireWriter&& other) noexcept {
    memory_ = std::move(other.memory_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  std::string_view bytes() const { return {memory_.data(), size_}; }

  void AddText(int number, std::string_view text) {
    AddHeader(number, text.size());
    AddFields(text);
  }
  void AddMessage(int number, const google::protobuf::MessageLite& message);
  // These two add to the message that is being written.
  void AddFields(const google::protobuf::MessageLite& message);
  void AddFields(std::string_view encoded) {
    if (encoded.empty()) return;
    std::memcpy(Room(encoded.size()), encoded.data(), encoded.size());
    size_ += encoded.size();
  }
  // A field that holds the message whose fields `write` adds.
  template <class Write>
  void AddNested(int number, const Write& write) {
    AddHeader(number, 0);
    const size_t start = size_;
    write();
    if (size_ - start < 0x80) {
      memory_.data()[start - 1] = static_cast<char>(size_ - start);
    } else {
      InsertLongLength(start);
    }
  }
  // What comes before the `size` bytes of a field.
  void AddHeader(int number, size_t size) {
    char* end = PutVarint(size, PutVarint(DelimitedTag(number), Room(2 * kMaxVarintBytes)));
    size_ = end - memory_.data();
  }

 private:
  static constexpr size_t kMaxVarintBytes = 10;

  static char* PutVarint(uint64_t number, char* to) {
    for (; number >= 0x80; number >>= 7) *to++ = static_cast<char>(number | 0x80);
    *to++ = static_cast<char>(number);
    return to;
  }
  char* Room(size_t more) {
    if (more > memory_.capacity() - size_) Grow(more);
    return memory_.data() + size_;
  }
  void Grow(size_t more);
  void InsertLongLength(size_t start);
  void AddSized(const google::protobuf::MessageLite& message, size_t size);

  GrowingBytes memory_;
  size_t size_ = 0;
};

// Throws a Refusal if protobuf would not take a model with a part of this size.
void RequireMessageFits(size_t size);

}  // namespace tenon::onnx

#include "lib/onnx/io/wire_format.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <new>
#include <tuple>

#include "lib/onnx/io/wire.h"

namespace tenon::onnx {

WireFields::Extent WireFields::PeekAnyField(std::string_view rest, std::string_view file,
                                            bool is_whole_file) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(rest.data()),
                                                static_cast<int>(rest.size()));
  const uint32_t tag = stream.ReadTag();
  const size_t offset = rest.data() - file.data();
  uint64_t value = 0;
  uint64_t size = 0;
  bool ok = tag >> 3 != 0;
  switch (tag & 7) {
    case kVarint:
      ok = ok && stream.ReadVarint64(&value);
      break;
    case kDelimited:
      ok = ok && stream.ReadVarint64(&size);
      break;
    case kFixed64:
      ok = ok && stream.Skip(8);
      break;
    case kFixed32:
      ok = ok && stream.Skip(4);
      break;
    default:
      ok = false;
  }
  if (!ok) Refuse("the file is damaged or truncated at byte ", offset, ", or is not an ONNX model");
  const size_t payload = stream.CurrentPosition();
  if (size > rest.size() - payload) {
    Refuse("the file is ", is_whole_file ? "truncated" : "damaged", ": the field at byte ", offset,
           " has ", size, " bytes, but only ", rest.size() - payload, " follow");
  }
  return {tag, static_cast<uint32_t>(payload), size};
}

void WireWriter::AddMessage(int number, const google::protobuf::MessageLite& message) {
  const size_t size = message.ByteSizeLong();
  AddHeader(number, size);
  AddSized(message, size);
}

void WireWriter::AddFields(const google::protobuf::MessageLite& message) {
  AddSized(message, message.ByteSizeLong());
}

void WireWriter::AddSized(const google::protobuf::MessageLite& message, size_t size) {
  if (size == 0) return;
  RequireMessageFits(size);
  std::ignore = message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(Room(size)));
  size_ += size;
}

void WireWriter::Grow(size_t more) {
  constexpr size_t kFirstCapacity = 512;
  memory_.Grow(std::max(size_ + more, kFirstCapacity));
}

// The length has one byte so far, just before `start`.
void WireWriter::InsertLongLength(size_t start) {
  char length[kMaxVarintBytes];
  const size_t more = PutVarint(size_ - start, length) - length - 1;
  Room(more);
  std::memmove(memory_.data() + start + more, memory_.data() + start, size_ - start);
  std::memcpy(memory_.data() + start - 1, length, more + 1);
  size_ += more;
}

void RequireMessageFits(size_t size) {
  if (std::cmp_greater(size, kMaxMessageBytes)) {
    Refuse("even without its weights it is past protobuf's limit of 2 GiB");
  }
}

}  // namespace tenon::onnx

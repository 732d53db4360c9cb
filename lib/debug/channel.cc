#include "lib/debug/channel.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace tenon::debug {
namespace {

constexpr size_t kBufferBytes = 1 << 16;

}  // namespace

Channel::~Channel() { close(socket_); }

void Channel::WaitOrThrow() {
  if (errno != EINTR && errno != EAGAIN) throw Closed();
  if (on_wait) on_wait();
}

void Channel::Send(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0) WaitOrThrow();
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
}

size_t Channel::Receive(std::span<std::byte> bytes) {
  for (;; WaitOrThrow()) {
    const ssize_t count = recv(socket_, bytes.data(), bytes.size(), 0);
    if (count == 0) throw Closed();
    if (count > 0) return count;
  }
}

void Channel::Flush() {
  Send(unsent_);
  unsent_.clear();
}

void Channel::Write(std::span<const std::byte> bytes) {
  if (unsent_.size() + bytes.size() > kBufferBytes) Flush();
  if (bytes.size() > kBufferBytes) return Send(bytes);
  unsent_.insert(unsent_.end(), bytes.begin(), bytes.end());
}

void Channel::Read(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    if (next_received_ < received_.size()) {
      const size_t count = std::min(bytes.size(), received_.size() - next_received_);
      std::copy_n(received_.data() + next_received_, count, bytes.data());
      next_received_ += count;
      bytes = bytes.subspan(count);
    } else if (bytes.size() > kBufferBytes) {
      bytes = bytes.subspan(Receive(bytes));
    } else {
      received_.resize(kBufferBytes);
      received_.resize(Receive(received_));
      next_received_ = 0;
    }
  }
}

void Channel::WriteNumber(int64_t number) { Write(std::as_bytes(std::span(&number, 1))); }

int64_t Channel::ReadNumber() {
  int64_t number = 0;
  Read(std::as_writable_bytes(std::span(&number, 1)));
  return number;
}

void Channel::WriteText(std::string_view text) {
  WriteNumber(std::ssize(text));
  Write(std::as_bytes(std::span(text)));
}

std::string Channel::ReadText() {
  std::string text(ReadNumber(), '\0');
  Read(std::as_writable_bytes(std::span(text)));
  return text;
}

void Channel::WriteStatus(const absl::Status& status) {
  WriteNumber(status.raw_code());
  WriteText(status.message());
}

absl::Status Channel::ReadStatus() {
  const auto code = static_cast<absl::StatusCode>(ReadNumber());
  return {code, ReadText()};
}

void Channel::WriteAttribute(const Attribute& value) {
  WriteNumber(static_cast<int64_t>(value.kind()));
  if (value.kind() == AttributeKind::kList) {
    WriteNumber(std::ssize(value.AsList()));
    for (const Attribute& item : value.AsList()) WriteAttribute(item);
  }
  if (value.kind() != AttributeKind::kTensor) return;
  const Tensor& tensor = value.AsTensor();
  WriteNumber(static_cast<int64_t>(tensor.element_type()));
  WriteNumber(std::ssize(tensor.shape()));
  for (const int64_t size : tensor.shape()) WriteNumber(size);
  if (tensor.element_type() != ElementType::kString) return Write(tensor.bytes());
  for (const std::string& text : tensor.strings()) WriteText(text);
}

// Any other kind arrives as null.
Attribute Channel::ReadAttribute() {
  const auto kind = static_cast<AttributeKind>(ReadNumber());
  if (kind == AttributeKind::kList) {
    std::vector<Attribute> items(ReadNumber());
    for (Attribute& item : items) item = ReadAttribute();
    return Attribute::List(std::move(items));
  }
  if (kind == AttributeKind::kNone) return Attribute::None();
  if (kind != AttributeKind::kTensor) return {};
  const ElementType type = ElementTypeFromNumber(ReadNumber()).value();
  Shape shape(ReadNumber());
  for (int64_t& size : shape) size = ReadNumber();
  if (type == ElementType::kString) {
    std::vector<std::string> strings(CountElements(shape).value());
    for (std::string& text : strings) text = ReadText();
    return Tensor::Strings(std::move(shape), std::move(strings));
  }
  auto [tensor, bytes] = Tensor::Allocate(type, std::move(shape));
  Read(bytes);
  return tensor;
}

void Channel::WriteValues(const Values& values) {
  WriteNumber(std::ssize(values));
  for (const auto& [name, value] : values) {
    WriteText(name);
    WriteAttribute(value);
  }
}

Values Channel::ReadValues() {
  Values values;
  for (int64_t count = ReadNumber(); count > 0; --count) {
    std::string name = ReadText();
    values.emplace_hint(values.end(), std::move(name), ReadAttribute());
  }
  return values;
}

}  // namespace tenon::debug

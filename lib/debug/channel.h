#pragma once

#include <absl/status/status.h>

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/debug/executor.h"

namespace tenon::debug {

// One end of a socket, with buffers. Every function throws Closed once the other end is gone.
class Channel {
 public:
  struct Closed {};

  explicit Channel(int socket) : socket_(socket) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  void WriteNumber(int64_t number);
  void WriteText(std::string_view text);
  void WriteStatus(const absl::Status& status);
  // Tensors, lists of them, and None.
  void WriteValues(const Values& values);
  void Flush();

  int64_t ReadNumber();
  std::string ReadText();
  absl::Status ReadStatus();
  Values ReadValues();

  // Called whenever the socket's own timeout passes. It may throw.
  std::function<void()> on_wait;

 private:
  void Write(std::span<const std::byte> bytes);
  void Send(std::span<const std::byte> bytes);
  void Read(std::span<std::byte> bytes);
  size_t Receive(std::span<std::byte> bytes);
  void WaitOrThrow();
  void WriteAttribute(const Attribute& value);
  Attribute ReadAttribute();

  int socket_;
  std::vector<std::byte> unsent_;
  std::vector<std::byte> received_;
  size_t next_received_ = 0;
};

}  // namespace tenon::debug

#pragma once

// It installs a signal handler, so it is a part of tenon::driver and not of tenon::tenon.

#include <functional>
#include <string>

#include "tenon/driver/run_files.h"

namespace tenon {

/// Reading a mapped file that has shrunk raises SIGBUS. While this lives, that ends the run with an
/// error instead. Outputs have no name until they are whole, so the old ones stay.
class ShrunkInputHandler {
 public:
  /// For a command: the process names the file, and exits with 1. If `is_input` is given, the
  /// SIGBUS of a file that it denies goes where it went before.
  explicit ShrunkInputHandler(std::function<bool(const std::string& path)> is_input = nullptr);
  /// For a process that must live on: one of `files` that has changed reads as zeros from then on,
  /// until the run notices the change. Any other SIGBUS goes where it went before.
  explicit ShrunkInputHandler(const RunFiles& files);
  ShrunkInputHandler(const ShrunkInputHandler&) = delete;
  ShrunkInputHandler& operator=(const ShrunkInputHandler&) = delete;
  ~ShrunkInputHandler();

 private:
  // Null for a command.
  const RunFiles* files_ = nullptr;
  std::function<bool(const std::string&)> is_input_;
};

}  // namespace tenon

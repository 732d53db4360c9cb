#pragma once

#include <csignal>

namespace tenon::cli {

// Reading a mapped file that has shrunk raises SIGBUS, from which there is no way back. While this
// lives, the process then names the file and exits with 1. Outputs have no name until they are
// whole, so the old ones stay.
class ShrunkInputHandler {
 public:
  ShrunkInputHandler();
  ShrunkInputHandler(const ShrunkInputHandler&) = delete;
  ShrunkInputHandler& operator=(const ShrunkInputHandler&) = delete;
  ~ShrunkInputHandler();

 private:
  struct sigaction before_ = {};
};

}  // namespace tenon::cli

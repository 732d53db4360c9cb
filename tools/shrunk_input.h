#pragma once

#include "tools/run_files.h"

namespace tenon::cli {

// Reading a mapped file that has shrunk raises SIGBUS. While this lives, that ends the run with an
// error instead. Outputs have no name until they are whole, so the old ones stay.
class ShrunkInputHandler {
 public:
  // For the command: the process names the file, and exits with 1.
  ShrunkInputHandler();
  // For a call, whose process must live on: an input of the run that has changed reads as zeros
  // from then on, until the run notices the change. Any other SIGBUS goes where it went before.
  explicit ShrunkInputHandler(const RunFiles& files);
  ShrunkInputHandler(const ShrunkInputHandler&) = delete;
  ShrunkInputHandler& operator=(const ShrunkInputHandler&) = delete;
  ~ShrunkInputHandler();

 private:
  // Null for the command.
  const RunFiles* files_ = nullptr;
};

}  // namespace tenon::cli

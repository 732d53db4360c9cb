#include <cstdlib>

#include "heap.h"
#include "tenon/driver/driver.h"

int main(int argc, char** argv) {
  tenon::cli::UseHugePagesForHeap();
  // All output is flushed when the command returns.
  std::_Exit(tenon::RunCommand(argc, argv, {.free_memory = false}));
}

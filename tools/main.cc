#include <cstdlib>

#include "tools/driver.h"

int main(int argc, char** argv) {
  tenon::cli::Session session;
  // All output is flushed by now, and freeing a large model piece by piece only takes time.
  std::_Exit(tenon::cli::Run(session, argc, argv));
}

#pragma once

#include "tools/session.h"

namespace tenon::cli {

// Parses the command line, runs the subcommand, flushes the output, and returns the exit status.
int Run(Session& session, int argc, const char* const* argv);

}  // namespace tenon::cli

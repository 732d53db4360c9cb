#pragma once

#include <functional>
#include <string>

#include "tenon/pass/registry.h"

namespace tenon {

/// What a host changes about the `tenon` command.
struct CommandOptions {
  /// The program's name, for its help and for the command lines that it suggests.
  std::string name = "tenon";
  /// Adds the host's passes, rules and operators: after the stock ones, before any plugin's.
  std::function<void(Registry&)> add_passes;
  /// Turn it off if the process ends next: freeing a large model only takes time.
  bool free_memory = true;
  /// Takes the place of LoadPlugin for each --load-plugin: for plugins in another language.
  std::function<absl::Status(const std::string& path, Context&)> load_plugin;
};

/// Runs the `tenon` command on the arguments of `main`, and returns its exit status. Alone in the
/// library, it writes to standard output and standard error. It does not throw. While it runs it
/// handles signals, and exits in place of dying: with 3 if a pass crashes or hangs, and with 1 if a
/// mapped input is cut short.
int RunCommand(int argc, const char* const* argv, const CommandOptions& options = {});

}  // namespace tenon

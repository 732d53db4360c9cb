#pragma once

#include <string>
#include <vector>

#include "tools/command.h"

namespace tenon::cli {

// Changes to the model's inputs and outputs, made before any pass runs.
struct InterfaceFlags {
  std::vector<std::string> input_shapes;
  bool freeze_initializers = false;
  std::vector<std::string> keep_outputs;

  void Declare(Flags& flags);
  void Apply(Session& session, Graph& graph) const;
};

}  // namespace tenon::cli

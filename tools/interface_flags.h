#pragma once

#include <string>
#include <vector>

#include "tenon/pass/registry.h"
#include "tools/command.h"

namespace tenon::cli {

// Changes to the model's inputs and outputs, made before any pass runs.
struct InterfaceFlags {
  std::vector<std::string> assume;
  std::vector<std::string> input_shapes;
  bool freeze_initializers = false;
  std::vector<std::string> keep_outputs;

  void Declare(Flags& flags);
  // Stops the command if a flag makes a valid model invalid, unless a repair is to follow.
  void Apply(Session& session, Graph& graph, bool will_repair) const;
};

// --keep-outputs as a pass, for a model that has its outputs only in the middle of a pipeline.
inline constexpr std::string_view kKeepOutputsPass = "keep-outputs";
void RegisterKeepOutputs(Registry& registry);

}  // namespace tenon::cli

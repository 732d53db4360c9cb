#pragma once

#include <string>
#include <vector>

#include "tenon/onnx/claims.h"
#include "tenon/pass/registry.h"
#include "tools/command.h"

namespace tenon::cli {

// Which of a model's claims to rely on.
struct AssumeFlag {
  std::vector<std::string> values;

  void Declare(Flags& flags);
  onnx::Claims Parse(const Session& session) const;
};

// Changes to the model's inputs and outputs, made before any pass runs.
struct InterfaceFlags {
  AssumeFlag assume;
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

#pragma once

#include "tenon/pass/registry.h"

namespace tenon::torch {

// The invariants that the passes promise and need.
inline constexpr char kNoAttributes[] = "torch-no-attributes";
inline constexpr char kNoSampleSizes[] = "torch-no-sample-sizes";
inline constexpr char kNoMutation[] = "torch-no-mutation";
inline constexpr char kNoContainers[] = "torch-no-containers";
inline constexpr char kTypedInputs[] = "torch-typed-inputs";

void RegisterBindWeights(Registry& registry);
void RegisterInputPasses(Registry& registry);
void RegisterRemoveMutation(Registry& registry);
void RegisterLowerContainers(Registry& registry);
void RegisterToOnnx(Registry& registry);

}  // namespace tenon::torch

#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <string_view>
#include <vector>

#include "lib/torch/export/json.h"
#include "lib/torch/export/tensors.h"
#include "tenon/ir/module.h"
#include "tenon/support/diagnostic.h"

namespace tenon::torch::exported {

// Gives a parameter, a buffer or a constant, or refuses. `meta` is the graph's TensorMeta for it.
using WeightFinder = absl::FunctionRef<StoredWeight(std::string_view name, Field meta)>;

// Refuses a schema that Tenon does not read.
void RequireKnownSchema(Field program);

// From the schema's ExportedProgram. Throws a Refusal for one that it cannot read.
std::unique_ptr<Module> BuildModule(Context& context, Field program, WeightFinder find_weight,
                                    std::vector<Diagnostic>* warnings);

}  // namespace tenon::torch::exported

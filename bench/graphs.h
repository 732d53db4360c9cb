#pragma once

#include <cstdint>
#include <memory>

#include "tenon/ir/context.h"
#include "tenon/ir/module.h"

namespace tenon::bench {

// Valid ONNX graphs of about `nodes` nodes, the same in every run.

// Each tenth or so of it is work for DCE, CSE, the folder and the peephole rules, partly in
// branches.
std::unique_ptr<Module> MixedGraph(Context& context, int64_t nodes);
// Nested tuples that are packed and unpacked again. Needs RegisterTuples.
std::unique_ptr<Module> TupleGraph(Context& context, int64_t nodes);
// Calls of a function of four nodes; `nodes` counts those that inlining makes.
std::unique_ptr<Module> CallGraph(Context& context, int64_t nodes);

void RegisterTuples(Registry& registry);

}  // namespace tenon::bench

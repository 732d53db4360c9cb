#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "tenon/ir/builder.h"
#include "tenon/ir/context.h"
#include "tenon/ir/module.h"

namespace tenon {

/// How the steps of a generated graph are connected.
enum class Topology : uint8_t {
  kChain,      ///< Each step reads the two before it.
  kFanOut,     ///< All steps read one value, and one node reads all steps.
  kRandomDag,  ///< Each step reads two earlier ones, of which one may be anywhere.
  kNested,     ///< Chains in small and large branches and loops, which read outer values.
};

/// Builds one step of a generated graph, and returns its result. `x`, `y` and the result have the
/// type `f32[batch,8]`; an untyped result is declared to have it.
using Motif = std::function<Operand(Builder& builder, Value& x, Value& y)>;

/// What GenerateGraph makes.
struct GeneratorOptions {
  Topology topology = Topology::kRandomDag;
  /// Nested ones and constants count. The graph has a few steps more at most.
  int64_t nodes = 100;
  uint64_t seed = 0;
  /// If there are any, half of the steps are drawn from these.
  std::vector<Motif> motifs;
};

/// A valid ONNX model at opset 17 that holds work for DCE, CSE, folding and the peephole rules. Its
/// inputs are `x` and, if it is nested, the bool `condition`; its output is `y`. Equal options give
/// equal graphs. The context needs onnx::Register first. Throws IrError if it lacks that, or if a
/// motif's result cannot have the type of `x`.
std::unique_ptr<Module> GenerateGraph(Context& context, const GeneratorOptions& options = {});

}  // namespace tenon

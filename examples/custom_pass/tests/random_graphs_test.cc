// On graphs of every form, the pass and the rule leave a valid graph, and none of their work
// undone.

#include <iostream>

#include "../marked_graphs.h"
#include "tenon/pass/pass_manager.h"

using namespace tenon;

namespace {

int CountMarkers(const Graph& graph) {
  int count = 0;
  for ([[maybe_unused]] const Node& node : graph.Walk(kMarker)) ++count;
  return count;
}

absl::Status Check(Module& module) {
  if (CountMarkers(module.main()) == 0) return absl::InternalError("there was nothing to strip");
  const RunResult run = RunPasses(module, "strip-markers,peephole", {.verify = VerifyMode::kFull});
  if (!run.ok()) return run.status();
  if (CountMarkers(module.main()) > 0) return absl::InternalError("a marker remains");
  for (const Node& node : module.main().Walk(onnx::kAbs)) {
    const Node* producer = node.input().producer();
    if (producer != nullptr && producer->Is(onnx::kSigmoid)) {
      return absl::InternalError("Abs(Sigmoid(x)) remains");
    }
  }
  return absl::OkStatus();
}

}  // namespace

int main() try {
  Context context;
  RegisterAll(context.registry());
  using enum Topology;
  for (const Topology topology : {kChain, kFanOut, kRandomDag, kNested}) {
    for (uint64_t seed = 0; seed < 20; ++seed) {
      const auto module =
          MakeMarkedGraph(context, {.topology = topology, .nodes = 200, .seed = seed});
      if (const absl::Status status = Check(*module); !status.ok()) {
        std::cerr << "topology " << static_cast<int>(topology) << ", seed " << seed << ": "
                  << status.message() << "\n";
        return 1;
      }
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

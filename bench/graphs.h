#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tenon/testing/generator.h"

namespace tenon::bench {

// In the order of Topology.
inline constexpr std::string_view kTopologyNames[] = {"chain", "fan-out", "dag", "nested"};

// A stock pass, and generated graphs that give it real work.
struct Workload {
  std::string_view name;
  std::string_view options;
  // Mixed into the graphs; null if they hold work for the pass as they are.
  Operand (*motif)(Builder&, Value& x, Value& y) = nullptr;
  // For options that depend on the graph.
  std::string (*options_for)(const Graph&) = nullptr;
  // For a change to the whole graph.
  void (*prepare)(Graph&) = nullptr;

  std::string pipeline(const Module& module) const {
    return std::string(name).append(options_for != nullptr ? options_for(module.main()) : options);
  }
  std::unique_ptr<Module> MakeGraph(Context& context, Topology topology, int64_t nodes) const;
};

// One for each pass that takes ONNX, and for the default pipeline.
std::span<const Workload> Workloads();

// The stock dialects, and what the workloads need besides.
void Register(Registry& registry);

}  // namespace tenon::bench

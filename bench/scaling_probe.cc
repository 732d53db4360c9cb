// Takes one measurement for scaling.py in a process of its own, and prints a line of JSON a step.
//
//   passes TOPOLOGY NODES NAME [COUNT]   a workload, or "torch"; ends after COUNT steps
//   edits TOPOLOGY NODES                 verifying a pass of ten edits
//   dataflow TOPOLOGY NODES DIRECTION    a rule that consults an analysis before each rewrite
//   write TOPOLOGY NODES FILE            saves a generated graph, and measures nothing
//   run PROGRAM ARGUMENT...              another process

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <stdexcept>

#include "bench/graphs.h"
#include "bench/meter.h"
#include "bench/torch_graphs.h"
#include "tenon/analysis/dataflow.h"
#include "tenon/core.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/op_names.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/torch/reader.h"

namespace tenon::bench {
namespace {

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

template <class Range, class Projection = std::identity>
size_t IndexOf(const Range& all, std::string_view name, Projection name_of = {}) {
  const auto found = std::ranges::find(all, name, name_of);
  if (found == std::end(all)) throw std::runtime_error("unknown name " + std::string(name));
  return found - std::begin(all);
}

// The process ends at once, so that a count of all its instructions can be compared with another.
void ExitIfDone(size_t steps_left) {
  if (steps_left > 0) return;
  std::fflush(stdout);
  _exit(0);
}

// Each pass of "torch" is a step, since it needs those before it. Any other workload is one.
void MeasurePasses(Context& context, Topology topology, int64_t nodes, std::string_view name,
                   size_t steps_left) {
  // What loads on first use is no part of a graph's memory.
  Require(RunPasses(*GenerateGraph(context), "default").status());
  Meter meter;
  const bool is_torch = name == "torch";
  RunOptions options;
  TorchModel torch_model;
  std::unique_ptr<Module> module;
  std::string pipeline(kTorchPipeline);
  if (is_torch) {
    torch_model = MakeTorchModel(context, topology, nodes);
    module = torch::Read(context, std::exchange(torch_model.text, {})).value();
    options.Lend(torch_model.weights);
  } else {
    const Workload& workload = Workloads()[IndexOf(Workloads(), name, &Workload::name)];
    module = workload.MakeGraph(context, topology, nodes);
    pipeline = workload.pipeline(*module);
  }

  bool is_running = false;
  size_t edits = 0;
  options.before_pass = [&](const PassEvent&) {
    if (std::exchange(is_running, true)) return;
    meter.Start();
    ExitIfDone(steps_left);
  };
  options.after_pass = [&](const PassEvent& event) {
    edits += event.edits.size();
    if (!is_torch && event.position != event.total) return;
    absl::PrintF("{\"name\": \"%s\", %s, \"edits\": %d}\n",
                 is_torch ? std::string_view(event.step.pass->name) : name, meter.Read(),
                 std::exchange(edits, 0));
    is_running = false;
    ExitIfDone(--steps_left);
  };
  Require(RunPasses(*module, pipeline, options).status());
}

// Each run of the pass inserts a node at five new places, spread over the graph.
void MeasureEdits(Context& context, Topology topology, int64_t nodes) {
  constexpr size_t kRuns = 101;
  constexpr size_t kPlaces = 5;
  const auto module = GenerateGraph(context, {.topology = topology, .nodes = nodes});
  const std::vector<Node*> users = module->main().Walk(onnx::kSin).ToVector();
  size_t run = 0;
  context.registry().AddPass("edit", "Makes ten edits", [&](Graph&) {
    for (size_t place = 0; place < kPlaces; ++place) {
      Node& user = *users.at((place * kRuns + run) * users.size() / (kPlaces * kRuns));
      user.SetInput(0, Builder::Before(user).Emit(onnx::kNeg, {user.input()}));
    }
    ++run;
  });
  RunResult result =
      RunPasses(*module, absl::StrJoin(std::vector<std::string>(kRuns, "edit"), ","));
  Require(result.status());
  std::ranges::sort(result.statistics, {}, &PassStatistics::verify_seconds);
  const PassStatistics& median = result.statistics[kRuns / 2];
  absl::PrintF("{\"name\": \"edits\", \"seconds\": %.9f, \"edits\": %d}\n", median.verify_seconds,
               median.edits);
}

// The most nodes of Sin on a path from the inputs, or to the outputs.
struct SinesOnPath {
  using Fact = int;
  static int Join(int a, int b) { return std::max(a, b); }
  static int Unknown(const Value&) { return 0; }
  int Count(const Node& node, std::span<const int> beyond) const {
    const int most = beyond.empty() ? 0 : std::ranges::max(beyond);
    return std::min(limit, most + (node.Is(onnx::kSin) ? 1 : 0));
  }

  int limit = 0;
};
struct SinesBefore : SinesOnPath {
  int Forward(const Node& node, size_t, std::span<const int> in) const { return Count(node, in); }
};
struct SinesAfter : SinesOnPath {
  int Backward(const Node& node, size_t, std::span<const int> out) const {
    return Count(node, out);
  }
};

// Each Sin becomes a Cos. Where no loop calls for a limit, that changes every fact beyond it.
template <class Analysis>
void MeasureDataflow(Context& context, Topology topology, int64_t nodes) {
  const auto module = GenerateGraph(context, {.topology = topology, .nodes = nodes});
  Dataflow<Analysis> sines(*module, {{.limit = topology == Topology::kNested ? 3 : INT_MAX}});
  RuleSet rules;
  int64_t consulted = 0;
  rules.Add("consult", AnyOp(onnx::kSin), [&](Match& m) {
    sines(m.root().output());
    ++consulted;
    return m.Emit(onnx::kCos, {m.root().input()});
  });
  Meter meter;
  context.registry().AddPass(
      "consult", "Consults an analysis", [&](Graph& graph, PassContext& pass) {
        meter.Start();
        absl::Status status = Rewrite(graph, pass, rules);
        absl::PrintF("{\"name\": \"dataflow\", %s, \"edits\": %d}\n", meter.Read(), consulted);
        return status;
      });
  Require(RunPasses(*module, "consult").status());
}

void MeasureProcess(char** command) {
  Meter meter;
  meter.Start();
  pid_t child = 0;
  int status = 0;
  if (posix_spawn(&child, command[0], nullptr, nullptr, command, environ) != 0 ||
      waitpid(child, &status, 0) != child || status != 0) {
    throw std::runtime_error(std::string(command[0]) + " failed");
  }
  absl::PrintF("{\"name\": \"tenon opt\", %s}\n", meter.Read());
}

void Main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string& mode = words.at(0);
  if (mode == "run" && words.size() > 1) return MeasureProcess(argv + 2);
  const auto topology = static_cast<Topology>(IndexOf(kTopologyNames, words.at(1)));
  const int64_t nodes = std::stoll(words.at(2));
  Context context;
  Register(context.registry());
  if (mode == "edits") return MeasureEdits(context, topology, nodes);
  if (mode == "dataflow") {
    return words.at(3) == "forward" ? MeasureDataflow<SinesBefore>(context, topology, nodes)
                                    : MeasureDataflow<SinesAfter>(context, topology, nodes);
  }
  if (mode == "write") {
    const auto module = GenerateGraph(context, {.topology = topology, .nodes = nodes});
    return Require(onnx::Save(*module, words.at(3)));
  }
  if (mode != "passes") throw std::runtime_error("unknown mode " + mode);
  MeasurePasses(context, topology, nodes, words.at(3),
                words.size() > 4 ? std::stoul(words[4]) : SIZE_MAX);
}

}  // namespace
}  // namespace tenon::bench

int main(int argc, char** argv) {
  try {
    tenon::bench::Main(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
  }
}

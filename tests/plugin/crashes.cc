// Passes that crash or never end. Each does so only on a model that has a Tanh.

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <thread>

#include "tests/plugin/mistakes.h"

namespace tenon::mistakes {
namespace {

// NOLINTBEGIN(clang-analyzer-*): the faults are the point

// The graph's first input has no producer.
bool AsksNullProducer(const Graph& graph) { return graph.argument(0).producer()->Is(onnx::kNeg); }

size_t RecurseForever(const Node& node, size_t depth) {
  return node.is_erased() ? depth : 1 + RecurseForever(node, depth + 1);
}

void Spin() {
  std::fputs("spinning\n", stderr);
  for (std::atomic<bool> is_done = false; !is_done;) continue;
}

void ReadPastOwnFile() {
  const int file = memfd_create("empty", 0);
  const void* page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, file, 0);
  std::putchar(*static_cast<const char*>(page));
}

// Up to the end of the heap, and so over most of what Tenon has there.
void OverrunHeap(const Node& node) {
  for (char* byte = const_cast<char*>(node.module().context().registry().passes()[0]->name.data());;
       ++byte) {
    *byte = 'x';
  }
}

void AddFault(Registry& registry, const char* name, void (*fault)(Node&)) {
  registry.AddPass(name, "Faulty", [fault](Graph& graph) {
    for (Node& node : graph.Walk(onnx::kTanh)) {
      node.Annotate("seen", true);  // blame: last-edit
      fault(node);
    }
  });
}

// Has a fault of another place for the models without a Sigmoid.
void AbortInTwoPlaces(Node& node) {
  if (!node.graph().Walk(onnx::kSigmoid).ToVector().empty()) std::abort();
  std::terminate();
}

void AddFaultyRules(Registry& registry) {
  static constexpr Var x("x");
  const auto add = [&](const char* name, const RuleSet& rules) {
    registry.AddPass(name, "Faulty", [rules](Graph& graph, PassContext& pass) {
      return Rewrite(graph, pass, rules);
    });
  };
  RuleSet in_rewrite;
  const auto rewrite = [](Match& m) {
    return m.Emit(AsksNullProducer(m.root().graph()) ? onnx::kNeg : onnx::kAbs, {m[x]});
  };
  in_rewrite.Add("careless-rewrite", Op(onnx::kTanh, x), rewrite);  // blame: careless-rewrite
  add("crash-in-rule", in_rewrite);

  RuleSet in_guard;
  const Pattern guarded = Op(onnx::kTanh, x).Where([](const Value& value) {
    return AsksNullProducer(value.block().graph());
  });
  in_guard.Add("careless-guard", guarded, rewrite);  // blame: careless-guard
  add("crash-in-guard", in_guard);
}

void AddFaultyHooks(Registry& registry) {
  OpDef fragile{.inputs = {1, 1}, .outputs = {1, 1}};
  fragile.verify = [](const Node& node, Checker&) {
    if (node.annotations().Find("upset") != nullptr) AsksNullProducer(node.graph());
  };
  registry.AddOperator("acme::Fragile", fragile);
  registry.AddPass("upset-hook", "Makes a node on which a hook crashes", [](Graph& graph) {
    for (Node& node : graph.Walk(onnx::kTanh)) {
      node.SetOperator("acme::Fragile");
      node.Annotate("upset", true);  // blame: upset-hook
    }
  });
  OpDef brittle{.inputs = {1, 1}, .outputs = {1, 1}};
  brittle.infer = [](const Node&, Inference&) { std::abort(); };
  registry.AddOperator("acme::Brittle", brittle);
}

}  // namespace

void AddCrashes(Registry& registry) {
  AddFault(registry, "null-producer", [](Node& node) { AsksNullProducer(node.graph()); });
  AddFault(registry, "abort", [](Node&) { std::abort(); });
  AddFault(registry, "terminate", [](Node&) { std::terminate(); });
  AddFault(registry, "recurse", [](Node& node) { RecurseForever(node, 0); });
  // Not every processor traps on these.
  AddFault(registry, "divide", [](Node&) { std::raise(SIGFPE); });
  AddFault(registry, "trap", [](Node&) { std::raise(SIGILL); });
  AddFault(registry, "bus-error", [](Node&) { ReadPastOwnFile(); });
  AddFault(registry, "overrun", [](Node& node) { OverrunHeap(node); });
  AddFault(registry, "crash-on-thread",
           [](Node& node) { std::thread([&] { AsksNullProducer(node.graph()); }).join(); });
  AddFault(registry, "two-aborts", AbortInTwoPlaces);
  AddFault(registry, "spin", [](Node&) { Spin(); });
  AddFault(registry, "walk-forever", [](Node& node) {
    while (!node.graph().Walk().ToVector().empty()) node.graph().nodes().ToVector();
  });
  AddFaultyRules(registry);
  AddFaultyHooks(registry);
}

// NOLINTEND(clang-analyzer-*)

}  // namespace tenon::mistakes

// Runs a pass on a dialect of its own, with tenon::core and nothing else of Tenon's.

#include <iostream>

#include "tenon/core.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/text/text.h"

using namespace tenon;

int main() try {
  static constexpr OpName kCopy("toy::Copy");
  Context context;
  context.registry().AddPass("drop-copies", "Removes copies", [](Graph& graph) {
    for (Node& node : graph.Walk(kCopy)) node.ReplaceWith({node.input()});
  });
  const auto module = Parse(context, R"(graph (%x: f32[2]) {
    %copy = toy::Copy(%x)
    %y = toy::Square(%copy)
    return %y
  })")
                          .value();
  const RunResult run = RunPasses(*module, "drop-copies");
  const std::string text = Print(*module);
  std::cout << run.status() << "\n" << text;
  return run.ok() && text.find("toy::Square(%x)") != std::string::npos ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

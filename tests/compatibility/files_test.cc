// Files that a release wrote open whole in every later one. Never edit those in release1/.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <cmath>

#include "tenon/debug/reproducer.h"
#include "tenon/support/file.h"
#include "tenon/text/text.h"

namespace tenon {
namespace {

std::string TextOf(const std::string& name) {
  return std::string(InputFile::Open("tests/compatibility/release1/" + name).value()->bytes());
}

std::unique_ptr<Module> Open(Context& context, const std::string& name) {
  auto module = Parse(context, TextOf(name), name);
  REQUIRE(module.status() == absl::OkStatus());
  return *std::move(module);
}

TEST_CASE("The whole grammar of release 1 is read, and nothing of it is lost") {
  Context context;
  const auto module = Open(context, GENERATE("grammar.tir", "printed.tir"));
  CHECK(Print(*module) == TextOf("printed.tir"));

  // The printer could agree with a parser that had changed what a spelling means.
  const Graph& graph = module->main();
  CHECK(graph.input_ports()[0].name == "in");
  CHECK(graph.input_ports()[1].default_value == Tensor::Vector<float>({1, 2}));
  CHECK(graph.first()->name() == OpName("com.acme", "Split", "v2"));
  CHECK(graph.first()->next()->output().name() == "a\"b\\\x1b\n\t");
  const Node& tensors = *graph.last();
  CHECK(tensors.attribute("rows") == Tensor::Of<float>({2, 2}, {1, 2, 3, 4}));
  CHECK(tensors.attribute("bytes").AsList()[0] == Tensor::Vector<float>({1, 2}));
  CHECK(tensors.attribute("repeated").AsList()[1].AsTensor().IntAt(80) == 3);
  CHECK(tensors.attribute("signed").AsList()[1].AsTensor().ToInts() == Shape{-8, 7, 0});
  const std::vector<Attribute>& floats = tensors.previous()->attribute("floats").AsList();
  CHECK(std::signbit(floats[2].AsFloat()));
  CHECK(floats[6].AsFloat() == 0.1F);
  CHECK(module->FindFunction({"local", "f", "overload"})->parameters().size() == 2);
}

TEST_CASE("A reproducer of release 1 keeps its graph and each of its settings") {
  Context context;
  const auto module = Open(context, "reproducer.tir");
  const debug::Reproducer reproducer = debug::TakeReproducer(*module).value().value();
  CHECK(reproducer.passes == "erf-to-tanh");
  CHECK(reproducer.verify == VerifyMode::kFull);
  CHECK(reproducer.skip == std::vector<std::string>{"gelu"});
  CHECK(reproducer.plugins == std::vector<std::string>{"build/release/examples/faulty_passes.so"});
  CHECK(reproducer.fold_budget.bytes == 65536);
  CHECK(reproducer.fold_budget.work == 1000000);
  CHECK(reproducer.tolerance.relative == 1e-3);
  CHECK(reproducer.tolerance.absolute == 1e-4);
  CHECK(reproducer.check_inputs.value().at("x").AsTensor().shape() == Shape{2, 5, 4});
  CHECK(debug::PrintReproducer(*module, reproducer) == TextOf("reproducer.tir"));
}

}  // namespace
}  // namespace tenon

#include "tenon/testing/generator.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/onnx/claims.h"
#include "tenon/onnx/op_names.h"
#include "tenon/verify/verifier.h"
#include "tests/debug/fixture.h"

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;
using debug::Fixture;
using debug::Verdict;

Topology EachTopology() {
  using enum Topology;
  return GENERATE(kChain, kFanOut, kRandomDag, kNested);
}

int64_t CountNodes(const Module& module) { return std::ssize(module.main().Walk().ToVector()); }

TEST_CASE_METHOD(Fixture, "a generated graph is valid, and of the size asked") {
  const Topology topology = EachTopology();
  for (const int64_t nodes : {-1, 0, 1, 10, 100, 5000}) {
    CAPTURE(topology, nodes);
    const auto module = GenerateGraph(context, {.topology = topology, .nodes = nodes});
    CHECK(Verify(*module).empty());
    CHECK(CountNodes(*module) >= nodes);
    CHECK(CountNodes(*module) <= nodes + 25);
  }
}

TEST_CASE_METHOD(Fixture, "the seed decides a generated graph") {
  const Topology topology = EachTopology();
  const auto text = [&](uint64_t seed) {
    return Print(*GenerateGraph(context, {.topology = topology, .seed = seed}));
  };
  CHECK(text(1) == text(1));
  CHECK(text(1) != text(2));
}

TEST_CASE_METHOD(Fixture, "a generated graph holds work for each pass, and is mostly live") {
  const Topology topology = EachTopology();
  const auto module = GenerateGraph(context, {.topology = topology, .nodes = 2000});
  for (const char* pass : {"dce", "cse", "fold", "peephole"}) {
    CAPTURE(topology, pass);
    const int64_t before = CountNodes(*module);
    REQUIRE(RunPasses(*module, pass).ok());
    CHECK(CountNodes(*module) < before - 40);
  }
  CHECK(CountNodes(*module) > 500);
}

TEST_CASE_METHOD(Fixture, "the default pipeline keeps the results of generated graphs") {
  const Topology topology = EachTopology();
  for (uint64_t seed = 0; seed < 5; ++seed) {
    const auto module = GenerateGraph(context, {.topology = topology, .nodes = 200, .seed = seed});
    const debug::CheckedRun checked = Check(*module, "default");
    CAPTURE(topology, seed, checked.run.status().message(), checked.check.summary);
    CHECK(checked.check.verdict == Verdict::kSame);
  }
}

TEST_CASE_METHOD(Fixture, "a motif exposes a wrong rule") {
  const Topology topology = EachTopology();
  constexpr Var x{"x"};
  context.registry().rules("peephole").Add("wrong", Op(onnx::kCos, x), [=](Match& m) {
    return m[x];
  });
  const Motif cosine = [](Builder& b, Value& x, Value&) { return b.Emit(onnx::kCos, {x}); };
  const auto module = GenerateGraph(context, {.topology = topology, .motifs = {cosine}});
  CHECK(Check(*module, "peephole").check.verdict == Verdict::kDifferent);
}

TEST_CASE_METHOD(Fixture, "a motif may use an unknown operator") {
  const Motif marker = [](Builder& b, Value& x, Value&) { return b.Emit("acme::Marker", {x}); };
  const auto module = GenerateGraph(context, {.topology = EachTopology(), .motifs = {marker}});
  const auto read = onnx::LoadBytes(context, onnx::Serialize(*module).value());
  REQUIRE(read.ok());
  const std::vector<Node*> markers = (*read)->main().Walk("acme::Marker").ToVector();
  CHECK(markers.size() > 10);
  onnx::Assume(**read, {.declared_shapes = true});
  for (const Node* node : markers) CHECK(ToString(node->output().type()) == "f32[batch,8]");
}

TEST_CASE_METHOD(Fixture, "the generator says how it was misused") {
  const Motif shape = [](Builder& b, Value& x, Value&) { return b.Emit(onnx::kShape, {x}); };
  CHECK_THROWS_WITH(GenerateGraph(context, {.motifs = {shape}}),
                    ContainsSubstring("motif 0 gives i64[2], not f32[batch,8]"));
  Context bare;
  CHECK_THROWS_WITH(GenerateGraph(bare), ContainsSubstring("call onnx::Register first"));
}

}  // namespace
}  // namespace tenon

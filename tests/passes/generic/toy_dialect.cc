#include "tests/passes/generic/toy_dialect.h"

#include <absl/strings/str_replace.h>
#include <catch2/catch_test_macros.hpp>

#include <algorithm>

#include "tenon/ir/loop_def.h"
#include "tenon/passes/passes.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::toy {
namespace {

void LikeFirstInput(const Node&, Inference& inference) {
  inference.SetOutput(0, inference.input(0));
}

OpDef Arithmetic(size_t inputs, int64_t (*compute)(int64_t, int64_t)) {
  OpDef def{.inputs = {inputs, inputs}, .outputs = {1, 1}, .infer = LikeFirstInput};
  def.verify = [](const Node& node, Checker& checker) {
    if (!Agree(node.input().type(), node.input(node.num_inputs() - 1).type())) {
      checker.Fail("the operands differ in type");
    }
  };
  def.fold = [compute](const Node&, Folding& folding) {
    if (folding.input(0).kind() != AttributeKind::kInt) return folding.Decline("no int");
    folding.SetOutput(0, compute(folding.input(0).AsInt(), folding.inputs().back().AsInt()));
  };
  return def;
}

void AddArithmetic(Registry& registry) {
  OpDef add = Arithmetic(2, [](int64_t a, int64_t b) { return a + b; });
  add.commutative = true;
  registry.AddOperator("add", add);
  registry.AddOperator("neg", Arithmetic(1, [](int64_t a, int64_t) { return -a; }));
  OpDef sub = Arithmetic(2, [](int64_t a, int64_t b) { return a - b; });
  sub.expand = [](const Node& node, Builder& builder) {
    return std::vector<Value*>{
        builder.Emit("add", {node.input(0), builder.Emit("neg", {node.input(1)})})};
  };
  registry.AddOperator("sub", sub);
  OpDef twice = Arithmetic(1, [](int64_t a, int64_t) { return 2 * a; });
  twice.expand = [](const Node& node, Builder& builder) {
    return std::vector<Value*>{
        builder.Emit("sub", {node.input(), builder.Emit("neg", {node.input()})})};
  };
  registry.AddOperator("twice", twice);
  registry.AddOperator("mix", {});
  registry.AddOperator("cast", {.inputs = {1, 1}, .outputs = {1, 1}});
  OpDef dot{.inputs = {2, 2}, .outputs = {1, 1}};
  dot.multiply_adds = [](const Node& node) { return node.input().type().num_elements(); };
  registry.AddOperator("dot", dot);
}

std::shared_ptr<const LoopDef> CountedTrips() {
  LoopDef def;
  def.max_trips = [](const Node& loop) -> std::optional<int64_t> {
    const Attribute* count = loop.input(0).constant();
    if (count == nullptr) return std::nullopt;
    return std::clamp<int64_t>(count->AsInt(), 0, 3);
  };
  def.argument = [](const Node&, Builder& builder, size_t, const Trip& trip) -> Value* {
    return builder.Constant(trip.index);
  };
  def.cannot_fail = [](const Node& node) { return node.Is("add") || node.Is("neg"); };
  return std::make_shared<const LoopDef>(def);
}

std::shared_ptr<const LoopDef> TripsOverList() {
  LoopDef def;
  def.max_trips = [](const Node& scan) -> std::optional<int64_t> {
    const Node* list = scan.input(scan.num_inputs() - 1).ProducedBy("list");
    if (list == nullptr) return std::nullopt;
    return list->num_inputs();
  };
  def.argument = [](const Node& scan, Builder&, size_t index, const Trip& trip) {
    return scan.input(index).producer()->input_slot(trip.index);
  };
  def.stack = [](const Node&, Builder& builder, size_t, std::span<Value* const> items) -> Value* {
    return builder.Emit("list", items);
  };
  return std::make_shared<const LoopDef>(def);
}

void AddControlFlow(Registry& registry) {
  OpDef branch{.inputs = {1, 1}};
  branch.block_signature = [](const Node&) {
    return BlockSignature{.blocks = 2, .leading_inputs = 1};
  };
  branch.taken_block = [](const Node& node) -> std::optional<size_t> {
    const Attribute* condition = node.input().constant();
    if (condition == nullptr) return std::nullopt;
    return condition->AsInt() > 0 ? 0 : 1;
  };
  registry.AddOperator("if", branch);
  branch.outputs.min = 1;
  registry.AddOperator("pick", branch);

  OpDef loop{.inputs = {1}, .loop = CountedTrips()};
  loop.block_signature = [](const Node&) {
    return BlockSignature{.is_loop = true, .leading_inputs = 1, .leading_arguments = 1};
  };
  loop.infer_arguments = [](const Node&, Inference& inference) {
    inference.SetArgument(0, inference.context().SimpleType(TypeKind::kInt));
  };
  registry.AddOperator("loop", loop);

  registry.AddOperator("scope", {.block_signature = [](const Node& node) {
                         return BlockSignature{.passed = node.num_inputs()};
                       }});
  registry.AddOperator("island", {.isolated = true, .block_signature = [](const Node& node) {
                                    return BlockSignature{.passed = node.num_inputs()};
                                  }});
  registry.AddOperator(
      "apply", {.block_signature = [](const Node&) { return BlockSignature{.passed = 1}; }});
  registry.AddOperator("scan", {.block_signature =
                                    [](const Node&) {
                                      return BlockSignature{
                                          .is_loop = true, .passed = 1, .fixed_yields = true};
                                    },
                                .loop = TripsOverList()});
}

}  // namespace

std::string Text(const Module& module) { return Print(module, {.locations = false}); }

Toy::Toy() {
  Registry& all = registry();
  RegisterGenericPasses(all);
  for (const char* name : {"const", "literal"}) {
    all.AddOperator(name, {.inputs = {0, 0}, .outputs = {1, 1}, .role = Role::kConstant});
  }
  all.SetConstantOperator("const");
  AddArithmetic(all);
  AddControlFlow(all);
  all.AddOperator("random", {.effects = Effects::kRandom});
  all.AddOperator("print", {.effects = Effects::kObservable});
  all.AddOperator("pack", {.outputs = {1, 1}, .role = Role::kTuplePack});
  all.AddOperator("unpack", {.inputs = {1, 1}, .role = Role::kTupleUnpack});
  all.AddOperator("get", {.inputs = {1, 2}, .outputs = {1, 1}, .role = Role::kTupleGet});
  all.AddOperator("list", {.outputs = {1, 1}, .role = Role::kListPack});
  all.AddOperator("view", {.aliased_inputs = 1, .infer = LikeFirstInput});
  for (const char* name : {"append", "store"}) {
    all.AddOperator(name, {.effects = Effects::kObservable, .written_inputs = 1});
  }
}

Module& Toy::Read(std::string_view text) {
  absl::StatusOr<std::unique_ptr<Module>> parsed =
      Parse(context_, absl::StrReplaceAll(text, {{"  ", "\n"}}));
  INFO(parsed.status().message());
  REQUIRE(parsed.ok());
  Module& module = *modules_.emplace_back(*std::move(parsed));
  for (Graph* graph : module.graphs()) InferTypes(*graph);
  for (const Violation& violation : Verify(module)) FAIL(Format(Describe(violation)));
  return module;
}

std::string Toy::Normalized(std::string_view text) { return Text(Read(text)); }

void Toy::Expect(std::string_view pipeline, std::string_view before, std::string_view after) {
  Module& module = Read(before);
  Run(module, pipeline);
  CHECK(Text(module) == Normalized(after));
  for (const PassStatistics& pass : Run(module, pipeline).statistics) CHECK(pass.edits == 0);
}

void Toy::ExpectUnchanged(std::string_view pipeline, std::string_view text) {
  Module& module = Read(text);
  const RunResult result = Run(module, pipeline);
  INFO(Text(module));
  for (const PassStatistics& pass : result.statistics) CHECK(pass.edits == 0);
}

std::string Toy::Refusal(std::string_view pipeline, std::string_view text) {
  Module& module = Read(text);
  const std::string before = Print(module);
  const RunResult result = RunPasses(module, pipeline);
  INFO(Messages(result));
  CHECK(result.outcome == RunOutcome::kInvalidInput);
  CHECK(Print(module) == before);
  return Messages(result);
}

RunResult Run(Module& module, std::string_view pipeline) {
  RunResult result = RunPasses(module, pipeline, {.verify = VerifyMode::kFull});
  INFO(Messages(result));
  REQUIRE(result.ok());
  return result;
}

std::string Messages(const RunResult& result) {
  std::string text;
  for (const Diagnostic& diagnostic : result.diagnostics) text += Format(diagnostic);
  return text;
}

Value& Named(const Graph& graph, std::string_view name) {
  std::vector<const Node*> definers = {&graph.boundary()};
  for (const Node& node : graph.Walk()) {
    definers.push_back(&node);
    for (const Block& block : node.children()) definers.push_back(&block.boundary());
  }
  for (const Node* node : definers) {
    for (Value& value : node->outputs()) {
      if (value.name() == name) return value;
    }
  }
  throw IrError("no value is named " + std::string(name));
}

std::vector<Node*> Producers(const Graph& graph, std::initializer_list<std::string_view> names) {
  std::vector<Node*> nodes;
  for (const std::string_view name : names) nodes.push_back(Named(graph, name).producer());
  return nodes;
}

}  // namespace tenon::toy

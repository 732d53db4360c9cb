#include "tenon/analysis/dataflow.h"

#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <bit>
#include <set>

#include "tenon/passes/partition.h"
#include "tests/core/analysis/random_editor.h"
#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy::flow {
namespace {

using Catch::Matchers::ContainsSubstring;

// Whether a value depends on the model's inputs.
struct FromInput {
  using Fact = bool;
  static bool Join(bool a, bool b) { return a || b; }
  static bool Unknown(const Value&) { return true; }
  static bool Steer(bool condition) { return condition; }
  static bool Forward(const Node&, size_t, std::span<const bool> inputs) {
    return std::ranges::count(inputs, true) != 0;
  }
};

// The names of what a value is made from, or goes into. `neg` lets nothing through.
struct Names {
  using Fact = std::set<std::string>;
  static Fact Join(Fact a, const Fact& b) {
    a.insert(b.begin(), b.end());
    return a;
  }
  static Fact Unknown(const Value&) { return {"?"}; }
  static Fact AtPort(const Value& value) { return {std::string(value.name())}; }
  static Fact Through(const Node& node, std::span<const Fact> facts) {
    Fact all;
    for (const Fact& fact : facts) all = Join(all, fact);
    return node.Is("neg") ? Fact() : all;
  }
};
struct Origins : Names {
  static Fact Forward(const Node& node, size_t, std::span<const Fact> in) {
    return Through(node, in);
  }
};
struct SteeredOrigins : Origins {
  static Fact Regroup(const Fact& fact) { return fact; }
  static Fact Steer(const Fact& fact) { return fact; }
};
struct Goals : Names {
  static Fact Backward(const Node& node, size_t, std::span<const Fact> out) {
    return Through(node, out);
  }
};

template <class Analysis>
std::string Spelt(const Graph& graph, std::string_view name) {
  std::string text;
  for (const std::string& each : FactOf<Analysis>(Named(graph, name))) text += each;
  return text;
}

TEST_CASE_METHOD(Toy, "Dataflow follows lanes, captures and the trips of a loop") {
  const Graph& graph = Read(R"(graph (%n: int, %x: int, %y: int, %z: int) {
      %a, %b, %c = loop(%n, %x, %y, %y) (%i, %p, %q, %r) { %s = add(%r, %z)  yield %q, %s, %r }
      %d, %e = if(%n) () { yield %x, %y } () { %t = neg(%z)  yield %t, %z }
      %f = island(%x) (%u) { yield %u }
      return %a, %d, %f })")
                           .main();
  CHECK(Spelt<Origins>(graph, "a") == "xyz");
  CHECK(Spelt<Origins>(graph, "q") == "yz");
  CHECK(Spelt<Origins>(graph, "c") == "y");
  CHECK(Spelt<Origins>(graph, "i") == "?");
  CHECK(Spelt<Origins>(graph, "d") == "x");
  CHECK(Spelt<Origins>(graph, "e") == "yz");
  CHECK(Spelt<Origins>(graph, "f") == "x");
  CHECK(Spelt<SteeredOrigins>(graph, "c") == "ny");
  CHECK(Spelt<SteeredOrigins>(graph, "d") == "nx");
  CHECK(Spelt<Goals>(graph, "x") == "adf");
  CHECK(Spelt<Goals>(graph, "z") == "a");
  CHECK(Spelt<Goals>(graph, "n") == "?");
  CHECK(Spelt<Goals>(graph, "e").empty());
}

TEST_CASE_METHOD(Toy, "Dataflow assumes nothing of slices, stacks and unknown blocks") {
  const Graph& graph = Read(R"(graph (%x: int, %y: int, %z: int) {
      %stack = scan(%x) (%slice) { yield %slice }
      %o = acme::Mystery(%y) (%m) { %k = add(%z, %z)  yield %k }
      return %stack, %o })")
                           .main();
  CHECK(Spelt<Origins>(graph, "slice") == "?");
  CHECK(Spelt<Origins>(graph, "stack") == "?");
  CHECK(Spelt<SteeredOrigins>(graph, "stack") == "x");
  CHECK(Spelt<Origins>(graph, "m") == "?");
  CHECK(Spelt<Origins>(graph, "o") == "?");
  CHECK(Spelt<Origins>(graph, "k") == "z");
  for (const char* name : {"x", "y", "z"}) CHECK(Spelt<Goals>(graph, name) == "?");
}

TEST_CASE_METHOD(Toy, "Dataflow joins the calls of a function, as they come and go") {
  Module& module = Read(R"(graph (%x: int, %y: int) { %u = f(%x, %y)  %v = f(%y, %y)  return %u }
      function f (%a, %b) { %s = add(%a, %a)  return %s })");
  const Graph& graph = module.main();
  CHECK(Spelt<Origins>(graph, "u") == "xy");
  CHECK(Spelt<Goals>(graph, "y") == "u");
  Named(graph, "v").producer()->Erase();
  CHECK(Spelt<Origins>(graph, "u") == "x");
  CHECK(Spelt<Goals>(graph, "y").empty());
}

TEST_CASE_METHOD(Toy, "A fact does not keep itself alive in a loop") {
  Module& module = Read(R"(graph (%x: int) { %k = const() {value = 1}
      %y = loop(%k, %k) (%i, %p) { %s = add(%p, %x)  yield %s }
      return %y })");
  const Value& y = Named(module.main(), "y");
  CHECK(FactOf<FromInput>(y));
  Savepoint trial(module);
  Named(module.main(), "s").producer()->SetInput(1, Named(module.main(), "k"));
  CHECK_FALSE(FactOf<FromInput>(y));
  trial.Rollback();
  CHECK(FactOf<FromInput>(y));
}

TEST_CASE_METHOD(Toy, "A rule consults an analysis in mid-rewrite, and declines") {
  Module& module = Read("graph (%x: int) { %a = neg(%x)  %b = twice(%a)  return %b }");
  const Value& b = Named(module.main(), "b");
  std::vector<bool> seen;
  registry().rules("peephole").Add("try", AnyOp("neg"), [&](Match& m) {
    seen.push_back(FactOf<FromInput>(b));
    m.root().SetInput(0, m.Constant(1));
    seen.push_back(FactOf<FromInput>(b));
    return nullptr;
  });
  Run(module, "peephole,peephole");
  CHECK(seen == std::vector{true, false, true, false});
}

// Whether a value is made straight from a constant.
struct ReadsConstant {
  using Fact = bool;
  static bool Join(bool a, bool b) { return a || b; }
  static bool Unknown(const Value&) { return false; }
  static bool Forward(const Node& node, size_t, std::span<const bool>) {
    return node.num_inputs() != 0 && node.input().constant() != nullptr;
  }
};

TEST_CASE_METHOD(Toy, "Dataflow forgets what it saw while an operand was erased") {
  Module& module = Read("graph (%x: int) { %k = const() {value = 1}  %y = neg(%k)  return %y }");
  const Value& y = module.main().result();
  Node& constant = *module.main().first();
  for (const bool erases_node : {true, false}) {
    Dataflow<ReadsConstant> reads_constant(module);
    Savepoint trial(module);
    erases_node ? constant.Erase() : constant.EraseOutput(0);
    CHECK_FALSE(reads_constant(y));
    trial.Rollback();
    CHECK(reads_constant(y));
  }
}

TEST_CASE_METHOD(Toy, "Dataflow catches up with more edits than there are nodes") {
  const Graph& graph = Read("graph (%x: int, %y: int) { %z = twice(%x)  return %z }").main();
  CHECK(Spelt<Goals>(graph, "x") + Spelt<Goals>(graph, "y") == "z");
  for (int i = 1; i < 100; ++i) graph.first()->SetInput(0, graph.argument(i % 2));
  CHECK(Spelt<Goals>(graph, "x").empty());
  CHECK(Spelt<Goals>(graph, "y") == "z");
}

// The most nodes of `neg` on a path.
struct Depth {
  using Fact = int;
  static int Join(int a, int b) { return std::max(a, b); }
  static int Unknown(const Value&) { return 0; }
  int Count(const Node& node, std::span<const int> beyond) {
    if (calls != nullptr) ++*calls;
    const int most = beyond.empty() ? 0 : std::ranges::max(beyond);
    return std::min(limit, most + (node.Is("neg") ? 1 : 0));
  }

  int limit = 1 << 30;
  int64_t* calls = nullptr;
};
struct DepthBefore : Depth {
  int Forward(const Node& node, size_t, std::span<const int> in) { return Count(node, in); }
};
struct DepthAfter : Depth {
  int Backward(const Node& node, size_t, std::span<const int> out) { return Count(node, out); }
};
struct TallDepth : DepthBefore {
  static constexpr size_t kHeight = 300;
};
struct AsksItself : Depth {
  static int Forward(const Node& node, size_t, std::span<const int>) {
    return FactOf<AsksItself>(node.input());
  }
};

TEST_CASE_METHOD(Toy, "Dataflow says why it has no answer") {
  const char* text =
      "graph (%x: int) { %y = loop(%x, %x) (%i, %p) { %s = neg(%p)  yield %s }  return %y }";
  Module& module = Read(text);
  const Value& y = Named(module.main(), "y");
  Value& s = Named(module.main(), "s");
  CHECK_THROWS_WITH(FactOf<DepthBefore>(y), ContainsSubstring("does not settle: the fact of %"));
  CHECK(Dataflow<TallDepth>(module, {{{.limit = 200}}})(y) == 200);
  CHECK_THROWS_WITH(FactOf<AsksItself>(y), ContainsSubstring("asks for its own facts"));
  CHECK_THROWS_WITH(Dataflow<DepthBefore>(Read(text))(y), ContainsSubstring("another module"));

  s.producer()->SetInput(0, s);
  CHECK_THROWS_WITH(FactOf<DepthBefore>(y), ContainsSubstring("%s depends on itself"));
  s.producer()->SetInput(0, module.main().argument());
  CHECK(FactOf<DepthBefore>(y) == 1);
  s.producer()->ReplaceWith({module.main().argument()});
  CHECK(FactOf<DepthBefore>(y) == 0);
  CHECK_THROWS_WITH(FactOf<DepthBefore>(s), ContainsSubstring("after it was erased"));
}

TEST_CASE_METHOD(Toy, "A solver may outlive its module") {
  auto module = std::make_unique<Module>(context());
  Dataflow<FromInput> from_input(*module);
  CHECK(from_input(module->main().AddInput("x", {})));
  module.reset();
}

// Sets of bits, which each node moves, adds to and takes from by all that it may read.
struct Bits {
  using Fact = uint8_t;
  static Fact Join(Fact a, Fact b) { return a | b; }
  static Fact Bit(size_t seed) { return 1 << seed % 8; }
  static Fact Unknown(const Value& value) { return Bit(value.id()); }
  static Fact AtPort(const Value& value) { return Bit(value.id() + value.name().size()); }
  static Fact Regroup(Fact fact) { return fact >> 1; }
  static Fact Steer(Fact fact) { return fact & 1; }
  static bool Reads(const Node& node, size_t) { return !node.Is("get"); }
  static Fact Mix(const Node& node, size_t index, std::span<const Fact> facts) {
    size_t seed = node.name().name()[0] + index + node.attributes().size() + node.num_outputs();
    for (const Value* input : node.inputs()) {
      if (input == nullptr || input->is_erased()) continue;
      const Attribute* constant = input->constant();
      const bool is_int = constant != nullptr && constant->kind() == AttributeKind::kInt;
      seed =
          3 * seed + static_cast<size_t>(input->type().kind()) + (is_int ? constant->AsInt() : 7);
    }
    Fact all = seed % 3 == 0 ? Bit(seed / 3) : 0;
    for (size_t i = 0; i < facts.size(); ++i) all |= std::rotl(facts[i], (seed + i) % 2);
    return all & ~Bit(seed / 2);
  }
};
struct BitsBefore : Bits {
  static Fact Forward(const Node& node, size_t i, std::span<const Fact> in) {
    return Mix(node, i, in);
  }
};
struct BitsAfter : Bits {
  static Fact Backward(const Node& node, size_t i, std::span<const Fact> out) {
    return Mix(node, i, out);
  }
};

std::vector<Value*> AllValues(const Module& module) {
  std::vector<Value*> values;
  const auto add = [&](const Node& node) {
    for (Value& value : node.outputs()) values.push_back(&value);
  };
  for (const Graph* graph : module.graphs()) {
    add(graph->boundary());
    for (const Node& node : graph->Walk()) {
      add(node);
      for (const Block& block : node.children()) add(block.boundary());
    }
  }
  return values;
}

// It asks for few values or for all, so that edits meet facts both known and stale.
template <class Analysis>
bool EqualsFresh(const Module& module, std::mt19937& random) {
  Dataflow<Analysis> fresh(module);
  const size_t one_in = random() % 2 == 0 ? 1 : 20;
  std::vector<Value*> values = AllValues(module);
  if (random() % 2 == 0) std::ranges::shuffle(values, random);
  return std::ranges::all_of(values, [&](const Value* value) {
    return random() % one_in != 0 || FactOf<Analysis>(*value) == fresh(*value);
  });
}

// An edit that keeps a program of ints valid, and may add a call.
void Rewire(Module& module, std::mt19937& random) {
  std::vector<Value*> ints = AllValues(module);
  std::erase_if(ints, [](const Value* value) { return value->type().kind() != TypeKind::kInt; });
  Value& value = *ints[random() % ints.size()];
  if (!value.has_uses()) return;
  Node& user = value.uses().begin()->user();
  const size_t input = value.uses().begin()->index();
  if (user.Is("get")) return;
  std::erase_if(ints, [&](const Value* other) { return !user.CanSee(*other); });
  Value* other = ints[random() % ints.size()];
  if (random() % 3 == 0 && user.graph().is_main() && module.FindFunction("shared") != nullptr) {
    other = &Builder::Before(user).Create("shared", {other, value}, {}, value.type()).output();
  }
  user.SetInput(input, other);
}

TEST_CASE_METHOD(Toy, "An updated analysis equals a fresh one", "[property]") {
  int compared = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    // Repairs wait only in a module without functions.
    Module& module = Read(seed % 4 == 1 ? "graph () { return }" : R"(graph () { return }
        function shared (%p: int, %q: int) { %s = sub(%p, %q)  return %s })");
    std::mt19937 random(seed);
    BuildRandomProgram(module, random);
    if (seed % 2 == 0) {
      REQUIRE(Partition(module.main(), [&](const Node&) { return random() % 3 == 0; }).ok());
    }
    // A wide node, and a value with many uses.
    std::vector<Value*> operands(40, &module.main().argument(0));
    for (size_t i = 0; i < operands.size(); i += 3) operands[i] = &module.main().argument(1);
    Node& wide = Builder::AtEnd(module.main()).Create("mix", operands, {}, operands[0]->type());
    module.main().AddOutput("wide", wide.output());
    const auto compare = [&] {
      ++compared;
      REQUIRE(EqualsFresh<BitsBefore>(module, random));
      REQUIRE(EqualsFresh<BitsAfter>(module, random));
    };
    RandomEditor editor(module, random);
    for (int round = 0; round < 12; ++round) {
      INFO("seed " << seed << ", round " << round);
      Rewire(module, random);
      compare();
      Savepoint start(module);
      for (size_t edits = 1 + random() % 2; edits > 0; --edits) editor.Edit();
      const bool is_valid = VerifyChanges(start).empty();
      if (is_valid) {
        compare();
      } else {
        // Whatever it says of a broken graph must leave no trace.
        try {
          EqualsFresh<BitsBefore>(module, random);
          EqualsFresh<BitsAfter>(module, random);
        } catch (const IrError& error) {
          REQUIRE_THAT(error.what(), ContainsSubstring("needs a valid graph"));
        }
      }
      if (!is_valid || random() % 2 == 0) start.Rollback();
    }
    Run(module, seed % 3 == 0 ? "inline-functions,cse" : "cse,dce");
    compare();
  }
  CHECK(compared > 900);
}

enum class Chain : uint8_t { kPlain, kInLoop, kOfCalls, kTapped };

// The transfers that it takes to turn each `neg` of a chain into a `twice`, asking after each.
template <class Analysis>
int64_t CountTransfers(Toy& toy, Chain chain, int steps, bool goes_up, bool asks_at_ends) {
  Module& module =
      toy.Read("graph (%x: int) { return }  function f (%a) { %r = mix(%a)  return %r }");
  Graph& graph = module.main();
  Value& x = graph.argument();
  Builder builder = Builder::AtEnd(graph);
  Value* last = &x;
  Node* loop = nullptr;
  if (chain == Chain::kInLoop) {
    loop = &builder.Create("loop", {x, x}, {}, x.type());
    loop->AppendBlock().AppendArgument(x.type());
    last = &loop->child().AppendArgument(x.type());
    builder = Builder::AtEnd(loop->child());
  }
  std::vector<Node*> negs;
  std::vector<Value*> taps;
  for (int i = 0; i < steps; ++i) {
    taps.push_back(builder.Emit("neg", {last}));
    negs.push_back(taps.back()->producer());
    last = builder.Emit("add", {taps.back(), x});
    if (chain == Chain::kOfCalls) last = &builder.Create("f", {last}, {}, x.type()).output();
  }
  if (loop != nullptr) loop->child().AppendResult(*std::exchange(last, &loop->output()));
  graph.AddOutput("y", *last);
  if (chain == Chain::kTapped) graph.AddOutput("taps", builder.Emit("mix", taps));

  // Without a limit each edit changes all facts beyond it, which no solver could tell at the ends.
  int64_t calls = 0;
  const bool has_limit = asks_at_ends || chain == Chain::kInLoop || chain == Chain::kOfCalls;
  Dataflow<Analysis> depth(module, {{.limit = has_limit ? 2 : steps, .calls = &calls}});
  CHECK(std::max(depth(x), depth(*last)) == (has_limit ? 2 : steps));
  if (goes_up) std::ranges::reverse(negs);
  for (Node* neg : negs) {
    if (asks_at_ends) {
      neg->ReplaceWith({Builder::Before(*neg).Emit("neg", {neg->input()})});
      depth(x);
      depth(*last);
    } else {
      Value& twice = Builder::Before(*neg).Emit("twice", {neg->input()});
      neg->ReplaceWith({twice});
      depth(twice);
    }
  }
  CHECK(std::max(depth(x), depth(*last)) == (asks_at_ends ? 2 : 0));
  return calls;
}

TEST_CASE_METHOD(Toy, "Editing and consulting along a chain takes a few transfers for each step") {
  constexpr int kSteps = 300;
  for (const Chain chain : {Chain::kPlain, Chain::kInLoop, Chain::kOfCalls, Chain::kTapped}) {
    for (const int way : {0, 1, 2, 3}) {
      INFO("chain " << static_cast<int>(chain) << ", way " << way);
      CHECK(CountTransfers<DepthBefore>(*this, chain, kSteps, way & 1, way & 2) < 40 * kSteps);
      CHECK(CountTransfers<DepthAfter>(*this, chain, kSteps, way & 1, way & 2) < 40 * kSteps);
    }
  }
}

// Turns the `neg`s of a random graph into `twice`s in the order of the facts' flow or against it,
// and asks after each.
template <class Analysis>
int64_t CountTransfersInWeb(Toy& toy, int steps, bool goes_up) {
  Module& module = toy.Read("graph (%x: int) { return }");
  Builder builder = Builder::AtEnd(module.main());
  std::mt19937 random(steps);
  std::vector<Value*> values = {&module.main().argument()};
  std::vector<Node*> negs;
  for (int i = 0; i < steps; ++i) {
    Value& neg = builder.Emit("neg", {values[random() % values.size()]});
    negs.push_back(neg.producer());
    values.push_back(builder.Emit("add", {neg, values.back()}));
  }
  module.main().AddOutput("y", *values.back());
  int64_t calls = 0;
  Dataflow<Analysis> depth(module, {{.limit = steps, .calls = &calls}});
  if (goes_up) std::ranges::reverse(negs);
  for (Node* neg : negs) {
    Value& twice = Builder::Before(*neg).Emit("twice", {neg->input()});
    neg->ReplaceWith({twice});
    depth(twice);
  }
  return calls;
}

TEST_CASE_METHOD(Toy, "A pass does not pay for the facts that it leaves behind") {
  constexpr int kSteps = 2000;
  // Each node has at most two transfers, and a new one is made once.
  for (const bool goes_up : {false, true}) {
    CHECK(CountTransfersInWeb<DepthBefore>(*this, kSteps, goes_up) <= 6 * kSteps);
    CHECK(CountTransfersInWeb<DepthAfter>(*this, kSteps, goes_up) <= 6 * kSteps);
  }
}

TEST_CASE_METHOD(Toy, "A repair that waits is made once the graph's order has changed") {
  Module& module = Read(R"(graph (%x: int) {
      %a = twice(%x)  %b = twice(%x)  %c = neg(%x)  %d = twice(%c)  return %a, %b, %d })");
  const std::vector<Node*> nodes = module.main().Walk().ToVector();
  Node &a = *nodes[0], &b = *nodes[1], &c = *nodes[2], &d = *nodes[3];
  CHECK(FactOf<DepthBefore>(d.output()) == 1);
  c.SetOperator("twice");
  CHECK(FactOf<DepthBefore>(a.output()) == 0);
  // Now %b reads what lay behind it, and what is out of date there.
  b.MoveAfter(d);
  b.SetInput(0, d.output());
  CHECK(FactOf<DepthBefore>(b.output()) == 0);
}

TEST_CASE_METHOD(Toy, "Dataflow does not recurse along a chain") {
  Module module(context());
  Value& x = module.main().AddInput("x", {});
  Builder builder = Builder::AtEnd(module.main());
  Value* last = &x;
  for (int i = 0; i < 50'000; ++i) last = &builder.Create("neg", {last}, {}, Type()).output();
  CHECK(FactOf<DepthBefore>(*last) == 50'000);
  CHECK(FactOf<DepthAfter>(x) == 50'000);
}

}  // namespace
}  // namespace tenon::toy::flow

// A dialect like the part of MLIR's arith and scf that the programs use, under the stock passes.

#include <stdexcept>

#include "bench/mlir/side.h"
#include "lib/core/support/stopwatch.h"
#include "tenon/core.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/passes/passes.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::bench {
namespace {

constexpr OpName kConstant("arith::constant"), kAdd("arith::addi"), kMul("arith::muli"),
    kSub("arith::subi"), kXor("arith::xori"), kLess("arith::cmpi"), kIf("scf::if");
// By Step::Kind.
constexpr OpName kOperators[] = {kConstant, kAdd, kMul, kSub, kXor, kLess};

template <class Compute>
OpDef Arithmetic(bool commutative, Compute compute) {
  return {.inputs = {2, 2},
          .outputs = {1, 1},
          .commutative = commutative,
          .verify =
              [](const Node& node, Checker& checker) {
                const Type type = node.input(0).type();
                if (type.kind() != TypeKind::kInt || type != node.input(1).type()) {
                  checker.Fail("the operands must be integers of one type");
                }
              },
          .infer = [](const Node&,
                      Inference& inference) { inference.SetOutput(0, inference.input(0)); },
          .fold =
              [compute](const Node&, Folding& folding) {
                folding.SetOutput(0, compute(folding.input(0).AsInt(), folding.input(1).AsInt()));
              }};
}

void RegisterDialect(Registry& registry) {
  registry.AddOperator(kConstant, {.inputs = {0, 0}, .outputs = {1, 1}, .role = Role::kConstant});
  registry.SetConstantOperator(kConstant);
  registry.AddOperator(kAdd, Arithmetic(true, std::plus<uint64_t>()));
  registry.AddOperator(kMul, Arithmetic(true, std::multiplies<uint64_t>()));
  registry.AddOperator(kSub, Arithmetic(false, std::minus<uint64_t>()));
  registry.AddOperator(kXor, Arithmetic(true, std::bit_xor<uint64_t>()));
  OpDef less = Arithmetic(false, std::less<int64_t>());
  less.infer = [](const Node&, Inference& inference) {
    inference.SetOutput(0, inference.context().SimpleType(TypeKind::kBool));
  };
  registry.AddOperator(kLess, less);
  registry.AddOperator(
      kIf, {.inputs = {1, 1},
            .verify =
                [](const Node& node, Checker& checker) {
                  if (node.input().type().kind() != TypeKind::kBool) checker.Fail("needs a bool");
                },
            .block_signature =
                [](const Node&) { return BlockSignature{.blocks = 2, .leading_inputs = 1}; }});

  constexpr Var a("a"), b("b"), c("c");
  RuleSet& rules = registry.rules("peephole");
  rules.Add("xor-twice", Op(kXor, Op(kXor, a, b), b), [=](Match& m) { return m[a]; });
  rules.Add("factor", Op(kSub, Op(kMul, a, c).OneUse(), Op(kMul, b, c).OneUse()),
            [=](Match& m) { return m.Emit(kMul, {m.Emit(kSub, {m[a], m[b]}), m[c]}); });
}

void RegisterManyRules(Registry& registry) {
  constexpr Var a("a"), b("b"), c("c"), d("d"), left("left"), k("k");
  RuleSet& rules = registry.rules("idle");
  for (const IdleRule rule : MakeIdleRules()) {
    const Pattern neutral = Const(k).Where(
        [rule](const Value& constant) { return constant.constant()->AsInt() == rule.neutral(); });
    const Pattern first = Op(kOperators[rule.left], Op(kOperators[rule.inner], a, b), c).As(left);
    rules.Add("idle", Op(kOperators[rule.root], first, Op(kOperators[rule.right], d, neutral)),
              [=](Match& m) { return m.Emit(kOperators[rule.root], {m[left], m[d]}); });
  }
  registry.AddPass("peephole-200", "Applies 200 rules", [&](Graph& graph, PassContext& context) {
    return Rewrite(graph, context, {.rules = {&registry.rules("peephole"), &rules}});
  });
}

class TenonSide : public Side {
 public:
  TenonSide() {
    RegisterGenericPasses(context_.registry());
    RegisterDialect(context_.registry());
    RegisterManyRules(context_.registry());
  }

  void Build(std::span<const Step> program) override {
    module_ = std::make_unique<Module>(context_);
    Graph& graph = module_->main();
    const Type type = context_.SimpleType(TypeKind::kInt);
    const Type truth = context_.SimpleType(TypeKind::kBool);
    std::vector<Value*> values = {&graph.AddInput("x", type), &graph.AddInput("y", type)};
    values.reserve(kNumArguments + program.size());
    Builder builder = Builder::AtEnd(graph);
    for (const auto [kind, a, b] : program) {
      if (kind == Step::kConstant) {
        values.push_back(&builder.Create(kConstant, {}, {{"value", a}}, type).output());
      } else if (kind <= Step::kLess) {
        values.push_back(&builder
                              .Create(kOperators[kind], {values[a], values[b]}, {},
                                      kind == Step::kLess ? truth : type)
                              .output());
      } else if (kind == Step::kIf) {
        builder = Builder::AtEnd(builder.Create(kIf, {values[a]}, {}, type).AppendBlock());
      } else if (kind == Step::kReturn) {
        graph.AddOutput("result", *values[a]);
      } else {
        Block& block = builder.anchor().block();
        block.AppendResult(*values[a]);
        Node& branch = *block.owner();
        builder = Builder::AtEnd(kind == Step::kElse ? branch.AppendBlock() : branch.block());
        if (kind == Step::kEndIf) values.push_back(&branch.output());
      }
    }
  }

  void Parse(const std::string& text) override { module_ = tenon::Parse(context_, text).value(); }
  std::string Print() override { return tenon::Print(*module_); }

  void Verify() override {
    for (const Violation& violation : tenon::Verify(*module_)) {
      throw std::runtime_error(violation.message);
    }
  }

  int64_t CountAdditions() override {
    int64_t count = 0;
    for (const Node& node : module_->main().Walk()) count += node.Is(kAdd) ? 1 : 0;
    return count;
  }

  void ReplaceAllUses() override {
    Graph& graph = module_->main();
    Value& spare = Builder::AtStart(graph).Constant(0);
    for (Node& node : graph.Walk()) {
      if (node.output().type() != spare.type() || &node.output() == &spare) continue;
      node.output().ReplaceAllUsesWith(spare);
      spare.ReplaceAllUsesWith(node.output());
    }
    spare.producer()->Erase();
  }

  // With the journal, and the check of what the pass changed. MLIR does not verify its input
  // either.
  double RunPass(std::string_view name) override {
    double seconds = 0;
    RunResult result;
    {
      const Stopwatch stopwatch(seconds);
      result = RunPasses(*module_, name);
    }
    if (!result.ok()) throw std::runtime_error(result.status().ToString());
    return seconds - result.input_verify_seconds;
  }

  int64_t CountNodes() override { return std::ssize(module_->main().Walk().ToVector()); }

 private:
  Context context_;
  std::unique_ptr<Module> module_;
};

}  // namespace

std::unique_ptr<Side> MakeSide() { return std::make_unique<TenonSide>(); }

}  // namespace tenon::bench

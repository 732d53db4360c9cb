// MLIR's own arith, scf and func dialects, folders, CSE and greedy driver, on one thread.

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/Iterators.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Parser/Parser.h>
#include <mlir/Pass/Pass.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Transforms/GreedyPatternRewriteDriver.h>
#include <mlir/Transforms/Passes.h>

#include <stdexcept>

#include "bench/mlir/side.h"
#include "lib/core/support/stopwatch.h"

namespace tenon::bench {
namespace {

using namespace mlir;

LogicalResult XorTwice(arith::XOrIOp op, PatternRewriter& rewriter) {
  auto inner = op.getLhs().getDefiningOp<arith::XOrIOp>();
  if (!inner || inner.getRhs() != op.getRhs()) return failure();
  rewriter.replaceOp(op, inner.getLhs());
  return success();
}

LogicalResult Factor(arith::SubIOp op, PatternRewriter& rewriter) {
  auto left = op.getLhs().getDefiningOp<arith::MulIOp>();
  auto right = op.getRhs().getDefiningOp<arith::MulIOp>();
  if (!left || !right || left.getRhs() != right.getRhs()) return failure();
  if (!left->hasOneUse() || !right->hasOneUse()) return failure();
  const Value difference =
      arith::SubIOp::create(rewriter, op.getLoc(), left.getLhs(), right.getLhs());
  rewriter.replaceOpWithNewOp<arith::MulIOp>(op, difference, left.getRhs());
  return success();
}

OperationName NameOf(Step::Kind kind, MLIRContext& context) {
  constexpr StringLiteral kNames[] = {"arith.addi", "arith.muli", "arith.subi", "arith.xori"};
  return {kNames[kind - Step::kAdd], &context};
}

class IdlePattern : public RewritePattern {
 public:
  IdlePattern(MLIRContext* context, IdleRule rule)
      : RewritePattern(NameOf(rule.root, *context).getStringRef(), 1, context),
        left_(NameOf(rule.left, *context)),
        inner_(NameOf(rule.inner, *context)),
        right_(NameOf(rule.right, *context)),
        neutral_(rule.neutral()) {}

  LogicalResult matchAndRewrite(Operation* op, PatternRewriter& rewriter) const override {
    Operation* left = Producer(op, 0, left_);
    if (left == nullptr || Producer(left, 0, inner_) == nullptr) return failure();
    Operation* right = Producer(op, 1, right_);
    if (right == nullptr) return failure();
    auto constant = right->getOperand(1).getDefiningOp<arith::ConstantIntOp>();
    if (!constant || constant.value() != neutral_) return failure();
    rewriter.modifyOpInPlace(op, [&] { op->setOperand(1, right->getOperand(0)); });
    return success();
  }

 private:
  static Operation* Producer(Operation* op, unsigned operand, OperationName name) {
    Operation* producer = op->getOperand(operand).getDefiningOp();
    return producer != nullptr && producer->getName() == name ? producer : nullptr;
  }

  OperationName left_, inner_, right_;
  int64_t neutral_;
};

FrozenRewritePatternSet PatternsOf(std::string_view row, MLIRContext& context) {
  RewritePatternSet patterns(&context);
  if (row != "fold") patterns.add(XorTwice).add(Factor);
  if (row == "peephole-200") {
    for (const IdleRule rule : MakeIdleRules()) patterns.add<IdlePattern>(&context, rule);
  }
  return {std::move(patterns)};
}

// One backward sweep, which is quicker than the liveness analysis of runRegionDCE.
struct DcePass : PassWrapper<DcePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(DcePass)
  void runOnOperation() override {
    getOperation()->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation* op) {
      if (isOpTriviallyDead(op)) op->erase();
    });
  }
};

// The canonicalizer, less the work that the row does not ask for.
struct GreedyPass : PassWrapper<GreedyPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(GreedyPass)
  GreedyPass(std::string_view row, MLIRContext& context)
      : folds(row == "fold"), patterns(PatternsOf(row, context)) {}
  void runOnOperation() override {
    GreedyRewriteConfig config;
    config.setUseTopDownTraversal().enableFolding(folds).enableConstantCSE(false);
    config.setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);
    if (failed(applyPatternsGreedily(getOperation(), patterns, config))) {
      signalPassFailure();
    }
  }
  bool folds;
  FrozenRewritePatternSet patterns;
};

class MlirSide : public Side {
 public:
  MlirSide() : context_(MLIRContext::Threading::DISABLED) {
    context_.loadDialect<arith::ArithDialect, func::FuncDialect, scf::SCFDialect>();
  }

  void Build(std::span<const Step> program) override {
    OpBuilder builder(&context_);
    const Location nowhere = builder.getUnknownLoc();
    const Type type = builder.getI64Type();
    module_ = ModuleOp::create(nowhere);
    builder.setInsertionPointToEnd(module_->getBody());
    auto function =
        func::FuncOp::create(builder, nowhere, "main", builder.getFunctionType({type, type}, type));
    builder.setInsertionPointToEnd(function.addEntryBlock());
    std::vector<Value> values(function.args_begin(), function.args_end());
    values.reserve(kNumArguments + program.size());
    for (const Step step : program) {
      const auto binary = [&]<class Op>(Op) {
        values.push_back(Op::create(builder, nowhere, type, values[step.a], values[step.b]));
      };
      switch (step.kind) {
        case Step::kConstant:
          values.push_back(arith::ConstantOp::create(builder, nowhere, type,
                                                     builder.getIntegerAttr(type, step.a)));
          break;
        case Step::kAdd:
          binary(arith::AddIOp());
          break;
        case Step::kMul:
          binary(arith::MulIOp());
          break;
        case Step::kSub:
          binary(arith::SubIOp());
          break;
        case Step::kXor:
          binary(arith::XOrIOp());
          break;
        case Step::kLess:
          values.push_back(arith::CmpIOp::create(builder, nowhere, arith::CmpIPredicate::slt,
                                                 values[step.a], values[step.b]));
          break;
        case Step::kIf:
          builder.setInsertionPointToEnd(
              scf::IfOp::create(builder, nowhere, type, values[step.a], true).thenBlock());
          break;
        case Step::kElse:
        case Step::kEndIf: {
          auto branch = cast<scf::IfOp>(
              scf::YieldOp::create(builder, nowhere, values[step.a])->getParentOp());
          builder.setInsertionPointToEnd(step.kind == Step::kElse ? branch.elseBlock()
                                                                  : branch->getBlock());
          if (step.kind == Step::kEndIf) values.push_back(branch.getResult(0));
          break;
        }
        case Step::kReturn:
          func::ReturnOp::create(builder, nowhere, values[step.a]);
          break;
      }
    }
  }

  void Parse(const std::string& text) override {
    module_ =
        parseSourceString<ModuleOp>(text, ParserConfig(&context_, /*verifyAfterParse=*/false));
    if (!module_) throw std::runtime_error("the text does not parse");
  }

  std::string Print() override {
    std::string text;
    llvm::raw_string_ostream out(text);
    out.SetBuffered();
    module_->print(out, OpPrintingFlags().assumeVerified());
    out.flush();
    return text;
  }

  void Verify() override {
    if (failed(verify(*module_))) throw std::runtime_error("the module is invalid");
  }

  int64_t CountAdditions() override {
    int64_t count = 0;
    module_->walk([&](arith::AddIOp) { ++count; });
    return count;
  }

  void ReplaceAllUses() override {
    auto function = cast<func::FuncOp>(module_->getBody()->front());
    OpBuilder builder(function.getBody());
    Value spare = arith::ConstantIntOp::create(builder, function.getLoc(), 0, 64);
    function.walk([&](Operation* op) {
      Value value = op->getNumResults() == 0 ? spare : op->getResult(0);
      if (value.getType() != spare.getType() || value == spare) return;
      value.replaceAllUsesWith(spare);
      spare.replaceAllUsesWith(value);
    });
    spare.getDefiningOp()->erase();
  }

  double RunPass(std::string_view name) override {
    PassManager manager(&context_);
    manager.enableVerifier(false);
    if (name == "dce") {
      manager.addPass(std::make_unique<DcePass>());
    } else if (name == "cse") {
      manager.addPass(createCSEPass());
    } else if (name.starts_with("peephole") || name == "fold") {
      manager.addPass(std::make_unique<GreedyPass>(name, context_));
    } else {
      throw std::invalid_argument("no row is named " + std::string(name));
    }
    Verify();  // Tenon checks its input too, untimed, which warms the caches
    double seconds = 0;
    {
      const Stopwatch stopwatch(seconds);
      if (failed(manager.run(*module_))) throw std::runtime_error("the pass failed");
    }
    return seconds;
  }

  int64_t CountNodes() override {
    int64_t count = 0;
    module_->walk([&](Operation* op) { count += op->getNumResults(); });
    return count;
  }

 private:
  MLIRContext context_;
  OwningOpRef<ModuleOp> module_;
};

}  // namespace

std::unique_ptr<Side> MakeSide() { return std::make_unique<MlirSide>(); }

}  // namespace tenon::bench

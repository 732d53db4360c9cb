#include "tenon/testing/generator.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "tenon/onnx/op_names.h"

namespace tenon {
namespace {

using namespace onnx;  // the operators' names

constexpr int64_t kOpset = 17;
constexpr int64_t kSmallestNest = 12;
constexpr int64_t kLargestSmallNest = 96;

class Generator {
 public:
  Generator(Graph& graph, const GeneratorOptions& options)
      : graph_(graph), context_(graph.context()), options_(options), random_(options.seed) {}

  void Run() {
    Value& x = graph_.AddInput(
        "x", context_.TensorType(ElementType::kFloat32, {context_.Symbol("batch"), 8}));
    Builder builder = Builder::AtEnd(graph_);
    graph_.AddOutput("y", Build(builder, x));
    graph_.SetOutputPort(0, {.name = "y", .type = x.type()});
  }

 private:
  Value& Build(Builder& b, Value& x) {
    switch (options_.topology) {
      case Topology::kChain:
        return Chain(b, x, options_.nodes, 0);
      case Topology::kFanOut:
        return FanOut(b, x);
      case Topology::kRandomDag:
        return RandomDag(b, x);
      case Topology::kNested:
        break;
    }
    condition_ = &graph_.AddInput("condition", context_.TensorType(ElementType::kBool, {}));
    Value& branched = Branch(b, x, *condition_, options_.nodes / 3, kLargestSmallNest);
    Value& looped = Loop(b, branched, options_.nodes / 3, kLargestSmallNest);
    return Chain(b, looped, options_.nodes - made(), kLargestSmallNest);
  }

  // The standard's distributions differ between libraries, and its engines do not.
  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  Operand RandomConstant(Builder& b) {
    return b.Constant(Tensor::Scalar(std::ldexp(static_cast<float>(Below(1 << 24)), -23) - 1));
  }
  // Each block's boundary takes an id too.
  int64_t made() const { return graph_.module().node_id_limit() - blocks_; }

  // None of these lets values grow or flattens their differences, so that a wrong rewrite early in
  // a long graph still shows in the output.
  Operand StockStep(Builder& b, Value& x, Value& y) {
    switch (Below(6)) {
      case 0:  // for DCE
        b.Emit(kErf, {b.Emit(kMul, {x, y})});
        return b.Emit(kNeg, {x});
      case 1:  // for CSE
        return b.Emit(kSub, {b.Emit(kAdd, {x, b.Emit(kSin, {y})}), b.Emit(kSin, {y})});
      case 2:  // for folding
        return b.Emit(kSub, {b.Emit(kAbs, {x}), b.Emit(kAbs, {RandomConstant(b)})});
      case 3: {  // for the peephole rules
        Value& turned = b.Emit(kTranspose, {x}, {{"perm", Shape{1, 0}}});
        return b.Emit(kTranspose, {turned}, {{"perm", Shape{1, 0}}});
      }
      case 4:
        return b.Emit(kAdd, {b.Emit(kIdentity, {x}), RandomConstant(b)});
      default:
        return b.Emit(kMean, {x, y});
    }
  }

  Value& Step(Builder& b, Value& x, Value& y) {
    if (options_.motifs.empty() || Below(2) == 0) return StockStep(b, x, y);
    const int64_t index = Below(std::ssize(options_.motifs));
    Value& result = options_.motifs[index](b, x, y);
    if (!Agree(result.type(), x.type())) {
      throw IrError(absl::StrCat("motif ", index, " gives ", ToString(result.type()), ", not ",
                                 ToString(x.type())));
    }
    if (result.type().is_unknown()) result.SetDeclaredType(x.type());
    if (result.type() != x.type()) result.SetType(x.type());
    return result;
  }

  // Among the steps are branches and loops of up to `largest_nest` nodes.
  Value& Chain(Builder& b, Value& first, int64_t nodes, int64_t largest_nest) {
    const int64_t end = made() + nodes;
    Value* previous = &first;
    Value* last = &first;
    do {
      const int64_t room = std::min(largest_nest, end - made());
      Value& next = room >= kSmallestNest && Below(4) == 0
                        ? Nest(b, *last, room / 2 + Below(room / 2))
                        : Step(b, *last, *previous);
      previous = std::exchange(last, &next);
    } while (made() < end);
    return *last;
  }

  Value& FanOut(Builder& b, Value& x) {
    // A pass that removes it has to move all of its uses.
    Value& hub = b.Emit(kIdentity, {x});
    std::vector<Value*> results;
    do {
      // Without an operand of their own, CSE would leave one step of each kind.
      Value* own = Below(2) == 0 ? b.Emit(kAdd, {hub, RandomConstant(b)}).get() : &hub;
      results.push_back(&Step(b, *own, hub));
    } while (made() < options_.nodes);
    return b.Emit(kSum, results);
  }

  // Each step continues one of many strands, so that all but the planted dead code is live.
  Value& RandomDag(Builder& b, Value& x) {
    std::vector<Value*> strands(
        1 + std::llround(std::sqrt(std::max<int64_t>(options_.nodes, 0))) / 4, &x);
    std::vector<Value*> all = {&x};
    do {
      Value*& strand = strands[Below(std::ssize(strands))];
      Value& anywhere = *all[Below(std::ssize(all))];
      all.push_back(strand = &Step(b, *strand, anywhere));
    } while (made() < options_.nodes);
    return b.Emit(kSum, strands);
  }

  Value& Nest(Builder& b, Value& x, int64_t nodes) {
    if (Below(3) == 0) return Loop(b, x, nodes, nodes / 2);
    Value* condition = Below(8) == 0 ? b.Constant(Tensor::Scalar(true)).get() : condition_;
    return Branch(b, x, *condition, nodes, nodes / 2);
  }

  Block& AppendBlock(Node& node, std::string_view label) {
    ++blocks_;
    return node.AppendBlock(label);
  }

  Value& Branch(Builder& b, Value& x, Value& condition, int64_t nodes, int64_t largest_nest) {
    Node& branch = b.Create(kIf, {condition}, {}, x.type());
    for (const char* label : {"then_branch", "else_branch"}) {
      Block& block = AppendBlock(branch, label);
      Builder inner = Builder::AtEnd(block);
      block.AppendResult(Chain(inner, x, nodes / 2, largest_nest));
    }
    return branch.output();
  }

  Value& Loop(Builder& b, Value& x, int64_t nodes, int64_t largest_nest) {
    Value& trips = b.Constant(Tensor::Scalar<int64_t>(2));
    Node& loop = b.Create(kLoop, {trips, nullptr, x}, {}, x.type());
    Block& body = AppendBlock(loop, "body");
    body.AppendArgument(trips.type());
    body.AppendResult(body.AppendArgument(condition_->type()));
    Builder inner = Builder::AtEnd(body);
    body.AppendResult(Chain(inner, body.AppendArgument(x.type()), nodes, largest_nest));
    return loop.output();
  }

  Graph& graph_;
  Context& context_;
  const GeneratorOptions& options_;
  std::mt19937_64 random_;
  Value* condition_ = nullptr;
  int64_t blocks_ = 1;
};

}  // namespace

std::unique_ptr<Module> GenerateGraph(Context& context, const GeneratorOptions& options) {
  if (!context.GetOperator(kAdd, kOpset).is_known) {
    throw IrError("GenerateGraph needs ONNX's operators: call onnx::Register first");
  }
  auto module = std::make_unique<Module>(context);
  module->main().SetOpset("", kOpset);
  Generator(module->main(), options).Run();
  return module;
}

}  // namespace tenon

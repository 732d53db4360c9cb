// Computes each distinct run-time size, and each list of sizes, once. An exporter asks for them
// anew wherever it needs them:
//
//   b = Unsqueeze(Gather(Shape(h), 0))            bs = Shape(input)
//   s = Unsqueeze(Gather(Shape(h), 1))     ->     t = Concat(bs, [4, 32])
//   t = Concat(b, s, [4], [32])

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <numeric>

#include "passes/onnx/fusions/quantized_layers.h"
#include "passes/onnx/register_passes.h"
#include "tenon/ir/journal.h"
#include "tenon/onnx/ops.h"
#include "tenon/shape/inference.h"
#include "tenon/verify/misfits.h"

namespace tenon::onnx {
namespace {

using Sizes = std::span<const Dim>;

// What a tensor of integers holds, or a run of a tensor's dimensions if `type` is unset.
struct Key {
  Key(Type type, Sizes sizes) : type(type), sizes(sizes.begin(), sizes.end()) {}
  bool operator==(const Key&) const = default;
  template <class State>
  friend State AbslHashValue(State state, const Key& key) {
    for (const Dim size : key.sizes) state = State::combine(std::move(state), size.Hash());
    return state;
  }

  Type type;
  std::vector<Dim> sizes;
};

// How much it costs to read a tensor's shape, from least to most.
enum class Burden : uint8_t {
  kArgument,
  kShared,    // several operators use it anyway
  kIntrusive  // the Shape keeps it alive, or stops it from fusing with its only other user
};

bool ReadsOnlyShape(const Node& node) { return node.Is(kShape) || node.Is(kSize); }

// Nothing for a tensor that is better left alone.
std::optional<Burden> BurdenOf(const Value& value) {
  if (value.producer() == nullptr) return Burden::kArgument;
  int data_uses = 0;
  bool is_measured = false;
  for (const Use& use : value.uses()) {
    is_measured |= ReadsOnlyShape(use.user());
    if (!ReadsOnlyShape(use.user()) && ++data_uses == 2 && !rules::IsInQuantizedLayer(value)) {
      return Burden::kShared;
    }
  }
  return is_measured ? std::optional(Burden::kIntrusive) : std::nullopt;
}

// Operators, then intrusive reads of a shape.
std::pair<int64_t, int64_t> CostOf(const Graph& graph) {
  std::pair<int64_t, int64_t> cost;
  const auto count_reads = [&](const Value& value) {
    if (BurdenOf(value) == Burden::kIntrusive) ++cost.second;
  };
  for (const Node& node : graph.Walk()) {
    if (node.def().role == Role::kConstant) continue;
    ++cost.first;
    std::ranges::for_each(node.outputs(), count_reads);
  }
  return cost;
}

class SizeSharing {
 public:
  SizeSharing(Graph& graph, const ShapeFacts& facts)
      : graph_(graph), facts_(facts), shape_takes_range_(graph.opset("") >= 15) {}

  void Run() {
    for (Value& input : graph_.arguments()) AddSource(input);
    for (Node& node : graph_.Walk()) {
      if (node.num_outputs() == 1 && Share(node)) continue;
      // An owner's outputs come before its blocks here, but nothing in them can see those.
      for (Value& output : node.outputs()) AddSource(output);
      for (Block& block : node.children()) {
        for (Value& argument : block.arguments()) AddSource(argument);
      }
    }
    EraseUnused();
  }

 private:
  static constexpr size_t kMaxSourceRank = 8;

  // A run of a tensor's dimensions.
  struct Source {
    Value* tensor = nullptr;
    int64_t start = 0;
    Burden burden = Burden::kIntrusive;
  };

  void AddSource(Value& tensor) {
    if (!tensor.type().has_rank() || !tensor.type().is_tensor()) return;
    const Sizes dims = tensor.type().dims();
    if (dims.size() > kMaxSourceRank || std::ranges::none_of(dims, &Dim::is_symbolic)) return;
    const std::optional<Burden> burden = BurdenOf(tensor);
    if (!burden) return;
    if (const auto* whole = Find(sources_, Key({}, dims));
        whole != nullptr && whole->tensor->type() == tensor.type() && whole->burden <= *burden &&
        whole->tensor->block().Contains(tensor.block())) {
      return;
    }
    for (size_t start = 0; start < dims.size(); ++start) {
      for (size_t end = start + 1; end <= dims.size() && !dims[end - 1].is_unknown(); ++end) {
        Source& source = sources_[Key({}, dims.subspan(start, end - start))];
        const bool is_gone =
            source.tensor == nullptr || !source.tensor->block().Contains(tensor.block());
        if (is_gone || (*burden < source.burden && &source.tensor->block() == &tensor.block())) {
          source = {&tensor, static_cast<int64_t>(start), *burden};
        }
      }
    }
  }

  // Returns whether the node computes sizes.
  bool Share(Node& node) {
    Value& old = node.output();
    if (node.num_blocks() > 0 || old.constant() != nullptr || !old.has_uses()) return false;
    const std::optional<Contents> sizes = facts_.contents(old);
    if (!sizes || std::ranges::any_of(*sizes, &Dim::is_unknown) ||
        std::ranges::all_of(*sizes, &Dim::is_number) || !old.type().static_shape()) {
      return false;
    }
    user_ = &node;
    const Key key(old.type(), *sizes);
    Value* shared = Computed(key);
    const bool is_cheap = ReadsOnlyShape(node) && BurdenOf(node.input()) < Burden::kIntrusive;
    if (shared == nullptr && !is_cheap && old.type().element_type() == ElementType::kInt64) {
      if (old.type().rank() == 0) shared = MakeScalar(sizes->front());
      if (old.type().rank() == 1) shared = MakeList(*sizes);
    }
    if (shared != nullptr) {
      old.ReplaceAllUsesWith(*shared);
      maybe_unused_.push_back(&node);
    }
    computed_[key] = shared != nullptr ? shared : &old;
    return true;
  }

  template <class Map>
  static const typename Map::mapped_type* Find(const Map& map, const Key& key) {
    const auto found = map.find(key);
    return found != map.end() ? &found->second : nullptr;
  }
  Value* Computed(const Key& key) const {
    Value* const* value = Find(computed_, key);
    return value != nullptr && user_->CanSee(**value) ? *value : nullptr;
  }
  const Source* SourceOf(Sizes sizes, Burden worst) const {
    const Source* source = Find(sources_, Key({}, sizes));
    return source != nullptr && source->burden <= worst && user_->CanSee(*source->tensor) ? source
                                                                                          : nullptr;
  }
  Key ListKey(Sizes sizes) const {
    return {graph_.context().TensorType(ElementType::kInt64, {Dim(sizes.size())}), sizes};
  }
  Key ScalarKey(Dim size) const {
    return {graph_.context().TensorType(ElementType::kInt64, Sizes()), Sizes(&size, 1)};
  }

  Value* Make(const Key& key, const OpName& op, Operands inputs, Attributes arguments = {}) {
    Builder builder = Builder::Before(*user_);
    Node& node = Create(builder, op, inputs, arguments);
    maybe_unused_.push_back(&node);
    const bool is_known = std::ranges::none_of(key.sizes, &Dim::is_unknown);
    if (is_known) computed_[key] = &node.output();
    return &node.output();
  }
  Value* Constant(const Tensor& tensor) { return Builder::Before(*user_).Constant(tensor); }

  Value* WholeShape(Value& tensor) {
    const Key key = ListKey(tensor.type().dims());
    Value* shape = Computed(key);
    return shape != nullptr ? shape : Make(key, kShape, {tensor});
  }

  Value* Read(const Source& source, Sizes sizes) {
    const int64_t end = source.start + std::ssize(sizes);
    if (std::ssize(sizes) == source.tensor->type().rank()) return WholeShape(*source.tensor);
    if (shape_takes_range_) {
      return Make(ListKey(sizes), kShape, {source.tensor}, {{"start", source.start}, {"end", end}});
    }
    Shape axes(sizes.size());
    std::iota(axes.begin(), axes.end(), source.start);
    return Make(ListKey(sizes), kGather,
                {WholeShape(*source.tensor), Constant(Tensor::Vector(axes))});
  }

  Value* MakeScalar(Dim size) {
    const Sizes one(&size, 1);
    const Source* source = SourceOf(one, Burden::kIntrusive);
    Value* shape = source != nullptr ? Computed(ListKey(source->tensor->type().dims())) : nullptr;
    if (Value* list = shape == nullptr ? Computed(ListKey(one)) : nullptr) {
      return Make(ScalarKey(size), kSqueeze, {list});
    }
    if (source == nullptr) return nullptr;
    return Make(ScalarKey(size), kGather,
                {WholeShape(*source->tensor), Constant(Tensor::Scalar(source->start))});
  }

  // How many of the first sizes one operand of a Concat can supply; 0 if the first has no source.
  size_t PieceLength(Sizes sizes, Burden worst) const {
    const bool is_number = sizes.front().is_number();
    size_t length = 1;
    while (length < sizes.size() && sizes[length].is_number() == is_number) ++length;
    for (; length > 0 && !is_number; --length) {
      const Sizes piece = sizes.first(length);
      if (Computed(ListKey(piece)) != nullptr || SourceOf(piece, worst) != nullptr) return length;
    }
    return length > 0 || Computed(ScalarKey(sizes.front())) == nullptr ? length : 1;
  }

  Value* MakePiece(Sizes sizes, Burden worst) {
    if (sizes.front().is_number()) {
      Shape numbers;
      for (const Dim size : sizes) numbers.push_back(size.number());
      return Constant(Tensor::Vector(numbers));
    }
    if (Value* computed = Computed(ListKey(sizes))) return computed;
    if (const Source* source = SourceOf(sizes, worst)) return Read(*source, sizes);
    return Make(ListKey(sizes), kUnsqueeze, {Computed(ScalarKey(sizes.front()))},
                {{"axes", Shape{0}}});
  }

  Value* MakeList(Sizes sizes) {
    for (const Burden worst : {Burden::kShared, Burden::kIntrusive}) {
      if (const Source* source = SourceOf(sizes, worst)) return Read(*source, sizes);
      std::vector<Sizes> pieces;
      Sizes rest = sizes;
      while (const size_t length = rest.empty() ? 0 : PieceLength(rest, worst)) {
        pieces.push_back(rest.first(length));
        rest = rest.subspan(length);
      }
      if (!rest.empty()) continue;
      std::vector<Value*> operands;
      operands.reserve(pieces.size());
      for (const Sizes piece : pieces) operands.push_back(MakePiece(piece, worst));
      if (operands.size() == 1) return operands.front();
      return Make(ListKey(sizes), kConcat, operands, {{"axis", 0}});
    }
    return nullptr;
  }

  void EraseUnused() {
    while (!maybe_unused_.empty()) {
      Node& node = *maybe_unused_.back();
      maybe_unused_.pop_back();
      if (node.is_erased() || node.has_uses() || node.effects() == Effects::kObservable) continue;
      for (const Value* input : node.inputs()) {
        if (input != nullptr && input->producer() != nullptr) {
          maybe_unused_.push_back(input->producer());
        }
      }
      node.Erase();
    }
  }

  Graph& graph_;
  const ShapeFacts& facts_;
  bool shape_takes_range_;
  absl::flat_hash_map<Key, Value*> computed_;
  absl::flat_hash_map<Key, Source> sources_;
  // The node whose sizes are being computed; new nodes go before it.
  Node* user_ = nullptr;
  std::vector<Node*> maybe_unused_;
};

// The sizes are rebuilt all at once, since a step that pays off only when its result is shared
// would never be taken alone. The result stays only if it is cheaper.
void ShareSizes(Graph& graph, PassContext& context) {
  const auto has = [&](const OpName& op) { return graph.Walk(op).begin() != NodeWalk::end(); };
  const bool reads_shapes = has(kShape) || has(kSize);
  if (!reads_shapes || graph.opset("") < 7 || !context.MayRewrite("share-sizes")) return;

  const std::pair<int64_t, int64_t> before = CostOf(graph);
  Savepoint trial(graph.module());
  ShapeFacts facts;
  std::vector<Diagnostic> corrections;
  for (const Violation& violation : InferShapes(graph, facts)) {
    if (violation.node == &graph.boundary()) corrections.push_back(DescribeCorrection(violation));
  }
  SizeSharing(graph, facts).Run();
  if (CostOf(graph) >= before) return trial.Rollback();
  for (Diagnostic& correction : corrections) context.Report(std::move(correction));
  context.DidRewrite("share-sizes");
}

}  // namespace

void RegisterShareSizes(Registry& registry) {
  registry.AddPass("share-sizes", "Computes each distinct run-time size once", ShareSizes);
}

}  // namespace tenon::onnx

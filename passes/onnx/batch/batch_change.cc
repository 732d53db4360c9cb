// Follows the samples from a graph's inputs to its outputs, through branches and loops.

#include "passes/onnx/batch/batch_change.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "passes/generic/node_queries.h"
#include "passes/onnx/batch/step.h"
#include "tenon/support/refusal.h"

namespace tenon::onnx::batch {
namespace {

Value& CountSamples(Graph& graph, const InputSize& first, Dim size) {
  Builder builder = Builder::AtStart(graph);
  if (size.is_number()) return IntVector(builder, {size.number()});
  Value& shape = builder.Emit(kShape, {graph.argument(first.input)});
  return builder.Emit(kGather, {shape, IntVector(builder, {static_cast<int64_t>(first.axis)})});
}

class BatchChange {
 public:
  BatchChange(Graph& graph, std::span<const InputSize> inputs, Dim size)
      : graph_(graph), inputs_(inputs.begin(), inputs.end()), size_(size) {
    InferShapes(graph, facts_);
  }

  // The node that a Refusal is about.
  const Node& current() const { return *current_; }

  void Run() {
    const std::vector<Node*> nodes = graph_.nodes().ToVector();
    samples_.emplace(inputs_[0].size.number(), size_, CountSamples(graph_, inputs_[0], size_));
    for (InputSize& input : inputs_) {
      samples_->Set(graph_.argument(input.input),
                    {.kind = Layout::Kind::kOnAxis, .axis = static_cast<int64_t>(input.axis)});
      input.size = size_;
    }
    for (Node* node : nodes) Visit(*node);
    std::vector<Port> outputs(graph_.num_results());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = PlaceOutput(i);
    SetInputSizes(graph_, inputs_);
    for (size_t i = 0; i < outputs.size(); ++i) graph_.SetOutputPort(i, outputs[i]);
  }

 private:
  void Visit(Node& node) {
    current_ = &node;
    bool is_batched = false;
    bool reads_batch_size = false;
    ForEachNested(node, [&](const Node& reader) {
      for (const Value* input : reader.inputs()) {
        is_batched |= !samples_->LayoutOf(input).is_shared();
        reads_batch_size |= from_batch_size_.contains(input);
      }
    });
    if (!is_batched) {
      if (node.effects() == Effects::kRandom)
        Refuse("all samples would get the same random numbers");
      if (!reads_batch_size) return;
      for (const Value& output : node.outputs()) from_batch_size_.insert(&output);
      return;
    }
    if (node.Is(kIf)) return VisitBranches(node);
    if (node.Is(kLoop)) return VisitLoop(node);
    const bool gives_batch_size = GivesBatchSize(node);
    const Node& next = node.next() != nullptr ? *node.next() : node.block().boundary();
    Step step(node, *samples_, facts_);
    const bool is_known = node.op().is_known && node.num_blocks() == 0;
    if (!is_known || !(BatchReshaping(step) || BatchIndexing(step) || BatchComputing(step))) {
      Refuse("the samples cannot be followed through ", ToString(node.name()));
    }
    if (gives_batch_size) from_batch_size_.insert(&next.previous()->output());
  }

  bool GivesBatchSize(const Node& node) const {
    if (!node.Is(kShape)) return node.Is(kSize);
    const std::optional<Contents> sizes = facts_.contents(node.output());
    return !sizes || std::ranges::any_of(*sizes, &Dim::is_number);
  }

  void VisitBranches(Node& node) {
    if (!samples_->LayoutOf(&node.input()).is_shared()) {
      Refuse("each sample may take another branch");
    }
    for (Block& branch : node.children()) {
      for (Node* inner : branch.nodes().ToVector()) Visit(*inner);
    }
    current_ = &node;
    for (Value& output : node.outputs()) {
      const Layout first = samples_->LayoutOf(&node.child(0).result(output.index()));
      const Layout second = samples_->LayoutOf(&node.child(1).result(output.index()));
      if (first.kind == second.kind && first.axis == second.axis && first.outer == second.outer) {
        samples_->Set(output, first);
        from_batch_size_.insert(&output);
        continue;
      }
      if (!samples_->may_move()) Refuse("its branches hold the samples in different ways");
      for (Block& branch : node.children()) {
        Builder builder = Builder::AtEnd(branch);
        branch.SetResult(output.index(),
                         samples_->InFront(builder, samples_->Of(branch.result(output.index()))));
      }
      samples_->Set(output, {.kind = Layout::Kind::kInFront, .lost_at = &node});
    }
  }

  // The body's arguments that differ from sample to sample on some trip.
  absl::flat_hash_set<const Value*> FindBatchedArguments(const Node& loop,
                                                         const ControlFlow& flow) const {
    const Block& body = loop.child();
    absl::flat_hash_set<const Value*> found;
    const auto varies = [&](const Value* value) {
      return found.contains(value) || !samples_->LayoutOf(value).is_shared();
    };
    for (bool has_grown = true; has_grown;) {
      for (const Node& node : body.nodes()) {
        bool reads_one = false;
        ForEachNested(node, [&](const Node& reader) {
          reads_one |= !reader.Is(kShape) && !reader.Is(kSize) &&
                       std::ranges::any_of(reader.inputs(), varies);
        });
        for (size_t i = 0; reads_one && i < node.num_outputs(); ++i) found.insert(&node.output(i));
      }
      has_grown = false;
      for (size_t i = 0; i < flow.num_carried(); ++i) {
        const Lane lane = flow.carried(i);
        if (varies(loop.input_slot(*lane.input)) || varies(&body.result(*lane.result))) {
          has_grown |= found.insert(&body.argument(*lane.argument)).second;
        }
      }
    }
    return found;
  }

  Value& Arranged(Builder builder, Value& value, const Layout& layout) {
    const Batched x = samples_->Of(value);
    if (!layout.is_on_axis()) return samples_->InFront(builder, x);
    if (layout.axis >= x.rank() || x.layout.outer != layout.outer ||
        (x.has_own_axis() && !layout.is_guess && x.layout.axis != layout.axis)) {
      Refuse("the samples change their axis from one trip to the next");
    }
    return samples_->OnAxis(builder, x, layout.axis);
  }

  void VisitLoop(Node& loop) {
    const ControlFlow flow = *ControlFlow::Of(loop);
    Block& body = loop.child();
    const absl::flat_hash_set<const Value*> batched = FindBatchedArguments(loop, flow);
    for (size_t i = 0; i < flow.num_carried(); ++i) {
      const Lane lane = flow.carried(i);
      Value& argument = body.argument(*lane.argument);
      from_batch_size_.insert(&argument);
      if (!batched.contains(&argument)) continue;
      Value& first = loop.input(*lane.input);
      Layout layout = samples_->LayoutOf(&first);
      if (layout.is_shared() && !samples_->may_move())
        Refuse("the axis of its samples is not known");
      if (layout.is_shared()) layout = {.kind = Layout::Kind::kInFront, .lost_at = &loop};
      loop.SetInput(*lane.input, Arranged(Builder::Before(loop), first, layout));
      samples_->Set(argument, layout);
      samples_->Set(loop.output(*lane.output), layout);
    }
    for (Node* inner : body.nodes().ToVector()) Visit(*inner);
    current_ = &loop;
    for (const Value* control : {loop.input_slot(0), loop.input_slot(1), &body.result(0)}) {
      if (!samples_->LayoutOf(control).is_shared())
        Refuse("each sample may need another number of trips");
    }
    for (const Lane& lane : flow.lanes()) {
      Value& result = body.result(*lane.result);
      Value& output = loop.output(*lane.output);
      Layout layout = samples_->LayoutOf(lane.argument ? &output : &result);
      from_batch_size_.insert(&output);
      if (layout.is_shared()) continue;
      if (!lane.argument && !layout.is_on_axis()) {
        layout = {.kind = Layout::Kind::kOnAxis, .is_guess = true, .lost_at = layout.lost_at};
      }
      body.SetResult(*lane.result, Arranged(Builder::AtEnd(body), result, layout));
      if (!lane.argument) samples_->Set(output, layout.WithAxis(layout.axis + 1));
    }
  }

  // An output keeps its rank, so the samples go to an axis that it has.
  Port PlaceOutput(size_t index) {
    Port port = graph_.output_ports()[index];
    Value& result = graph_.result(index);
    current_ = result.producer() != nullptr ? result.producer() : &graph_.boundary();
    const Batched x = samples_->Of(result);
    if (x.layout.is_shared()) {
      if (from_batch_size_.contains(&result) ||
          (x.rank() > 0 && x.sample[0] == samples_->old_batch())) {
        Refuse("the output ", Named(port.name),
               " depends on no sample, but may be meant to grow with the batch");
      }
      return port;
    }
    int64_t axis = x.layout.axis;
    const auto single = std::ranges::find(x.sample, Dim(1));
    if (!x.has_own_axis() && !(x.layout.is_on_axis() && x.sample[axis] == 1)) {
      if (single == x.sample.end() && (x.layout.lost_at != nullptr || x.sample.empty())) {
        if (x.layout.lost_at != nullptr) current_ = x.layout.lost_at;
        Refuse("it takes the axis of the samples away, and the output ", Named(port.name),
               " has none");
      }
      axis = single != x.sample.end() ? single - x.sample.begin() : 0;
    }
    Builder builder = Builder::AtEnd(graph_);
    graph_.SetResult(index, samples_->OnAxis(builder, x, axis));
    const Type old = Meet(port.type, WithoutSymbols(result.type())).value_or(port.type);
    Dims dims = old.has_rank() ? Dims(old.dims().begin(), old.dims().end()) : Dims(x.rank());
    dims[axis] = x.sample[axis].is_number() ? size_ * x.sample[axis] : Dim();
    port.type = old.WithDims(dims);
    return port;
  }

  Graph& graph_;
  std::vector<InputSize> inputs_;
  Dim size_;
  ShapeFacts facts_;
  std::optional<Samples> samples_;
  // Shared values that may have been computed from the old batch's size.
  absl::flat_hash_set<const Value*> from_batch_size_;
  const Node* current_ = nullptr;
};

}  // namespace

std::optional<Violation> ChangeBatch(Graph& graph, std::span<const InputSize> inputs, Dim size) {
  BatchChange change(graph, inputs, size);
  try {
    change.Run();
    return std::nullopt;
  } catch (const Refusal& refusal) {
    const Node& node = change.current();
    return Violation{.invariant = "batch",
                     .message = absl::StrCat(ToString(node.name()), ": ", refusal.what()),
                     .node = &node};
  }
}

}  // namespace tenon::onnx::batch

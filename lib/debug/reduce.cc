#include "tenon/debug/reduce.h"

#include <algorithm>
#include <bit>

#include "lib/core/support/status_macros.h"
#include "lib/debug/cuts.h"
#include "lib/debug/observe.h"
#include "lib/debug/sampler.h"
#include "tenon/ir/clone.h"
#include "tenon/ir/control_flow.h"
#include "tenon/passes/surgery.h"
#include "tenon/verify/verifier.h"

namespace tenon::debug {
namespace {

Recording Record(const Module& module, const ReduceOptions& options) {
  Recording recording;
  if (options.executor == nullptr) return recording;
  const auto run = [&](Program& program) -> absl::StatusOr<Sample> {
    TENON_ASSIGN_OR_RETURN(Sampling sampling,
                           SampleRuns(module.main(), program, options.inputs, {.wants_one = true}));
    return std::move(sampling.samples.front());
  };
  const auto values = Observe(module, *options.executor, run,
                              [](const Value& value) { return value.constant() == nullptr; });
  if (!values.ok()) return recording;
  for (const Value* value : OwnValues(module.main()))
    recording[value->name()] = (*values)[value->id()];
  return recording;
}

class Reducer {
 public:
  Reducer(const Module& module, const std::function<bool(const Module&)>& is_interesting,
          const ReduceOptions& options)
      : best_(Clone(module)),
        is_interesting_(is_interesting),
        options_(options),
        is_valid_(Verify(module).empty()) {}

  std::unique_ptr<Module> Run() && {
    NameValues(best_->main());
    if (is_valid_) recording_ = Record(*best_, options_);
    if (options_.is_suspect) KeepSuspect();
    Try([](Cutter& cutter, Graph&) { return cutter.FixInputShapes(); });
    for (size_t before = SIZE_MAX; before != improvements_ && !Stopped();) {
      before = improvements_;
      RemoveNodes();
      OpenBlocks();
      RemoveOutputs();
    }
    ShrinkTensors();
    return std::move(best_);
  }

 private:
  using Cut = std::function<bool(Cutter&, Graph&)>;

  bool Stopped() const { return options_.should_stop && options_.should_stop(); }

  // Keeps the cut if some way of filling its edges leaves an interesting model.
  bool Try(const Cut& cut) {
    for (const Filling filling : {Filling::kMixed, Filling::kConstants, Filling::kInputs}) {
      if (Stopped()) return false;
      std::unique_ptr<Module> candidate = Clone(*best_);
      Cutter cutter(candidate->main(), recording_, filling);
      if (Apply(cut, cutter, *candidate) && is_interesting_(*candidate)) {
        best_ = std::move(candidate);
        ++improvements_;
        if (options_.on_smaller) options_.on_smaller(*best_);
        return true;
      }
      if (!cutter.filling_mattered()) return false;
    }
    return false;
  }

  bool Apply(const Cut& cut, Cutter& cutter, Module& candidate) const {
    try {
      return cut(cutter, candidate.main()) && cutter.Finish() &&
             (!is_valid_ || Verify(candidate).empty());
    } catch (const IrError&) {
      // A node that does not verify need not have the operands that its operator promises.
      if (is_valid_) throw;
      return false;
    }
  }

  void KeepSuspect() {
    std::vector<Node*> nodes = best_->main().nodes().ToVector();
    const auto suspect =
        std::ranges::find_if(nodes, [&](Node* node) { return options_.is_suspect(*node); });
    if (suspect == nodes.end()) return;
    const ptrdiff_t place = suspect - nodes.begin();
    for (ptrdiff_t reach = 4; reach < std::ssize(nodes) / 8; reach *= 8) {
      const auto keep_near = [&](Cutter& cutter, Graph& graph) {
        std::vector<Node*> far = graph.nodes().ToVector();
        far.erase(far.begin() + std::max<ptrdiff_t>(place - reach, 0),
                  far.begin() + std::min(place + reach + 1, std::ssize(far)));
        std::erase_if(far, [](const Node* node) { return node->def().role == Role::kConstant; });
        return cutter.RemoveNodes(far);
      };
      if (Try(keep_near)) return;
    }
  }

  // Removes runs of items, halving their length down to one. It goes from the end, so that what a
  // fault depends on is cut last. A fault in one place takes about two tries for each halving.
  void RemoveRuns(const std::function<size_t()>& count,
                  const std::function<bool(Cutter&, Graph&, size_t first, size_t length)>& remove) {
    for (size_t length = std::bit_ceil(count()) / 2; length > 0; length /= 2) {
      for (size_t end = count(); end > 0 && !Stopped();) {
        const size_t first = end - std::min(end, length);
        Try([&](Cutter& cutter, Graph& graph) {
          return remove(cutter, graph, first, end - first);
        });
        end = std::min(first, count());
      }
    }
  }

  void RemoveNodes() {
    RemoveRuns([&] { return Operators(best_->main()).size(); },
               [](Cutter& cutter, Graph& graph, size_t first, size_t length) {
                 const std::vector<Node*> all = Operators(graph);
                 return cutter.RemoveNodes(std::span(all).subspan(first, length));
               });
  }

  void RemoveOutputs() {
    RemoveRuns([&] { return best_->main().num_results(); },
               [](Cutter& cutter, Graph&, size_t first, size_t length) {
                 return cutter.RemoveOutputs(first, length);
               });
  }

  void OpenBlocks() {
    std::vector<Node*> nodes = Operators(best_->main());
    for (size_t i = 0; i < nodes.size() && !Stopped();) {
      if (OpenBlocksOf(*nodes[i], i)) {
        nodes = Operators(best_->main());
      } else {
        ++i;
      }
    }
  }

  bool OpenBlocksOf(const Node& node, size_t index) {
    const auto in = [index](Graph& graph) -> Node& { return *Operators(graph)[index]; };
    if (node.callee() != nullptr && is_valid_) {
      return Try([&](Cutter&, Graph& graph) {
        if (!InlineCall(in(graph)).ok()) return false;
        NameValues(graph);
        return true;
      });
    }
    if (!is_valid_) return false;
    for (size_t block = 0; block < node.num_blocks(); ++block) {
      if (Try([&](Cutter& cutter, Graph& graph) { return cutter.Hoist(in(graph), block); }))
        return true;
    }
    const std::optional<ControlFlow> flow = ControlFlow::Of(node);
    for (size_t lane = 0; flow && lane < flow->lanes().size(); ++lane) {
      if (Try([&](Cutter& cutter, Graph& graph) { return cutter.RemoveLane(in(graph), lane); }))
        return true;
    }
    return false;
  }

  void ShrinkTensors() {
    for (const int64_t size : LargeSizes(best_->main())) {
      // Sizes that were different may have to stay so.
      for (const int64_t smaller : {2, 3, 4, 8}) {
        if (smaller >= size ||
            Try([&](Cutter& cutter, Graph&) { return cutter.ShrinkSize(size, smaller); })) {
          break;
        }
      }
    }
    bool has_more = true;
    for (size_t index = 0; has_more && !Stopped();) {
      if (!Try([&](Cutter& cutter, Graph&) { return has_more = cutter.Unweight(index); })) ++index;
    }
  }

  std::unique_ptr<Module> best_;
  const std::function<bool(const Module&)>& is_interesting_;
  const ReduceOptions& options_;
  bool is_valid_;
  Recording recording_;
  size_t improvements_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Module>> Reduce(
    const Module& module, const std::function<bool(const Module&)>& is_interesting,
    const ReduceOptions& options) {
  if (!is_interesting(module)) {
    return absl::FailedPreconditionError("the whole model does not show the failure");
  }
  return Reducer(module, is_interesting, options).Run();
}

}  // namespace tenon::debug

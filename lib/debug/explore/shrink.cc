#include "lib/debug/explore/shrink.h"

#include <absl/functional/function_ref.h>

#include "lib/debug/explore/mutations.h"
#include "lib/debug/explore/variant.h"
#include "tenon/debug/reduce.h"
#include "tenon/ir/clone.h"

namespace tenon::debug::explore {
namespace {

class Shrinker {
 public:
  Shrinker(Context& context, Failure failure, Judge& judge, Trial trial)
      : context_(context), best_(std::move(failure)), judge_(judge), trial_(std::move(trial)) {
    trial_.wanted = best_.judgement.culprits();
  }

  Failure Run() && {
    // Each candidate would take the whole time limit.
    if (best_.judgement.hangs) return std::move(best_);
    RemoveNodes();
    RemoveAttributes();
    RemoveInputs();
    ShrinkSizes();
    return std::move(best_);
  }

 private:
  // A count, so that the result does not depend on the machine.
  static constexpr int kMostCandidates = 200;

  std::unique_ptr<Module> ReadBest() const { return ReadVariant(context_, best_.text).value(); }

  bool Accept(Module& candidate) {
    std::string text = WriteVariant(candidate);
    if (text == best_.text) return true;
    if (!ReadVariant(context_, text).ok() || candidates_++ >= kMostCandidates) return false;
    trial_.suspect_inputs = &best_.judgement.finding->inputs;
    Judgement judgement = judge_.Try(text, trial_);
    if (!judgement.finding || judgement.finding->kind != best_.judgement.finding->kind)
      return false;
    best_ = {std::move(text), std::move(judgement)};
    return true;
  }

  void TryEdit(absl::FunctionRef<void(Graph&)> edit) {
    const std::unique_ptr<Module> candidate = ReadBest();
    edit(candidate->main());
    Accept(*candidate);
  }

  void RemoveNodes() {
    // Each candidate that it keeps is the best here too.
    Reduce(*ReadBest(), [&](const Module& candidate) { return Accept(*Clone(candidate)); },
           {.should_stop = [&] { return candidates_ >= kMostCandidates / 2; }})
        .IgnoreError();
  }

  void RemoveAttributes() {
    const std::unique_ptr<Module> module = ReadBest();
    const std::vector<Node*> nodes = Operations(module->main());
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const NamedAttribute& attribute : nodes[i]->attributes()) {
        TryEdit([&](Graph& graph) { Operations(graph)[i]->SetAttribute(attribute.name, {}); });
      }
    }
  }

  void RemoveInputs() {
    TryEdit([](Graph& graph) {
      for (size_t i = graph.num_arguments(); i-- > 0;) {
        if (!graph.argument(i).has_uses()) graph.EraseArgument(i);
      }
    });
  }

  void ShrinkSizes() {
    const std::unique_ptr<Module> module = ReadBest();
    std::set<int64_t, std::greater<>> sizes;
    for (const Value* leaf : Leaves(module->main())) {
      if (!leaf->type().has_rank()) continue;
      for (const Dim size : leaf->type().dims()) {
        if (size.is_number()) sizes.insert(size.number());
      }
    }
    for (const int64_t size : sizes) {
      for (int64_t smaller = 1; smaller < std::min<int64_t>(size, 3); ++smaller) {
        TryEdit([&](Graph& graph) { ReplaceSize(graph, size, smaller, /*in_arguments=*/false); });
      }
    }
  }

  Context& context_;
  Failure best_;
  Judge& judge_;
  Trial trial_;
  int candidates_ = 0;
};

}  // namespace

Failure Shrink(Context& context, Failure failure, Judge& judge, Trial trial) {
  return Shrinker(context, std::move(failure), judge, std::move(trial)).Run();
}

}  // namespace tenon::debug::explore

#include "passes/torch/mutation/observers.h"

#include "passes/torch/containers/python.h"

namespace tenon::torch {
namespace {

constexpr OpName kObserver("aten::fused_moving_avg_obs_fake_quant"),
    kObserverWithMask("aten::_fused_moving_avg_obs_fq_helper"),
    kFunctionalObserver("aten::_fused_moving_avg_obs_fq_helper_functional");
// running_min, running_max, scale and zero_point, which follow the two results of the last.
constexpr size_t kFirstObserverState = 3;
constexpr size_t kObserverStates = 4;
// The overload `out` has more.
constexpr size_t kObserverArguments = 13;

bool IsWritingObserver(const Node& node) {
  return (node.Is(kObserver) || node.Is(kObserverWithMask)) && node.num_outputs() <= 2 &&
         node.num_inputs() >= kFirstObserverState + kObserverStates &&
         node.num_inputs() <= kObserverArguments;
}

// A module that is called twice has two observers on one state, and each leaves it the same.
bool IsOnlyObserved(const Value& state, const Node& observer) {
  if (state.constant() == nullptr) return false;
  for (const Use& use : state.uses()) {
    const Node& user = use.user();
    if (!user.Is(kFunctionalObserver) && !IsWritingObserver(user)) return false;
    if (use.index() == 0 || user.optional_input(1) != &observer.input(1)) return false;
  }
  return true;
}

}  // namespace

void SeparateObserverWrites(Graph& graph) {
  for (Node& node : graph.Walk()) {
    if (!IsWritingObserver(node)) continue;
    Builder builder = Builder::Before(node);
    std::vector<Type> types(2 + kObserverStates, graph.context().TensorType(ElementType::kUnknown));
    for (const Value& output : node.outputs()) types[output.index()] = output.type();
    Node& functional = builder.Create(kFunctionalObserver, node.inputs(), {}, types);
    for (size_t i = 0; i < kObserverStates; ++i) {
      Value& state = node.input(kFirstObserverState + i);
      if (IsOnlyObserved(state, node)) continue;
      Make(builder, "aten::copy_", {state, functional.output(2 + i), MakeConstant(builder, false)},
           state.type());
    }
    std::vector<Value*> results = functional.outputs().ToVector();
    results.resize(node.num_outputs());
    node.ReplaceWith(results);
  }
}

}  // namespace tenon::torch

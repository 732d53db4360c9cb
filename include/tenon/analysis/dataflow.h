#pragma once

// Dataflow over a lattice of yours, through blocks and calls. An analysis is a struct:
//
//   struct FromInput {
//     using Fact = bool;
//     static bool Join(bool a, bool b) { return a || b; }
//     static bool Unknown(const Value&) { return true; }
//     static bool Steer(bool condition) { return condition; }
//     static bool Forward(const Node&, size_t output, std::span<const bool> inputs) {
//       return std::ranges::count(inputs, true) != 0;
//     }
//   };
//
//   if (FactOf<FromInput>(value)) ...
//
// Fact                  Copyable, with ==. Fact{} is the least: nothing has reached the value.
// Join(a, b)            The least fact that covers both.
// Unknown(value)        The fact where the solver cannot follow the value: at the blocks of an
//                       unknown operator, and at a block's leading slots, such as a condition.
// Forward(node, output, facts of the inputs)    An absent input has Fact{}.
// Backward(node, input, facts of the outputs)   Instead of Forward. A value joins all its uses.
//
// The last two see only nodes that have no blocks and call no function. Greater facts must never
// give a lesser one. They may read what an OpDef's hook may: the node, its types and those of its
// operands, and constant operands. These members are optional:
//
// AtPort(value)         Forward, the fact of a model's input; backward, of an output. Also for a
//                       function that nobody calls. By default Unknown(value).
// Regroup(fact)         The fact across a loop that slices a value or stacks it. By default
//                       Unknown(value).
// Steer(fact)           Forward, what the outputs of a branch or loop get from the values that
//                       decide which block runs, and how often. By default nothing.
// Reads(node, index)    False where Forward or Backward ignores the facts. They are then not
//                       computed, and it gets none.
// kHeight               How often one value's fact may rise; by default 128.
//
// A function has one set of facts for all its calls. Writes in place are not followed: ask
// MutableValues for those.

#include <absl/container/inlined_vector.h>

#include <any>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "tenon/ir/module.h"

namespace tenon {

namespace detail {

// An analysis, with its facts as std::any.
class AnyAnalysis {
 public:
  AnyAnalysis(bool forward, bool has_steer, size_t most_rises)
      : is_forward(forward), steers(has_steer), height(most_rises) {}
  AnyAnalysis(const AnyAnalysis&) = delete;
  AnyAnalysis& operator=(const AnyAnalysis&) = delete;
  virtual ~AnyAnalysis() = default;

  virtual std::any Least() = 0;
  virtual bool Equal(const std::any& a, const std::any& b) = 0;
  virtual std::any Join(const std::any& a, const std::any& b) = 0;
  virtual std::any Unknown(const Value& value) = 0;
  virtual std::any AtPort(const Value& value) = 0;
  virtual std::any Regroup(const Value& value, const std::any& fact) = 0;
  virtual std::any Steer(const std::any& fact) = 0;
  virtual bool Reads(const Node& node, size_t index) = 0;
  virtual std::any Transfer(const Node& node, size_t index,
                            std::span<const std::any* const> facts) = 0;

  const bool is_forward;
  const bool steers;
  const size_t height;
};

template <class Analysis>
class AnyAnalysisOf final : public AnyAnalysis {
 public:
  using Fact = typename Analysis::Fact;
  explicit AnyAnalysisOf(Analysis analysis)
      : AnyAnalysis(kIsForward, kSteers, Height()), analysis_(std::move(analysis)) {}

  static const Fact& Of(const std::any& fact) { return *std::any_cast<Fact>(&fact); }
  std::any Least() override { return Box(Fact{}); }
  bool Equal(const std::any& a, const std::any& b) override { return Of(a) == Of(b); }
  std::any Join(const std::any& a, const std::any& b) override {
    return Box(analysis_.Join(Of(a), Of(b)));
  }
  std::any Unknown(const Value& value) override { return Box(analysis_.Unknown(value)); }
  std::any AtPort(const Value& value) override {
    if constexpr (requires { &Analysis::AtPort; }) return Box(analysis_.AtPort(value));
    return Unknown(value);
  }
  std::any Regroup(const Value& value, const std::any& fact) override {
    if constexpr (requires { &Analysis::Regroup; }) return Box(analysis_.Regroup(Of(fact)));
    return Unknown(value);
  }
  std::any Steer(const std::any& fact) override {
    if constexpr (kSteers) return Box(analysis_.Steer(Of(fact)));
    return Least();
  }
  bool Reads(const Node& node, size_t index) override {
    if constexpr (requires { &Analysis::Reads; }) return analysis_.Reads(node, index);
    return true;
  }
  std::any Transfer(const Node& node, size_t index,
                    std::span<const std::any* const> facts) override {
    absl::InlinedVector<Fact, 4> copies;
    for (const std::any* fact : facts) copies.push_back(Of(*fact));
    const std::span<const Fact> given(copies.data(), copies.size());
    if constexpr (kIsForward) {
      return Box(analysis_.Forward(node, index, given));
    } else {
      return Box(analysis_.Backward(node, index, given));
    }
  }

 private:
  static constexpr bool kIsForward = requires { &Analysis::Forward; };
  static constexpr bool kSteers = requires { &Analysis::Steer; };
  static_assert(
      kIsForward != requires { &Analysis::Backward; },
      "an analysis has either Forward or Backward");
  static constexpr size_t Height() {
    if constexpr (requires { Analysis::kHeight; }) return Analysis::kHeight;
    return 128;
  }
  static std::any Box(Fact fact) { return fact; }

  Analysis analysis_;
};

class FlowGraph;

class Solver {
 public:
  Solver(const Module& module, std::unique_ptr<AnyAnalysis> analysis);
  Solver(Solver&&) noexcept;
  Solver& operator=(Solver&&) noexcept;
  ~Solver();

  // Valid until the next call.
  const std::any& FactOf(const Value& value, Caller at);

 private:
  const Module* module_;
  std::unique_ptr<AnyAnalysis> analysis_;
  std::unique_ptr<FlowGraph> graph_;
  bool is_solving_ = false;
};

// The module's place for the solver that `key` stands for.
std::shared_ptr<void>& SolverSlot(const Module& module, const void* key);

}  // namespace detail

/// The least facts of `Analysis` in one module. They are computed when asked for, and follow every
/// edit and rollback. Make one yourself for an analysis that has state; otherwise call FactOf.
template <class Analysis>
class Dataflow {
 public:
  /// Computes nothing yet.
  explicit Dataflow(const Module& module, Analysis analysis = {})
      : solver_(module, std::make_unique<Erased>(std::move(analysis))) {}

  /// Throws IrError if the facts do not settle, or if the value is erased or of another module.
  typename Analysis::Fact operator()(const Value& value, Caller at = Caller::current()) {
    return Erased::Of(solver_.FactOf(value, at));
  }

 private:
  using Erased = detail::AnyAnalysisOf<Analysis>;

  detail::Solver solver_;
};

/// The value's fact now, from a Dataflow that its module keeps.
template <class Analysis>
typename Analysis::Fact FactOf(const Value& value, Caller at = Caller::current()) {
  static constexpr char kKey = 0;
  std::shared_ptr<void>& slot = detail::SolverSlot(value.module(), &kKey);
  if (slot == nullptr) slot = std::make_shared<Dataflow<Analysis>>(value.module());
  return (*static_cast<Dataflow<Analysis>*>(slot.get()))(value, at);
}

}  // namespace tenon

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tenon/ir/attribute.h"
#include "tenon/ir/deviation.h"

namespace tenon {

/// What one evaluation may still spend.
struct FoldAllowance {
  /// Bytes of results.
  int64_t bytes = 0;
  /// Elementary operations, such as multiply-adds.
  int64_t work = 0;
  /// How many threads it may use at once, the caller's included.
  int threads = 1;
};

/// What an OpDef's `fold` hook reads and writes. The hook takes its inputs from here and not from
/// the node's operands, so that it can also evaluate a node whose operands are not constants.
class Folding {
 public:
  /// How a hook ended. It is kFolded unless the hook said otherwise.
  enum class Outcome : uint8_t { kFolded, kDeclined, kOverBudget, kUndefined };

  /// An absent input is a null attribute.
  Folding(std::span<const Attribute> inputs, size_t num_outputs, FoldAllowance allowance)
      : inputs_(inputs), outputs_(num_outputs), allowance_(allowance) {}

  /// One for each of the node's inputs.
  std::span<const Attribute> inputs() const { return inputs_; }
  /// Throws IrError past the end.
  const Attribute& input(Index index) const {
    return inputs_[index.Below(inputs_.size(), "input")];
  }
  /// False if it is absent or past the end.
  bool has_input(size_t index) const { return index < inputs_.size() && !inputs_[index].is_null(); }

  /// Call it before allocating. If it returns false the fold is over budget, and the hook returns.
  bool Spend(int64_t bytes, int64_t work);
  /// An index past the node's outputs is ignored. A fold must set each output that is used.
  void SetOutput(size_t index, Attribute value) {
    if (index < outputs_.size()) outputs_[index] = std::move(value);
  }
  /// Says that a runtime may give other bits. The fold is then made only where that cannot matter.
  void Inexact(Deviation deviation = Deviation::kAny) { deviation_ = deviation_ | deviation; }
  /// Leaves the node in place. The reason is counted in the statistics, so keep it general.
  void Decline(std::string reason) { Stop(Outcome::kDeclined, std::move(reason)); }
  /// Leaves the node in place with a warning: its result is undefined, as in a division by zero.
  void Undefined(std::string reason) { Stop(Outcome::kUndefined, std::move(reason)); }

  /// For whoever called the hook: how it ended, why, and what it set.
  Outcome outcome() const { return outcome_; }
  const std::string& reason() const { return reason_; }
  const std::vector<Attribute>& outputs() const { return outputs_; }
  std::vector<Attribute> TakeOutputs() { return std::move(outputs_); }
  Deviation deviation() const { return deviation_; }
  /// What is left.
  FoldAllowance allowance() const { return allowance_; }

 private:
  void Stop(Outcome outcome, std::string reason);

  std::span<const Attribute> inputs_;
  std::vector<Attribute> outputs_;
  FoldAllowance allowance_;
  Outcome outcome_ = Outcome::kFolded;
  Deviation deviation_ = Deviation::kNone;
  std::string reason_;
};

}  // namespace tenon

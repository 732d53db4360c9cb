#pragma once

// ONNX's operators, and what the standard says of each at each opset.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "tenon/ir/op_name.h"
#include "tenon/ir/type.h"

namespace tenon {
class Registry;
}

namespace tenon::onnx {

struct Schema;

/// The part of Register that defines operators and annotations, for a host with passes of its own.
void RegisterDialect(Registry& registry);

/// The operands and results of one version of an operator. A variadic last one stands for all later
/// positions.
class OpSignature {
 public:
  /// Nothing unless the standard has the operator at that version of its domain. A deprecated one
  /// counts. The lookup is slow, so keep the result.
  static std::optional<OpSignature> Find(const OpName& op, int64_t opset);

  /// The opset that this version came with.
  int64_t since() const;
  /// Whether some value of `type` may be that operand, or that result.
  bool Takes(size_t input, Type type) const;
  bool Gives(size_t output, Type type) const;
  /// Operands and results with the same variable have the same type, shapes aside.
  std::optional<size_t> VariableOfInput(size_t input) const;
  std::optional<size_t> VariableOfOutput(size_t output) const;

 private:
  explicit OpSignature(std::shared_ptr<const Schema> schema);

  std::shared_ptr<const Schema> schema_;
};

}  // namespace tenon::onnx

#pragma once

// The versions of ONNX's operators, as the ONNX library has them.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "passes/onnx/opsets/steps.h"
#include "tenon/ir/node.h"
#include "tenon/onnx/operators.h"

namespace tenon::onnx::opsets {

// The opset that a node of the default domain is written for.
int64_t VersionOf(const Node& node);

class History {
 public:
  struct Crossing {
    int64_t opset;
    // Null if the table lacks it.
    const Step* step;
  };

  // Whether the standard has the operator at that opset, deprecated or not.
  bool Has(const OpName& op, int64_t opset) { return Find(op, opset) != nullptr; }
  // The changes of `op` between two opsets, in the order met. It must exist at `from`.
  const std::vector<Crossing>& Between(const OpName& op, int64_t from, int64_t to);
  // Whether the operator takes this type as that input.
  bool Takes(const OpName& op, int64_t opset, size_t input, Type type);
  // The first operand or result of `node` whose type its operator lacks at that opset, or null.
  const Value* FindMisfit(const Node& node, int64_t opset);
  // Whether an operand's element type is unknown, and could be a common kind of number that the
  // operator lacks at that opset.
  bool MayMisfit(const Node& node, int64_t opset);
  // Gives untyped operands and results the element type that the schema ties them to.
  void ShareElementTypes(Node& node);

 private:
  const OpSignature* Find(const OpName& op, int64_t opset);

  // Names are interned by the context, or are literals.
  std::map<std::pair<std::string_view, int64_t>, std::optional<OpSignature>> signatures_;
  std::map<std::tuple<std::string_view, int64_t, int64_t>, std::vector<Crossing>> crossings_;
};

}  // namespace tenon::onnx::opsets

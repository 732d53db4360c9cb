#include "lib/onnx/shapes/shapes.h"

#include "lib/onnx/shapes/helpers.h"

namespace tenon::onnx {

void AddShapeRules(std::string_view op, int64_t opset, OpDef& def) {
  using namespace shapes;
  // Before opset 7, broadcasting followed other rules.
  if (opset != 0 && opset < 7) return;
  for (const std::span<const ShapeRule> family :
       {ElementwiseRules(), ReshapingRules(), IndexingRules(), ReductionRules(), ImageRules(),
        MatrixRules(), SequenceRules()}) {
    for (const ShapeRule& rule : family) {
      if (rule.op != op) continue;
      def.infer = rule.infer;
      if (rule.multiply_adds != nullptr) {
        def.multiply_adds = [count = rule.multiply_adds](const Node& node) {
          return node.has_attribute_reference() ? Dim() : count(node);
        };
      }
      return;
    }
  }
}

}  // namespace tenon::onnx

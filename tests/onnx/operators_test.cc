#include "tenon/onnx/operators.h"

#include <catch2/catch_test_macros.hpp>

#include "tenon/ir/context.h"
#include "tenon/onnx/op_names.h"
#include "tenon/pass/registry.h"

namespace tenon::onnx {
namespace {

TEST_CASE("RegisterDialect defines ONNX's operators, and no pass") {
  Context context;
  RegisterDialect(context.registry());
  CHECK(context.GetOperator(kRelu, 14).is_known);
  CHECK(context.registry().FindPass("dce") == nullptr);
  CHECK(context.registry().FindPipeline("default") == nullptr);
}

TEST_CASE("A signature tells what an operator takes at an opset") {
  Context context;
  const Type ints = context.TensorType(ElementType::kInt32);
  CHECK_FALSE(OpSignature::Find(kDet, 10));
  CHECK_FALSE(OpSignature::Find(kRelu, 13).value().Takes(0, ints));
  const OpSignature relu = OpSignature::Find(kRelu, 16).value();
  CHECK(relu.since() == 14);
  CHECK(relu.Takes(0, ints));
  CHECK(relu.Gives(0, ints));

  const OpSignature where = OpSignature::Find(kWhere, 16).value();
  CHECK(where.VariableOfInput(2) == where.VariableOfOutput(0));
  CHECK(where.VariableOfInput(0) != where.VariableOfOutput(0));
  CHECK(OpSignature::Find(kConcat, 13).value().Takes(9, ints));
  CHECK_FALSE(OpSignature::Find(kConstant, 13).value().Takes(0, ints));
}

}  // namespace
}  // namespace tenon::onnx

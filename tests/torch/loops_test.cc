#include <catch2/catch_test_macros.hpp>

#include "tenon/onnx/onnx.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/torch/operators.h"
#include "tenon/torch/reader.h"
#include "tenon/torch/torch.h"

namespace tenon::torch {
namespace {

TEST_CASE("prim::Loop is relieved of its invariants and unrolled") {
  Context context;
  onnx::Register(context.registry());
  Register(context.registry());
  const auto module = Read(context, R"(graph(%x : Float(2)):
    %n : int = prim::Constant[value=3]()
    %go : bool = prim::Constant[value=1]()
    %y : Tensor = prim::Loop(%n, %go, %x)
      block0(%i : int, %a : Tensor):
        %e : Tensor = aten::exp(%x)
        %fresh : Tensor = aten::neg(%x)
        %w : Tensor = aten::mul_(%fresh, %i)
        %b : Tensor = aten::mul(%a, %e)
        %c : Tensor = aten::mul(%b, %fresh)
        -> (%go, %c)
    return (%y))");
  REQUIRE(module.ok());
  REQUIRE(RunPasses(**module, "hoist-invariants,unroll-loops").ok());
  const auto count = [&](const OpName& op) { return (*module)->main().Walk(op).ToVector().size(); };
  CHECK(count(kLoop) == 0);
  CHECK(count("aten::exp") == 1);
  CHECK(count("aten::neg") == 3);
  CHECK(count("aten::mul_") == 3);
  CHECK(RunPasses(**module, "torch").ok());
}

}  // namespace
}  // namespace tenon::torch

#include <catch2/catch_test_macros.hpp>

#include <future>
#include <numeric>
#include <vector>

#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/scale.h"

namespace tenon {
namespace {

TEST_CASE("several threads may compute and read one deferred weight") {
  struct Buffer : TensorOwner {
    std::vector<float> values = std::vector<float>(700 * 1001);
  };
  const auto buffer = std::make_shared<Buffer>();
  std::iota(buffer->values.begin(), buffer->values.end(), 0.0F);
  const Tensor view = Tensor::View(ElementType::kFloat32, {700, 1001},
                                   std::as_bytes(std::span(buffer->values)), buffer);
  const std::vector<Attribute> inputs = {view};
  Folding folding(inputs, 1, {.bytes = 1 << 30, .work = 1 << 30, .threads = 2});
  onnx::Evaluate("Transpose", onnx::kNewestOpset, {}, folding);
  const double factor = 2;
  const Tensor weight =
      onnx::ScaledWeight(folding.outputs()[0].AsTensor(), {}, {&factor, 1}, 2).value();

  const auto read = [&] { return std::pair(weight.Hash(), weight.data<float>()[700 * 1000 + 1]); };
  auto other = std::async(std::launch::async, read);
  const auto seen = read();
  CHECK(seen.second == 2 * (1001 + 1000));
  CHECK(other.get() == seen);
}

}  // namespace
}  // namespace tenon

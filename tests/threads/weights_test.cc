#include <catch2/catch_test_macros.hpp>
#include <unistd.h>

#include <filesystem>
#include <future>
#include <numeric>
#include <vector>

#include "lib/core/ir/file_pieces.h"
#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/scale.h"
#include "tenon/support/file.h"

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

TEST_CASE("threads that fill a file put each piece in its place") {
  std::vector<int32_t> numbers(800'001);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor tensor = Tensor::Vector(numbers);
  const std::string bytes(reinterpret_cast<const char*>(numbers.data()), tensor.bytes().size());
  const FilePiece pieces[] = {"a", &tensor, "", "bc", &tensor};
  const std::string path =
      std::filesystem::temp_directory_path() / ("tenon-pieces-" + std::to_string(getpid()));
  auto file = OutputFile::Create(path);
  int written = 0;
  REQUIRE(AppendPieces(*file, pieces, 4, [&](const Tensor&) { ++written; }).ok());
  REQUIRE(file->Commit().ok());
  CHECK(written == 2);
  CHECK((InputFile::Open(path).value()->bytes() == "a" + bytes + "bc" + bytes));
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace tenon

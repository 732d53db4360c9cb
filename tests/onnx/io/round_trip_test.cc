// Every model of ONNX's own test suite, through .onnx and through .tir.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <google/protobuf/util/message_differencer.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tenon/onnx/onnx.h"
#include "tenon/shape/inference.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::onnx {
namespace {

namespace fs = std::filesystem;
namespace pb = ::ONNX_NAMESPACE;
using Catch::Matchers::Equals;

// TENON_ONNX_TEST_DATA can name the same folder in another version of the Python package.
std::vector<fs::path> SuiteModels() {
  const char* other = std::getenv("TENON_ONNX_TEST_DATA");
  std::vector<fs::path> paths;
  for (const auto& entry :
       fs::recursive_directory_iterator(other != nullptr ? other : TENON_ONNX_TEST_DATA)) {
    if (entry.path().extension() == ".onnx") paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

// Tenon writes numbers as raw data, whichever field they came in.
void Normalize(pb::TensorProto& tensor) {
  std::string raw = tensor.raw_data();
  const auto take = [&](auto& numbers, size_t width) {
    for (const auto& number : numbers) raw.append(reinterpret_cast<const char*>(&number), width);
    numbers.Clear();
  };
  const size_t width = std::max(1, BitWidth(*ElementTypeFromNumber(tensor.data_type())) / 8);
  take(*tensor.mutable_float_data(), sizeof(float));
  take(*tensor.mutable_double_data(), sizeof(double));
  take(*tensor.mutable_int32_data(), width);
  take(*tensor.mutable_int64_data(), width);
  take(*tensor.mutable_uint64_data(), width);
  tensor.set_raw_data(raw);
}

void Normalize(pb::GraphProto& graph) {
  const auto sort_by_name = [](auto& items) {
    std::sort(items.pointer_begin(), items.pointer_end(),
              [](const auto* a, const auto* b) { return a->name() < b->name(); });
  };
  sort_by_name(*graph.mutable_initializer());
  sort_by_name(*graph.mutable_value_info());
  for (pb::TensorProto& tensor : *graph.mutable_initializer()) Normalize(tensor);
  for (pb::NodeProto& node : *graph.mutable_node()) {
    sort_by_name(*node.mutable_attribute());
    for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) Normalize(*attribute.mutable_t());
      if (attribute.has_g()) Normalize(*attribute.mutable_g());
    }
  }
}

std::string Differences(pb::ModelProto before, pb::ModelProto after) {
  Normalize(*before.mutable_graph());
  Normalize(*after.mutable_graph());
  if (before.SerializeAsString() == after.SerializeAsString()) return "";
  std::string report;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.set_message_field_comparison(decltype(differencer)::EQUIVALENT);
    differencer.ReportDifferencesToString(&report);
    differencer.Compare(before, after);
  }
  return report.substr(0, 1000);
}

// Empty if all is well.
std::string RoundTrip(Context& context, const fs::path& path) {
  const auto module = Load(context, path);
  if (!module.ok()) return module.status().ToString();
  if (const auto violations = Verify(**module); !violations.empty()) {
    return Format(Describe(violations[0]));
  }
  const auto bytes = Serialize(**module);
  if (!bytes.ok()) return bytes.status().ToString();

  const auto parsed = Parse(context, Print(**module));
  if (!parsed.ok()) return parsed.status().ToString();
  for (Graph* graph : (*parsed)->graphs()) InferTypes(*graph);
  if (!Verify(**parsed).empty()) return "invalid after .tir";
  if (Serialize(**parsed) != bytes) return "other bytes after .tir";

  pb::ModelProto before;
  pb::ModelProto after;
  std::ifstream stream(path, std::ios::binary);
  if (!before.ParseFromIstream(&stream) || !after.ParseFromString(*bytes)) return "unreadable";
  return Differences(std::move(before), std::move(after));
}

TEST_CASE("ONNX's test models mean the same after reading and writing", "[onnx][io]") {
  Context context;
  Register(context.registry());
  const std::vector<fs::path> paths = SuiteModels();
  REQUIRE(paths.size() > 1500);
  for (const fs::path& path : paths) {
    CAPTURE(path);
    CHECK_THAT(RoundTrip(context, path), Equals(""));
  }
}

}  // namespace
}  // namespace tenon::onnx

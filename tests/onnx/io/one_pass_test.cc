// Reading and writing the binary format without messages, against protobuf's own code.

#include <catch2/catch_test_macros.hpp>

#include <random>

#include "lib/onnx/io/import.h"
#include "lib/onnx/io/name_table.h"
#include "lib/onnx/io/text_format.h"
#include "tenon/onnx/model_proto.h"
#include "tenon/text/text.h"

namespace tenon::onnx {
namespace {

struct OnePass {
  OnePass() { Register(context.registry()); }

  static pb::ModelProto Parsed(std::string_view graph) {
    pb::ModelProto model;
    ParseText(absl::StrCat("<ir_version: 8, opset_import: [\"\" : 17]>\n", graph), model);
    return model;
  }
  bool Takes(const std::string& bytes) {
    const auto file = InputFile::FromBytes(bytes, "m.onnx");
    return ImportInOnePass(context, file, ReadInlineTensor, nullptr) != nullptr;
  }
  // Whichever way it goes.
  void CheckSameAsMessage(const std::string& bytes) {
    pb::ModelProto model;
    REQUIRE(model.ParseFromString(bytes));
    CHECK(Print(*LoadBytes(context, bytes).value()) == Print(*FromProto(context, model).value()));
  }

  Context context;
  pb::ModelProto usual = Parsed(R"(
    g (float[n,2] x, bool c) => (float[n,2] y) <float[2] w = {1, 2}> {
      a = LeakyRelu <alpha = 0.5> (x)
      b = LeakyRelu <alpha = 0.5> (a)
      y = If <
        then_branch = t () => (float[n,2] r) { r = Add(b, w) },
        else_branch = e () => (float[n,2] r) { r = Neg(a) }> (c)
    })");
};

TEST_CASE_METHOD(OnePass, "A usual file is read in one pass, as its message is", "[onnx][io]") {
  // Lengths of one, two and three bytes.
  for (const size_t length : {1, 100, 127, 128, 16300, 16384}) {
    CAPTURE(length);
    usual.mutable_graph()->mutable_node(1)->set_doc_string(std::string(length, 'd'));
    const std::string bytes = usual.SerializeAsString();
    CHECK(Takes(bytes));
    CheckSameAsMessage(bytes);

    const std::string written = Serialize(*LoadBytes(context, bytes).value()).value();
    pb::ModelProto again;
    REQUIRE(again.ParseFromString(written));
    CHECK(again.graph().node(1).doc_string().size() == length);
    CHECK((again.SerializeAsString() == written));
  }
}

TEST_CASE_METHOD(OnePass, "An unusual file is read through messages", "[onnx][io]") {
  pb::ModelProto unsorted = usual;
  unsorted.mutable_graph()->mutable_node()->SwapElements(1, 2);
  // Protobuf merges a message that comes twice.
  pb::ModelProto more;
  more.mutable_graph()->set_doc_string("more");
  // The first node reads the branch's own `a`, which the second makes.
  const pb::ModelProto hiding = Parsed(R"(
    g (float[2] a, float[2] b, bool c) => (float[2] y) {
      y = If <
        then_branch = t () => (float[2] r) { r = Neg(a) a = Abs(b) },
        else_branch = e () => (float[2] r) { r = Neg(a) }> (c)
    })");
  for (const std::string& bytes : {unsorted.SerializeAsString(), hiding.SerializeAsString(),
                                   usual.SerializeAsString() + more.SerializeAsString()}) {
    CHECK_FALSE(Takes(bytes));
    CheckSameAsMessage(bytes);
  }
}

TEST_CASE("A table of names forgets the newest, also after it has grown", "[onnx][io]") {
  std::vector<std::string> names(2000);
  for (size_t i = 0; i < names.size(); ++i) names[i] = absl::StrCat("n", i);
  std::mt19937 random(names.size());
  NameTable table;
  for (size_t most = 10; most <= names.size(); most += 199) {
    for (size_t i = table.size(); i < most; ++i) REQUIRE(table.Insert({names[i]}).second);
    const size_t kept = random() % most;
    table.Truncate(kept);
    for (uint32_t i = 0; i < most; ++i) {
      REQUIRE(table.Find({names[i]}) == (i < kept ? std::optional(i) : std::nullopt));
    }
  }
}

}  // namespace
}  // namespace tenon::onnx

// ONNX's inference trusts its operands, so this gives every version of every operator odd ones.

#include <absl/strings/numbers.h>
#include <catch2/catch_test_macros.hpp>
#include <onnx/defs/parser.h>
#include <onnx/defs/schema.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <random>

#include "lib/onnx/schemas/catalog.h"
#include "tenon/ir/builder.h"
#include "tenon/onnx/onnx.h"
#include "tenon/verify/verifier.h"

namespace tenon::onnx {
namespace {

class OddNodes {
 public:
  OddNodes(Context& context, const pb::OpSchema& schema) : context_(context), schema_(schema) {}

  Node& Add(Graph& graph) {
    rank_ = Below(6);
    oddness_ = 2 + Below(12);
    Builder builder = Builder::AtEnd(graph);
    std::vector<Value*> inputs(Count(schema_.min_input(), schema_.max_input()));
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto& formal = schema_.inputs()[std::min(i, schema_.inputs().size() - 1)];
      if (formal.GetOption() != pb::OpSchema::Optional || Below(3) > 0) {
        inputs[i] = &MakeOperand(formal, builder);
      }
    }
    std::vector<NamedAttribute> attributes;
    for (const auto& [name, attribute] : schema_.attributes()) attributes.push_back({name, {}});
    std::ranges::sort(attributes, {}, &NamedAttribute::name);
    for (auto& [name, value] : attributes) {
      const auto& attribute = schema_.attributes().at(std::string(name));
      if (attribute.required || Below(3) == 0) value = MakeAttribute(attribute.type);
    }
    const std::vector<Type> outputs(Count(schema_.min_output(), schema_.max_output()));
    return builder.Create({schema_.domain(), schema_.Name()}, inputs, attributes, outputs);
  }

 private:
  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool IsOdd() { return Below(oddness_) == 0; }
  size_t Count(int min, int max) { return min + Below(std::min(max - min, 7) + 1); }

  int64_t Number() {
    using Limits = std::numeric_limits<int64_t>;
    constexpr int64_t kOdd[] = {0, 0, -1, -1, -2, -7, 7, 1LL << 32, Limits::max(), Limits::min()};
    return IsOdd() ? kOdd[Below(std::ssize(kOdd))] : 1 + Below(2);
  }
  Shape Numbers() {
    const int64_t spatial = std::max<int64_t>(rank_ - 2, 0);
    const int64_t lengths[] = {1, 2, spatial, spatial, 2 * spatial, rank_, 2 * rank_};
    Shape numbers(IsOdd() ? Below(5) : lengths[Below(std::ssize(lengths))]);
    for (int64_t& number : numbers) number = Number();
    return numbers;
  }

  Attribute MakeAttribute(pb::AttributeProto::AttributeType type) {
    constexpr std::string_view kWords[] = {"",      "SAME_UPPER", "SAME_LOWER", "VALID",
                                           "ij,jk", "...i->...",  "a->b",       "bidirectional",
                                           "none",  "not_larger", "linear"};
    const Shape numbers = Numbers();
    switch (type) {
      case pb::AttributeProto::INT:
        return Number();
      case pb::AttributeProto::FLOAT:
        return static_cast<double>(Number());
      case pb::AttributeProto::STRING:
        return kWords[Below(std::ssize(kWords))];
      case pb::AttributeProto::INTS:
        return numbers;
      case pb::AttributeProto::FLOATS:
        return std::vector<double>(numbers.begin(), numbers.end());
      case pb::AttributeProto::STRINGS:
        return std::vector<std::string>(numbers.size());
      case pb::AttributeProto::TENSOR:
        return IsOdd() ? Tensor::Scalar(1.0F) : Tensor::Vector(numbers);
      default:
        return {};
    }
  }

  Value& MakeOperand(const pb::OpSchema::FormalParameter& formal, Builder& builder) {
    std::string spelling;
    for (const std::string* other : formal.GetTypes()) spelling = std::max(spelling, *other);
    for (const char* liked : {"tensor(int64)", "tensor(float)"}) {
      const auto is_liked = [&](const std::string* other) { return *other == liked; };
      if (std::ranges::any_of(formal.GetTypes(), is_liked)) spelling = liked;
    }
    const size_t start = spelling.rfind('(') + 1;
    const int32_t number =
        pb::PrimitiveTypeNameMap::Lookup(spelling.substr(start, spelling.find(')') - start));
    const ElementType element = ElementTypeFromNumber(number).value_or(ElementType::kUnknown);
    const bool is_first = &formal == schema_.inputs().data();
    if (spelling.starts_with("tensor") && (IsInteger(element) || IsFloat(element)) &&
        Below(is_first                         ? 8
              : element == ElementType::kInt64 ? 1 + Below(2)
                                               : 4) == 0) {
      const Shape numbers = Numbers();
      return builder.Constant(Below(3) == 0
                                  ? Tensor::FromInts(element, {}, Shape{Number()})
                                  : Tensor::FromInts(element, {std::ssize(numbers)}, numbers));
    }
    std::vector<Dim> dims(IsOdd() || (!is_first && Below(3) == 0) ? Below(5) : rank_);
    const Dim odd_dims[] = {0, 1, 3, Dim(), context_.Symbol("n"), 1LL << 32};
    for (Dim& dim : dims) dim = IsOdd() ? odd_dims[Below(std::ssize(odd_dims))] : 2;
    Type type = IsOdd() && Below(2) == 0 ? context_.TensorType(element)
                                         : context_.TensorType(element, dims);
    if (spelling.starts_with("seq")) type = context_.ListType(type);
    if (spelling.starts_with("optional")) type = context_.OptionalType(type);
    Graph& graph = builder.graph();
    return graph.AddInput(absl::StrCat("x", graph.num_arguments()), type);
  }

  Context& context_;
  const pb::OpSchema& schema_;
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): a fixed sequence
  int64_t rank_ = 0;
  int64_t oddness_ = 1;
};

TEST_CASE("Schemas that are built on demand are those of ONNX's registry", "[onnx][schemas]") {
  for (const pb::OpSchema& schema : pb::OpSchemaRegistry::get_all_schemas_with_history()) {
    CAPTURE(schema.Name(), schema.since_version());
    const OpName name(schema.domain(), schema.Name());
    const auto found = FindSchema(name, schema.since_version());
    REQUIRE(found != nullptr);
    CHECK(found->since_version() == schema.since_version());
    CHECK(found->max_input() == schema.max_input());
    CHECK(found->HasFunction() == schema.HasFunction());
  }
  for (const pb::OpSchema& schema : pb::OpSchemaRegistry::get_all_schemas()) {
    if (!schema.domain().empty()) continue;
    // A schema that was built on demand is owned, unlike one of the registry.
    CHECK(FindSchema(OpName(schema.Name()), schema.since_version()).use_count() == 1);
  }
  CHECK(FindSchema("Add", 12)->since_version() == 7);
  CHECK(FindSchema("Gelu", 19) == nullptr);
}

// TENON_ODD_NODES sets how many nodes each version of each operator gets.
TEST_CASE("Checking a node with odd operands never crashes", "[onnx][schemas]") {
  int rounds = 0;
  const char* asked = std::getenv("TENON_ODD_NODES");
  if (asked == nullptr || !absl::SimpleAtoi(asked, &rounds)) rounds = 60;
  Context context;
  Register(context.registry());
  int valid = 0;
  int invalid = 0;
  for (const pb::OpSchema& schema : pb::OpSchemaRegistry::get_all_schemas_with_history()) {
    CAPTURE(schema.Name(), schema.since_version());
    Module module(context);
    module.main().SetOpset(schema.domain(),
                           std::max(schema.since_version(), schema.domain().empty() ? 7 : 1));
    OddNodes nodes(context, schema);
    for (int round = 0; round < rounds; ++round) {
      Savepoint before(module);
      nodes.Add(module.main());
      ++(Verify(module).empty() ? valid : invalid);
      before.Rollback();
    }
  }
  CHECK(valid > 100 * rounds);
  CHECK(invalid > 100 * rounds);
}

}  // namespace
}  // namespace tenon::onnx

#include "tenon/torch/signature.h"

#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tenon/torch/operators.h"
#include "tenon/torch/reader.h"

namespace tenon::torch {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr std::string_view kTableOfSignatures[] = {
#include "lib/torch/signatures.inc"
};

TEST_CASE("signatures: each of the table parses, and is found by its name") {
  const Signatures signatures;
  for (const std::string_view text : kTableOfSignatures) {
    const absl::StatusOr<Signature> parsed = ParseSignature(text);
    REQUIRE(parsed.status().ToString() == "OK");
    INFO(text);
    REQUIRE(signatures.Find(OpName(parsed->name), parsed->overload) != nullptr);
  }
}

TEST_CASE("signatures: kinds, defaults and aliases are read") {
  const Signature signature =
      ParseSignature(
          "mine::f.two(Tensor(a!) x, Tensor?[] at, int[2] step=3, *, float[]? by=[0.5, 1], "
          "str how=\"a, \\\"b\", ScalarType? dtype=None, Scalar k=-1) -> (Tensor(a) y, int)")
          .value();
  CHECK(signature.name == "mine::f");
  CHECK(signature.overload == "two");
  CHECK(signature.Position("by") == 3);
  CHECK(!signature.Position("y"));
  const std::vector<Argument>& arguments = signature.arguments;
  REQUIRE(arguments.size() == 7);
  CHECK((arguments[0].is_written && arguments[0].alias == "a" && signature.writes()));
  CHECK((arguments[1].is_list && arguments[1].has_optional_items && !arguments[1].is_optional));
  CHECK(arguments[1].default_value.is_null());
  CHECK(arguments[2].default_value == Attribute(Shape{3, 3}));
  CHECK((arguments[3].is_optional && !arguments[3].has_optional_items));
  CHECK(arguments[3].default_value == Attribute(std::vector{0.5, 1.0}));
  CHECK(arguments[4].default_value == Attribute("a, \"b"));
  CHECK(arguments[5].kind == Argument::Kind::kDtype);
  CHECK(arguments[5].default_value == Attribute::None());
  CHECK(arguments[6].default_value == Attribute(-1));
  REQUIRE(signature.results.size() == 2);
  CHECK((signature.results[0].name == "y" && signature.results[0].alias == "a"));
}

TEST_CASE("signatures: a malformed one says what is wrong") {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"(int a) -> int", "the operator's name"},
      {"f(int a)", "expected '->' at the end"},
      {"f(int) -> int", "the argument's name"},
      {"f(int a,) -> int", "a type"},
      {"f(Tensor(a x -> int", "a matching ')'"},
      {"f(int a, int a) -> int", "two arguments are named a"},
      {"f(int[99999] a) -> int", "up to 64"},
      {"f(int a=many) -> int", "the default of a is no number"},
      {"f(int[] a=[1, 0.5]) -> int", "mixes types"},
      {"f(str a='open) -> int", "at the end"},
      {"f() -> int a b", "expected the end"}};
  for (const auto& [text, reason] : cases) {
    CHECK_THAT(std::string(ParseSignature(text).status().message()),
               ContainsSubstring(std::string(reason)));
    CHECK_THROWS_AS(Signatures().Add(text), IrError);
  }
}

TEST_CASE("signatures: a node's operands decide its overload") {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"add(%x, %x, %n)", "Tensor"},
      {"add(%x, %f, %n)", "Scalar"},
      {"add(%n, %f)", "int_float"},
      {"add(%ns, %ns)", "t"},
      {"add(%x, %x, %n, %x)", "out"},
      {"max(%x, %x)", "other"},
      {"max(%x, %n, %b)", "dim"},
      {"sum(%x, %none)", ""},
      {"sum(%x, %ns, %b, %none)", "dim_IntList"},
      {"var(%x, %ns, %b, %b)", "dim"},
      {"var(%x, %ns, %n, %b)", "correction"},
      {"view(%x, %n)", "dtype"},
      {"round(%x, %scalar)", "out"},
      {"to(%x, %s, %n, %b, %b, %none)", "device"},
      // Numbers as tensors, as PyTorch's exporter writes them.
      {"max(%x, %one, %one)", "dim"},
      // As older versions print them.
      {"to(%x, %n, %n, %s, %b, %b)", "dtype_layout"},
      {"sum(%x, %ns, %b)", "dim_IntList"},
      {"unflatten(%x, %n, %ns, %none)", "named"},
      {"grid_sampler(%x, %x, %n, %n)", ""},
      {"softmax(%x, %x)", "no fit"},
      {"relu(%x, %x, %x)", "no fit"}};
  Context context;
  RegisterDialect(context.registry());
  for (const auto& [call, overload] : cases) {
    INFO(call);
    const auto module =
        Read(context, absl::StrCat("graph(%x : Tensor, %scalar : Long(), %n : int, %f : float, "
                                   "%b : bool, %s : str, %ns : int[], %none : NoneType):\n"
                                   "  %one : Long() = prim::Constant[value={1}]()\n"
                                   "  %y : Tensor = aten::",
                                   call, "\n  return (%y)"))
            .value();
    const Node& node = *module->main().last();
    const Signature* found = Signatures::Of(node).Resolve(node);
    CHECK((found != nullptr ? found->overload : "no fit") == overload);
  }
}

TEST_CASE("signatures: they tell views and writes") {
  Context context;
  Registry& registry = context.registry();
  RegisterDialect(registry);
  Signatures& signatures = Signatures::Of(registry);
  for (const OpName op : {"aten::alias",
                          "aten::as_strided",
                          "aten::broadcast_to",
                          "aten::chunk",
                          "prim::data",
                          "aten::detach",
                          "aten::diagonal",
                          "aten::expand",
                          "aten::expand_as",
                          "aten::lift_fresh",
                          "aten::mH",
                          "aten::mT",
                          "aten::meshgrid",
                          "aten::movedim",
                          "aten::narrow",
                          "aten::numpy_T",
                          "aten::permute",
                          "aten::select",
                          "aten::slice",
                          "aten::split",
                          "aten::squeeze",
                          "aten::split_with_sizes",
                          "aten::t",
                          "aten::tensor_split",
                          "aten::transpose",
                          "aten::unbind",
                          "aten::unflatten",
                          "aten::unfold",
                          "aten::unsqueeze",
                          "aten::view",
                          "aten::view_as"}) {
    INFO(ToString(op));
    CHECK(AliasingOf(signatures, op) == Aliasing::kView);
  }
  for (const OpName op : {"aten::reshape", "aten::resolve_conj", "aten::resolve_neg"}) {
    CHECK(AliasingOf(signatures, op) == Aliasing::kViewOrCopy);
  }
  CHECK(AliasingOf(signatures, "aten::clone") == Aliasing::kFresh);
  signatures.Add("mine::peek(Tensor(a) x) -> Tensor(a)");
  CHECK(AliasingOf(signatures, "mine::peek") == Aliasing::kViewOrCopy);

  signatures.Add("mine::bump_(Tensor(a!) x) -> Tensor(a!)");
  for (const OpName op :
       {"aten::append", "aten::extend", "aten::insert", "aten::pop", "aten::clear", "aten::reverse",
        "aten::remove", "aten::_set_item", "aten::Delete", "aten::update", "aten::popitem",
        "aten::setdefault", "aten::__iand__", "aten::__ior__", "aten::__ixor__",
        "aten::__ilshift__", "aten::__irshift__", "aten::relu_", "mine::bump_"}) {
    INFO(ToString(op));
    CHECK(registry.FindOperator(op, 0).value_or(OpDef()).written_inputs == 1);
  }
}

}  // namespace
}  // namespace tenon::torch

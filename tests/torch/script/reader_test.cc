#include "tenon/torch/reader.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <limits>

#include "tenon/text/text.h"
#include "tenon/torch/dialect.h"
#include "tenon/torch/torch.h"
#include "tenon/verify/verifier.h"

namespace tenon::torch {
namespace {

using Catch::Matchers::ContainsSubstring;

class Reading {
 protected:
  Reading() { Register(context_.registry()); }

  Graph& Load(std::string_view text) {
    auto module = Read(context_, text, "m.ir");
    INFO(module.status().message());
    REQUIRE(module.ok());
    module_ = *std::move(module);
    return module_->main();
  }
  std::string Error(std::string_view text) {
    return std::string(Read(context_, text, "m.ir").status().message());
  }
  std::string Violations(std::string_view text) {
    std::string all;
    for (const Violation& violation : Verify(Load(text).module())) all += violation.message;
    return all;
  }
  std::string TypeOf(std::string_view spelling) {
    return ToString(
        Load(absl::StrCat("graph(%x : ", spelling, "):\n return (%x)")).argument().type());
  }
  Value& Constant(std::string_view type, std::string_view text) {
    return Load(absl::StrCat("graph():\n %c : ", type, " = prim::Constant[value=", text,
                             "]()\n return (%c)"))
        .result();
  }
  std::vector<double> Elements(std::string_view type, std::string_view text) {
    const Tensor* tensor = Constant(type, text).constant_tensor();
    REQUIRE(tensor != nullptr);
    return tensor->ToDoubles();
  }

  Context context_;
  std::unique_ptr<Module> module_;
};

constexpr char kBranch[] = R"(graph(%x.1 : Float(2), %c : bool):
  %y : Tensor = prim::If(%c), scope: __module.a/__module.a.b # C:\src\model.py:31:4
    block0():
      %z : Tensor = aten::relu(%x.1) # model.py:32:6
      -> (%z)
    block1():
      -> (%x.1)
  return (%y)
)";

TEST_CASE_METHOD(Reading, "every spelling of a type is read", "[torch]") {
  const std::pair<const char*, const char*> spellings[] = {
      {"Tensor", "any[*]"},
      {"Dynamic", "any[*]"},
      {"Tensor(requires_grad=0, device=cpu)", "any[*]"},
      {"Tensor(*, 3)", "any[?,3]"},
      {"LongTensor", "i64[*]"},
      {"Double(requires_grad=0, device=cuda:0)", "f64[]"},
      {"Half(2, 3, strides=[3, 1], requires_grad=1, device=cpu)", "f16[2,3]"},
      {"Float(2:3, 3:1)", "f32[2,3]"},
      {"Byte(2!, 3)", "u8[2,3]"},
      {"BFloat16(SS(-2), *)", "bf16[?,?]"},
      {"Tensor?[]", "list<optional<any[*]>>"},
      {"(int, (float, bool), ())", "(int, (float, bool), ())"},
      {"NamedTuple(a : str, b : Scalar)", "(str, number)"},
      {"Dict(str, int[])", "dict<str, list<int>>"},
      {"Union(int, NoneType)", "optional<int>"},
      {"Optional[List[int]]", "optional<list<int>>"},
      {"Any", "?"}};
  for (const auto& [torch, ours] : spellings) {
    CAPTURE(torch);
    CHECK(TypeOf(torch) == ToString(*ParseType(context_, ours)));
  }
  for (const char* name : {"__torch__.a.___torch_mangle_3.B", "Future[Tensor]"}) {
    CHECK_THAT(TypeOf(name), ContainsSubstring(name));
  }
}

TEST_CASE_METHOD(Reading, "constants take the type that the text gives them", "[torch]") {
  CHECK(*Constant("bool", "1").constant() == Attribute(true));
  CHECK(*Constant("float", "2").constant() == Attribute(2.0));
  CHECK(*Constant("float", "-inf").constant() == Attribute(-HUGE_VAL));
  CHECK(*Constant("int", "-9223372036854775808").constant() == Attribute(INT64_MIN));
  CHECK(*Constant("str", R"x("a\"], #\n\001\0)+\/.)")x").constant() ==
        Attribute("a\"], #\n\x01\xc3\xa9"));
  CHECK(*Constant("Enum<__torch__.C>", "__torch__.C.A").constant() == Attribute("A"));
  const Node& tuple =
      *Constant("(float[], Dict(str, int), NoneType)", R"(([1., 2], {"a": 1}, None))").producer();
  CHECK(tuple.Is(kTupleConstruct));
  CHECK(*tuple.input(0).producer()->input(1).constant() == Attribute(2.0));
  CHECK(tuple.input(1).producer()->Is(kDictConstruct));
}

TEST_CASE_METHOD(Reading, "printed tensors are read", "[torch]") {
  using Numbers = std::vector<double>;
  CHECK(Constant("Long()", "{9223372036854775807}").constant_tensor()->IntAt(0) == INT64_MAX);
  CHECK(Elements("Bool(2)", " 1  0 [ CPUBoolType{2} ]") == Numbers{1, 0});
  CHECK(Elements("Tensor", "100 *  1.5000  2.0000 [ Variable[CPUDoubleType]{2} ]") ==
        Numbers{150, 200});
  CHECK(Elements("Float(2, 1, 2)",
                 "(1,.,.) =  10 *   1.5000  2.0000  (2,.,.) =   3  4 [ CPUFloatType{2,1,2} ]") ==
        Numbers{15, 20, 3, 4});
  CHECK(Elements("Float(1, 3)", "Columns 1 to 2 1  2  Columns 3 to 3 3 [ CUDAFloatType{1,3} ]") ==
        Numbers{1, 2, 3});
}

TEST_CASE_METHOD(Reading, "six digits stand for the simplest number that prints so", "[torch]") {
  CHECK(Elements("Float()", "{-3.40282e+38}")[0] == std::numeric_limits<float>::lowest());
  CHECK(Elements("Double()", "{2.77259}")[0] == std::log(16.0));
  CHECK(Elements("Double()", "{0.176777}")[0] == 1 / std::sqrt(32.0));
  CHECK(Elements("Double()", "{0.044715}")[0] == 0.044715);
  CHECK(Elements("Double()", "{0.123457}")[0] == 0.123457);
}

TEST_CASE_METHOD(Reading, "a tensor that the text does not tell is never guessed", "[torch]") {
  CHECK(Constant("Float(15, 4)", "<Tensor>").ProducedBy(kOmittedConstant) != nullptr);
  CHECK(Constant("Tensor[]", "[<Tensors>]").ProducedBy(kOmittedConstant) != nullptr);
  CHECK(Constant("Long(2)", "1.23457e+06  2 [ CPULongType{2} ]").ProducedBy(kOmittedConstant) !=
        nullptr);
}

TEST_CASE_METHOD(Reading, "scopes and source comments become locations", "[torch]") {
  const Location location = Load(kBranch).first()->location();
  CHECK(location.name == "a.b");
  CHECK(location.file == R"(C:\src\model.py)");
  CHECK(location.line == 31);
  CHECK(ToString(Load("log\ngraph():\n %a : int = my::op()\n return (%a)").first()->location()) ==
        "m.ir:3");
}

TEST_CASE_METHOD(Reading, "a graph is found in a log", "[torch]") {
  const std::string plain = Print(Load(kBranch).module());
  const std::string pasted[] = {
      absl::StrCat("in graph(s) 1\nTorch IR graph at exception: ", kBranch, "\nTraceback: %x"),
      absl::StrReplaceAll(kBranch, {{"\n", " \r\n\r\n\t"}}),
      absl::StrReplaceAll(kBranch, {{"  ", "\u00a0"}}),
      absl::StrCat("[DUMP a.cpp:1] ", absl::StrReplaceAll(kBranch, {{"\n", "\n[DUMP a.cpp:2] "}})),
      absl::StrCat(kBranch, "with prim::fork_0 = graph(%a : int):\n  return (%a)\n"),
      absl::StrReplaceAll(kBranch, {{"):\n", ") {\n"}, {"(%z)", "(%z)\n}"}, {"(%y)", "(%y);\n}"}})};
  for (const std::string& text : pasted) {
    CAPTURE(text);
    CHECK(Print(Load(text).module()) == plain);
  }
}

TEST_CASE_METHOD(Reading, "Python operators and unknown ones are kept", "[torch]") {
  const char* text = R"(graph(%onnx::Add_0 : Tensor):
    %y : Tensor = ^F[inplace=0, Subgraph=<Graph>](2.0, a)b)(%onnx::Add_0)
    %z : Tensor = acme::op[sizes=[1, 2], types=[int], mode="a,b"](%y)
    return (%z))";
  CHECK(Violations(text).empty());
  const Node& unknown = *module_->main().last();
  CHECK(unknown.effects() == Effects::kObservable);
  CHECK(unknown.attribute("sizes") == Attribute(Shape{1, 2}));
  CHECK(unknown.attribute("mode") == Attribute("a,b"));
  CHECK(module_->main().first()->StringOr("arguments", "") == "(2.0, a)b)");
}

TEST_CASE_METHOD(Reading, "an error names the place and the cause", "[torch]") {
  const auto in_body = [&](std::string_view line) {
    return Error(absl::StrCat("graph(%x : int):\n", line, "\nreturn (%x)"));
  };
  CHECK_THAT(Error("hello"), ContainsSubstring("m.ir: found no TorchScript graph"));
  CHECK(in_body("%y : int = aten::neg(%z)") == "m.ir:2:23: %z is not defined before this use");
  CHECK(in_body("%x : int = aten::neg(%x)") == "m.ir:2:2: %x is defined twice");
  CHECK_THAT(in_body("%y : Float(a) = aten::neg(%x)"), ContainsSubstring("2:12: expected a size"));
  CHECK_THAT(in_body("%y : int = neg(%x)"), ContainsSubstring("expected an operator"));
  CHECK_THAT(in_body("%y : int = prim::Constant[value=a]()"), ContainsSubstring("'a' is no int"));
  CHECK_THAT(in_body("%y : str = prim::Constant[value=\"a]()"), ContainsSubstring("closing quote"));
  CHECK_THAT(in_body("%y : Float(2) = prim::Constant[value={1}]()"),
             ContainsSubstring("cannot fill"));
  CHECK_THAT(in_body("%y : Dict(str) = a::b()"), ContainsSubstring("takes 2 types"));
  CHECK_THAT(in_body("%y : " + std::string(999, '(')), ContainsSubstring("past the limit of 64"));
  CHECK_THAT(in_body("..."), ContainsSubstring("expected a node or the graph's 'return'"));
  CHECK_THAT(Error(absl::StrCat(kBranch, kBranch)), ContainsSubstring("9:1: a second graph"));
}

TEST_CASE_METHOD(Reading, "a text that is cut short is an error", "[torch]") {
  const std::string_view whole = kBranch;
  for (size_t size = 0; size + 1 < whole.size(); ++size) {
    CAPTURE(size);
    CHECK_FALSE(Error(whole.substr(0, size)).empty());
  }
}

TEST_CASE_METHOD(Reading, "the dialect checks conditions and attributes", "[torch]") {
  CHECK(Violations(kBranch).empty());
  CHECK_THAT(Violations(absl::StrReplaceAll(kBranch, {{": bool", ": int"}})),
             ContainsSubstring("must be a bool"));
  CHECK_THAT(Violations("graph(%m : M):\n %w : Tensor = prim::GetAttr(%m)\n return (%w)"),
             ContainsSubstring("'name'"));
  CHECK_THAT(Violations(R"(graph(%n : int, %c : bool):
    %y : int = prim::Loop(%n, %c)
      block0(%i : int):
        -> (%c, %i)
    return (%y))"),
             ContainsSubstring("an output for each"));
}

}  // namespace
}  // namespace tenon::torch

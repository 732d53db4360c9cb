#include "tenon/ir/type.h"

#include <catch2/catch_test_macros.hpp>

#include <charconv>

#include "tenon/core.h"
#include "tenon/text/text.h"

namespace tenon {
namespace {

// A tensor's values need at most this many bits.
constexpr CustomKind<int> kBits{
    .name = "bits",
    .print = [](const int& bits) { return std::to_string(bits); },
    .parse = [](std::string_view text) -> std::optional<int> {
      int bits = 0;
      if (std::from_chars(text.begin(), text.end(), bits).ec != std::errc()) return std::nullopt;
      return bits;
    },
    .join = [](const int& a, const int& b) -> std::optional<int> { return std::max(a, b); }};

class Types {
 protected:
  Types() { context_.registry().AddCustomKind(kBits); }
  Type T(std::string_view text) { return ParseType(context_, text).value(); }

  Context context_;
};

TEST_CASE_METHOD(Types, "Join keeps what both types share") {
  CHECK(Join(T("f32[2,n]"), T("f32[3,n]")) == T("f32[?,n]"));
  CHECK(Join(T("f32[2]"), T("f32[2,1]")) == T("f32[*]"));
  CHECK(Join(T("f32[2]"), T("i64[2]")) == T("any[2]"));
  CHECK(Join(T("none"), T("f32[2]")) == T("optional<f32[2]>"));
  CHECK(Join(T("int"), T("float")) == T("number"));
  CHECK(Join(T("dict<str, f32[1]>"), T("dict<str, any[*]>")) == T("dict<str, any[*]>"));
  CHECK(Join(T("(int, int)"), T("(int)")).is_unknown());
}

TEST_CASE_METHOD(Types, "Meet is empty only for a real contradiction") {
  CHECK(Meet(T("f32[n,?]"), T("any[2,m]")) == T("f32[2,m]"));
  CHECK(Meet(T("f32[n]"), T("f32[m]")) == T("f32[n]"));
  CHECK(Meet(T("optional<f32[?]>"), T("f32[2]")) == T("f32[2]"));
  CHECK_FALSE(Meet(T("f32[2]"), T("f32[3]")));
  CHECK_FALSE(Meet(T("f32[2]"), T("f32[2,1]")));
  CHECK_FALSE(Meet(T("list<int>"), T("list<str>")));
  CHECK_FALSE(SameShape(T("f32[?]"), T("f32[?]")));
  CHECK(SameShape(T("f32[n]"), T("i64[n]")));
}

TEST_CASE_METHOD(Types, "Encodings and a dialect's types join through their hook") {
  const Type four = T("i8[2]").WithEncoding(kBits.Make(4));
  const Type six = T("i8[2]<#bits<\"6\">>");
  CHECK(kBits.Get(Join(four, six).encoding()) == 6);
  CHECK(Meet(four, six) == four);
  CHECK(Agree(four, T("i8[2]")));
  CHECK_FALSE(Agree(T("f32[2]<\"NHWC\">"), T("f32[2]<\"NCHW\">")));
  CHECK(IsSubtypeOf(context_.OpaqueType("word", kBits.Make(4)),
                    context_.OpaqueType("word", kBits.Make(6))));
  CHECK_FALSE(Agree(context_.OpaqueType("word"), context_.OpaqueType("byte")));
}

TEST_CASE_METHOD(Types, "The lattice laws hold between all kinds of type") {
  std::vector<Type> all;
  for (const char* text : {"?",
                           "f32[2]",
                           "f32[3]",
                           "f32[?]",
                           "f32[n]",
                           "f32[*]",
                           "any[*]",
                           "i64[2]",
                           "f32[2,3]",
                           "int",
                           "float",
                           "number",
                           "none",
                           "str",
                           "optional<f32[2]>",
                           "optional<int>",
                           "list<f32[2]>",
                           "list<any[*]>",
                           "(int, f32[2])",
                           "(number, f32[?])",
                           "dict<str, int>",
                           "sparse<f32[2]>",
                           "f32[2]<\"NHWC\">",
                           "f32[2]<#bits<\"3\">>",
                           "f32[2]<#bits<\"5\">>",
                           "opaque<\"a\">"}) {
    all.push_back(T(text));
  }
  for (const Type a : all) {
    for (const Type b : all) {
      INFO(ToString(a) << " and " << ToString(b));
      CHECK(Join(a, b) == Join(b, a));
      CHECK(IsSubtypeOf(a, Join(a, b)));
      CHECK(IsSubtypeOf(a, b) == (Join(a, b) == b));
      CHECK(Agree(a, b) == Meet(b, a).has_value());
      if (IsSubtypeOf(a, b)) CHECK(Meet(a, b) == a);
    }
  }
}

TEST_CASE_METHOD(Types, "A missing rank or a wrong axis throws") {
  CHECK_THROWS_AS(T("f32[*]").rank(), IrError);
  CHECK_THROWS_AS(T("f32[2]").dim(-1), IrError);
  CHECK_THROWS_AS(T("int").WithElementType(ElementType::kBool), IrError);
}

TEST_CASE("A type knows its context, unless it is unknown") {
  Context context;
  CHECK(&context.ListType(Type()).context() == &context);
  CHECK_THROWS_AS(Type().context(), IrError);
}

}  // namespace
}  // namespace tenon

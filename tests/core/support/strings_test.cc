#include "lib/core/support/strings.h"

#include <catch2/catch_test_macros.hpp>

#include <random>

#include "tenon/support/diagnostic.h"

namespace tenon {
namespace {

TEST_CASE("Quoting round-trips any bytes") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat
  for (int i = 0; i < 500; ++i) {
    std::string text(random() % 12, ' ');
    for (char& c : text) c = static_cast<char>(random());
    const std::string quoted = Quote(text) + "rest";
    std::string_view view = quoted;
    CHECK(ConsumeQuoted(view) == text);
    CHECK(view == "rest");
  }
  for (std::string_view bad : {"\"open", "\"\\q\"", "\"\\x4\"", "\"a\nb\"", "plain", "\"\\"}) {
    CHECK_FALSE(ConsumeQuoted(bad));
  }
}

TEST_CASE("Printable keeps accents and escapes what a terminal would act on") {
  CHECK(Printable("caf\xc3\xa9") == "caf\xc3\xa9");
  CHECK(Printable("\x1b[2J\xc2\x9b\xff") == "\\x1b[2J\\xc2\\x9b\\xff");
}

TEST_CASE("Only close words are suggested") {
  const std::vector<std::string> names = {"cse", "dce", "peephole", "lower-tuples"};
  CHECK(Suggest("dec", names) == "; did you mean 'dce'?");
  CHECK(Suggest("lower_tuple", names) == "; did you mean 'lower-tuples'?");
  CHECK(Suggest("quantize", names).empty());
}

TEST_CASE("A diagnostic reads like a compiler's") {
  const Diagnostic diagnostic{.title = "it broke",
                              .code = "arity",
                              .message = "Neg has 2 inputs",
                              .location = "model\x1b.py:3",
                              .snippet = "a\n  b",
                              .notes = {"look here"}};
  CHECK(Format(diagnostic) ==
        "error: it broke [arity]\n  Neg has 2 inputs\n  --> model\\x1b.py:3\n    a\n      b\n"
        "  note: look here\n");
  CHECK(Format(diagnostic, /*colour=*/true).starts_with("\x1b[1;31merror:"));
}

}  // namespace
}  // namespace tenon

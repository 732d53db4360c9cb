#include "tenon/pass/trace.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace tenon {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("a trace holds a host's own spans, whatever their names") {
  Trace trace;
  Trace::Span span(&trace, "load \"C:\\a\"\n", "host");
  span.Note("bytes", 12);
  Trace::Span(nullptr, "untraced", "host").Note("bytes", 1);
  const std::string json = trace.ToJson();
  CHECK_THAT(json, ContainsSubstring(R"({"name":"load \"C:\\a\"\\x0a","cat":"host","ph":"X")"));
  CHECK_THAT(json, ContainsSubstring(R"("args":{"bytes":12}}
]})"));
}

}  // namespace
}  // namespace tenon

#include "tenon/debug/values.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/debug/fixture.h"

namespace tenon::debug {
namespace {

struct ValuesFixture : Fixture {
  // It may skip the case, which must not happen inside an assertion.
  ValuesFixture() { runtime(); }

  // "RUN NAME[TRIPS]CALLS=CONTENTS" for each time that a value named "w..." is shown, or the error.
  std::string Watch(std::string_view text, const std::vector<Values>& runs,
                    Executor& executor = runtime(), const ObserveOptions& options = {}) {
    const std::unique_ptr<Module> module = Read(text);
    const uint64_t revision = module->revision();
    std::vector<std::string> lines;
    const absl::Status status = ObserveValues(
        *module, executor, runs, [](const Value& value) { return value.name().starts_with('w'); },
        [&](const Observation& seen) {
          lines.push_back(
              absl::StrCat(seen.run, " ", seen.value.name(), "[", absl::StrJoin(seen.trips, ","),
                           "]", std::string(seen.calls.size(), '>'), "=", ToString(seen.contents)));
        },
        options);
    CHECK(module->revision() == revision);
    return status.ok() ? absl::StrJoin(lines, "\n") : std::string(status.message());
  }

  static Tensor Int(int64_t value) { return Tensor::Scalar(value); }
};

constexpr std::string_view kBranchInLoop = R"(graph opsets {"" = 17} (%n: i64[], %x: i64[]) {
  %one = tenon::Initializer() {value = i64[]{1}}
  %wy, %ws = Loop(%n, _, %x) body (%i: i64[], %go: bool[], %a: i64[]) {
    %first = Less(%i, %one)
    %b = If(%first) then_branch () {
      %wt = Add(%a, %a)
      yield %wt
    } else_branch () {
      %we = Add(%a, %i)
      yield %we
    }
    yield %go, %b, %b
  }
  return %wy
})";

TEST_CASE_METHOD(ValuesFixture, "values are shown for each trip, and only in the branch taken") {
  const std::vector<Values> runs = {{{"n", Int(3)}, {"x", Int(5)}}, {{"n", Int(0)}, {"x", Int(7)}}};
  const std::string first =
      "0 wt[0]=i64[]{10}\n0 we[1]=i64[]{11}\n0 we[2]=i64[]{13}\n0 wy[]=i64[]{13}\n"
      "0 ws[]=i64[3]{10, 11, 13}";
  CHECK(Watch(kBranchInLoop, runs) == first + "\n1 wy[]=i64[]{7}\n1 ws[]=i64[0]{}");
  // This executor knows nothing of captured values.
  CHECK(Watch(kBranchInLoop, {runs[0]}, *MakeKernelExecutor({})) == first);
}

TEST_CASE_METHOD(ValuesFixture, "values are shown in each call, with its attributes") {
  CHECK(Watch(R"(graph opsets {"" = 17, f = 1} (%x: i64[2]) {
    %a = f::Outer(%x) {to = 6}
    %b = f::Inner(%x)
    %wz = Neg(%b)
    return %a, %wz
  }
  function f::Outer opsets {"" = 17, f = 1} parameters {to = null} (%p) {
    %q = f::Inner(%p) {type = $to:2}
    return %q
  }
  function f::Inner opsets {"" = 17} parameters {type = 1} (%p, %limit) {
    %c = Clip(%p, %limit)
    %w = Cast(%c) {to = $type:2}
    return %w
  })",
              {{{"x", Tensor::Vector<int64_t>({1, 2})}}}) ==
        "0 w[]>>=i32[2]{1, 2}\n0 w[]>=f32[2]{1, 2}\n0 wz[]=f32[2]{-1, -2}");
}

TEST_CASE_METHOD(ValuesFixture, "values are shown in Scan, SequenceMap and loops over sequences") {
  CHECK(Watch(R"(graph opsets {"" = 17} (%x: i64[1,n]) {
    %wr = Scan(%x) {num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1]} body (%we: i64[1]) {
      %d = Neg(%we)
      yield %d
    }
    %two = tenon::Initializer() {value = i64[]{2}}
    %empty = SequenceEmpty() {dtype = 7}
    %s = Loop(%two, _, %empty) body (%wi: i64[], %go: bool[], %a) {
      %b = SequenceInsert(%a, %wi)
      yield %go, %b
    }
    %wm = SequenceMap(%s, %two) body (%item, %factor) {
      %wp = Mul(%item, %factor)
      yield %wp
    }
    return %wr, %wm
  })",
              {{{"x", Tensor::Of<int64_t>({1, 2}, {3, 4})}}}) ==
        "0 we[0]=i64[1]{4}\n0 we[1]=i64[1]{3}\n0 wr[]=i64[2,1]{-4, -3}\n"
        "0 wi[0]=i64[]{0}\n0 wi[1]=i64[]{1}\n0 wp[0]=i64[]{0}\n0 wp[1]=i64[]{2}\n"
        "0 wm[]=list[i64[]{0}, i64[]{2}]");
}

TEST_CASE_METHOD(ValuesFixture, "observing says why it cannot go on") {
  using Catch::Matchers::ContainsSubstring;
  CHECK(Watch(kBranchInLoop, {{{"n", Int(3)}}}) == "the input 'x' of run 0 is missing");
  CHECK(Watch(kBranchInLoop, {{{"n", Int(3)}, {"x", Tensor::Scalar(1.0F)}}}) ==
        "the input 'x' of run 0 is f32[], but the model takes i64[]");
  CHECK(Watch(kBranchInLoop, {{{"n", Int(3)}, {"x", Int(5)}}}, runtime(), {.max_trips = 2}) ==
        "Loop makes more than 2 trips");
  CHECK_THAT(Watch("graph () {\n%y = acme::Map() (%w) {\nyield %w\n}\nreturn %y\n}", {{}}),
             ContainsSubstring("inside acme::Map cannot be observed"));
  CHECK_THAT(Watch(R"(graph opsets {"" = 17} (%c: bool[n]) {
    Loop(_, %c) body (%w: i64[], %go: bool[]) {
      yield %go
    }
    return %c
  })",
                   {{{"c", Tensor::Vector<bool>({true, true})}}}),
             ContainsSubstring("is not one bool"));

  const std::unique_ptr<Module> module = Read(kBranchInLoop);
  const std::vector<Values> runs = {{{"n", Int(1)}, {"x", Int(5)}}};
  CHECK_THROWS_AS(ObserveValues(
                      *module, runtime(), runs, [](const Value&) { return true; },
                      [&](const Observation&) { module->Annotate("seen", true); })
                      .ok(),
                  IrError);
}

}  // namespace
}  // namespace tenon::debug

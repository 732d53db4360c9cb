#include "lib/debug/sampler.h"

#include <absl/strings/str_cat.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <set>

#include "tests/debug/fixture.h"

namespace tenon::debug {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Sampled : Fixture {
  Sampled() { runtime(); }

  void Run(std::string_view graph, const InputOptions& options = {}) {
    const auto module = Read(absl::StrCat(R"(graph opsets {"" = 17} )", graph));
    auto result = SampleRuns(module->main(), *runtime().Load(*module).value(), options, {});
    INFO(result.status().message());
    REQUIRE(result.ok());
    sampling = *std::move(result);
  }
  static int64_t Size(const Sample& sample, const std::string& input, size_t axis) {
    return sample.inputs.at(input).AsTensor().shape().at(axis);
  }
  std::set<int64_t> Sizes(const std::string& input, size_t axis) const {
    std::set<int64_t> sizes;
    for (const Sample& sample : sampling.samples) sizes.insert(Size(sample, input, axis));
    return sizes;
  }

  Sampling sampling;
};

TEST_CASE_METHOD(Sampled, "a size that is the sum of two others follows from the operators") {
  constexpr std::string_view kStart = R"((%m: f32[b,t], %old: f32[c,p], %x: f32[d,s]) {
    %zero = Constant() {value = i64[]{0}}
    %one = Constant() {value = i64[]{1}}
    %ones = Constant() {value = i64[1]{1}}
    %zeros = Constant() {value = i64[1]{0}}
    %all = Concat(%old, %x) {axis = 1}
    %shape = Shape(%all)
    %ends = Gather(%shape, %ones)
    %end = Gather(%shape, %one)
    %range = Range(%zero, %end, %one)
  )";
  for (const std::string_view cut :
       {"Identity(%m)", "Gather(%m, %range) {axis = 1}", "Slice(%m, %zeros, %ends, %ones)"}) {
    INFO(cut);
    Run(absl::StrCat(kStart, "%cut = ", cut, "\n%y = Add(%all, %cut) return %y }"));
    CHECK(Sizes("old", 1).size() == 3);
    CHECK(Sizes("x", 1).size() == 3);
    CHECK(sampling.warnings.empty());
    for (const Sample& sample : sampling.samples) {
      CHECK(Size(sample, "m", 1) == Size(sample, "old", 1) + Size(sample, "x", 1));
    }
  }
  Run(absl::StrCat(kStart, "%y = Add(%all, %m) return %y }"),
      {.given = {{{"m", Tensor::Of<float>({1, 3}, {1, 2, 3})}}}});
  CHECK(Size(sampling.samples.at(0), "old", 1) + Size(sampling.samples.at(0), "x", 1) == 3);
}

TEST_CASE_METHOD(Sampled, "a decoder's inputs fit together though no operator shows how") {
  Run(R"((%ids: i64[b,s], %mask: i64[b,t], %positions: i64[b,s], %past: f32[b,2,p,4]) {
    return %ids, %mask, %positions, %past })");
  CHECK(Sizes("past", 2).contains(0));
  for (const Sample& sample : sampling.samples) {
    const int64_t total = Size(sample, "past", 2) + Size(sample, "ids", 1);
    CHECK(Size(sample, "mask", 1) == total);
    CHECK(sample.inputs.at("positions").AsTensor().ToInts().back() == total - 1);
  }
}

TEST_CASE_METHOD(Sampled, "sizes are found that must be multiples, or large") {
  Run(R"((%x: f32[n,m]) {
    %target = Constant() {value = i64[3]{0, -1, 37}}
    %y = Reshape(%x, %target)
    return %y })");
  CHECK(Sizes("x", 0).size() > 1);
  CHECK(Sizes("x", 1).size() > 1);
  Run(R"((%x: f32[1,n,1]) {
    %t = Transpose(%x) {perm = [0, 2, 1]}
    %w = Constant() {value = f32[1,1,700]{1, ...}}
    %y = Conv(%t, %w)
    return %y })");
  CHECK(Sizes("x", 1).size() > 1);
  // No relation shows this one.
  Run(R"((%x: f32[b,n]) {
    %index = Constant() {value = i64[]{400}}
    %y = Gather(%x, %index) {axis = 1}
    return %y })");
  CHECK(Sizes("x", 1).size() > 1);
}

TEST_CASE_METHOD(Sampled, "an axis that runs at one size only is reported with its node") {
  Run(R"((%x: f32[n,m,4]) {
    %target = Constant() {value = i64[3]{0, 23, 4}}
    %y = Reshape(%x, %target) loc("traced")
    return %y })");
  CHECK(Sizes("x", 0).size() > 1);
  REQUIRE(sampling.warnings.size() == 1);
  CHECK(sampling.warnings[0].code == "pinned-size");
  CHECK(sampling.warnings[0].title ==
        "axis 1 of the input 'x' is dynamic, but the original ran only with the size 23");
  CHECK(sampling.warnings[0].message == "it is pinned by Reshape 'traced'");

  // Only the runtime knows of this one.
  Run(R"((%x: f32[n,2]) {
    %y = Det(%x) loc("square")
    return %y })");
  REQUIRE(sampling.warnings.size() == 1);
  CHECK_THAT(Format(sampling.warnings[0]), ContainsSubstring("'square'"));
}

TEST_CASE_METHOD(Sampled, "an axis that is broadcast against a number has two sizes") {
  Run(R"((%x: f32[n]) {
    %k = Constant() {value = f32[29]{1, ...}}
    %y = Add(%x, %k)
    return %y })");
  CHECK(Sizes("x", 0) == std::set<int64_t>{1, 29});
  CHECK(sampling.warnings.empty());
}

}  // namespace
}  // namespace tenon::debug

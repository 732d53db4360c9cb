#include "tests/debug/fixture.h"

namespace tenon::onnx {
namespace {

struct LoopTuples : debug::Fixture {
  LoopTuples() {
    runtime();  // It may skip the case, which must not happen inside an assertion.
    context.registry().AddOperator("t::Pack", {.outputs = {1, 1}, .role = Role::kTuplePack});
    context.registry().AddOperator("t::Unpack", {.inputs = {1, 1}, .role = Role::kTupleUnpack});
  }

  // The outputs, one a line, for an x that holds 1 to 4.
  std::string LowerAndRun(std::string_view text, const Shape& shape = {2, 2}) {
    const std::unique_ptr<Module> module = Read(text);
    const RunResult run = RunPasses(*module, "default,lower-tuples", {.verify = VerifyMode::kFull});
    INFO(run.status().message() << Print(*module));
    REQUIRE(run.ok());
    const auto program = runtime().Load(*module);
    INFO(program.status().message());
    REQUIRE(program.ok());
    std::string lines;
    const auto outputs = (*program)->Run({{"x", Tensor::Of<int64_t>(shape, {1, 2, 3, 4})}});
    for (const auto& [name, value] : outputs.value()) lines += name + "=" + ToString(value) + "\n";
    return lines;
  }
};

TEST_CASE_METHOD(LoopTuples, "tuples are carried and stacked by Loop") {
  CHECK(LowerAndRun(R"(graph opsets {"" = 17} (%x: i64[2,2]) {
    %m = tenon::Initializer() {value = i64[]{2}}
    %p = t::Pack(%x, %m)
    %y, %s = Loop(%m, _, %p) body (%i: i64[], %go: bool[], %a) {
      %u, %v = t::Unpack(%a)
      %w = Mul(%u, %v)
      %n = Neg(%v)
      %b = t::Pack(%w, %v)
      %c = t::Pack(%n, %w)
      yield %go, %b, %c
    }
    return %y, %s
  })") ==
        "s.0=i64[2]{-2, -2}\ns.1=i64[2,2,2]{2, 4, 6, 8, 4, 8, 12, 16}\n"
        "y.0=i64[2,2]{4, 8, 12, 16}\ny.1=i64[]{2}\n");
}

TEST_CASE_METHOD(LoopTuples, "tuples are sliced and stacked by Scan, along their axes") {
  CHECK(LowerAndRun(R"(graph opsets {"" = 17} (%x: i64[2,2]) {
    %n = Neg(%x)
    %p = t::Pack(%x, %n)
    %s, %r = Scan(%p, %x) {num_scan_inputs = 2, scan_input_axes = [1, 0], scan_output_directions = [1, 0]} body (%e, %f) {
      %u, %v = t::Unpack(%e)
      %w = Add(%v, %f)
      %c = t::Pack(%u, %w)
      yield %c, %f
    }
    return %s, %r
  })") == "r=i64[2,2]{1, 2, 3, 4}\ns.0=i64[2,2]{2, 4, 1, 3}\ns.1=i64[2,2]{1, 0, 0, -1}\n");
}

TEST_CASE_METHOD(LoopTuples, "tuples go through Scan at opset 8") {
  CHECK(LowerAndRun(R"(graph opsets {"" = 8} (%x: i64[1,2,2]) {
    %p = t::Pack(%x, %x)
    %y, %s = Scan(_, %p, %p) {num_scan_inputs = 1, directions = [1]} body (%a, %e) {
      %u, %v = t::Unpack(%a)
      %f, %g = t::Unpack(%e)
      %w = Add(%u, %g)
      %b = t::Pack(%w, %v)
      yield %b, %f
    }
    return %y, %s
  })",
                    {1, 2, 2}) ==
        "s=i64[1,2,2]{3, 4, 1, 2}\ny.0=i64[1,2,2]{5, 8, 7, 10}\ny.1=i64[1,2,2]{1, 2, 3, 4}\n");
}

}  // namespace
}  // namespace tenon::onnx

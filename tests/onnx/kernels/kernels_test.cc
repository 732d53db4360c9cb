// What ONNX Runtime cannot referee: undefined results, declines, budgets, exact integers and the
// element types that NumPy lacks. tests/python/test_kernels.py compares the rest.

#include <catch2/catch_test_macros.hpp>

#include <cctype>
#include <cmath>
#include <cstring>
#include <numeric>
#include <string>
#include <vector>

#include "lib/core/ir/float_formats.h"
#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/op_names.h"
#include "tenon/text/text.h"

namespace tenon::onnx {
namespace {

using enum ElementType;

// One evaluation, written as in `.tir`: `Run("Add", "[i8[]{1}, i8[]{2}]")`.
struct Run {
  const char* op;
  std::string inputs;
  std::string attributes = "{}";
  int64_t opset = kNewestOpset;
  size_t outputs = 1;
  FoldAllowance allowance = {.bytes = 1 << 20, .work = 1 << 24};

  // The first output, or why there is none.
  std::string Outcome() const {
    Context context;
    std::vector<Attribute> operands = ParseAttribute(context, "list" + inputs).value().AsList();
    for (Attribute& operand : operands) {
      if (operand.kind() == AttributeKind::kNone) operand = {};
    }
    const Attribute record = ParseAttribute(context, attributes).value();
    Folding folding(operands, outputs, allowance);
    Evaluate(op, opset, record.AsRecord(), folding);
    if (folding.outcome() == Folding::Outcome::kFolded) return ToString(folding.outputs()[0]);
    return (folding.outcome() == Folding::Outcome::kUndefined ? "undefined: " : "") +
           folding.reason();
  }
};

void CheckAll(const std::string& outcome, const std::vector<Run>& runs) {
  for (const Run& run : runs) {
    INFO(run.op << run.inputs << run.attributes);
    CHECK(run.Outcome() == outcome);
  }
}

void Check(const Run& run, const std::string& outcome) { CheckAll(outcome, {run}); }

TEST_CASE("kernels: integers are exact and wrap") {
  Check({"Div", "[i64[2]{9007199254740993, -7}, i64[2]{1, 2}]"}, "i64[2]{9007199254740993, -3}");
  Check({"Add", "[i64[]{9223372036854775807}, i64[]{1}]"}, "i64[]{-9223372036854775808}");
  Check({"Mul", "[i8[]{100}, i8[]{3}]"}, "i8[]{44}");
  Check({"Abs", "[i64[]{-9223372036854775808}]"}, "i64[]{-9223372036854775808}");
  Check({"Mod", "[i64[2]{-9007199254740993, 7}, i64[2]{2, -3}]"}, "i64[2]{1, -2}");
  Check({"Less", "[u64[]{1}, u64[]{18446744073709551615}]"}, "bool[]{true}");
  Check({"Equal", "[i64[]{9007199254740993}, i64[]{9007199254740992}]"}, "bool[]{false}");
  Check({"MatMul", "[i64[1]{9007199254740993}, i64[1]{3}]"}, "i64[]{27021597764222979}");
  Check({"Pow", "[i64[]{3}, i64[]{33}]"}, "i64[]{5559060566555523}");
}

TEST_CASE("kernels: float32 arithmetic rounds as float32") {
  // In double this is 2.9999999552..., which Floor would take to 2.
  Check({"Div", "[f32[]{0.3}, f32[]{0.1}]"}, "f32[]{3}");
  Check({"Sum", "[f32[]{16777216}, f32[]{1}, f32[]{1}]"}, "f32[]{16777216}");
}

TEST_CASE("kernels: undefined results") {
  CheckAll("undefined: an integer is divided by zero", {{"Div", "[i64[2]{1, 2}, i64[2]{1, 0}]"},
                                                        {"Mod", "[u8[]{1}, u8[]{0}]"},
                                                        {"Pow", "[i32[]{0}, i32[]{-1}]"}});
  CheckAll("undefined: an integer division overflows",
           {{"Div", "[i32[]{-2147483648}, i32[]{-1}]"},
            {"Mod", "[i64[]{-9223372036854775808}, i64[]{-1}]"}});
  Check({"Cast", "[f32[]{nan}]", "{to = 7}"}, "undefined: NaN is converted to an integer");
  CheckAll("undefined: a float is out of the range of an integer type",
           {{"Cast", "[f64[]{9223372036854775808}]", "{to = 7}"},
            {"Cast", "[f16[]{inf}]", "{to = 6}"},
            {"Cast", "[f32[]{-1}]", "{to = 2}"},
            {"Cast", "[f32[]{8}]", "{to = 22}"}});
  CheckAll("undefined: an index is out of range",
           {{"Gather", "[f32[2]{1, 2}, i64[]{2}]"},
            {"GatherElements", "[f32[2]{1, 2}, i32[1]{-3}]"},
            {"GatherND", "[f32[2]{1, 2}, i64[1]{-9223372036854775808}]"},
            {"ScatterND", "[f32[2]{1, 2}, i64[1,1]{2}, f32[1]{0}]"},
            {"Compress", "[f32[1]{1}, bool[2]{false, true}]"},
            {"ReverseSequence", "[f32[2,1]{1, 2}, i64[1]{3}]"},
            {"TensorScatter", "[f32[1,2,1]{1, 2}, f32[1,1,1]{0}, i64[1]{2}]"},
            {"MaxUnpool", "[f32[1,1,1]{1}, i64[1,1,1]{-1}]", "{kernel_shape = [2]}"},
            {"RoiAlign", "[f32[1,1,1,1]{1}, f32[1,4]{0, 0, 1, 1}, i64[1]{1}]"}});
  CheckAll("undefined: a range has a step of zero", {{"Range", "[i64[]{0}, i64[]{1}, i64[]{0}]"},
                                                     {"Range", "[f32[]{0}, f32[]{1}, f32[]{0}]"}});
  Check({"Range", "[f32[]{0}, f32[]{inf}, f32[]{1}]"}, "undefined: a range has no finite length");
  CheckAll("undefined: a mean has no terms",
           {{"ReduceMean", "[i64[0]{}]"}, {"LayerNormalization", "[f32[2,0]{}, f32[0]{}]"}});
  Check({"BitShift", "[u8[]{1}, u8[]{8}]", R"({direction = "LEFT"})"},
        "undefined: a shift is as wide as its type");
  Check({"BitCast", "[u8[]{2}]", "{to = 9}"}, "undefined: a bool is neither 0 nor 1");
  Check({"Cast", "[f32[]{-1}]", "{to = 24}"},
        "undefined: a negative number is converted to float8e8m0");
  Check({"Cast", "[f32[]{nan}]", "{to = 23}"},
        "undefined: NaN is converted to a type that has none");
}

TEST_CASE("kernels: what runtimes differ on is declined") {
  const std::string image = "f32[1,1,4]{1, 2, 3, 4}";
  const std::vector<std::pair<std::string, Run>> cases = {
      {"flags other than 0 and 1", {"ReduceSum", "[f32[1]{1}]", "{keepdims = 2}"}},
      {"an empty list of axes", {"Squeeze", "[f32[1]{1}, i64[0]{}]"}},
      {"a backward slice that ends at the largest integer",
       {"Slice", "[f32[2]{1, 2}]", "{starts = [1], ends = [2147483647], steps = [-1]}"}},
      {"cropping more than there is", {"Pad", "[f32[1]{1}, i64[2]{-2, 3}]"}},
      {"padding that is wider than the data",
       {"Pad", "[f32[2]{1, 2}, i64[2]{2, 0}]", R"({mode = "reflect"})"}},
      {"integers that no double holds",
       {"Mod", "[i64[]{9007199254740993}, i64[]{2}]", "{fmod = 1}"}},
      {"integers that no double holds", {"Pow", "[i64[]{3}, i64[]{35}]"}},
      {"integers that no double holds",
       {"Range", "[i64[]{9007199254740993}, i64[]{9007199254740994}, i64[]{1}]"}},
      {"negative powers of integers", {"Pow", "[i64[]{2}, i64[]{-1}]"}},
      {"integer results that overflow", {"Pow", "[i32[]{2}, i32[]{31}]"}},
      {"integer results that overflow", {"ReduceSum", "[i32[2]{2147483647, 1}]"}},
      {"the sign of NaN", {"Sign", "[f32[]{nan}]"}},
      {"where NaN is in an order", {"ArgMax", "[f32[2]{1, nan}]"}},
      {"where NaN is in an order", {"TopK", "[f32[2]{1, nan}, i64[1]{1}]"}},
      {"where NaN is in an order", {"Clip", "[f32[]{1}, f32[]{nan}]"}},
      {"clipping infinity with no bound", {"Clip", "[f32[]{inf}, f32[]{0}]"}},
      {"how numbers are spelt", {"Cast", "[f32[]{0.5}]", "{to = 8}"}},
      {"how numbers are spelt", {"Cast", R"([string[]{"1e3"}])", "{to = 7}"}},
      {"the ends of float8e8m0's range", {"Cast", "[f32[]{inf}]", "{to = 24}"}},
      {"saturating infinity", {"Cast", "[f32[]{inf}]", "{to = 18}", 19}},
      {"rounding to a packed integer", {"Cast", "[f32[]{1.5}]", "{to = 22}"}},
      {"which of two writes to one place wins",
       {"ScatterElements", "[f32[1]{0}, i64[2]{0, 0}, f32[2]{1, 2}]"}},
      {"the length of a range of floats", {"Range", "[f32[]{0}, f32[]{0.3}, f32[]{0.1}]"}},
      {"fractional indices", {"OneHot", "[f32[1]{0.5}, i64[]{2}, f32[2]{0, 1}]"}},
      {"negative indices before opset 11",
       {"OneHot", "[i64[1]{-1}, i64[]{2}, f32[2]{0, 1}]", "{}", 9}},
      {"the positions in a scalar", {"NonZero", "[f32[]{1}]"}},
      {"the axes of an empty tensor", {"ReduceSum", "[f32[2,0]{}, i64[1]{-1}]"}},
      {"the size of a window that overhangs the padding",
       {"AveragePool", "[" + image + "]",
        "{kernel_shape = [3], strides = [2], ceil_mode = 1, count_include_pad = 1}", 11}},
      {"the extreme of no integers", {"ReduceMax", "[i64[0]{}]"}},
      {"scaling integers by a float", {"Gemm", "[i32[1,1]{1}, i32[1,1]{1}]", "{alpha = 0.5}"}},
      {"scaling beside an empty product",
       {"Gemm", "[f32[1,0]{}, f32[0,1]{}, f32[]{1}]", "{beta = 0.5}"}},
      {"how infinities and NaN spread", {"Softmax", "[f32[2]{inf, 1}]"}},
      {"how infinities and NaN spread", {"Conv", "[" + image + ", f32[1,1,1]{inf}]"}},
      {"the old modes of BatchNormalization",
       {"BatchNormalization", "[" + image + "]", "{spatial = 0}", 7}},
      {"automatic padding that comes out negative",
       {"Conv", "[" + image + ", f32[1,1,1]{1}]", R"({auto_pad = "SAME_UPPER", strides = [4]})"}},
      {"rounding up with automatic padding",
       {"MaxPool", "[" + image + "]",
        R"({kernel_shape = [3], strides = [2], auto_pad = "VALID", ceil_mode = 1})"}},
      {"automatic padding of a dilated pool",
       {"MaxPool", "[" + image + "]",
        R"({kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER"})"}},
      {"a window that holds only padding",
       {"MaxPool", "[" + image + "]", "{kernel_shape = [1], pads = [1, 0]}"}},
      {"what indices mean under another output shape",
       {"MaxUnpool", "[f32[1,1,1]{1}, i64[1,1,1]{0}, i64[3]{1, 1, 3}]", "{kernel_shape = [2]}"}},
      {"the length of a scaled axis", {"Resize", "[f32[10]{1, ...}, none, f32[1]{0.7}]"}},
      {"resizing to the same length", {"Resize", "[f32[2]{1, 2}, none, f32[1]{1.25}]"}},
      {"which neighbour is nearest",
       {"GridSample", "[" + image + ", f32[1,1,1]{1e-07}]", R"({mode = "nearest"})"}},
      {"a region that is empty or huge",
       {"RoiAlign", "[f32[1,1,1,1]{1}, f32[1,4]{0, ...}, i64[1]{0}]"}},
      {"the maximum of interpolated values",
       {"RoiAlign", "[f32[1,1,1,1]{1}, f32[1,4]{0, ...}, i64[1]{0}]", R"({mode = "max"})"}},
      {"the order of unsorted results", {"TopK", "[f32[2]{1, 2}, i64[1]{2}]", "{sorted = 0}"}},
      {"whether empty slices are equal", {"Unique", "[f32[2,0]{}]", "{axis = 0}"}},
      {"the state after an empty sequence",
       {"RNN", "[f32[1,1,1]{1}, f32[1,1,1]{1}, f32[1,1,1]{1}, none, i32[1]{0}]"}},
      {"frames of a complex signal", {"STFT", "[f32[1,2,2]{1, ...}, i64[]{1}]"}},
      {"what white space is", {"StringSplit", R"([string[]{"a\x09b"}])"}},
  };
  for (const auto& [what, run] : cases) Check(run, "runtimes differ on " + what);
}

TEST_CASE("kernels: other declines") {
  CheckAll("the operands or attributes do not fit the operator",
           {{"Add", "[f32[2]{1, 2}, f32[3]{1, 2, 3}]"},
            {"Add", "[f32[]{1}, i32[]{1}]"},
            {"Add", "[f32[]{1}, none]"},
            {"Reshape", "[f32[0]{}, i64[2]{0, -1}]"},
            {"Transpose", "[f32[1,1]{1}]", "{perm = [0, 0]}"},
            {"ConstantOfShape", "[i64[1]{-1}]"},
            {"Einsum", "[f32[2]{1, 2}]", R"({equation = "i->j"})"}});
  CheckAll("no kernel for the element type",
           {{"Add", "[c64[]{(1, 2)}, c64[]{(1, 2)}]"}, {"Sqrt", "[i32[]{4}]"}});
  Check({"Relu", "[list[f32[]{1}]]"}, "an operand is not a dense tensor");
  Check({"Concat", "[f32[1]{1}]", R"({axis = "0"})"},
        "an operand or attribute is of the wrong kind");
  Check({"Relu", "[f32[]{1}]", "{}", 6}, "the opset is older than 7");
  Check({"RandomUniformLike", "[f32[]{1}]"}, "no kernel");
  Check({"Dropout", "[f32[]{1}, f32[]{0.5}, bool[]{true}]"}, "the result is random");
  Check({"RNN", "[f32[]{1}]", "{clip = 1.0}"}, "no kernel for these attributes");
  Check({"ConstantOfShape", "[i64[2]{0, 4611686018427387904}]"},
        "an empty tensor has huge dimensions");
  Check({"Pad", "[f32[1]{1}, i64[2]{9223372036854775807, -9223372036854775807}]"},
        "a size or an offset is too large");
}

TEST_CASE("kernels: budgets are checked before allocating") {
  CheckAll("the result is over the byte budget",
           {{"ConstantOfShape", "[i64[2]{4611686018427387904, 4}]"},
            {"Expand", "[f32[]{1}, i64[1]{1099511627776}]"},
            {"Tile", "[f32[2]{1, 2}, i64[1]{9223372036854775807}]"},
            {"Range", "[i64[]{0}, i64[]{1099511627776}, i64[]{1}]"},
            {"Range", "[f64[]{0}, f64[]{1e+300}, f64[]{1}]"},
            {"OneHot", "[i64[1]{0}, i64[]{1099511627776}, f32[2]{0, 1}]"},
            {"Add", "[f32[1024,1]{1, ...}, f32[1024]{1, ...}]"},
            {"Resize", "[f32[1,1]{1}, none, f32[2]{1048576, 1048576}]"}});
  Run product{"MatMul", "[f32[2,8]{1, ...}, f32[8,2]{1, ...}]"};
  product.allowance = {.bytes = 16, .work = 32};
  Check(product, "f32[2,2]{8, 8, 8, 8}");
  product.allowance = {.bytes = 15, .work = 32};
  Check(product, "the result is over the byte budget");
  product.allowance = {.bytes = 16, .work = 31};
  Check(product, "it is over the work budget");
  Check(
      {.op = "Expand", .inputs = R"([string[]{"0123456789"}, i64[1]{8}])", .allowance = {64, 1000}},
      "the result is over the byte budget");
  Check({.op = "Unsqueeze", .inputs = "[f32[2]{1, 2}, i64[1]{0}]", .allowance = {0, 0}},
        "f32[1,2]{1, 2}");
}

TEST_CASE("kernels: an extreme number anywhere is refused by a check") {
  const std::string x = "f32[1,2,4,4]{1, ...}";
  const std::string window =
      "{kernel_shape = [2, 2], strides = [1, 2], dilations = [2, 1], pads = [1, 0, 0, 1]}";
  const std::vector<Run> valid = {
      {"Conv", "[" + x + ", f32[2,2,2,2]{1, ...}]", window},
      {"ConvTranspose", "[" + x + ", f32[2,2,2,2]{1, ...}]", window},
      {"MaxPool", "[" + x + "]", window},
      {"Slice", "[" + x + ", i64[1]{3}, i64[1]{0}, i64[1]{2}, i64[1]{-1}]"},
      {"Pad", "[f32[2,2]{1, ...}, i64[4]{1, 0, -1, 1}]", R"({mode = "edge"})"},
      {"Reshape", "[" + x + ", i64[3]{0, -1, 4}]"},
      {"Tile", "[f32[2,2]{1, ...}, i64[2]{2, 1}]"},
      {"Split", "[" + x + ", i64[1]{4}]", "{axis = 2}"},
      {"Trilu", "[" + x + ", i64[]{1}]"},
      {"SpaceToDepth", "[" + x + "]", "{blocksize = 2}"},
      {"GatherND", "[" + x + ", i64[1,2]{1, 3}]", "{batch_dims = 1}"},
      {"Range", "[i64[]{0}, i64[]{5}, i64[]{2}]"},
      {"OneHot", "[i64[1]{1}, i64[]{3}, f32[2]{0, 1}]", "{axis = 0}"},
      {"TopK", "[" + x + ", i64[1]{2}]", "{axis = 2}"},
      {"Resize", "[f32[2,2]{1, ...}, none, none, i64[2]{3, 1}]",
       R"({mode = "cubic", antialias = 1})"},
      {"GridSample", "[" + x + ", f32[1,1,1,2]{0, 1}]"},
      {"RoiAlign", "[" + x + ", f32[1,4]{0, 0, 2, 2}, i64[1]{0}]",
       "{output_height = 2, sampling_ratio = 2}"},
      {"DFT", "[f32[1,4,1]{1, ...}, i64[]{3}, i64[]{1}]"},
  };
  for (const Run& seed : valid) {
    CHECK(seed.Outcome().ends_with('}'));
    for (const auto field : {&Run::inputs, &Run::attributes}) {
      const std::string& text = seed.*field;
      for (size_t at = 1; at < text.size(); ++at) {
        if (std::isdigit(text[at]) == 0 || std::isalnum(text[at - 1]) != 0) continue;
        for (const char* number :
             {"0", "-1", "1073741824", "9223372036854775807", "-9223372036854775808"}) {
          Run run = seed;
          (run.*field).replace(at, 1, number);
          if (Context context; !ParseAttribute(context, "list" + run.inputs).ok()) continue;
          INFO(run.op << run.inputs << run.attributes);
          // These two come from exceptions that got past the kernel's own checks.
          const std::string outcome = run.Outcome();
          CHECK(outcome != "there is not enough memory");
          CHECK(outcome != "an operand or attribute is of the wrong kind");
        }
      }
    }
  }
}

TEST_CASE("kernels: packed and small element types") {
  Check({"Transpose", "[i4[3,2]{1, -2, 3, -4, 5, -8}]"}, "i4[2,3]{1, 3, 5, -2, -4, -8}");
  Check({"Concat", "[u2[3]{1, 2, 3}, u2[2]{0, 3}]", "{axis = 0}"}, "u2[5]{1, 2, 3, 0, 3}");
  Check({"Gather", "[c128[2]{(1, 2), (3, 4)}, i64[]{1}]"}, "c128[]{(3, 4)}");
  Check({"Cast", "[i32[3]{7, 8, -9}]", "{to = 22}"}, "i4[3]{7, -8, 7}");
  Check({"Cast", "[i2[3]{-2, -1, 1}]", "{to = 1}"}, "f32[3]{-2, -1, 1}");
  Check({"Cast", "[f32[2]{1000, -inf}]", "{to = 17}"}, "f8e4m3fn[2]{448, -448}");
  Check({"Cast", "[f32[]{1e+06}]", "{to = 19, saturate = 0}"}, "f8e5m2[]{inf}");
  Check({"Cast", "[f32[2]{5, 6}]", R"({to = 24, round_mode = "nearest"})"}, "f8e8m0[2]{4, 8}");
  Check({"Cast", "[f32[2]{5, 6}]", R"({to = 24, round_mode = "down"})"}, "f8e8m0[2]{4, 4}");
}

TEST_CASE("kernels: the fast 16-bit casts agree with the general ones") {
  std::vector<uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  const auto same = [](double a, double b) {
    return (std::isnan(a) && std::isnan(b)) || (a == b && std::signbit(a) == std::signbit(b));
  };
  for (const ElementType type : {kFloat16, kBFloat16}) {
    const Tensor all = Tensor::View(type, {1 << 16}, std::as_bytes(std::span(patterns)), nullptr);
    const Tensor wide = Evaluate(kCast, {all}, {{"to", 1}}).value();
    int64_t mismatches = 0;
    std::vector<float> probes;
    for (const uint16_t bits : patterns) {
      const double value = DecodeFloat(type, bits);
      mismatches += same(wide.DoubleAt(bits), value) ? 0 : 1;
      const auto tie = static_cast<float>((value + DecodeFloat(type, (bits + 1) & 0xffff)) / 2);
      probes.insert(probes.end(), {static_cast<float>(value), tie, std::nextafter(tie, 0.0F),
                                   std::nextafter(tie, 2 * tie)});
    }
    probes.insert(probes.end(), {65519.99F, 65520.0F, 1e30F, 3.4e38F});
    const Tensor narrow =
        Evaluate(kCast, {Tensor::Vector(probes)}, {{"to", static_cast<int>(type)}}).value();
    for (size_t i = 0; i < probes.size(); ++i) {
      mismatches +=
          same(narrow.DoubleAt(i), DecodeFloat(type, EncodeFloat(type, probes[i]))) ? 0 : 1;
    }
    CHECK(mismatches == 0);
  }
}

TEST_CASE("kernels: weights are read unaligned, and reshaping shares them") {
  std::vector<float> values(3 * 700);
  std::iota(values.begin(), values.end(), 0.0F);
  std::vector<std::byte> file(values.size() * sizeof(float) + 1);
  std::memcpy(&file[1], values.data(), file.size() - 1);
  const Tensor weight = Tensor::View(kFloat32, {3, 700}, std::span(file).subspan(1), nullptr);
  const Tensor scaled = Evaluate(kMul, {weight, Tensor::Of<float>({3, 1}, {1, 2, 3})}).value();
  CHECK(scaled.DoubleAt(2099) == 3 * 2099);
  const Tensor short_rows =
      Evaluate(kMul, {weight.Reshaped({700, 3}), Tensor::Vector<float>({1, 2, 3})}).value();
  CHECK(short_rows.DoubleAt(2098) == 2 * 2098);
  CHECK(Evaluate(kCast, {weight}, {{"to", 5}})->IntAt(2099) == 2099);
  CHECK(Evaluate(kTranspose, {weight})->DoubleAt(3 * 699 + 1) == 700 + 699);
  CHECK(Evaluate(kUnsqueeze, {weight}, {{"axes", Shape{0}}})->bytes().data() == &file[1]);
  CHECK_FALSE(Evaluate(kDiv, {Tensor::Scalar(1), Tensor::Scalar(0)}));
}

}  // namespace
}  // namespace tenon::onnx

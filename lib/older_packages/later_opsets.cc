#include "lib/older_packages/later_opsets.h"

#include <algorithm>

namespace tenon::onnx {
namespace {

struct Change {
  int64_t opset;
  std::string_view op;
};

// clang-format off
constexpr Change kChanges[] = {
    {18, "LpPool"}, {18, "OptionalGetElement"}, {18, "OptionalHasElement"}, {18, "Pad"},
    {18, "ReduceL1"}, {18, "ReduceL2"}, {18, "ReduceLogSum"}, {18, "ReduceLogSumExp"},
    {18, "ReduceMax"}, {18, "ReduceMean"}, {18, "ReduceMin"}, {18, "ReduceProd"},
    {18, "ReduceSumSquare"}, {18, "Resize"}, {18, "ScatterElements"}, {18, "ScatterND"},
    {18, "Split"},
    {19, "AveragePool"}, {19, "DequantizeLinear"}, {19, "Pad"}, {19, "QuantizeLinear"},
    {19, "Resize"},
    {20, "DFT"}, {20, "GridSample"}, {20, "ReduceMax"}, {20, "ReduceMin"},
    {21, "DequantizeLinear"}, {21, "GroupNormalization"}, {21, "QuantizeLinear"},
    {22, "AveragePool"}, {22, "MaxPool"},
    {23, "DequantizeLinear"}, {23, "QuantizeLinear"},
    {24, "Attention"},
    {25, "QuantizeLinear"},
    {27, "Range"}};
// clang-format on

}  // namespace

bool KeepsItsMeaning(std::string_view op, int64_t from, int64_t to) {
  return to <= kLastSurveyedOpset && std::ranges::none_of(kChanges, [&](const Change& change) {
           return change.op == op && from < change.opset && change.opset <= to;
         });
}

}  // namespace tenon::onnx

#include "lib/debug/explore/open_results.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

#include "lib/core/rewrite/interpreter.h"
#include "lib/debug/observe.h"
#include "lib/onnx/schemas/catalog.h"
#include "tenon/eval/folding.h"
#include "tenon/ir/clone.h"
#include "tenon/ir/float_ranges.h"
#include "tenon/onnx/ops.h"

namespace tenon::debug::explore {
namespace {

// What a node read and gave in one run.
class NodeRun {
 public:
  NodeRun(const Node& node, const Values& values)
      : node_(node), values_(values), schema_(onnx::FindSchema(node.name(), node.op().version)) {}

  Attribute Of(const Value* value) const {
    const auto found = value != nullptr ? values_.find(ProbeName(*value)) : values_.end();
    return found != values_.end() ? found->second : Attribute();
  }
  // By its name in the schema. Null if it is absent.
  Tensor Named(std::string_view name) const {
    for (size_t i = 0; schema_ != nullptr && i < schema_->inputs().size(); ++i) {
      if (schema_->inputs()[i].GetName() == name) return AsTensor(node_.optional_input(i));
    }
    return {};
  }
  Tensor AsTensor(const Value* value) const {
    const Attribute given = Of(value);
    return given.kind() == AttributeKind::kTensor ? given.AsTensor() : Tensor();
  }
  template <class Test>
  bool AnyOperand(const Test& test) const {
    return std::ranges::any_of(node_.inputs(), [&](const Value* v) { return test(AsTensor(v)); });
  }

 private:
  const Node& node_;
  const Values& values_;
  std::shared_ptr<const onnx::pb::OpSchema> schema_;
};

template <class Test>
bool AnyElement(const Tensor& tensor, const Test& test) {
  return tensor && tensor.element_type() != ElementType::kString &&
         std::ranges::any_of(tensor.ToDoubles(), test);
}

bool HasEndless(const Tensor& tensor) {
  return AnyElement(tensor, [](double number) { return !std::isfinite(number); });
}

bool HidesARow(const Tensor& mask) {
  if (!mask || mask.element_type() != ElementType::kBool || mask.rank() == 0) return false;
  const std::vector<int64_t> seen = mask.ToInts();
  const int64_t width = mask.shape().back();
  for (auto row = seen.begin(); row != seen.end(); row += width) {
    if (std::count(row, row + width, 0) == width) return true;
  }
  return false;
}

// ONNX Runtime reads as much of a mask as it needs. Along the keys, a mask may be short.
bool HasMisfitMask(const Node& attention, const NodeRun& run) {
  const Tensor mask = run.Named("attn_mask");
  const Tensor query = run.Named("Q");
  if (!mask || !query || query.rank() < 3) return false;
  const auto length = [](const Tensor& x) { return x && x.rank() > 1 ? x.shape().end()[-2] : 0; };
  const Shape scores = {query.shape()[0],
                        query.rank() == 3 ? attention.IntOr("q_num_heads", 0) : query.shape()[1],
                        length(query), length(run.Named("past_key")) + length(run.Named("K"))};
  if (mask.shape().size() > scores.size()) return true;
  for (int64_t back = 1; back <= std::ssize(mask.shape()); ++back) {
    const int64_t size = mask.shape().end()[-back];
    const int64_t wanted = scores.end()[-back];
    const bool may_be_short = back == 1 && attention.op().version >= 24;
    // No integer is the infinity that would fill it up.
    if (may_be_short && size < wanted && IsInteger(mask.element_type())) return true;
    if (size != 1 && (may_be_short ? size > wanted : size != wanted)) return true;
  }
  return false;
}

// Nor does it check that the keys are as wide as the queries.
bool HasMisfitKeys(const Node& attention, const NodeRun& run) {
  const Tensor query = run.Named("Q");
  const Tensor key = run.Named("K");
  if (!query || !key || query.rank() < 3 || key.rank() != query.rank()) return false;
  const auto heads = [&](std::string_view name) {
    return query.rank() == 3 ? attention.IntOr(name, 1) : 1;
  };
  return query.shape().back() * heads("kv_num_heads") != key.shape().back() * heads("q_num_heads");
}

// With packed heads, ONNX Runtime reads a row for each query, even past the end of the mask.
bool SharesAMaskRow(const NodeRun& run) {
  const Tensor mask = run.Named("attn_mask");
  const Tensor query = run.Named("Q");
  return mask && mask.rank() > 1 && mask.shape().end()[-2] == 1 && query && query.rank() == 3 &&
         query.shape()[1] > 1;
}

// ONNX Runtime reads the first elements of whatever it is given.
bool HasMisshapenArgument(const NodeRun& run) {
  constexpr std::string_view kLists[] = {"axes",  "block_shape", "image_shape", "pads",  "roi",
                                         "shape", "scales",      "sizes",       "window"};
  constexpr std::string_view kNumbers[] = {
      "axis", "constant_value", "dft_length",    "frame_length", "frame_step", "k",    "max",
      "min",  "ratio",          "training_mode", "start",        "limit",      "delta"};
  return std::ranges::any_of(kLists,
                             [&](std::string_view name) {
                               const Tensor list = run.Named(name);
                               return list && list.rank() != 1;
                             }) ||
         std::ranges::any_of(kNumbers, [&](std::string_view name) {
           const Tensor number = run.Named(name);
           return number && (number.size() != 1 || number.rank() > 1);
         });
}

// The runtime's arithmetic on it wraps around.
bool HasAbsurdSize(const NodeRun& run) {
  constexpr std::string_view kSizes[] = {"block_shape", "delta", "image_shape", "limit",
                                         "pads",        "shape", "sizes",       "start"};
  return std::ranges::any_of(kSizes, [&](std::string_view name) {
    return AnyElement(run.Named(name), [](double size) { return std::abs(size) >= INT32_MAX; });
  });
}

// No order of a sum is prescribed, and the order decides whether it overflows.
bool SumsHugeNumbers(const Node& node, const NodeRun& run) {
  using namespace onnx;
  constexpr OpName kSummers[] = {kAffineGrid,
                                 kAttention,
                                 kAveragePool,
                                 kBatchNormalization,
                                 kCol2Im,
                                 kDFT,
                                 kEinsum,
                                 kGlobalLpPool,
                                 kGridSample,
                                 kGroupNormalization,
                                 kInstanceNormalization,
                                 kLayerNormalization,
                                 kLpNormalization,
                                 kLpPool,
                                 kMeanVarianceNormalization,
                                 kRMSNormalization,
                                 kSTFT};
  return std::ranges::count(kSummers, node.name()) > 0 && run.AnyOperand([](const Tensor& x) {
    return x && IsFloat(x.element_type()) && AnyElement(x, [&](double number) {
             return std::isfinite(number) && number * number > LargestFloat(x.element_type());
           });
  });
}

// ONNX Runtime computes one in the buffer of the old one, unless the graph returns it. Other nodes
// and later runs then read the new one.
bool OverwritesStatistics(const Node& node) {
  const auto readers = [](const Value& value) {
    return std::ranges::count_if(value.uses(),
                                 [](const Use& use) { return !use.user().is_boundary(); });
  };
  for (size_t i = 1; i < std::min<size_t>(node.num_outputs(), 3); ++i) {
    if (readers(node.input(2 + i)) > 1 || readers(node.output(i)) > 0) return true;
  }
  return false;
}

bool IsZeroAt(const Node& node, const NodeRun& run, size_t index) {
  return AnyElement(run.AsTensor(node.optional_input(index)), [](double n) { return n <= 0; });
}

bool MakesNoTrip(const Node& loop, const NodeRun& run) {
  return IsZeroAt(loop, run, 0) || IsZeroAt(loop, run, 1);
}

// The runtime's result depends on the nodes around this one, or on its kernel, so no rewrite can be
// held to it.
std::string WhyUnstable(const Node& node, const NodeRun& run) {
  if (node.Is(onnx::kBatchNormalization) && OverwritesStatistics(node)) {
    return "the runtime writes its running statistics over its operands";
  }
  if (node.Is(onnx::kLoop) && MakesNoTrip(node, run) &&
      node.num_outputs() + 2 > node.num_inputs()) {
    return "runtimes differ on the shape of what no trip has stacked";
  }
  if (HasAbsurdSize(run)) return "a size is beyond any tensor's";
  if (SumsHugeNumbers(node, run)) return "runtimes differ on where huge numbers overflow";
  return "";
}

// What the kernels of folding do not say, since they lack the operator or have no need to.
std::string_view WhyTheStandardIsSilent(const Node& node, const NodeRun& run) {
  using namespace onnx;
  const auto below = [](double least) { return [=](double number) { return number < least; }; };
  const bool is_window =
      node.Is(kBlackmanWindow) || node.Is(kHammingWindow) || node.Is(kHannWindow);
  if (HasMisshapenArgument(run) ||
      (is_window && run.Named("size") && run.Named("size").rank() > 0)) {
    return "an argument has the wrong shape";
  }
  if (node.Is(kAffineGrid) && run.AnyOperand(HasEndless)) {
    return "runtimes differ on how infinities and NaN spread";
  }
  if (node.FloatOr("epsilon", 0) < 0) return "its epsilon is negative";
  if ((node.Is(kQuantizeLinear) || node.Is(kDynamicQuantizeLinear)) && run.AnyOperand(HasEndless)) {
    return "infinity or NaN is converted to an integer";
  }
  if ((node.Is(kDynamicQuantizeLinear) &&
       !AnyElement(run.Named("x"), [](double number) { return number != 0; })) ||
      (node.Is(kQuantizeLinear) &&
       AnyElement(run.Named("y_scale"), [](double number) { return number == 0; }))) {
    return "it divides by a scale of 0";
  }
  if (node.Is(kAttention) &&
      (run.AnyOperand(HasEndless) || HasEndless(run.AsTensor(&node.output())) ||
       HidesARow(run.Named("attn_mask")))) {
    return "runtimes differ on infinities, NaN and a query that sees no key";
  }
  if (node.Is(kAttention) && HasMisfitMask(node, run)) return "its mask does not fit the scores";
  if (node.Is(kAttention) && HasMisfitKeys(node, run)) return "its keys do not fit the queries";
  if (node.Is(kAttention) && SharesAMaskRow(run)) {
    return "runtimes differ on one row of a mask for all queries";
  }
  if (node.Is(kBatchNormalization) && node.num_outputs() > 1 && !node.output(1).is_absent() &&
      (node.num_outputs() == 2 || node.output(2).is_absent())) {
    return "runtimes differ on a running mean without a running variance";
  }
  if (const ElementType stated = StatedPrecision(node);
      stated != ElementType::kUnknown && !IsFloat(stated)) {
    return "the type that it computes in is no float";
  }
  if (node.Is(kUpsample) && AnyElement(run.Named("scales"), below(1))) return "a scale is below 1";
  if ((node.Is(kCenterCropPad) && AnyElement(run.Named("shape"), below(0))) ||
      AnyElement(run.Named("image_shape"), below(0)) ||
      AnyElement(run.Named("block_shape"), below(0))) {
    return "a size is negative";
  }
  if (node.Is(kDFT) && run.Named("input") && run.Named("input").rank() == 2)
    return "runtimes differ on the transform of a matrix";
  if (const Tensor cache = run.Named("cos_cache");
      cache && cache.rank() > 0 && AnyElement(run.Named("position_ids"), [&](double row) {
        return row < 0 || row >= static_cast<double>(cache.shape()[0]);
      })) {
    return "a position is outside its cache";
  }
  if (const Tensor x = node.Is(kMeanVarianceNormalization) ? run.Named("X") : Tensor()) {
    const Shape axes =
        node.FindAttribute("axes") != nullptr ? node.attribute("axes").AsInts() : Shape{0, 2, 3};
    if (!std::ranges::all_of(axes, [&](int64_t axis) {
          return NormalizeAxis(axis, std::ssize(x.shape())).has_value();
        })) {
      return "an axis is out of range";
    }
    if (HasEndless(run.AsTensor(&node.output()))) return "runtimes differ on a variance of 0";
  }
  if (const Tensor size = node.Is(kAffineGrid) ? run.Named("size") : Tensor();
      size && size.size() > 0) {
    const Shape fitting = {size.IntAt(0), size.size() - 2, size.size() - 1};
    if (run.Named("theta").shape() != fitting) return "its matrices do not fit the size";
    const Shape sizes = size.ToInts();
    if (node.IntOr("align_corners", 0) != 0 && sizes.size() > 2 &&
        std::count(sizes.begin() + 2, sizes.end(), 1) > 0) {
      return "its definition divides by 0 to align the corners of one point";
    }
    if (node.IntOr("align_corners", 0) != 0 && HasEndless(run.AsTensor(&node.output())) &&
        !HasEndless(run.Named("theta"))) {
      return "one point is both corners";
    }
  }
  if (node.Is(kMelWeightMatrix) && AnyElement(run.Named("lower_edge_hertz"), [&](double low) {
        return !(low >= 0) || AnyElement(run.Named("upper_edge_hertz"), below(low));
      })) {
    return "its edges are no band";
  }
  if (node.IntOr("noop_with_empty_axes", 0) != 0 && run.Named("data") &&
      run.Named("data").size() == 0) {
    return "runtimes differ on reducing no axis of an empty tensor";
  }
  if (node.Is(kScan) && run.AnyOperand([](const Tensor& t) { return t && t.size() == 0; })) {
    return "runtimes differ on scanning an empty tensor";
  }
  return "";
}

// Empty if the node has one right result, or nothing is known of that.
std::string WhyOpen(const Node& node, const NodeRun& run) {
  std::string why(WhyTheStandardIsSilent(node, run));
  if (why.empty()) why = WhyUnstable(node, run);
  if (!why.empty() || !node.def().fold) return why;
  Interpreter interpreter;
  for (const Value* value : ValuesRead(node)) interpreter.Bind(*value, run.Of(value));
  interpreter.Run(node, [&](std::span<const Attribute> operands) {
    Folding folding(operands, node.num_outputs(), kKernelAllowance);
    node.def().fold(node, folding);
    if (folding.outcome() == Folding::Outcome::kUndefined ||
        folding.reason().starts_with("runtimes differ") ||
        folding.reason().ends_with("do not fit the operator")) {
      why = folding.reason();
    }
    return std::optional<std::vector<Attribute>>();
  });
  return why;
}

// Copies the branch that an If took, or a Loop's first trip, to where it can be probed.
void CopyOutBlock(Node& owner, const NodeRun& run) {
  const bool is_loop = owner.Is(onnx::kLoop);
  const std::string_view label = is_loop                   ? "body"
                                 : IsZeroAt(owner, run, 0) ? "else_branch"
                                                           : "then_branch";
  Builder builder = Builder::AtEnd(owner.block());
  for (const Block& block : owner.children()) {
    if (block.label() != label) continue;
    ValueMap map;
    for (const Value& argument : block.arguments()) {
      const size_t index = argument.index();
      map.Set(argument, index == 0   ? builder.Constant(Tensor::Scalar<int64_t>(0)).get()
                        : index == 1 ? builder.Constant(Tensor::Scalar(true)).get()
                                     : owner.optional_input(index));
    }
    for (const Node& node : block.nodes()) Clone(node, builder, map);
    // A value that is not used is not probed.
    for (Value* result : block.results()) builder.Emit(onnx::kIdentity, {map(result)});
  }
}

std::optional<Disagreement> FindNodeWith(std::string (*reason)(const Node&, const NodeRun&),
                                         const Module& module, Executor& executor,
                                         const Values& inputs) {
  const std::unique_ptr<Module> copy = Clone(module);
  absl::StatusOr<Values> values = Probe(*copy, executor, inputs);
  for (size_t i = 0; values.ok(); ++i) {
    const std::vector<Node*> nodes = copy->main().nodes().ToVector();
    if (i == nodes.size()) break;
    Node& node = *nodes[i];
    const NodeRun run(node, *values);
    if (node.Is(onnx::kIf) || (node.Is(onnx::kLoop) && !MakesNoTrip(node, run))) {
      CopyOutBlock(node, run);
      values = Probe(*copy, executor, inputs);
    } else if (const std::string why = node.num_inputs() > 0 ? reason(node, run) : "";
               !why.empty()) {
      std::vector<std::string> shown;
      for (const Value* value : ValuesRead(node)) shown.push_back(ToString(run.Of(value)));
      return Disagreement{absl::StrCat(ToString(node.name()), " has no one right result: ", why),
                          absl::StrCat("for ", absl::StrJoin(shown, " and "))};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Disagreement> FindOpenResult(const Module& module, Executor& executor,
                                           const Values& inputs) {
  return FindNodeWith(WhyOpen, module, executor, inputs);
}

std::optional<Disagreement> FindUnstableResult(const Module& module, Executor& executor,
                                               const Values& inputs) {
  return FindNodeWith(WhyUnstable, module, executor, inputs);
}

}  // namespace tenon::debug::explore

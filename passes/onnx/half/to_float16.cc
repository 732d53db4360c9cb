// Converts a model's float32 weights and operators to 16 bits.

#include "passes/onnx/half/to_float16.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "passes/onnx/half/overflow.h"
#include "passes/onnx/half/precision.h"
#include "tenon/ir/control_flow.h"
#include "tenon/ir/traits.h"
#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/operators.h"
#include "tenon/onnx/ops.h"
#include "tenon/support/refusal.h"
#include "tenon/support/wording.h"

namespace tenon::onnx {
namespace {

using half::IsFloat32;
using half::Precision;

// What each node is to do, by its operands' and outputs' positions.
struct HalfSlots {
  std::vector<bool> inputs;
  std::vector<bool> outputs;
};

// Values keep their float32 types until the end, so that the analysis can go on reading them.
class HalfConversion {
 public:
  HalfConversion(Graph& graph, ElementType target, const Precision& precision, PassContext& context)
      : graph_(graph),
        target_(target),
        context_(context),
        precision_(precision),
        probe_(graph.context().TensorType(target)),
        kept_(context.option("keep").AsStrings()),
        keeps_interface_(context.option("keep-interface").AsBool()) {}

  void Run() {
    if (!keeps_interface_) ConvertInputs();
    ConvertBlock(graph_);
    ConvertOutputs();
    for (Value* value : retyped_) {
      const Type declared = value->declared_type();
      value->SetType(value->type().WithElementType(target_));
      if (declared.is_tensor()) value->SetDeclaredType(declared.WithElementType(target_));
    }
    EraseSuperseded();
    for (Node* cast : idle_casts_) cast->ReplaceWith({cast->input()});
  }

 private:
  bool IsHalf(const Value* value) const { return is_half_.contains(value); }

  void MakeHalf(Value& value) {
    is_half_.insert(&value);
    retyped_.push_back(&value);
  }

  Tensor Rounded(const Tensor& tensor) const {
    const Attribute input(tensor);
    Folding folding({&input, 1}, 1,
                    {.bytes = INT64_MAX, .work = INT64_MAX, .threads = context_.threads()});
    Evaluate(kCast, kNewestOpset, {{"to", static_cast<int64_t>(target_)}}, folding);
    return folding.outputs().at(0).AsTensor();
  }

  static Builder Beside(Value& value) {
    return value.producer() != nullptr ? Builder::After(*value.producer())
                                       : Builder::AtStart(value.block());
  }

  Value& Cast(Builder builder, Value& source, const Value& like, ElementType to) {
    context_.Count("casts");
    return builder
        .Create(kCast, {source}, {{"to", static_cast<int64_t>(to)}},
                like.type().WithElementType(to))
        .output();
  }

  // Constants and casts are made anew in the other type, so that no cast follows a cast.
  Value& MakeTwin(Value& value) {
    Builder builder = Beside(value);
    if (IsHalf(&value)) return Cast(builder, value, value, ElementType::kFloat32);
    if (const Tensor* constant = value.constant_tensor())
      return builder.Constant(Rounded(*constant));
    if (const Node* fill = value.ProducedBy(kConstantOfShape)) {
      const Attribute* given = fill->FindAttribute("value");
      const Tensor element = given != nullptr ? given->AsTensor() : Tensor::Vector<float>({0});
      if (Signature(*fill)->Gives(0, probe_)) {
        return builder
            .Create(kConstantOfShape, fill->inputs(), {{"value", Rounded(element)}},
                    value.type().WithElementType(target_))
            .output();
      }
    }
    const Node* cast = value.ProducedBy(kCast);
    if (cast == nullptr) return Cast(builder, value, value, target_);
    Value& source = cast->input();
    if (source.type().element_type() == target_) return source;
    return Cast(builder, source, value, target_);
  }

  Value& As(Value& value, bool is_half) {
    if (IsHalf(&value) == is_half) return value;
    if (const auto found = twins_.find(&value); found != twins_.end()) return *found->second;
    Value& twin = MakeTwin(value);
    twins_[&value] = &twin;
    twinned_.push_back(&value);
    return twin;
  }

  // A weight that is stored in 16 bits, and read in 32.
  Value& Restored(Value& weight) {
    Value& stored = As(weight, /*is_half=*/true);
    Value*& restored = twins_[&stored];
    if (restored == nullptr)
      restored = &Cast(Beside(stored), stored, weight, ElementType::kFloat32);
    return *restored;
  }

  const std::optional<OpSignature>& Signature(const Node& node) {
    const auto [entry, is_new] = signatures_.try_emplace(&node.op());
    if (is_new && node.op().is_known)
      entry->second = OpSignature::Find(node.name(), node.op().version);
    return entry->second;
  }

  bool IsKept(const Node& node) const {
    return std::ranges::count(kept_, ToString(node.name())) > 0 ||
           (!node.location().name.empty() && std::ranges::count(kept_, node.location().name) > 0);
  }

  // A runtime reads such a node together with its quantizers.
  static bool IsQuantized(const Node& node) {
    return node.Is(kQuantizeLinear) || node.Is(kDequantizeLinear) ||
           std::ranges::any_of(node.inputs(), [](const Value* operand) {
             return operand != nullptr && operand->ProducedBy(kDequantizeLinear) != nullptr;
           });
  }

  // Their schemas take 16 bits, but their attributes or definitions, or ONNX Runtime, do not.
  static bool IsTiedToFloat32(const Node& node) {
    const bool scatters = node.Is(kScatterND) || node.Is(kScatterElements);
    return !node.name().domain().empty() || node.Is(kBitCast) ||
           node.Is(kMeanVarianceNormalization) ||
           (scatters && node.StringOr("reduction", "none") != "none");
  }

  // A node that computes nothing in floats is not worth a cast.
  bool Gains(const Node& node) const {
    const bool gives_floats =
        std::ranges::any_of(node.outputs(), [](const Value& v) { return IsFloat32(&v); });
    if (gives_floats && !HasTrait(node, Trait::kMovesData)) return true;
    bool are_constant = true;
    for (size_t i = 0; i < node.num_inputs(); ++i) {
      const Value* operand = node.input_slot(i);
      if (!IsFloat32(operand) || half::Steers(node, i)) continue;
      if (IsHalf(operand)) return true;
      are_constant = are_constant && operand->constant_tensor() != nullptr;
    }
    return are_constant && gives_floats;
  }

  // Nothing if the operator's schema does not let it run in 16 bits.
  std::optional<HalfSlots> SlotsOf(const Node& node) {
    const std::optional<OpSignature>& signature = Signature(node);
    if (!signature) return std::nullopt;
    HalfSlots slots{std::vector<bool>(node.num_inputs()), std::vector<bool>(node.num_outputs())};
    absl::flat_hash_set<size_t> variables;
    for (size_t i = 0; i < node.num_inputs(); ++i) {
      const Value* operand = node.input_slot(i);
      if (operand == nullptr) continue;
      if (operand->type().element_type() == ElementType::kUnknown) return std::nullopt;
      if (!IsFloat32(operand) || half::Steers(node, i) || !signature->Takes(i, probe_)) continue;
      slots.inputs[i] = true;
      if (const auto variable = signature->VariableOfInput(i)) variables.insert(*variable);
    }
    for (const Value& output : node.outputs()) {
      if (output.is_absent()) continue;
      const std::optional<size_t> variable = signature->VariableOfOutput(output.index());
      slots.outputs[output.index()] = variable && variables.contains(*variable);
      // An element of a sequence, say.
      if (!output.type().is_tensor() || (slots.outputs[output.index()] && !IsFloat32(&output)))
        return std::nullopt;
    }
    const bool gives_floats =
        std::ranges::any_of(node.outputs(), [](const Value& v) { return IsFloat32(&v); });
    if (variables.empty() || (gives_floats && std::ranges::count(slots.outputs, true) == 0))
      return std::nullopt;
    return slots;
  }

  void ConvertCast(Node& node) {
    Value& source = node.input();
    if (!IsFloat32(&source) || node.output().type().element_type() != target_) return;
    node.SetInput(0, As(source, /*is_half=*/true));
    idle_casts_.push_back(&node);
  }

  void ConvertNode(Node& node) {
    if (node.Is(kCast) && IsFloat32(&node.input()) && IsFloat32(&node.output())) {
      return node.ReplaceWith({node.input()});
    }
    if (node.Is(kCast)) return ConvertCast(node);
    if (std::ranges::none_of(node.inputs(), IsFloat32)) return;
    const bool is_kept = IsKept(node) || IsQuantized(node) || IsTiedToFloat32(node);
    std::optional<HalfSlots> slots;
    if (!is_kept && precision_.Allows(node) && Gains(node)) slots = SlotsOf(node);
    context_.Count(slots ? "operators converted" : "operators left in float32");
    std::vector<Value*> operands = node.inputs().ToVector();
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!IsFloat32(operands[i])) continue;
      const bool is_restored = !slots && !is_kept && precision_.IsStorableWeight(node, i);
      operands[i] =
          is_restored ? &Restored(*operands[i]) : &As(*operands[i], slots && slots->inputs[i]);
    }
    node.SetInputs(operands);
    for (Value& output : node.outputs()) {
      if (slots && slots->outputs[output.index()]) MakeHalf(output);
    }
  }

  bool CanHold(const Node& node, const Lane& lane) {
    const Value& value =
        lane.argument ? node.child().argument(*lane.argument) : node.output(*lane.output);
    const std::optional<OpSignature>& signature = Signature(node);
    const auto is_float32 = [&](const Block& block) {
      return !lane.result || IsFloat32(&block.result(*lane.result));
    };
    return IsFloat32(&value) && precision_.Fits(value) && !IsKept(node) && !node.Is(kSequenceMap) &&
           signature && signature->Gives(node.num_outputs() - 1, probe_) &&
           std::ranges::all_of(node.children(), is_float32) &&
           (!lane.input || IsFloat32(node.input_slot(*lane.input))) &&
           (!lane.output ||
            (IsFloat32(&node.output(*lane.output)) && precision_.Fits(node.output(*lane.output))));
  }

  void SetOperands(Node& node, const std::vector<bool>& is_half) {
    for (size_t i = 0; i < node.num_inputs(); ++i) {
      if (IsFloat32(node.input_slot(i)))
        node.SetInput(i, As(node.input(i), i < is_half.size() && is_half[i]));
    }
  }

  void ConvertOwner(Node& node) {
    const std::optional<ControlFlow> flow = ControlFlow::Of(node);
    std::vector<Lane> lanes = flow ? flow->lanes() : std::vector<Lane>();
    std::erase_if(lanes, [&](const Lane& lane) { return !CanHold(node, lane); });
    for (Block& block : node.children()) {
      for (const Lane& lane : lanes) {
        if (lane.argument) MakeHalf(block.argument(*lane.argument));
      }
      ConvertBlock(block);
    }
    std::vector<bool> inputs(node.num_inputs());
    std::vector<bool> results(node.child().num_results());
    for (const Lane& lane : lanes) {
      const auto gives_half = [&](const Block& block) {
        return IsHalf(&block.result(*lane.result));
      };
      if (!lane.argument && std::ranges::none_of(node.children(), gives_half)) continue;
      if (lane.input) inputs[*lane.input] = true;
      if (lane.result) results[*lane.result] = true;
      if (lane.output) MakeHalf(node.output(*lane.output));
    }
    SetOperands(node, inputs);
    for (Block& block : node.children()) SetOperands(block.boundary(), results);
  }

  void ConvertBlock(Block& block) {
    for (Node& node : block.nodes()) node.num_blocks() > 0 ? ConvertOwner(node) : ConvertNode(node);
  }

  void NoteKeptPort(const Port& port) {
    context_.Report({.severity = Severity::kNote,
                     .title = absl::StrCat(Named(port.name), " stays float32, since ",
                                           ToString(target_), " may not hold it"),
                     .code = "stays-float32"});
  }

  void ConvertInputs() {
    for (Value& input : graph_.arguments()) {
      Port port = graph_.input_ports()[input.index()];
      if (!IsFloat32(&input)) continue;
      if (!precision_.Fits(input) || port.default_value.kind() == AttributeKind::kRecord) {
        NoteKeptPort(port);
        continue;
      }
      MakeHalf(input);
      if (port.type.is_tensor()) port.type = port.type.WithElementType(target_);
      if (!port.default_value.is_null())
        port.default_value = Rounded(port.default_value.AsTensor());
      graph_.SetInputPort(input.index(), std::move(port));
    }
  }

  void ConvertOutputs() {
    std::vector<bool> is_half(graph_.num_results());
    for (size_t i = 0; i < is_half.size() && !keeps_interface_; ++i) {
      Port port = graph_.output_ports()[i];
      if (!IsFloat32(&graph_.result(i))) continue;
      is_half[i] = IsHalf(&graph_.result(i)) || precision_.Fits(graph_.result(i));
      if (!is_half[i]) NoteKeptPort(port);
      if (is_half[i] && port.type.is_tensor()) port.type = port.type.WithElementType(target_);
      graph_.SetOutputPort(i, std::move(port));
    }
    SetOperands(graph_.boundary(), is_half);
  }

  void EraseSuperseded() {
    for (Value* value : twinned_) {
      if (value->has_uses() || value->producer() == nullptr || value->producer()->has_uses())
        continue;
      Value& twin = *twins_.at(value);
      if (twin.name().empty()) twin.SetName(value->name());
      value->producer()->Erase();
    }
  }

  Graph& graph_;
  ElementType target_;
  PassContext& context_;
  const Precision& precision_;
  Type probe_;
  const std::vector<std::string>& kept_;
  bool keeps_interface_;
  absl::flat_hash_set<const Value*> is_half_;
  std::vector<Value*> retyped_;
  // A value in the type that it does not have itself.
  absl::flat_hash_map<const Value*, Value*> twins_;
  std::vector<Value*> twinned_;
  std::vector<Node*> idle_casts_;
  absl::flat_hash_map<const Operator*, std::optional<OpSignature>> signatures_;
};

// A name that matches nothing is likely a slip, and the node that was meant would be converted.
void WarnOfUnusedNames(const Graph& graph, PassContext& context) {
  std::vector<std::string> names = context.option("keep").AsStrings();
  for (const Node& node : graph.Walk()) {
    if (names.empty()) return;
    std::erase(names, ToString(node.name()));
    std::erase(names, node.location().name);
  }
  for (const std::string& name : names) {
    context.Report(
        {.severity = Severity::kWarning,
         .title = absl::StrCat("no operator or node is named ", Named(name), ", so it keeps none"),
         .code = "nothing-kept"});
  }
}

Peaks PeaksOfRuns(const Module& module, const PassContext& context) {
  const PeakMeter* meter = context.host<PeakMeter>();
  if (meter == nullptr) return {.status = absl::UnavailableError("the host has lent no PeakMeter")};
  Peaks peaks = meter->measure(module);
  context.CheckCancelled();
  return peaks;
}

void ReportOverflows(int64_t count, const Peaks& peaks, PassContext& context) {
  if (count == 0) return;
  Diagnostic kept = {
      .severity = Severity::kNote,
      .title = absl::StrCat("float32 is kept for ", Plural(static_cast<size_t>(count), "value"),
                            " that float16 may not hold"),
      .code = "may-overflow"};
  if (!peaks.status.ok()) {
    kept.severity = Severity::kWarning;
    kept.message = absl::StrCat("the model could not be run: ", peaks.status.message());
    kept.notes.emplace_back("if all its activations fit, use to-float16{assume-fits}");
  }
  if (!peaks.are_inputs_given) {
    kept.hints.push_back({.before = "to judge by typical inputs, give ", .option = "inputs"});
  }
  context.Report(std::move(kept));
}

absl::Status ToFloat16(Module& module, PassContext& context) {
  // Rounding once leaves 66 dB in float16 and 48 dB in bfloat16. A deep model adds that up.
  constexpr double kFloat16SnrDb = 30;
  constexpr double kBFloat16SnrDb = 15;
  Graph& graph = module.main();
  const bool is_bfloat16 = context.option("bfloat16").AsBool();
  if (is_bfloat16 && graph.opset("") < 13)
    return context.Refuse("bfloat16 needs opset 13 or later");
  const double given = context.option("min-snr").AsFloat();
  context.DeclareLoss({.min_snr_db = given > 0     ? given
                                     : is_bfloat16 ? kBFloat16SnrDb
                                                   : kFloat16SnrDb});
  WarnOfUnusedNames(graph, context);
  const ElementType target = is_bfloat16 ? ElementType::kBFloat16 : ElementType::kFloat16;
  // bfloat16 has the range of float32.
  const bool may_overflow = !is_bfloat16 && !context.option("assume-fits").AsBool();
  const Peaks peaks = may_overflow ? PeaksOfRuns(module, context) : Peaks();
  const Precision precision(graph, target,
                            may_overflow ? half::FindOverflows(graph, peaks) : std::vector<bool>());
  ReportOverflows(precision.num_overflowing(), peaks, context);
  HalfConversion(graph, target, precision, context).Run();
  return absl::OkStatus();
}

}  // namespace

void RegisterToFloat16(Registry& registry) {
  registry.AddPass("to-float16", "Converts float32 to 16 bits, where those can hold it", ToFloat16)
      .Option("bfloat16", false, "Convert to bfloat16")
      .Option("keep-interface", true, "Inputs and outputs stay float32")
      .Option("keep", std::vector<std::string>(), "Operators, or nodes by name, that stay float32")
      .Option("assume-fits", false, "Do not run the model: no ordinary activation passes 65504")
      .Option("min-snr", 0.0, "The decibels that --check demands; 0 is 30, or 15 for bfloat16")
      .ChangesInterface();
}

}  // namespace tenon::onnx

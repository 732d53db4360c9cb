// Three analyses decide, from the operators' hooks `sensitivity` and `noise`. Those hooks look a
// few nodes further than the solver tracks. What they prove is about values, which rewrites keep.

#include "lib/core/rewrite/rounding.h"

#include <algorithm>

#include "lib/core/rewrite/smoothness.h"
#include "tenon/analysis/dataflow.h"

namespace tenon::detail {
namespace {

// The hook may read a weight, so it is asked late.
Noise NoiseOf(const Node& node) {
  return node.def().noise && !node.has_attribute_reference() ? node.def().noise(node)
                                                             : Noise::kNever;
}

}  // namespace

// Whether a value may differ from one run to the next.
struct Varies {
  using Fact = bool;
  static bool Join(bool a, bool b) { return a || b; }
  static bool Unknown(const Value& /*value*/) { return true; }
  static bool Regroup(bool varies) { return varies; }
  static bool Steer(bool varies) { return varies; }
  static bool Forward(const Node& node, size_t /*output*/, std::span<const bool> inputs) {
    return node.effects() != Effects::kNone || std::ranges::count(inputs, true) != 0;
  }
};

// Whether a model could depend on a value's last bits. It cannot on those of a noisy one, which
// comes from a layer that sums in any order.
struct MayBeExact {
  using Fact = bool;
  static bool Join(bool a, bool b) { return a || b; }
  static bool Unknown(const Value& /*value*/) { return true; }
  static bool Regroup(bool may_be_exact) { return may_be_exact; }
  static bool Reads(const Node& node, size_t output) {
    if (!MayHoldFloats(&node.output(output))) return false;
    const Noise noise = NoiseOf(node);
    return noise != Noise::kNever && noise != Noise::kAlways;
  }
  static bool Forward(const Node& node, size_t output, std::span<const bool> inputs) {
    if (!MayHoldFloats(&node.output(output))) return true;
    const Noise noise = NoiseOf(node);
    if (noise == Noise::kAlways) return false;
    if (noise == Noise::kNever || inputs.empty()) return true;
    if (noise == Noise::kIfFirst) return !MayHoldFloats(node.input_slot(0)) || inputs[0];
    bool has_noisy = false;
    bool has_exact = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (MayHoldFloats(node.input_slot(i))) (inputs[i] ? has_exact : has_noisy) = true;
    }
    return !has_noisy || (noise == Noise::kIfAll && has_exact);
  }
};

// Which deviations of a value would matter, because it reaches a step or a divisor.
struct Sensitivity {
  using Fact = Deviation;
  static Deviation Join(Deviation a, Deviation b) { return a | b; }
  static Deviation Unknown(const Value& value) {
    return MayHoldFloats(&value) ? Deviation::kAny : Deviation::kNone;
  }
  // Results that are equal up to rounding are what the model's user gets.
  static Deviation AtPort(const Value& /*value*/) { return Deviation::kNone; }
  static Deviation Regroup(Deviation sensitivity) { return sensitivity; }
  static bool Reads(const Node& node, size_t input) {
    return MayHoldFloats(&node.input(input)) && node.def().sensitivity &&
           !node.has_attribute_reference();
  }

  Deviation Backward(const Node& node, size_t input, std::span<const Deviation> outputs) {
    if (!Reads(node, input)) return Unknown(node.input(input));
    Deviation later = Deviation::kNone;
    for (const Deviation output : outputs) later = later | output;
    const Deviation required = node.def().sensitivity(node, input, later);
    if (required == Deviation::kNone || NoiseOf(node) == Noise::kAlways) return Deviation::kNone;
    if ((later & Deviation::kNearZero) == Deviation::kNone) return required;
    // If constants cancelled to their last bits before a divisor, no run of the model would have a
    // digit that is right.
    const Deviation if_fixed = (required & Deviation::kNearZero) |
                               node.def().sensitivity(node, input, later & Deviation::kLastBits);
    return if_fixed != required && !varies(node.output(0)) ? if_fixed : required;
  }

  Dataflow<Varies> varies;
};

class Rounding {
 public:
  explicit Rounding(const Module& module)
      : module_(module), sensitivity_(module, {Dataflow<Varies>(module)}), may_be_exact_(module) {}

  bool Tolerates(const Value& value, Deviation deviation) {
    if (!value.has_uses()) return true;
    // Whole numbers that come of floats are a step themselves.
    if (!MayHoldFloats(&value)) return false;
    if (!smoothness_) smoothness_.emplace(module_);
    if (&value.module() == &module_ && smoothness_->Holds()) return true;
    return (sensitivity_(value) & deviation) == Deviation::kNone || !may_be_exact_(value);
  }

 private:
  const Module& module_;
  std::optional<Smoothness> smoothness_;
  Dataflow<Sensitivity> sensitivity_;
  Dataflow<MayBeExact> may_be_exact_;
};

std::shared_ptr<Rounding> MakeRounding(const Module& module) {
  return std::make_shared<Rounding>(module);
}

bool Tolerates(Rounding& rounding, const Node& node, Deviation deviation) {
  return std::ranges::all_of(
      node.outputs(), [&](const Value& output) { return rounding.Tolerates(output, deviation); });
}

bool RoundingGate::Allows(const Node& node, Deviation deviation) {
  if (deviation == Deviation::kNone) return true;
  const bool has_floats =
      std::ranges::any_of(node.outputs(), [](const Value& v) { return MayHoldFloats(&v); }) ||
      std::ranges::any_of(node.inputs(), MayHoldFloats);
  if (!has_floats) return true;
  if (run_.pipeline.options.exact) return false;
  if (run_.rounding == nullptr) run_.rounding = MakeRounding(node.module());
  return Tolerates(*run_.rounding, node, deviation);
}

}  // namespace tenon::detail

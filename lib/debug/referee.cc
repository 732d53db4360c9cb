#include "lib/debug/referee.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <random>

#include "lib/debug/observe.h"
#include "lib/support/strings.h"
#include "tenon/ir/clone.h"

namespace tenon::debug {
namespace {

// A mismatch is real only if it is this many times what noise gives.
constexpr double kMarginOverNoise = 10;
constexpr int kNoisyRuns = 4;

// `effects()` hides randomness behind stronger effects, so such a node is searched.
const Node* FindRandom(const Node& node) {
  if (node.effects() == Effects::kNone) return nullptr;
  std::vector<const Block*> blocks;
  for (const Block& block : node.children()) blocks.push_back(&block);
  if (node.callee() != nullptr) blocks.push_back(node.callee());
  for (const Block* block : blocks) {
    for (const Node& inner : block->nodes()) {
      if (const Node* random = FindRandom(inner)) return random;
    }
  }
  return node.effects() == Effects::kRandom ? &node : nullptr;
}

std::map<std::string, std::string> FindRandomOutputs(const Graph& graph) {
  std::vector<const Node*> source(graph.module().value_id_limit());
  for (const Node& node : graph.nodes()) {
    const Node* random = FindRandom(node);
    for (const Value* read : ValuesRead(node)) {
      if (random == nullptr) random = source[read->id()];
    }
    for (const Value& output : node.outputs()) source[output.id()] = random;
  }
  std::map<std::string, std::string> outputs;
  for (size_t i = 0; i < graph.num_results(); ++i) {
    if (const Node* random = source[graph.result(i).id()]) {
      outputs[graph.output_ports()[i].name] = NameOf(*random);
    }
  }
  return outputs;
}

double CoarsestRounding(const Graph& graph) {
  double rounding = 0;
  for (const Node& node : graph.Walk()) {
    for (const Value& output : node.outputs()) {
      const ElementType type = output.type().element_type();
      if (!IsFloat(type)) continue;
      // Rewrites move many roundings of the wide types, but the runtime computes the narrow ones in
      // 32 bits and rounds them once.
      rounding = std::max(rounding, type == ElementType::kFloat64   ? 0x1p-44
                                    : type == ElementType::kFloat32 ? 0x1p-19
                                    : type == ElementType::kFloat16 ? 0x1p-11
                                                                    : 0x1p-8);
    }
  }
  return rounding > 0 ? rounding : 0x1p-19;
}

Attribute WithNoise(const Attribute& value, double size, std::mt19937_64& random) {
  if (value.kind() == AttributeKind::kList) {
    std::vector<Attribute> items = value.AsList();
    for (Attribute& item : items) item = WithNoise(item, size, random);
    return Attribute::List(std::move(items));
  }
  if (value.kind() != AttributeKind::kTensor || !IsFloat(value.AsTensor().element_type())) {
    return value;
  }
  const Tensor& tensor = value.AsTensor();
  std::vector<double> elements = tensor.ToDoubles();
  for (double& element : elements) {
    element *= 1 + size * (static_cast<double>(random() >> 11) * 0x1p-52 - 1);
  }
  return Tensor::FromDoubles(tensor.element_type(), tensor.shape(), elements);
}

// A copy of `module` whose inputs have the types that both models accept.
std::unique_ptr<Module> NarrowInputs(const Module& module, const Module& other) {
  std::map<std::string_view, Type> types;
  for (const Value& input : other.main().arguments()) {
    types[other.main().input_ports()[input.index()].name] = input.type();
  }
  std::unique_ptr<Module> copy = Clone(module);
  for (Value& input : copy->main().arguments()) {
    const Type narrower = types[copy->main().input_ports()[input.index()].name];
    input.SetType(Meet(input.type(), narrower).value_or(input.type()));
  }
  return copy;
}

}  // namespace

absl::StatusOr<Referee> Referee::Create(const Module& expected, const Module& other,
                                        Executor& executor, const CheckOptions& options) {
  auto program = executor.Load(expected);
  if (!program.ok()) {
    return absl::UnavailableError(
        absl::StrCat("the original model cannot be loaded: ", program.status().message()));
  }
  auto samples = MakeSamples(NarrowInputs(expected, other)->main(), **program, options.inputs);
  if (!samples.ok()) {
    return absl::UnavailableError(
        absl::StrCat("the original model does not run on ",
                     options.inputs.given.empty() ? "made-up" : "the given",
                     " inputs: ", samples.status().message()));
  }
  Referee referee;
  referee.executor_ = &executor;
  referee.tolerance_ = options.tolerance;
  referee.program_ = *std::move(program);
  referee.samples_ = *std::move(samples);
  for (const Port& port : expected.main().output_ports()) referee.outputs_.push_back(port.name);
  referee.random_outputs_ = FindRandomOutputs(expected.main());
  referee.rounding_ = CoarsestRounding(expected.main());
  return referee;
}

double Referee::ExcessFromNoise(size_t index, const std::string& output) {
  const Sample& sample = samples_[index];
  const auto [noisy, is_new] = noisy_outputs_.try_emplace(index);
  std::mt19937_64 random(index);
  for (int run = 1; is_new && run <= kNoisyRuns; ++run) {
    Values inputs = sample.inputs;
    for (auto& [name, value] : inputs) value = WithNoise(value, run * rounding_, random);
    if (auto outputs = program_->Run(inputs); outputs.ok()) noisy->second.push_back(*outputs);
  }
  double excess = 0;
  for (Values& outputs : noisy->second) {
    excess =
        std::max(excess, Compare(sample.outputs.at(output), outputs[output], tolerance_).excess);
  }
  return excess;
}

std::string Referee::JudgeSample(size_t index, const Values& outputs, Tally& tally) {
  for (const std::string& name : outputs_) {
    if (!outputs.contains(name) || !samples_[index].outputs.contains(name)) continue;
    const std::string subject = absl::StrCat("output '", Printable(name), "'");
    if (const auto random = random_outputs_.find(name); random != random_outputs_.end()) {
      tally.gaps.insert(absl::StrCat(subject, " depends on the random operator ", random->second));
      continue;
    }
    const Comparison comparison =
        Compare(samples_[index].outputs.at(name), outputs.at(name), tolerance_);
    if (comparison.differs()) {
      const double noise = ExcessFromNoise(index, name);
      if (noise <= 1 || comparison.excess > kMarginOverNoise * noise) {
        failed_output_ = name;
        return absl::StrCat(subject, ": ", comparison.description);
      }
      tally.gaps.insert(subject +
                        " differs, but so it does under rounding-sized noise on the input");
    } else if (comparison.nan_on_both_sides > 0) {
      tally.gaps.insert(subject + " has NaN on both sides");
    } else {
      (comparison.elements > 0 ? tally.agreeing_outputs : tally.empty_outputs).insert(name);
      tally.max_error = std::max(tally.max_error, comparison.max_absolute_error);
    }
  }
  return "";
}

CheckResult Referee::Judge(const absl::StatusOr<std::unique_ptr<Program>>& program) {
  Tally tally;
  failed_output_.clear();
  for (failed_sample_ = 0; failed_sample_ < samples_.size(); ++failed_sample_) {
    const Values& inputs = samples_[failed_sample_].inputs;
    const absl::StatusOr<Values> outputs =
        program.ok() ? (*program)->Run(inputs) : program.status();
    if (!outputs.ok()) {
      const bool is_lacking = absl::IsUnimplemented(outputs.status());
      return {is_lacking ? Verdict::kNotChecked : Verdict::kDifferent,
              absl::StrCat(is_lacking ? "the changed model cannot be loaded: "
                                      : "the model no longer runs: ",
                           outputs.status().message()),
              inputs};
    }
    std::string difference = JudgeSample(failed_sample_, *outputs, tally);
    if (!difference.empty()) return {Verdict::kDifferent, std::move(difference), inputs};
  }
  for (const std::string& name : tally.empty_outputs) {
    if (!tally.agreeing_outputs.contains(name))
      tally.gaps.insert("output '" + Printable(name) + "' is empty");
  }
  if (tally.gaps.empty() && tally.agreeing_outputs.empty()) {
    tally.gaps.insert("the models share no output");
  }
  if (!tally.gaps.empty()) {
    if (!tally.agreeing_outputs.empty()) tally.gaps.insert("the rest agrees");
    return {Verdict::kNotChecked, absl::StrJoin(tally.gaps, "\n"), samples_[0].inputs};
  }
  const size_t count = tally.agreeing_outputs.size();
  return {
      Verdict::kSame,
      absl::StrFormat("%s agree%s in %s, with absolute error up to %.3g", Plural(count, "output"),
                      count == 1 ? "s" : "", Plural(samples_.size(), "run"), tally.max_error),
      samples_[0].inputs};
}

std::optional<bool> Referee::StillDiffers(const Module& module) const {
  const Sample& sample = samples_[failed_sample_];
  const auto program = executor_->Load(module);
  const absl::StatusOr<Values> outputs =
      program.ok() ? (*program)->Run(sample.inputs) : program.status();
  if (absl::IsUnimplemented(outputs.status())) return std::nullopt;
  if (!outputs.ok()) return true;
  const auto found = outputs->find(failed_output_);
  return found != outputs->end() &&
         Compare(sample.outputs.at(failed_output_), found->second, tolerance_).differs();
}

}  // namespace tenon::debug

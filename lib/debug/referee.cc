#include "lib/debug/referee.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <random>

#include "lib/core/support/strings.h"
#include "lib/debug/isolation.h"
#include "lib/debug/lossy.h"
#include "lib/debug/observe.h"
#include "lib/debug/true_float16.h"
#include "tenon/onnx/op_names.h"

namespace tenon::debug {
namespace {

// A mismatch is real only if it is this many times what noise, or the optimizer, does to the
// original.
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

// A conversion alone computes nothing.
const Node* FindHalfPrecision(const Node& node) {
  const bool computes = node.num_outputs() > 0 && node.def().role != Role::kConstant &&
                        !node.Is(onnx::kCast) && !node.Is(onnx::kCastLike);
  const ElementType type = computes ? node.output(0).type().element_type() : ElementType::kUnknown;
  return IsFloat(type) && BitWidth(type) == 16 ? &node : nullptr;
}

// For each output that depends on one, a node that `find` gives.
std::map<std::string, const Node*> FindUpstream(const Graph& graph,
                                                const Node* (*find)(const Node&)) {
  std::vector<const Node*> source(graph.module().value_id_limit());
  for (const Node& node : graph.nodes()) {
    const Node* found = find(node);
    for (const Value* read : ValuesRead(node)) {
      if (found == nullptr) found = source[read->id()];
    }
    for (const Value& output : node.outputs()) source[output.id()] = found;
  }
  std::map<std::string, const Node*> outputs;
  for (size_t i = 0; i < graph.num_results(); ++i) {
    if (const Node* found = source[graph.result(i).id()]) {
      outputs[graph.output_ports()[i].name] = found;
    }
  }
  return outputs;
}

// The relative size of one rounding in the coarsest float type.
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

}  // namespace

Referee::Referee(const Module& expected, Executor& executor, const CheckOptions& options)
    : expected_(&expected),
      executor_(&executor),
      options_(&options),
      has_true_float16_(options.tolerance.loss || !HasFloat16Values(expected)) {}

absl::StatusOr<Referee> Referee::Create(const Module& expected, const Module& other,
                                        Executor& executor, const CheckOptions& options,
                                        const std::string& file) {
  Referee referee(expected, executor, options);
  referee.Progress("loading the original");
  LoadedProgram program = absl::NotFoundError("no file");
  if (!file.empty()) program = executor.LoadFile(file);
  if (program.ok()) {
    referee.file_ = file;
  } else if (!GaveUp(program.status())) {
    program = referee.LoadExpected(executor);
  }
  if (!program.ok()) {
    return absl::Status(
        program.status().code(),
        absl::StrCat("the original model cannot be loaded: ", program.status().message()));
  }
  const Graph* narrower = options.tolerance.loss ? nullptr : &other.main();
  auto sampling = SampleRuns(expected.main(), **program, options.inputs,
                             {.other = narrower, .progress = options.progress});
  if (!sampling.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the original model does not run on ",
                     options.inputs.given.empty() ? "made-up" : "the given",
                     " inputs: ", sampling.status().message()));
  }
  referee.program_ = *std::move(program);
  referee.sampling_ = *std::move(sampling);
  referee.random_outputs_ = FindUpstream(expected.main(), FindRandom);
  referee.half_precision_outputs_ = FindUpstream(expected.main(), FindHalfPrecision);
  return referee;
}

void Referee::Progress(std::string_view what) const {
  if (options_->progress) options_->progress(what);
}

absl::StatusOr<Values> Referee::RunSample(const LoadedProgram& program, size_t index) const {
  if (!program.ok()) return program.status();
  const Values& inputs = sampling_.samples[index].inputs;
  absl::StatusOr<Values> outputs = (*program)->Run(inputs);
  // A crash may come of damage that an earlier run did.
  return absl::IsAborted(outputs.status()) ? (*program)->Run(inputs) : std::move(outputs);
}

CheckResult Referee::Conclude(Verdict verdict, std::string summary, size_t sample) const {
  return {.verdict = verdict,
          .summary = std::move(summary),
          .inputs = sampling_.samples[sample].inputs,
          .warnings = sampling_.warnings};
}

Comparison Referee::CompareOutput(size_t index, const std::string& name,
                                  const Attribute& actual) const {
  Tolerance tolerance = options_->tolerance;
  // The runtime keeps or drops the roundings between such operators as their neighbours allow.
  if (const auto half = half_precision_outputs_.find(name); half != half_precision_outputs_.end()) {
    tolerance.computed_in = half->second->output(0).type().element_type();
  }
  return Compare(sampling_.samples[index].outputs.at(name), actual, tolerance);
}

std::unique_ptr<Module> Referee::ForDevice(const Executor& executor, const Module& module) const {
  return has_true_float16_ && &executor == executor_ ? WithTrueFloat16(module) : nullptr;
}

LoadedProgram Referee::LoadExpected(Executor& executor) const {
  const std::unique_ptr<Module> copy = ForDevice(executor, *expected_);
  return executor.Load(copy != nullptr ? *copy : *expected_);
}

LoadedProgram Referee::LoadChanged(Executor& executor, const Module& module) const {
  const std::unique_ptr<Module> copy = ForDevice(executor, module);
  const Module& changed = copy != nullptr ? *copy : module;
  return options_->tolerance.loss ? LoadConverting(executor, changed) : executor.Load(changed);
}

LoadedProgram Referee::LoadOriginal(Executor& executor) const {
  return runs_file() ? executor.LoadFile(file_) : LoadExpected(executor);
}

double Referee::ExcusedByNoise(size_t index, const std::string& output) {
  const Sample& sample = sampling_.samples[index];
  const auto [noisy, is_new] = noisy_outputs_.try_emplace(index);
  const double rounding = is_new ? CoarsestRounding(expected_->main()) : 0;
  std::mt19937_64 random(index);
  for (int run = 1; is_new && run <= kNoisyRuns; ++run) {
    Values inputs = sample.inputs;
    for (auto& [name, value] : inputs) value = WithNoise(value, run * rounding, random);
    absl::StatusOr<Values> outputs = program_->Run(inputs);
    if (GaveUp(outputs.status())) break;
    if (outputs.ok()) noisy->second.push_back(*std::move(outputs));
  }
  // Some kernels take sizes that do not fit, and read what lies in memory. Another process shows
  // that.
  if (is_new && index >= sampling_.num_usual) {
    absl::StatusOr<Values> outputs = RunSample(LoadOriginal(*executor_), index);
    if (outputs.ok()) noisy->second.push_back(*std::move(outputs));
  }
  double excess = 0;
  for (Values& outputs : noisy->second) {
    excess = std::max(excess, CompareOutput(index, output, outputs[output]).excess);
  }
  return excess > 1 ? kMarginOverNoise * excess : 1;
}

std::string Referee::JudgeSample(size_t index, const Values& outputs, Tally& tally) {
  const Values& expected = sampling_.samples[index].outputs;
  for (const Port& port : expected_->main().output_ports()) {
    const std::string& name = port.name;
    if (!outputs.contains(name) || !expected.contains(name)) continue;
    const std::string subject = absl::StrCat("output '", Printable(name), "'");
    if (const auto random = random_outputs_.find(name); random != random_outputs_.end()) {
      tally.gaps.insert(
          absl::StrCat(subject, " depends on the random operator ", NameOf(*random->second)));
      continue;
    }
    const Comparison comparison = CompareOutput(index, name, outputs.at(name));
    if (comparison.differs()) {
      if (const double excused = ExcusedByNoise(index, name); comparison.excess > excused) {
        failure_ = {executor_, index, name, excused};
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

CheckResult Referee::Summarize(Tally tally) const {
  for (const std::string& name : tally.empty_outputs) {
    if (!tally.agreeing_outputs.contains(name))
      tally.gaps.insert("output '" + Printable(name) + "' is empty");
  }
  if (!sampling_.gave_up.ok()) {
    tally.gaps.insert(absl::StrCat("on a made-up input, ", sampling_.gave_up.message()));
  }
  if (tally.gaps.empty() && tally.agreeing_outputs.empty()) {
    tally.gaps.insert("the models share no output");
  }
  if (!tally.gaps.empty()) {
    if (!tally.agreeing_outputs.empty()) tally.gaps.insert("the rest agrees");
    return Conclude(Verdict::kNotChecked, absl::StrJoin(tally.gaps, "\n"));
  }
  const size_t count = tally.agreeing_outputs.size();
  return Conclude(Verdict::kSame,
                  absl::StrFormat("%s agree%s in %s, with absolute error up to %.3g",
                                  Plural(count, "output"), count == 1 ? "s" : "",
                                  Plural(sampling_.samples.size(), "run"), tally.max_error));
}

CheckResult Referee::JudgeAsItIs(const LoadedProgram& program) {
  Tally tally;
  const size_t count = sampling_.samples.size();
  for (size_t index = 0; index < count; ++index) {
    Progress(absl::StrCat("comparing, run ", index + 1, " of ", count));
    failure_ = {executor_, index};
    const absl::StatusOr<Values> outputs = RunSample(program, index);
    if (BlamesExecutor(outputs.status())) {
      failure_ = {};
      return Conclude(Verdict::kNotChecked,
                      absl::StrCat("the changed model cannot be ", program.ok() ? "run" : "loaded",
                                   ": ", outputs.status().message()),
                      index);
    }
    const std::set<std::string> gaps = tally.gaps;
    std::string difference =
        outputs.ok() ? JudgeSample(index, *outputs, tally)
                     : absl::StrCat("the model no longer runs: ", outputs.status().message());
    if (!difference.empty()) return Conclude(Verdict::kDifferent, std::move(difference), index);
    if (index >= sampling_.num_usual || index == sampling_.signed_sample) tally.gaps = gaps;
  }
  return Summarize(std::move(tally));
}

const std::vector<absl::StatusOr<Values>>& Referee::OptimizedOriginal() {
  if (!optimized_original_.empty()) return optimized_original_;
  Progress("running the original with the runtime's optimizer on");
  LoadedProgram program = LoadOriginal(*executor_->optimizing());
  for (size_t index = 0; index < sampling_.samples.size(); ++index) {
    const absl::Status status =
        optimized_original_.emplace_back(RunSample(program, index)).status();
    if (GaveUp(status)) program = status;
  }
  return optimized_original_;
}

// Over all samples, since which one tips a rounding is chance.
double Referee::ExcusedByOptimizer(const std::string& output) {
  double excess = 0;
  for (size_t index = 0; index < sampling_.samples.size(); ++index) {
    const absl::StatusOr<Values>& outputs = OptimizedOriginal()[index];
    if (!outputs.ok() || !outputs->contains(output)) continue;
    excess = std::max(excess, CompareOutput(index, output, outputs->at(output)).excess);
  }
  return kMarginOverNoise * excess;
}

std::string Referee::JudgeOptimizedSample(size_t index, const absl::StatusOr<Values>& outputs,
                                          bool& is_excused) {
  failure_ = {.executor = executor_->optimizing(),
              .sample = index,
              .lacks_operator = absl::IsUnimplemented(outputs.status())};
  if (!outputs.ok()) {
    is_excused |= !OptimizedOriginal()[index].ok();
    return OptimizedOriginal()[index].ok()
               ? absl::StrCat("the model no longer runs: ", outputs.status().message())
               : "";
  }
  for (const auto& [name, actual] : *outputs) {
    if (!sampling_.samples[index].outputs.contains(name) || random_outputs_.contains(name))
      continue;
    const Comparison comparison = CompareOutput(index, name, actual);
    if (!comparison.differs()) continue;
    double excused = OptimizedOriginal()[index].ok() ? ExcusedByOptimizer(name) : comparison.excess;
    if (comparison.excess > excused) excused = std::max(excused, ExcusedByNoise(index, name));
    if (comparison.excess > excused) {
      failure_.output = name;
      failure_.excused_excess = excused;
      return absl::StrCat("output '", Printable(name), "': ", comparison.description);
    }
    is_excused = true;
  }
  return "";
}

void Referee::JudgeOptimized(const Module& module, CheckResult& result) {
  constexpr std::string_view kHow = "with the runtime's optimizer on, ";
  Progress("loading the result with the runtime's optimizer on");
  const LoadedProgram program = LoadChanged(*executor_->optimizing(), module);
  const size_t count = sampling_.samples.size();
  bool is_excused = false;
  for (size_t index = 0; index < count; ++index) {
    Progress(absl::StrCat("comparing ", kHow, "run ", index + 1, " of ", count));
    const absl::StatusOr<Values> outputs = RunSample(program, index);
    if (GaveUp(outputs.status())) {
      result.verdict = Verdict::kNotChecked;
      result.summary =
          absl::StrCat(kHow, outputs.status().message(), "\nwith it off: ", result.summary);
      return;
    }
    if (const std::string found = JudgeOptimizedSample(index, outputs, is_excused);
        !found.empty()) {
      result = Conclude(Verdict::kDifferent, absl::StrCat(kHow, found), index);
      result.needs_optimizer = true;
      return;
    }
  }
  if (result.verdict != Verdict::kSame) return;
  absl::StrAppend(&result.summary, is_excused ? "; the runtime's optimizer changes or fails on the "
                                                "original too"
                                              : ", also with the runtime's optimizer on");
}

CheckResult Referee::Judge(const Module& module) {
  Progress("loading the result");
  CheckResult result = JudgeAsItIs(LoadChanged(*executor_, module));
  const bool has_run = failure_.executor != nullptr;
  if (has_run && result.verdict != Verdict::kDifferent && options_->with_optimizer &&
      executor_->optimizing() != nullptr) {
    JudgeOptimized(module, result);
  }
  return result;
}

std::optional<bool> Referee::StillDiffers(const Module& module) const {
  const absl::StatusOr<Values> outputs =
      RunSample(LoadChanged(*failure_.executor, module), failure_.sample);
  if (!outputs.ok()) {
    const bool is_alike = failure_.lacks_operator && absl::IsUnimplemented(outputs.status());
    return is_alike || !BlamesExecutor(outputs.status()) ? std::optional(true) : std::nullopt;
  }
  const auto found = outputs->find(failure_.output);
  return found != outputs->end() &&
         CompareOutput(failure_.sample, failure_.output, found->second).excess >
             failure_.excused_excess;
}

}  // namespace tenon::debug

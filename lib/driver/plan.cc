// Which passes the options of Optimize stand for.

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/driver/support.h"
#include "tenon/driver/messages.h"
#include "tenon/onnx/versions.h"

namespace tenon {
namespace {

using driver::Accept;
using driver::RejectOption;
using StepOptions = std::vector<std::pair<std::string, Attribute>>;

template <class Setting>
std::vector<std::string> TextsOf(const std::vector<Setting>& settings) {
  std::vector<std::string> texts(settings.size());
  std::ranges::transform(settings, texts.begin(), &Setting::text);
  return texts;
}

// An option that stands for one pass, which changes the interface of an ONNX model.
struct InterfaceOption {
  std::string_view flag;
  std::string_view pass;
  // Nothing if the option is not given.
  std::optional<StepOptions> (*read)(const OptimizeOptions&);
};

// In the order in which they run.
constexpr InterfaceOption kInterfaceOptions[] = {
    {"assume", "assume-claims",
     [](const OptimizeOptions& options) -> std::optional<StepOptions> {
       const auto [axis_names, declared_shapes] = options.assume;
       if (!axis_names && !declared_shapes) return std::nullopt;
       return StepOptions{{"axis-names", axis_names}, {"declared-shapes", declared_shapes}};
     }},
    {"cut-inputs", "cut-inputs",
     [](const OptimizeOptions& options) -> std::optional<StepOptions> {
       if (options.cut_inputs.empty()) return std::nullopt;
       return StepOptions{{"names", options.cut_inputs}};
     }},
    {"dim", "set-dims",
     [](const OptimizeOptions& options) -> std::optional<StepOptions> {
       if (options.dims.empty()) return std::nullopt;
       return StepOptions{{"sizes", TextsOf(options.dims)}};
     }},
    {"input-shape", "set-input-shapes",
     [](const OptimizeOptions& options) -> std::optional<StepOptions> {
       if (options.input_shapes.empty()) return std::nullopt;
       return StepOptions{{"shapes", TextsOf(options.input_shapes)}};
     }},
    {"freeze-initializers", "freeze-initializers",
     [](const OptimizeOptions& options) -> std::optional<StepOptions> {
       if (!options.freeze_initializers) return std::nullopt;
       return StepOptions();
     }},
    {"keep-outputs", "keep-outputs",
     [](const OptimizeOptions& options) -> std::optional<StepOptions> {
       if (options.keep_outputs.empty()) return std::nullopt;
       return StepOptions{{"names", options.keep_outputs}};
     }},
    {"drop-unused-inputs", "prune",
     [](const OptimizeOptions& options) -> std::optional<StepOptions> {
       const bool cuts = !options.keep_outputs.empty() || !options.cut_inputs.empty();
       if (!cuts && !options.drop_unused_inputs) return std::nullopt;
       return StepOptions{{"inputs", options.drop_unused_inputs}};
     }},
    {"batch", "set-batch",
     [](const OptimizeOptions& options) -> std::optional<StepOptions> {
       if (!options.batch) return std::nullopt;
       return StepOptions{{"size", options.batch->text}, {"axes", TextsOf(options.batch_axes)}};
     }},
};

// The passes would refuse these themselves, but as if the model were at fault.
void RequireOperatorLists(const Pipeline& pipeline) {
  // Each takes a list of operators under exactly one of two options.
  struct Lists {
    std::string_view pass;
    std::string_view only;
    std::string_view all_but;
  };
  constexpr Lists kLists[] = {{"legalize", "legal", "illegal"}, {"partition", "accept", "reject"}};
  for (const PipelineStep& step : pipeline) {
    RequireOperatorLists(step.repeated);
    const auto has = [&](std::string_view name) {
      return std::ranges::any_of(step.options, [&](const auto& option) {
        return option.first == name && !option.second.AsStrings().empty();
      });
    };
    for (const auto& [pass, only, all_but] : kLists) {
      if (step.pass == nullptr || step.pass->name != pass || has(only) != has(all_but)) continue;
      throw driver::Rejection{
          RunOutcome::kBadPipeline,
          {.title = absl::StrCat(pass, ": give one list of operators, as {", only,
                                 "=[Add,Mul]} or as {", all_but, "=[Softmax]}")}};
    }
  }
}

class Planner {
 public:
  Planner(const Model& model, const OptimizeOptions& options)
      : model_(model),
        options_(options),
        context_(model.module->context()),
        dialect_(DialectOf(model)) {}

  Plan Make() && {
    Accept(driver::RequireStockPasses(context_), RunOutcome::kBadPipeline);
    RequireSoundNumbers();
    const bool is_left_to_us = options_.passes.empty() && !options_.pipeline;
    plan_.passes =
        options_.pipeline ? *options_.pipeline : Read(is_left_to_us ? "default" : options_.passes);
    RequireOperatorLists(plan_.passes);
    if (dialect_ == Dialect::kTorch &&
        (is_left_to_us || options_.output_format != FileFormat::kTir)) {
      AddTorchConversion();
    }
    PassOnTorchOptions();
    if (options_.opset) AddOpset(*options_.opset);
    AddInterface();
    if (options_.dtype) AddHalfPrecision(*options_.dtype);
    if (!options_.rename.empty()) {
      RequireNotSkipped("rename", "rename-ports");
      plan_.naming.push_back(Step("rename-ports", {{"names", TextsOf(options_.rename)}}));
    }
    if (!options_.input_names.empty() || !options_.output_names.empty()) {
      RequireNotSkipped(options_.input_names.empty() ? "output-names" : "input-names",
                        "name-ports");
      plan_.naming.push_back(Step(
          "name-ports", {{"inputs", options_.input_names}, {"outputs", options_.output_names}}));
    }
    AddFiles();
    return std::move(plan_);
  }

 private:
  Pipeline Read(std::string_view text) const {
    absl::StatusOr<Pipeline> pipeline = ParsePipeline(text, context_.registry());
    Accept(pipeline.status(), RunOutcome::kBadPipeline);
    return *std::move(pipeline);
  }

  PipelineStep Step(std::string_view pass, StepOptions options) const {
    return {.pass = Read(pass).at(0).pass, .options = std::move(options)};
  }

  Pipeline::iterator Find(std::string_view pass) {
    return std::ranges::find_if(plan_.passes, [&](const PipelineStep& step) {
      return step.pass != nullptr && step.pass->name == pass;
    });
  }

  void RequireNotSkipped(std::string_view flag, std::string_view pass) const {
    if (std::ranges::count(options_.run.skip, pass) == 0) return;
    RejectOption({.option = std::string(flag),
                  .after = absl::StrCat(" needs the pass ", pass, ", which is skipped")});
  }

  void RequireSoundNumbers() const {
    constexpr int kMaxThreads = 1024;
    if (options_.run.threads < 0 || options_.run.threads > kMaxThreads) {
      RejectOption(
          {.option = "threads", .after = absl::StrCat(" takes a number from 0 to ", kMaxThreads)});
    }
    if (!(options_.run.pass_timeout.value_or(1) > 0)) {
      RejectOption({.option = "pass-timeout", .after = " takes a number of seconds above 0"});
    }
    if (options_.fold_budget.bytes.value_or(0) < 0) {
      RejectOption({.option = "fold-budget", .after = " cannot be negative"});
    }
    if (options_.fold_budget.work < 0) {
      RejectOption({.option = "fold-work", .after = " cannot be negative"});
    }
    Accept(driver::ValidateNumbers(options_.checking), RunOutcome::kBadPipeline);
  }

  // The named passes run on the ONNX model, unless some are for TorchScript.
  void AddTorchConversion() {
    Pipeline& passes = plan_.passes;
    if (Find("torch-to-onnx") != passes.end()) return;
    const bool names_ours = std::ranges::any_of(passes, [](const PipelineStep& step) {
      return step.pass != nullptr && step.pass->name.starts_with("torch-");
    });
    const Pipeline convert = Read("torch");
    passes.insert(names_ours ? passes.end() : passes.begin(), convert.begin(), convert.end());
  }

  const PipelineStep& PassOn(const char* flag, std::string_view pass, const std::string& option,
                             const Attribute& value) {
    const auto step = Find(pass);
    if (step == plan_.passes.end()) {
      RejectOption({.option = flag,
                    .after = dialect_ == Dialect::kTorch ? absl::StrCat(" needs the pass ", pass)
                                                         : " is for TorchScript input"});
    }
    RequireNotSkipped(flag, pass);
    std::erase_if(step->options, [&](const auto& given) { return given.first == option; });
    step->options.emplace_back(option, value);
    return *step;
  }

  void PassOnTorchOptions() {
    const TorchOptions& torch = options_.torch;
    if (!torch.weights_file.empty()) {
      PassOn("weights", "torch-bind-weights", "file", torch.weights_file);
    }
    if (!torch.input_types.empty()) {
      PassOn("input-type", "torch-set-inputs", "types", TextsOf(torch.input_types));
    }
    if (!torch.dynamic_axes.empty()) {
      PassOn("dynamic-axes", "torch-set-inputs", "dynamic", TextsOf(torch.dynamic_axes));
    }
    const auto is_symbolic = [](const ShapeSetting& shape) {
      return shape.text.find_first_not_of("0123456789,", shape.text.rfind('=') + 1) !=
             std::string::npos;
    };
    if (const auto step = Find("torch-remove-mutation");
        step != plan_.passes.end() &&
        (!torch.dynamic_axes.empty() || std::ranges::any_of(options_.input_shapes, is_symbolic))) {
      std::erase_if(step->options, [](const auto& given) { return given.first == "sizes-vary"; });
      step->options.emplace_back("sizes-vary", true);
    }
    if (options_.assume.declared_shapes && Find("torch-to-onnx") != plan_.passes.end()) {
      PassOn("assume", "torch-to-onnx", "assume-conditions", true);
    }
    if (!torch.input_values.empty()) {
      PassOn("input-value", "torch-lower-containers", "constants", TextsOf(torch.input_values));
    }
  }

  void AddOpset(int64_t opset) {
    if (dialect_ != Dialect::kOnnx) {
      return RequireOpset(PassOn("opset", "torch-to-onnx", "opset", opset));
    }
    if (opset < onnx::kOldestOpset || opset > onnx::NewestOpset()) {
      RejectOption({.option = "opset",
                    .after = absl::StrCat(": Tenon converts to opsets ", onnx::kOldestOpset, " to ",
                                          onnx::NewestOpset(), ", not to ", opset)});
    }
    RequireNotSkipped("opset", "convert-opset");
    const bool follows_repair = driver::StartsWithRepair(plan_.passes, options_.run);
    plan_.passes.insert(plan_.passes.begin() + (follows_repair ? 1 : 0),
                        Step("convert-opset", {{"to", opset}}));
  }

  // The pass knows which opsets it writes, and on an identity it has nothing else to refuse.
  void RequireOpset(const PipelineStep& convert) const {
    Module identity(context_);
    const Type type = context_.TensorType(ElementType::kFloat32, Shape{1});
    identity.main().AddOutput("y", identity.main().AddInput("x", type));
    const RunResult trial = RunPasses(identity, Pipeline{convert});
    if (!trial.ok())
      RejectOption({.option = "opset", .after = ": " + trial.diagnostics.back().title});
  }

  void AddHalfPrecision(ElementType type) {
    if (type != ElementType::kFloat16 && type != ElementType::kBFloat16) {
      RejectOption({.option = "dtype", .after = " takes float16 or bfloat16"});
    }
    RequireNotSkipped("dtype", "to-float16");
    plan_.passes.push_back(Step("to-float16", {{"bfloat16", type == ElementType::kBFloat16}}));
  }

  // TorchScript has its inputs and outputs only once its containers are lowered.
  void AddInterface() {
    const bool is_torch = dialect_ == Dialect::kTorch;
    if (!options_.batch && !options_.batch_axes.empty()) {
      RejectOption({.option = "batch-axis", .after = " is of use only with a new batch"});
    }
    int after_conversion = 0;
    for (const auto& [flag, pass, read] : kInterfaceOptions) {
      std::optional<StepOptions> options = read(options_);
      if (!options) continue;
      if (pass != "prune" || options_.drop_unused_inputs) RequireNotSkipped(flag, pass);
      const auto convert = Find("torch-to-onnx");
      if (is_torch && flag == "input-shape") {
        PassOn("input-shape", "torch-set-inputs", "shapes", TextsOf(options_.input_shapes));
      } else if (is_torch && flag != "assume" && flag != "freeze-initializers" &&
                 convert != plan_.passes.end()) {
        plan_.passes.insert(convert + ++after_conversion, Step(pass, *std::move(options)));
      } else {
        plan_.interface.push_back(Step(pass, *std::move(options)));
      }
    }
  }

  void AddFiles() const {
    RunFiles& files = *model_.files;
    const auto add = [&](FileRole role, const char* what, const std::string& path) {
      if (!path.empty()) Accept(files.Add(role, what, path));
    };
    Accept(files.AddInputsOf(*model_.module));
    Accept(files.AddInputsOf(plan_.passes));
    for (const std::string& plugin : options_.plugins) add(FileRole::kInput, "the plugin", plugin);
    add(FileRole::kInput, "the runtime", options_.checking.runtime.library);
    for (const std::string& argument : options_.checking.input_files) {
      // It may be "NAME=PATH".
      add(FileRole::kInput, "the inputs", argument);
      add(FileRole::kInput, "the inputs", argument.substr(argument.find('=') + 1));
    }
    add(FileRole::kOutput, "the reproducer", options_.reproducer);
    add(FileRole::kOutput, "the report", options_.report);
    files.AddAsSources(*model_.module);
  }

  const Model& model_;
  const OptimizeOptions& options_;
  Context& context_;
  Dialect dialect_;
  Plan plan_;
};

}  // namespace

Plan MakePlan(const Model& model, const OptimizeOptions& options) {
  try {
    return Planner(model, options).Make();
  } catch (const driver::Rejection& rejection) {
    return {.validation = {rejection.outcome, {rejection.error}}};
  }
}

bool driver::StartsWithRepair(const Pipeline& pipeline, const RunOptions& options) {
  const Pass* first = pipeline.empty() ? nullptr : pipeline[0].pass;
  return first != nullptr && !first->repairs.empty() &&
         std::ranges::count(options.skip, first->name) == 0;
}

// Such a pass refuses a wrong value with one error. Before it refuses a change that the model
// cannot take, it reports the nodes concerned.
void driver::BlameOption(const OptimizeOptions& options, RunResult& run) {
  if (run.outcome != RunOutcome::kInvalidInput || run.diagnostics.empty()) return;
  const std::string pass = run.diagnostics.back().pass;
  if (pass == "name-ports" && !(options.input_names.empty() && options.output_names.empty())) {
    // It says which side is wrong before it quotes any name.
    const std::string& refusal = run.diagnostics.back().title;
    const bool is_inputs = refusal.find("inputs") < refusal.find("outputs");
    run.outcome = RunOutcome::kBadPipeline;
    run.diagnostics.back() = OptionError(
        {.option = is_inputs ? "input-names" : "output-names", .after = ": " + refusal});
    return;
  }
  if (pass == "rename-ports" && !options.rename.empty()) {
    run.outcome = RunOutcome::kBadPipeline;
    run.diagnostics.back() =
        OptionError({.option = "rename", .after = ": " + run.diagnostics.back().title});
    return;
  }
  const auto* const option = std::ranges::find(kInterfaceOptions, pass, &InterfaceOption::pass);
  if (option == std::end(kInterfaceOptions) || !option->read(options)) return;
  const std::string flag(option->flag);
  const Diagnostic refusal = std::move(run.diagnostics.back());
  run.diagnostics.pop_back();
  const Diagnostic misfit = OptionError({.before = "the model does not fit ", .option = flag});
  bool has_misfit = false;
  for (Diagnostic& error : run.diagnostics) {
    if (error.severity != Severity::kError || error.pass != pass) continue;
    error.title = misfit.title;
    error.hints.insert(error.hints.begin(), misfit.hints[0]);
    has_misfit = true;
  }
  if (has_misfit) return;
  run.outcome = RunOutcome::kBadPipeline;
  Diagnostic& error =
      run.diagnostics.emplace_back(OptionError({.option = flag, .after = ": " + refusal.title}));
  error.hints.insert(error.hints.end(), refusal.hints.begin(), refusal.hints.end());
}

}  // namespace tenon

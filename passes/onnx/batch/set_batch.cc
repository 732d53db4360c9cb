// Changes the batch of a model that was exported with a fixed one.

#include "passes/onnx/batch/set_batch.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/numbers.h>

#include <algorithm>

#include "passes/onnx/batch/batch_change.h"
#include "passes/onnx/rules/rule_support.h"
#include "tenon/onnx/input_change.h"
#include "tenon/onnx/interface.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/rewrite/rewriter.h"
#include "tenon/support/refusal.h"
#include "tenon/support/status_hints.h"
#include "tenon/support/wording.h"
#include "tenon/verify/verifier.h"

namespace tenon::onnx {
namespace {

class NoFixedBatch : public Refusal {
 public:
  using Refusal::Refusal;
};

// The axes that "NAME=AXIS" or "NAME=none" give, by input.
absl::flat_hash_map<size_t, std::optional<int64_t>> GivenBatchAxes(
    const Graph& graph, const std::vector<std::string>& settings) {
  absl::flat_hash_map<size_t, std::optional<int64_t>> axes;
  std::vector<std::string> names;
  for (const Port& port : graph.input_ports()) names.push_back(port.name);
  for (const std::string& setting : settings) {
    const size_t equals = setting.rfind('=');
    const std::string name = setting.substr(0, equals);
    const std::string axis = equals == setting.npos ? "" : setting.substr(equals + 1);
    int64_t number = 0;
    if (axis != "none" && !absl::SimpleAtoi(axis, &number)) {
      Refuse("expected NAME=AXIS or NAME=none, but found ", Named(setting));
    }
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) Refuse("the model has no input ", Named(name), Suggest(name, names));
    const Type type = graph.argument(found - names.begin()).type();
    std::optional<int64_t>& chosen = axes[found - names.begin()];
    if (axis == "none") continue;
    if (type.has_rank()) chosen = NormalizeAxis(number, type.rank());
    if (!chosen)
      Refuse("the input ", Named(name), " is ", ToString(type), ", with no axis ", number);
  }
  return axes;
}

// Each input that has a batch, with its old size. It is the first axis unless the user says so.
std::vector<InputSize> FindBatchAxes(const Graph& graph, const std::vector<std::string>& settings) {
  const auto given = GivenBatchAxes(graph, settings);
  std::vector<InputSize> found;
  for (const Value& input : graph.arguments()) {
    const Port& port = graph.input_ports()[input.index()];
    const Type type = input.type();
    const auto setting = given.find(input.index());
    const bool has_none = !port.default_value.is_null() || (type.has_rank() && type.rank() == 0);
    if (setting != given.end() ? !setting->second : has_none) continue;
    const auto axis = static_cast<size_t>(setting != given.end() ? *setting->second : 0);
    const Dim size = type.has_rank() ? type.dim(axis) : Dim();
    if (!size.is_number() || size == 0 || (!found.empty() && size != found[0].size)) {
      throw NoFixedBatch(absl::StrCat("axis ", axis, " of the input ", Named(port.name),
                                      ", which is ", ToString(port.type), ", is no fixed batch",
                                      found.empty() ? "" : " of " + ToString(found[0].size)));
    }
    found.push_back({input.index(), axis, size});
  }
  if (found.empty()) Refuse("no input has a batch");
  return found;
}

// The batch is not followed through calls.
absl::Status InlineForBatch(Module& module, PassContext& context) {
  if (module.functions().empty()) return absl::OkStatus();
  RunResult inlined = RunPasses(module, "inline-functions");
  for (Diagnostic& said : inlined.diagnostics) {
    if (said.severity == Severity::kError && said.message.empty()) said.message = said.title;
    said.pass.clear();
    context.Report(std::move(said));
  }
  return inlined.ok() ? absl::OkStatus() : context.Refuse("its functions cannot be inlined");
}

// Exporters compute even fixed indices and states at run time, some in loops. Other rewrites could
// hide that a model of one sample mixes samples.
absl::Status UnrollAndFold(Graph& graph, PassContext& context) {
  absl::Status unrolled = RunPasses(graph.module(), "unroll-loops").status();
  if (!unrolled.ok()) return unrolled;
  RuleSet sequences;
  rules::AddSequences(sequences);
  const absl::Status folded = Rewrite(graph, context, {.rules = {&sequences}, .fold = true});
  return folded.ok() ? RunPasses(graph.module(), "dce").status() : folded;
}

absl::Status SetBatch(Module& module, PassContext& context) {
  constexpr char kTitle[] = "the batch cannot be changed";
  Graph& graph = module.main();
  const absl::StatusOr<Dim> size = ParseSize(module.context(), context.option("size").AsString());
  if (!size.ok()) return context.Refuse(std::string(size.status().message()));
  if (size->is_unknown() || *size == 0) return context.Refuse("give a number above 0, or a name");
  if (!context.option("must-fit").AsBool()) {
    context.Report(Describe(Verify(module).at(0)));
    return context.Refuse("the model is invalid");
  }
  std::vector<InputSize> inputs;
  try {
    inputs = FindBatchAxes(graph, context.option("axes").AsStrings());
  } catch (const NoFixedBatch& refusal) {
    const Hint other_axis = {.before = "if its batch is another axis, or it has none, use ",
                             .option = "batch-axis",
                             .value = "NAME=1"};
    return WithHint(
        WithHint(context.Refuse(refusal.what()), other_axis),
        {.before = "if its batch varies already, use ", .option = "dim", .value = "batch=1"});
  } catch (const Refusal& refusal) {
    return context.Refuse(refusal.what());
  }
  if (inputs[0].size == *size) return absl::OkStatus();
  DeclareInputChange(context, InputChange::kNewBatch);
  if (absl::Status status = InlineForBatch(module, context); !status.ok()) return status;
  Savepoint start(module);
  std::optional<Violation> obstacle = batch::ChangeBatch(graph, inputs, *size);
  if (!obstacle) return absl::OkStatus();
  Diagnostic error = Describe(*obstacle, kTitle);
  start.Rollback();
  const auto is_constant = [](const Value* result) { return result->constant() != nullptr; };
  const auto constants = std::ranges::count_if(graph.results(), is_constant);
  if (absl::Status status = UnrollAndFold(graph, context); !status.ok()) return status;
  // An output that is folded may hold the old batch's size.
  if (std::ranges::count_if(graph.results(), is_constant) == constants) {
    obstacle = batch::ChangeBatch(graph, inputs, *size);
    if (!obstacle) return absl::OkStatus();
    error = Describe(*obstacle, kTitle);
  }
  context.Report(std::move(error));
  return context.Refuse("the model cannot take another batch");
}

}  // namespace

void RegisterSetBatch(Registry& registry) {
  registry.AddPass("set-batch", "Changes a fixed batch, and mends the nodes that hold it", SetBatch)
      .Option("size", "batch", "A number, or a name for a batch of any size")
      .Option("axes", std::vector<std::string>(),
              "For inputs whose batch is not their first axis: \"state=1\", or \"rate=none\"")
      .Option("must-fit", true, "False tells it that the model is invalid, which it refuses")
      .ChangesInterface();
}

}  // namespace tenon::onnx

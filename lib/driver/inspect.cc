#include "tenon/driver/inspect.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/ir/whole_savepoint.h"
#include "lib/core/support/status_macros.h"
#include "lib/onnx/io/load_hollow.h"
#include "tenon/driver/messages.h"
#include "tenon/ir/loop_def.h"
#include "tenon/ir/weights.h"
#include "tenon/onnx/claims.h"
#include "tenon/shape/inference.h"
#include "tenon/support/refusal.h"
#include "tenon/support/wording.h"
#include "tenon/verify/misfits.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

void AddWeight(Inspection& inspection, Context& context, std::string_view name,
               const Attribute* weight) {
  if (weight == nullptr || weight->kind() != AttributeKind::kTensor) return;
  const int64_t bytes = NumBytes(weight->AsTensor());
  inspection.parameters += weight->AsTensor().size();
  inspection.parameter_bytes += bytes;
  std::vector<Inspection::Entry>& largest = inspection.largest_weights;
  const auto place =
      std::ranges::upper_bound(largest, bytes, std::greater(), &Inspection::Entry::bytes);
  if (place - largest.begin() >= static_cast<ptrdiff_t>(Inspection::kMostWeights)) return;
  largest.insert(place, {std::string(name), context.TypeOf(*weight), bytes});
  if (largest.size() > Inspection::kMostWeights) largest.pop_back();
}

void AddObstacle(Inspection& inspection, const char* code, std::string title,
                 std::vector<Hint> hints = {}) {
  inspection.obstacles.push_back({.severity = Severity::kNote,
                                  .title = std::move(title),
                                  .code = code,
                                  .hints = std::move(hints)});
}

void InspectPorts(const Graph& graph, Inspection& inspection) {
  const auto entry = [](const Port& port, const Value* value) -> Inspection::Entry {
    return {port.name, port.type.is_unknown() && value != nullptr ? value->type() : port.type};
  };
  std::vector<std::string> overridable;
  for (const Value& input : graph.arguments()) {
    const Port& port = graph.input_ports()[input.index()];
    AddWeight(inspection, graph.context(), port.name, &port.default_value);
    if (!port.default_value.is_null()) {
      overridable.push_back(port.name);
      continue;
    }
    const Type type = inspection.inputs.emplace_back(entry(port, &input)).type;
    if (type.is_tensor() && !type.has_rank()) {
      AddObstacle(inspection, "unknown-rank",
                  "the input " + Named(port.name) + " has no rank, so few shapes are known",
                  {{.before = "give it one with ",
                    .option = "input-shape",
                    .value = port.name + "=batch,3"}});
    }
  }
  for (size_t i = 0; i < graph.num_results(); ++i) {
    inspection.outputs.push_back(entry(graph.output_ports()[i], graph.results()[i]));
  }
  if (overridable.empty()) return;
  AddObstacle(inspection, "overridable-initializers",
              absl::StrCat("a caller may override ", Plural(overridable.size(), "weight"),
                           ", such as ", Named(overridable[0]), ", so none of those is folded"),
              {{.before = "if no caller does, use ", .option = "freeze-initializers"}});
}

void InspectNodes(const Module& module, Inspection& inspection) {
  std::map<std::string, int64_t> unknown;
  for (const Graph* graph : module.graphs()) {
    for (const Node& node : graph->Walk()) {
      if (node.def().role == Role::kConstant) {
        const std::string_view name = node.num_outputs() > 0 ? node.output().name() : "";
        AddWeight(inspection, module.context(), name, node.FindAttribute("value"));
      } else if (!node.op().is_known && node.callee() == nullptr) {
        ++unknown[ToString(node.name())];
      }
    }
  }
  for (const auto& [name, count] : unknown) {
    AddObstacle(inspection, "unknown-operator",
                absl::StrCat("the operator ", Named(name), " is unknown, so ",
                             Plural(count, "node"), " can be neither removed nor seen through"),
                {{.before = "to rely on the shapes that the model declares after it, use ",
                  .option = "assume",
                  .value = "declared-shapes"}});
  }
}

// Each fault would be one more error, so the first stands for all.
bool InspectValidity(Module& module, Inspection& inspection) {
  TolerateMisfits(module);
  const std::vector<Violation> faults = Verify(module);
  if (faults.empty()) return true;
  Diagnostic& error = inspection.obstacles.emplace_back(Describe(faults[0]));
  if (faults.size() > 1)
    error.notes.push_back("not shown: " + Plural(faults.size() - 1, "more fault"));
  return false;
}

// Of the longest run: each trip of a loop counts, and the costlier branch.
Dim CountMultiplyAdds(const Block& block, int64_t& num_uncounted) {
  Dim total = 0;
  for (const Node& node : block.nodes()) {
    const OpDef& def = node.def();
    Dim own = def.multiply_adds ? def.multiply_adds(node) : Dim(0);
    for (const Block& child : node.children())
      own = Max(own, CountMultiplyAdds(child, num_uncounted));
    if (def.loop != nullptr && own != 0) {
      const std::optional<int64_t> trips =
          def.loop->max_trips ? def.loop->max_trips(node) : std::nullopt;
      own = trips && *trips != LoopDef::kNoLimit ? own * *trips : Dim();
    }
    const Dim sum = own.has_generated_symbol() ? Dim() : total + own;
    num_uncounted += sum.is_unknown() ? 1 : 0;
    if (!sum.is_unknown()) total = sum;
  }
  return total;
}

// A summary may believe what the model claims.
void InspectWork(Module& module, Inspection& inspection) {
  onnx::Assume(module, {.axis_names = true, .declared_shapes = true});
  if (!module.functions().empty()) RunPasses(module, "inline-functions");
  ShapeFacts facts;
  InferShapes(module.main(), facts);
  inspection.multiply_adds = CountMultiplyAdds(module.main(), inspection.num_uncounted);
}

Inspection InspectParts(const Module& module) {
  Inspection inspection;
  inspection.opsets.assign(module.main().opsets().begin(), module.main().opsets().end());
  inspection.operators = TakeCensus(module).by_name;
  InspectPorts(module.main(), inspection);
  InspectNodes(module, inspection);
  return inspection;
}

}  // namespace

Inspection Inspect(Model& model) {
  Module& module = *model.module;
  const uint64_t revision = module.revision();
  Inspection inspection = InspectParts(module);
  detail::WholeSavepoint start(module);
  if (InspectValidity(module, inspection)) InspectWork(module, inspection);
  start.Rollback();
  for (std::optional<uint64_t>* mark :
       {&model.revision_as_read, &model.revision_verified, &model.revision_trusted}) {
    if (*mark == revision) *mark = module.revision();
  }
  return inspection;
}

absl::StatusOr<Inspection> Inspect(Context& context, const std::string& path,
                                   const LoadOptions& options) {
  TENON_ASSIGN_OR_RETURN(const std::shared_ptr<const InputFile> file, InputFile::Open(path));
  absl::StatusOr<Model> model = Load(context, file, options);
  if (model.ok()) return Inspect(*model);
  Diagnostic error = ToDiagnostic(model.status());
  Inspection inspection;
  if (auto bare = onnx::LoadWithoutDataFiles(context, file); bare.ok()) {
    Model hollow{.module = *std::move(bare)};
    inspection = Inspect(hollow);
    error.code = "missing-data";
  } else if (const auto outline = onnx::LoadOutline(context, file); outline.ok()) {
    inspection = InspectParts(**outline);
    error.code = "unreadable";
  } else {
    return model.status();
  }
  inspection.obstacles.insert(inspection.obstacles.begin(), std::move(error));
  return inspection;
}

}  // namespace tenon

// The pass convert-opset: what concerns the model as a whole, and what the user is told.

#include "passes/onnx/opsets/convert_opset.h"

#include <algorithm>

#include "passes/onnx/opsets/converter.h"
#include "passes/onnx/opsets/same_meaning.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/keys.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/versions.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/pass/versions.h"
#include "tenon/support/wording.h"

namespace tenon::onnx {
namespace opsets {
namespace {

using Outcome = Converter::Outcome;

// A function holds its constants in Constant nodes, which before this opset hold only floats.
constexpr int64_t kOpsetWithAnyConstant = 9;
// The last opset at which ONNX Runtime 1.26 runs each of these.
constexpr std::pair<OpName, int64_t> kLastKernels[] = {
    {kMaxRoiPool, 21},       {kMultinomial, 21},   {kRandomNormal, 21},
    {kRandomNormalLike, 21}, {kRandomUniform, 21}, {kRandomUniformLike, 21},
    {kRoiAlign, 21},         {kBernoulli, 21},     {kSwish, 24}};

int64_t IrVersionOfType(Type type) {
  int64_t version = 0;
  if (type.kind() == TypeKind::kList) version = 6;
  if (type.kind() == TypeKind::kOptional || type.kind() == TypeKind::kSparseTensor) version = 8;
  constexpr std::pair<ElementType, int64_t> kFirstOfVersion[] = {
      {kFloat8E4M3FN, 9}, {kUInt4, 10}, {kFloat4E2M1, 11}, {kFloat8E8M0, 12}, {kUInt2, 13}};
  for (const auto& [element, since] : kFirstOfVersion) {
    if (type.element_type() >= element) version = since;
  }
  for (const Type part : type.parts()) version = std::max(version, IrVersionOfType(part));
  return version;
}

// The first version of the file format that has all that the module uses.
int64_t IrVersionNeeded(const Module& module) {
  int64_t version = IrVersionFor(module.main().opset(""));
  const auto need = [&](bool is_used, int64_t since) {
    if (is_used) version = std::max(version, since);
  };
  need(module.annotations().Find(key::kTrainingInfo) != nullptr, 7);
  need(module.annotations().Find(key::kDevices) != nullptr, 11);
  for (const Graph* graph : module.graphs()) {
    need(!graph->is_main(), 8);
    for (const NamedAttribute& parameter : graph->parameters()) need(!parameter.value.is_null(), 9);
    need(!graph->name().overload().empty(), 10);
    for (const Value& input : graph->arguments()) need(true, IrVersionOfType(input.type()));
    for (const Node& node : graph->Walk()) {
      need(node.Is(kSparseInitializer), 6);
      for (const Value& output : node.outputs()) need(true, IrVersionOfType(output.type()));
    }
  }
  return version;
}

// A runtime that stops at an opset also refuses the file formats that came later.
void FitIrVersion(Module& module, bool is_up) {
  const Attribute* stated = module.annotations().Find(key::kIrVersion);
  if (stated == nullptr) return;
  module.Annotate(key::kIrVersion,
                  is_up ? std::max(stated->AsInt(), IrVersionFor(module.main().opset("")))
                        : std::min(stated->AsInt(), IrVersionNeeded(module)));
}

// One diagnostic for each operator and reason, which names all its nodes.
std::vector<Diagnostic> Grouped(const std::vector<Finding>& findings, std::string_view verdict) {
  std::vector<Diagnostic> groups;
  std::map<std::pair<std::string_view, std::string_view>, size_t> positions;
  for (const Finding& finding : findings) {
    const auto [entry, is_new] = positions.try_emplace({finding.op, finding.reason}, groups.size());
    const Diagnostic& place = finding.place;
    if (is_new) {
      groups.push_back({.title = absl::StrCat(finding.op, " ", verdict),
                        .message = finding.reason,
                        .location = place.location,
                        .snippet = place.snippet});
    } else if (!place.location.empty() || !place.snippet.empty()) {
      groups[entry->second].notes.push_back(
          "also " + (place.location.empty() ? place.snippet.substr(0, place.snippet.find('\n'))
                                            : place.location));
    }
  }
  return groups;
}

class OpsetPass {
 public:
  OpsetPass(Module& module, PassContext& pass)
      : module_(module),
        pass_(pass),
        source_(VersionIn(module.main(), "")),
        target_(pass.option("to").AsInt()) {}

  absl::Status Run() {
    if (target_ < kOldestOpset || target_ > NewestOpset()) {
      return pass_.Refuse(absl::StrCat("Tenon converts to opsets ", kOldestOpset, " to ",
                                       NewestOpset(), ", not to ", target_));
    }
    bool is_there = true;
    for (const Graph* graph : module_.graphs()) {
      if (graph->opset("") > NewestOpset()) {
        return pass_.Refuse(
            absl::StrCat("the model's opset ", graph->opset(""), " is newer than Tenon knows"));
      }
      is_there &= graph->opset("") == target_;
    }
    if (is_there) return absl::OkStatus();
    const bool inlines = !module_.functions().empty() && !FunctionsConvert();
    if (inlines && !InlineFunctions()) return pass_.Refuse("the functions cannot be converted");

    Savepoint start(module_);
    Converter converter(pass_, history_, target_);
    switch (converter.Convert(module_, /*counted=*/true)) {
      case Outcome::kDone:
        FitIrVersion(module_, source_ < target_);
        if (inlines) NoteInlining();
        ReportCaveats(converter.caveats());
        break;
      case Outcome::kBlocked:
        start.Rollback();
        return Refuse(converter.blockers());
      case Outcome::kStopped:
        start.Rollback();
        StopAfter(converter.rewrites());
        break;
      case Outcome::kBroken:
        // The verifier finds the fault, and the journal names its rule.
        break;
    }
    return absl::OkStatus();
  }

 private:
  // A body is untyped, so only its calls can show whether it still fits them.
  bool FunctionsConvert() {
    if (target_ < kOpsetWithAnyConstant) return false;
    for (const Graph* graph : module_.graphs()) {
      for (const Node& node : graph->Walk()) {
        if (node.callee() != nullptr && OmitsWhatARuleReads(node)) return false;
      }
    }
    const std::unique_ptr<Module> trial = Clone(module_);
    return Converter(pass_, history_, target_).Convert(*trial, false) == Outcome::kDone &&
           RunPasses(*trial, "inline-functions").ok();
  }

  // A rule takes an input of the function for an operand that is there.
  bool OmitsWhatARuleReads(const Node& call) {
    const auto may_meet_rule = [&](const Use& use) {
      const Node& user = use.user();
      if (user.callee() != nullptr) return true;
      if (user.is_boundary() || !history_.Has(user.name(), VersionOf(user))) return false;
      return std::ranges::any_of(history_.Between(user.name(), VersionOf(user), target_),
                                 [&](const History::Crossing& crossing) {
                                   const Step* step = crossing.step;
                                   return step != nullptr &&
                                          !(source_ < target_ ? step->up : step->down).empty();
                                 });
    };
    for (const Value& input : call.callee()->arguments()) {
      if (call.optional_input(input.index()) == nullptr &&
          std::ranges::any_of(input.uses(), may_meet_rule)) {
        return true;
      }
    }
    return false;
  }

  bool InlineFunctions() {
    const RunResult inlined = RunPasses(module_, "inline-functions");
    for (const Diagnostic& diagnostic : inlined.diagnostics) pass_.Report(diagnostic);
    return inlined.ok();
  }

  void NoteInlining() {
    pass_.Report({.severity = Severity::kNote,
                  .title = absl::StrCat("the functions are inlined, since their form at opset ",
                                        target_, " depends on their calls"),
                  .code = "functions-inlined"});
  }

  // Past the last rewrite that finds a way back, only the whole conversion can show a fault.
  void StopAfter(int64_t rewrites) {
    Converter trial(pass_, history_, target_);
    trial.Rehearse(*Clone(module_), std::numeric_limits<int64_t>::max());
    const bool is_whole = rewrites > trial.last_returned();
    Savepoint start(module_);
    Converter converter(pass_, history_, target_);
    if ((is_whole ? converter.Convert(module_, false) : converter.Rehearse(module_, rewrites)) !=
        Outcome::kDone) {
      start.Rollback();
    } else if (is_whole) {
      FitIrVersion(module_, source_ < target_);
    }
  }

  void ReportCaveats(const std::vector<Finding>& caveats) {
    const auto warn = [&](const std::vector<Finding>& findings, std::string_view verdict,
                          std::string_view code) {
      for (Diagnostic& warning : Grouped(findings, absl::StrCat(verdict, target_))) {
        warning.severity = Severity::kWarning;
        warning.code = code;
        pass_.Report(std::move(warning));
      }
    };
    warn(caveats, "will be slow at opset ", "slow-conversion");

    std::vector<Finding> lagging;
    for (const Graph* graph : module_.graphs()) {
      for (const Node& node : graph->Walk()) {
        const auto* last =
            std::ranges::find(kLastKernels, node.name(), &std::pair<OpName, int64_t>::first);
        if (last == std::end(kLastKernels) || source_ > last->second || target_ <= last->second)
          continue;
        lagging.push_back(
            {std::string(node.name().name()),
             absl::StrCat("it is valid, but ONNX Runtime 1.26 runs it only up to opset ",
                          last->second),
             {.location = ToString(node.location())}});
      }
    }
    warn(lagging, "may lack a kernel at opset ", "runtime-lacks-version");
  }

  // The opset nearest to the target that the whole model converts to.
  int64_t NearestThatWorks() {
    const int64_t way = source_ < target_ ? -1 : 1;
    for (int64_t opset = target_; opset != source_ && opset >= kOldestOpset; opset += way) {
      if (opset == target_) continue;
      const Outcome trial = Converter(pass_, history_, opset).Convert(*Clone(module_), false);
      if (trial == Outcome::kDone) return opset;
    }
    return source_;
  }

  absl::Status Refuse(const std::vector<Finding>& blockers) {
    for (Diagnostic& error :
         Grouped(blockers, absl::StrCat("cannot be converted to opset ", target_))) {
      error.code = "opset-blocked";
      pass_.Report(std::move(error));
    }
    const int64_t nearest = NearestThatWorks();
    return pass_.Refuse(
        absl::StrCat("cannot convert to opset ", target_, ": ", Plural(blockers.size(), "node"),
                     blockers.size() == 1 ? " blocks" : " block", " it; the ",
                     source_ < target_ ? "highest" : "lowest", " opset that works is ", nearest));
  }

  Module& module_;
  PassContext& pass_;
  History history_;
  const int64_t source_;
  const int64_t target_;
};

}  // namespace
}  // namespace opsets

void RegisterConvertOpset(Registry& registry) {
  using namespace opsets;
  for (const auto add :
       {AddActivationRules, AddArgumentRules, AddArithmeticRules, AddAttentionRules,
        AddControlFlowRules, AddEarlyOpsetRules, AddEinsumRules, AddElementTypeRules,
        AddIndexingRules, AddNormalizationRules, AddPoolingRules, AddQuantizationRules,
        AddReductionRules, AddReshapingRules, AddResizingRules, AddSamplingRules, AddSignalRules,
        AddTrainingRules}) {
    add(registry.rules(kRuleGroup));
  }
  registry.shared<VersionRules>().keeps_meaning[""] = MeansTheSameAt;
  registry
      .AddPass("convert-opset", "Converts the model to another version of ONNX's operators",
               [](Module& module, PassContext& pass) { return OpsetPass(module, pass).Run(); })
      .Option("to", 0, "The opset")
      .Option("follow-standard", false,
              "Where ONNX Runtime and the standard disagree, follow the standard; else refuse");
}

absl::StatusOr<std::unique_ptr<Module>> ConvertOpset(const Module& module, int64_t opset) {
  std::unique_ptr<Module> copy = Clone(module);
  const RunResult run = RunPasses(*copy, absl::StrCat("convert-opset{to=", opset, "}"));
  if (!run.ok()) return run.status();
  return copy;
}

}  // namespace tenon::onnx

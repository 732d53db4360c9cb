#include "passes/onnx/register_passes.h"

#include "passes/onnx/attention/fuse_attention.h"
#include "passes/onnx/described_parts.h"
#include "passes/onnx/fusions/quantized_layers.h"
#include "passes/onnx/half/to_float16.h"
#include "passes/onnx/opsets/convert_opset.h"
#include "passes/onnx/rules/rule_support.h"
#include "passes/onnx/rules/runtime_fusions.h"
#include "passes/onnx/stale_claims.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/operators.h"
#include "tenon/passes/passes.h"
#include "tenon/rewrite/rewriter.h"

namespace tenon::onnx {
namespace {

// Patterns match by name, but in an opset that Tenon does not know, the name may mean something
// else.
void AddForKnownOperators(const RuleSet& rules, RuleSet& group) {
  for (const Rule& rule : rules.rules()) {
    Rule& added = group.Add(rule.name, rule.pattern, rule.rewrite, rule.where) = rule;
    added.UndoIfIllTyped();
    added.rewrite = [rewrite = rule.rewrite](Match& m) -> Replacement {
      if (!m.root().op().is_known) return nullptr;
      Savepoint edits(m.root().module());
      Replacement replacement = rules::KeepingDescriptions(m, rewrite, edits);
      if (replacement.declines() ||
          rules::ChangesQuantizedLayers(m.root(), replacement, edits.edits()) ||
          (!replacement.in_place() && LeaksSharedAxisName(m.root(), replacement.values()))) {
        return nullptr;
      }
      return replacement;
    };
  }
}

void RegisterRules(Registry& registry) {
  RuleSet peephole;
  rules::AddNoOps(peephole);
  rules::AddIdentities(peephole);
  rules::AddLayoutChains(peephole);

  // Fusions come first: the rules after them would take their patterns apart.
  RuleSet simplify;
  rules::AddActivations(simplify);
  rules::AddNormalizations(simplify);
  rules::AddLinearLayers(simplify);
  rules::AddWeightFolding(simplify);
  rules::AddArithmeticChains(simplify);
  rules::AddExtremes(simplify);
  rules::AddReductions(simplify);
  rules::AddGathers(simplify);
  rules::AddSlices(simplify);
  rules::AddLayoutMotion(simplify);
  rules::AddSequences(simplify);
  rules::AddControlFlow(simplify);
  rules::AddMatrixViews(simplify);
  rules::AddBroadcasts(simplify);
  rules::AddConstantTargets(simplify);

  RuleSet composites;
  rules::AddCompositeActivations(composites);
  rules::AddCompositeNormalizations(composites);

  RuleSet attention;
  rules::AddRotaryFusions(attention);
  rules::AddAttentionFusions(attention);

  AddForKnownOperators(peephole, registry.rules("peephole"));
  AddForKnownOperators(simplify, registry.rules("simplify"));
  AddForKnownOperators(composites, registry.rules("composites"));
  AddForKnownOperators(attention, registry.rules("attention"));
  rules::RegisterFuseAttention(registry);
  registry.AddPass(
      "fuse-composites",
      "Makes LayerNormalization and others that ONNX Runtime runs worse than their parts",
      [](Graph& graph, PassContext& context) {
        return Rewrite(graph, context, context.context().registry().rules("composites"));
      });
}

}  // namespace

void Register(Registry& registry) {
  RegisterDialect(registry);
  RegisterGenericPasses(registry);
  RegisterRules(registry);
  registry.AddPipeline({"default", "What `tenon opt` runs on an ONNX model",
                        "inline-functions,survey-fusions,dce,repeat(simplify,cse,share-sizes,dce,"
                        "fuse-attention{only-faster=true}),"
                        "block-fusions,infer-shapes"});
  RegisterConvertOpset(registry);
  RegisterInferShapes(registry);
  RegisterRepair(registry);
  RegisterRuntimeFusions(registry);
  RegisterShareSizes(registry);
  RegisterToFloat16(registry);
}

}  // namespace tenon::onnx

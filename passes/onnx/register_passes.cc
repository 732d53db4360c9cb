#include "passes/onnx/register_passes.h"

#include "passes/onnx/rule_support.h"
#include "tenon/rewrite/rewriter.h"

namespace tenon::onnx {
namespace {

void RegisterRules(Registry& registry) {
  RuleSet& peephole = registry.rules("peephole");
  rules::AddNoOps(peephole);
  rules::AddIdentities(peephole);
  rules::AddLayoutChains(peephole);

  // Fusions come first: the rules after them would take their patterns apart.
  RuleSet& simplify = registry.rules("simplify");
  rules::AddActivations(simplify);
  rules::AddNormalizations(simplify);
  rules::AddLinearLayers(simplify);
  rules::AddWeightFolding(simplify);
  rules::AddArithmeticChains(simplify);
  rules::AddReductions(simplify);
  rules::AddGathers(simplify);
  rules::AddSlices(simplify);
  rules::AddLayoutMotion(simplify);
  rules::AddSequences(simplify);
  rules::AddControlFlow(simplify);

  rules::AddCompositeActivations(registry.rules("composites"));
  rules::AddGroupNormalization(registry.rules("composites"));
  registry.AddPass("fuse-composites",
                   "Makes Swish, Softplus and GroupNormalization, which ONNX Runtime runs slowly",
                   [](Graph& graph, PassContext& context) {
                     return Rewrite(graph, context,
                                    context.context().registry().rules("composites"));
                   });
}

}  // namespace

void RegisterPasses(Registry& registry) {
  RegisterRules(registry);
  registry.AddPipeline({"default", "What `tenon opt` runs on an ONNX model",
                        "inline-functions,dce,repeat(simplify,cse,share-sizes,dce),infer-shapes"});
  RegisterInferShapes(registry);
  RegisterRepair(registry);
  RegisterShareSizes(registry);
}

}  // namespace tenon::onnx

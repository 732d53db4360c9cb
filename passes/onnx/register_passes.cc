#include "passes/onnx/register_passes.h"

namespace tenon::onnx {

void RegisterPasses(Registry& registry) {
  registry.AddPipeline({"default", "What `tenon opt` runs on an ONNX model",
                        "inline-functions,dce,repeat(simplify,cse,share-sizes,dce),infer-shapes"});
  RegisterInferShapes(registry);
  RegisterShareSizes(registry);
}

}  // namespace tenon::onnx

// The operators whose inference in ONNX was compared with ONNX Runtime, and agrees with it.
// tests/python/test_runtime_shapes.py reads this list, and fails on an entry that it cannot
// confirm.

#include "lib/onnx/schemas/compared.h"

#include <algorithm>

#include "tenon/onnx/versions.h"

namespace tenon::onnx {
namespace {

// That of the oldest ONNX library that the comparison was made with.
constexpr int64_t kNewestOpsetWhenCompared = 27;

struct Compared {
  std::string_view op;
  int version;
  Trust trust;
};

using enum Trust;

// With kShapes, ONNX refuses nodes that the runtime runs.
constexpr Compared kCompared[] = {
    {"AffineGrid", 20, kShapes},
    {"BlackmanWindow", 17, kShapes},
    {"CenterCropPad", 18, kShapes},
    {"Col2Im", 18, kShapes},
    {"Det", 11, kErrors},
    {"Det", 22, kErrors},
    {"HammingWindow", 17, kShapes},
    {"HannWindow", 17, kShapes},
    {"MaxRoiPool", 1, kShapes},
    {"MaxUnpool", 9, kShapes},
    {"MaxUnpool", 11, kShapes},
    {"MaxUnpool", 22, kShapes},
    {"MelWeightMatrix", 17, kShapes},
    {"Multinomial", 7, kShapes},
    {"Optional", 15, kErrors},
    {"OptionalGetElement", 15, kErrors},
    {"OptionalGetElement", 18, kErrors},
    {"OptionalHasElement", 15, kErrors},
    {"OptionalHasElement", 18, kErrors},
    {"RandomNormal", 1, kErrors},
    {"RandomUniform", 1, kErrors},
    {"RegexFullMatch", 20, kErrors},
    {"STFT", 17, kShapes},
    {"StringConcat", 20, kErrors},
    {"StringNormalizer", 10, kShapes},
    {"StringSplit", 20, kErrors},
    {"TfIdfVectorizer", 9, kShapes},
    {"Unique", 11, kErrors},
    // The domain ai.onnx.ml, none of whose names is in another.
    {"ArrayFeatureExtractor", 1, kErrors},
    {"Binarizer", 1, kErrors},
    {"CategoryMapper", 1, kErrors},
    {"LabelEncoder", 2, kErrors},
    {"LabelEncoder", 4, kErrors},
    {"LinearClassifier", 1, kShapes},
    {"OneHotEncoder", 1, kErrors},
    {"TreeEnsemble", 5, kShapes},
    {"TreeEnsembleClassifier", 3, kShapes},
    {"TreeEnsembleRegressor", 3, kShapes},
};

}  // namespace

Trust TrustIn(const Schema& schema) {
  if (schema.is_stand_in || NewestVersion("") < kNewestOpsetWhenCompared) return kElementTypes;
  const auto* found = std::ranges::find_if(kCompared, [&](const Compared& entry) {
    return entry.version == schema.source->since_version() && entry.op == schema.source->Name();
  });
  return found != std::end(kCompared) ? found->trust : kElementTypes;
}

}  // namespace tenon::onnx

#include "lib/onnx/schemas/unknown_operators.h"

#include <absl/strings/match.h>

#include <algorithm>

#include "lib/onnx/schemas/catalog.h"
#include "tenon/onnx/versions.h"

namespace tenon::onnx {
namespace {

// Empty if the operator exists, or may.
std::string ExplainMissingOperator(const OpName& op, int64_t version) {
  if (version == 0) version = DefaultVersion(op.domain());
  if (version > NewestVersion(op.domain())) return "";
  const std::string lacks =
      absl::StrCat("opset ", version, op.domain().empty() ? "" : " of " + Named(op.domain()),
                   " has no operator ", Named(op.name()));
  const int64_t later = FirstLaterVersion(op, version);
  if (const auto schema = FindSchema(op, version)) {
    // Runtimes still run one that was withdrawn only until a better version came.
    if (!schema->deprecated() || later != 0) return "";
    return absl::StrCat(lacks, "; it was removed in opset ", schema->since_version());
  }
  return later != 0 ? absl::StrCat(lacks, "; it needs opset ", later) : lacks + SuggestOperator(op);
}

}  // namespace

int64_t FirstLaterVersion(const OpName& op, int64_t version) {
  for (int64_t later = std::max<int64_t>(version, 0) + 1; later <= NewestVersion(op.domain());
       ++later) {
    const auto schema = FindSchema(op, later);
    if (schema != nullptr && !schema->deprecated()) return later;
  }
  return 0;
}

std::string SuggestOperator(const OpName& op) {
  std::vector<std::string> names;
  for (const pb::OpSchema& schema : pb::OpSchemaRegistry::get_all_schemas()) {
    if (absl::EqualsIgnoreCase(schema.Name(), std::string(op.name()))) {
      const OpName meant(schema.domain(), schema.Name());
      if (meant != op) return absl::StrCat("; did you mean ", Named(ToString(meant)), "?");
    }
    if (schema.domain() == op.domain()) names.push_back(schema.Name());
  }
  std::ranges::sort(names);
  return Suggest(op.name(), names);
}

void CloseOwnDomains(Registry& registry) {
  for (const char* domain : {"", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training"}) {
    registry.CloseDomain(domain, ExplainMissingOperator);
  }
  // A file may spell the default domain so, and its import would then take that one's place.
  registry.CloseDomain("ai.onnx", [](const OpName& op, int64_t /*version*/) {
    return absl::StrCat("the default domain has the empty name; did you mean ", Named(op.name()),
                        "?");
  });
}

}  // namespace tenon::onnx

#include "lib/onnx/schemas/catalog.h"

#include <onnx/defs/operator_sets.h>

#include <algorithm>
#include <initializer_list>
#include <span>

#include "tenon/onnx/versions.h"

namespace tenon::onnx {
namespace {

struct DeclaredSchema {
  std::string_view op;
  int64_t since;
  pb::OpSchema (*make)();
};

// The first look into ONNX's registry builds all of its 600 schemas, which adds 14% to a typical
// run. ONNX declares a function for each of them, so only those in use need be built.
std::span<const DeclaredSchema> DeclaredSchemas() {
#define TENON_SCHEMA(op, since) \
  {#op, since, pb::GetOpSchema<pb::ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(Onnx, since, op)>},
  static const std::initializer_list<DeclaredSchema> kSchemas = {
#include "declared_schemas.inc"
  };
#undef TENON_SCHEMA
  return kSchemas;
}

// The newest schema of `op` up to `opset`; null if there is none.
const DeclaredSchema* FindDeclared(std::string_view op, int64_t opset) {
  const DeclaredSchema* newest = nullptr;
  for (const DeclaredSchema& schema : DeclaredSchemas()) {
    if (schema.since <= opset && schema.op == op) newest = &schema;
  }
  return newest;
}

// The library that is loaded may be newer than the header that was listed.
bool IsDeclared(int64_t opset) {
  return std::ranges::any_of(DeclaredSchemas(),
                             [&](const DeclaredSchema& schema) { return schema.since >= opset; });
}

}  // namespace

std::shared_ptr<const pb::OpSchema> FindSchema(const OpName& op, int64_t version) {
  const int64_t newest = NewestVersion(op.domain());
  if (version < 1 || version > newest) return nullptr;
  if (op.domain().empty() && IsDeclared(version)) {
    if (const DeclaredSchema* declared = FindDeclared(op.name(), version)) {
      auto schema = std::make_shared<pb::OpSchema>(declared->make());
      schema->Finalize();
      return schema;
    }
    // It came with a later opset. Fusions ask about such operators all the time.
    if (FindDeclared(op.name(), newest) != nullptr) return nullptr;
  }
  // The registry owns these, and never frees them.
  return {std::shared_ptr<void>(),
          pb::OpSchemaRegistry::Schema(std::string(op.name()), static_cast<int>(version),
                                       std::string(op.domain()))};
}

int64_t NewestVersion(std::string_view domain) {
  const auto& ranges = pb::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto found = ranges.find(std::string(domain));
  return found != ranges.end() ? found->second.second : 0;
}

int64_t DefaultVersion(std::string_view domain) {
  // The newest version may still be in the making, and then no runtime takes it.
  const auto& released =
      pb::OpSchemaRegistry::DomainToVersionRange::Instance().LastReleaseVersionMap();
  const auto found = released.find(std::string(domain));
  return found != released.end() ? found->second : 1;
}

int64_t VersionIn(const Graph& graph, std::string_view domain) {
  const int64_t imported = graph.opset(domain);
  return imported != 0 ? imported : DefaultVersion(domain);
}

int64_t IrVersionFor(int64_t opset) {
  // The first opset of IR version 5, 6 and so on. Version 4 serves the older ones too.
  constexpr int64_t kFirstOpsets[] = {10, 11, 12, 15, 19, 21, 23, 24, 25};
  return 4 + std::ranges::count_if(kFirstOpsets, [&](int64_t first) { return first <= opset; });
}

}  // namespace tenon::onnx

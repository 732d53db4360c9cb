#include "lib/onnx/schemas/catalog.h"

#include <absl/strings/ascii.h>
#include <dlfcn.h>

#include <algorithm>

#include "tenon/onnx/versions.h"

#define TENON_QUOTE_INNER(name) #name
#define TENON_QUOTE(name) TENON_QUOTE_INNER(name)

namespace tenon::onnx {
namespace {

using SchemaFactory = pb::OpSchema (*)();

// The shared libonnx that is loaded. Null if ONNX is linked statically: its host may export only
// some versions of an operator, or load another ONNX beside it.
void* OpenOnnxLibrary() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&pb::OpSchemaRegistry::Instance), &info) == 0) return nullptr;
  const std::string_view path = info.dli_fname;
  if (!path.substr(path.rfind('/') + 1).starts_with("libonnx.")) return nullptr;
  return dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}

// The first look into ONNX's registry builds all of its 600 schemas, which takes longer than
// optimizing a small model. A shared libonnx exports the function behind each of them,
// `GetOpSchema<Add_Onnx_ver14>`, so only those in use need be built. Null where it does not.
SchemaFactory FindFactory(std::string_view op, int64_t opset) {
  static void* const library = OpenOnnxLibrary();
  if (library == nullptr || !std::ranges::all_of(op, absl::ascii_isalnum)) return nullptr;
  constexpr std::string_view kSpace = TENON_QUOTE(ONNX_NAMESPACE);
  void* factory = nullptr;
  for (int64_t version = opset; version > 0 && factory == nullptr; --version) {
    const std::string tag = absl::StrCat(op, "_Onnx_ver", version);
    const std::string symbol = absl::StrCat("_ZN", kSpace.size(), kSpace, "11GetOpSchemaINS_",
                                            tag.size(), tag, "EEENS_8OpSchemaEv");
    factory = dlsym(library, symbol.c_str());
  }
  return reinterpret_cast<SchemaFactory>(factory);
}

}  // namespace

std::shared_ptr<const pb::OpSchema> FindSchema(const OpName& op, int64_t version) {
  const int64_t newest = NewestVersion(op.domain());
  if (version < 1 || version > newest) return nullptr;
  if (op.domain().empty()) {
    if (const SchemaFactory make = FindFactory(op.name(), version)) {
      auto schema = std::make_shared<pb::OpSchema>(make());
      schema->Finalize();
      return schema;
    }
    // It came with a later opset. Fusions ask about such operators all the time.
    if (FindFactory(op.name(), newest) != nullptr) return nullptr;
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

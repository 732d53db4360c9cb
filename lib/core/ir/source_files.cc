#include "lib/core/ir/source_files.h"

#include "lib/core/ir/deferred_tensor.h"
#include "lib/core/ir/editor.h"
#include "lib/core/support/status_macros.h"

namespace tenon {
namespace detail {

std::span<const std::shared_ptr<FileWatch>> SourcesOf(const Module& module) {
  return Editor::State(module).sources;
}

void AddSource(Module& module, FileWatch* file) {
  ModuleState& state = Editor::State(module);
  if (file != nullptr && state.source_index.insert(file).second) {
    state.sources.push_back(file->shared_from_this());
  }
}

void AddSourcesOf(Module& module, const Attribute& attribute) {
  if (attribute.kind() == AttributeKind::kList) {
    for (const Attribute& item : attribute.AsList()) AddSourcesOf(module, item);
  } else if (attribute.kind() == AttributeKind::kRecord) {
    for (const NamedAttribute& field : attribute.AsRecord()) AddSourcesOf(module, field.value);
  } else if (attribute.kind() == AttributeKind::kTensor && attribute.AsTensor()) {
    const Tensor* tensor = &attribute.AsTensor();
    while (const Recipe* recipe = Recipe::Of(*tensor)) tensor = &recipe->source();
    AddSource(module, FileWatch::Of(tensor->owner()));
  }
}

}  // namespace detail

absl::Status CheckSources(const Module& module) {
  for (const auto& file : detail::SourcesOf(module)) TENON_RETURN_IF_ERROR(file->Check());
  return absl::OkStatus();
}

}  // namespace tenon

#include "lib/onnx/io/input_types.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "lib/core/analysis/map_sizes.h"
#include "lib/onnx/io/names.h"

namespace tenon::onnx {
namespace {

bool HoldsOneTensor(Type type) {
  return type.kind() == TypeKind::kOptional ? HoldsOneTensor(type.part(0)) : type.parts().empty();
}

}  // namespace

void KeepWhatIsChecked(Graph& graph) {
  Context& context = graph.context();
  NameSet names;
  for (const Port& port : graph.input_ports()) {
    ForEachSize(port.type, [&](Dim size) { names.Claim(size.symbol()); });
  }
  absl::flat_hash_set<std::string_view> seen;
  for (Value& input : graph.arguments()) {
    if (!graph.is_main() || !HoldsOneTensor(input.type())) {
      input.SetType(input.type().WithoutShape());
      continue;
    }
    input.SetType(MapSizes(input.type(), [&](Dim size) {
      if (size.symbol().empty() || seen.insert(size.symbol()).second) return size;
      const std::string_view name = context.Intern(
          absl::StrCat(size.symbol(), "_of_", graph.input_ports()[input.index()].name));
      return context.Symbol(names.Claim(name) ? name : names.Fresh(name));
    }));
  }
}

}  // namespace tenon::onnx

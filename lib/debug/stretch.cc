#include "lib/debug/stretch.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/core/analysis/map_sizes.h"
#include "lib/core/support/status_macros.h"
#include "lib/debug/observe.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/ops.h"
#include "tenon/shape/inference.h"

namespace tenon::debug {
namespace {

// Each may be a process.
constexpr size_t kMaxLoadedStretches = 64;

std::string StretchInputName(size_t index) { return absl::StrCat("tenon.input.", index); }
std::string StretchOutputName(size_t index) { return absl::StrCat("tenon.output.", index); }

// ONNX Runtime's API cannot make one, so the stretch does.
bool IsEmptySequence(const Value& value, const Attribute& given) {
  return given.kind() == AttributeKind::kList && given.AsList().empty() &&
         value.type().kind() == TypeKind::kList &&
         onnx::HasOperator(value.block().graph(), onnx::kSequenceEmpty);
}

// No more of a shape than is proved: a runtime that knew more might refuse a branch that is not
// taken.
Type StretchInputType(const Value& value, const Attribute& given) {
  Context& context = value.module().context();
  const Type known =
      MapSizes(value.type(), [](Dim size) { return size.is_number() ? size : Dim(); });
  if (known.kind() == TypeKind::kOptional) return known;
  if (given.kind() == AttributeKind::kTensor) {
    const Type seen = context.TypeOf(given);
    return known.is_tensor() && Agree(known, seen) ? known.WithElementType(seen.element_type())
                                                   : seen.WithoutShape();
  }
  if (given.kind() == AttributeKind::kList && !given.AsList().empty() && !known.has_tuple()) {
    return context.ListType(context.TypeOf(given.AsList().front()).WithoutShape());
  }
  return known;
}

// Binds the attributes of a copy, and gives its module the functions that it calls.
void CompleteCopy(Node& copy, const Module& source, const CallAttributes& call) {
  if (copy.has_attribute_reference() && copy.graph().is_main()) {
    for (const auto& [name, value] : BoundAttributes(copy, call)) copy.SetAttribute(name, value);
  }
  const Graph* callee = copy.op().is_known ? nullptr : source.FindFunction(copy.name());
  if (callee != nullptr && copy.callee() == nullptr) {
    ValueMap map;
    Graph& function = copy.module().AddFunction(callee->name());
    CloneInto(*callee, function, map);
    for (Node& inner : function.nodes()) CompleteCopy(inner, source, call);
  }
  for (const Block& block : copy.children()) {
    for (Node& inner : block.nodes()) CompleteCopy(inner, source, call);
  }
}

std::unique_ptr<Module> ModuleOfStretch(const Stretch& stretch, const CallAttributes& call,
                                        std::span<const Attribute> inputs) {
  const Graph& source = stretch.nodes.front()->graph();
  std::unique_ptr<Module> module = EmptyModuleFor(source);
  Graph& graph = module->main();
  Builder builder = Builder::AtEnd(graph);
  ValueMap map;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& value = *stretch.inputs[i];
    if (inputs[i].is_null()) {
      map.Set(value, nullptr);
    } else if (IsEmptySequence(value, inputs[i])) {
      const auto element = static_cast<int64_t>(value.type().part(0).element_type());
      map.Set(value, builder.Emit(onnx::kSequenceEmpty, {},
                                  {{"dtype", element != 0 ? Attribute(element) : Attribute()}}));
    } else {
      map.Set(value, &graph.AddInput(StretchInputName(i), StretchInputType(value, inputs[i])));
    }
  }
  for (const Node* node : stretch.nodes) {
    if (node->num_outputs() == 1 && node->output().constant() != nullptr) continue;
    for (const Value* read : ValuesRead(*node)) {
      if (read->constant() != nullptr && !map.Contains(*read)) {
        Clone(*read->producer(), builder, map);
      }
    }
    Node& copy = Clone(*node, builder, map);
    CompleteCopy(copy, source.module(), call);
    // What a body declares may fit only its first trip or call.
    for (Value& output : copy.outputs()) {
      output.SetDeclaredType(output.declared_type().WithoutShape());
    }
  }
  for (size_t i = 0; i < stretch.outputs.size(); ++i) {
    const Value& output = *stretch.outputs[i];
    graph.AddOutput(StretchOutputName(i), *map(&output.producer()->output(output.index())));
  }
  InferTypes(graph);
  return module;
}

}  // namespace

std::vector<NamedAttribute> BoundAttributes(const Node& node, const CallAttributes& call) {
  const Attributes own = node.attributes();
  std::vector<NamedAttribute> attributes(own.begin(), own.end());
  for (NamedAttribute& attribute : attributes) {
    if (attribute.value.kind() != AttributeKind::kReference) continue;
    const Attribute* bound = Attributes(call).Find(attribute.value.reference_name());
    attribute.value = bound != nullptr ? *bound : Attribute();
  }
  return attributes;
}

std::unique_ptr<Module> EmptyModuleFor(const Graph& graph) {
  auto module = std::make_unique<Module>(graph.context());
  for (const auto& [key, value] : graph.module().annotations()) module->Annotate(key, value);
  for (const auto opsets : {graph.module().main().opsets(), graph.opsets()}) {
    for (const Opset& opset : opsets) module->main().SetOpset(opset.domain, opset.version);
  }
  return module;
}

absl::StatusOr<std::vector<Attribute>> StretchRunner::Run(const Stretch& stretch,
                                                          const CallAttributes& call,
                                                          std::span<const Attribute> inputs) {
  std::string types;
  Values named;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_null() || IsEmptySequence(*stretch.inputs[i], inputs[i])) {
      absl::StrAppend(&types, inputs[i].is_null() ? "absent;" : "empty;");
    } else {
      absl::StrAppend(&types, ToString(StretchInputType(*stretch.inputs[i], inputs[i])), ";");
      named[StretchInputName(i)] = inputs[i];
    }
  }
  auto found = programs_.find({&stretch, types});
  if (found == programs_.end()) {
    if (programs_.size() == kMaxLoadedStretches) {
      programs_.erase(std::ranges::min_element(
          programs_, {}, [](const auto& entry) { return entry.second.last_use; }));
    }
    TENON_ASSIGN_OR_RETURN(auto program, executor_.Load(*ModuleOfStretch(stretch, call, inputs)));
    found = programs_.emplace(std::pair(&stretch, types), Loaded{std::move(program)}).first;
  }
  found->second.last_use = ++uses_;
  TENON_ASSIGN_OR_RETURN(Values given, found->second.program->Run(named));
  std::vector<Attribute> outputs(stretch.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = std::move(given[StretchOutputName(i)]);
    if (outputs[i].is_null()) {
      return absl::UnimplementedError(
          absl::StrCat("the executor gave nothing for ", ToString(*stretch.outputs[i])));
    }
  }
  return outputs;
}

}  // namespace tenon::debug

// What a file declares of its values, and what inference makes of that.

#include <algorithm>

#include "lib/onnx/io/graph_reader.h"
#include "lib/onnx/io/input_types.h"
#include "lib/onnx/shapes/empty_stacks.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/ops.h"
#include "tenon/onnx/runtime_operators.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx {
namespace {

bool Contradicts(const Value& value, Type declared) {
  return value.type() != declared && !Agree(value.type(), declared);
}

// A runtime refuses a block that takes another type than it is passed, so the verifier must see it.
bool IsWrongArgument(const Value& value, Type declared) {
  if (value.producer() != nullptr) return false;
  const Type passed = value.type();
  // What a Loop carries may change its shape from trip to trip, but not what a Scan does.
  const Node* owner = value.block().owner();
  if (owner != nullptr && owner->Is("Scan") && passed.has_rank() && declared.has_rank() &&
      passed.rank() != declared.rank()) {
    return true;
  }
  return (passed.kind() == TypeKind::kOptional) == (declared.kind() == TypeKind::kOptional) &&
         !Agree(passed.WithoutShape(), declared.WithoutShape());
}

bool IsPortOfBody(const Value& value) {
  const Block& block = value.block();
  if (block.label() != "body") return false;
  if (value.producer() == nullptr) return true;
  for (const Use& use : value.uses()) {
    if (&use.user() == &block.boundary()) return true;
  }
  return false;
}

}  // namespace

Type GraphReader::ReadTypeOf(const InfoParts& info) {
  if (info.shared_type != nullptr && !info.shared_type->is_unknown()) return *info.shared_type;
  const Type type = ReadType(context_, *info.type);
  if (info.shared_type != nullptr) *info.shared_type = type;
  return type;
}

Type GraphReader::ReadInfo(const InfoParts& info, Notes& notes) {
  const Type type =
      Within([&] { return "the type of " + Named(info.name); }, [&] { return ReadTypeOf(info); });
  notes.insert(notes.end(), info.notes.begin(), info.notes.end());
  if (HasSpelling(*info.type)) {
    notes.push_back({key::kType, info.type->SerializeAsString()});
    if (HasNegativeSize(*info.type)) findings_.negative_sizes.emplace_back(info.name);
  }
  return type;
}

void GraphReader::Declare(const InfoParts& info, Value& value) {
  if (is_inlining_) return;
  Notes notes;
  const Type type = ReadInfo(info, notes);
  Annotate(value, notes);
  if (type.is_unknown()) return;
  value.SetDeclaredType(type);
  declared_.push_back({&value, type});
}

// A user's exported annotations go to the value, where the user looks for them.
Port GraphReader::ReadPort(const InfoParts& info, Notes notes, Value& value) {
  const Type type = ReadInfo(info, notes);
  std::erase_if(notes, [&](const NamedAttribute& note) {
    if (note.name.starts_with(key::kPrefix)) return false;
    value.Annotate(note.name, note.value);
    return true;
  });
  return {.name = std::string(info.name), .type = type, .annotations = RecordOf(notes)};
}

void GraphReader::ReadValueInfo(const InfoParts& info, const Scope& scope) {
  Value* value = scope.FindOwn(info.name);
  if (value != nullptr && value->producer() != nullptr) {
    Declare(info, *value);
  } else if (!scope.Find(info.name)) {
    findings_.stale_types.emplace_back(info.name);
  }
}

bool GraphReader::FindStaleTypes(const Graph& graph) {
  bool is_stale = false;
  for (const auto& [value, type] : declared_) {
    if (!Contradicts(*value, type)) continue;
    is_stale = true;
    if (IsPortOfBody(*value)) {
      findings_.body_types.push_back(absl::StrCat(Named(value->name()), " as ", ToString(type),
                                                  ", but it is ", ToString(value->type())));
    } else {
      findings_.stale_types.emplace_back(value->name());
    }
  }
  if (is_stale) return true;

  // Nothing contradicts the shapes after opaque operators, so only their surroundings can tell.
  const auto is_unchecked = [](const Declared& entry) {
    const Node* producer = entry.value->producer();
    return producer != nullptr && IsOpaque(*producer) && entry.type.has_rank();
  };
  const auto fixes_free_size = [](const Declared& entry) {
    return WithoutStaleNumbers(entry.type, entry.value->type()) != entry.type;
  };
  if (!graph.is_main() || std::ranges::none_of(declared_, is_unchecked) ||
      std::ranges::none_of(declared_, fixes_free_size)) {
    return false;
  }
  for (const Declared& entry : declared_) {
    if (is_unchecked(entry)) findings_.stale_types.emplace_back(entry.value->name());
  }
  return true;
}

void GraphReader::InferTypes(Graph& graph) {
  tenon::InferTypes(graph);
  std::erase_if(declared_,
                [](const Declared& entry) { return IsWrongArgument(*entry.value, entry.type); });
  if (FindStaleTypes(graph)) {
    // The graph was edited after its types were written, so infer again without their shapes.
    for (const auto& [value, type] : declared_) {
      // The rank that a Loop's body declares for its counter decides what a runtime passes.
      if (!Contradicts(*value, type) && value->producer() == nullptr &&
          value->type().static_shape())
        continue;
      value->SetDeclaredType(Contradicts(*value, type) ? Type() : type.WithoutShape());
      value->SetType(Type());
    }
    for (Node& node : graph.Walk()) {
      for (Value& output : node.outputs()) {
        if (!IsOpaque(node) && !output.is_absent()) output.SetType(Type());
      }
    }
    tenon::InferTypes(graph);
    for (const auto& [value, type] : declared_) {
      if (value->type() == type) value->SetDeclaredType(type);
    }
  }
  declared_.clear();
}

}  // namespace tenon::onnx

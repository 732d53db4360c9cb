#include "passes/generic/type_conversion.h"

#include <algorithm>
#include <ranges>

#include "tenon/core.h"
#include "tenon/verify/verifier.h"

namespace tenon {
namespace {

std::optional<Type> ConvertedType(Type type, const TypeConversion& conversion) {
  const std::optional<Type> to = conversion.convert(type);
  return to != type ? to : std::nullopt;
}

Port ConvertedPort(Port port, const TypeConversion& conversion) {
  port.type = ConvertedType(port.type, conversion).value_or(port.type);
  return port;
}

}  // namespace

void TypeConverter::ConvertInputs(Graph& graph) {
  for (Value& input : graph.arguments()) {
    const Port port = graph.input_ports()[input.index()];
    // A default is data, which only a node can convert.
    if (!port.default_value.is_null()) continue;
    for (const TypeConversion& conversion : target_->conversions) {
      if (!Retype(input, conversion)) continue;
      graph.SetInputPort(input.index(), ConvertedPort(port, conversion));
      break;
    }
  }
}

void TypeConverter::ConvertOutputs(Graph& graph) {
  for (size_t i = 0; i < graph.num_results(); ++i) {
    for (const TypeConversion& conversion : target_->conversions) {
      if (!ConvertInput(graph.boundary(), i, conversion)) continue;
      graph.SetOutputPort(i, ConvertedPort(graph.output_ports()[i], conversion));
      break;
    }
  }
}

bool TypeConverter::Convert(Node& node) {
  if (is_cast_.contains(&node)) return false;
  // A node around this one may be half converted, and is verified when it is done.
  const auto is_unfinished = [&](const Violation& violation) {
    return std::ranges::find(unfinished_, violation.node) != unfinished_.end();
  };
  for (const TypeConversion& conversion : target_->conversions) {
    Savepoint trial(node.module());
    unfinished_.push_back(&node);
    const bool changed = Apply(node, conversion);
    unfinished_.pop_back();
    if (changed && target_->is_legal(node) &&
        std::ranges::all_of(VerifyChanges(trial), is_unfinished)) {
      return true;
    }
    trial.Rollback();
  }
  return false;
}

bool TypeConverter::Apply(Node& node, const TypeConversion& conversion) {
  bool changed = false;
  for (size_t i = 0; i < node.num_inputs(); ++i) changed |= ConvertInput(node, i, conversion);
  for (Block& block : node.children()) {
    for (Value& argument : block.arguments()) changed |= Retype(argument, conversion);
    // The nodes inside come first, so that the results need no cast there and back.
    for (Node& inner : block.nodes()) {
      if (!target_->is_legal(inner)) Convert(inner);
    }
    for (size_t i = 0; i < block.num_results(); ++i) {
      changed |= ConvertInput(block.boundary(), i, conversion);
    }
  }
  for (Value& output : node.outputs()) changed |= Retype(output, conversion);
  return changed;
}

bool TypeConverter::ConvertInput(Node& node, size_t index, const TypeConversion& conversion) {
  Value* value = node.input_slot(index);
  const std::optional<Type> to =
      value != nullptr ? ConvertedType(value->type(), conversion) : std::nullopt;
  if (!to) return false;
  Value*& converted = converted_[{value, &conversion}];
  if (converted == nullptr || converted->is_erased() || !node.CanSee(*converted)) {
    Builder builder = Builder::Before(node);
    converted = &Cast(builder, *value, *to, conversion);
  }
  node.SetInput(index, converted);
  return true;
}

bool TypeConverter::Retype(Value& value, const TypeConversion& conversion) {
  const Type from = value.type();
  const std::optional<Type> to = ConvertedType(from, conversion);
  if (!to) return false;
  std::vector<std::pair<Node*, size_t>> uses;
  for (const Use& use : value.uses()) uses.emplace_back(&use.user(), use.index());
  value.SetType(*to);
  if (uses.empty()) return true;
  Node* producer = value.producer();
  Builder builder =
      producer != nullptr ? Builder::After(*producer) : Builder::AtStart(value.block());
  Value& back = Cast(builder, value, from, conversion);
  for (const auto& [user, index] : uses) user->SetInput(index, back);
  converted_[{&back, &conversion}] = &value;
  return true;
}

Value& TypeConverter::Cast(Builder& builder, Value& value, Type to,
                           const TypeConversion& conversion) {
  const uint32_t first_new = value.module().node_id_limit();
  Value& cast = *Operand(conversion.cast(builder, value, to));
  if (cast.type().is_unknown()) cast.SetType(to);
  std::vector<Node*> built;
  for (Node* node = builder.anchor().previous(); node != nullptr && node->id() >= first_new;
       node = node->previous()) {
    built.push_back(node);
    is_cast_.insert(node);
  }
  casts_.insert(casts_.end(), built.rbegin(), built.rend());
  return cast;
}

void TypeConverter::EraseUnusedCasts() {
  for (Node* cast : std::views::reverse(casts_)) {
    if (!cast->is_erased() && !cast->has_uses()) cast->Erase();
  }
  casts_.clear();
}

}  // namespace tenon

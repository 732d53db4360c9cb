// Mutations of attributes: those that a node has, that other cases give it, and that its schema
// has.

#include <absl/strings/ascii.h>

#include <algorithm>

#include "lib/debug/explore/elements.h"
#include "lib/debug/explore/mutations.h"
#include "lib/debug/explore/variant.h"
#include "lib/onnx/schemas/catalog.h"

namespace tenon::debug::explore {
namespace {

struct AttributeChoice {
  std::string name;
  // A value to start from.
  Attribute example;
  // For a string: what the schema says of it.
  std::string description;
};

// A schema lists the values of a string only in its prose: in quotes, or as_one_word, or in
// CAPITALS.
std::vector<std::string> NamedValues(std::string_view prose) {
  const auto is_letter = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  std::vector<std::string> words;
  for (size_t start = 0, end = 0; start < prose.size(); start = end + 1) {
    for (end = start; end < prose.size() && is_letter(prose[end]);) ++end;
    const std::string word(prose.substr(start, end - start));
    const bool is_quoted =
        start > 0 && std::string_view("'\"`").find(prose[start - 1]) != prose.npos;
    const bool stands_out = word.find('_') != word.npos || word == absl::AsciiStrToUpper(word);
    if (word.size() > 2 && (is_quoted || stands_out)) words.push_back(word);
  }
  return words;
}

bool NamesAxis(const std::string& name) {
  return name.find("axis") != name.npos && name != "new_axis";
}

// Whether the schema takes 0 or 1 there. Runtimes disagree on what another number means.
bool IsFlag(const Node& node, const std::string& name) {
  const auto schema = onnx::FindSchema(node.name(), node.op().version);
  if (schema == nullptr || NamesElementType(name) || NamesAxis(name)) return false;
  const auto found = schema->attributes().find(name);
  if (found == schema->attributes().end() || !found->second.default_value.has_i()) return false;
  constexpr std::string_view kCounts[] = {"group", "batch_dims", "block_size", "start"};
  const int64_t usual = found->second.default_value.i();
  return (usual == 0 || usual == 1) && std::ranges::count(kCounts, name) == 0;
}

void AddSchemaChoices(const Node& node, Dice& dice, std::vector<AttributeChoice>& choices) {
  const auto schema = onnx::FindSchema(node.name(), node.op().version);
  if (schema == nullptr) return;
  const Value* data = node.optional_input(0);
  const int64_t rank = data != nullptr && data->type().has_rank() ? data->type().rank() : 2;
  const int64_t spatial = std::max<int64_t>(rank - 2, 1);
  // By name, since the schema's own order depends on ONNX's version.
  std::map<std::string, const onnx::pb::OpSchema::Attribute*> sorted;
  for (const auto& [name, attribute] : schema->attributes()) sorted[name] = &attribute;
  for (const auto& [name, attribute] : sorted) {
    Attribute example;
    using Proto = onnx::pb::AttributeProto;
    if (attribute->type == Proto::INT) {
      example = attribute->default_value.i();
    } else if (attribute->type == Proto::FLOAT) {
      example = static_cast<double>(attribute->default_value.f());
    } else if (attribute->type == Proto::STRING) {
      example = attribute->default_value.s();
    } else if (attribute->type == Proto::INTS) {
      example = name == "axes"   ? Shape{dice.Between(-rank, rank)}
                : name == "pads" ? Shape(2 * spatial, 0)
                                 : Shape(spatial, 1);
    } else {
      continue;
    }
    const Attribute* given = node.FindAttribute(name);
    choices.push_back({name, given != nullptr ? *given : example, attribute->description});
  }
}

Attribute VaryAttribute(const AttributeChoice& choice, Dice& dice) {
  const Attribute& old = choice.example;
  switch (old.kind()) {
    case AttributeKind::kBool:
      return !old.AsBool();
    case AttributeKind::kInt:
      if (NamesElementType(choice.name)) return static_cast<int>(DrawElementType(dice));
      if (NamesAxis(choice.name)) return dice.Between(-4, 3);
      if ((old.AsInt() == 0 || old.AsInt() == 1) && !dice.OneIn(4)) return 1 - old.AsInt();
      return dice.Between(-1, 4);
    case AttributeKind::kFloat: {
      if (dice.OneIn(2)) return dice.Pick<double>({0, 1, -1, 0.5, 2, -0.25, 3, 0x1p-20});
      const double scaled = old.AsFloat() * dice.Pick<double>({-1, 2, 0.5, 1.1});
      return Tensor::FromDoubles(ElementType::kFloat32, {}, {&scaled, 1}).DoubleAt(0);
    }
    case AttributeKind::kInts:
      return VaryIntegers(old.AsInts(), dice);
    case AttributeKind::kFloats: {
      std::vector<double> values = old.AsFloats();
      if (values.empty()) return old;
      const size_t index = dice.Below(values.size());
      values[index] = dice.Pick<double>({0, 1, -1, 0.5, 2});
      return values;
    }
    case AttributeKind::kString: {
      const std::vector<std::string> words = NamedValues(choice.description);
      return words.empty() ? old : Attribute(dice.Pick(words));
    }
    case AttributeKind::kTensor: {
      const Tensor& tensor = old.AsTensor();
      if (!HoldsNumbers(tensor.element_type())) return old;
      return DrawTensor(tensor.element_type(), tensor.shape(), Oddness::kSpecial, dice);
    }
    default:
      return old;
  }
}

}  // namespace

std::vector<int64_t> VaryIntegers(std::vector<int64_t> values, Dice& dice) {
  if (values.empty()) return {dice.Between(-1, 2)};
  const size_t index = dice.Below(values.size());
  const auto add = [&](int64_t step) {
    values[index] = static_cast<int64_t>(static_cast<uint64_t>(values[index]) + step);
  };
  switch (dice.Below(8)) {
    case 0:
    case 1:
      std::swap(values[index], values[dice.Below(values.size())]);
      if (values.size() == 1) add(1);
      break;
    case 2:
      add(1);
      break;
    case 3:
      add(-1);
      break;
    case 4:  // The same axis or index, counted from the other end.
      add(values[index] < 0 ? dice.Between(1, 4) : -dice.Between(1, 4));
      break;
    case 5:
      if (dice.OneIn(2)) {
        values.erase(values.begin() + static_cast<ptrdiff_t>(index));
      } else {
        values.push_back(dice.Between(-1, 3));
      }
      break;
    case 6:
      values.assign(values.size(), dice.Between(0, 2));
      break;
    default:
      values[index] = dice.Between(-2, 4);
  }
  return values;
}

void ChangeAttribute(const Mutation& m) {
  const std::vector<Node*> nodes = Operations(m.graph);
  std::vector<std::pair<Node*, AttributeChoice>> all;
  for (Node* node : nodes) {
    std::vector<AttributeChoice> choices;
    AddSchemaChoices(*node, m.dice, choices);
    for (const auto& [name, value] : node->attributes()) {
      choices.push_back({std::string(name), value, ""});
    }
    if (const auto seen = m.seen.find(ToString(node->name())); seen != m.seen.end()) {
      const auto [name, value] = m.dice.Pick(seen->second);
      choices.push_back({name, value, ""});
    }
    for (AttributeChoice& choice : choices) all.emplace_back(node, std::move(choice));
  }
  if (all.empty()) return;
  const auto& [chosen, choice] = all[m.dice.Below(all.size())];
  const auto value_in = [&name = choice.name](const Node& node) {
    const Attribute* value = node.FindAttribute(name);
    return value != nullptr ? *value : Attribute();
  };
  const Attribute old = value_in(*chosen);
  Attribute value = choice.example;
  if (!old.is_null() && m.dice.OneIn(8)) {
    value = {};
  } else if (value.kind() == AttributeKind::kInt && IsFlag(*chosen, choice.name)) {
    value = value.AsInt() == 0 ? 1 : 0;
  } else if (value == old || !m.dice.OneIn(4)) {
    value = VaryAttribute(choice, m.dice);
  }
  // A rule may need its nodes to agree.
  const bool with_equals = m.dice.OneIn(3);
  for (Node* node : nodes) {
    const bool is_alike = value_in(*node) == old && (!old.is_null() || node->Is(chosen->name()));
    if (node == chosen || (with_equals && is_alike)) node->SetAttribute(choice.name, value);
  }
}

}  // namespace tenon::debug::explore

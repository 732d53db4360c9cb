#include "passes/torch/containers/layout.h"

#include <algorithm>

#include "passes/torch/containers/python.h"

namespace tenon::torch {
namespace {

using enum Layout::Kind;
using Values = std::vector<Value*>;

bool IsListLike(const Layout& layout) { return layout.kind == kList || layout.kind == kSequence; }

size_t IndexOfKey(const Layout& dict, const Attribute& key) {
  return std::ranges::find(dict.keys, key) - dict.keys.begin();
}

// The value that a dict with constant keys has for `key`.
Value& Lookup(const Node& dict, const Attribute& key) {
  size_t i = dict.num_inputs() - 2;
  while (*dict.input(i).constant() != key) i -= 2;
  return dict.input(i + 1);
}

Values Fields(Builder& builder, Value& tuple) {
  if (const Node* built = tuple.ProducedBy(kTupleConstruct)) return built->inputs().ToVector();
  return builder.Create(kTupleUnpack, {tuple}, {}, tuple.type().parts()).outputs().ToVector();
}

// Whether an optional is there, and what it holds then.
std::pair<Value*, Value*> Unwrap(Builder& builder, Value& value, Type item) {
  if (const Node* maybe = value.ProducedBy(kMaybe)) return {&maybe->input(0), &maybe->input(1)};
  if (IsNone(value)) {
    return {&MakeConstant(builder, false), &Make(builder, kUninitialized, {}, item)};
  }
  if (value.type().kind() != TypeKind::kOptional) return {&MakeConstant(builder, true), &value};
  return {&Make(builder, "aten::__isnot__", {value, MakeConstant(builder, Attribute::None())},
                builder.context().SimpleType(TypeKind::kBool)),
          &Make(builder, kUncheckedCast, {value}, value.type().part(0))};
}

}  // namespace

std::vector<Type> Layout::LeafTypes(Context& context) const {
  if (kind == kLeaf) return {type};
  std::vector<Type> types;
  if (kind == kOptional) types.push_back(context.SimpleType(TypeKind::kBool));
  for (const Layout& part : parts) {
    for (const Type leaf : part.LeafTypes(context)) {
      types.push_back(kind == kSequence ? context.ListType(leaf) : leaf);
    }
  }
  return types;
}

Layout Layouts::OfType(Type type) const {
  Layout layout{kLeaf, type};
  if (type.kind() == TypeKind::kNone) layout.kind = kNone;
  if (type.kind() == TypeKind::kTuple) layout.kind = kTuple;
  if (type.kind() == TypeKind::kOptional) layout.kind = kOptional;
  if (IsList(type) && !IsContainer(type.part(0)) && type.part(0).kind() != TypeKind::kOptional) {
    layout.kind = kSequence;
  }
  if (layout.kind == kLeaf) return layout;
  for (const Type part : type.parts()) layout.parts.push_back(OfType(part));
  return layout;
}

Layout Layouts::Of(const Value& value) const {
  const Node* node = value.producer();
  if (node == nullptr) return OfType(value.type());
  if (node->Is(kUninitialized)) return {kNothing, value.type()};
  if (node->Is(kZip)) return zipped_[node->attribute("layout").AsInt()];
  if (node->Is(kMaybe)) return {kOptional, value.type(), {Of(node->input(1))}};
  if (node->Is(kTupleConstruct) || node->Is(kListConstruct)) {
    Layout layout{node->Is(kListConstruct) ? kList : kTuple, value.type()};
    for (const Value* item : node->inputs()) layout.parts.push_back(Of(*item));
    return layout;
  }
  if (!node->Is(kDictConstruct)) return OfType(value.type());
  Layout dict{kDict, value.type()};
  for (size_t i = 0; i < node->num_inputs(); i += 2) {
    const Attribute* key = node->input(i).constant();
    if (key == nullptr) return {kLeaf, value.type()};
    const size_t place = IndexOfKey(dict, *key);
    if (place == dict.keys.size()) dict.keys.push_back(*key);
    dict.parts.resize(dict.keys.size());
    dict.parts[place] = Of(node->input(i + 1));
  }
  return dict;
}

Layout Layouts::AsSequence(const Layout& list) const {
  if (list.kind != kList) return list;
  Layout item{kNothing, list.type.part(0)};
  for (const Layout& part : list.parts) item = Join(item, part);
  return {kSequence, list.type, {item}};
}

Layout Layouts::Join(const Layout& a, const Layout& b) const {
  if (b.kind == kNothing) return a;
  if (a.kind == kNothing) return b;
  const Type type = tenon::Join(a.type, b.type);
  const auto may_be_none = [](const Layout& x) { return x.kind == kNone || x.kind == kOptional; };
  if (a.kind == kNone && b.kind == kNone) return a;
  if (may_be_none(a) || may_be_none(b)) {
    const auto item = [](const Layout& x) {
      return x.kind == kNone ? Layout() : x.kind == kOptional ? x.parts[0] : x;
    };
    return {kOptional, type, {Join(item(a), item(b))}};
  }
  const bool same_size = a.kind == b.kind && a.parts.size() == b.parts.size();
  if (!same_size && IsListLike(a) && IsListLike(b)) return Join(AsSequence(a), AsSequence(b));
  const bool same_keys =
      key_order_matters_ ? a.keys == b.keys : std::ranges::is_permutation(a.keys, b.keys);
  if (!same_size || !same_keys) return {kLeaf, type};
  Layout both{a.kind, type, {}, a.keys};
  for (size_t i = 0; i < a.parts.size(); ++i) {
    both.parts.push_back(Join(a.parts[i], b.parts[a.kind == kDict ? IndexOfKey(b, a.keys[i]) : i]));
  }
  return both;
}

Values Layouts::Flatten(Builder& builder, Value& value, const Layout& layout) {
  Values leaves;
  AppendLeaves(builder, value, layout, leaves);
  return leaves;
}

void Layouts::AppendLeaves(Builder& builder, Value& value, const Layout& layout, Values& leaves) {
  if (value.ProducedBy(kUninitialized) != nullptr) {
    for (const Type type : layout.LeafTypes(context_)) {
      leaves.push_back(&Make(builder, kUninitialized, {}, type));
    }
    return;
  }
  Values parts;
  switch (layout.kind) {
    case kNothing:
    case kNone:
      return;
    case kLeaf:
      leaves.push_back(&value);
      return;
    case kSequence:
      std::ranges::copy(Columns(builder, value, layout), std::back_inserter(leaves));
      return;
    case kOptional: {
      const auto [is_there, item] = Unwrap(builder, value, layout.parts[0].type);
      leaves.push_back(is_there);
      parts = {item};
      break;
    }
    case kTuple:
      parts = Fields(builder, value);
      break;
    case kList:
      parts = value.producer()->inputs().ToVector();
      break;
    case kDict:
      for (const Attribute& key : layout.keys) parts.push_back(&Lookup(*value.producer(), key));
      break;
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    AppendLeaves(builder, *parts[i], layout.parts[i], leaves);
  }
}

// [(a, b), (c, d)] -> [a, c], [b, d]
Values Layouts::Columns(Builder& builder, Value& list, const Layout& layout) {
  const Layout& item = layout.parts[0];
  const std::vector<Type> types = layout.LeafTypes(context_);
  Values columns;
  if (const Node* built = list.ProducedBy(kListConstruct)) {
    std::vector<Values> cells(types.size());
    for (Value* each : built->inputs()) {
      const Values row = Flatten(builder, *each, item);
      for (size_t i = 0; i < row.size(); ++i) cells[i].push_back(row[i]);
    }
    for (size_t i = 0; i < types.size(); ++i) {
      columns.push_back(&MakeContainer(builder, kListConstruct, cells[i], types[i]));
    }
    return columns;
  }
  const Node* zip = list.ProducedBy(kZip);
  if (zip == nullptr && item.kind == kLeaf) return {&list};
  // Columns cannot be recast to items of another shape. The list then stays, and is refused.
  const auto same_shape = [](const auto& self, const Layout& a, const Layout& b) -> bool {
    return a.kind == b.kind && a.keys == b.keys &&
           std::ranges::equal(a.parts, b.parts,
                              [&](const Layout& x, const Layout& y) { return self(self, x, y); });
  };
  if (zip != nullptr && same_shape(same_shape, Of(list), layout)) return zip->inputs().ToVector();
  return builder.Create(kListUnpack, {list}, {}, types).outputs().ToVector();
}

Value& Layouts::Rebuild(Builder& builder, std::span<Value* const> leaves, const Layout& layout) {
  return Consume(builder, leaves, layout);
}

Value& Layouts::Consume(Builder& builder, std::span<Value* const>& leaves, const Layout& layout) {
  const auto take = [&](size_t count) {
    return std::exchange(leaves, leaves.subspan(count)).first(count);
  };
  if (layout.kind == kNothing) return Make(builder, kUninitialized, {}, layout.type);
  if (layout.kind == kNone) return MakeConstant(builder, Attribute::None());
  if (layout.kind == kLeaf) return *take(1)[0];
  if (layout.kind == kSequence) {
    if (layout.parts[0].kind == kLeaf) return *take(1)[0];
    zipped_.push_back(layout);
    return builder
        .Create(kZip, take(layout.LeafTypes(context_).size()), {{"layout", zipped_.size() - 1}},
                layout.type)
        .output();
  }
  Values operands;
  if (layout.kind == kOptional) operands.push_back(take(1)[0]);
  for (size_t i = 0; i < layout.parts.size(); ++i) {
    if (layout.kind == kDict) operands.push_back(&MakeConstant(builder, layout.keys[i]));
    operands.push_back(&Consume(builder, leaves, layout.parts[i]));
  }
  if (layout.kind == kOptional) return Make(builder, kMaybe, operands, layout.type);
  const OpName& op = layout.kind == kTuple  ? kTupleConstruct
                     : layout.kind == kList ? kListConstruct
                                            : kDictConstruct;
  return MakeContainer(builder, op, operands, layout.type);
}

}  // namespace tenon::torch

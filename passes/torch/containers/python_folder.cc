#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "passes/torch/containers/python.h"
#include "tenon/ir/clone.h"
#include "tenon/ir/control_flow.h"

namespace tenon::torch {
namespace {

using Values = std::vector<Value*>;

// Loops that only shuffle Python values or step through a list, and loops that grow a list.
constexpr int64_t kMaxPythonTrips = 256;
constexpr int64_t kMaxGrowingTrips = 8;
constexpr int64_t kMaxRepeats = 1024;

// Every node is compared with these, and a literal would be hashed each time.
constexpr OpName kCreateObject("prim::CreateObject"), kConstantChunk("prim::ConstantChunk"),
    kWarn("aten::warn"), kPrint("prim::Print"), kIs("aten::__is__"), kIsNot("aten::__isnot__"),
    kFormat("aten::format"), kIsInstance("prim::isinstance"), kDevice("prim::device");

std::optional<size_t> Position(const Value& index, size_t size) {
  const std::optional<int64_t> i = ConstantInt(index);
  const auto count = static_cast<int64_t>(size);
  if (!i || *i < -count || *i >= count) return std::nullopt;
  return *i < 0 ? *i + count : *i;
}

bool AreSame(const Value& a, const Value& b) {
  return &a == &b || (a.constant() != nullptr && b.constant() != nullptr && !a.type().is_tensor() &&
                      *a.constant() == *b.constant());
}

bool FoldIf(Node& node) {
  if (const std::optional<bool> condition = ConstantBool(node.input())) {
    node.ReplaceWith(SpliceBlock(node, *condition ? 0 : 1, {}));
    return true;
  }
  for (Value& output : node.outputs()) {
    Value& first = node.child(0).result(output.index());
    if (!output.has_uses() || !AreSame(first, node.child(1).result(output.index()))) continue;
    if (node.CanSee(first)) {
      output.ReplaceAllUsesWith(first);
    } else {
      // After the node, so that the caller's walk meets nothing new behind it.
      Builder builder = Builder::After(node);
      output.ReplaceAllUsesWith(MakeConstant(builder, *first.constant()));
    }
  }
  return false;
}

// items[start:end:step]
std::optional<Values> SliceItems(const Values& items, const Node& slice) {
  const int64_t size = std::ssize(items);
  if (slice.num_inputs() != 4) return std::nullopt;
  const int64_t step = ConstantInt(slice.input(3)).value_or(0);
  if (step == 0 || step < -kMaxRepeats || step > kMaxRepeats) return std::nullopt;
  const int64_t low = step > 0 ? 0 : -1;
  const auto bound = [&](const Value& value, bool is_low) -> std::optional<int64_t> {
    if (IsNone(value)) return is_low ? low : size + low;
    const std::optional<int64_t> i = ConstantInt(value);
    if (!i) return std::nullopt;
    return std::clamp(*i < 0 ? *i + size : *i, low, size + low);
  };
  const std::optional<int64_t> start = bound(slice.input(1), step > 0);
  const std::optional<int64_t> end = bound(slice.input(2), step < 0);
  if (!start || !end) return std::nullopt;
  Values picked;
  for (int64_t i = *start; step > 0 ? i < *end : i > *end; i += step) picked.push_back(items[i]);
  return picked;
}

// op(op(items[0], items[1]), items[2])...
Value* Chain(Builder& builder, const OpName& op, const Values& items, const Attribute& if_empty) {
  if (items.empty()) return if_empty.is_null() ? nullptr : &MakeConstant(builder, if_empty);
  Value* result = items[0];
  for (Value* item : std::span(items).subspan(1)) {
    result = &Make(builder, op, {result, item}, Join(result->type(), item->type()));
  }
  return result;
}

// torch.tensor([a, b]) -> torch.stack([torch.tensor(a), torch.tensor(b)]), where those are lists
Value* StackRows(const Node& tensor, Values rows, Builder& builder) {
  const Type any = builder.context().TensorType(ElementType::kUnknown);
  Values operands = tensor.inputs().ToVector();
  for (Value*& row : rows) {
    operands[0] = row;
    row = &Make(builder, tensor.name(), operands, any);
  }
  Value& list = Make(builder, kListConstruct, rows, builder.context().ListType(any));
  return &Make(builder, "aten::stack", {list, MakeConstant(builder, 0)}, tensor.output().type());
}

Value* FoldDict(Node& node, const Node& dict, Builder& builder) {
  // A later entry with the same key replaces the value, and keeps the place.
  Values entries;
  const auto find = [&](const Value& key) {
    size_t i = 0;
    while (i < entries.size() && !AreSame(*entries[i], key)) i += 2;
    return i;
  };
  const auto set = [&](Value& key, Value& item) {
    const size_t i = find(key);
    entries.resize(std::max(entries.size(), i + 2), &key);
    entries[i + 1] = &item;
  };
  for (size_t i = 0; i + 1 < dict.num_inputs(); i += 2) {
    if (dict.input(i).constant() == nullptr) return nullptr;
    set(dict.input(i), dict.input(i + 1));
  }
  const Type type = node.output().type();
  if (node.Is(kLen)) return &MakeConstant(builder, entries.size() / 2);
  if (node.Is("aten::copy") || node.Is("aten::dict")) {
    return &MakeContainer(builder, kDictConstruct, entries, type);
  }
  if (node.Is("aten::keys") || node.Is("aten::values") || node.Is("aten::items")) {
    Values items;
    for (size_t i = 0; i < entries.size(); i += 2) {
      items.push_back(node.Is("aten::items") ? &MakeContainer(builder, kTupleConstruct,
                                                              {entries[i], entries[i + 1]}, {})
                                             : entries[node.Is("aten::keys") ? i : i + 1]);
    }
    return &MakeContainer(builder, kListConstruct, items, type);
  }
  if (node.num_inputs() < 2 || node.input(1).constant() == nullptr) return nullptr;
  const size_t at = find(node.input(1));
  const bool is_there = at < entries.size();
  if (node.Is("aten::__contains__")) return &MakeConstant(builder, is_there);
  if (is_there && (node.Is(kGetItem) || node.Is("aten::get"))) return entries[at + 1];
  if (node.Is("aten::get")) {
    return node.num_inputs() > 2 ? &node.input(2) : &MakeConstant(builder, Attribute::None());
  }
  if (node.Is(kWithItem)) {
    set(node.input(1), node.input(2));
  } else if (node.Is(kWithoutItem) && is_there) {
    entries.erase(entries.begin() + at, entries.begin() + at + 2);
  } else {
    return nullptr;
  }
  return &MakeContainer(builder, kDictConstruct, entries, type);
}

Value* FoldTuple(Node& node, const Node& tuple, Builder& builder) {
  const Values fields = tuple.inputs().ToVector();
  if (node.Is("prim::TupleSlice")) {
    const int64_t begin = node.IntOr("beg", -1);
    const int64_t end = node.IntOr("end", -1);
    if (begin < 0 || begin > end || end > std::ssize(fields)) return nullptr;
    return &MakeContainer(builder, kTupleConstruct,
                          Values(fields.begin() + begin, fields.begin() + end), {});
  }
  if (!node.Is(kTupleIndex) || fields.empty()) return nullptr;
  Value& index =
      node.num_inputs() > 1 ? node.input(1) : MakeConstant(builder, node.IntOr("index", 0));
  if (const auto position = Position(index, fields.size())) return fields[*position];
  return &Make(builder, kGetItem, {MakeContainer(builder, kListConstruct, fields, {}), index},
               node.output().type());
}

// Whether the type leaves no doubt about the kind of value.
bool IsDefinite(Type type) {
  return !type.is_unknown() && type.kind() != TypeKind::kOptional &&
         type.kind() != TypeKind::kNumber;
}

// Whether the tensor is certainly no other name for another.
bool IsOwnObject(const Value& value) {
  const Node* node = value.producer();
  if (!value.type().is_tensor()) return false;
  if (node == nullptr) return value.block().owner() == nullptr;
  return node->op().is_known && node->num_blocks() == 0 && node->def().aliased_inputs == 0 &&
         (node->num_inputs() == 0 || !IsContainer(node->input().type()));
}

// "got {} axes".format(3)
Value* FoldFormat(const Node& node, Builder& builder) {
  std::vector<std::string> texts;
  for (const Value* input : node.inputs()) {
    const Attribute* constant = input->constant();
    const bool is_text = constant != nullptr && constant->kind() == AttributeKind::kString;
    if (!is_text && !ConstantInt(*input)) return nullptr;
    texts.push_back(is_text ? constant->AsString() : std::to_string(constant->AsInt()));
  }
  const std::vector<std::string_view> pieces = absl::StrSplit(texts[0], "{}");
  if (pieces.size() != texts.size()) return nullptr;
  std::string text(pieces[0]);
  for (size_t i = 1; i < pieces.size(); ++i) text.append(texts[i]).append(pieces[i]);
  return &MakeConstant(builder, text);
}

Value* FoldIs(Node& node, Builder& builder) {
  const bool wants_same = node.Is(kIs);
  if (&node.input(0) == &node.input(1)) return &MakeConstant(builder, wants_same);
  if (IsOwnObject(node.input(0)) && IsOwnObject(node.input(1)))
    return &MakeConstant(builder, !wants_same);
  if (!IsNone(node.input(0)) && !IsNone(node.input(1))) return nullptr;
  const Value& other = node.input(IsNone(node.input(1)) ? 0 : 1);
  if (const Node* maybe = other.ProducedBy(kMaybe)) {
    Value& is_there = maybe->input(0);
    return wants_same ? &Make(builder, "aten::__not__", {is_there}, is_there.type()) : &is_there;
  }
  if (!IsDefinite(other.type()) && !IsNumber(other.type())) return nullptr;
  return &MakeConstant(builder, IsNone(other) == wants_same);
}

Value* FoldCast(Node& node, Builder& builder) {
  Value& operand = node.input();
  const Type type = node.output().type();
  const bool stays_optional = type.kind() == TypeKind::kOptional || IsNone(node.output());
  if (const Node* maybe = operand.ProducedBy(kMaybe)) {
    return stays_optional ? &operand : &maybe->input(1);
  }
  if (!IsDefinite(operand.type())) return nullptr;
  // A cast that cannot succeed is in code that never runs.
  return Agree(operand.type(), type) ? &operand : &Make(builder, kUninitialized, {}, type);
}

Value* FoldIsInstance(const Node& node, Builder& builder) {
  const Attribute* types = node.FindAttribute("types");
  if (types == nullptr || types->kind() != AttributeKind::kString || node.num_inputs() != 1 ||
      !IsDefinite(node.input().type())) {
    return nullptr;
  }
  const auto spelling = [](Type type) { return type.is_tensor() ? "Tensor" : ToString(type); };
  const Type type = node.input().type();
  const std::string_view list = absl::StripSuffix(absl::StripPrefix(types->AsString(), "["), "]");
  if (list.find_first_of("(?") != std::string_view::npos || IsNone(node.input()) ||
      (!type.is_tensor() && !IsNumber(type) && !(IsList(type) && !IsContainer(type.part(0))))) {
    return nullptr;
  }
  bool matches = false;
  for (const std::string_view name : absl::StrSplit(list, ", ")) {
    matches |= IsList(type) ? name == spelling(type.part(0)) + "[]" || name == "list"
                            : name == spelling(type) || (name == "Scalar" && IsNumber(type));
  }
  return &MakeConstant(builder, matches);
}

// The converted model is one of inference, on dense tensors, on no particular device.
Attribute AnswerAboutRuntime(const OpName& op) {
  const std::string_view name = op.name();
  if (op == kDevice) return "cpu";
  if (name == "layout") return 0;
  if (name == "is_scripting" || name == "is_cpu") return true;
  for (const std::string_view question :
       {"is_grad_enabled", "is_autocast_enabled", "is_autocast_cpu_enabled", "has_torch_function",
        "requires_grad", "is_cuda", "is_nested", "is_sparse", "is_quantized", "is_meta"}) {
    if (name == question) return false;
  }
  return {};
}

// `with torch.no_grad():` makes an object, and enters and leaves it.
bool EraseGradMode(Node& create) {
  const Attribute* name = create.output().type().parameter();
  if (name == nullptr || name->kind() != AttributeKind::kString ||
      name->AsString().find(".autograd.grad_mode.") == std::string::npos) {
    return false;
  }
  for (const Use& use : create.output().uses()) {
    if (use.user().is_boundary() || use.user().has_uses()) return false;
  }
  while (create.has_uses()) create.output().uses().begin()->user().Erase();
  create.Erase();
  return true;
}

// Keeps the message's template, and lets go of the values that it would show.
void SimplifyRaise(Node& raise) {
  if (raise.num_inputs() == 0) return;
  // A failed assert raises "AssertionError: " + message.
  const Node* sum = raise.input().ProducedBy("aten::add");
  const Value& message = sum != nullptr && sum->num_inputs() == 2 ? sum->input(1) : raise.input();
  const Node* format = message.ProducedBy(kFormat);
  if (format != nullptr && format->num_inputs() > 0) raise.SetInput(0, format->input());
}

bool Unpack(Node& node, const Node* container) {
  if (container == nullptr || container->num_inputs() != node.num_outputs()) return false;
  node.ReplaceWith(container->inputs().ToVector());
  return true;
}

void ExpandConstantChunk(Node& node) {
  Builder builder = Builder::Before(node);
  Context& context = builder.context();
  Value& pieces = Make(builder, "aten::chunk",
                       {node.input(), MakeConstant(builder, node.num_outputs()),
                        MakeConstant(builder, node.IntOr("dim", 0))},
                       context.ListType(context.TensorType(ElementType::kUnknown)));
  std::vector<Type> types;
  for (const Value& output : node.outputs()) types.push_back(output.type());
  node.ReplaceWith(builder.Create(kListUnpack, {pieces}, {}, types).outputs().ToVector());
}

}  // namespace

PythonFolder::PythonFolder(const Graph& graph) {
  for (const Node& node : graph.Walk()) {
    has_container_writes_ |=
        node.def().written_inputs != 0 && node.num_inputs() > 0 && !node.input().type().is_tensor();
    has_quantized_tensors_ |= node.name().name().starts_with("quantize_per_");
  }
}

Node* PythonFolder::Built(const Value& container, const OpName& op) const {
  Node* producer = container.ProducedBy(op);
  if (producer == nullptr || !has_container_writes_) return producer;
  for (const Use& use : container.uses()) {
    const Node& user = use.user();
    if (user.is_boundary() || user.num_blocks() > 0 || user.def().written_inputs != 0) {
      return nullptr;
    }
    const bool reads_items = user.Is(kGetItem) || user.Is(kListUnpack) || user.Is("aten::add");
    const bool may_keep_it = (user.def().aliased_inputs >> std::min<size_t>(use.index(), 31)) & 1U;
    if (may_keep_it && !reads_items && !user.Is("aten::slice")) return nullptr;
  }
  return producer;
}

Value* PythonFolder::FoldList(Node& node, const Node& list, Builder& builder) const {
  const Type type = node.output().type();
  if (node.Is(kLen)) return &MakeConstant(builder, list.num_inputs());
  Value* second = node.optional_input(1);
  if (node.Is(kGetItem)) {
    const std::optional<size_t> position = Position(*second, list.num_inputs());
    return position ? &list.input(*position) : nullptr;
  }
  Values items = list.inputs().ToVector();
  const auto rebuilt = [&] { return &MakeContainer(builder, kListConstruct, items, type); };
  if (node.Is("aten::tensor") || node.Is("aten::as_tensor")) {
    return !items.empty() && IsList(items[0]->type()) ? StackRows(node, items, builder) : nullptr;
  }
  if (second == nullptr) {
    if (node.Is("aten::list") || node.Is("aten::copy")) return rebuilt();
    if (!IsNumber(type) || HoldsTensors(list.output().type())) return nullptr;
    if (node.Is("aten::all") || node.Is("aten::any")) {
      for (Value*& item : items) item = &Make(builder, "aten::Bool", {item}, type);
    }
    if (node.Is("aten::sum")) return Chain(builder, "aten::add", items, {});
    if (node.Is("aten::all")) return Chain(builder, "aten::__and__", items, true);
    if (node.Is("aten::any")) return Chain(builder, "aten::__or__", items, false);
    const bool is_extreme = node.Is("prim::max") || node.Is("prim::min");
    return is_extreme ? Chain(builder, node.name(), items, {}) : nullptr;
  }
  if (node.Is(kWithItem) || node.Is(kWithoutItem)) {
    const std::optional<size_t> position = Position(*second, items.size());
    if (!position) return nullptr;
    items.erase(items.begin() + *position);
    if (node.Is(kWithItem)) items.insert(items.begin() + *position, &node.input(2));
    return rebuilt();
  }
  if (node.Is("aten::slice")) {
    const std::optional<Values> picked = SliceItems(items, node);
    return picked ? &MakeContainer(builder, kListConstruct, *picked, type) : nullptr;
  }
  if (const auto times = ConstantInt(*second); times && node.Is("aten::mul")) {
    if (*times > kMaxRepeats || std::ssize(items) > kMaxRepeats) return nullptr;
    const Values once = std::exchange(items, {});
    for (int64_t i = 0; i < *times; ++i) items.insert(items.end(), once.begin(), once.end());
    return rebuilt();
  }
  if (node.Is("aten::__contains__") && !HoldsTensors(second->type())) {
    for (Value*& item : items) item = &Make(builder, "aten::eq", {item, second}, type);
    return Chain(builder, "aten::__or__", items, false);
  }
  const Node* other = Built(*second, kListConstruct);
  if (other == nullptr) return nullptr;
  if (node.Is("aten::add")) {
    for (Value* item : other->inputs()) items.push_back(item);
    return rebuilt();
  }
  const bool is_equal = node.Is("aten::eq");
  if ((!is_equal && !node.Is("aten::ne")) || HoldsTensors(second->type())) return nullptr;
  if (items.size() != other->num_inputs()) return &MakeConstant(builder, !is_equal);
  for (size_t i = 0; i < items.size(); ++i) {
    items[i] = &Make(builder, node.name(), {items[i], other->input(i)}, type);
  }
  return Chain(builder, is_equal ? "aten::__and__" : "aten::__or__", items, is_equal);
}

bool PythonFolder::Unroll(Node& loop, int64_t limit) {
  const Block& body = loop.child();
  const std::optional<int64_t> trips = ConstantInt(loop.input(0));
  if (!trips || *trips > limit || ConstantBool(loop.input(1)) != true ||
      ConstantBool(body.result(0)) != true) {
    return false;
  }
  const int64_t cost = std::ssize(body.Walk().ToVector()) * *trips;
  if (cost > unrolling_budget_) return false;
  unrolling_budget_ -= cost;

  Builder builder = Builder::Before(loop);
  Values carried = loop.inputs().ToVector();
  carried.erase(carried.begin(), carried.begin() + 2);
  for (int64_t trip = 0; trip < *trips; ++trip) {
    ValueMap map;
    map.Set(body.argument(0), &MakeConstant(builder, trip));
    for (size_t i = 0; i < carried.size(); ++i) map.Set(body.argument(i + 1), carried[i]);
    for (const Node* node = body.first(); node != nullptr; node = node->next()) {
      Clone(*node, builder, map);
    }
    for (size_t i = 0; i < carried.size(); ++i) carried[i] = map(&body.result(i + 1));
  }
  loop.ReplaceWith(carried);
  return true;
}

bool PythonFolder::FoldLoop(Node& loop) {
  if (ConstantInt(loop.input(0)).value_or(1) <= 0 || ConstantBool(loop.input(1)) == false) {
    const Values inputs = loop.inputs().ToVector();
    loop.ReplaceWith(std::span(inputs).subspan(2));
    return true;
  }
  if (!ConstantInt(loop.input(0))) return false;
  bool makes_tensors = false;
  bool steps_through_list = false;
  for (const Node& node : loop.child().Walk()) {
    for (const Value& output : node.outputs()) makes_tensors |= HoldsTensors(output.type());
    steps_through_list |= node.Is(kGetItem) && &node.input(1) == &loop.child().argument(0) &&
                          node.input().ProducedBy(kListConstruct) != nullptr;
  }
  if (!makes_tensors || steps_through_list) return Unroll(loop, kMaxPythonTrips);
  const auto is_known_list = [](const Value* input) {
    return input->ProducedBy(kListConstruct) != nullptr;
  };
  return std::ranges::any_of(loop.inputs(), is_known_list) && Unroll(loop, kMaxGrowingTrips);
}

bool PythonFolder::Fold(Node& node) {
  const std::string_view domain = node.name().domain();
  if (domain != "prim" && domain != "aten" && domain != "torch") return false;
  if (node.Is(kIf)) return FoldIf(node);
  if (node.Is(kLoop)) return FoldLoop(node);
  if (node.Is(kTupleUnpack)) return Unpack(node, node.input().ProducedBy(kTupleConstruct));
  if (node.Is(kListUnpack)) return Unpack(node, Built(node.input(), kListConstruct));
  if (node.Is(kCreateObject)) return EraseGradMode(node);
  if (node.Is(kConstantChunk)) {
    ExpandConstantChunk(node);
    return true;
  }
  if (node.Is(kWarn) || node.Is(kPrint)) {
    node.Erase();
    return true;
  }
  if (node.Is(kRaise)) SimplifyRaise(node);
  if (node.num_outputs() != 1 || !node.op().is_known || node.def().written_inputs != 0)
    return false;
  if (node.Is(kTupleConstruct) || node.Is(kListConstruct) || node.Is(kDictConstruct)) {
    FitContainerType(node);
    return false;
  }

  Builder builder = Builder::Before(node);
  const Value* first = node.optional_input(0);
  Attribute constant = EvaluateScalars(node);
  if (has_quantized_tensors_ && node.Is("prim::is_quantized")) return false;
  if (constant.is_null()) constant = AnswerAboutRuntime(node.name());
  Value* result = nullptr;
  if (!constant.is_null()) {
    result = &MakeConstant(builder, constant);
  } else if (first == nullptr) {
    if (node.Is("aten::dict")) result = &Make(builder, kDictConstruct, {}, node.output().type());
  } else if (node.Is(kIs) || node.Is(kIsNot)) {
    result = FoldIs(node, builder);
  } else if (node.Is(kFormat)) {
    result = FoldFormat(node, builder);
  } else if (node.Is(kUncheckedCast) || node.name().name().ends_with("unwrap_optional")) {
    result = FoldCast(node, builder);
  } else if (node.Is(kIsInstance)) {
    result = FoldIsInstance(node, builder);
  } else if (const auto is_there = ConstantBool(*first); is_there && node.Is(kMaybe)) {
    result = *is_there ? &node.input(1) : &MakeConstant(builder, Attribute::None());
  } else if (const Node* tuple = first->ProducedBy(kTupleConstruct)) {
    result = FoldTuple(node, *tuple, builder);
  } else if (const Node* list = Built(*first, kListConstruct)) {
    result = FoldList(node, *list, builder);
  } else if (const Node* dict = Built(*first, kDictConstruct)) {
    result = FoldDict(node, *dict, builder);
  }
  if (result == nullptr) return false;
  node.ReplaceWith({result});
  return true;
}

void PythonFolder::FoldAll(Block& block) {
  VisitWithReplacements(block, [&](Node& node) {
    if (Fold(node)) return true;
    for (Block& child : node.children()) FoldAll(child);
    return node.Is(kIf) && FoldIf(node);
  });
}

}  // namespace tenon::torch

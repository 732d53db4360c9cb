#include <absl/strings/str_cat.h>

#include <algorithm>

#include "lib/torch/traits.h"
#include "tenon/ir/loop_def.h"
#include "tenon/shape/inference.h"
#include "tenon/torch/operators.h"

namespace tenon::torch {
namespace {

constexpr uint32_t kAllInputs = ~uint32_t{0};
constexpr size_t kMany = Arity::kMany;

constexpr std::string_view kViews[] = {
    "alias",     "as_strided",   "broadcast_to", "chunk",
    "data",      "detach",       "diagonal",     "expand",
    "expand_as", "lift_fresh",   "mH",           "mT",
    "meshgrid",  "movedim",      "narrow",       "numpy_T",
    "permute",   "resolve_conj", "resolve_neg",  "select",
    "slice",     "split",        "squeeze",      "split_with_sizes",
    "t",         "tensor_split", "transpose",    "unbind",
    "unflatten", "unfold",       "unsqueeze",    "view",
    "view_as",   "unsafe_chunk", "unsafe_split", "broadcast_tensors"};

constexpr std::string_view kViewsOrCopies[] = {"alpha_dropout",
                                               "as_tensor",
                                               "contiguous",
                                               "cpu",
                                               "cuda",
                                               "dropout",
                                               "einsum",
                                               "feature_alpha_dropout",
                                               "feature_dropout",
                                               "flatten",
                                               "ravel",
                                               "reshape",
                                               "reshape_as",
                                               "to",
                                               "type_as"};

// Methods of lists and dicts that change their first operand.
constexpr std::string_view kContainerWrites[] = {"append", "extend",  "insert",  "pop",
                                                 "clear",  "reverse", "remove",  "_set_item",
                                                 "Delete", "update",  "popitem", "setdefault"};

bool Contains(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

void RequireKind(const Value& value, TypeKind kind, std::string_view what, Checker& checker) {
  if (Agree(value.type(), value.module().context().SimpleType(kind))) return;
  checker
      .Fail(absl::StrCat(what, " must be ", kind == TypeKind::kBool ? "a bool" : "an int",
                         ", but is ", ToString(value.type())))
      .About(value);
}

OpDef IfOperator() {
  OpDef def{.inputs = {1, 1}};
  def.block_signature = [](const Node&) {
    return BlockSignature{.blocks = 2, .leading_inputs = 1};
  };
  def.verify = [](const Node& node, Checker& checker) {
    RequireKind(node.input(), TypeKind::kBool, "the condition of prim::If", checker);
  };
  def.taken_block = [](const Node& node) -> std::optional<size_t> {
    const Attribute* condition = node.input().constant();
    if (condition == nullptr || condition->kind() != AttributeKind::kBool) return std::nullopt;
    return condition->AsBool() ? 0 : 1;
  };
  return def;
}

LoopDef TripsOfLoop() {
  LoopDef def{.condition = LoopDef::Condition{.input = 1, .result = 0}};
  // A `while` loop has the largest int, which is kNoLimit.
  def.max_trips = [](const Node& loop) -> std::optional<int64_t> {
    const Attribute* count = loop.input(0).constant();
    if (count == nullptr || count->kind() != AttributeKind::kInt) return std::nullopt;
    return std::max<int64_t>(count->AsInt(), 0);
  };
  def.argument = [](const Node&, Builder& builder, size_t, const Trip& trip) -> Value* {
    return builder.Emit(kConstant, {}, {{"value", trip.index}});
  };
  def.cannot_fail = [](const Node& node) {
    return node.Is(kTupleConstruct) || node.Is(kListConstruct);
  };
  return def;
}

OpDef LoopOperator() {
  OpDef def{.inputs = {2, kMany}, .loop = std::make_shared<const LoopDef>(TripsOfLoop())};
  def.block_signature = [](const Node&) {
    return BlockSignature{
        .is_loop = true, .leading_inputs = 2, .leading_arguments = 1, .leading_results = 1};
  };
  def.verify = [](const Node& node, Checker& checker) {
    RequireKind(node.input(0), TypeKind::kInt, "the trip count of prim::Loop", checker);
    RequireKind(node.input(1), TypeKind::kBool, "the condition of prim::Loop", checker);
    RequireKind(node.child().result(0), TypeKind::kBool, "the first result of a loop's body",
                checker);
    if (node.num_outputs() + 2 != node.num_inputs()) {
      checker.Fail(absl::StrCat("prim::Loop must have an output for each of the ",
                                node.num_inputs() - 2, " values that it carries, but has ",
                                node.num_outputs()));
    }
  };
  return def;
}

// Tracing may record the body of an autograd.Function as a block.
OpDef PythonOperator() {
  OpDef def{.effects = Effects::kObservable, .aliased_inputs = kAllInputs};
  def.block_signature = [](const Node& node) {
    const bool has_body = node.num_blocks() > 0;
    return BlockSignature{.blocks = has_body ? 1U : 0U,
                          .leading_inputs = has_body ? 0 : node.num_inputs(),
                          .passed = has_body ? node.num_inputs() : 0,
                          .fixed_yields = true};
  };
  return def;
}

OpDef AttributeOperator(OpDef def) {
  def.verify = [](const Node& node, Checker& checker) {
    const Attribute* name = node.FindAttribute("name");
    if (name == nullptr || name->kind() != AttributeKind::kString) {
      checker.Fail(absl::StrCat(ToString(node.name()), " needs the string attribute 'name'"));
    }
  };
  return def;
}

// TorchScript passes None where ONNX leaves an operand out.
OpDef WithAllOperands(OpDef def) {
  def.verify = [verify = std::move(def.verify)](const Node& node, Checker& checker) {
    if (std::ranges::count(node.inputs(), nullptr) != 0) {
      checker.Fail("missing-operand", ToString(node.name()) + " has an absent operand");
    } else if (verify) {
      verify(node, checker);
    }
  };
  return def;
}

void VerifyConstant(const Node& node, Checker& checker) {
  const Attribute* value = node.output().constant();
  if (value == nullptr) {
    checker.Fail("attribute", "prim::Constant needs the attribute 'value'");
  } else if (value->kind() == AttributeKind::kInt &&
             node.output().type().kind() == TypeKind::kBool) {
    // The reader turns TorchScript's 0 and 1 into these, and the passes count on it.
    checker.Fail("attribute", "a prim::Constant of type bool is true or false, not a number");
  }
}

void VerifyListUnpack(const Node& node, Checker& checker) {
  const Type list = node.input().type();
  if (list.kind() != TypeKind::kList) return;
  for (const Value& item : node.outputs()) {
    if (Agree(item.type().WithoutShape(), list.part(0).WithoutShape())) continue;
    checker.Fail(absl::StrCat(ToString(list), " holds no item of type ", ToString(item.type())))
        .About(item);
  }
}

// An operator whose results may be, or may hold, any of its operands.
OpDef Holder(Arity inputs, Arity outputs = {1, 1}, Role role = Role::kNone) {
  return {.inputs = inputs, .outputs = outputs, .role = role, .aliased_inputs = kAllInputs};
}

std::optional<OpDef> ResolveWrite(const OpName& name, int64_t /*version*/) {
  if (name.domain() != "aten") return std::nullopt;
  const bool on_container = Contains(kContainerWrites, name.name());
  if (!on_container && !OutOfPlaceName(name)) return std::nullopt;
  // `list += other` is aten::add_, and keeps the items of `other`.
  return WithAllOperands(
      {.inputs = {1, kMany},
       .effects = Effects::kObservable,
       .written_inputs = 1,
       .aliased_inputs = on_container || name.name() == "add_" ? kAllInputs : 1});
}

}  // namespace

Aliasing AliasingOf(const OpName& op) {
  if (Contains(kViews, op.name())) return Aliasing::kView;
  return Contains(kViewsOrCopies, op.name()) ? Aliasing::kViewOrCopy : Aliasing::kFresh;
}

std::optional<std::string> OutOfPlaceName(const OpName& op) {
  const std::string_view name = op.name();
  if (op.domain() != "aten" || name.size() < 2 || !name.ends_with('_')) return std::nullopt;
  if (!name.ends_with("__")) return absl::StrCat("aten::", name.substr(0, name.size() - 1));
  constexpr std::string_view kAssignments[] = {"__iand__", "__ior__", "__ixor__", "__ilshift__",
                                               "__irshift__"};
  if (Contains(kAssignments, name)) return absl::StrCat("aten::__", name.substr(3));
  return std::nullopt;
}

bool FitsOperands(const Node& node, std::string_view operands) {
  if (node.num_inputs() > operands.size()) return false;
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    const Value* operand = node.input_slot(i);
    if (operand == nullptr) return false;
    // PyTorch's exporter writes numbers as tensors of rank 0.
    const Type type = operand->type();
    if (operands[i] != 'T' && type.is_tensor() && !(type.has_rank() && type.rank() == 0))
      return false;
  }
  return true;
}

OpDef FunctionalOperator(const OpName& op, std::string_view operands, Effects effects) {
  OpDef def{.outputs = {1, kMany}, .effects = effects};
  AddTraits(op, def);
  // On lists, these give a new list of the same items.
  constexpr std::string_view kListCopies[] = {"add", "mul", "list", "copy"};
  if (AliasingOf(op) != Aliasing::kFresh || Contains(kListCopies, op.name())) {
    def.aliased_inputs = op.name() == "add" || op.name() == "einsum" ? 3 : 1;
  }
  def.effects_of = [operands = std::string(operands), effects](const Node& node) {
    return FitsOperands(node, operands) ? effects : Effects::kObservable;
  };
  return WithAllOperands(std::move(def));
}

void RegisterDialect(Registry& registry) {
  const auto add = [&](const OpName& name, OpDef def,
                       void (*verify)(const Node&, Checker&) = nullptr) {
    if (verify != nullptr) def.verify = verify;
    registry.AddOperator(name, WithAllOperands(std::move(def)));
  };
  add(kConstant, {.inputs = {0, 0}, .outputs = {1, 1}, .role = Role::kConstant}, VerifyConstant);
  add(kOmittedConstant, {.inputs = {0, 0}, .outputs = {1, 1}});
  add(kUninitialized, {.inputs = {0, 0}, .outputs = {1, 1}, .effects = Effects::kRandom});
  add(kIf, IfOperator());
  add(kLoop, LoopOperator());
  add(kPythonOp, PythonOperator());
  add(kGetAttr, AttributeOperator(Holder({1, 1})));
  add(kSetAttr, AttributeOperator({.inputs = {2, 2},
                                   .outputs = {0, 0},
                                   .effects = Effects::kObservable,
                                   .written_inputs = 1,
                                   .aliased_inputs = kAllInputs}));
  for (const OpName name : {kRaise, OpName("prim::Print"), OpName("aten::warn")}) {
    add(name, {.outputs = {0, 0}, .effects = Effects::kObservable});
  }

  add(kTupleConstruct, Holder({0, kMany}, {1, 1}, Role::kTuplePack));
  add(kTupleUnpack, Holder({1, 1}, {0, kMany}, Role::kTupleUnpack));
  add(kTupleIndex, Holder({1, 2}, {1, 1}, Role::kTupleGet));
  add(kListConstruct, Holder({0, kMany}, {1, 1}, Role::kListPack));
  add(kDictConstruct, Holder({0, kMany}, {1, 1}, Role::kDictPack));
  add(kListUnpack, Holder({1, 1}, {0, kMany}), VerifyListUnpack);
  add(kWithItem, Holder({3, 3}));
  add("aten::get", Holder({2, 3}));
  for (const OpName name : {kGetItem, kWithoutItem, kMaybe}) add(name, Holder({2, 2}));
  for (const OpName name :
       {"prim::unchecked_cast", "prim::unchecked_unwrap_optional", "aten::_unwrap_optional",
        "prim::TupleSlice", "aten::keys", "aten::values", "aten::items"}) {
    add(name, Holder({1, 1}));
  }

  // Questions about Python values, which only folding answers.
  for (const OpName name : {"aten::__is__", "aten::__isnot__"}) {
    add(name, {.inputs = {2, 2}, .outputs = {1, 1}});
  }
  for (const OpName name : {"prim::isinstance",
                            "prim::type",
                            "prim::name",
                            "aten::str",
                            "aten::format",
                            "aten::device",
                            "aten::is_scripting",
                            "aten::is_grad_enabled",
                            "aten::is_autocast_enabled",
                            "aten::is_autocast_cpu_enabled",
                            "aten::has_torch_function",
                            "prim::device",
                            "prim::layout",
                            "prim::requires_grad",
                            "prim::is_cpu",
                            "prim::is_cuda",
                            "prim::is_nested",
                            "prim::is_sparse",
                            "prim::is_quantized",
                            "prim::is_meta",
                            "prim::CreateObject"}) {
    add(name, {.outputs = {1, 1}});
  }
  add("aten::dict", Holder({0, 1}));
  registry.AddOperatorResolver(ResolveWrite);
}

}  // namespace tenon::torch

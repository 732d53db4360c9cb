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

// Views that their signatures do not mark as such.
constexpr std::string_view kUnmarkedViews[] = {"broadcast_tensors", "meshgrid", "unsafe_chunk",
                                               "unsafe_split", "unsafe_split_with_sizes"};

// A signature marks these as it marks a view, or not at all.
// clang-format off
constexpr std::string_view kViewsOrCopies[] = {
    "_autocast_to_full_precision", "_autocast_to_reduced_precision", "alpha_dropout", "as_tensor",
    "atleast_1d", "atleast_2d", "atleast_3d", "cartesian_prod", "coalesce", "conj_physical",
    "contiguous", "cpu", "cuda", "dropout", "einsum", "feature_alpha_dropout", "feature_dropout",
    "flatten", "pin_memory", "ravel", "reshape", "reshape_as", "resolve_conj", "resolve_neg",
    "sum_to_size", "to", "to_dense", "type_as"};
// clang-format on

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

bool IsOneTensor(const Argument& argument) {
  return argument.kind == Argument::Kind::kTensor && !argument.is_list;
}

// Bit i: a result may share memory with argument i.
uint32_t MarkedAliases(const Signature& signature) {
  uint32_t inputs = 0;
  if (signature.writes() ||
      std::ranges::all_of(signature.results, &std::string::empty, &Argument::alias)) {
    return inputs;
  }
  for (size_t i = 0; i < signature.arguments.size(); ++i) {
    if (!signature.arguments[i].alias.empty()) inputs |= 1U << std::min<size_t>(i, 31);
  }
  return inputs;
}

// `dict.update` claims to write to the other dict too.
bool WritesOnlyFirst(const Signature* signature) {
  const std::span<const Argument> arguments = signature->arguments;
  return !arguments.empty() && arguments[0].is_written &&
         std::ranges::none_of(arguments.subspan(1), [](const Argument& other) {
           return other.is_written && other.kind == Argument::Kind::kTensor;
         });
}

// In-place operators, and the methods of lists and dicts that change them.
std::optional<OpDef> ResolveWrite(const Signatures& signatures, const OpName& op) {
  if (op.domain().empty()) return std::nullopt;
  const std::vector<const Signature*> overloads = signatures.Overloads(op);
  // The name tells for an operator of another version of PyTorch, or one that changes only a flag.
  const bool is_named_so =
      op.domain() == "aten" && op.name().ends_with('_') && !op.name().ends_with("__");
  if (!is_named_so && (overloads.empty() || !std::ranges::all_of(overloads, WritesOnlyFirst))) {
    return std::nullopt;
  }
  // `list += other` is aten::add_, and keeps the items of `other`.
  const bool on_container = std::ranges::any_of(overloads, [](const Signature* overload) {
    return !overload->arguments.empty() && !IsOneTensor(overload->arguments[0]);
  });
  return WithAllOperands({.inputs = {1, kMany},
                          .effects = Effects::kObservable,
                          .written_inputs = 1,
                          .aliased_inputs = on_container ? kAllInputs : 1});
}

}  // namespace

Aliasing AliasingOf(const Signatures& signatures, const OpName& op) {
  const bool is_own = op.domain() == "aten" || op.domain() == "prim";
  if (is_own && Contains(kViewsOrCopies, op.name())) return Aliasing::kViewOrCopy;
  if (is_own && Contains(kUnmarkedViews, op.name())) return Aliasing::kView;
  for (const Signature* overload : signatures.Overloads(op)) {
    if ((MarkedAliases(*overload) & 1U) == 0 || !IsOneTensor(overload->arguments[0])) continue;
    return is_own ? Aliasing::kView : Aliasing::kViewOrCopy;
  }
  return Aliasing::kFresh;
}

Aliasing AliasingOf(const Node& node) { return AliasingOf(Signatures::Of(node), node.name()); }

std::optional<std::string> OutOfPlaceName(const Node& node) {
  const std::string_view name = node.name().name();
  if (node.def().written_inputs == 0 || name.size() < 2 || !name.ends_with('_'))
    return std::nullopt;
  if (name.starts_with("__i")) return absl::StrCat(node.name().domain(), "::__", name.substr(3));
  return absl::StrCat(node.name().domain(), "::", name.substr(0, name.size() - 1));
}

OpDef FunctionalOperator(const Signatures& signatures, const OpName& op, Effects effects) {
  OpDef def{.outputs = {1, kMany}, .effects = effects};
  AddTraits(op, def);
  for (const Signature* overload : signatures.Overloads(op)) {
    def.aliased_inputs |= MarkedAliases(*overload);
  }
  // On lists, these give a new list of the same items.
  constexpr std::string_view kListCopies[] = {"add", "mul", "list", "copy"};
  if (AliasingOf(signatures, op) != Aliasing::kFresh || Contains(kListCopies, op.name())) {
    def.aliased_inputs |= op.name() == "add" || op.name() == "einsum" ? 3 : 1;
  }
  def.effects_of = [&signatures, effects](const Node& node) {
    const Signature* overload = signatures.Resolve(node);
    return overload != nullptr && !overload->writes() ? effects : Effects::kObservable;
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
  registry.AddOperatorResolver([&signatures = Signatures::Of(registry)](const OpName& op, int64_t) {
    return ResolveWrite(signatures, op);
  });
}

}  // namespace tenon::torch

#include "tenon/ir/control_flow.h"

#include <algorithm>

#include "passes/torch/lowering/checks.h"
#include "passes/torch/lowering/complex.h"
#include "passes/torch/lowering/converter.h"
#include "tenon/ir/clone.h"
#include "tenon/ir/journal.h"

namespace tenon::torch {
namespace {

using Values = std::vector<Value*>;

// A loop that ONNX cannot express may still convert as copies of its body.
constexpr int64_t kMaxUnrolledTrips = 64;

bool IsEmptyTensorList(const Value& value) {
  const Node* list = value.ProducedBy(kListConstruct);
  return list != nullptr && list->num_inputs() == 0 && !IsNumber(value.type().part(0));
}

// The type that a value has turned out to have. Untyped if any will do.
Type ActualType(const Value& value) {
  if (value.ProducedBy(kUninitialized) != nullptr || IsEmptyTensorList(value)) return {};
  const Node* list = value.ProducedBy(kListConstruct);
  if (list == nullptr || list->num_inputs() == 0) return value.type();
  Type item = list->input().type();
  for (const Value* each : list->inputs()) item = Join(item, each->type());
  return value.module().context().ListType(item);
}

Type JoinActual(Type a, Type b) { return a.is_unknown() ? b : b.is_unknown() ? a : Join(a, b); }

// For a slot that no path gives a real value.
Type OrDeclared(Type actual, Type declared) {
  if (!actual.is_unknown()) return actual;
  const Type item = IsList(declared) ? declared.part(0) : declared;
  if (!item.is_tensor() || item.element_type() != ElementType::kUnknown) return declared;
  const Type floats = item.WithElementType(ElementType::kFloat32);
  return IsList(declared) ? floats.context().ListType(floats) : floats;
}

bool CanCarry(Type type) {
  const Type item = IsList(type) ? type.part(0) : type;
  return item.is_tensor() ? item.element_type() != ElementType::kUnknown
                          : IsNumber(item) && item.kind() != TypeKind::kNumber;
}

std::string CannotCarry(Type a, Type b) {
  return absl::StrCat("ONNX cannot choose between ", ToString(a), " and ", ToString(b),
                      " at run time");
}

// What stands for `value` in a slot of `type`. A value that is never read becomes an empty tensor.
Value& Carry(Builder& builder, Value& value, Type type) {
  Require(OnnxType(type).is_tensor() || builder.graph().opset("") >= 13,
          "a list of tensors whose length is unknown needs opset 13 here");
  if (!ActualType(value).is_unknown()) return *ToOnnxPort(builder, value).value();
  if (IsList(type)) return *ToOnnx(builder, Make(builder, kListConstruct, {}, type)).value();
  const Type tensor = OnnxType(type);
  Shape shape;
  for (const Dim dim : tensor.has_rank() ? tensor.dims() : std::span<const Dim>()) {
    shape.push_back(dim.is_number() ? dim.number() : 0);
  }
  const Expr zero(builder,
                  *builder.Constant(Tensor::FromInts(tensor.element_type(), {}, Shape{0})));
  return *zero.Fill(zero.Ints(shape)).value();
}

bool Raises(const Block& block) {
  for (const Node& node : block.nodes()) {
    if (node.Is(kRaise)) return true;
  }
  return false;
}

void EraseUnused(Block& block) {
  for (Node* node = block.last(); node != nullptr;) {
    Node& current = *std::exchange(node, node->previous());
    if (!current.has_uses() && current.effects() != Effects::kObservable) current.Erase();
  }
}

}  // namespace

Type OnnxType(Type python_type) {
  if (python_type.is_unknown()) return python_type;
  Context& context = python_type.context();
  if (IsNumber(python_type)) return context.TensorType(ElementTypeOfNumber(python_type), Shape{});
  if (python_type.is_tensor() && IsComplex(python_type.element_type())) {
    const Type parts = python_type.WithElementType(PartType(python_type.element_type()));
    if (!parts.has_rank()) return parts;
    std::vector<Dim> dims(parts.dims().begin(), parts.dims().end());
    dims.emplace_back(2);
    return parts.WithDims(dims);
  }
  if (!IsList(python_type) || !IsNumber(python_type.part(0))) return python_type;
  return context.TensorType(ElementTypeOfNumber(python_type.part(0)), {Dim()});
}

void Converter::LowerBlock(Block& block) {
  VisitWithReplacements(block, [&](Node& node) { return !IsOnnx(node) && Lower(node, *facts_); });
}

void Converter::RequireLowered(Block& block) const {
  EraseUnused(block);
  for (const Node& node : block.nodes()) {
    if (IsOnnx(node) || ReasonFor(node).empty()) continue;
    Refuse(absl::StrCat(ToString(node.name()), " at ", ToString(node.location()), ": ",
                        ReasonFor(node)));
  }
  for (const Node& node : block.nodes()) {
    if (!IsOnnx(node)) Refuse(node.Is(kRaise) ? "it always raises an exception" : "");
  }
}

bool Converter::AssumeNoRaise(Node& branch) {
  const bool then_raises = Raises(branch.child(0));
  if (!then_raises && !Raises(branch.child(1))) return false;
  warnings_.Add(branch, "torch-check-dropped",
                "ONNX cannot raise, so a check on the inputs is left out");
  branch.ReplaceWith(SpliceBlock(branch, then_raises ? 1 : 0, {}));
  return true;
}

void Converter::LowerIf(Node& node) {
  if (AssumeNoRaise(node)) return;
  Builder builder = Builder::Before(node);
  const Expr condition = ToOnnx(builder, node.input());
  for (Block& block : node.children()) LowerBlock(block);
  if (AssumeNoRaise(node)) return;
  folder_.Fold(node);

  std::vector<Value*> outputs;
  std::vector<Type> types;
  std::vector<Type> onnx_types;
  for (Value& output : node.outputs()) {
    const Type first = ActualType(node.child(0).result(output.index()));
    const Type second = ActualType(node.child(1).result(output.index()));
    const Type type = OrDeclared(JoinActual(first, second), output.type());
    if (!output.has_uses()) continue;
    if (first.is_unknown() && second.is_unknown()) {
      const OpName& op = IsList(type) ? kListConstruct : kUninitialized;
      output.ReplaceAllUsesWith(Make(builder, op, {}, output.type()));
      continue;
    }
    if (CanCarry(type)) {
      outputs.push_back(&output);
      types.push_back(type);
      onnx_types.push_back(OnnxType(type));
      continue;
    }
    // An untyped tensor is the result of a node that was refused, which tells the user more.
    for (const Type side : {first, second}) {
      if (side.is_tensor() && !CanCarry(side)) Refuse("");
    }
    Value& undecided = Make(builder, kUndecided, {}, output.type());
    reasons_[undecided.producer()->id()] = CannotCarry(first, second);
    output.ReplaceAllUsesWith(undecided);
  }
  if (outputs.empty() && node.effects() != Effects::kObservable) return node.Erase();

  Node& lowered = builder.Create(onnx::kIf, {condition.value()}, {}, onnx_types);
  for (size_t side = 0; side < 2; ++side) {
    Block& from = node.child(side);
    Block& to = lowered.AppendBlock(side == 0 ? "then_branch" : "else_branch");
    while (Node* inner = from.first()) inner->MoveBefore(to.boundary());
    Builder at_end = Builder::AtEnd(to);
    at_end.set_location_from(node);
    for (size_t i = 0; i < outputs.size(); ++i) {
      to.AppendResult(Carry(at_end, from.result(outputs[i]->index()), types[i]));
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    lowered.output(i).SetName(outputs[i]->name());
    outputs[i]->ReplaceAllUsesWith(FromOnnx({builder, lowered.output(i)}, types[i]));
  }
  node.Erase();
  for (Block& block : lowered.children()) RequireLowered(block);
}

// An ONNX Loop with no operands yet, whose body is lowered for arguments of `types` and returns
// Python values. For the first trip, the body reads the initial values instead.
Node& Converter::TryLoop(Node& node, const std::vector<size_t>& lanes,
                         const std::vector<Type>& types, bool is_first_trip) {
  Require(--trials_left_ > 0, "the types in its nested loops take too long to settle");
  const Block& from = node.child();
  Node& loop = Builder::Before(node).Create(onnx::kLoop, {}, {}, std::vector<Type>());
  Block& body = loop.AppendBlock("body");
  Builder builder = Builder::AtEnd(body);
  builder.set_location_from(node);
  ValueMap map;
  const auto add_argument = [&](Type type) {
    return &FromOnnx({builder, body.AppendArgument(OnnxType(type))}, type);
  };
  map.Set(from.argument(0), add_argument(builder.context().SimpleType(TypeKind::kInt)));
  add_argument(builder.context().SimpleType(TypeKind::kBool));
  for (const Value& output : node.outputs()) {
    map.Set(from.argument(output.index() + 1), &node.input(output.index() + 2));
  }
  for (size_t i = 0; i < lanes.size() && !is_first_trip; ++i) {
    map.Set(from.argument(lanes[i] + 1), add_argument(types[i]));
  }
  for (const Node& inner : from.nodes()) Clone(inner, builder, map);
  body.AppendResult(*map(&from.result(0)));
  for (const size_t lane : lanes) body.AppendResult(*map(&from.result(lane + 1)));
  LowerBlock(body);
  return loop;
}

void Converter::LowerLoop(Node& node) {
  Builder builder = Builder::Before(node);
  Values inputs = {ToOnnx(builder, node.input(0)).value(), ToOnnx(builder, node.input(1)).value()};
  // Of the outputs that the body changes.
  std::vector<size_t> lanes;
  std::vector<Type> types;
  for (const Value& output : node.outputs()) {
    const size_t lane = output.index();
    if (&node.child().result(lane + 1) == &node.child().argument(lane + 1)) continue;
    lanes.push_back(lane);
    types.push_back(ActualType(node.input(lane + 2)));
  }
  if (std::ranges::any_of(types, &Type::is_unknown)) {
    Savepoint probe(node.module());
    const Block& body = TryLoop(node, lanes, types, /*is_first_trip=*/true).child();
    for (size_t i = 0; i < lanes.size(); ++i) {
      if (const Type next = ActualType(body.result(i + 1)); types[i].is_unknown()) {
        types[i] = OrDeclared(CanCarry(next) ? next : Type(), node.output(lanes[i]).type());
      }
    }
    probe.Rollback();
  }
  for (const Type type : types) {
    if (!CanCarry(type)) Refuse(HoldsTensors(type) ? "" : "ONNX cannot carry a " + ToString(type));
  }
  // The initial values come before the loop.
  for (size_t i = 0; i < lanes.size(); ++i) {
    inputs.push_back(&Carry(builder, node.input(lanes[i] + 2), types[i]));
  }
  Node* loop = nullptr;
  for (bool is_stable = false; !is_stable;) {
    Savepoint trial(node.module());
    loop = &TryLoop(node, lanes, types, /*is_first_trip=*/false);
    Block& body = loop->child();
    Builder at_end = Builder::AtEnd(body);
    at_end.set_location_from(node);
    is_stable = true;
    for (size_t i = 0; i < lanes.size(); ++i) {
      const Type next = ActualType(body.result(i + 1));
      const Type wider = JoinActual(types[i], next);
      if (!CanCarry(next) && !next.is_unknown()) RequireLowered(body);
      if (!CanCarry(wider)) Refuse(CannotCarry(types[i], next));
      is_stable &= std::exchange(types[i], wider) == wider;
      body.SetResult(i + 1, Carry(at_end, body.result(i + 1), wider));
    }
    body.SetResult(0, *ToOnnx(at_end, body.result(0)).value());
    if (!is_stable) trial.Rollback();
  }
  RequireLowered(loop->child());
  loop->SetInputs(inputs);

  Values results = node.inputs().ToVector();
  for (size_t i = 0; i < lanes.size(); ++i) {
    Value& output = loop->AppendOutput(OnnxType(types[i]));
    output.SetName(node.output(lanes[i]).name());
    results[lanes[i] + 2] = &FromOnnx({builder, output}, types[i]);
  }
  node.ReplaceWith(std::span(results).subspan(2));
  if (lanes.empty()) loop->Erase();
}

bool Converter::Dispatch(Node& node) {
  if (folder_.Fold(node)) return true;
  if (node.Is(kIf)) {
    LowerIf(node);
  } else if (node.Is(kPythonOp) && node.num_blocks() == 1) {
    node.ReplaceWith(SpliceBlock(node, 0, node.inputs()));
  } else if (node.Is(kAskSizes)) {
    AnswerSizes(node, answers_);
  } else if (node.Is(kLoop)) {
    Savepoint attempt(node.module());
    try {
      LowerLoop(node);
    } catch (const Refusal& refusal) {
      attempt.Rollback();
      if (*refusal.what() == '\0' || !folder_.Unroll(node, kMaxUnrolledTrips)) throw;
    }
  } else {
    LowerOperator(node);
  }
  return node.is_erased();
}

}  // namespace tenon::torch

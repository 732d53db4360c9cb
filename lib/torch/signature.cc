#include "tenon/torch/signature.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "tenon/ir/context.h"
#include "tenon/torch/dialect.h"

namespace tenon::torch {
namespace {

// Sorted by the operator's name.
constexpr std::string_view kPyTorchSignatures[] = {
#include "lib/torch/signatures.inc"
};

// What older versions of PyTorch print, where that is more than a later one's without its last
// arguments. Sorted too.
constexpr std::string_view kFormerSignatures[] = {
    "aten::unflatten.named(Tensor(a) self, int dim, int[] sizes, str[]? names) -> Tensor(a)",
    "prim::shape(Tensor self) -> int[]"};

std::string_view OperatorOfSignature(std::string_view text) {
  return text.substr(0, text.find_first_of(".("));
}

// How far an operand is from what an overload takes. The sum decides among overloads, and the
// lowering says what is wrong with an operand.
enum Misfit : int {
  kExact = 0,
  kConverted = 1,  // As PyTorch converts an int to a float.
  kDefaulted = 3,
  kAsTensor = 4,  // PyTorch's exporter writes numbers as tensors of rank 0.
  kMissing = 8,
  kOtherKind = 16,
  kNoFit = 1 << 16,
};

int MisfitOfItem(Argument::Kind kind, Type type) {
  using enum Argument::Kind;
  if (type.kind() == TypeKind::kOptional) type = type.part(0);
  if (kind == kAny || type.is_unknown()) return kConverted;
  const bool takes_int = kind == kInt || kind == kDtype || kind == kLayout || kind == kMemoryFormat;
  const bool takes_number = takes_int || kind == kScalar || kind == kFloat || kind == kBool;
  const auto as_number = [&](bool is_exact) {
    if (takes_number) return is_exact || kind == kScalar ? kExact : kConverted;
    return kind == kTensor ? kAsTensor : kOtherKind;
  };
  switch (type.kind()) {
    case TypeKind::kTensor:
      return kind == kTensor ? kExact : takes_number ? kAsTensor : kOtherKind;
    case TypeKind::kBool:
      return as_number(kind == kBool);
    case TypeKind::kInt:
      return as_number(takes_int);
    case TypeKind::kFloat:
      return as_number(kind == kFloat);
    case TypeKind::kNumber:
      return as_number(false);
    case TypeKind::kString:
      return kind == kString || kind == kDevice ? kExact : kOtherKind;
    case TypeKind::kNone:
      return kind == kTensor ? kConverted : kOtherKind;
    case TypeKind::kList:
      return kind == kOther ? kConverted : kOtherKind;
    default:
      return kind == kOther || kind == kDevice || kind == kGenerator ? kExact : kOtherKind;
  }
}

int MisfitOfOperand(const Argument& argument, const Value& operand) {
  Type type = operand.type();
  // No number is an `out`, even if it is written as a tensor.
  const bool is_number = type.is_tensor()
                             ? operand.constant() != nullptr && type.has_rank() && type.rank() == 0
                             : type.kind() >= TypeKind::kBool && type.kind() <= TypeKind::kNone;
  if (argument.is_written && is_number) return kNoFit;
  if (type.kind() == TypeKind::kOptional) type = type.part(0);
  if (type.kind() == TypeKind::kNone) return argument.is_optional ? kExact : kMissing;
  const bool takes_tensor =
      argument.kind == Argument::Kind::kTensor || argument.kind == Argument::Kind::kAny;
  if (type.is_tensor() && (argument.is_list || !takes_tensor) &&
      !(type.has_rank() && type.rank() == 0)) {
    return kNoFit;
  }
  if (!argument.is_list || type.is_unknown()) return MisfitOfItem(argument.kind, type);
  if (type.kind() == TypeKind::kList) return MisfitOfItem(argument.kind, type.part(0));
  return takes_tensor ? kOtherKind : kConverted + MisfitOfItem(argument.kind, type);
}

int MisfitOfNode(const Signature& signature, const Node& node) {
  const std::vector<Argument>& arguments = signature.arguments;
  if (node.num_inputs() > arguments.size() && !signature.is_variadic) return kNoFit;
  int sum = 0;
  for (size_t i = 0; i < arguments.size() && sum < kNoFit; ++i) {
    if (i < node.num_inputs()) {
      const Value* operand = node.input_slot(i);
      sum += operand != nullptr ? MisfitOfOperand(arguments[i], *operand) : kNoFit;
    } else if (arguments[i].is_written) {
      return kNoFit;
    } else {
      sum += arguments[i].default_value.is_null() ? kMissing : kDefaulted;
    }
  }
  return sum;
}

}  // namespace

std::optional<size_t> Signature::Position(std::string_view argument) const {
  const auto found = std::ranges::find(arguments, argument, &Argument::name);
  if (found == arguments.end()) return std::nullopt;
  return found - arguments.begin();
}

bool Signature::writes() const { return std::ranges::any_of(arguments, &Argument::is_written); }

Value* BuildDefault(Builder& builder, const Argument& argument) {
  const Attribute& value = argument.default_value;
  const auto constant = [&](const Attribute& item) -> Value* {
    return &builder.Create(kConstant, {}, {{"value", item}}, builder.context().TypeOf(item))
                .output();
  };
  if (value.is_null()) return nullptr;
  if (value.kind() != AttributeKind::kInts && value.kind() != AttributeKind::kFloats) {
    return constant(value);
  }
  const TypeKind kind = argument.kind == Argument::Kind::kBool    ? TypeKind::kBool
                        : argument.kind == Argument::Kind::kFloat ? TypeKind::kFloat
                                                                  : TypeKind::kInt;
  std::vector<Value*> items;
  if (value.kind() == AttributeKind::kFloats) {
    for (const double item : value.AsFloats()) items.push_back(constant(item));
  } else {
    for (const int64_t item : value.AsInts()) {
      items.push_back(constant(kind == TypeKind::kBool ? Attribute(item != 0) : Attribute(item)));
    }
  }
  Context& context = builder.context();
  const Type item_type = argument.kind == Argument::Kind::kTensor
                             ? context.TensorType(ElementType::kUnknown)
                         : items.empty() ? context.SimpleType(kind)
                                         : items[0]->type();
  return &builder.Create(kListConstruct, items, {}, context.ListType(item_type)).output();
}

struct Signatures::State {
  // Needs the mutex.
  std::vector<const Signature*>& OverloadsOf(const std::string& name) {
    const auto [entry, is_new] = by_name.try_emplace(name);
    if (!is_new) return entry->second;
    const auto parse = [&, &overloads = entry->second](const auto& texts) {
      for (const std::string_view text :
           std::ranges::equal_range(texts, std::string_view(name), {}, OperatorOfSignature)) {
        overloads.push_back(&parsed.emplace_back(ParseSignature(text).value()));
      }
    };
    parse(kPyTorchSignatures);
    parse(kFormerSignatures);
    return entry->second;
  }

  std::mutex mutex;
  std::deque<Signature> parsed;
  absl::flat_hash_map<std::string, std::vector<const Signature*>> by_name;
};

Signatures::Signatures() : state_(std::make_unique<State>()) {}
Signatures::~Signatures() = default;

const Signatures& Signatures::Of(const Node& node) {
  return Of(node.module().context().registry());
}

const Signature& Signatures::Add(std::string_view text, Caller at) {
  absl::StatusOr<Signature> signature = ParseSignature(text);
  if (!signature.ok()) throw IrError(std::string(signature.status().message()), at);
  const std::scoped_lock lock(state_->mutex);
  std::vector<const Signature*>& overloads = state_->OverloadsOf(signature->name);
  std::erase_if(overloads,
                [&](const Signature* old) { return old->overload == signature->overload; });
  return *overloads.emplace_back(&state_->parsed.emplace_back(*std::move(signature)));
}

std::vector<const Signature*> Signatures::Overloads(const OpName& op) const {
  if (op.domain().empty()) return {};
  const std::scoped_lock lock(state_->mutex);
  return state_->OverloadsOf(ToString(op));
}

const Signature* Signatures::Find(const OpName& op, std::string_view overload) const {
  for (const Signature* signature : Overloads(op)) {
    if (signature->overload == (overload == "default" ? "" : overload)) return signature;
  }
  return nullptr;
}

const Signature* Signatures::Resolve(const Node& node) const {
  const Signature* best = nullptr;
  int least = 2 * kNoFit;
  for (const Signature* overload : Overloads(node.name())) {
    // max(a, b) is max.other, and not max.unary_out.
    const int misfit = 2 * MisfitOfNode(*overload, node) + (overload->writes() ? 1 : 0);
    if (misfit >= least) continue;
    least = misfit;
    best = overload;
    if (least == 0) break;
  }
  return best;
}

}  // namespace tenon::torch

#include "lib/debug/explore/trial_inputs.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "lib/debug/explore/variant.h"
#include "tenon/ir/clone.h"
#include "tenon/onnx/ops.h"
#include "tenon/shape/inference.h"

namespace tenon::debug::explore {
namespace {

class SizeDrawer {
 public:
  SizeDrawer(Dice& dice, bool allows_empty, bool is_large)
      : dice_(dice), allows_empty_(allows_empty), is_large_(is_large) {
    // Axes of different names must often be equal.
    if (dice.OneIn(3)) common_ = Draw();
  }

  // The type with a number for each size.
  Type Fix(Type type) {
    if (type.kind() == TypeKind::kOptional) return Fix(type.part(0));
    if (type.kind() == TypeKind::kList) return type.context().ListType(Fix(type.part(0)));
    if (!type.is_tensor()) return type;
    std::vector<Dim> dims(type.has_rank() ? type.rank() : dice_.Between(0, 4));
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const Dim given = type.has_rank() ? type.dim(axis) : Dim();
      dims[axis] = given.is_unknown() ? Draw() : Substitute(given, [&](std::string_view symbol) {
        Dim& size = symbols_[symbol];
        if (size.is_unknown()) size = Draw();
        return size;
      });
    }
    return type.WithDims(dims);
  }

 private:
  Dim Draw() {
    if (common_.is_number() && !dice_.OneIn(8)) return common_;
    if (is_large_) return dice_.Between(4, 12);
    return allows_empty_ && dice_.OneIn(6) ? 0 : dice_.Pick({1, 1, 2, 2, 3, 3, 4, 6});
  }

  Dice& dice_;
  bool allows_empty_;
  bool is_large_;
  Dim common_;
  std::map<std::string_view, Dim> symbols_;
};

// Null for a type that has no made-up values.
Attribute DrawValue(Type type, Oddness oddness, Dice& dice) {
  const auto scalar = [&](ElementType element) { return DrawTensor(element, {}, oddness, dice); };
  switch (type.kind()) {
    case TypeKind::kBool:
      return dice.OneIn(2);
    case TypeKind::kInt:
      return scalar(ElementType::kInt64).IntAt(0);
    case TypeKind::kFloat:
    case TypeKind::kNumber:
      return scalar(ElementType::kFloat64).DoubleAt(0);
    case TypeKind::kList: {
      std::vector<Attribute> items(dice.Between(1, 3));
      for (Attribute& item : items) item = DrawValue(type.part(0), oddness, dice);
      return items[0].is_null() ? Attribute() : Attribute::List(std::move(items));
    }
    case TypeKind::kTensor: {
      const std::optional<Shape> shape = type.static_shape();
      const int64_t count = shape ? CountElements(*shape).value_or(-1) : -1;
      if (count < 0 || count > kMostElements) return {};
      if (type.element_type() == ElementType::kString) {
        std::vector<std::string> words(count);
        for (std::string& word : words) word = dice.Pick({"", "a", "B", "1"});
        return Tensor::Strings(*shape, std::move(words));
      }
      if (!HoldsNumbers(type.element_type())) return {};
      return DrawTensor(type.element_type(), *shape, oddness, dice);
    }
    default:
      return {};
  }
}

// The standard forbids it, but ONNX Runtime lets an empty operand of any shape pass, and may leave
// its part of the result unwritten.
bool ConcatenatesMisfits(const Node& node) {
  if (!node.Is(onnx::kConcat)) return false;
  const std::optional<Shape> first = node.input().type().static_shape();
  const auto axis =
      first ? onnx::NormalizeAxis(node.IntOr("axis", 0), std::ssize(*first)) : std::nullopt;
  return axis && std::ranges::any_of(node.inputs(), [&](const Value* input) {
           std::optional<Shape> shape = input->type().static_shape();
           if (shape && shape->size() == first->size()) (*shape)[*axis] = (*first)[*axis];
           return shape && shape != first;
         });
}

// Nor does it check a bias, and reads past the end of a short one.
bool HasMisfitBias(const Node& node) {
  if (!node.Is(onnx::kConv) && !node.Is(onnx::kConvTranspose)) return false;
  const Value* bias = node.optional_input(2);
  const Type result = node.output().type();
  if (bias == nullptr || !bias->type().has_rank() || !result.has_rank()) return false;
  return bias->type().rank() != 1 ||
         (result.rank() > 1 && ProvablyDifferent(bias->type().dim(0), result.dim(1)));
}

// Nor that there are as many values as keys.
bool HasMisfitValues(const Node& node) {
  if (!node.Is(onnx::kAttention) || node.optional_input(2) == nullptr) return false;
  const std::optional<Shape> keys = node.input(1).type().static_shape();
  const std::optional<Shape> values = node.input(2).type().static_shape();
  return keys && values && !keys->empty() && keys->size() == values->size() &&
         !std::equal(keys->begin(), keys->end() - 1, values->begin());
}

// Nor the weights of a recurrent layer.
bool HasMisfitGates(const Node& node) {
  const int64_t gates = node.Is(onnx::kLSTM)  ? 4
                        : node.Is(onnx::kGRU) ? 3
                        : node.Is(onnx::kRNN) ? 1
                                              : 0;
  if (gates == 0) return false;
  const std::optional<Shape> data = node.input().type().static_shape();
  const std::optional<Shape> forward = node.input(1).type().static_shape();
  const std::optional<Shape> back = node.input(2).type().static_shape();
  if (!data || !forward || !back || data->empty() || back->empty()) return false;
  const int64_t units = back->back();
  const int64_t ways = node.StringOr("direction", "") == "bidirectional" ? 2 : 1;
  return node.IntOr("hidden_size", units) != units || *back != Shape{ways, gates * units, units} ||
         *forward != Shape{ways, gates * units, data->back()};
}

// Nor, but on the last axis, that there is enough to reflect.
bool ReflectsTooFar(const Node& node) {
  if (!node.Is(onnx::kPad) || node.StringOr("mode", "") != "reflect") return false;
  const std::optional<Shape> shape = node.input().type().static_shape();
  const std::optional<Shape> pads = onnx::GetInts(node, "pads").value;
  if (!shape || !pads) return false;
  Shape all(shape->size());
  std::iota(all.begin(), all.end(), 0);
  const std::optional<Shape> axes = onnx::GetInts(node, "axes").Or(all);
  if (!axes || pads->size() != 2 * axes->size()) return false;
  for (size_t i = 0; i < axes->size(); ++i) {
    const auto axis = onnx::NormalizeAxis((*axes)[i], std::ssize(*shape));
    const auto [least, most] = std::minmax((*pads)[i], (*pads)[axes->size() + i]);
    if (axis && most > 0 && most >= (*shape)[*axis] + std::min<int64_t>(least, 0)) return true;
  }
  return false;
}

// A failed run costs an executor far more than this does.
Extent Foresee(const Module& module, const std::vector<Type>& types) {
  const std::unique_ptr<Module> copy = Clone(module);
  Graph& graph = copy->main();
  for (Value& argument : graph.arguments()) {
    if (argument.type().is_tensor()) argument.SetType(types[argument.index()]);
  }
  ShapeFacts facts;
  if (!InferShapes(graph, facts).empty()) return Extent::kUnfit;
  Extent extent = HasLoop(graph) ? Extent::kFollowsValues : Extent::kSmall;
  for (const Node& node : graph.Walk()) {
    if (ConcatenatesMisfits(node) || HasMisfitBias(node) || HasMisfitValues(node) ||
        HasMisfitGates(node) || ReflectsTooFar(node)) {
      return Extent::kUnfit;
    }
    for (const Value& output : node.outputs()) {
      if (!output.type().is_tensor()) continue;
      if (!output.type().static_shape()) extent = Extent::kFollowsValues;
      if (!output.type().has_rank()) continue;
      double count = 1;
      for (const Dim size : output.type().dims()) {
        if (size.is_number()) count *= std::max(1.0, static_cast<double>(size.number()));
      }
      if (count > kMostElements) return Extent::kUnfit;
    }
  }
  return extent;
}

}  // namespace

Extent InputDrawer::ExtentFor(const std::vector<Type>& types) {
  for (const auto& [known, extent] : foreseen_) {
    if (known == types) return extent;
  }
  return foreseen_.emplace_back(types, Foresee(module_, types)).second;
}

std::optional<Values> InputDrawer::Draw(Oddness oddness, Dice& dice) {
  const Graph& graph = module_.main();
  constexpr int kAttempts = 4;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    // Windows and constant indices need room.
    SizeDrawer sizes(dice, oddness != Oddness::kPositive,
                     attempt == kAttempts - 1 || dice.OneIn(8));
    std::vector<Type> types;
    bool is_static = true;
    for (const Value& argument : graph.arguments()) {
      is_static &= types.emplace_back(sizes.Fix(argument.type())) == argument.type();
    }
    const Extent extent = ExtentFor(types);
    if (extent == Extent::kUnfit && is_static) break;
    if (extent == Extent::kUnfit) continue;
    Values inputs;
    for (const Value& argument : graph.arguments()) {
      const Port& port = graph.input_ports()[argument.index()];
      const Type type = types[argument.index()];
      // A huge number may be taken for a size, or a number of trips.
      const Oddness most = extent == Extent::kSmall ? Oddness::kExtreme : Oddness::kSpecial;
      const bool takes_default = port.default_value.kind() == AttributeKind::kTensor &&
                                 Agree(module_.context().TypeOf(port.default_value), type) &&
                                 oddness == Oddness::kPositive;
      const Attribute& value = inputs[port.name] =
          takes_default ? port.default_value : DrawValue(type, std::min(oddness, most), dice);
      if (value.is_null()) return std::nullopt;
    }
    return inputs;
  }
  return std::nullopt;
}

bool InputsFit(const Graph& graph, const Values& inputs) {
  std::map<std::string_view, Dim> symbols;
  return std::ranges::all_of(graph.input_ports(), [&](const Port& port) {
    const auto found = inputs.find(port.name);
    if (found == inputs.end()) return false;
    const Type type = graph.context().TypeOf(found->second);
    if (!Agree(type, port.type)) return false;
    for (int64_t axis = 0; port.type.has_rank() && axis < port.type.rank(); ++axis) {
      const Dim size = port.type.dim(axis);
      if (!size.is_symbolic()) continue;
      if (size.symbol().empty() || !type.has_rank() ||
          symbols.emplace(size.symbol(), type.dim(axis)).first->second != type.dim(axis)) {
        return false;
      }
    }
    return true;
  });
}

}  // namespace tenon::debug::explore

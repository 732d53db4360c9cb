#include "lib/debug/input_values.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <random>

#include "lib/core/support/strings.h"
#include "tenon/ir/traits.h"
#include "tenon/onnx/ops.h"
#include "tenon/text/text.h"

namespace tenon::debug {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 28;

bool KeepsElements(const Node& node, size_t operand) {
  return node.Is(onnx::kCast) || (HasTrait(node, Trait::kMovesData) && IsDataInput(node, operand));
}

// The size of the axis that `use` indexes, if it is an index: 1 where that is not known.
std::optional<int64_t> IndexedSize(const Use& use) {
  using namespace onnx;
  const Node& node = use.user();
  const bool takes_tuples = node.Is(kGatherND) || node.Is(kScatterND);
  const bool takes_labels =
      node.Is("SoftmaxCrossEntropyLoss") || node.Is("NegativeLogLikelihoodLoss");
  if (use.index() != 1 || node.has_attribute_reference() ||
      !(takes_tuples || takes_labels || node.Is(kGather) || node.Is(kGatherElements) ||
        node.Is(kScatterElements))) {
    return std::nullopt;
  }
  const Type data = node.input(0).type();
  if (!data.has_rank()) return 1;
  const auto axis = NormalizeAxis(takes_labels ? 1 : node.IntOr("axis", 0), data.rank());
  int64_t size = INT64_MAX;
  for (int64_t i = 0; i < data.rank(); ++i) {
    if (!takes_tuples && i != axis) continue;
    size = std::min(size, data.dim(i).is_number() ? data.dim(i).number() : 1);
  }
  return size;
}

// The smallest axis that the elements of `input` index.
std::optional<int64_t> IndexLimit(const Value& input) {
  std::optional<int64_t> limit;
  std::vector<const Value*> pending = {&input};
  absl::flat_hash_set<const Node*> seen;
  while (!pending.empty()) {
    const Value& value = *pending.back();
    pending.pop_back();
    for (const Use& use : value.uses()) {
      if (const auto size = IndexedSize(use)) {
        limit = std::clamp<int64_t>(*size, 1, limit.value_or(INT64_MAX));
      } else if (KeepsElements(use.user(), use.index()) && seen.insert(&use.user()).second) {
        for (const Value& output : use.user().outputs()) pending.push_back(&output);
      }
    }
  }
  return limit;
}

// Makes the inputs of one run. It uses no distribution of the standard library, whose results
// differ between implementations.
class InputMaker {
 public:
  InputMaker(const ValueRecipe& recipe, uint64_t seed, int64_t cache_length)
      : recipe_(recipe), random_(seed), cache_length_(cache_length) {}

  // Null for a type of which no value can be made.
  Attribute Make(Type type, const Shape& shape, const Value& input, std::string_view name) {
    if (type.is_tensor()) return MakeTensor(type, shape, input, name);
    if (type.kind() == TypeKind::kOptional) return Make(type.part(0), shape, input, name);
    if (type.kind() == TypeKind::kBool) return recipe_.count % 2 == 0;
    if (type.kind() == TypeKind::kInt) return recipe_.count;
    if (type.kind() == TypeKind::kFloat) return static_cast<double>(random_() >> 40) / (1 << 24);
    if (type.kind() != TypeKind::kList) return {};
    std::vector<Attribute> items;
    while (std::ssize(items) < std::min<int64_t>(recipe_.count, 3)) {
      if (items.emplace_back(Make(type.part(0), shape, input, name)).is_null()) return {};
    }
    return Attribute::List(std::move(items));
  }

 private:
  // Every other row ends in padding, and none is all padding.
  static std::vector<int64_t> MakeMask(const Shape& shape, size_t count) {
    const size_t width = shape.empty() ? 1 : shape.back();
    std::vector<int64_t> mask(count);
    for (size_t i = 0; i < count; ++i) {
      mask[i] = (i / width) % 2 == 0 || i % width < width - width / 3 ? 1 : 0;
    }
    return mask;
  }

  // Each row counts on from the end of the cache.
  std::vector<int64_t> MakePositions(const Shape& shape, int64_t count, int64_t limit) const {
    const int64_t width = shape.empty() ? 1 : shape.back();
    std::vector<int64_t> positions(count);
    for (int64_t i = 0; i < count; ++i) positions[i] = (cache_length_ + i % width) % limit;
    return positions;
  }

  std::vector<int64_t> MakeInts(size_t count, int64_t lowest, int64_t highest) {
    std::vector<int64_t> values(count);
    for (int64_t& value : values) {
      value =
          lowest + static_cast<int64_t>(random_() % static_cast<uint64_t>(highest - lowest + 1));
    }
    return values;
  }

  Attribute MakeTensor(Type type, const Shape& shape, const Value& input, std::string_view name) {
    const int64_t count = CountElements(shape).value_or(INT64_MAX);
    if (count > kMaxElements) return {};
    const ElementType element =
        type.element_type() == ElementType::kUnknown ? ElementType::kFloat32 : type.element_type();
    if (element == ElementType::kString) {
      std::vector<std::string> words;
      for (const int64_t letter : MakeInts(count, 'a', 'e')) words.emplace_back(1, letter);
      return Tensor::Strings(shape, std::move(words));
    }
    if (IsFloat(element)) {
      // No more bits than the type has, or rounding could give 1.
      const int bits = BitWidth(element) >= 32 ? 24 : BitWidth(element) == 16 ? 8 : 1;
      std::vector<double> values(count);
      for (double& value : values) {
        value = static_cast<double>(random_() >> (64 - bits)) / (1 << bits);
        if (recipe_.is_signed) value = 2 * value - 1;
      }
      if (recipe_.is_signed && count > 0 && std::ranges::min(values) >= 0) values[0] -= 1;
      return Tensor::FromDoubles(element, shape, values);
    }
    if (!IsInteger(element) && element != ElementType::kBool) return {};
    return Tensor::FromInts(element, shape, MakeIntegers(element, shape, count, input, name));
  }

  std::vector<int64_t> MakeIntegers(ElementType element, const Shape& shape, int64_t count,
                                    const Value& input, std::string_view name) {
    if (IsNamedLike(name, "mask")) return MakeMask(shape, count);
    // A condition takes each of its values in one of the first two guesses.
    if (element == ElementType::kBool && count == 1) return {recipe_.count % 2 == 0 ? 1 : 0};
    if (element == ElementType::kBool) return MakeInts(count, 0, 1);
    const std::optional<int64_t> limit = IndexLimit(input);
    if (IsNamedLike(name, "position") && recipe_.highest != 0) {
      return MakePositions(shape, count, limit.value_or(INT64_MAX));
    }
    if (limit) {
      return MakeInts(count, 0, std::min(*limit - 1, INT64_MAX >> (64 - BitWidth(element))));
    }
    if (BitWidth(element) == 8 && recipe_.lowest != recipe_.highest) return MakeInts(count, 1, 127);
    return MakeInts(count, recipe_.lowest, recipe_.highest);
  }

  ValueRecipe recipe_;
  std::mt19937_64 random_;
  int64_t cache_length_;
};

}  // namespace

absl::StatusOr<Values> MakeUpInputs(const Graph& graph, const SizeRelations& layout,
                                    std::span<const int64_t> sizes, const ValueRecipe& recipe,
                                    uint64_t seed, Values inputs) {
  std::vector<Shape> shapes = layout.shapes;
  std::optional<int64_t> cache_length;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const InputAxis& axis = layout.axes[i];
    shapes[axis.input][axis.index] = sizes[i];
    if (axis.is_cache && !cache_length) cache_length = sizes[i];
  }
  InputMaker maker(recipe, seed, cache_length.value_or(0));
  for (const Value& input : graph.arguments()) {
    const size_t i = input.index();
    const Port& port = graph.input_ports()[i];
    if (inputs.contains(port.name) || !port.default_value.is_null()) continue;
    const Attribute made = maker.Make(layout.types[i], shapes[i], input, port.name);
    if (made.is_null()) {
      return absl::UnimplementedError(absl::StrCat("no value can be made up for the input '",
                                                   Printable(port.name), "' of type ",
                                                   ToString(layout.types[i])));
    }
    inputs[port.name] = made;
  }
  return inputs;
}

}  // namespace tenon::debug

#include "tenon/debug/inputs.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <random>

#include "lib/support/status_macros.h"
#include "lib/support/strings.h"
#include "tenon/ir/context.h"
#include "tenon/onnx/ops.h"
#include "tenon/text/text.h"

namespace tenon::debug {
namespace {

// A model's types rarely say all that it needs of its inputs, so guesses are tried in turn.
struct Guess {
  // The first symbol's size, and what each further one adds.
  int64_t size;
  int64_t step;
  // Symbols on the same axis of different inputs get one size, as a batch and its mask need.
  bool ties_axes;
  // The size of an image's height and width.
  int64_t image;
  // The range of integers that are neither indices nor masks. They avoid 0, as divisors must.
  int64_t lowest = 1;
  int64_t highest = 3;
};

constexpr Guess kGuesses[] = {
    {2, 3, false, 32},      {3, 4, false, 64},       {2, 3, true, 32},       {3, 4, true, 64},
    {2, 0, true, 224},      {4, 0, true, 256},       {8, 8, true, 96},       {16, 0, true, 128},
    {2, 3, true, 32, 1, 1}, {3, 4, true, 64, 1, 1},  {2, 3, true, 32, 0, 0}, {3, 4, true, 64, 0, 0},
    {1, 7, true, 224},      {1, 15, true, 320, 2, 2}};
// Broadcasting and Squeeze treat a size of 1 differently, so it is always tried.
constexpr Guess kOnes = {1, 0, true, 32, 1, 1};
constexpr size_t kWantedSamples = 2;
constexpr int64_t kMaxElements = int64_t{1} << 28;

bool KeepsElements(const Node& node, size_t operand) {
  using namespace onnx;
  if (node.Is(kConcat)) return true;
  constexpr OpName kMovers[] = {kIdentity, kCast,  kReshape, kFlatten,   kSqueeze, kUnsqueeze,
                                kExpand,   kSlice, kGather,  kTranspose, kTile,    kSplit};
  return operand == 0 && std::ranges::find(kMovers, node.name()) != std::end(kMovers);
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
  InputMaker(const Guess& guess, uint64_t seed) : guess_(guess), random_(seed) {}

  absl::StatusOr<Values> Make(const Graph& graph, const Values& given) {
    Values inputs;
    for (const Value& input : graph.arguments()) {
      const auto found = given.find(graph.input_ports()[input.index()].name);
      if (found == given.end() || !Agree(graph.context().TypeOf(found->second), input.type())) {
        continue;
      }
      AdoptSizes(input.type(), inputs.insert(*found).first->second);
    }
    for (const Value& input : graph.arguments()) {
      const Port& port = graph.input_ports()[input.index()];
      if (inputs.contains(port.name) || !port.default_value.is_null()) continue;
      const Attribute made = MakeValue(input.type(), input, port.name);
      if (made.is_null()) {
        return absl::UnimplementedError(absl::StrCat("no value can be made up for the input '",
                                                     Printable(port.name), "' of type ",
                                                     ToString(input.type())));
      }
      inputs[port.name] = made;
    }
    return inputs;
  }

 private:
  void AdoptSizes(Type type, const Attribute& given) {
    if (given.kind() != AttributeKind::kTensor || !type.has_rank()) return;
    const Shape& shape = given.AsTensor().shape();
    for (size_t axis = 0; axis < std::min(shape.size(), type.dims().size()); ++axis) {
      if (type.dim(axis).is_number()) continue;
      by_axis_.emplace(axis, shape[axis]);
      if (!type.dim(axis).symbol().empty())
        by_symbol_.emplace(type.dim(axis).symbol(), shape[axis]);
    }
  }

  int64_t NewSize(size_t axis, bool is_spatial) {
    if (is_spatial) return guess_.image;
    if (guess_.ties_axes && by_axis_.contains(axis)) return by_axis_[axis];
    // The cycle keeps a model with many symbols small.
    return by_axis_[axis] = guess_.size + guess_.step * (sizes_made_++ % 4);
  }

  Shape MakeShape(Type type) {
    if (!type.has_rank()) return {NewSize(0, false), NewSize(1, false)};
    Shape shape;
    for (const Dim dim : type.dims()) {
      const size_t axis = shape.size();
      const bool is_spatial = IsFloat(type.element_type()) && type.rank() >= 4 && axis >= 2 &&
                              type.dim(1).is_number() && !type.dims().back().is_number();
      const Dim size = Substitute(dim, [&](std::string_view symbol) -> Dim {
        if (!by_symbol_.contains(symbol)) by_symbol_[symbol] = NewSize(axis, is_spatial);
        return by_symbol_[symbol];
      });
      shape.push_back(size.is_number() ? size.number() : NewSize(axis, is_spatial));
    }
    return shape;
  }

  // Every other row ends in padding, and none is all padding.
  static std::vector<int64_t> MakeMask(const Shape& shape, size_t count) {
    const size_t width = shape.empty() ? 1 : shape.back();
    std::vector<int64_t> mask(count);
    for (size_t i = 0; i < count; ++i) {
      mask[i] = (i / width) % 2 == 0 || i % width < width - width / 3 ? 1 : 0;
    }
    return mask;
  }

  std::vector<int64_t> MakeInts(size_t count, int64_t lowest, int64_t highest) {
    std::vector<int64_t> values(count);
    for (int64_t& value : values) {
      value =
          lowest + static_cast<int64_t>(random_() % static_cast<uint64_t>(highest - lowest + 1));
    }
    return values;
  }

  Attribute MakeTensor(Type type, const Value& input, std::string_view name) {
    const Shape shape = MakeShape(type);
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
      for (double& value : values)
        value = static_cast<double>(random_() >> (64 - bits)) / (1 << bits);
      return Tensor::FromDoubles(element, shape, values);
    }
    if (!IsInteger(element) && element != ElementType::kBool) return {};
    return Tensor::FromInts(element, shape, MakeIntegers(element, shape, count, input, name));
  }

  std::vector<int64_t> MakeIntegers(ElementType element, const Shape& shape, int64_t count,
                                    const Value& input, std::string_view name) {
    if (absl::StrContains(absl::AsciiStrToLower(name), "mask")) return MakeMask(shape, count);
    // A condition takes each of its values in one of the first two guesses.
    if (element == ElementType::kBool && count == 1) return {guess_.size % 2 == 0 ? 1 : 0};
    if (element == ElementType::kBool) return MakeInts(count, 0, 1);
    if (const auto limit = IndexLimit(input)) {
      return MakeInts(count, 0, std::min(*limit - 1, INT64_MAX >> (64 - BitWidth(element))));
    }
    if (BitWidth(element) == 8 && guess_.lowest != guess_.highest) return MakeInts(count, 1, 127);
    return MakeInts(count, guess_.lowest, guess_.highest);
  }

  // Null for a type of which no value can be made.
  Attribute MakeValue(Type type, const Value& input, std::string_view name) {
    if (type.is_tensor()) return MakeTensor(type, input, name);
    if (type.kind() == TypeKind::kOptional) return MakeValue(type.part(0), input, name);
    if (type.kind() == TypeKind::kBool) return guess_.size % 2 == 0;
    if (type.kind() == TypeKind::kInt) return guess_.size;
    if (type.kind() == TypeKind::kFloat) return static_cast<double>(random_() >> 40) / (1 << 24);
    if (type.kind() != TypeKind::kList) return {};
    std::vector<Attribute> items;
    // Each item starts from the same sizes, so that they can be stacked.
    const int64_t sizes_made = sizes_made_;
    while (std::ssize(items) < std::min<int64_t>(guess_.size, 3)) {
      sizes_made_ = sizes_made;
      if (items.emplace_back(MakeValue(type.part(0), input, name)).is_null()) return {};
    }
    return Attribute::List(std::move(items));
  }

  Guess guess_;
  std::mt19937_64 random_;
  int64_t sizes_made_ = 0;
  std::map<std::string_view, int64_t> by_symbol_;
  std::map<size_t, int64_t> by_axis_;
};

class Sampler {
 public:
  Sampler(const Graph& graph, Program& program, uint64_t seed)
      : graph_(graph), program_(program), seeds_(seed) {}

  // Adds up to `wanted` samples that extend `given`. Fails if there is none.
  absl::Status Add(std::span<const Guess> guesses, const Values& given, size_t wanted) {
    absl::Status first_error;
    size_t added = 0;
    for (const Guess& guess : guesses) {
      TENON_ASSIGN_OR_RETURN(Values inputs, InputMaker(guess, seeds_()).Make(graph_, given));
      const bool is_fixed = inputs == given;
      absl::StatusOr<Values> outputs = program_.Run(inputs);
      first_error.Update(outputs.status());
      if (absl::IsUnimplemented(outputs.status())) break;
      if (outputs.ok()) {
        samples_.push_back({std::move(inputs), *std::move(outputs)});
        ++added;
      }
      if (added == wanted || is_fixed) break;
    }
    return added > 0 ? absl::OkStatus() : first_error;
  }

  std::vector<Sample> Take() { return std::move(samples_); }

 private:
  const Graph& graph_;
  Program& program_;
  std::mt19937_64 seeds_;
  std::vector<Sample> samples_;
};

}  // namespace

absl::StatusOr<std::vector<Sample>> MakeSamples(const Graph& graph, Program& program,
                                                const InputOptions& options) {
  Sampler sampler(graph, program, options.seed);
  for (const Values& given : options.given) TENON_RETURN_IF_ERROR(sampler.Add(kGuesses, given, 1));
  if (!options.given.empty()) return sampler.Take();

  absl::Status status = sampler.Add(kGuesses, {}, kWantedSamples);
  const bool has_free_size = std::ranges::any_of(
      graph.arguments(), [](const Value& input) { return !input.type().static_shape(); });
  const bool runs_on_ones = has_free_size && sampler.Add({&kOnes, 1}, {}, 1).ok();
  if (!status.ok() && !runs_on_ones) return status;
  return sampler.Take();
}

}  // namespace tenon::debug

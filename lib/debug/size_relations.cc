#include "lib/debug/size_relations.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <tuple>

#include "lib/core/analysis/shape_facts.h"
#include "lib/core/support/access.h"
#include "lib/debug/observe.h"
#include "tenon/ir/clone.h"
#include "tenon/ir/context.h"
#include "tenon/onnx/ops.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/shape/inference.h"

namespace tenon::debug {
namespace {

using DimList = std::vector<Dim>;

bool IsOneOf(const Node& node, std::initializer_list<OpName> names) {
  return std::ranges::find(names, node.name()) != names.end();
}

// Empty without a rank.
std::span<const Dim> DimsOf(const Value* value) {
  return value != nullptr && value->type().has_rank() ? value->type().dims()
                                                      : std::span<const Dim>();
}

// Unknown if there is no such axis.
Dim DimAt(std::span<const Dim> dims, int64_t axis) {
  const auto index = onnx::NormalizeAxis(axis, std::ssize(dims));
  return index ? dims[*index] : Dim();
}

// Reads the relations off a graph whose shapes are inferred from the axes' symbols.
class RelationReader {
 public:
  RelationReader(const ShapeFacts& facts, SizeRelations& found) : facts_(facts), found_(found) {
    for (const InputAxis& axis : found.axes) {
      for (const Dim symbol : axis.size.Symbols()) axis_of_.emplace(symbol.symbol(), axis.index);
    }
  }

  void Read(const Node& node) {
    using namespace onnx;
    node_ = &node;
    if (node.has_attribute_reference() || node.num_outputs() == 0) return;
    FollowRanges();
    if (IsOneOf(
            node,
            {kAdd,        kSub,       kMul,       kDiv,  kPow,     kMod,         kAnd,
             kOr,         kXor,       kEqual,     kLess, kGreater, kLessOrEqual, kGreaterOrEqual,
             kWhere,      kMax,       kMin,       kSum,  kMean,    kPRelu,       kBitShift,
             kBitwiseAnd, kBitwiseOr, kBitwiseXor})) {
      for (size_t i = 1; i < node.num_inputs(); ++i) {
        Broadcasts(Operand(i - 1), Operand(i));
        Broadcasts(Operand(0), Operand(i));
      }
    } else if (node.Is(kExpand)) {
      Broadcasts(Operand(0), Elements(1));
    } else if (IsOneOf(node, {kMatMul, kMatMulInteger, kQLinearMatMul})) {
      ReadMatMul(Operand(0), Operand(node.Is(kQLinearMatMul) ? 3 : 1));
    } else if (node.Is(kGemm)) {
      Add(Tie::kForced, DimAt(Operand(0), node.IntOr("transA", 0) != 0 ? 0 : 1),
          DimAt(Operand(1), node.IntOr("transB", 0) != 0 ? 1 : 0));
      Broadcasts(Result(), Operand(2));
    } else if (IsOneOf(node, {kConv, kConvInteger, kMaxPool, kAveragePool})) {
      Add(Tie::kForced, DimAt(Operand(0), 1), DimAt(Operand(1), 1) * node.IntOr("group", 1));
      for (const Dim size : Result()) Add(Tie::kForced, 1, size, /*is_at_most=*/true);
    } else if (node.Is(kConcat)) {
      ReadConcat();
    } else if (node.Is(kSplit)) {
      ReadSplit();
    } else if (IsOneOf(node, {kReshape, kSqueeze})) {
      ReadReshape();
    } else if (IsOneOf(node, {kGather, kGatherElements})) {
      Indexes(DimAt(Operand(0), node.IntOr("axis", 0)).Symbols());
    } else if (node.Is(kGatherND)) {
      ReadGatherND();
    } else if (node.Is(kSlice)) {
      ReadSlice();
    } else if (node.Is("Attention")) {
      const Dim past = node.optional_input(4) != nullptr ? DimAt(Operand(4), 2) : 0;
      Add(Tie::kLikely, DimAt(Operand(3), -1), past + DimAt(Operand(1), -2));
    }
  }

 private:
  std::span<const Dim> Operand(size_t index) const { return DimsOf(node_->optional_input(index)); }
  std::span<const Dim> Result() const { return DimsOf(&node_->output(0)); }
  Contents Elements(size_t index) const {
    const Value* value = node_->optional_input(index);
    return value != nullptr ? facts_.contents(*value).value_or(Contents()) : Contents();
  }

  bool FollowsFromInputs(Dim size) const {
    return !size.is_unknown() && std::ranges::all_of(size.Symbols(), [&](Dim symbol) {
      return axis_of_.contains(symbol.symbol());
    });
  }

  void Add(Tie tie, Dim left, Dim right, bool is_at_most = false) {
    if (left == right || !(left.is_symbolic() || right.is_symbolic())) return;
    // A branch may never run.
    if (node_->block().owner() != nullptr) tie = Tie::kLikely;
    if (!seen_.emplace(tie, left.Hash(), right.Hash(), is_at_most).second) return;
    if (!FollowsFromInputs(left) || !FollowsFromInputs(right)) return;
    found_.relations.push_back({tie, left, right, is_at_most, NameOf(*node_)});
  }

  void Broadcasts(std::span<const Dim> a, std::span<const Dim> b) {
    for (int64_t axis = -1; axis >= -std::min(std::ssize(a), std::ssize(b)); --axis) {
      if (DimAt(a, axis) == 1 || DimAt(b, axis) == 1) continue;
      Add(Tie::kBroadcast, DimAt(a, axis), DimAt(b, axis));
    }
  }

  void ReadMatMul(std::span<const Dim> a, std::span<const Dim> b) {
    Add(Tie::kForced, DimAt(a, -1), DimAt(b, b.size() == 1 ? 0 : -2));
    if (a.size() > 2 && b.size() > 2) Broadcasts(a.first(a.size() - 2), b.first(b.size() - 2));
  }

  void ReadConcat() {
    const int64_t rank = std::ssize(Result());
    for (size_t i = 0; i < node_->num_inputs(); ++i) {
      for (int64_t axis = 0; axis < rank; ++axis) {
        if (axis == onnx::NormalizeAxis(node_->IntOr("axis", 0), rank)) continue;
        Add(Tie::kForced, DimAt(Operand(0), axis), DimAt(Operand(i), axis));
      }
    }
  }

  void ReadSplit() {
    const int64_t axis = node_->IntOr("axis", 0);
    Dim sum = 0;
    for (const Value& piece : node_->outputs()) sum = sum + DimAt(DimsOf(&piece), axis);
    Add(Tie::kForced, DimAt(Operand(0), axis), sum);
  }

  void ReadReshape() {
    const Type result = node_->output(0).type();
    Add(Tie::kForced, node_->input(0).type().num_elements(), result.num_elements());
    if (!node_->Is(onnx::kReshape) || !result.static_shape()) return;
    // A trace has fixed the sizes, which usually stay where they were.
    for (size_t axis = 0; axis + 1 < std::min(Operand(0).size(), Result().size()); ++axis) {
      Add(Tie::kLikely, Operand(0)[axis], Result()[axis]);
    }
  }

  void ReadSlice() {
    const Contents ends = Elements(2);
    const Contents axes = Elements(3);
    for (size_t i = 0; i < std::min(ends.size(), axes.size()); ++i) {
      if (!ends[i].is_symbolic() || !axes[i].is_number()) continue;
      const Dim size = DimAt(Operand(0), axes[i].number());
      if (size.is_symbolic()) Add(Tie::kLikely, size, ends[i]);
    }
  }

  void ReadGatherND() {
    const Dim indexed = DimAt(Operand(1), -1) + node_->IntOr("batch_dims", 0);
    DimList symbols;
    for (int64_t axis = 0; indexed.is_number() && axis < std::ssize(Operand(0)); ++axis) {
      if (axis >= indexed.number()) break;
      std::ranges::copy(Operand(0)[axis].Symbols(), std::back_inserter(symbols));
    }
    Indexes(std::move(symbols));
  }

  // Notes the ends of the Ranges from which each integer tensor is computed.
  void FollowRanges() {
    constexpr size_t kMaxRanges = 4;
    const Value& output = node_->output(0);
    if (!IsInteger(output.type().element_type()) || IsOneOf(*node_, {onnx::kShape, onnx::kSize})) {
      return;
    }
    DimList ends = node_->Is(onnx::kRange) ? Elements(1) : Contents();
    for (const Value* input : node_->inputs()) {
      const auto found = range_ends_.find(input);
      if (found == range_ends_.end()) continue;
      for (const Dim end : found->second) {
        if (ends.size() < kMaxRanges && std::ranges::count(ends, end) == 0) ends.push_back(end);
      }
    }
    std::erase_if(ends, [&](Dim end) { return !end.is_symbolic() || !FollowsFromInputs(end); });
    if (!ends.empty()) range_ends_[&output] = std::move(ends);
  }

  // An axis that a Range indexes is as long as that. Several pair up in the order of their axes:
  // mask[Range(batch), Range(past+seq)].
  void Indexes(DimList sizes) {
    const auto found = range_ends_.find(node_->optional_input(1));
    if (found == range_ends_.end()) return;
    std::erase_if(sizes, [&](Dim size) { return !FollowsFromInputs(size); });
    DimList ends = found->second;
    const auto last_axis = [&](Dim size) {
      size_t last = 0;
      for (const Dim symbol : size.Symbols()) last = std::max(last, axis_of_.at(symbol.symbol()));
      return last;
    };
    for (DimList* list : {&sizes, &ends}) {
      std::ranges::stable_sort(*list, std::ranges::greater(), last_axis);
    }
    for (size_t i = 0; i < std::min(sizes.size(), ends.size()); ++i) {
      Add(Tie::kLikely, sizes[i], ends[i]);
    }
  }

  const ShapeFacts& facts_;
  SizeRelations& found_;
  const Node* node_ = nullptr;
  absl::flat_hash_map<std::string_view, size_t> axis_of_;
  absl::flat_hash_set<std::tuple<Tie, uint64_t, uint64_t, bool>> seen_;
  absl::flat_hash_map<const Value*, DimList> range_ends_;
};

DimList SizesOfInput(const SizeRelations& found, size_t input) {
  DimList dims(found.shapes[input].begin(), found.shapes[input].end());
  for (const InputAxis& axis : std::ranges::equal_range(found.axes, input, {}, &InputAxis::input)) {
    dims[axis.index] = axis.size;
  }
  return dims;
}

void AddAxes(const Value& input, const Port& port, Type type, SizeRelations& found) {
  Context& context = input.module().context();
  const Type tensor = InnermostType(type);
  const auto dim_in = [](Type outer, int64_t axis) {
    const Type inner = InnermostType(outer);
    return inner.has_rank() ? DimAt(inner.dims(), axis) : Dim();
  };
  const auto with_prefix = [&](std::string_view prefix, Dim size) {
    return Substitute(size, [&](std::string_view symbol) {
      return context.Symbol(absl::StrCat(prefix, symbol));
    });
  };
  const int64_t rank = tensor.has_rank() ? tensor.rank() : tensor.is_tensor() ? 2 : 0;
  const bool is_float = IsFloat(tensor.element_type());
  const bool is_image =
      is_float && rank >= 4 && tensor.dim(1).is_number() && !tensor.dims().back().is_number();
  found.types.push_back(type);
  Shape& shape = found.shapes.emplace_back(rank);
  for (int64_t index = 0; index < rank; ++index) {
    if (const Dim size = dim_in(type, index); size.is_number()) {
      shape[index] = size.number();
      continue;
    }
    const Dim own = dim_in(input.type(), index);
    found.axes.push_back({.input = input.index(),
                          .index = static_cast<size_t>(index),
                          .size = own.is_symbolic()
                                      ? with_prefix("size ", own)
                                      : context.Symbol(absl::StrCat("axis ", found.axes.size())),
                          .name = with_prefix("name ", dim_in(port.type, index)),
                          .is_spatial = is_image && index >= 2,
                          .may_be_signal = is_float && rank <= 3 && index == rank - 1});
  }
  if (found.axes.empty() || found.axes.back().input != input.index()) return;
  InputAxis& last = found.axes.back();
  last.is_cache = is_float && last.index > 0 && !last.is_spatial &&
                  (IsNamedLike(port.name, "past") || IsNamedLike(port.name, "cache"));
}

void AddRelationsOfOperators(const Graph& graph, SizeRelations& found) {
  const std::unique_ptr<Module> module = Clone(graph.module());
  if (graph.is_main() && !module->functions().empty()) RunPasses(*module, "inline-functions");
  Graph& copy = graph.is_main() ? module->main() : *module->FindFunction(graph.name());
  for (Value& input : copy.arguments()) {
    const Type type = found.types[input.index()];
    if (type.is_tensor()) input.SetType(type.WithDims(SizesOfInput(found, input.index())));
  }
  ShapeFacts facts;
  detail::Access::state(facts).learns_equal_sizes = false;
  // More follows from sizes that are not 0, as in a Reshape's target.
  Checker unheard;
  for (const InputAxis& axis : found.axes) {
    Inference(copy.boundary(), unheard, &facts).RequirePositive(axis.size);
  }
  InferShapes(copy, facts);
  RelationReader reader(facts, found);
  for (const Node& node : copy.Walk()) reader.Read(node);
}

// A decoder's mask covers its cache and its new tokens. Fused operators hide that.
void AddRelationOfDecoder(const Graph& graph, SizeRelations& found) {
  const auto cache = std::ranges::find_if(found.axes, &InputAxis::is_cache);
  if (cache == found.axes.end()) return;
  Dim total;
  Dim tokens;
  for (size_t input = 0; input < found.shapes.size(); ++input) {
    const DimList dims = SizesOfInput(found, input);
    const bool is_mask = IsNamedLike(graph.input_ports()[input].name, "mask");
    if (is_mask && total.is_unknown()) total = DimAt(dims, -1);
    if (!is_mask && tokens.is_unknown() && dims.size() <= 3) tokens = DimAt(dims, 1);
  }
  if (total.is_symbolic() && !tokens.is_unknown()) {
    found.relations.push_back({Tie::kLikely, total, cache->size + tokens});
  }
}

}  // namespace

Type InnermostType(Type type) {
  const bool is_container = type.kind() == TypeKind::kOptional || type.kind() == TypeKind::kList;
  return is_container ? InnermostType(type.part(0)) : type;
}

bool IsNamedLike(std::string_view name, std::string_view word) {
  return absl::StrContains(absl::AsciiStrToLower(name), word);
}

SizeRelations FindSizeRelations(const Graph& graph, const Graph* other) {
  absl::flat_hash_map<std::string_view, Type> narrower;
  for (size_t i = 0; other != nullptr && i < other->num_arguments(); ++i) {
    narrower[other->input_ports()[i].name] = other->argument(i).type();
  }
  SizeRelations found;
  for (const Value& input : graph.arguments()) {
    const Port& port = graph.input_ports()[input.index()];
    Type type = input.type();
    for (const Type also : {narrower[port.name], port.type}) type = Meet(type, also).value_or(type);
    // No value is made up for an input that has a default.
    AddAxes(input, port, port.default_value.is_null() ? type : Type(), found);
  }
  if (found.axes.empty()) return found;

  AddRelationsOfOperators(graph, found);
  AddRelationOfDecoder(graph, found);
  absl::flat_hash_map<size_t, Dim> first_in_place;
  for (const InputAxis& axis : found.axes) {
    if (axis.name.is_symbolic()) found.relations.push_back({Tie::kName, axis.name, axis.size});
    if (axis.is_spatial) continue;
    const auto [first, is_new] = first_in_place.emplace(axis.index, axis.size);
    if (!is_new) found.relations.push_back({Tie::kPlace, first->second, axis.size});
  }
  return found;
}

}  // namespace tenon::debug

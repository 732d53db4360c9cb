#include "passes/onnx/batch/step.h"

#include <algorithm>

#include "tenon/support/refusal.h"

namespace tenon::onnx::batch {
namespace {

constexpr std::string_view kOnDifferentAxes =
    "its operands hold the samples on different axes, so it mixes them";

int64_t HighestRank(std::span<const Batched> all) {
  return std::ranges::max(all, {}, &Batched::rank).rank();
}

// As broadcasting to `rank` sees them.
int64_t AlignedAxis(const Batched& x, int64_t rank) { return x.layout.axis + rank - x.rank(); }
Dim AlignedSize(const Batched& x, int64_t rank, int64_t axis) {
  const int64_t own = axis - (rank - x.rank());
  return own < 0 ? Dim(1) : x.sample[own];
}

const Node* WhereLost(std::span<const Batched> all) {
  for (const Batched& x : all) {
    if (x.layout.lost_at != nullptr) return x.layout.lost_at;
  }
  return nullptr;
}

}  // namespace

Step::Step(Node& node, Samples& samples, const ShapeFacts& facts)
    : node_(node), samples_(samples), facts_(facts), builder_(Builder::Before(node)) {
  for (size_t i = 0; i < node.num_inputs(); ++i) is_pending_.push_back(IsBatched(i));
}

bool Step::IsBatched(size_t operand) const {
  return !samples_.LayoutOf(node_.optional_input(operand)).is_shared();
}

Batched Step::Take(size_t operand) {
  is_pending_[operand] = false;
  return samples_.Of(node_.input(operand));
}

void Step::RequireRestShared() const {
  const auto pending = std::ranges::find(is_pending_, true);
  if (pending == is_pending_.end()) return;
  Refuse("its input ", pending - is_pending_.begin(),
         " differs from sample to sample, but holds for all of them");
}

std::optional<Contents> Step::ContentsOf(size_t operand) const {
  const Value* value = node_.optional_input(operand);
  return value != nullptr ? facts_.contents(*value) : std::nullopt;
}

std::optional<Shape> Step::Ints(std::string_view name) const {
  const Argument<Shape> argument = GetInts(node_, name);
  if (!argument.is_dynamic()) return argument.value;
  const std::optional<size_t> operand = OperandIndex(node_.name(), name, node_.op().version);
  const std::optional<Contents> contents = operand ? ContentsOf(*operand) : std::nullopt;
  if (!contents || !std::ranges::all_of(*contents, &Dim::is_number)) {
    Refuse("its '", name, "' is not known before run time");
  }
  Shape numbers;
  for (const Dim entry : *contents) numbers.push_back(entry.number());
  return numbers;
}

Shape Step::FrontAxes(Shape axes) const {
  for (int64_t& axis : axes) {
    const std::optional<int64_t> front = NormalizeAxis(axis, rank());
    if (!front) Refuse("it has no axis ", axis);
    axis = *front;
  }
  return axes;
}

Layout Step::Avoid(const Shape& busy, Along kind, const std::vector<size_t>& operands) {
  const auto is_free = [&](int64_t axis) { return std::ranges::count(busy, axis) == 0; };
  std::vector<std::pair<size_t, Batched>> all;
  std::optional<Layout> chosen;
  const Node* lost_at = nullptr;
  for (const size_t i : operands) {
    if (node_.optional_input(i) == nullptr) continue;
    const Batched& x = all.emplace_back(i, Take(i)).second;
    if (x.layout.lost_at != nullptr) lost_at = x.layout.lost_at;
    if (!x.layout.is_on_axis()) continue;
    if (!is_free(x.layout.axis)) {
      if (x.has_own_axis() || kind == Along::kCombines) {
        Refuse("it works along axis ", x.layout.axis,
               ", which holds the samples, so it mixes them");
      }
    } else if (!chosen || (chosen->is_guess && x.has_own_axis())) {
      chosen = x.layout;
    } else if (x.has_own_axis() &&
               (x.layout.axis != chosen->axis || x.layout.outer != chosen->outer)) {
      Refuse(kOnDifferentAxes);
    }
  }
  if (!chosen) {
    if (!samples_.may_move()) Refuse("the samples are not in the operands that it takes them from");
    const Dims& sizes = all.front().second.sample;
    Shape free = AxesFrom(0, std::ssize(sizes));
    std::erase_if(free, [&](int64_t axis) { return !is_free(axis); });
    if (free.empty()) Refuse("it works along every axis, so none is left for the samples");
    const auto single = std::ranges::find_if(free, [&](int64_t axis) { return sizes[axis] == 1; });
    chosen = {.kind = Layout::Kind::kOnAxis,
              .axis = single != free.end() ? *single : free.front(),
              .is_guess = true,
              .lost_at = lost_at};
  }
  for (const auto& [i, x] : all) {
    if (chosen->axis >= x.rank()) Refuse(kOnDifferentAxes);
    if (x.layout.is_shared() && chosen->outer != 1) Refuse("the samples are interleaved here");
    node_.SetInput(i, samples_.OnAxis(builder_, x, chosen->axis));
  }
  return *chosen;
}

Layout Step::Broadcast(const std::vector<size_t>& operands, int64_t matrix_axes) {
  std::vector<size_t> present;
  std::vector<Batched> all;
  for (const size_t i : operands) {
    if (node_.optional_input(i) == nullptr) continue;
    present.push_back(i);
    all.push_back(Take(i));
  }
  const int64_t rank = HighestRank(all);
  const Batched* leader = nullptr;
  for (const Batched& x : all) {
    if (!x.has_own_axis()) continue;
    if (AlignedAxis(x, rank) >= rank - matrix_axes) {
      Refuse("the samples are the rows or columns of an operand, so it mixes them");
    }
    if (leader == nullptr) leader = &x;
    if (AlignedAxis(x, rank) != AlignedAxis(*leader, rank) ||
        x.layout.outer != leader->layout.outer) {
      Refuse(kOnDifferentAxes);
    }
  }
  if (!samples_.may_move()) return BroadcastOldSamples(present, all);

  // Each sample meets only itself on an axis where all have one size, or do not vary.
  const auto fits = [&](int64_t axis) {
    std::optional<Dim> size;
    return axis < rank - matrix_axes &&
           std::ranges::all_of(
               all,
               [&](const Batched& x) {
                 const Dim own = AlignedSize(x, rank, axis);
                 if (x.layout.is_shared()) return own == 1;
                 const bool is_there = x.layout.is_on_axis() && AlignedAxis(x, rank) == axis;
                 const bool agrees = (is_there || own == 1) && (!size || *size == own);
                 size = own;
                 return agrees;
               });
  };
  Shape candidates;
  for (const Batched& x : all) {
    if (x.layout.is_on_axis()) candidates.push_back(AlignedAxis(x, rank));
  }
  candidates.push_back(0);
  if (leader != nullptr) candidates = {AlignedAxis(*leader, rank)};
  const auto axis = std::ranges::find_if(candidates, fits);
  for (size_t i = 0; i < all.size(); ++i) {
    const Batched& x = all[i];
    const bool is_there =
        axis != candidates.end() && x.layout.is_on_axis() && AlignedAxis(x, rank) == *axis;
    if (x.layout.is_shared() || is_there) continue;
    const Batched padded = Samples::Padded(builder_, x, rank);
    node_.SetInput(present[i], axis != candidates.end() ? samples_.OnAxis(builder_, padded, *axis)
                                                        : samples_.InFront(builder_, padded));
  }
  if (axis == candidates.end()) {
    return {.kind = Layout::Kind::kInFront, .lost_at = leader != nullptr ? &node_ : WhereLost(all)};
  }
  return {.kind = Layout::Kind::kOnAxis,
          .axis = *axis,
          .is_guess = leader == nullptr,
          .lost_at = leader != nullptr ? nullptr : WhereLost(all)};
}

// With several old samples the axis is given, and a shared operand may be as long as they were.
Layout Step::BroadcastOldSamples(std::span<const size_t> operands, std::span<const Batched> all) {
  const int64_t rank = HighestRank(all);
  const auto leader = std::ranges::find_if(all, &Batched::has_own_axis);
  if (leader == all.end()) return {};
  const int64_t axis = AlignedAxis(*leader, rank);
  for (size_t i = 0; i < all.size(); ++i) {
    const Batched& x = all[i];
    if (!x.layout.is_shared() || AlignedSize(x, rank, axis) == 1) continue;
    if (leader->layout.outer != 1) Refuse("the samples are interleaved here");
    const int64_t own = axis - (rank - x.rank());
    node_.SetInput(operands[i], AlignedSize(*leader, rank, axis) == 1
                                    ? *samples_.OneSampleOf(builder_, x, own).value
                                    : samples_.OnAxis(builder_, x, own));
  }
  return leader->layout.WithAxis(axis);
}

void Step::SetOutputs(const Layout& layout) {
  for (Value& output : node_.outputs()) samples_.Set(output, layout);
}

void Step::Replace(Value& replacement, const Layout& layout) {
  // A node of its own, since `replacement` may be in use under another type or layout.
  Value& result = builder_.Create(kIdentity, {replacement}, {}, node_.output().type()).output();
  samples_.Set(result, layout);
  node_.ReplaceWith({result});
}

Layout Step::FrontLayout(const Batched& source) const {
  return {.kind = Layout::Kind::kInFront,
          .lost_at = source.has_own_axis() ? &node_ : source.layout.lost_at};
}

Layout WithoutAxes(const Layout& layout, const Shape& dropped) {
  const auto is_before = [&](int64_t axis) { return axis < layout.axis; };
  return layout.WithAxis(layout.axis - std::ranges::count_if(dropped, is_before));
}

}  // namespace tenon::onnx::batch

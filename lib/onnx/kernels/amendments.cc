#include "lib/onnx/kernels/amendments.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "lib/core/ir/deferred_tensor.h"
#include "tenon/ir/weights.h"

namespace tenon::onnx::kernels {
namespace {

constexpr int64_t kMinAmendedBytes = int64_t{64} << 10;
// An amendment is small if the tensor is at least this many times its size.
constexpr int64_t kMinAmendedRatio = 8;

// An entry of a list that the tensors of one chain share, the latest first.
struct Amendment {
  Tensor part;
  // Of an overwrite.
  Shape starts;
  // Of a join.
  bool goes_in_front = false;
  mutable std::shared_ptr<const Amendment> earlier;
};

// Frees a long list without recursion.
struct AmendmentDeleter {
  void operator()(const Amendment* latest) const {
    std::shared_ptr<const Amendment> next = std::move(latest->earlier);
    delete latest;
    while (next.use_count() == 1) next = std::exchange(next->earlier, nullptr);
  }
};

void Prepend(Amendment amendment, std::shared_ptr<const Amendment>& list) {
  amendment.earlier = std::move(list);
  list = {new Amendment(std::move(amendment)), AmendmentDeleter()};
}

std::vector<const Amendment*> OldestFirst(const Amendment* latest) {
  std::vector<const Amendment*> all;
  for (; latest != nullptr; latest = latest->earlier.get()) all.push_back(latest);
  std::ranges::reverse(all);
  return all;
}

struct Overwrites {
  std::shared_ptr<const Amendment> latest;
  int64_t listed_bytes = 0;

  Tensor operator()(const Tensor& base) const {
    Sink sink(base.element_type(), base.shape());
    sink.Copy(0, Source(base), 0, base.size());
    for (const Amendment* amendment : OldestFirst(latest.get())) {
      const Source source(amendment->part);
      const int64_t run = amendment->part.size() / std::ssize(amendment->starts);
      for (int64_t i = 0; i < std::ssize(amendment->starts); ++i) {
        sink.Copy(amendment->starts[i], source, i * run, run);
      }
    }
    return sink.Finish();
  }
};

struct Joins {
  std::shared_ptr<const Amendment> latest;
  size_t axis = 0;
  Shape shape;

  Tensor operator()(const Tensor& base) const {
    std::deque<const Tensor*> parts = {&base};
    for (const Amendment* amendment : OldestFirst(latest.get())) {
      parts.insert(amendment->goes_in_front ? parts.begin() : parts.end(), &amendment->part);
    }
    Sink sink(base.element_type(), shape);
    sink.Join(std::vector(parts.begin(), parts.end()), axis);
    return sink.Finish();
  }
};

bool IsWorthAmending(const Tensor& tensor, int64_t bytes) {
  return BitWidth(tensor.element_type()) >= 8 && NumBytes(tensor) >= kMinAmendedBytes &&
         bytes <= NumBytes(tensor) / kMinAmendedRatio;
}

// The list to go on with, and the tensor that it amends. Nothing for a recipe that was read, since
// its successors likely will be too, or for one of another kind, since those would nest without
// end.
template <class List>
std::optional<std::pair<List, Tensor>> ChainOf(const Tensor& tensor) {
  const Recipe* recipe = Recipe::Of(tensor);
  if (recipe == nullptr) return std::pair(List(), tensor);
  const List* list = recipe->compute().template target<List>();
  if (list == nullptr || recipe->is_kept()) return std::nullopt;
  return std::pair(*list, recipe->source());
}

}  // namespace

std::optional<Tensor> DeferOverwrite(Call& call, const Tensor& updates, const Shape& starts,
                                     int64_t run) {
  const Tensor& data = call.input();
  const int64_t bytes =
      NumBytes(updates) + static_cast<int64_t>(sizeof(Amendment) + starts.size() * sizeof(int64_t));
  if (run == 0 || starts.empty() || !IsWorthAmending(data, bytes) ||
      Recipe::Of(updates) != nullptr) {
    return std::nullopt;
  }
  auto chain = ChainOf<Overwrites>(data);
  Shape sorted = starts;
  std::ranges::sort(sorted);
  if (!chain || std::ranges::adjacent_find(sorted) != sorted.end()) return std::nullopt;
  auto& [list, base] = *chain;
  list.listed_bytes += bytes;
  if (list.listed_bytes > NumBytes(data)) return std::nullopt;
  // The first of a list pays for the one copy.
  call.Spend(NumBytes(data), list.latest == nullptr ? data.size() : 0);
  Prepend({.part = updates, .starts = starts}, list.latest);
  return Recipe::Defer(base, data.shape(), std::move(list));
}

std::optional<Tensor> DeferConcat(Call& call, size_t axis, const Shape& shape) {
  size_t largest = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < call.num_inputs(); ++i) {
    if (call.input(i).size() > call.input(largest).size()) largest = i;
    bytes = Plus(bytes, NumBytes(call.input(i)));
  }
  const Tensor& table = call.input(largest);
  auto chain =
      IsWorthAmending(table, bytes - NumBytes(table)) ? ChainOf<Joins>(table) : std::nullopt;
  if (!chain) return std::nullopt;
  auto& [list, base] = *chain;
  const bool is_first = list.latest == nullptr;
  if (!is_first && (list.axis != axis || list.shape != table.shape())) return std::nullopt;
  // Outwards from the table: first those before it, then those after it.
  for (size_t step = 1; step < call.num_inputs(); ++step) {
    const Tensor& part = call.input(step <= largest ? largest - step : step);
    if (Recipe::Of(part) != nullptr) return std::nullopt;
    Prepend({.part = part, .goes_in_front = step <= largest}, list.latest);
  }
  call.Spend(bytes, Product(shape) - (is_first ? 0 : table.size()));
  list.axis = axis;
  list.shape = shape;
  return Recipe::Defer(base, shape, std::move(list));
}

}  // namespace tenon::onnx::kernels

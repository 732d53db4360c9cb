#include "lib/torch/export/operator_sizes.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>

#include "tenon/torch/dialect.h"

namespace tenon::torch::exported {
namespace {

constexpr int64_t kMaxImageRank = 5;

bool IsAten(const Node& node, std::initializer_list<std::string_view> names) {
  return node.name().domain() == "aten" && std::ranges::count(names, node.name().name()) > 0;
}

bool IsConvolution(const Node& node) {
  return IsAten(node, {"conv1d", "conv2d", "conv3d", "convolution", "_convolution"});
}

bool TakesImages(const Node& node) {
  const std::string_view name = node.name().name();
  return IsConvolution(node) ||
         (node.name().domain() == "aten" &&
          (name.starts_with("conv_transpose") || absl::StrContains(name, "_pool") ||
           absl::StrContains(name, "upsample_")));
}

// Inference may answer these, and then their operand is never computed.
bool ReadsOnlySizes(const Node& node) {
  const std::string_view name = node.name().name();
  return IsAten(node, {"size", "numel"}) || name.ends_with("_like") || name.starts_with("new_");
}

// A reshape before anything else may be merged with a later one, and then it cannot fail.
bool KeepsAReshape(const Node& node) {
  return IsAten(node, {"matmul", "mm", "bmm", "sum", "mean", "amax", "softmax", "_softmax",
                       "scaled_dot_product_attention"});
}

class SizeCollector {
 public:
  OperatorSizes Collect(const Graph& graph, std::span<Value* const> results) && {
    absl::flat_hash_set<const Value*> needed(results.begin(), results.end());
    needed_in_shape_ = needed;
    for (const Node* node = graph.last(); node != nullptr; node = node->previous()) {
      if (node->num_inputs() == 0 || node->num_outputs() == 0) continue;
      if (TakesImages(*node)) {
        AddImage(node->input(0).type());
        AddImage(node->output(0).type());
      }
      const auto is_needed = [&](const Value& output) { return needed.contains(&output); };
      if (ReadsOnlySizes(*node) || std::ranges::none_of(node->outputs(), is_needed)) continue;
      const bool keeps_shape =
          KeepsAReshape(*node) ||
          (IsAten(*node, {"permute", "transpose"}) && needed_in_shape_.contains(&node->output(0)));
      for (const Value* input : node->inputs()) {
        if (keeps_shape) needed_in_shape_.insert(input);
        needed.insert(input);
        // The second operand of `view_as` and its like only lends its sizes.
        if (node->name().name().ends_with("_as")) break;
      }
      if (node->output(0).type().has_rank()) AddDemands(*node);
    }
    return std::move(found_);
  }

 private:
  void AddImage(Type type) {
    if (type.has_rank() && type.rank() <= kMaxImageRank && IsNew('i', ToString(type))) {
      found_.images.push_back(type);
    }
  }
  void AddZero(Dim size) {
    if (size.is_symbolic() && IsNew('0', ToString(size))) found_.zeros.push_back(size);
  }
  void AddPositive(Dim size) {
    if (size.is_symbolic() && IsNew('1', ToString(size))) found_.positives.push_back(size);
  }
  bool IsNew(char list, const std::string& text) { return seen_.insert(list + text).second; }

  void AddDemands(const Node& node) {
    const Type result = node.output(0).type();
    const Type first = node.input(0).type();
    if (IsAten(node, {"cat", "stack"})) return AddJoin(node, IsAten(node, {"stack"}));
    if (IsAten(node, {"view", "reshape", "_unsafe_view", "unflatten"})) {
      if (needed_in_shape_.contains(&node.output(0))) {
        AddZero(first.num_elements() - result.num_elements());
      }
    } else if (IsConvolution(node)) {
      for (int64_t axis = 2; axis < result.rank(); ++axis) AddPositive(result.dim(axis));
    } else if (IsAten(node, {"matmul", "mm", "bmm"})) {
      const Type second = node.input(node.num_inputs() - 1).type();
      if (!first.has_rank() || !second.has_rank() || first.rank() < 1 || second.rank() < 2) return;
      AddZero(first.dims().back() - second.dim(second.rank() - 2));
    }
  }

  void AddJoin(const Node& node, bool is_stack) {
    const Node* list = node.input(0).ProducedBy(kListConstruct);
    const Attribute* axis = node.input(node.num_inputs() - 1).constant();
    if (list == nullptr || axis == nullptr || axis->kind() != AttributeKind::kInt) return;
    const int64_t rank = node.output(0).type().rank() - (is_stack ? 1 : 0);
    Type earlier;
    for (const Value* item : list->inputs()) {
      const Type type = item->type();
      // An empty item is left out.
      if (!type.has_rank() || type.rank() != rank || type.num_elements() == 0) continue;
      for (int64_t i = 0; i < rank && earlier.has_rank(); ++i) {
        const bool is_joined = !is_stack && (i == axis->AsInt() || i - rank == axis->AsInt());
        if (!is_joined) AddZero(type.dim(i) - earlier.dim(i));
      }
      earlier = type;
    }
  }

  OperatorSizes found_;
  absl::flat_hash_set<std::string> seen_;
  absl::flat_hash_set<const Value*> needed_in_shape_;
};

}  // namespace

OperatorSizes OperatorSizes::Of(const Graph& graph, std::span<Value* const> results) {
  return SizeCollector().Collect(graph, results);
}

}  // namespace tenon::torch::exported

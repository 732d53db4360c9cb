#pragma once

// Making one node work on a batch, so that each sample gets what the old node gave it.

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "passes/onnx/batch/samples.h"

namespace tenon::onnx::batch {

// What an operator does along the axes that it works on.
enum class Along : uint8_t {
  kMoves,     // Samples that we put there by choice may go elsewhere.
  kCombines,  // The model may mean to combine samples, so none may be there.
};

// A node that has a batched operand. Everything here may throw a Refusal.
class Step {
 public:
  Step(Node& node, Samples& samples, const ShapeFacts& facts);

  Node& node() const { return node_; }
  Samples& samples() const { return samples_; }
  Builder& builder() { return builder_; }

  bool IsBatched(size_t operand) const;
  // Also says that the caller sees to this operand. Any other must be shared.
  Batched Take(size_t operand);
  void RequireRestShared() const;

  // What is known of a shared operand's elements.
  std::optional<Contents> ContentsOf(size_t operand) const;
  // An argument that must be known, if the node has it.
  std::optional<Shape> Ints(std::string_view name) const;
  // Counted from the front of the first operand.
  Shape FrontAxes(Shape axes) const;
  int64_t Axis(int64_t fallback) const { return FrontAxes({node_.IntOr("axis", fallback)})[0]; }
  int64_t rank() const { return std::ssize(OldDims(node_.input())); }

  // Gives those of the operands that are there the batch on one axis, other than `busy`.
  Layout Avoid(const Shape& busy, Along kind, const std::vector<size_t>& operands = {0});
  // The same for operands that broadcast, but for their last `matrix_axes`.
  Layout Broadcast(const std::vector<size_t>& operands, int64_t matrix_axes = 0);

  void SetOutputs(const Layout& layout);
  void Replace(Value& replacement, const Layout& layout);
  // For a result with the batch in front, where `source` had it otherwise.
  Layout FrontLayout(const Batched& source) const;

 private:
  Layout BroadcastOldSamples(std::span<const size_t> operands, std::span<const Batched> all);

  Node& node_;
  Samples& samples_;
  const ShapeFacts& facts_;
  Builder builder_;
  // For each operand, whether it is batched and nobody has seen to it.
  std::vector<bool> is_pending_;
};

// The layout after some axes of a value are dropped, none of them the batch's.
Layout WithoutAxes(const Layout& layout, const Shape& dropped);

// Each returns false if the operator is none of its own.
bool BatchReshaping(Step& step);
bool BatchIndexing(Step& step);
bool BatchComputing(Step& step);

}  // namespace tenon::onnx::batch

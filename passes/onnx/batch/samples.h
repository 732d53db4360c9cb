#pragma once

// Where the samples of a batch lie in each value, and how to move them. A value's stored type stays
// that of the old model until all nodes are done. Everything here may throw a Refusal.

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <vector>

#include "tenon/onnx/ops.h"
#include "tenon/shape/inference.h"

namespace tenon::onnx::batch {

using Dims = std::vector<Dim>;

struct Layout {
  enum class Kind : uint8_t {
    kShared,   // The same for all samples, and as it was.
    kOnAxis,   // Side by side along `axis`.
    kInFront,  // Along a new first axis.
  };
  Kind kind = Kind::kShared;
  int64_t axis = 0;
  // The axis is [outer, batch, rest]. With an old batch of 1 this is always 1.
  int64_t outer = 1;
  // An old batch of 1 fits anywhere, so after a Reshape the axis may be only our choice.
  bool is_guess = false;
  // The node that took the batch's own axis away.
  const Node* lost_at = nullptr;

  bool is_shared() const { return kind == Kind::kShared; }
  bool is_on_axis() const { return kind == Kind::kOnAxis; }
  Layout WithAxis(int64_t other) const {
    Layout moved = *this;
    moved.axis = other;
    return moved;
  }
};

// A value of the new model.
struct Batched {
  Value* value = nullptr;
  Layout layout;
  // The sizes of one sample. Of a shared value, its own.
  Dims sample;

  int64_t rank() const { return std::ssize(sample); }
  // Whether its axis is the batch's in the eyes of the model's author too.
  bool has_own_axis() const { return layout.is_on_axis() && !layout.is_guess; }
};

class Samples {
 public:
  // `count` holds the new batch, as a vector of one element.
  Samples(int64_t old_batch, Dim batch, Value& count)
      : old_batch_(old_batch), batch_(batch), count_(count) {}

  int64_t old_batch() const { return old_batch_; }
  Dim batch() const { return batch_; }
  // With one sample, all layouts were the same tensor. With more, another layout mixes them.
  bool may_move() const { return old_batch_ == 1; }

  Layout LayoutOf(const Value* value) const;
  void Set(Value& value, const Layout& layout);
  Batched Of(Value& value) const;

  // The sizes of one sample, at run time.
  Value& SampleShape(Builder& builder, const Batched& x) const;
  // [1, ..., batch, ..., 1]
  Value& Factors(Builder& builder, int64_t rank, int64_t axis) const;

  // `x` in another layout. A shared value is repeated.
  Value& InFront(Builder& builder, const Batched& x) const;
  Value& OnAxis(Builder& builder, const Batched& x, int64_t axis) const;
  // `x` with leading sizes of 1, as broadcasting would give it.
  static Batched Padded(Builder& builder, Batched x, int64_t rank);
  // One sample's part of a shared value that was as long as the old batch along `axis`.
  Batched OneSampleOf(Builder& builder, const Batched& shared, int64_t axis) const;

 private:
  Value& Repeated(Builder& builder, Value& value, const Dims& dims, int64_t axis) const;

  int64_t old_batch_;
  Dim batch_;
  Value& count_;
  absl::flat_hash_map<const Value*, Layout> layouts_;
};

// The sizes that the value had in the old model.
Dims OldDims(const Value& value);
Value& IntVector(Builder& builder, const Shape& values);
// [first, ..., last - 1]
Shape AxesFrom(int64_t first, int64_t last);
// A vector of sizes, with the entry at `index` set to `size`.
Value& WithEntry(Builder& builder, Value& sizes, int64_t length, int64_t index, int64_t size);

}  // namespace tenon::onnx::batch

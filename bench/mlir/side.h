#pragma once

// What each of the two programs implements. main.cc times it, and beside_mlir.py runs both.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "bench/mlir/workload.h"

namespace tenon::bench {

// One context, and then one module in it. A failure throws.
class Side {
 public:
  virtual ~Side() = default;

  virtual void Build(std::span<const Step> program) = 0;
  virtual void Parse(const std::string& text) = 0;
  virtual std::string Print() = 0;
  virtual void Verify() = 0;
  // Walks all nodes, and counts the additions.
  virtual int64_t CountAdditions() = 0;
  // Moves the uses of each integer value to a spare one, and back.
  virtual void ReplaceAllUses() = 0;
  // Runs the pass of a row under the pass manager, and returns the seconds that count.
  virtual double RunPass(std::string_view name) = 0;
  // Without terminators, and without the function and module around them.
  virtual int64_t CountNodes() = 0;
};

std::unique_ptr<Side> MakeSide();

}  // namespace tenon::bench

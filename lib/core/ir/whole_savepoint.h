#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstddef>
#include <cstdint>

#include "tenon/ir/journal.h"

namespace tenon::detail {

// A savepoint that is rolled back whole or not at all. While all of a module's are such, no state
// between two of them can come back, nor can a tensor that only such a state held.
class WholeSavepoint : public Savepoint {
 public:
  explicit WholeSavepoint(Module& module);
  WholeSavepoint(const WholeSavepoint&) = delete;
  WholeSavepoint& operator=(const WholeSavepoint&) = delete;
  ~WholeSavepoint();

  void Rollback();
  // Frees the tensors that were both stored and let go since this point. It must be the innermost.
  void FreeInterimTensors();

 private:
  uint32_t first_new_node_;
  size_t edits_read_ = 0;
  // The ids of older nodes whose attributes were set since this point.
  absl::flat_hash_set<uint32_t> with_new_attributes_;
};

}  // namespace tenon::detail

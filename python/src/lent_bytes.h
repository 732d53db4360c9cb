#pragma once

// NumPy's `ufunc.at` writes even to a read-only array, and a plain view of a constant has no hook
// that could refuse it. So the bytes under an array are hashed, and compared later. Of a
// large weight in a mapped file only the written pages are, so that it stays on disk.

#include <absl/status/status.h>

#include <cstddef>
#include <memory>
#include <unordered_set>

#include "tenon/ir/tensor.h"

namespace tenon::python {

class LentBytes;

// Those of one model. Use it only with the GIL.
class LentTensors {
 public:
  // Throws IrError if an array has been written to, and does so from then on.
  void RequireUnwritten();

 private:
  friend class LentBytes;

  std::unordered_set<const LentBytes*> living_;
  bool was_written_ = false;
};

// Lives as long as the arrays of one tensor.
class LentBytes {
 public:
  // `files` keeps a read of the tensor from ending the process.
  LentBytes(Tensor tensor, std::shared_ptr<LentTensors> all, std::shared_ptr<const void> files);
  LentBytes(const LentBytes&) = delete;
  LentBytes& operator=(const LentBytes&) = delete;
  ~LentBytes();

  bool WasWritten() const;

 private:
  Tensor tensor_;
  std::shared_ptr<LentTensors> all_;
  std::shared_ptr<const void> files_;
  bool stays_on_disk_ = false;
  size_t hash_ = 0;
};

// An error if the tensor is a view of a file that has changed.
absl::Status CheckSourceOf(const Tensor& tensor);

}  // namespace tenon::python

#include "python/src/lent_bytes.h"

#include <algorithm>
#include <string_view>

#include "tenon/ir/context.h"
#include "tenon/ir/module.h"
#include "tenon/ir/sources.h"

namespace tenon::python {
namespace {

size_t HashOfAllBytes(const Tensor& tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace

void LentTensors::RequireUnwritten() {
  was_written_ = was_written_ || std::ranges::any_of(living_, &LentBytes::WasWritten);
  if (!was_written_) return;
  throw IrError(
      "a constant was written to through its read-only array, as by numpy.add.at; load the model "
      "again, change a copy of the array, and set `constant`");
}

LentBytes::LentBytes(Tensor tensor, std::shared_ptr<LentTensors> all,
                     std::shared_ptr<const void> files)
    : tensor_(std::move(tensor)),
      all_(std::move(all)),
      files_(std::move(files)),
      hash_(HashOfAllBytes(tensor_)) {
  all_->living_.insert(this);
}

LentBytes::~LentBytes() {
  all_->living_.erase(this);
  all_->was_written_ = all_->was_written_ || WasWritten();
}

// A file that has changed has an error of its own.
bool LentBytes::WasWritten() const {
  return HashOfAllBytes(tensor_) != hash_ && CheckSourceOf(tensor_).ok();
}

absl::Status CheckSourceOf(const Tensor& tensor) {
  Context context;
  Module holder(context);
  holder.main().AppendArgument({});
  holder.main().SetInputPort(0, {.default_value = tensor});
  return CheckSources(holder);
}

}  // namespace tenon::python

#include "lib/core/ir/file_pieces.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <mutex>
#include <new>
#include <tuple>
#include <vector>

#include "lib/core/ir/deferred_tensor.h"
#include "lib/core/support/parallel.h"
#include "lib/core/support/status_macros.h"
#include "tenon/ir/weights.h"

namespace tenon {
namespace {

// What OutputFile writes without copying it, where it starts at a multiple of this.
constexpr int64_t kStretchBytes = int64_t{512} << 10;
// These two bound the memory.
constexpr size_t kMaxStretchesAhead = 8;
constexpr size_t kMaxLargeStretchesAhead = 2;
// More would only wait for the one that writes.
constexpr int kMaxFillingThreads = 4;
// Less is written by the time that a thread has started.
constexpr int64_t kMinBytesToShare = int64_t{2} << 20;

int64_t SizeOfPiece(const FilePiece& piece) {
  const auto* tensor = std::get_if<const Tensor*>(&piece);
  return tensor != nullptr ? NumBytes(**tensor) : std::ssize(std::get<std::string_view>(piece));
}

// What one thread fills, and one call writes. A large one lies within one tensor.
struct FileStretch {
  size_t first_piece = 0;
  int64_t into_piece = 0;
  int64_t size = 0;
  // The pieces before this one are complete after it.
  size_t pieces_done = 0;

  bool is_large() const { return size > kStretchBytes; }
};

std::vector<FileStretch> DivideIntoStretches(std::span<const FilePiece> pieces, int64_t position) {
  std::vector<FileStretch> stretches;
  bool is_open = false;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const int64_t size = SizeOfPiece(pieces[i]);
    const auto* tensor = std::get_if<const Tensor*>(&pieces[i]);
    const int64_t best = tensor != nullptr ? BestPartBytes(**tensor).value_or(size) : 0;
    const bool goes_alone = std::min(best, size) > kStretchBytes;
    const int64_t parts = goes_alone ? (size + best - 1) / best : 1;
    for (int64_t done = 0; done < size;) {
      const int64_t count =
          std::min(size - done, goes_alone ? (size + parts - 1) / parts
                                           : kStretchBytes - position % kStretchBytes);
      if (!is_open || goes_alone) stretches.push_back({i, done, 0, i});
      stretches.back().size += count;
      done += count;
      position += count;
      is_open = !goes_alone && position % kStretchBytes != 0;
    }
    if (!stretches.empty()) stretches.back().pieces_done = i + 1;
  }
  return stretches;
}

class StretchWriter {
 public:
  StretchWriter(OutputFile& file, std::span<const FilePiece> pieces)
      : file_(file), pieces_(pieces), stretches_(DivideIntoStretches(pieces, file.size())) {
    for (const FileStretch& stretch : stretches_) {
      // A tensor that cannot be computed in parts needs no buffer.
      const auto* tensor = std::get_if<const Tensor*>(&pieces[stretch.first_piece]);
      if (tensor != nullptr && BestPartBytes(**tensor)) {
        largest_stretch_ = std::max(largest_stretch_, stretch.size);
      }
    }
  }

  absl::Status WriteAll(absl::FunctionRef<void(const Tensor&)> on_written) {
    const absl::Cleanup dismiss_helpers = [this] {
      const std::scoped_lock lock(mutex_);
      started_ = stretches_.size();
      has_room_.notify_all();
    };
    size_t reported = 0;
    for (const FileStretch& stretch : stretches_) {
      Filling& filling = AwaitNext();
      if (filling.exception) std::rethrow_exception(filling.exception);
      TENON_RETURN_IF_ERROR(filling.status);
      const Tensor& source = filling.whole ? filling.whole : filling.buffer.tensor;
      file_.Append(source.bytes().first(stretch.size), source.owner());
      TENON_RETURN_IF_ERROR(file_.status());
      Retire(stretch, filling);
      for (; reported < stretch.pieces_done; ++reported) {
        if (const auto* tensor = std::get_if<const Tensor*>(&pieces_[reported]))
          on_written(**tensor);
      }
    }
    return absl::OkStatus();
  }

  void Help() {
    std::unique_lock lock(mutex_);
    while (started_ < stretches_.size()) {
      if (!TryFillNext(lock)) has_room_.wait(lock);
    }
  }

 private:
  struct Buffer {
    Tensor tensor;
    std::span<std::byte> bytes;
  };
  struct Filling {
    bool is_done = false;
    Buffer buffer;
    // In place of the buffer, a tensor that cannot be computed in parts.
    Tensor whole;
    absl::Status status;
    std::exception_ptr exception;
  };

  Filling& AwaitNext() {
    std::unique_lock lock(mutex_);
    Filling& filling = fillings_[written_ % kMaxStretchesAhead];
    while (!filling.is_done) {
      if (!TryFillNext(lock)) has_filled_.wait(lock);
    }
    return filling;
  }

  void Retire(const FileStretch& stretch, Filling& filling) {
    const std::scoped_lock lock(mutex_);
    if (filling.buffer.tensor) SparesFor(stretch).push_back(std::move(filling.buffer));
    filling = {};
    ++written_;
    large_ahead_ -= stretch.is_large() ? 1 : 0;
    // To wake a thread for each small one would take as long as filling it.
    if (stretch.is_large() || started_ - written_ <= kMaxStretchesAhead / 2) has_room_.notify_all();
  }

  bool TryFillNext(std::unique_lock<std::mutex>& lock) {
    if (started_ == stretches_.size() || started_ - written_ == kMaxStretchesAhead) return false;
    const FileStretch& stretch = stretches_[started_];
    if (stretch.is_large() && large_ahead_ == kMaxLargeStretchesAhead) return false;
    large_ahead_ += stretch.is_large() ? 1 : 0;
    Filling& filling = fillings_[started_++ % kMaxStretchesAhead];
    if (std::vector<Buffer>& spares = SparesFor(stretch); !spares.empty()) {
      filling.buffer = std::move(spares.back());
      spares.pop_back();
    }
    lock.unlock();
    try {
      filling.status = Fill(stretch, filling);
    } catch (...) {
      filling.exception = std::current_exception();
    }
    lock.lock();
    filling.is_done = true;
    has_filled_.notify_one();
    return true;
  }

  absl::Status Fill(const FileStretch& stretch, Filling& filling) const {
    if (stretch.is_large() && stretch.size == SizeOfPiece(pieces_[stretch.first_piece])) {
      const Tensor& tensor = *std::get<const Tensor*>(pieces_[stretch.first_piece]);
      if (!BestPartBytes(tensor)) {
        filling.whole = Recipe::Transient(tensor);
        return absl::OkStatus();
      }
    }
    Buffer& buffer = filling.buffer;
    if (std::ssize(buffer.bytes) < stretch.size) {
      // One size for all spares the next its page faults.
      const int64_t size =
          stretch.is_large() ? std::max(largest_stretch_, stretch.size) : kStretchBytes;
      std::tie(buffer.tensor, buffer.bytes) = Tensor::Allocate(ElementType::kUInt8, {size});
    }
    std::span<std::byte> rest = buffer.bytes.first(stretch.size);
    int64_t offset = stretch.into_piece;
    for (size_t i = stretch.first_piece; !rest.empty(); ++i, offset = 0) {
      const int64_t count = std::min(std::ssize(rest), SizeOfPiece(pieces_[i]) - offset);
      if (const auto* tensor = std::get_if<const Tensor*>(&pieces_[i])) {
        TENON_RETURN_IF_ERROR(ReadPart(**tensor, offset, rest.first(count)));
      } else if (count > 0) {
        std::memcpy(rest.data(), std::get<std::string_view>(pieces_[i]).data() + offset, count);
      }
      rest = rest.subspan(count);
    }
    return absl::OkStatus();
  }

  std::vector<Buffer>& SparesFor(const FileStretch& stretch) {
    return stretch.is_large() ? large_spares_ : small_spares_;
  }

  OutputFile& file_;
  std::span<const FilePiece> pieces_;
  std::vector<FileStretch> stretches_;
  int64_t largest_stretch_ = 0;

  // It guards the rest, but a filling belongs to its thread until it is done.
  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_filled_;
  size_t started_ = 0;
  size_t written_ = 0;
  size_t large_ahead_ = 0;
  Filling fillings_[kMaxStretchesAhead];
  std::vector<Buffer> small_spares_;
  std::vector<Buffer> large_spares_;
};

}  // namespace

absl::Status AppendPieces(OutputFile& file, std::span<const FilePiece> pieces, int threads,
                          absl::FunctionRef<void(const Tensor&)> on_written) {
  int64_t weight_bytes = 0;
  for (const FilePiece& piece : pieces) {
    if (std::holds_alternative<const Tensor*>(piece)) weight_bytes += SizeOfPiece(piece);
  }
  const int used = weight_bytes < kMinBytesToShare ? 1 : std::clamp(threads, 1, kMaxFillingThreads);
  absl::Status status;
  try {
    StretchWriter writer(file, pieces);
    ParallelFor(used, used, kMinBytesToShare, [&](int64_t thread, int64_t) {
      if (thread > 0) return writer.Help();
      status = writer.WriteAll(on_written);
    });
  } catch (const std::bad_alloc&) {
    file.Fail(ENOMEM);
    return file.status();
  }
  return status;
}

}  // namespace tenon

#include "python/src/lent_bytes.h"

#include <absl/hash/hash.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/context.h"
#include "tenon/ir/module.h"
#include "tenon/ir/sources.h"

namespace tenon::python {
namespace {

// Up to this size, to read the bytes costs about as much as to ask the system about them.
constexpr size_t kSmallBytes = size_t{1} << 20;

size_t HashOf(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

// Whether they lie in private mappings of a file, where a write makes a copy of the page.
bool AreCopiedOnWrite(std::span<const std::byte> bytes) {
  auto next = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t last = next + bytes.size();
  std::ifstream maps("/proc/self/maps");
  for (std::string line; next < last && std::getline(maps, line);) {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::string permissions;
    std::string offset;
    std::string device;
    std::string inode;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> permissions >> offset >>
        device >> inode;
    if (end <= next) continue;
    if (begin > next || !permissions.ends_with('p') || inode == "0") return false;
    next = end;
  }
  return next >= last;
}

// Reads only the pages that are no longer the file's, and those at the ends, which it may share.
// Nothing if the system does not tell which those are.
std::optional<size_t> HashOfCopiedPages(std::span<const std::byte> bytes) {
  constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62;
  constexpr uint64_t kOfFile = uint64_t{1} << 61;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  const size_t head = page - start % page;
  std::vector<uint64_t> entries((bytes.size() - head) / page);
  const auto wanted = std::ssize(std::as_bytes(std::span(entries)));
  const int map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (map < 0) return std::nullopt;
  const auto first = static_cast<off_t>((start + head) / page * sizeof(uint64_t));
  const bool is_read = pread(map, entries.data(), wanted, first) == wanted;
  close(map);
  if (!is_read) return std::nullopt;
  size_t hash =
      absl::HashOf(HashOf(bytes.first(head)), HashOf(bytes.subspan(head + entries.size() * page)));
  for (size_t i = 0; i < entries.size(); ++i) {
    if ((entries[i] & kPresentOrSwapped) != 0 && (entries[i] & kOfFile) == 0) {
      hash = absl::HashOf(hash, i, HashOf(bytes.subspan(head + i * page, page)));
    }
  }
  return hash;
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
    : tensor_(std::move(tensor)), all_(std::move(all)), files_(std::move(files)) {
  const std::span<const std::byte> bytes = tensor_.bytes();
  const std::optional<size_t> of_pages = bytes.size() > kSmallBytes && AreCopiedOnWrite(bytes)
                                             ? HashOfCopiedPages(bytes)
                                             : std::nullopt;
  stays_on_disk_ = of_pages.has_value();
  hash_ = of_pages ? *of_pages : HashOf(bytes);
  all_->living_.insert(this);
}

LentBytes::~LentBytes() {
  all_->living_.erase(this);
  all_->was_written_ = all_->was_written_ || WasWritten();
}

// A file that has changed has an error of its own.
bool LentBytes::WasWritten() const {
  const std::span<const std::byte> bytes = tensor_.bytes();
  return (stays_on_disk_ ? HashOfCopiedPages(bytes) : HashOf(bytes)) != hash_ &&
         CheckSourceOf(tensor_).ok();
}

absl::Status CheckSourceOf(const Tensor& tensor) {
  Context context;
  Module holder(context);
  holder.main().AppendArgument({});
  holder.main().SetInputPort(0, {.default_value = tensor});
  return CheckSources(holder);
}

}  // namespace tenon::python

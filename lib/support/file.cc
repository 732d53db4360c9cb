#include "tenon/support/file.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <new>
#include <system_error>
#include <utility>

#include "lib/ir/deferred_tensor.h"
#include "lib/support/output_file.h"
#include "lib/support/status_macros.h"

namespace tenon {
namespace {

// Smaller files are read: a model may have more data files than a process may have mappings.
constexpr size_t kMinMappedBytes = size_t{64} << 10;
// A stream is held in memory, so an endless one must be stopped.
constexpr size_t kMaxStreamBytes = size_t{2} << 30;
// Writes of this size, at multiples of it, let the kernel cache the file in large pages. That saves
// more than copying through a buffer costs, as long as the buffer fits the processor's cache.
constexpr size_t kBufferBytes = size_t{512} << 10;
// How much of a mapped tensor is resident while it is copied.
constexpr size_t kCopyStepBytes = size_t{4} << 20;
constexpr int kMaxLinks = 40;

absl::Status SystemError(std::string_view name, std::string_view action, int number) {
  return {absl::ErrnoToStatusCode(number),
          absl::StrCat(name, ": ", action, ": ", std::generic_category().message(number))};
}

absl::Status ReadAll(int descriptor, std::string_view name, std::string& bytes) {
  constexpr size_t kStep = size_t{64} << 10;
  while (bytes.size() <= kMaxStreamBytes) {
    const size_t size = bytes.size();
    bytes.resize(size + kStep);
    const ssize_t count = read(descriptor, bytes.data() + size, kStep);
    if (count < 0 && errno != EINTR) return SystemError(name, "cannot read", errno);
    bytes.resize(size + std::max<ssize_t>(count, 0));
    if (count == 0) return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(name, ": a stream is limited to 2 GiB"));
}

// With the final slash; empty for a bare name.
std::string FolderOf(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// Unlike realpath, it also follows a link to a file that does not exist yet.
std::string FollowLinks(std::string path) {
  for (int i = 0; i < kMaxLinks; ++i) {
    char buffer[PATH_MAX];
    const ssize_t size = readlink(path.c_str(), buffer, sizeof buffer);
    if (size <= 0) break;
    path = absl::StrCat(buffer[0] == '/' ? "" : FolderOf(path), std::string_view(buffer, size));
  }
  return path;
}

// Tries temporary names beside `path` until `claim` makes one. Empty on failure, with errno set.
template <class Claim>
std::string ClaimTemporaryName(const std::string& path, const Claim& claim) {
  for (int attempt = 0;; ++attempt) {
    std::string name = absl::StrCat(FolderOf(path), ".tenon-", getpid(), "-", attempt, ".tmp");
    if (claim(name)) return name;
    if (errno != EEXIST) return "";
  }
}

// A file with no name leaves nothing behind when the process is killed. -1 where there is none.
int OpenUnnamed([[maybe_unused]] const std::string& path) {
#ifdef O_TMPFILE
  if (access("/proc/self/fd", X_OK) == 0) {
    return open((FolderOf(path) + ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
#endif
  return -1;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const InputFile>> InputFile::Open(const std::string& path) {
  std::shared_ptr<InputFile> file(new InputFile);
  const bool is_stdin = path == "-";
  file->name_ = is_stdin ? "<stdin>" : path;
  const int descriptor = is_stdin ? STDIN_FILENO : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return SystemError(path, "cannot read", errno);
  const absl::Cleanup closer = [&] {
    if (!is_stdin) close(descriptor);
  };
  struct stat info{};
  if (fstat(descriptor, &info) != 0) return SystemError(file->name_, "cannot read", errno);
  if (S_ISDIR(info.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(file->name_, ": is a folder, not a file"));
  }
  file->has_path_ = !is_stdin && S_ISREG(info.st_mode);
  const auto size = static_cast<size_t>(info.st_size);
  if (file->has_path_ && size >= kMinMappedBytes) {
    const void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (start != MAP_FAILED) {
      file->bytes_ = {static_cast<const char*>(start), size};
      file->is_mapped_ = true;
      return file;
    }
    if (errno != ENODEV) return SystemError(path, "cannot map into memory", errno);
  }
  TENON_RETURN_IF_ERROR(ReadAll(descriptor, file->name_, file->buffer_));
  if (file->has_path_) file->buffer_.shrink_to_fit();
  file->bytes_ = file->buffer_;
  return file;
}

std::shared_ptr<const InputFile> InputFile::FromBytes(std::string bytes, std::string name) {
  std::shared_ptr<InputFile> file(new InputFile);
  file->name_ = std::move(name);
  file->buffer_ = std::move(bytes);
  file->bytes_ = file->buffer_;
  return file;
}

InputFile::~InputFile() {
  if (is_mapped_) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void InputFile::Release(std::string_view part) const {
  const auto offset =
      reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(bytes_.data());
  if (!is_mapped_ || offset > bytes_.size() || part.size() > bytes_.size() - offset) return;
  // One fault can map all of a window, so whole windows go. A small part is worth that only where
  // a reader that goes from front to back leaves a window behind.
  constexpr uintptr_t kWindow = uintptr_t{2} << 20;
  constexpr size_t kLargePart = size_t{128} << 10;
  const auto base = reinterpret_cast<uintptr_t>(bytes_.data());
  const uintptr_t reach =
      base + offset + part.size() + (part.size() < kLargePart ? 0 : kWindow - 1);
  const uintptr_t first = std::max((base + offset) / kWindow * kWindow, base);
  const uintptr_t end = std::min(reach / kWindow * kWindow, base + bytes_.size());
  if (first < end) {
    madvise(const_cast<char*>(bytes_.data()) + (first - base), end - first, MADV_DONTNEED);
  }
}

struct OutputFile::State {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (descriptor >= 0) close(descriptor);
    if (!temporary.empty()) unlink(temporary.c_str());
  }

  void Fail(int number) { status.Update(SystemError(name, "cannot write", number)); }

  void Write(std::string_view bytes) {
    while (status.ok() && !bytes.empty()) {
      const ssize_t count = write(descriptor, bytes.data(), bytes.size());
      if (count > 0) {
        bytes.remove_prefix(count);
      } else if (count == 0 || errno != EINTR) {
        Fail(count == 0 ? ENOSPC : errno);
      }
    }
  }

  void WriteBuffer() {
    Write(buffer);
    buffer.clear();
  }

  std::string name;
  std::string destination;  // empty where the bytes go there directly
  std::string temporary;    // empty while the file has no name
  int descriptor = -1;
  std::string buffer;
  int64_t size = 0;
  absl::Status status;
};

OutputFile::OutputFile(std::unique_ptr<State> state) : state_(std::move(state)) {}
OutputFile::OutputFile(OutputFile&&) noexcept = default;
OutputFile& OutputFile::operator=(OutputFile&&) noexcept = default;
OutputFile::~OutputFile() = default;

absl::StatusOr<OutputFile> OutputFile::Create(const std::string& path, Links links) {
  auto state = std::make_unique<State>();
  state->name = path == "-" ? "<stdout>" : path;
  struct stat old{};
  const bool exists = path != "-" && stat(path.c_str(), &old) == 0;
  if (path == "-") {
    state->descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  } else if (path.empty() || (!exists && errno != ENOENT)) {
    return SystemError(path, "cannot write", errno);
  } else if (exists && !S_ISREG(old.st_mode)) {
    state->descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else if (!exists || access(path.c_str(), W_OK) == 0) {
    state->destination = links == Links::kWriteThrough ? FollowLinks(path) : path;
    state->descriptor = OpenUnnamed(state->destination);
    if (state->descriptor < 0) {
      state->temporary = ClaimTemporaryName(state->destination, [&](const std::string& name) {
        state->descriptor = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        return state->descriptor >= 0;
      });
    }
    // Some file systems have no permissions, so a failure here is none.
    if (exists && state->descriptor >= 0) fchmod(state->descriptor, old.st_mode & 0777);
  }
  if (state->descriptor < 0) return SystemError(state->name, "cannot write", errno);
  state->buffer.reserve(kBufferBytes);
  return OutputFile(std::move(state));
}

void OutputFile::Reserve([[maybe_unused]] int64_t bytes) {
#ifdef FALLOC_FL_KEEP_SIZE
  // Only a hint: where there is no room, a write will say so.
  if (!state_->destination.empty() && std::cmp_greater(bytes, kBufferBytes)) {
    fallocate(state_->descriptor, FALLOC_FL_KEEP_SIZE, 0, bytes);
  }
#endif
}

void OutputFile::Append(std::string_view bytes) {
  state_->size += std::ssize(bytes);
  while (!bytes.empty() && state_->status.ok()) {
    const std::string_view part = bytes.substr(0, kBufferBytes - state_->buffer.size());
    state_->buffer.append(part);
    bytes.remove_prefix(part.size());
    if (state_->buffer.size() == kBufferBytes) state_->WriteBuffer();
  }
}

void OutputFile::Append(const Tensor& given) {
  if (!state_->status.ok()) return;
  Tensor tensor;
  try {
    tensor = Recipe::Transient(given);
  } catch (const std::bad_alloc&) {
    return state_->Fail(ENOMEM);
  }
  for (auto rest = tensor.bytes(); !rest.empty() && state_->status.ok();) {
    const std::span<const std::byte> step = rest.first(std::min(rest.size(), kCopyStepBytes));
    Append(std::string_view(reinterpret_cast<const char*>(step.data()), step.size()));
    if (tensor.owner() != nullptr) tensor.owner()->Release(step);
    rest = rest.subspan(step.size());
  }
}

int64_t OutputFile::size() const { return state_->size; }
absl::Status OutputFile::status() const { return state_->status; }

absl::Status OutputFile::Flush(bool to_disk) {
  State& state = *state_;
  state.WriteBuffer();
  if (to_disk && state.status.ok() && !state.destination.empty() && fsync(state.descriptor) != 0 &&
      errno != EINVAL) {
    state.Fail(errno);
  }
  return state.status;
}

absl::Status OutputFile::Commit() {
  State& state = *state_;
  TENON_RETURN_IF_ERROR(Flush());
  if (!state.destination.empty() && state.temporary.empty()) {
    const std::string self = absl::StrCat("/proc/self/fd/", state.descriptor);
    state.temporary = ClaimTemporaryName(state.destination, [&](const std::string& name) {
      return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    });
    if (state.temporary.empty()) state.Fail(errno);
  }
  if (close(std::exchange(state.descriptor, -1)) != 0) state.Fail(errno);
  if (!state.status.ok() || state.destination.empty()) return state.status;
  if (std::rename(state.temporary.c_str(), state.destination.c_str()) == 0) {
    state.temporary.clear();
  } else {
    state.Fail(errno);
  }
  return state.status;
}

absl::Status WriteFile(const std::string& path, std::string_view bytes) {
  TENON_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  file.Append(bytes);
  return file.Commit();
}

}  // namespace tenon

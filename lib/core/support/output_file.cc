#include "lib/core/support/output_file.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "lib/core/support/file_watch.h"
#include "lib/core/support/paths.h"
#include "lib/core/support/status_macros.h"

namespace tenon {
namespace {

// Writes of this size, at multiples of it, let the kernel cache the file in large pages. That saves
// more than copying through a buffer costs, as long as the buffer fits the processor's cache. So
// copy_file_range, which follows the pages of its source, takes twice as long.
constexpr size_t kBufferBytes = size_t{512} << 10;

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

struct OutputFile::State {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (descriptor >= 0) close(descriptor);
    if (!temporary.empty()) unlink(temporary.c_str());
  }

  void Fail(int number) { status.Update(SystemError(name, "cannot write", number)); }

  void OpenTemporary(std::string path) {
    destination = std::move(path);
    descriptor = OpenUnnamed(destination);
    if (descriptor >= 0) return;
    temporary = ClaimTemporaryName(destination, [this](const std::string& candidate) {
      descriptor = open(candidate.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      return descriptor >= 0;
    });
  }

  // Some file systems have no permissions, so a failure here is none.
  void TakePermissions(const struct stat& old) const { fchmod(descriptor, old.st_mode & 0777); }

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

  void WriteBuffer() { Write({buffer.get(), std::exchange(buffered, 0)}); }

  // Calls `fill(offset, count, into)` for each part of `total` bytes.
  template <class Fill>
  void Append(size_t total, const Fill& fill) {
    size += static_cast<int64_t>(total);
    for (size_t done = 0; done < total && status.ok();) {
      const size_t count = std::min(total - done, kBufferBytes - buffered);
      fill(done, count, buffer.get() + buffered);
      done += count;
      buffered += count;
      if (buffered == kBufferBytes) WriteBuffer();
    }
  }

  std::string name;
  std::string destination;  // empty where the bytes go there directly
  std::string temporary;    // empty while the file has no name
  int descriptor = -1;
  std::unique_ptr<char[]> buffer = std::make_unique_for_overwrite<char[]>(kBufferBytes);
  size_t buffered = 0;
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
  const std::optional<int> stream = OutputStreamOf(path);
  const bool exists = !stream && stat(path.c_str(), &old) == 0;
  if (stream) {
    state->descriptor = fcntl(*stream, F_DUPFD_CLOEXEC, 0);
  } else if (path.empty() || (!exists && errno != ENOENT)) {
    return SystemError(path, "cannot write", errno);
  } else if (exists && !S_ISREG(old.st_mode)) {
    state->descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else if (!exists || access(path.c_str(), W_OK) == 0) {
    state->OpenTemporary(links == Links::kWriteThrough ? FollowLinks(path) : path);
    if (exists && state->descriptor >= 0) state->TakePermissions(old);
  }
  if (state->descriptor < 0) return SystemError(state->name, "cannot write", errno);
  return OutputFile(std::move(state));
}

absl::StatusOr<OutputFile> OutputFile::CreateBeside(const std::string& path) {
  auto state = std::make_unique<State>();
  state->name = path;
  state->OpenTemporary(path);
  if (state->descriptor < 0) return SystemError(path, "cannot write", errno);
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
  State& state = *state_;
  const auto add_to_buffer = [&](std::string_view part) {
    state.Append(part.size(), [&](size_t offset, size_t count, char* into) {
      std::memcpy(into, part.data() + offset, count);
    });
  };
  const size_t head = std::min(bytes.size(), (kBufferBytes - state.buffered) % kBufferBytes);
  const size_t whole_buffers = (bytes.size() - head) / kBufferBytes * kBufferBytes;
  add_to_buffer(bytes.substr(0, head));
  state.Write(bytes.substr(head, whole_buffers));
  state.size += static_cast<int64_t>(whole_buffers);
  add_to_buffer(bytes.substr(head + whole_buffers));
}

void OutputFile::Append(std::span<const std::byte> bytes, const TensorOwner* owner) {
  if (owner == nullptr) return Append({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  state_->Append(bytes.size(), [&](size_t offset, size_t count, char* into) {
    state_->status.Update(detail::CopyBytes(owner, bytes.subspan(offset, count), into));
  });
}

void OutputFile::Fail(int error) { state_->Fail(error); }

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

absl::Status OutputFile::CommitAs(const std::string& path, const std::string& like) {
  state_->name = state_->destination = path;
  if (struct stat old{}; stat(like.c_str(), &old) == 0) state_->TakePermissions(old);
  return Commit();
}

absl::Status WriteFile(const std::string& path, std::string_view bytes) {
  TENON_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  file.Append(bytes);
  return file.Commit();
}

}  // namespace tenon

#include "lib/unzip/zip_archive.h"

#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <zip.h>

#include <algorithm>

#include "lib/core/support/status_macros.h"
#include "tenon/support/refusal.h"

namespace tenon {
namespace {

// libzip brings OpenSSL along, and loading the two adds 2 ms to a run that may take only 20. So a
// shared Tenon loads them when it meets an archive.
#ifdef TENON_LIBZIP_SONAME
void* Libzip() { return dlopen(TENON_LIBZIP_SONAME, RTLD_NOW | RTLD_LOCAL); }
// NOLINTNEXTLINE(bugprone-macro-parentheses): it takes the cast for an expression.
#define TENON_ZIP(function) reinterpret_cast<decltype(&(function))>(dlsym(Libzip(), #function))
#else
#define TENON_ZIP(function) (function)
#endif

constexpr size_t kReleasedAtOnce = size_t{4} << 20;

// What libzip reads from. It does not tell where an entry lies, but its reads do.
struct ZipSource {
  std::string_view bytes;
  size_t position = 0;
  zip_error_t error = {};
};

zip_int64_t ServeZipSource(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
  ZipSource& source = *static_cast<ZipSource*>(state);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_OPEN:
      source.position = 0;
      return 0;
    case ZIP_SOURCE_READ: {
      const size_t count = source.bytes.copy(static_cast<char*>(data), length, source.position);
      source.position += count;
      return static_cast<zip_int64_t>(count);
    }
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t position = TENON_ZIP(zip_source_seek_compute_offset)(
          source.position, source.bytes.size(), data, length, &source.error);
      if (position >= 0) source.position = position;
      return position >= 0 ? 0 : -1;
    }
    case ZIP_SOURCE_TELL:
      return static_cast<zip_int64_t>(source.position);
    case ZIP_SOURCE_STAT:
      static_cast<zip_stat_t*>(data)->size = source.bytes.size();
      static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
      return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
      return TENON_ZIP(zip_error_to_data)(&source.error, data, length);
    default:
      return 0;
  }
}

}  // namespace

struct ZipArchive::State {
  // Gives `take` the entry's bytes, block by block.
  absl::Status Read(size_t index, absl::FunctionRef<void(std::string_view)> take) const {
    const zip_stat_t& entry = listed[index];
    const auto failed = [&](std::string_view reason) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot unpack ", Named(entry.name), ": ", reason));
    };
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
        TENON_ZIP(zip_fopen_index)(archive.get(), index, 0), TENON_ZIP(zip_fclose));
    if (file == nullptr) return failed(TENON_ZIP(zip_strerror)(archive.get()));
    // The stated size may be wrong, and only the read that finds the end compares the checksum.
    const auto read = TENON_ZIP(zip_fread);
    // PyTorch can be told to write 0 in place of the checksums.
    const bool has_checksum = entry.crc != 0 || entry.comp_method != ZIP_CM_STORE;
    char block[16 << 10];
    uint64_t total = 0;
    while (has_checksum || total < entry.size) {
      const uint64_t wanted = has_checksum ? sizeof block : entry.size - total;
      const zip_int64_t count = read(file.get(), block, std::min<uint64_t>(wanted, sizeof block));
      if (count == 0) break;
      if (count < 0) return failed(TENON_ZIP(zip_file_strerror)(file.get()));
      total += count;
      if (total > entry.size) return failed("it is longer than the archive says");
      take(std::string_view(block, count));
    }
    return total < entry.size ? failed("it is shorter than the archive says") : absl::OkStatus();
  }

  ZipSource source;
  const TensorOwner* owner = nullptr;
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive{nullptr, nullptr};
  std::vector<zip_stat_t> listed;
};

ZipArchive::ZipArchive() : state_(std::make_unique<State>()) {}
ZipArchive::ZipArchive(ZipArchive&&) noexcept = default;
ZipArchive& ZipArchive::operator=(ZipArchive&&) noexcept = default;
ZipArchive::~ZipArchive() = default;

absl::StatusOr<ZipArchive> ZipArchive::Open(std::string_view bytes, const TensorOwner* owner) {
#ifdef TENON_LIBZIP_SONAME
  if (Libzip() == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot load libzip to unpack it: ", dlerror()));
  }
#endif
  ZipArchive opened;
  State& state = *opened.state_;
  state.source.bytes = bytes;
  state.owner = owner;
  zip_error_t error = {};
  zip_source_t* source =
      TENON_ZIP(zip_source_function_create)(ServeZipSource, &state.source, &error);
  zip_t* archive =
      source != nullptr ? TENON_ZIP(zip_open_from_source)(source, ZIP_RDONLY, &error) : nullptr;
  if (archive == nullptr) {
    TENON_ZIP(zip_source_free)(source);
    const std::string reason = TENON_ZIP(zip_error_strerror)(&error);
    TENON_ZIP(zip_error_fini)(&error);
    return absl::InvalidArgumentError("the archive is damaged or cut short: " + reason);
  }
  state.archive = {archive, TENON_ZIP(zip_discard)};

  state.listed.resize(TENON_ZIP(zip_get_num_entries)(archive, 0));
  const auto describe = TENON_ZIP(zip_stat_index);
  uint64_t room = bytes.size() + kMaxZipGrowth;
  for (zip_stat_t& entry : state.listed) {
    if (describe(archive, opened.entries_.size(), ZIP_FL_ENC_RAW, &entry) != 0) {
      return absl::InvalidArgumentError(TENON_ZIP(zip_strerror)(archive));
    }
    if (entry.size > room) {
      return absl::InvalidArgumentError(
          absl::StrCat("unpacking would add more than ", kMaxZipGrowth >> 30,
                       " GiB to the archive's size; save it without compression"));
    }
    room -= entry.size;
    opened.entries_.push_back({entry.name, entry.size, entry.comp_method != ZIP_CM_STORE});
  }
  return opened;
}

absl::StatusOr<std::string> ZipArchive::Unpack(size_t index) {
  // The stated size is believed only as far as deflating could have shrunk it.
  constexpr uint64_t kBestDeflation = 1032;
  std::string bytes;
  bytes.reserve(std::min(entries_[index].size, state_->source.bytes.size() * kBestDeflation));
  TENON_RETURN_IF_ERROR(state_->Read(index, [&](std::string_view block) { bytes += block; }));
  return bytes;
}

absl::StatusOr<std::string_view> ZipArchive::Locate(size_t index) {
  const ZipSource& source = state_->source;
  std::string_view found = source.bytes.substr(0, 0);
  size_t released = 0;
  const auto release = [&] {
    const std::string_view part = found.substr(std::exchange(released, found.size()));
    if (state_->owner != nullptr) state_->owner->Release(std::as_bytes(std::span(part)));
  };
  TENON_RETURN_IF_ERROR(state_->Read(index, [&](std::string_view block) {
    const size_t size = found.size() + block.size();
    found = source.bytes.substr(source.position - size, size);
    if (size - released >= kReleasedAtOnce) release();
  }));
  release();
  return found;
}

absl::StatusOr<std::vector<ZipEntry>> Unzip(std::string_view archive) {
  TENON_ASSIGN_OR_RETURN(ZipArchive opened, ZipArchive::Open(archive));
  std::vector<ZipEntry> entries;
  for (const ZipArchive::Entry& entry : opened.entries()) {
    TENON_ASSIGN_OR_RETURN(std::string bytes, opened.Unpack(entries.size()));
    entries.push_back({entry.name, std::move(bytes)});
  }
  return entries;
}

#undef TENON_ZIP

}  // namespace tenon

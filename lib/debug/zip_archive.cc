#include "lib/debug/zip_archive.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <zip.h>

#include <memory>

#include "lib/core/support/status_macros.h"

namespace tenon::debug {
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

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

absl::StatusOr<Archive> OpenArchive(std::string_view bytes) {
  zip_error_t error = {};
  zip_source_t* source = TENON_ZIP(zip_source_buffer_create)(bytes.data(), bytes.size(), 0, &error);
  if (source != nullptr) {
    if (zip_t* archive = TENON_ZIP(zip_open_from_source)(source, ZIP_RDONLY, &error)) {
      return Archive(archive, TENON_ZIP(zip_discard));
    }
    TENON_ZIP(zip_source_free)(source);
  }
  const std::string reason = TENON_ZIP(zip_error_strerror)(&error);
  TENON_ZIP(zip_error_fini)(&error);
  return absl::InvalidArgumentError("the archive is damaged or cut short: " + reason);
}

absl::StatusOr<std::string> Unpack(zip_t* archive, const zip_stat_t& entry) {
  const auto failed = [&](std::string_view reason) {
    return absl::InvalidArgumentError(absl::StrCat("cannot unpack '", entry.name, "': ", reason));
  };
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      TENON_ZIP(zip_fopen_index)(archive, entry.index, 0), TENON_ZIP(zip_fclose));
  if (file == nullptr) return failed(TENON_ZIP(zip_strerror)(archive));
  std::string bytes;
  bytes.reserve(entry.size);
  // The stated size may be wrong, and only the read that finds the end compares the checksum.
  char block[16 << 10];
  while (const zip_int64_t count = TENON_ZIP(zip_fread)(file.get(), block, sizeof block)) {
    if (count < 0) return failed(TENON_ZIP(zip_file_strerror)(file.get()));
    if (bytes.size() + count > entry.size) return failed("it is longer than the archive says");
    bytes.append(block, count);
  }
  if (bytes.size() < entry.size) return failed("it is shorter than the archive says");
  return bytes;
}

}  // namespace

absl::StatusOr<std::vector<ZipEntry>> Unzip(std::string_view archive) {
#ifdef TENON_LIBZIP_SONAME
  if (Libzip() == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot load libzip to unpack it: ", dlerror()));
  }
#endif
  TENON_ASSIGN_OR_RETURN(const Archive opened, OpenArchive(archive));

  std::vector<zip_stat_t> listed(TENON_ZIP(zip_get_num_entries)(opened.get(), 0));
  uint64_t room = archive.size() + kMaxZipGrowth;
  for (size_t index = 0; index < listed.size(); ++index) {
    if (TENON_ZIP(zip_stat_index)(opened.get(), index, ZIP_FL_ENC_RAW, &listed[index]) != 0) {
      return absl::InvalidArgumentError(TENON_ZIP(zip_strerror)(opened.get()));
    }
    if (listed[index].size > room) {
      return absl::InvalidArgumentError(
          absl::StrCat("unpacking would add more than ", kMaxZipGrowth >> 30,
                       " GiB to the archive's size; save it without compression"));
    }
    room -= listed[index].size;
  }
  std::vector<ZipEntry> entries;
  for (const zip_stat_t& entry : listed) {
    TENON_ASSIGN_OR_RETURN(std::string bytes, Unpack(opened.get(), entry));
    entries.push_back({entry.name, std::move(bytes)});
  }
  return entries;
}

#undef TENON_ZIP

}  // namespace tenon::debug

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
void* OpenLibzip() { return dlopen(TENON_LIBZIP_SONAME, RTLD_NOW | RTLD_LOCAL); }
#define TENON_LIBZIP(name)                                                            \
  decltype(&zip_##name) name = reinterpret_cast<decltype(&zip_##name)>(dlsym(library, \
                                                                             "zip"    \
                                                                             "_" #name))
#else
void* OpenLibzip() { return reinterpret_cast<void*>(&zip_open); }
#define TENON_LIBZIP(name) decltype(&zip_##name) name = zip_##name
#endif

struct Libzip {
  void* library;
  TENON_LIBZIP(source_buffer_create);
  TENON_LIBZIP(source_free);
  TENON_LIBZIP(open_from_source);
  TENON_LIBZIP(discard);
  TENON_LIBZIP(get_num_entries);
  TENON_LIBZIP(stat_index);
  TENON_LIBZIP(strerror);
  TENON_LIBZIP(fopen_index);
  TENON_LIBZIP(fread);
  TENON_LIBZIP(fclose);
  TENON_LIBZIP(file_strerror);
  TENON_LIBZIP(error_strerror);
  TENON_LIBZIP(error_fini);
};
#undef TENON_LIBZIP

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

absl::StatusOr<Archive> OpenArchive(const Libzip& zip, std::string_view bytes) {
  zip_error_t error = {};
  zip_source_t* source = zip.source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  if (source != nullptr) {
    if (zip_t* archive = zip.open_from_source(source, ZIP_RDONLY, &error)) {
      return Archive(archive, zip.discard);
    }
    zip.source_free(source);
  }
  const std::string reason = zip.error_strerror(&error);
  zip.error_fini(&error);
  return absl::InvalidArgumentError("the archive is damaged or cut short: " + reason);
}

absl::StatusOr<std::string> Unpack(const Libzip& zip, zip_t* archive, const zip_stat_t& entry) {
  const auto failed = [&](std::string_view reason) {
    return absl::InvalidArgumentError(absl::StrCat("cannot unpack '", entry.name, "': ", reason));
  };
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip.fopen_index(archive, entry.index, 0), zip.fclose);
  if (file == nullptr) return failed(zip.strerror(archive));
  std::string bytes;
  bytes.reserve(entry.size);
  // The stated size may be wrong, and only the read that finds the end compares the checksum.
  char block[16 << 10];
  while (const zip_int64_t count = zip.fread(file.get(), block, sizeof block)) {
    if (count < 0) return failed(zip.file_strerror(file.get()));
    if (bytes.size() + count > entry.size) return failed("it is longer than the archive says");
    bytes.append(block, count);
  }
  if (bytes.size() < entry.size) return failed("it is shorter than the archive says");
  return bytes;
}

}  // namespace

absl::StatusOr<std::vector<ZipEntry>> Unzip(std::string_view archive) {
  void* const library = OpenLibzip();
  if (library == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot load libzip to unpack it: ", dlerror()));
  }
  const Libzip zip{library};
  TENON_ASSIGN_OR_RETURN(const Archive opened, OpenArchive(zip, archive));

  std::vector<zip_stat_t> listed(zip.get_num_entries(opened.get(), 0));
  uint64_t room = archive.size() + kMaxZipGrowth;
  for (size_t index = 0; index < listed.size(); ++index) {
    if (zip.stat_index(opened.get(), index, ZIP_FL_ENC_RAW, &listed[index]) != 0) {
      return absl::InvalidArgumentError(zip.strerror(opened.get()));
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
    TENON_ASSIGN_OR_RETURN(std::string bytes, Unpack(zip, opened.get(), entry));
    entries.push_back({entry.name, std::move(bytes)});
  }
  return entries;
}

}  // namespace tenon::debug

#include "lib/unzip/zip_archive.h"

#include <absl/strings/escaping.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace tenon {
namespace {

// From Python's zipfile: "a" is 100 times 'x', deflated, and "b" is "stored".
std::string TwoEntries() {
  std::string bytes;
  REQUIRE(absl::Base64Unescape(
      "UEsDBBQAAAAIAAAAIQCPXQ5eBgAAAGQAAAABAAAAYauooD0AAFBLAwQUAAAAAAAAACEAC/lDVgYAAAAGAAAAAQAA"
      "AGJzdG9yZWRQSwECFAMUAAAACAAAACEAj10OXgYAAABkAAAAAQAAAAAAAAAAAAAAgAEAAAAAYVBLAQIUAxQAAAAA"
      "AAAAIQAL+UNWBgAAAAYAAAABAAAAAAAAAAAAAACAASUAAABiUEsFBgAAAAACAAIAXgAAAEoAAAAAAA==",
      &bytes));
  return bytes;
}

// Why the archive is refused, with `bytes` at `offset` in the directory's record of "a".
std::string RefusalWith(size_t offset, std::string_view bytes) {
  std::string archive = TwoEntries();
  archive.replace(archive.find("PK\1\2") + offset, bytes.size(), bytes);
  return std::string(Unzip(archive).status().message());
}

TEST_CASE("An archive's entries are unpacked in order", "[zip]") {
  const auto entries = Unzip(TwoEntries());
  REQUIRE(entries.ok());
  REQUIRE(entries->size() == 2);
  CHECK(entries->front().name == "a");
  CHECK(entries->front().bytes == std::string(100, 'x'));
  CHECK(entries->back().name == "b");
  CHECK(entries->back().bytes == "stored");
}

TEST_CASE("A damaged archive is refused with the reason", "[zip]") {
  using Catch::Matchers::ContainsSubstring;
  constexpr size_t kFlags = 8;
  constexpr size_t kMethod = 10;
  constexpr size_t kChecksum = 16;
  constexpr size_t kSize = 24;
  CHECK_THAT(RefusalWith(kFlags, "\1"), ContainsSubstring("cannot unpack 'a': No password"));
  CHECK_THAT(RefusalWith(kMethod, "\x4d"), ContainsSubstring("method not supported"));
  CHECK_THAT(RefusalWith(kChecksum, "1234"), ContainsSubstring("cannot unpack 'a': CRC error"));
  CHECK_THAT(RefusalWith(kSize, "\x63"), ContainsSubstring("longer than the archive says"));
  CHECK_THAT(RefusalWith(kSize, "\x65"), ContainsSubstring("shorter than the archive says"));
  CHECK_THAT(RefusalWith(kSize + 3, "\x41"), ContainsSubstring("more than 1 GiB"));
  const std::string whole = TwoEntries();
  for (size_t size = 1; size < whole.size(); ++size) {
    CHECK_THAT(std::string(Unzip(whole.substr(0, size)).status().message()),
               ContainsSubstring("damaged or cut short"));
  }
}

}  // namespace
}  // namespace tenon

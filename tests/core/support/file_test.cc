#include "tenon/support/file.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cstdlib>
#include <filesystem>

#include "lib/core/ir/file_pieces.h"
#include "lib/core/support/output_file.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Catch::Matchers::ContainsSubstring;

class Folder {
 public:
  Folder() : path_(fs::temp_directory_path() / "tenon-XXXXXX") { REQUIRE(mkdtemp(path_.data())); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  std::string operator/(const char* name) const { return path_ + "/" + name; }
  auto size() const { return std::distance(fs::directory_iterator(path_), {}); }

 private:
  std::string path_;
};

std::string Read(const std::string& path) { return std::string((*InputFile::Open(path))->bytes()); }

absl::StatusOr<std::string> Decode(std::string bytes) {
  return DecodeText(*InputFile::FromBytes(std::move(bytes), "text"));
}

TEST_CASE("An output file appears only when it is committed", "[file]") {
  const Folder folder;
  REQUIRE(WriteFile(folder / "a", "old").ok());
  fs::permissions(folder / "a", fs::perms::owner_read | fs::perms::owner_write);
  {
    auto file = OutputFile::Create(folder / "a");
    file->Append("abandoned");
    CHECK(file->Flush(true).ok());
  }
  CHECK(Read(folder / "a") == "old");
  CHECK(folder.size() == 1);

  REQUIRE(WriteFile(folder / "a", "new").ok());
  CHECK(Read(folder / "a") == "new");
  CHECK(fs::status(folder / "a").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(folder.size() == 1);
}

TEST_CASE("A link is written through, or replaced on request", "[file]") {
  const Folder folder;
  fs::create_symlink("target", folder / "link");
  REQUIRE(WriteFile(folder / "link", "one").ok());
  CHECK(fs::is_symlink(folder / "link"));
  CHECK(Read(folder / "target") == "one");

  auto file = OutputFile::Create(folder / "link", OutputFile::Links::kReplace);
  file->Append("two");
  REQUIRE(file->Commit().ok());
  CHECK(Read(folder / "link") == "two");
  CHECK(Read(folder / "target") == "one");
}

TEST_CASE("A mapped tensor can be written over its own file", "[file]") {
  const Folder folder;
  std::string bytes(5 << 20, 'x');
  bytes.back() = 'y';
  REQUIRE(WriteFile(folder / "a", bytes).ok());
  const auto input = *InputFile::Open(folder / "a");
  const std::string_view tail = input->bytes().substr(3);
  const Tensor tensor =
      Tensor::View(ElementType::kUInt8, {std::ssize(tail)}, std::as_bytes(std::span(tail)), input);
  auto file = OutputFile::Create(folder / "a");
  file->Append("ab");
  const FilePiece pieces[] = {&tensor};
  REQUIRE(AppendPieces(*file, pieces, 2, [](const Tensor&) {}).ok());
  REQUIRE(file->Commit().ok());
  CHECK((Read(folder / "a") == "ab" + bytes.substr(3)));
  CHECK((input->bytes() == bytes));
}

TEST_CASE("File errors name the path and the cause", "[file]") {
  const Folder folder;
  const auto message = [](const absl::Status& status) { return std::string(status.message()); };
  CHECK_THAT(message(InputFile::Open(folder / "none").status()),
             ContainsSubstring("none: cannot read: No such file"));
  CHECK_THAT(message(InputFile::Open(folder / "").status()), ContainsSubstring("is a folder"));
  CHECK_THAT(message(WriteFile(folder / "none/a", "")), ContainsSubstring("a: cannot write"));
  CHECK_THAT(message(WriteFile(folder / "", "")), ContainsSubstring("Is a directory"));
}

TEST_CASE("Text reads the same in every encoding", "[file]") {
  const std::string plain = "a\xc3\xa9\n\xf0\x9f\x98\x80";
  CHECK(*Decode(plain) == plain);
  CHECK(*Decode("\xef\xbb\xbf"
                "a\xc3\xa9\r\n\xf0\x9f\x98\x80") == plain);
  CHECK(*Decode("\xff\xfe"
                "a\0\xe9\0\r\0\n\0\x3d\xd8\0\xde"s) == plain);
  CHECK(*Decode("\xfe\xff\0a\0\xe9\0\n\xd8\x3d\xde\0"s) == plain);
  CHECK(*Decode("a\0\xe9\0\n\0\x3d\xd8\0\xde"s) == plain);
  CHECK(*Decode("\xff\xfe\0\0a\0\0\0\xe9\0\0\0\n\0\0\0\0\xf6\1\0"s) == plain);
  CHECK(*Decode("s = \"a\xff\"") == "s = \"a\xff\"");
  // Half a unit, half a pair, a lone second half, and a zero.
  for (const std::string& end : {"x"s, "\x3d\xd8"s, "\0\xdex\0"s, "\0\0x\0"s}) {
    CHECK(Decode("\xff\xfe\n\0"s + end).status().message() ==
          "text:2: the UTF-16 text is cut off or damaged");
  }
}

}  // namespace
}  // namespace tenon

// Runs saved inputs in any build, without libFuzzer: fuzz_replay PATH...
// A path is a file or a folder of them. The folder that a file is in names its target.

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <span>
#include <vector>

#include "tenon/support/file.h"
#include "tests/fuzz/targets.h"

namespace fs = std::filesystem;

namespace {

std::vector<fs::path> FilesAt(const fs::path& path) {
  if (!fs::is_directory(path)) return {fs::absolute(path)};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(fs::absolute(path))) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

bool Replay(const fs::path& path) {
  // Before the run, so that a crash has a name.
  std::cout << path.string() << '\n' << std::flush;
  try {
    const auto& target = tenon::fuzz::FindTarget(path.parent_path().filename().string());
    target.run(tenon::InputFile::Open(path).value()->bytes());
    return true;
  } catch (const std::exception& error) {
    std::cout << "FAILED: " << error.what() << '\n';
    return false;
  }
}

}  // namespace

int main(int argc, char** argv) {
  int passed = 0;
  int failed = 0;
  for (const char* path : std::span(argv, argc).subspan(1)) {
    for (const fs::path& file : FilesAt(path)) ++(Replay(file) ? passed : failed);
  }
  std::cout << passed << " passed, " << failed << " failed\n";
  return failed == 0 && passed > 0 ? 0 : 1;
}

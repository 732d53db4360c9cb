#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tenon/ir/module.h"

namespace tenon::detail {
class FileWatch;
}

namespace tenon::cli {

enum class FileRole : uint8_t {
  kNone,
  kInput,
  // With its data files.
  kInputModel,
  kOutput,
  // It may replace an input model, and has the names of its data files to itself.
  kOutputModel,
  // Standard output or standard error, as they are redirected.
  kLog,
  // What the model that an output replaces refers to.
  kOldData,
};

// All files of one run, so that no output replaces what the run reads, or what else it writes.
// Files are told apart by what a path leads to, and not by how it is spelt.
class RunFiles {
 public:
  // `what` names the file's purpose, such as "--report". The error says what it collides with.
  absl::Status Add(FileRole role, const std::string& what, const std::string& path);

  // After a collision, nothing may be written.
  bool has_collision() const { return has_collision_; }
  // Whether even saying so would damage a file.
  bool log_hits_input() const { return log_hits_input_; }
  bool has_outputs() const;
  bool replaces_input_model() const { return replaces_input_model_; }

  // Whether `path` leads to an input that was written to since it was added. For any thread.
  bool HasChanged(const std::string& path) const;
  // Makes the inputs sources of the module, so that its writers notice if one changes.
  void AddAsSources(Module& module) const;

 private:
  // An inode; or for a file that does not exist yet, that of its folder and its name there.
  struct Identity {
    dev_t device;
    ino_t inode;
    std::string name;
    bool operator==(const Identity&) const = default;
  };
  struct File {
    FileRole role;
    std::string what;
    std::string path;
    // Set if it is written through a descriptor, and so in place.
    std::optional<int> stream;
    std::optional<Identity> identity;
    // Its size, which a truncation sets first, and when its inode last changed.
    std::array<int64_t, 3> state = {};
  };

  static File Identify(FileRole role, const std::string& what, const std::string& path);
  absl::Status AddOne(File file);
  bool Collide(const File& written, const File& other);

  mutable std::mutex read_mutex_;
  std::vector<File> read_;
  std::vector<File> written_;
  std::vector<std::shared_ptr<detail::FileWatch>> watches_;
  bool has_collision_ = false;
  bool log_hits_input_ = false;
  bool replaces_input_model_ = false;
};

}  // namespace tenon::cli

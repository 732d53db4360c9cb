#pragma once

#include <absl/status/status.h>

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tenon/ir/module.h"
#include "tenon/pass/pipeline.h"
#include "tenon/support/file.h"

namespace tenon {

/// What a run does with a file.
enum class FileRole : uint8_t {
  kInput,
  kInputModel,  ///< With its data files.
  kOutput,
  kOutputModel,  ///< It may replace an input model, and has the names of its data files to itself.
  kLog,          ///< Standard output or standard error, as they are redirected.
  kOldData,      ///< What the model that an output replaces refers to.
};

/// All files of one run, so that no output replaces what the run reads, or what else it writes.
/// Files are told apart by what a path leads to, and not by how it is spelt. Load, Optimize and
/// Save add theirs; add an output yourself to learn of a collision before any work is done.
class RunFiles {
 public:
  /// `what` is the file's purpose; Tenon's own are "the input", "the output", "the report" and
  /// "the reproducer". A file may be added again for the same one. The error names the collision.
  absl::Status Add(FileRole role, const std::string& what, const std::string& path);
  /// Adds what passes read: the value of each option whose name ends in "file" or "path".
  absl::Status AddInputsOf(const Pipeline& pipeline);
  /// Adds the files that the module's tensors came from.
  absl::Status AddInputsOf(const Module& module);

  /// Whether any Add has failed.
  bool has_collision() const { return has_collision_; }
  /// Whether even saying so on standard error would damage a file.
  bool log_hits_input() const { return log_hits_input_; }
  /// Whether there is an output, and whether one takes the place of an input model.
  bool has_outputs() const;
  bool replaces_input_model() const { return replaces_input_model_; }

  /// Whether `path` leads to an input that was written to since it was added. For any thread.
  bool HasChanged(const std::string& path) const;
  /// Whether `path` leads to an input at all. For any thread.
  bool Reads(const std::string& path) const;
  /// Makes the inputs sources of the module, so that its writers notice if one changes.
  void AddAsSources(Module& module) const;

 private:
  // An inode; or for a file that does not exist yet, that of its folder and its name there.
  struct Identity {
    uint64_t device;
    uint64_t inode;
    std::string name;
    bool operator==(const Identity&) const = default;
  };
  struct File {
    FileRole role;
    std::string what;
    std::string path;
    // The same after the process has changed its folder.
    std::string absolute_path;
    // Set if it is written through a descriptor, and so in place.
    std::optional<int> stream;
    std::optional<Identity> identity;
    // Its size, which a truncation sets first, and when its inode last changed.
    std::array<int64_t, 3> state = {};
  };

  static File Identify(FileRole role, const std::string& what, const std::string& path);
  bool Has(const File& file) const;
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

/// Whether the path of an output stands for standard output, as "-" and /dev/stdout do.
bool IsStandardOutput(const std::string& path);

}  // namespace tenon

#pragma once

#include <string>

namespace tenon::debug {

/// A private temporary folder that goes, with its contents, when this does: for handing a
/// candidate of Reduce to another program.
class ScratchFolder {
 public:
  /// Throws std::system_error if it cannot be made.
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  /// The path of a file in it.
  std::string Path(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

}  // namespace tenon::debug

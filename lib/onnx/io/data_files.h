#pragma once

// The files that hold a model's external data.

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/ir/module.h"
#include "tenon/support/file.h"

namespace tenon::onnx {

// Opens each data file once, and none outside the model's folder. It may throw a Refusal.
class DataFiles {
 public:
  // Either may be empty. The folder defaults to the model's.
  DataFiles(std::string model_path, std::string folder);

  std::shared_ptr<const InputFile> Open(const std::string& location);
  // Notes on the module that it has external data, and where it came from.
  void Remember(Module& module) const;

 private:
  std::string model_path_;
  std::string folder_;
  absl::flat_hash_map<std::string, std::shared_ptr<const InputFile>> files_;
  std::vector<std::string> real_paths_;
};

// Whether the module was read with external data.
bool HadExternalData(const Module& module);

// The path of the data file for a model that is saved at `model_path`: that with ".data" appended,
// unless the module came from another model whose data is there.
std::string DataPathFor(const Module& module, const std::string& model_path);

// Whether `path` is a data file of the model that the module came from.
bool IsSourceData(const Module& module, const std::string& path);

// A path beside `data_path` at which nothing exists.
std::string InterimPathFor(const std::string& data_path);

// Deletes what a killed save over `model_path` left, now that another has succeeded.
void RemoveInterimFiles(const Module& module, const std::string& model_path);

}  // namespace tenon::onnx

#pragma once

// Reading the files that hold a model's external data.

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <string>
#include <vector>

#include "tenon/ir/module.h"
#include "tenon/support/file.h"

namespace tenon::onnx {

// Opens each data file once, and none outside the model's folder. It may throw a Refusal.
class DataFiles {
 public:
  // The model may be null, and the folder defaults to the model's.
  DataFiles(const InputFile* model, std::string folder);

  std::shared_ptr<const InputFile> Open(const std::string& location);
  // Notes on the module which files it came from.
  void Remember(Module& module) const;

 private:
  detail::FileWatch* model_;
  std::string folder_;
  absl::flat_hash_map<std::string, std::shared_ptr<const InputFile>> files_;
  std::vector<detail::FileWatch*> in_order_;
};

// Whether the module was read with external data.
bool HadExternalData(const Module& module);

// The locations that the file refers to, as far as it is an ONNX model that can be read.
std::vector<std::string> DataLocationsOf(const InputFile& model);

// The paths at which those would be looked for, whether or not the model loads.
std::vector<std::string> DataPathsOf(const InputFile& model);

}  // namespace tenon::onnx

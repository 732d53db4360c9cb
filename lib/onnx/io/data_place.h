#pragma once

// Which name a model's new data file gets, so that no other model loses its weights.

#include <string>
#include <vector>

#include "tenon/ir/module.h"

namespace tenon::onnx {

struct DataPlace {
  std::string path;
  // Empty unless the old model refers to `path`: then a free path for a copy to use meanwhile.
  std::string interim_path;
  // The copies that a killed save left the old model with.
  std::vector<std::string> leftovers;
};

// One of MODEL.data, MODEL.1.data and so on: that which goes with the model now at `model_path`, or
// else the first that is free. The answer holds only under a FolderLock.
DataPlace PlaceData(const Module& module, const std::string& model_path);

// Whether `path` is one that PlaceData may give for `model_path`.
bool IsDataNameFor(const std::string& model_path, const std::string& path);

}  // namespace tenon::onnx

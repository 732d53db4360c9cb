#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tenon/pass/pipeline.h"
#include "tools/interface_flags.h"
#include "tools/model_files.h"
#include "tools/pipeline_flags.h"

namespace tenon::cli {

// How a TorchScript graph becomes ONNX. The flags turn into options of the passes that do that.
struct TorchFlags {
  std::string weights;
  std::optional<int64_t> opset;
  std::vector<std::string> input_types;
  std::vector<std::string> dynamic_axes;
  std::vector<std::string> input_values;

  void Declare(Flags& flags);
  // The pipeline for any model. A TorchScript one is converted first if it is to be written as ONNX
  // or no passes were named. Its input shapes and kept outputs are then taken out of `interface`,
  // since its inputs and outputs are known only once its containers are lowered.
  Pipeline MakePipeline(Session& session, const Model& model, FileFormat output,
                        const PipelineFlags& passes, InterfaceFlags& interface) const;
};

}  // namespace tenon::cli

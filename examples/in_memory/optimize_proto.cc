// Optimizes a model that a program holds as ONNX's own ModelProto.

#include <onnx/onnx_pb.h>

#include <fstream>
#include <iostream>

#include "tenon/onnx/model_proto.h"
#include "tenon/pass/pass_manager.h"

// Where ONNX was built with another namespace, this file still reads the same.
using ONNX_NAMESPACE::ModelProto;

namespace {

absl::Status Optimize(ModelProto& model) {
  tenon::Context context;
  tenon::onnx::Register(context.registry());
  const auto module = tenon::onnx::FromProto(context, model);
  if (!module.ok()) return module.status();
  const tenon::RunResult run = tenon::RunPasses(**module, "default");
  return run.ok() ? tenon::onnx::ToProto(**module, model) : run.status();
}

int Fail(const std::string& message, int status = 1) {
  std::cerr << message << "\n";
  return status;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return Fail("usage: optimize_proto IN.onnx OUT.onnx", 2);
  ModelProto model;
  std::ifstream in(argv[1], std::ios::binary);
  if (!in || !model.ParseFromIstream(&in)) return Fail("cannot read " + std::string(argv[1]));

  const int before = model.graph().node_size();
  if (const absl::Status status = Optimize(model); !status.ok()) return Fail(status.ToString());
  std::cout << before << " nodes became " << model.graph().node_size() << "\n";

  std::ofstream out(argv[2], std::ios::binary);
  const bool is_written = model.SerializeToOstream(&out) && out.flush();
  return is_written ? 0 : Fail("cannot write " + std::string(argv[2]));
} catch (const std::exception& error) {
  return Fail(error.what());
}

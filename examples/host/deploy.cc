// Readies a model of any format for a device that takes one fixed shape and opset 18.

#include <iostream>

#include "tenon/tenon.h"

namespace {

absl::Status Deploy(const std::string& in, const std::string& out) {
  tenon::Context context;
  tenon::RegisterAll(context.registry());
  absl::StatusOr<tenon::Model> model = tenon::Load(context, in);
  if (!model.ok()) return model.status();
  const tenon::RunResult run =
      tenon::Optimize(*model, {.input_shapes = {{"x", {1, 3, 4}}}, .opset = 18, .check = true});
  return run.ok() ? tenon::Save(*model, out) : run.status();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: deploy IN OUT\n";
    return 2;
  }
  const absl::Status status = Deploy(argv[1], argv[2]);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

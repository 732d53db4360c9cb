// The `tenon` command under our own name, with our passes linked in.

#include "tenon/driver/driver.h"
#include "tenon/pass/plugin.h"

int main(int argc, char** argv) {
  return tenon::RunCommand(argc, argv, {.name = "my_opt", .add_passes = TenonRegisterPluginV1});
}

#pragma once

#include <absl/status/status.h>

#include <string>

#include "tenon/pass/registry.h"

/// A plugin is a shared library that defines this function. The number in the name is the version
/// of the plugin interface.
extern "C" void TenonRegisterPluginV1(tenon::Registry& registry);

namespace tenon {

/// Loads a plugin and lets it register its passes. It stays loaded until the process ends.
absl::Status LoadPlugin(const std::string& path, Registry& registry);

}  // namespace tenon

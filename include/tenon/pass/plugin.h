#pragma once

#include <absl/status/status.h>

#include <string>

#include "tenon/pass/registry.h"
#include "tenon/support/version.h"

/// What a plugin exports.
extern "C" {

/// A plugin is a shared library that defines this function. The number in the name is the version
/// of the plugin interface.
[[gnu::visibility("default")]] void TenonRegisterPluginV1(tenon::Registry& registry);

/// Marks a plugin with the version of the headers that it was built with, for LoadPlugin to read.
// NOLINTNEXTLINE(misc-definitions-in-headers): it is weak, so the linker keeps one
[[gnu::weak, gnu::visibility("default")]] extern const char kTenonPluginMark[] =
    "Tenon plugin for version " TENON_VERSION;
}

namespace tenon {

/// Loads a plugin and lets it register its passes. It stays loaded until the process ends. One that
/// was built for another major or minor version is refused before any of its code runs.
absl::Status LoadPlugin(const std::string& path, Registry& registry);

}  // namespace tenon
